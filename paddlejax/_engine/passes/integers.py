"""Runs the convolutions and matrix products of a quantised program on int8, with their sums in int32.

Paddle spells quantisation with a dozen ops. `spell_out` makes each a rounding to levels, a multiplication, or both,
which the other passes know how to move and fold. After those, a product whose operands are whole multiples of a step
is that of their levels, times both steps.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Container
from typing import NamedTuple

import numpy as np

from paddlejax._core.graph import Graph, Node, Value, values_in
from paddlejax._engine.passes.precision import Product
from paddlejax.ops import OPS

_INT8 = np.dtype(np.int8)
_ROUNDINGS = {"quantize_linear", "fake_quantize_range_abs_max", "fake_quantize_moving_average_abs_max"}
_ROUND_TRIP = "fake_quantize_dequantize_moving_average_abs_max"
_OBSERVER = "moving_average_abs_max_scale"
_DEQUANTISERS = {"dequantize_linear", "fake_dequantize_max_abs", "fake_channel_wise_dequantize_max_abs"}
QUANTISERS = frozenset({*_ROUNDINGS, _ROUND_TRIP, _OBSERVER, *_DEQUANTISERS})
_MOVES = {"_to_channels_last", "transpose", "reshape", "flatten", "squeeze", "unsqueeze"}
_SCALINGS = {"multiply": np.multiply, "divide": np.divide}
_MOST_TERMS = 2**31 // 128**2 - 1  # That an int32 can sum.
_TOLERANCE = 1e-3  # Of a step.


def spell_out(graph: Graph) -> Graph:
    """Needs a folded graph. Ops whose scales are found at run time stay as they are."""
    constants, nodes = dict(graph.constants), list[Node]()
    for node in graph.nodes:
        args, origin = node.args, node.origin
        if not _is_static(node, constants):
            nodes.append(node)
            continue
        x, out, scales = args["x"], node.outputs[0], [constants[value] for value in _parameters(node)]
        if args.get("only_observer") or node.op == _OBSERVER:
            nodes.append(Node("assign", {"x": x}, (out,), origin=origin))
        elif node.op in (*_ROUNDINGS, _ROUND_TRIP) and scales[0].size == 1 and args.get("quant_axis", -1) < 0:
            qmax, levels = args.get("qmax", 2 ** (args["bit_length"] - 1) - 1), Value()
            rounding = {"x": x, "scale": scales[0].item(), "qmax": qmax, "round_type": args["round_type"]}
            nodes.append(Node("_levels", rounding, (levels if node.op == _ROUND_TRIP else out,), origin=origin))
            if node.op == _ROUND_TRIP:
                constants[step := Value()] = np.asarray(scales[0].reshape(()) / qmax)
                nodes.append(Node("multiply", {"x": levels, "y": step}, (out,), origin=origin))
            constants |= {value: scales[0] for value in node.results[1:2] if node.op != "quantize_linear"}
        elif (factor := _factor(node, scales)) is not None:
            constants[step := Value()] = np.asarray(factor)
            nodes.append(Node("multiply", {"x": x, "y": step}, (out,), origin=origin))
        else:
            nodes.append(node)
    return Graph(graph.inputs, tuple(nodes), graph.outputs, constants)


def _parameters(node: Node) -> tuple[Value, ...]:
    """A quantiser's inputs other than `x`. Its scales come first."""
    return values_in(node.args.get(each.name) for each in OPS[node.op].operands[1:])


def _is_static(node: Node, constants: Container[Value]) -> bool:
    """Whether it is a quantiser with constant scales, and none that its kernel would refuse."""
    if node.op not in QUANTISERS or not all(value in constants for value in _parameters(node)):
        return False
    qmin, qmax = node.args.get("qmin", -128), node.args.get("qmax", 127)
    return bool(node.args.get("is_test", True)) and not qmax & (qmax + 1) and qmin in (-qmax, -qmax - 1)


def _factor(node: Node, scales: list[np.ndarray]) -> np.ndarray | None:
    """What a dequantising op multiplies by."""
    args = node.args
    if not (x := args["x"].type) or x.dtype != scales[0].dtype:
        return None
    if node.op == "dequantize_linear" and scales[0].size == 1:
        return scales[0].reshape(()) / args["qmax"]
    if node.op == "fake_dequantize_max_abs" and scales[0].size == 1 and args["max_range"]:
        return scales[0].reshape(()) / args["max_range"]
    if node.op == "fake_channel_wise_dequantize_max_abs" and [each.size for each in scales[1:]] == [1]:
        axis, ranges = args["x_num_col_dims"], [2 ** (bits - 1) - 1 for bits in args["quant_bits"][:2]]
        if 0 <= axis < len(x.shape):
            by_channel = scales[0].reshape(-1, *[1] * (len(x.shape) - axis - 1))
            return by_channel * scales[1].reshape(()) / math.prod(ranges)
    return None


