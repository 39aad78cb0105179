"""Which values are known while tracing, and which nodes cannot be traced."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping

import jax
import numpy as np

from paddlejax._core.graph import Graph, Node, Value, values_in
from paddlejax._core.subnormals import has_subnormals, is_subnormal
from paddlejax._engine.arrays import DOUBLES, Array, ArrayType
from paddlejax.ops import OPS

SHAPE_OPS = frozenset({"shape", "shape64", "numel", "array_length"})  # They read no elements.
# Their answers rest on float64 arrays, whatever the dtypes of their operands.
FLOAT64_INSIDE = frozenset(
    {"linspace", "logspace", "_quantile", "_checked_multinomial", "add_position_encoding", "matrix_rank_atol_rtol"}
)


def is_small(constant: Array | jax.ShapeDtypeStruct) -> bool:
    """Whether a constant becomes part of the compiled code. Larger ones are weights, and passed as arguments."""
    return constant.size <= (64 if constant.dtype.kind in "iub" else 4)


def has_subnormal(node: Node, constants: Mapping[Value, np.ndarray]) -> bool:
    """Whether a number that compiled code may take for zero is among the node's attributes or small constants."""
    arrays = [constants[value] for value in node.inputs if value in constants and is_small(constants[value])]
    inner = (has_subnormal(each, region.constants) for region in node.regions for each in region.nodes)
    return any(map(is_subnormal, node.args.values())) or any(map(has_subnormals, arrays)) or any(inner)


def is_float64_work(op: str, inputs: Iterable[ArrayType], outputs: Iterable[ArrayType]) -> bool:
    """Python's numbers come as 0-D float64, so those do not count among the inputs."""
    dtypes = [dtype for shape, dtype in inputs if shape] + [dtype for _, dtype in outputs]
    return op in FLOAT64_INSIDE or any(dtype in DOUBLES for dtype in dtypes)


def gives_known(node: Node, known: Container[Value]) -> bool:
    """Whether the node's results follow from shapes and constants alone."""
    return node.op in SHAPE_OPS or (not node.regions and all(value in known for value in node.inputs))


def must_be_known(node: Node) -> tuple[Value, ...]:
    """The node's inputs whose elements decide a shape."""
    return values_in(node.args[name] for name in OPS[node.op].must_be_known(node.args))


def is_traceable(node: Node, known: Container[Value]) -> bool:
    """Whether the shapes of the node's results follow from those of its inputs and from what is `known`."""
    if not node.regions:
        return not OPS[node.op].host and all(value in known for value in must_be_known(node))
    for region, outer in zip(node.regions, node.region_arguments()):
        fixed = len(node.args.get("carried", ()))
        inner = {own for own, value in zip(region.inputs[fixed:], outer[fixed:]) if value in known}
        if not traces_whole(region, inner):
            return False
    return True


def traces_whole(graph: Graph, known: set[Value]) -> bool:
    known.update(graph.constants)
    for node in graph.nodes:
        if not is_traceable(node, known):
            return False
        if gives_known(node, known):
            known.update(node.results)
    return True
