"""Runs a Graph op by op on NumPy: for cold shapes, and for ops whose output shape depends on data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax._core.graph import Graph, Node, Value, substitute
from paddlejax._core.lru import Lru
from paddlejax._engine.host import primitives
from paddlejax._engine.interpreter import KERNEL_ERRORS, Env, Interpreter, arguments, explain
from paddlejax._engine.jaxprs import FlatJaxpr, trace_flat
from paddlejax.ops import OPS, Op
from paddlejax.ops.registry import IndexRange

_TRACED_KINDS = ("Array", "Arrays", "TensorArray", "Lod")
_traces: Lru[Any, FlatJaxpr] = Lru(2048)


class Host(Interpreter):
    """Call it inside `paddle_semantics`, with NumPy's floating-point warnings off."""

    def step(self, node: Node, env: Env) -> Sequence[Any]:
        if not node.regions:
            return run_node(node, env)
        args = {name: substitute(arg, env) for name, arg in node.args.items()}
        if node.op == "if":
            side = 0 if truth(args["cond"], node) else 1
            return self.region(node.regions[side], args[("true", "false")[side]])
        cond, carried = args["cond"], args["carried"]
        while truth(cond, node):
            cond, *carried = self.region(node.regions[0], [*carried, *args["captured"]])
        return carried

    def region(self, graph: Graph, inputs: Sequence[Any]) -> list[Any]:
        return self.run(graph, inputs)


def truth(cond: Any, node: Node) -> bool:
    """The condition of an `if` or `while`."""
    if np.size(cond) != 1 or cond is None:
        raise InvalidArgument(f"{node.origin}: its condition must be one element, got shape {list(np.shape(cond))}")
    return bool(np.asarray(cond))


def run_node(node: Node, env: Mapping[Value, Any]) -> tuple[Any, ...]:
    """The outputs of one op of the table, as NumPy arrays."""
    op = OPS[node.op]
    try:
        args = arguments(node, {value: _to_numpy(env[value]) for value in node.inputs})
        if op.check:
            op.check(**args)
        if op.indices:
            check_range(op, op.indices(**args))
        if op.host:
            result = op.function(**args)
        elif op.takes_namespace and not any(_is_extended(each) for each in args.values()):
            result = op.function(**args, xp=np)
        else:
            result = _through_jaxpr(op, args)
    except KERNEL_ERRORS as error:
        raise explain(error, node, env) from None
    return tuple(map(_to_numpy, (result,) if len(op.outputs) == 1 else result))


def _to_numpy(value: Any) -> Any:
    if type(value) is np.ndarray or value is None:
        return value
    return tuple(map(_to_numpy, value)) if isinstance(value, (tuple, list)) else np.asarray(value)


def _is_extended(value: Any) -> bool:
    """NumPy's own arithmetic does not keep bfloat16 and the float8 types."""
    return type(value) is np.ndarray and value.dtype.kind == "V"


def check_range(op: Op, allowed: IndexRange | None) -> None:
    """Raise the op's error for the first index outside the range that its `indices` gave."""
    if allowed and np.count_nonzero(wrong := (allowed.values < allowed.low) | (allowed.values >= allowed.high)):
        wrong, values, low, high = np.broadcast_arrays(wrong, *allowed)
        raise op.index_error(f"index {values[wrong][0]} is outside [{low[wrong][0]}, {high[wrong][0]})")


def _through_jaxpr(op: Op, args: dict[str, Any]) -> Any:
    operands = {name: arg for name, arg in args.items() if op.parameters[name].kind in _TRACED_KINDS}
    attributes = {name: arg for name, arg in args.items() if name not in operands}
    arrays, structure = jax.tree.flatten(operands)
    # Text tells 1 from 1.0 and 0.0 from -0.0, which compare equal.
    spelling = repr(jax.tree.map(lambda each: each.tolist() if type(each) is np.ndarray else each, attributes))
    key = op.name, spelling, structure, tuple((array.shape, array.dtype) for array in arrays)
    if not (flat := _traces.get(key)):
        types = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype), operands)
        flat = _traces.put(key, trace_flat(lambda given: op.function(**given, **attributes), types))
    return jax.tree.unflatten(flat.structure, primitives.evaluate(flat, arrays))
