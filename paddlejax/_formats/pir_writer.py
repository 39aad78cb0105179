"""Writes a PIR program from the kernels' declarations. It is version 1, which every Paddle 3 reads correctly."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from paddlejax._core import dtypes
from paddlejax._core.errors import Unimplemented
from paddlejax._core.graph import Graph, Node, TensorType, Value, values_in
from paddlejax._formats.outline import Outline
from paddlejax.ops.registry import MUTABLE_ATTRIBUTES, OPS

_WIDTHS = {"bool": "bool", "str": "str", "int": "i32", "Long": "i64", "float": "f32", "Double": "f64"}
_ELEMENT_KINDS = {"Ints": "int", "Longs": "Long", "Floats": "float", "Scalars": "Double"}
_PLACE = {"N": "place", "AT": {"#": "1.a_place", "D": [0, 0, ""]}}
_INT64, _FLOAT32, _FLOAT64 = map(np.dtype, ("int64", "float32", "float64"))
_IN_PLACE = {"array_write": "array_write_", "share_data": "share_data_"}
_NOT_COMPUTED = TensorType(_FLOAT32, (-1,))


def write_pir(program: Outline) -> bytes:
    """The content of a `.json` file."""
    writer = _Writer(program)
    for name, value in program.parameters.items():
        is_parameter, trainable = int(program.info[name].is_parameter), int(program.info[name].trainable)
        flags = {"A": [0, is_parameter, 1, name], "OA": [1, 1 - trainable, trainable]}
        writer.ops.append({"#": "p", "O": writer.define(value), **flags})
        if trainable:
            writer.trained.add(value)
    for name, value in program.feeds.items():
        assert value.type
        attributes = [("name", "str", name), ("shape", "Shape", value.type.shape), ("dtype", "DType", value.type.dtype)]
        writer.append("1.data", [], attributes, [value])
    for column, ((name, _), value) in enumerate(zip(program.fetches, writer.block(program.block))):
        writer.append("1.fetch", [value], [("name", "str", name), ("col", "int", column)], [Value(type=value.type)])
    region = {"#": "region_0", "blocks": [{"#": "block_0", "args": [], "ops": writer.ops}]}
    document = {"base_code": {"magic": "pir", "version": 1, "trainable": True}, "program": {"regions": [region]}}
    return json.dumps(document, separators=(",", ":")).encode()


class _Writer:
    def __init__(self, program: Outline) -> None:
        self.arrays = set(program.arrays)
        self.ops: list[dict[str, Any]] = []
        self.ids: dict[Any, int] = {None: 0}  # Of each Value, and of each tuple of them that is one `t_vec`.
        self.results, self.arguments, self.regions = itertools.count(1), itertools.count(-1, -1), itertools.count(1)
        self.trained = set(program.feeds.values())  # Those that a gradient may pass through.

    def define(self, result: Any) -> dict[str, Any]:
        self.ids[result] = next(self.results)
        return {"%": self.ids[result], "TT": self._type(result)}

    def append(
        self, kind: str, operands: Sequence[Any], attributes: list[Any], results: Sequence[Any], **more: Any
    ) -> None:
        entries = [{"N": name.removesuffix("_"), "AT": _attribute(kind, value)} for name, kind, value in attributes]
        if any(kind == "DType" for _, kind, _ in attributes):  # The ops that create a tensor also say where.
            entries.append(_PLACE)
        if more or (kind != "1.share_data_" and self.trained.intersection(values_in([*operands, *results]))):
            self.trained.update(each for each in values_in(results) if each.type and each.type.dtype.kind not in "biu")
        stops = [_attribute("bool", self.trained.isdisjoint(values_in([each]))) for each in results]
        flags = [{"N": "stop_gradient", "AT": {"#": "0.a_array", "D": stops}}] if results else []
        inputs = [{"%": self.ids[operand]} for operand in operands]
        self.ops.append(
            {"#": kind, "I": inputs, "O": list(map(self.define, results)), "A": entries, "OA": flags, **more}
        )

    def block(self, block: Graph) -> list[Value]:
        """Append the nodes. Paddle moves what a block hands out, so each output is a result that is handed out once."""
        for node in block.nodes:
            try:
                self._control_flow(node) if node.regions else self.node(node)
            except NotImplementedError as error:
                if node.regions:
                    raise
                raise Unimplemented(f"op {node.op} cannot be saved as PIR: {error}") from None
        own, outputs = {value for node in block.nodes for value in node.results}, []
        handed_out: dict[Value, Value] = {}  # Paddle would merge two copies of one value, so each copies the last.
        for value in values_in(block.outputs):
            is_free = value in self.arrays or (value in own and value not in handed_out)
            handed_out[value] = value if is_free else self._copy(handed_out.get(value, value))
            outputs.append(handed_out[value])
        return outputs

    def _copy(self, value: Value) -> Value:
        self.append("1.assign", [value], [], [copy := Value(type=value.type)])
        return copy

    def _control_flow(self, node: Node) -> None:
        carried = [each if each in self.arrays else self._copy(each) for each in node.args.get("carried", ())]
        self.append(
            f"1.{node.op}",
            [node.args["cond"], *carried],
            [],
            node.outputs,
            regions=list(map(self._region, node.regions)),
        )

    def _region(self, block: Graph) -> dict[str, Any]:
        number, outer, self.ops = next(self.regions), self.ops, []
        self.ids.update(zip(block.inputs, self.arguments))
        self.trained.update(block.inputs)
        self.append("2.yield", self.block(block), [], [])
        ops, self.ops = self.ops, outer
        arguments = [{"#": self.ids[value], "TT": self._type(value)} for value in block.inputs]
        return {"#": f"region_{number}", "blocks": [{"#": f"block_{number}", "args": arguments, "ops": ops}]}

    def node(self, node: Node) -> None:
        op = OPS[node.op]
        if node.op.startswith("_"):
            raise NotImplementedError("Paddle has no such op")
        operands, attributes = [node.args[each.name] for each in op.operands if each.kind != "Lod"], []
        for name, kind, _ in op.attributes:
            if kind in MUTABLE_ATTRIBUTES:
                operands.append(self._operand(node.args[name]))
            elif values_in([node.args[name]]):
                raise NotImplementedError(f"{name} is a tensor")
            elif kind == "DType" and node.args[name] is None:  # Some ops pick their kernel by it.
                attributes.append((name, kind, (node.results[0].type or _NOT_COMPUTED).dtype))
            else:
                attributes.append((name, kind, node.args[name]))
        operands = [each or None for each in operands]
        for operand in operands:
            if isinstance(operand, tuple):
                self.append("0.combine", operand, [], [operand])
        results = [each or Value(type=_NOT_COMPUTED) for each, kind in zip(node.outputs, op.outputs) if kind != "Lod"]
        self.append(f"1.{_IN_PLACE.get(node.op, node.op)}", operands, attributes, results)
        for result in results:
            if isinstance(result, tuple):
                self.append("0.split", [result], [], result)

    def _operand(self, argument: Any) -> Any:
        """A mutable attribute as a Value, or as a tuple of them."""
        if values_in([argument]):
            return tuple(map(self._operand, argument)) if isinstance(argument, tuple) else argument
        if isinstance(argument, tuple):
            op, args = "full_int_array", {"value": argument, "dtype": _INT64}
        elif isinstance(argument, int) and float(argument) != argument:  # `full` would round it.
            return self._operand((argument,))
        else:
            dtype = _FLOAT64 if isinstance(argument, float) else _INT64
            op, args = "full", {"shape": (1,), "value": argument, "dtype": dtype}
        value = Value(type=TensorType(args["dtype"], (np.size(argument),)))  # type: ignore[arg-type]
        self.node(Node(op, args, (value,)))
        return value

    def _type(self, result: Any) -> dict[str, Any]:
        if isinstance(result, tuple):
            return {"#": "0.t_vec", "D": list(map(self._type, result))}
        declared = result.type or _NOT_COMPUTED
        element = {"#": f"0.t_{dtypes.SPELLING_OF[declared.dtype].pir}"}
        if result in self.arrays:  # A loop wants equal types, which an empty array would not have otherwise.
            return {"#": "1.t_dense_tensor_array", "D": [element, [-1], "NCHW"]}
        return {"#": "0.t_dtensor", "D": [element, list(declared.shape), "NCHW", [], 0]}


def _attribute(kind: str, value: Any) -> dict[str, Any]:
    if kind == "DType":
        return {"#": "1.a_dtype", "D": np.dtype(value).name}
    if kind == "Shape":
        return {"#": "1.a_intarray", "D": list(value)}
    if kind in _ELEMENT_KINDS:
        return {"#": "0.a_array", "D": [_attribute(_ELEMENT_KINDS[kind], each) for each in value]}
    if kind not in _WIDTHS or value is None or isinstance(value, complex):
        raise NotImplementedError(f"it has no attribute for {value!r}")
    if kind not in ("float", "Double"):
        return {"#": f"0.a_{_WIDTHS[kind]}", "D": value}
    if not math.isfinite(value):
        return {"#": f"0.a_{_WIDTHS[kind]}", "VD": str(value).upper()}
    if float(value) != value:
        raise NotImplementedError(f"a float64 would round {value}")
    return {"#": f"0.a_{_WIDTHS[kind]}", "D": float(value)}
