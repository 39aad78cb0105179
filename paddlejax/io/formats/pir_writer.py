"""Writes a PIR program from the kernels' declarations. It is version 1, which every Paddle 3 reads correctly."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from paddlejax.core import dtypes
from paddlejax.core.errors import Unimplemented
from paddlejax.core.graph import Node, TensorType, Value, values_in
from paddlejax.io.formats.outline import Outline
from paddlejax.ops.registry import MUTABLE_ATTRIBUTES, OPS

_WIDTHS = {"bool": "bool", "str": "str", "int": "i32", "Long": "i64", "float": "f32", "Double": "f64"}
_ELEMENT_KINDS = {"Ints": "int", "Longs": "Long", "Floats": "float", "Scalars": "Double"}
_PLACE = {"N": "place", "AT": {"#": "1.a_place", "D": [0, 0, ""]}}
_INT64, _FLOAT32, _FLOAT64 = map(np.dtype, ("int64", "float32", "float64"))
_NOT_COMPUTED = TensorType(_FLOAT32, (-1,))


def write_pir(program: Outline) -> bytes:
    """The content of a `.json` file."""
    writer = _Writer(program)
    for name, value in program.parameters.items():
        writer.ops.append({"#": "p", "A": [0, 1, 1, name], "O": writer.define(value), "OA": [1, 0, 1]})
    for name, value in program.feeds.items():
        declared = program.types[value]
        attributes = [("name", "str", name), ("shape", "Shape", declared.shape), ("dtype", "DType", declared.dtype)]
        writer.append("1.data", [], attributes, [value])
    for node in program.nodes:
        try:
            writer.node(node)
        except NotImplementedError as error:
            raise Unimplemented(f"op {node.op} cannot be saved as PIR: {error}") from None
    for column, (name, value) in enumerate(program.fetches):
        attributes = [("name", "str", name), ("col", "int", column)]
        writer.append("1.fetch", [value], attributes, [writer.fresh(program.types[value])])
    region = {"#": "region_0", "blocks": [{"#": "block_0", "args": [], "ops": writer.ops}]}
    document = {"base_code": {"magic": "pir", "version": 1, "trainable": True}, "program": {"regions": [region]}}
    return json.dumps(document, separators=(",", ":")).encode()


class _Writer:
    def __init__(self, program: Outline) -> None:
        self.types = dict(program.types)
        self.ops: list[dict[str, Any]] = []
        self.ids: dict[Any, int] = {None: 0}  # Of each Value, and of each tuple of them that is one `t_vec`.
        self.counter = itertools.count(1)

    def fresh(self, declared: TensorType) -> Value:
        self.types[value := Value()] = declared
        return value

    def define(self, result: Any) -> dict[str, Any]:
        self.ids[result] = next(self.counter)
        return {"%": self.ids[result], "TT": self._type(result)}

    def append(self, kind: str, operands: Iterable[Any], attributes: list[Any], results: Iterable[Any]) -> None:
        entries = [{"N": name.removesuffix("_"), "AT": _attribute(kind, value)} for name, kind, value in attributes]
        if any(kind == "DType" for _, kind, _ in attributes):  # The ops that create a tensor also say where.
            entries.append(_PLACE)
        inputs = [{"%": self.ids[operand]} for operand in operands]
        self.ops.append({"#": kind, "I": inputs, "O": list(map(self.define, results)), "A": entries})

    def node(self, node: Node) -> None:
        op = OPS[node.op]
        if node.op.startswith("_"):
            raise NotImplementedError("only a ProgramDesc has it")
        operands, attributes = [node.args[each.name] for each in op.operands], []
        for name, kind, _ in op.attributes:
            if kind in MUTABLE_ATTRIBUTES:
                operands.append(self._operand(node.args[name]))
            elif values_in([node.args[name]]):
                raise NotImplementedError(f"{name} is a tensor")
            elif kind == "DType" and node.args[name] is None:  # Some ops pick their kernel by it.
                attributes.append((name, kind, self.types[node.results[0]].dtype))
            else:
                attributes.append((name, kind, node.args[name]))
        for operand in operands:
            if isinstance(operand, tuple):
                self.append("0.combine", operand, [], [operand])
        results = [result or self.fresh(_NOT_COMPUTED) for result in node.outputs]
        self.append(f"1.{node.op}", operands, attributes, results)
        for result in results:
            if isinstance(result, tuple):
                self.append("0.split", [result], [], result)

    def _operand(self, argument: Any) -> Any:
        """A mutable attribute as a Value, or as a tuple of them."""
        if values_in([argument]):
            return tuple(map(self._operand, argument)) if isinstance(argument, tuple) else argument
        if isinstance(argument, tuple):
            op, args = "full_int_array", {"value": argument, "dtype": _INT64}
        else:
            dtype = _FLOAT64 if isinstance(argument, float) else _INT64
            op, args = "full", {"shape": (1,), "value": argument, "dtype": dtype}
        value = self.fresh(TensorType(args["dtype"], (np.size(argument),)))  # type: ignore[arg-type]
        self.node(Node(op, args, (value,)))
        return value

    def _type(self, result: Any) -> dict[str, Any]:
        if isinstance(result, tuple):
            return {"#": "0.t_vec", "D": list(map(self._type, result))}
        declared = self.types[result]
        element = {"#": f"0.t_{dtypes.SPELLING_OF[declared.dtype].pir}"}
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
