"""Runs a Graph op by op on NumPy: while it is cold, and where the shape of a result depends on data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import jax
import numpy as np

from paddlejax._core.errors import KERNEL_ERRORS, InvalidArgument, PaddleError
from paddlejax._core.graph import Graph, Node, Value, substitute
from paddlejax._engine.arrays import Nest
from paddlejax._engine.bound import Outputs, TableOp, to_numpy
from paddlejax._engine.interpreter import Env, Interpreter, bind, explain

_MATRICES = {"linear_v2": "weight", "matmul": "y"}


class Host(Interpreter):
    """Call it with NumPy's floating-point warnings off."""

    steps = written = 0  # How many ops it has run, and how many elements they gave.
    streamed = 0  # The elements of the float32 matrices that it has multiplied by.
    failed: Node | None = None

    def step(self, node: Node, env: Env) -> Outputs:
        try:
            outputs = self._control(node, env) if node.regions else run_node(node, env)
        except PaddleError:
            self.failed = node
            raise
        self.steps += 1
        if outputs and node.op != "concat":  # XLA copies no faster.
            self.written += getattr(outputs[0], "size", 0)
        if node.op in _MATRICES and isinstance(matrix := env[node.args[_MATRICES[node.op]]], (np.ndarray, jax.Array)):
            self.streamed += matrix.size if (matrix.ndim, matrix.dtype) == (2, np.float32) else 0
        return outputs

    def _control(self, node: Node, env: Env) -> Outputs:
        args = {name: substitute(arg, env) for name, arg in node.args.items()}
        if node.op == "if":
            side = 0 if truth(args["cond"], node) else 1
            return self.region(node.regions[side], args[("true", "false")[side]])
        cond, carried = args["cond"], args["carried"]
        while truth(cond, node):
            cond, *carried = self.region(node.regions[0], [*carried, *args["captured"]])
        return carried

    def region(self, graph: Graph, inputs: Sequence[Nest]) -> list[Nest]:
        return self.run(graph, inputs)


def truth(cond: Nest, node: Node) -> bool:
    """The condition of an `if` or `while`."""
    if (array := np.asarray(cond)).size != 1 or cond is None:
        raise InvalidArgument(f"{node.origin}: its condition must be one element, got shape {list(array.shape)}")
    return bool(array)


def run_node(node: Node, env: Mapping[Value, Nest]) -> Outputs:
    """The outputs of a node without regions, as NumPy arrays."""
    try:
        op, arrays = bind(node, {value: to_numpy(env[value]) for value in node.inputs})
        if node.is_checked or not isinstance(op, TableOp):
            return op.on_host(arrays)  # type: ignore[arg-type]
        op.validate(arrays)
        return op.checked_on_host(arrays)  # type: ignore[arg-type]
    except KERNEL_ERRORS as error:
        raise explain(error, node, env) from None