class _Quantised(NamedTuple):
    """Stands for `levels * step`."""

    levels: Value
    step: np.ndarray  # One number, or for a weight one for each output channel.


def integer_products(graph: Graph, ops: Collection[str]) -> Graph:
    """Each quantised value gets a twin that holds its levels, and `prune` drops whichever of the two is not read."""
    constants, nodes, twins = dict(graph.constants), list[Node](), dict[Value, _Quantised]()

    def emit(op: str, **args: object) -> Value:
        nodes.append(Node(op, args, (result := Value(),), origin=node.origin))
        return result

    def hold(array: np.ndarray) -> Value:
        constants[value := Value()] = array
        return value

    rounded = {node.outputs[0] for node in graph.nodes if node.op == "round" and not node.args["decimals"]}
    for node in graph.nodes:
        if node.op in ops and (product := Product.of(node, constants)) and (x := twins.get(product.x)):
            y = twins.get(product.y)
            has_groups = product.attributes.get("groups", 1) != 1  # Those have too few terms to gain.
            if product.weight is not None and not has_groups and (found := _levels_of(product.weight)):
                y = _Quantised(hold(found[0]), found[1])
            if y:
                step = hold(np.asarray(x.step * y.step, np.float32))
                nodes += product._replace(x=x.levels, y=y.levels).nodes(node, _INT8, step)
                continue
        nodes.append(node)
        if _gives_int8_levels(node, rounded):
            twins[node.outputs[0]] = _Quantised(node.outputs[0], np.ones(()))
        elif node.op in _MOVES and (x := twins.get(node.args["x"])):
            twins[node.outputs[0]] = x._replace(levels=emit(node.op, **node.args | {"x": x.levels}))
        elif (
            node.op in _SCALINGS
            and (x := twins.get(node.args["x"]))
            and _is_number(node, constants.get(node.args["y"]))
        ):
            twins[node.outputs[0]] = x._replace(step=_SCALINGS[node.op](x.step, constants[node.args["y"]].item()))
    return Graph(graph.inputs, tuple(nodes), graph.outputs, constants)


def has_integer_products(graph: Graph) -> bool:
    return any(node.op.startswith("_narrow") and node.args["dtype"] == _INT8 for node in graph.nodes)


def _gives_int8_levels(node: Node, rounded: Container[Value]) -> bool:
    args = node.args
    if node.op == "clip":  # A PIR file has only the arithmetic of `quantize_linear`.
        return args["x"] in rounded and args["min"] in range(-128, 1) and args["max"] in range(128)
    if node.op == "_levels":
        return bool(args["qmax"] <= 127)
    return node.op == "fake_quantize_abs_max" and args["bit_length"] <= 8


def _is_number(node: Node, factor: np.ndarray | None) -> bool:
    """Whether it is one number, which adds no axes to the node's `x`. A channels-last value has four and no type."""
    rank = len(declared.shape) if (declared := node.args["x"].type) else 4
    return factor is not None and factor.size == 1 and factor.ndim <= rank and factor.item() != 0


def _levels_of(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """int8 levels, and a step for each output channel, whose product is `weight`, if there are any.

    A channel's largest weight is a whole number of steps: 127 as a rule, and fewer if channels share their scale.
    """
    if weight.dtype != np.float32 or not weight.size or weight.size > _MOST_TERMS * weight.shape[-1]:
        return None
    columns = weight.reshape(-1, weight.shape[-1])
    largest = abs(columns).max(0)
    if not np.isfinite(largest).all():
        return None
    largest[largest == 0] = 1
    levels, steps, pending = np.empty(columns.shape, _INT8), np.empty_like(largest), np.arange(len(largest))

    def fits(scaled: np.ndarray) -> np.ndarray:
        return abs(scaled - np.rint(scaled)).max(0) < _TOLERANCE

    for count in (127, -128, 128, *range(126, 0, -1)):  # Only a negative level reaches 128.
        step = largest / count
        likely = pending[fits(columns[:8, pending] / step[pending])]
        scaled = columns[:, likely] / step[likely]
        good = fits(scaled) & (scaled.max(0) < 127.5)
        levels[:, likely[good]], steps[likely[good]] = np.rint(scaled[:, good]), step[likely[good]]
        if not (pending := np.setdiff1d(pending, likely[good])).size:
            return levels.reshape(weight.shape), steps
    return None
