"""Runs the convolutions and matrix products of a quantised program on int8, with their sums in int32.

Paddle spells quantisation with a dozen ops. `spell_out` makes each a rounding to levels, a multiplication, or both, which
the other passes know how to move and fold. After those, a product whose operands are whole multiples of a step is that
of their levels, times both steps.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from paddlejax._core.graph import Graph, Node, Value

_INT8 = np.dtype(np.int8)
_ROUNDINGS = {"quantize_linear", "fake_quantize_range_abs_max", "fake_quantize_moving_average_abs_max"}
_ROUND_TRIP = "fake_quantize_dequantize_moving_average_abs_max"
_MOVES = {"_to_channels_last", "transpose", "reshape", "flatten", "squeeze", "unsqueeze"}
_MOST_TERMS = 2**31 // 128**2 - 1  # That an int32 can sum.
_TOLERANCE = 1e-3  # Of a step.


def spell_out(graph: Graph) -> Graph:
    """Needs a folded graph. Ops whose scales are found at run time stay as they are."""
    constants, nodes = dict(graph.constants), list[Node]()
    for node in graph.nodes:
        args, origin = node.args, node.origin
        scales = [constants.get(value) for value in node.inputs if value is not args.get("x")]
        if "quantize" not in node.op or any(each is None for each in scales):
            nodes.append(node)
            continue
        x, out = args["x"], node.outputs[0]
        if args.get("only_observer"):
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


def _factor(node: Node, scales: list[np.ndarray]) -> np.ndarray | None:
    """What a dequantising op multiplies by."""
    args = node.args
    if "dequantize" not in node.op or not scales or not (x := args["x"].type) or x.dtype != scales[0].dtype:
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
    """Each quantised value gets an int8 twin, and `prune` drops whichever of the two is not read."""
    constants, nodes, twins = dict(graph.constants), list[Node](), dict[Value, _Quantised]()

    def emit(op: str, **args: object) -> Value:
        nodes.append(Node(op, args, (result := Value(),), origin=node.origin))
        return result

    def hold(array: np.ndarray) -> Value:
        constants[value := Value()] = array
        return value

    for node in graph.nodes:
        args, twin = node.args, twins.get(node.args.get("x")) if node.op in (*_MOVES, "multiply") else None
        if node.op in ops and (product := _as_product(node, constants)):
            op, x, y, attributes = product
            if x in twins and isinstance(y, np.ndarray) and (found := _levels_of(y)):
                y = hold(found[0])
                twins[y] = _Quantised(y, found[1])
            if x in twins and isinstance(y, Value) and y in twins:
                sums, step = emit(op, x=twins[x].levels, y=twins[y].levels, **attributes), twins[x].step * twins[y].step
                scaling = {"x": sums, "y": hold(np.asarray(step, np.float32))}
                nodes.append(Node("multiply", scaling, node.outputs, origin=node.origin))
                continue
        nodes.append(node)
        if _gives_int8_levels(node):
            twins[node.outputs[0]] = _Quantised(emit("cast", x=node.outputs[0], dtype=_INT8), np.ones(()))
        elif twin and node.op in _MOVES:
            twins[node.outputs[0]] = twin._replace(levels=emit(node.op, **args | {"x": twin.levels}))
        elif twin and (factor := constants.get(args["y"])) is not None and not factor.ndim:
            twins[node.outputs[0]] = twin._replace(step=twin.step * factor)
    return Graph(graph.inputs, tuple(nodes), graph.outputs, constants)


def _gives_int8_levels(node: Node) -> bool:
    if node.op == "_levels":
        return bool(node.args["qmax"] <= 127)
    return node.op == "fake_quantize_abs_max" and node.args["bit_length"] <= 8


def _as_product(
    node: Node, constants: Mapping[Value, np.ndarray]
) -> tuple[str, Value, Value | np.ndarray, dict[str, object]] | None:
    """The integer op, its two operands and its attributes. A weight comes as an array, with its outputs last."""
    args = dict(node.args)
    if node.op == "_conv_channels_last":  # One in groups has too few terms to gain.
        x, weight = args.pop("input"), constants[args.pop("filter")]
        return ("_integer_conv", x, weight, args) if args.pop("groups") == 1 else None
    if node.op not in ("matmul", "matmul_with_flatten") or args.get("transpose_x"):
        return None
    x, y, weight = args["x"], args["y"], constants.get(args["y"])
    if weight is None:
        attributes = {"transpose_y": args.get("transpose_y"), "x_num_col_dims": 0}
        is_float32 = node.op == "matmul" and (declared := node.outputs[0].type) and declared.dtype == np.float32
        return ("_integer_matmul", x, y, attributes) if is_float32 else None
    if weight.ndim != 2:
        return None
    attributes = {"transpose_y": False, "x_num_col_dims": args.get("x_num_col_dims", 0)}
    return "_integer_matmul", x, weight.T if args.get("transpose_y") else weight, attributes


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
