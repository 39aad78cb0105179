"""Arithmetic on shapes as plain Python, so that sizes stay free and no tensor is read."""

from __future__ import annotations

import numpy as np

from paddlejax._core.errors import PaddleError
from paddlejax._core.graph import Node, TensorType, Value, values_in
from paddlejax._engine.host.interpreter import run_node
from paddlejax._engine.interpreter import pair_results
from paddlejax.interop._recover.context import Context, Size, Sizes
from paddlejax.interop._recover.steps import Step

_MOVING = {
    "slice", "strided_slice", "gather", "concat", "stack", "split", "split_with_num", "unstack", "unbind", "reshape",
    "flatten", "squeeze", "unsqueeze", "flip", "share_data",
}  # fmt: skip
_ARITHMETIC = {
    "add": "{} + {}", "subtract": "{} - {}", "multiply": "{} * {}", "floor_divide": "{} // {}", "remainder": "{} % {}",
    "maximum": "max({}, {})", "minimum": "min({}, {})",
}  # fmt: skip
_TESTS = {
    "equal": "{} == {}", "not_equal": "{} != {}", "less_than": "{} < {}", "less_equal": "{} <= {}",
    "greater_than": "{} > {}", "greater_equal": "{} >= {}",
}  # fmt: skip


def as_sizes(node: Node, context: Context) -> list[Step] | None:
    """If the node only computes with sizes, note its results in `context` and return the steps that they need."""
    if node.op in ("shape", "shape64"):
        x, dtype = node.args["input"], np.dtype("int32" if node.op == "shape" else "int64")
        if not (kind := context.type_of(x)):
            return None
        is_fixed = x in context.arrays or x in context.sizes
        shape: list[Size | int] = [size if is_fixed else Size(x, axis) for axis, size in enumerate(kind.shape)]
        context.sizes[node.results[0]] = Sizes(shape, TensorType(dtype, (len(shape),)))
        return []
    given = {value: sizes for value in node.inputs if (sizes := context.sizes_of(value))}
    if not given or len(given) < len(set(node.inputs)):
        return None
    if node.op in _MOVING:
        return _moved(node, given, context)
    if not isinstance(x := node.args.get("x"), Value) or any(each.type.dtype.kind != "i" for each in given.values()):
        return None
    kind = given[x].type
    if node.op == "cast" and np.dtype(node.args["dtype"]).kind == "i":
        context.sizes[node.results[0]] = Sizes(given[x].elements, TensorType(np.dtype(node.args["dtype"]), kind.shape))
        return []
    if node.op == "scale" and len(node.inputs) == 1 and node.args["bias_after_scale"]:
        scale, bias = float(node.args["scale"]), float(node.args["bias"])
        if scale.is_integer() and bias.is_integer():
            code = "{}" + f" * {int(scale)}" * (scale != 1) + f" {int(bias):+}" * (bias != 0)
            return _computed(node, code, [given[x]], kind.dtype, context)
    if code := (_ARITHMETIC | _TESTS).get(node.op, ""):
        operands = [given[x], given[node.args["y"]]]
        return _computed(node, code, operands, np.dtype(bool) if node.op in _TESTS else kind.dtype, context)
    return None


def _moved(node: Node, given: dict[Value, Sizes], context: Context) -> list[Step] | None:
    """The op runs on the elements' positions, which shows where each one goes."""
    data = values_in([node.args.get("x"), node.args.get("input")])
    arrays = {value: context.constants.get(value) for value in given if value not in data}
    if not data or any(array is None for array in arrays.values()):
        return None
    elements: list[Size | int] = []
    for value in dict.fromkeys(data):
        arrays[value] = (len(elements) + np.arange(len(given[value].elements))).reshape(given[value].type.shape)
        elements += given[value].elements
    try:
        results = dict(pair_results(node, run_node(node, arrays)))
    except PaddleError:
        return None
    for value, result in results.items():
        places = np.asarray(result)
        kind = TensorType(given[data[0]].type.dtype, places.shape)
        context.sizes[value] = Sizes([elements[place] for place in places.flat], kind)
    return []


def _computed(node: Node, code: str, operands: list[Sizes], dtype: np.dtype, context: Context) -> list[Step]:
    places = np.broadcast_arrays(*[np.arange(len(each.elements)).reshape(each.type.shape) for each in operands])
    steps = []
    for chosen in zip(*[each.flat for each in places]):
        step = Step("size", target=Value(), role="size")
        step.code = code.format(*[context.number(step, x.elements[n], "size") for x, n in zip(operands, chosen)])
        steps.append(step)
    context.sizes[node.results[0]] = Sizes(
        [Size(step.results[0]) for step in steps], TensorType(dtype, places[0].shape)
    )
    return steps
