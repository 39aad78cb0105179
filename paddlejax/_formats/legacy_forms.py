"""Finds the legacy op for a node by reading the rows of `legacy_ops.py` backwards.

A row's adapter only runs forwards. So each row that might fit a node is filled in and read again, and the first that
gives back the very same node is the one.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from paddlejax._core import dtypes
from paddlejax._core.errors import Unimplemented
from paddlejax._core.graph import Node, Value, values_in
from paddlejax._formats.attributes import Attribute, AttrType
from paddlejax._formats.legacy_ops import LEGACY_OPS
from paddlejax._formats.legacy_rows import Attr, LegacyOp, Row, Slot, SlotList
from paddlejax._formats.scopes import Scope
from paddlejax.ops.registry import OPS, REQUIRED

_TYPES = {
    kind: AttrType[name]
    for name, kinds in {
        "BOOLEAN": "bool",
        "STRING": "str",
        "INT": "int IntScalar DType",
        "LONG": "Long",
        "FLOAT": "float Double Scalar",
        "INTS": "Ints Longs IntArray",
        "LONGS": "Shape",
        "FLOATS": "Floats",
    }.items()
    for kind in kinds.split()
}
_VALUE_LISTS = {
    "bool": ("bool_values", AttrType.INTS, int),
    "int32": ("int32_values", AttrType.INTS, int),
    "int64": ("int64_values", AttrType.LONGS, int),
    "float32": ("fp32_values", AttrType.FLOATS, float),
    "float64": ("fp64_values", AttrType.FLOAT64S, float),
}
_EMITTED_BY = {
    "full_with_tensor": "full",
    "split_with_num": "split",
    "set_value_with_tensor": "set_value",
    "tril": "triu",
    "repeat_interleave_with_tensor_index": "repeat_interleave",
}
_MAY_NAME_VARIABLES = {  # The attributes that have no slot, but may be of type VAR or VARS.
    *((op, "axis") for op in ("sum", "mean", "max", "min", "prod", "argmax", "argmin", "cumsum", "squeeze")),
    *{
        "pool2d": "kernel_size",
        "dropout": "p",
        "conv2d_transpose": "output_size",
        "unpool": "output_size",
        "full_like": "value",
        "pad": "pad_value",
    }.items(),
    ("eye", "num_rows"),
    ("eye", "num_columns"),
}


def legacy_form(node: Node) -> tuple[str, Row, dict[str, tuple[Value, ...]], list[Attribute]]:
    """The legacy op's type, its row, its input slots and its attributes."""
    for kind, row in _candidates(node):
        slots, attributes = _backwards(row, node)
        if _reads_as(row, slots, attributes, node):
            return kind, row, slots, attributes
    raise Unimplemented(f"op {node.op} cannot be saved as a ProgramDesc: no legacy op has this form")


def dtype_of(value: Any) -> Any:
    """That of a tensor of an outline, which always has a type."""
    return value.type.dtype


def _candidates(node: Node) -> Iterator[tuple[str, Row]]:
    """The rows of the op, or of the op whose adapter emits it."""
    name = _EMITTED_BY.get(node.op, node.op)
    return ((kind, row) for kind, row in LEGACY_OPS.items() if row.op.name == name)


def _backwards(row: Row, node: Node) -> tuple[dict[str, tuple[Value, ...]], list[Attribute]]:
    """The slots and attributes in which `row` would look for the node's arguments."""
    slots: dict[str, tuple[Value, ...]] = {}
    attributes = []
    # Paddle requires some attributes that don't affect the result.
    if "infer_flags" in row.ignored:
        attributes.append(Attribute("infer_flags", AttrType.INTS, (-1,) * len(node.args["axes"])))
    if "in_dtype" in row.ignored:
        attributes.append(Attribute("in_dtype", AttrType.INT, dtypes.SPELLING_OF[dtype_of(node.inputs[0])].code))
        attributes.append(Attribute("use_mkldnn", AttrType.BOOLEAN, False))
    if "unpooling_type" in row.ignored:
        attributes.append(Attribute("unpooling_type", AttrType.STRING, "max"))
    args: dict[str, Any] = {"lower": node.op == "tril"} | node.args
    if node.op == "set_value_with_tensor":
        args = args | {"source": args["values"], "values": None}
    if "dtype" in row.ignored:
        attributes.append(Attribute("dtype", AttrType.INT, dtypes.SPELLING_OF[dtype_of(node.results[0])].code))
    for name, source in row.sources.items():
        parameter = row.op.parameters.get(name) or OPS[node.op].parameters.get(name)
        argument = args.get(name)
        if tensors := values_in([argument]):
            is_list = isinstance(argument, tuple) and OPS[node.op].parameters.get(name) in OPS[node.op].attributes
            places = [leaf for leaf in source.leaves() if isinstance(leaf, Slot)]
            slots |= {leaf.name: tensors for leaf in [p for p in places if isinstance(p, SlotList) == is_list][:1]}
            if not places and (row.op.name, name) in _MAY_NAME_VARIABLES:
                kind = AttrType.VARS if is_list else AttrType.VAR
                attributes += [
                    Attribute(leaf.name, kind, argument) for leaf in source.leaves() if isinstance(leaf, Attr)
                ]
                continue
            argument = (-1,) * len(tensors) if is_list else None
        if parameter and parameter.kind == "Scalars":
            if spelling := _VALUE_LISTS.get(dtype_of(node.outputs[0]).name):
                attributes.append(Attribute(*spelling[:2], tuple(map(spelling[2], argument or ()))))
            continue
        for leaf in source.leaves():
            if isinstance(leaf, Attr) and (attribute := _attribute(leaf, parameter, argument)):
                attributes.append(attribute)
    return slots, attributes


def _attribute(leaf: Attr, parameter: Any, value: Any) -> Attribute | None:
    """Paddle's predictor fills in no defaults, so an attribute is written even where a tensor overrides it."""
    if parameter and parameter.kind == "DType":
        value = -1 if value is None else dtypes.SPELLING_OF[np.dtype(value)].code
    if leaf.type is AttrType.STRING and not isinstance(value, str):
        value = "" if value is None else str(value + 0)
    value = leaf.default if value is None else value
    kind = leaf.type if leaf.type is not None else _TYPES.get(parameter.kind if parameter else type(value).__name__)
    if kind is None:
        return None
    if kind in (AttrType.INT, AttrType.LONG) and isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None:
        has_default = parameter and parameter.default not in (None, REQUIRED)
        value = parameter.default if has_default else () if kind.name.endswith("S") else 0
    return Attribute(leaf.name, kind, value)


def _reads_as(row: Row, slots: dict[str, tuple[Value, ...]], attributes: list[Attribute], node: Node) -> bool:
    scope, length = Scope(), max((len(result) for result in node.outputs if isinstance(result, tuple)), default=0)
    given = {name: value for name, _, value in attributes} | {"is_test": True}
    lod = Value() if any(each.kind == "Lod" for each in row.op.operands) else None
    try:
        row.translate(LegacyOp(slots, given, lambda *_: lod, scope, "", length))
    except (LookupError, NotImplementedError, TypeError, ValueError):
        return False
    emitted = [each.op for each in scope.nodes if each.op != "_lod_of_counts"]
    if emitted != [node.op] or any(node.outputs[len(row.outputs) :]):
        return False
    declared = OPS[node.op].parameters
    pairs = ((scope.nodes[0].args[name], arg) for name, arg in node.args.items() if declared[name].kind != "Lod")
    return all(a == b or repr(a) == repr(b) == "nan" for a, b in pairs)
