"""Folds BatchNorm and other chains of constant scales and biases into the convolution before them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from paddlejax._core.graph import Graph, Node, Value, values_in
from paddlejax._core.memory import aligned_empty

Affine = tuple[np.ndarray, np.ndarray]  # x * first + second; each is one number, or one for each channel.


def fold_affine(graph: Graph) -> Graph:
    """Needs a pruned, channels-last graph."""
    readers = Counter([*graph.outputs, *(value for node in graph.nodes for value in node.inputs)])
    only_reader = {value: node for node in graph.nodes for value in node.inputs if readers[value] == 1}
    constants, absorbed, nodes = dict(graph.constants), set(), []
    for node in graph.nodes:
        if node in absorbed:
            continue
        weights = constants.get(node.args["filter"]) if node.op == "_conv_channels_last" else None
        if weights is None or weights.dtype not in (np.float32, np.float64):
            nodes.append(node)
            continue
        end, scale, bias = node.outputs[0], np.ones(1), np.zeros(1)
        while (reader := only_reader.get(end)) and not any(readers[other] for other in reader.results[1:]):
            step = _as_affine(reader, end, constants, weights)
            if step is None or not all(np.isfinite(part).all() for part in step):
                break
            absorbed.add(reader)
            end, scale, bias = reader.outputs[0], scale * step[0], bias * step[0] + step[1]
        if end is node.outputs[0]:
            nodes.append(node)
            continue
        filter, offset, product = Value(), Value(), Value()
        constants[filter] = aligned_empty(weights.shape, weights.dtype)
        np.multiply(weights, scale.astype(weights.dtype), out=constants[filter])
        constants[offset] = bias.astype(weights.dtype)
        nodes.append(replace(node, args=node.args | {"filter": filter}, outputs=(product,)))
        nodes.append(Node("add", {"x": product, "y": offset}, (end,), origin=node.origin))
    return Graph(graph.inputs, tuple(nodes), graph.outputs, constants)


def _as_affine(node: Node, x: Value, constants: Mapping[Value, np.ndarray], weights: np.ndarray) -> Affine | None:
    args, others = node.args, [value for value in node.inputs if value is not x]
    if node.regions or not all(value in constants and _is_per_channel(constants[value], weights) for value in others):
        return None
    numbers = {value: constants[value].reshape(-1).astype(np.float64) for value in others}
    if node.op in ("add", "multiply") or (node.op in ("subtract", "divide") and args["x"] is x):
        (number,) = numbers.values()
        if node.op in ("add", "subtract"):
            return np.ones(1), number if node.op == "add" else -number
        with np.errstate(divide="ignore"):
            return number if node.op == "multiply" else 1 / number, np.zeros(1)
    if node.op == "scale" and not values_in([args["scale"]]):
        return np.array([args["scale"]]), np.array([args["bias"] * (1 if args["bias_after_scale"] else args["scale"])])
    if node.op == "batch_norm" and args["x"] is x and args["data_format"] == "NHWC" and _is_frozen(args):
        with np.errstate(all="ignore"):
            scale = numbers.get(args["scale"], 1) / np.sqrt(numbers[args["variance"]] + args["epsilon"])
            return scale, numbers.get(args["bias"], 0) - numbers[args["mean"]] * scale
    return None


def _is_per_channel(array: np.ndarray, weights: np.ndarray) -> bool:
    along_channels = array.size == 1 or array.size == array.shape[-1] == weights.shape[-1]
    return along_channels and array.ndim <= 4 and array.dtype == weights.dtype


def _is_frozen(args: Mapping[str, object]) -> bool:
    return bool(args["use_global_stats"] or (args["is_test"] and not args["trainable_statistics"]))
