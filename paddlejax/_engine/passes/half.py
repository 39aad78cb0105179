"""Runs convolutions and matrix products in half precision. All else, inputs and outputs too, stays in float32."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from paddlejax._core.graph import Graph, Node, TensorType, Value, substitute
from paddlejax._engine.passes.precision import Product
from paddlejax.ops import OPS

_FLOAT32 = np.dtype(np.float32)


def halve(graph: Graph, dtype: np.dtype, ops: Collection[str], is_for_saving: bool = False) -> Graph:
    """Weights are cast here, once; `prune` drops the originals. Regions are left as they are.

    Where they can, sums stay in float32. No op of Paddle's does that, so a graph that `is_for_saving` rounds them.
    """
    constants, nodes, twins = dict(graph.constants), list[Node](), dict[Value, Value]()

    def is_float32(value: Value) -> bool:
        known = constants.get(value, value.type)
        return known is not None and known.dtype == _FLOAT32

    for node in graph.nodes:
        if node.op in ops and not is_for_saving and (narrow := Product.of(node, constants)):
            if (weight := narrow.weight) is not None and weight.shape[2:3] == (1,):
                nodes.append(node)  # A depthwise convolution has too few terms to gain.
                continue
            if weight is not None:
                narrow = narrow._replace(y=Value())
                constants[narrow.y] = weight.astype(dtype, order="C")
            nodes += narrow.nodes(node, dtype)
            continue
        operands = [node.args.get(each.name) for each in OPS[node.op].operands] if node.op in ops else []
        values = [each for each in operands if each is not None]
        if not any(map(is_float32, values)):
            nodes.append(node)
            continue
        for value in values:
            if value not in twins:
                twin = twins[value] = _twin(value, dtype, value.name if value in constants else "")
                if value in constants:
                    constants[twin] = constants[value].astype(dtype)
                else:
                    nodes.append(Node("cast", {"x": value, "dtype": dtype}, (twin,), origin=node.origin))
        product = _twin(node.outputs[0], dtype)
        nodes.append(replace(node.reading(twins), outputs=(product,)))
        nodes.append(Node("cast", {"x": product, "dtype": _FLOAT32}, node.outputs, origin=node.origin))
    return Graph(graph.inputs, tuple(nodes), graph.outputs, constants)


def with_half_ends(graph: Graph, dtype: np.dtype) -> Graph:
    """The graph with its float32 inputs and outputs in `dtype`."""
    inputs, outputs = (
        {each: _twin(each, dtype, each.name) for each in ends if each and each.type and each.type.dtype == _FLOAT32}
        for ends in (graph.inputs, graph.outputs)
    )
    before = [Node("cast", {"x": twin, "dtype": _FLOAT32}, (value,)) for value, twin in inputs.items()]
    after = [Node("cast", {"x": value, "dtype": dtype}, (twin,)) for value, twin in outputs.items()]
    nodes = (*before, *graph.nodes, *after)
    return Graph(substitute(graph.inputs, inputs), nodes, substitute(graph.outputs, outputs), graph.constants)


def _twin(value: Value, dtype: np.dtype, name: str = "") -> Value:
    return Value(name, value.type and TensorType(dtype, value.type.shape))
