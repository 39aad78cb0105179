"""Writes a ProgramDesc by reading the rows of `legacy_ops.py` backwards.

A row's adapter only runs forwards. So each row that might fit a node is filled in and read again, and the first that
gives back the very same node is written.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from paddlejax.core import dtypes
from paddlejax.core.errors import Unimplemented
from paddlejax.core.graph import Node, TensorType, Value, values_in
from paddlejax.io.formats import schema
from paddlejax.io.formats.attributes import Attribute, AttrType, encode
from paddlejax.io.formats.legacy_ops import LEGACY_OPS
from paddlejax.io.formats.legacy_rows import Attr, LegacyOp, Row, Slot, SlotList
from paddlejax.io.formats.outline import Outline
from paddlejax.io.formats.scopes import Scope
from paddlejax.ops.registry import OPS, REQUIRED

_VERSION = 2_006_002
_OP_VERSIONS = {"set_value": 3, "assign_value": 0}  # The last ones with plain lists of values, which 2.6 and 3 read.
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


def write_program_desc(program: Outline) -> bytes:
    """The content of a `.pdmodel` file."""
    writer = _Writer(program)
    for column, name in reversed(list(enumerate(program.feeds))):  # `jit.load` goes by this order and not by `col`.
        writer.append("feed", {"X": ["feed"]}, {"Out": [name]}, [Attribute("col", AttrType.INT, column)])
    for node in program.nodes:
        writer.node(node)
    for column, (name, value) in enumerate(program.fetches):
        if writer.names[value] != name:  # An output is known by its variable's name.
            writer.append("assign", {"X": [writer.names[value]]}, {"Out": [name := writer.declare(value, name)]}, [])
        writer.append("fetch", {"X": [name]}, {"Out": ["fetch"]}, [Attribute("col", AttrType.INT, column)])
    versions = [{"op_name": name, "op_version": {"version": number}} for name, number in _OP_VERSIONS.items()]
    block = {"idx": 0, "parent_idx": -1, "vars": list(writer.variables.values()), "ops": writer.ops}
    message = schema.ProgramDesc(blocks=[block], version={"version": _VERSION}, op_version_map={"pair": versions})
    return bytes(message.SerializeToString())


class _Writer:
    def __init__(self, program: Outline) -> None:
        self.types = dict(program.types)
        self.ops: list[dict[str, Any]] = []
        self.variables: dict[str, dict[str, Any]] = {
            name: {"name": name, "type": {"type": kind}, "persistable": True}
            for name, kind in (("feed", schema.FEED_MINIBATCH), ("fetch", schema.FETCH_LIST))
        }
        self.wanted = {value: name for name, value in program.fetches}
        self.names = {value: self.declare(value, name, need_check_feed=True) for name, value in program.feeds.items()}
        for name, value in program.parameters.items():
            self.names[value] = self.declare(value, name, persistable=True, is_parameter=True)
        for name, value in (program.feeds | program.parameters).items():
            if self.names[value] != name:
                raise Unimplemented(f"a ProgramDesc reserves the name {name!r}")

    def declare(self, value: Value | None, name: str = "", **flags: bool) -> str:
        """A new variable of the value's type, under `name` if that is free."""
        candidates = itertools.chain([name], (f"tmp_{number}" for number in itertools.count(len(self.variables))))
        name = next(each for each in candidates if each and each not in self.variables)
        declared = self.types[value] if value else TensorType(np.dtype("float32"), ())
        tensor = {"data_type": dtypes.SPELLING_OF[declared.dtype].code, "dims": declared.shape}
        kind = {"type": schema.DENSE_TENSOR, "dense_tensor": {"tensor": tensor}}
        self.variables[name] = {"name": name, "type": kind, **flags}
        return name

    def append(self, kind: str, inputs: Any, outputs: Any, attributes: Iterable[Attribute]) -> None:
        slots = [[{"parameter": key, "arguments": names} for key, names in side.items()] for side in (inputs, outputs)]
        self.ops.append({"type": kind, "inputs": slots[0], "outputs": slots[1], "attrs": list(map(encode, attributes))})

    def node(self, node: Node) -> None:
        node = Node(node.op, {name: self._all_tensors(arg) for name, arg in node.args.items()}, node.outputs)
        for kind, row in _candidates(node):
            slots, attributes = _backwards(row, node, self.types)
            if _reads_as(row, slots, attributes, node):
                inputs = {slot: [self.names[value] for value in values] for slot, values in slots.items()}
                outputs = {slot: self._output(slot, result, inputs) for slot, result in zip(row.outputs, node.outputs)}
                outputs.pop("-", None)
                return self.append(kind, inputs, outputs, attributes)
        raise Unimplemented(f"op {node.op} cannot be saved as a ProgramDesc: no legacy op has this form")

    def _all_tensors(self, argument: Any) -> Any:
        """A list that mixes numbers with tensors, as tensors alone."""
        if not isinstance(argument, tuple) or not (tensors := values_in([argument])):
            return argument
        elements, dtype = list(argument), self.types[tensors[0]].dtype
        for position, number in enumerate(argument):
            if not isinstance(number, Value):
                elements[position] = value = Value()
                self.types[value] = TensorType(dtype, (1,))
                self.node(Node("full", {"shape": (1,), "value": number, "dtype": dtype}, (value,)))
        return tuple(elements)

    def _output(self, slot: str, result: Any, inputs: Mapping[str, list[str]]) -> list[str]:
        names = []
        for value in result if isinstance(result, tuple) else [result]:
            # Paddle insists that a slot such as `MeanOut` names the variable of `Mean`.
            shared = inputs.get(slot.removesuffix("Out")) if slot.endswith("Out") else None
            names.append(shared[0] if shared else self.declare(value, self.wanted.get(value, "")))
            self.names[value] = names[-1]
        return names


