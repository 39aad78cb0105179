"""Keeps activations channels-last from the first convolution to the last, and transposes the weights once."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from paddlejax._core.graph import Graph, Node, Value, substitute, values_in
from paddlejax._engine.passes import fused  # noqa: F401
from paddlejax.ops import OPS

CONVOLUTIONS = ("conv2d", "depthwise_conv2d")
_CONV_ATTRIBUTES = ("strides", "paddings", "padding_algorithm", "dilations", "groups")
# Ops whose `data_format` affects only their first operand and first output.
_EITHER_FORMAT = frozenset(
    {"conv2d_transpose", "depthwise_conv2d_transpose", "pool2d", "batch_norm", "group_norm", "prelu"}
    | {"nearest_interp", "bilinear_interp", "bicubic_interp"}
)
_ALONG_AXES = frozenset({"concat", "split", "split_with_num", "softmax", "log_softmax", "mean", "sum", "max", "min"})
_NEW_PLACE = (0, 3, 1, 2)  # Of each NCHW axis; it is also the permutation that leads back.


def channels_last(graph: Graph) -> Graph:
    """Each rewritten node is followed by a transpose back, which `prune` drops when no reader needs it."""
    rewriter = _Rewriter(graph)
    for node in graph.nodes:
        rewriter.add(node)
    return Graph(graph.inputs, tuple(rewriter.nodes), graph.outputs, rewriter.constants)


class _Rewriter:
    def __init__(self, graph: Graph) -> None:
        self.nodes: list[Node] = []
        self.constants = dict(graph.constants)
        self.twins: dict[Value, Value] = {}  # The channels-last form of a 4-D value.

    def add(self, node: Node) -> None:
        if node.regions or not (changed := self._rewrite(node)):
            self.nodes.append(node)
            return
        first = node.outputs[0]
        originals = values_in([first])
        twins = tuple(Value(each.name) for each in originals)
        self.nodes.append(replace(changed, outputs=(twins if type(first) is tuple else twins[0], *node.outputs[1:])))
        for original, twin in zip(originals, twins):
            self.twins[original] = twin
            self.nodes.append(Node("transpose", {"x": twin, "perm": _NEW_PLACE}, (original,), origin=node.origin))

    def _rewrite(self, node: Node) -> Node | None:
        op, args = OPS[node.op], node.args
        if node.op in CONVOLUTIONS:
            return self._convolution(node)
        operands = {each.name: args[each.name] for each in op.operands if args.get(each.name) is not None}
        values = values_in(operands.values())
        if not any(value in self.twins for value in values):
            return None
        if node.op in _EITHER_FORMAT:
            name = op.operands[0].name
            if args["data_format"] == "NHWC" or args.get("mode") == "element" or args[name] not in self.twins:
                return None
            return replace(node, args=args | {name: self.twins[args[name]], "data_format": "NHWC"})
        if node.op in _ALONG_AXES:
            axes = args["axis"] if type(args["axis"]) is tuple else (args["axis"],)
            if not args.get("keepdim", True) or not all(type(axis) is int and -4 <= axis < 4 for axis in axes):
                return None
            moved = tuple(_NEW_PLACE[axis] for axis in axes)
            args = args | {"axis": moved if type(args["axis"]) is tuple else moved[0]}
        elif not op.elementwise:
            return None
        if not all(self._rank(value) <= 4 for value in values):
            return None
        twins = {value: self._twin(value, node, op.elementwise) for value in dict.fromkeys(values)}
        return replace(node, args=args | {name: substitute(arg, twins) for name, arg in operands.items()})

    def _convolution(self, node: Node) -> Node | None:
        args = node.args
        weights = self.constants.get(args["filter"])
        if weights is None or weights.ndim != 4 or len(args["strides"]) != 2 or args["data_format"] == "NHWC":
            return None
        operands = dict(input=self._twin(args["input"], node, False), filter=self._hold(weights.transpose(2, 3, 1, 0)))
        return replace(node, op="_conv_channels_last", args=operands | {name: args[name] for name in _CONV_ATTRIBUTES})

    def _rank(self, value: Value) -> float:
        if value in self.twins or value in self.constants:
            return 4 if value in self.twins else self.constants[value].ndim
        return len(value.type.shape) if value.type else np.inf

    def _hold(self, array: np.ndarray) -> Value:
        self.constants[value := Value()] = array
        return value

    def _twin(self, arg: Value, reader: Node, broadcast: bool) -> Value:
        if arg in self.twins:
            return self.twins[arg]
        if broadcast and (array := self.constants.get(arg)) is not None:
            return self._hold(OPS["_to_channels_last"].function(array, broadcast=True))
        twin = Value(arg.name)
        self.nodes.append(Node("_to_channels_last", {"x": arg, "broadcast": broadcast}, (twin,), origin=reader.origin))
        if not broadcast:
            self.twins[arg] = twin
        return twin
