"""Puts quantisation into the Graph of a saved program, in either of Paddle's spellings."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from paddlejax._core.graph import Node, TensorType, Value
from paddlejax._engine.passes import prune
from paddlejax._formats.saved import ParameterInfo, SavedProgram
from paddlejax.ops import OPS
from paddlejax.ops.quantization import along, to_levels

_FIXED = "fake_quantize_dequantize_moving_average_abs_max"
_WHOLE = "fake_quantize_dequantize_abs_max"
_BY_CHANNEL = "fake_channel_wise_quantize_dequantize_abs_max"


class Rounding(NamedTuple):
    """Without a `scale`, that is the operand's largest magnitude: in each slice of `axis`, if there is one."""

    bits: int
    scale: float | None = None
    axis: int | None = None


class _Editor:
    """Gathers the nodes of a program that takes the place of `saved`, and the parameters that it adds."""

    def __init__(self, saved: SavedProgram) -> None:
        self._saved, self._parameters, self._info = saved, dict(saved.parameters), dict(saved.info)
        self.nodes, self.constants = list[Node](), dict(saved.graph.constants)

    def store(self, name: str, array: np.ndarray) -> Value:
        while name in self._parameters:
            name += "_"
        self._parameters[name] = value = Value(name, TensorType(array.dtype, array.shape))
        self.constants[value], self._info[name] = array, ParameterInfo("", False, False)
        return value

    def emit(self, op: str, result: Value, /, **args: object) -> Value:
        defaults = {name: each.default for name, each in OPS[op].parameters.items()}
        others = [None if op.endswith("_linear") else Value() for _ in OPS[op].outputs[1:2]]
        self.nodes.append(Node(op, defaults | args, (result, *others, None, None)[: len(OPS[op].outputs)]))
        return result

    def program(self) -> SavedProgram:
        graph = prune(replace(self._saved.graph, nodes=tuple(self.nodes), constants=self.constants))
        kept = {name: value for name, value in self._parameters.items() if value in graph.constants}
        return replace(self._saved, graph=graph, parameters=kept, info=self._info)


def with_roundings(saved: SavedProgram, roundings: Callable[[Node], Mapping[Value, Rounding]]) -> SavedProgram:
    """The program with a `fake_quantize_dequantize` op before those operands that `roundings` gives for each node."""
    editor, rounded = _Editor(saved), dict[tuple[Value, Rounding], Value]()

    def round_once(x: Value, how: Rounding) -> Value:
        if (x, how) not in rounded:
            op, args = _WHOLE, dict[str, object]()
            if how.scale is not None:
                scale = editor.store(f"{x.name or 'activation'}@scale", np.array([how.scale], np.float32))
                op, args = _FIXED, {"in_scale": scale, "is_test": True}
            elif how.axis is not None:
                op, args = _BY_CHANNEL, {"quant_axis": how.axis}
            rounded[x, how] = editor.emit(op, Value(type=x.type), x=x, bit_length=how.bits, **args)
        return rounded[x, how]

    for node in saved.graph.nodes:
        operands = {x: round_once(x, how) for x, how in roundings(node).items()}
        editor.nodes.append(node.reading(operands))
    return editor.program()


def with_linear_ops(saved: SavedProgram) -> SavedProgram:
    """The program in Paddle's `onnx_format`: with `quantize_linear` and `dequantize_linear`, and weights as levels."""
    editor, bits_of = _Editor(saved), dict[Value, int]()
    for node in saved.graph.nodes:
        weight = editor.constants.get(node.args["x"]) if node.op in (_WHOLE, _BY_CHANNEL) else None
        if weight is None and not (node.op == _FIXED and node.args["in_scale"] in editor.constants):
            editor.nodes.append(node)
            continue
        x, out, bits, axis = node.args["x"], node.outputs[0], node.args["bit_length"], node.args.get("quant_axis", -1)
        bits_of[out], top, name = bits, 2 ** (bits - 1) - 1, x.name or "activation"
        if bits_of.get(x) == bits:  # As in Paddle, an output that was just rounded keeps its levels.
            editor.emit("assign", out, x=x)
            continue
        if weight is None:
            scales = editor.constants[node.args["in_scale"]]
        else:
            scales = abs(weight).max(tuple(each for each in range(weight.ndim) if each != axis)).reshape(-1)
        args = {"scale": editor.store(f"{name}@scale", scales), "quant_axis": axis, "bit_length": bits}
        args |= {"zero_point": editor.store(f"{name}@zero_point", np.zeros_like(scales)), "qmin": -top - 1, "qmax": top}
        if weight is None:
            levels = editor.emit("quantize_linear", Value(type=x.type), x=x, **args)
        else:
            array = np.asarray(to_levels(weight, along(scales, weight, axis), top, 0, np))
            levels = editor.store(f"{name}.quantized", array.astype(np.int8) if bits <= 8 else array)
        editor.emit("dequantize_linear", out, x=levels, **args)
    return editor.program()