def _candidates(node: Node) -> Iterator[tuple[str, Row]]:
    """The op's own rows, and then those whose adapter might emit it."""
    yield from ((kind, row) for kind, row in LEGACY_OPS.items() if row.op.name == node.op)
    yield from ((kind, row) for kind, row in LEGACY_OPS.items() if row.adapt and node.args.keys() <= row.sources.keys())


def _backwards(
    row: Row, node: Node, types: Mapping[Value, TensorType]
) -> tuple[dict[str, tuple[Value, ...]], list[Attribute]]:
    """The slots and attributes in which `row` would look for the node's arguments."""
    slots: dict[str, tuple[Value, ...]] = {}
    attributes = []
    # Paddle requires two attributes that don't affect the result.
    if "infer_flags" in row.ignored:
        attributes.append(Attribute("infer_flags", AttrType.INTS, (-1,) * len(node.args["axes"])))
    if "in_dtype" in row.ignored:
        attributes.append(Attribute("in_dtype", AttrType.INT, dtypes.SPELLING_OF[types[node.inputs[0]].dtype].code))
    for name, source in row.sources.items():
        parameter = row.op.parameters.get(name) or OPS[node.op].parameters.get(name)
        argument = node.args.get(name)
        if tensors := values_in([argument]):
            is_list = isinstance(argument, tuple) and parameter in OPS[node.op].attributes
            places = [leaf for leaf in source.leaves() if isinstance(leaf, Slot)]
            slots |= {leaf.name: tensors for leaf in [p for p in places if isinstance(p, SlotList) == is_list][:1]}
            argument = (-1,) * len(tensors) if is_list else None
        if parameter and parameter.kind == "Scalars":
            if spelling := _VALUE_LISTS.get(types[node.outputs[0]].dtype.name):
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
    if value is None:
        has_default = parameter and parameter.default not in (None, REQUIRED)
        value = parameter.default if has_default else () if kind.name.endswith("S") else 0
    return Attribute(leaf.name, kind, value)


def _reads_as(row: Row, slots: dict[str, tuple[Value, ...]], attributes: list[Attribute], node: Node) -> bool:
    scope, length = Scope(), sum(len(result) for result in node.outputs if isinstance(result, tuple))
    given = {name: value for name, _, value in attributes} | {"is_test": True}
    try:
        row.translate(LegacyOp(slots, given, lambda slot: None, scope, "", length))
    except (LookupError, NotImplementedError, TypeError, ValueError):
        return False
    if [each.op for each in scope.nodes] != [node.op] or any(node.outputs[len(row.outputs) :]):
        return False
    return all(a == b or (a != a and b != b) for a, b in zip(scope.nodes[0].args.values(), node.args.values()))
