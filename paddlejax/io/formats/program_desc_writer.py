"""Writes a ProgramDesc by reading the rows of `legacy_ops.py` backwards.

A row's adapter only runs forwards. So each row that might fit a node is filled in and read again, and the first that
gives back the very same node is written.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from paddlejax.core import dtypes
from paddlejax.core.errors import InvalidArgument, Unimplemented
from paddlejax.core.graph import Graph, Node, TensorType, Value, substitute, values_in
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
_EMITTED_BY = {
    "full_with_tensor": "full",
    "split_with_num": "split",
    "set_value_with_tensor": "set_value",
    "tril": "triu",
    "repeat_interleave_with_tensor_index": "repeat_interleave",
}
_SUB_BLOCK_SLOTS = {
    "conditional_block": ("Cond", "Input", "Scope", "is_scalar_condition"),
    "while": ("Condition", "X", "StepScopes", "is_test"),
}
# Outputs that no result depends on, and without which Paddle fails or has no gradient.
_SCRATCH_SLOTS = {
    **dict.fromkeys(["reshape2", "transpose2", "squeeze2", "unsqueeze2", "flatten_contiguous_range"], "XShape"),
    "rnn": "Reserve",
    "dropout": "Mask",
    "instance_norm": "SavedMean SavedVariance",
    "sequence_pool": "MaxIndex",
    "lstm": "BatchGate BatchCellPreAct",
    "gru": "BatchGate BatchResetHiddenPrev BatchHidden",
}
_MAY_NAME_VARIABLES = {  # The attributes that have no slot, but may be of type VAR or VARS.
    *((op, "axis") for op in ("sum", "mean", "max", "min", "prod", "argmax", "argmin", "cumsum", "squeeze")),
    *{
        "pool2d": "kernel_size",
        "dropout": "p",
        "conv2d_transpose": "output_size",
        "full_like": "value",
        "pad": "pad_value",
    }.items(),
    ("eye", "num_rows"),
    ("eye", "num_columns"),
}


def write_program_desc(program: Outline) -> bytes:
    """The content of a `.pdmodel` file."""
    writer = _Writer(program)
    for column, name in reversed(list(enumerate(program.feeds))):  # `jit.load` goes by this order and not by `col`.
        writer.append("feed", {"X": ["feed"]}, {"Out": [name]}, [Attribute("col", AttrType.INT, column)])
    writer.nodes(program.block)
    for name, value in program.fetches:
        if writer.names[value] != name:  # An output is known by its variable's name.
            writer.assign(writer.names[value], writer.declare(value, name))
    for column, (name, _) in enumerate(program.fetches):
        writer.append("fetch", {"X": [name]}, {"Out": ["fetch"]}, [Attribute("col", AttrType.INT, column)])
    versions = [{"op_name": name, "op_version": {"version": number}} for name, number in _OP_VERSIONS.items()]
    message = schema.ProgramDesc(blocks=writer.blocks, version={"version": _VERSION}, op_version_map={"pair": versions})
    return bytes(message.SerializeToString())


class _Writer:
    def __init__(self, program: Outline) -> None:
        self.arrays = program.arrays
        self.block: dict[str, Any] = {"idx": 0, "parent_idx": -1, "vars": [], "ops": []}
        self.blocks = [self.block]
        for name, kind in (("feed", schema.FEED_MINIBATCH), ("fetch", schema.FETCH_LIST)):
            if name in program.feeds:
                raise Unimplemented(f"a ProgramDesc reserves the name {name!r}")
            self.block["vars"].append({"name": name, "type": {"type": kind}, "persistable": True})
        self.wanted = {value: name for name, value in program.fetches}
        taken = {*program.feeds, *program.parameters, *(name for name, _ in program.fetches)}
        self.unused_names = (name for number in itertools.count() if (name := f"tmp_{number}") not in taken)
        self.names: dict[Value, str] = {}
        for name, value in program.feeds.items():
            self.names[value] = self.declare(value, name, program.lod_levels[name], need_check_feed=True)
        for name, value in program.parameters.items():
            flags = {"is_parameter": program.info[name].is_parameter, "stop_gradient": not program.info[name].trainable}
            self.names[value] = self.declare(value, name, persistable=True, **flags)

    def declare(self, value: Value | None, name: str = "", lod_level: int = 0, **flags: bool) -> str:
        """A new variable of the value's type in the current block."""
        declared = (value and value.type) or TensorType(np.dtype("float32"), ())
        tensor = {"data_type": dtypes.SPELLING_OF[declared.dtype].code, "dims": declared.shape}
        kind, field = (
            (schema.TENSOR_ARRAY, "tensor_array") if value in self.arrays else (schema.DENSE_TENSOR, "dense_tensor")
        )
        name = name or next(self.unused_names)
        self.block["vars"].append(
            {"name": name, "type": {"type": kind, field: {"tensor": tensor, "lod_level": lod_level}}, **flags}
        )
        return name

    def define(self, value: Value) -> str:
        self.names[value] = self.declare(value, self.wanted.get(value, ""))
        return self.names[value]

    def append(self, kind: str, inputs: Any, outputs: Any, attributes: Iterable[Attribute] = ()) -> None:
        slots = [[{"parameter": key, "arguments": names} for key, names in side.items()] for side in (inputs, outputs)]
        self.block["ops"].append(
            {"type": kind, "inputs": slots[0], "outputs": slots[1], "attrs": list(map(encode, attributes))}
        )

    def assign(self, source: str, target: str) -> str:
        if source != target:
            self.append("assign", {"X": [source]}, {"Out": [target]})
        return target

    def nodes(self, block: Graph) -> None:
        for node in block.nodes:
            if node.regions:
                self._if(node) if node.op == "if" else self._while(node)
            elif node.op == "create_array":  # It starts empty.
                self.define(node.results[0])
            else:
                self._table_op(node)

    @contextlib.contextmanager
    def _sub_block(self, kind: str, condition: str) -> Iterator[None]:
        """What is appended within goes into the block of a new op, which lists the outer variables that it touches."""
        outer, inner = self.block, {"idx": len(self.blocks), "parent_idx": self.block["idx"], "vars": [], "ops": []}
        self.blocks.append(inner)
        self.block = inner
        yield
        self.block, own = outer, {variable["name"] for variable in inner["vars"]}
        read, written = (
            sorted({name for op in inner["ops"] for slot in op[side] for name in slot["arguments"]} - own)
            for side in ("inputs", "outputs")
        )
        outer["vars"].append({"name": (scope := next(self.unused_names)), "type": {"type": schema.STEP_SCOPES}})
        cond_slot, read_slot, scope_slot, flag = _SUB_BLOCK_SLOTS[kind]
        read = sorted({*read, *written}) if kind == "while" else read
        attributes = [Attribute("sub_block", AttrType.BLOCK, inner["idx"]), Attribute(flag, AttrType.BOOLEAN, True)]
        self.append(kind, {cond_slot: [condition], read_slot: read}, {"Out": written, scope_slot: [scope]}, attributes)

    def _if(self, node: Node) -> None:
        cond = node.args["cond"]
        negated, mask = Value(type=cond.type), Value(type=TensorType(np.dtype("int32"), cond.type.shape))
        self._table_op(Node("logical_not", {"x": cond}, (negated,)))
        sides = []
        for region, taken in zip(node.regions, (cond, negated)):
            sides.append([self.declare(value) for value in region.outputs])
            with self._sub_block("conditional_block", self.names[taken]):
                self.nodes(region)
                for value, target in zip(values_in(region.outputs), sides[-1]):
                    self.assign(self.names[value], target)
        self._table_op(Node("cast", {"x": cond, "dtype": np.dtype("int32")}, (mask,)))
        for result, true, false in zip(node.outputs, *sides):
            self.append(
                "select_input", {"X": [false, true], "Mask": [self.names[mask]]}, {"Out": [self.define(result)]}
            )

    def _while(self, node: Node) -> None:
        (body,), cond = node.regions, node.args["cond"]
        variables = [self.declare(cond), *map(self.define, node.outputs)]
        for value, variable in zip((cond, *node.args["carried"]), variables):
            self.assign(self.names[value], variable)
        self.names.update(zip(body.inputs, variables[1:]))
        with self._sub_block("while", variables[0]):
            self.nodes(body)
            sources = [  # A variable may take the value that another is about to lose.
                self.assign(name, self.declare(value))
                if (name := self.names[value]) in variables and name != variable
                else name
                for value, variable in zip(values_in(body.outputs), variables)
            ]
            for source, variable in zip(sources, variables):
                self.assign(source, variable)

    def _table_op(self, node: Node) -> None:
        node = Node(node.op, {name: self._all_tensors(arg) for name, arg in node.args.items()}, node.outputs)
        for kind, row in _candidates(node):
            slots, attributes = _backwards(row, node)
            if _reads_as(row, slots, attributes, node):
                inputs: Any = {leaf.name: [] for leaf in row.leaves if isinstance(leaf, Slot)}  # Gradients ask for all.
                inputs |= {slot: [self.names[value] for value in values] for slot, values in slots.items()}
                outputs = {slot: self._output(slot, result, inputs) for slot, result in zip(row.outputs, node.outputs)}
                inputs.pop("Out", None)
                outputs.pop("-", None)
                outputs |= {slot: [self.declare(None)] for slot in _SCRATCH_SLOTS.get(kind, "").split()}
                named = [each._replace(value=substitute(each.value, self.names)) for each in attributes]
                try:
                    return self.append(kind, inputs, outputs, named)
                except InvalidArgument as error:
                    raise Unimplemented(f"op {node.op} cannot be saved as a ProgramDesc: {error}") from None
        raise Unimplemented(f"op {node.op} cannot be saved as a ProgramDesc: no legacy op has this form")

    def _all_tensors(self, argument: Any) -> Any:
        """A list that mixes numbers with tensors, as tensors alone."""
        if not isinstance(argument, tuple) or not (tensors := values_in([argument])):
            return argument
        elements, dtype = list(argument), _dtype(tensors[0])
        for position, number in enumerate(argument):
            if not isinstance(number, Value):
                elements[position] = value = Value(type=TensorType(dtype, (1,)))
                self._table_op(Node("full", {"shape": (1,), "value": number, "dtype": dtype}, (value,)))
        return tuple(elements)

    def _output(self, slot: str, result: Any, inputs: Mapping[str, list[str]]) -> list[str]:
        # A tensor array changes in place, and Paddle insists that `MeanOut` names the variable of `Mean`.
        if slot.endswith("Out") and (shared := inputs.get(slot.removesuffix("Out") or slot)):
            self.names[result] = shared[0]
            return shared
        return list(map(self.define, values_in([result]))) or [self.declare(None)]


