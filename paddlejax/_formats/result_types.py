"""The types of a node's results, for a writer: derived from the kernel where a declaration is absent or stale."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

import jax
import numpy as np

from paddlejax._core.errors import PaddleError
from paddlejax._core.graph import Node, TensorType, substitute
from paddlejax._engine import shapes
from paddlejax._engine.analysis import must_be_known
from paddlejax.ops.registry import OPS


def common_type(a: TensorType | None, b: TensorType | None) -> TensorType | None:
    """The type that covers both. If they differ in dtype or rank there is none, and it is the first."""
    return shapes.common_type(a, b) if a and b and alike(a, b) else a or b


def alike(a: TensorType, b: TensorType) -> bool:
    """Whether two types have one dtype and rank."""
    return a.dtype == b.dtype and len(a.shape) == len(b.shape)


def derived_types(node: Node) -> list[TensorType | None]:
    """For each result, its type if the types of the inputs tell it. That of a tensor array is its elements'."""
    if node.op == "array_write":
        return [common_type(node.args["x"].type, node.args["array"].type)]
    if node.op == "array_read":
        return [node.args["array"].type]
    if node.op in ("slice_array", "slice_array_dense", "array_pop"):
        return [node.args["input"].type] * len(node.results)
    if node.op == "array_length":
        return [TensorType(np.dtype("int64"), (1,))]
    if node.op != "create_array" and not OPS[node.op].host and all(value.type for value in node.inputs):
        with contextlib.suppress(PaddleError):  # Running it gives the error, if there is one.
            return list(map(common_type, _inferred(node, 2), _inferred(node, 3)))
    return [None] * len(node.results)


def _inferred(node: Node, length: int) -> list[TensorType]:
    """The results' types, if each tensor array has so many elements."""
    op = OPS[node.op]
    types = {value: _with_sizes(value.type, lambda size: max(size, -1)) for value in node.inputs if value.type}
    args = {name: substitute(arg, types) for name, arg in node.args.items()}
    args |= {each.name: (args[each.name],) * length for each in op.operands if each.kind == "TensorArray"}
    outputs = shapes.result_types(op, args, validate=False)  # A file may hold what only Paddle runs.
    found = jax.tree.leaves([each for each, output in zip(outputs, node.outputs) if output])
    if node.op != "reshape" and must_be_known(node):  # Samples of its run-time attributes prove no size.
        return [_with_sizes(each, lambda size: -1) for each in found]
    return found


def _with_sizes(kind: TensorType, change: Callable[[int], int]) -> TensorType:
    return TensorType(kind.dtype, tuple(map(change, kind.shape)))
