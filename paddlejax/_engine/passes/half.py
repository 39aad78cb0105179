"""Runs convolutions and matrix products in half precision. All else, inputs and outputs too, stays in float32."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from paddlejax._core.graph import Graph, Node, Value
from paddlejax.ops import OPS

# With the other names by which a user may know each.
_PRODUCTS = {
    "_conv_channels_last": ("conv2d", "depthwise_conv2d"),
    "linear_v2": ("fc", "linear"),
    "matmul": ("matmul_v2",),
    "matmul_with_flatten": ("mul", "fc"),
    **dict.fromkeys(("bmm", "conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose", "depthwise_conv2d"), ()),
}
_FLOAT32 = np.dtype(np.float32)


class Half(NamedTuple):
    """The dtype to compute in, and the ops that keep float32."""

    dtype: np.dtype
    excluded: Collection[str] = ()


def halve(graph: Graph, half: Half) -> Graph:
    """Weights are cast here, once; `prune` drops the originals. Regions are left as they are."""
    ops = {op for op, names in _PRODUCTS.items() if {op, *names}.isdisjoint(half.excluded)}
    constants, nodes, twins = dict(graph.constants), list[Node](), dict[Value, Value]()

    def is_float32(value: Value) -> bool:
        known = constants.get(value, value.type)
        return known is not None and known.dtype == _FLOAT32

    for node in graph.nodes:
        operands = [node.args.get(each.name) for each in OPS[node.op].operands] if node.op in ops else []
        values = [each for each in operands if each is not None]
        if not any(map(is_float32, values)):
            nodes.append(node)
            continue
        for value in values:
            if value not in twins:
                twin = twins[value] = Value(value.name)
                if value in constants:
                    constants[twin] = constants[value].astype(half.dtype)
                else:
                    nodes.append(Node("cast", {"x": value, "dtype": half.dtype}, (twin,), origin=node.origin))
        product = Value()
        nodes.append(replace(node.reading(twins), outputs=(product,)))
        nodes.append(Node("cast", {"x": product, "dtype": _FLOAT32}, node.outputs, origin=node.origin))
    return Graph(graph.inputs, tuple(nodes), graph.outputs, constants)