def _dtype(value: Any) -> Any:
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
        attributes.append(Attribute("in_dtype", AttrType.INT, dtypes.SPELLING_OF[_dtype(node.inputs[0])].code))
        attributes.append(Attribute("use_mkldnn", AttrType.BOOLEAN, False))
    if "unpooling_type" in row.ignored:
        attributes.append(Attribute("unpooling_type", AttrType.STRING, "max"))
    args = node.args | {"lower": node.op == "tril"}
    if node.op == "set_value_with_tensor":
        args = args | {"source": args["values"], "values": None}
    if "dtype" in row.ignored:
        attributes.append(Attribute("dtype", AttrType.INT, dtypes.SPELLING_OF[_dtype(node.results[0])].code))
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
            if spelling := _VALUE_LISTS.get(_dtype(node.outputs[0]).name):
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
    scope, length = Scope(), sum(len(result) for result in node.outputs if isinstance(result, tuple))
    given = {name: value for name, _, value in attributes} | {"is_test": True}
    lod = Value() if any(each.kind == "Lod" for each in row.op.operands) else None
    try:
        row.translate(LegacyOp(slots, given, lambda slot: lod, scope, "", length))
    except (LookupError, NotImplementedError, TypeError, ValueError):
        return False
    if [each.op for each in scope.nodes] != [node.op] or any(node.outputs[len(row.outputs) :]):
        return False
    pairs = ((scope.nodes[0].args[name], arg) for name, arg in node.args.items())
    return all(a is lod is not None or a == b or repr(a) == repr(b) == "nan" for a, b in pairs)
