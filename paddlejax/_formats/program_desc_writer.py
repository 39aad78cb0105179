"""Writes a ProgramDesc: its variables, its blocks and its control flow."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from paddlejax._core import dtypes
from paddlejax._core.errors import InvalidArgument, Unimplemented
from paddlejax._core.graph import Graph, Node, TensorType, Value, substitute, values_in
from paddlejax._formats import schema
from paddlejax._formats.attributes import Attribute, AttrType, encode
from paddlejax._formats.legacy_forms import dtype_of, legacy_form
from paddlejax._formats.legacy_rows import Slot
from paddlejax._formats.outline import Outline

_VERSION = 2_006_002
_OP_VERSIONS = {"set_value": 3, "assign_value": 0}  # The last ones with plain lists of values, which 2.6 and 3 read.
_SCALED_OUTPUT = "save_infer_model/scale_"  # `jit.load` takes the input of a `scale` for an output of such a name.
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


def write_program_desc(program: Outline) -> bytes:
    """The content of a `.pdmodel` file."""
    writer = _Writer(program)
    for column, name in reversed(list(enumerate(program.feeds))):  # `jit.load` goes by this order and not by `col`.
        writer.append("feed", {"X": ["feed"]}, {"Out": [name]}, [Attribute("col", AttrType.INT, column)])
    writer.nodes(program.block)
    for column, (name, value) in enumerate(program.fetches):
        writer.name_output(value, name)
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
        self.wanted = {value: name for name, value in program.fetches if not name.startswith(_SCALED_OUTPUT)}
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

    def name_output(self, value: Value, name: str) -> None:
        """An output is known by its variable's name."""
        if name.startswith(_SCALED_OUTPUT) and dtype_of(value).kind != "b":
            self.wanted[scaled := Value(type=value.type)] = name
            self._table_op(Node("scale", {"x": value, "scale": 1.0, "bias": 0.0, "bias_after_scale": True}, (scaled,)))
        elif self.names[value] != name:
            self.assign(self.names[value], self.declare(value, name))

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
        kind, row, slots, attributes = legacy_form(node)
        inputs: Any = {leaf.name: [] for leaf in row.leaves if isinstance(leaf, Slot)}  # Gradients ask for all.
        inputs |= {slot: [self.names[value] for value in values] for slot, values in slots.items()}
        outputs = {slot: self._output(slot, result, inputs) for slot, result in zip(row.outputs, node.outputs)}
        if "Out" in outputs:  # As an input, it only names the array that is written.
            inputs.pop("Out", None)
        outputs.pop("-", None)
        outputs |= {slot: [self.declare(None)] for slot in _SCRATCH_SLOTS.get(kind, "").split()}
        named = [each._replace(value=substitute(each.value, self.names)) for each in attributes]
        try:
            self.append(kind, inputs, outputs, named)
        except InvalidArgument as error:
            raise Unimplemented(f"op {node.op} cannot be saved as a ProgramDesc: {error}") from None

    def _all_tensors(self, argument: Any) -> Any:
        """A list that mixes numbers with tensors, as tensors alone."""
        if not isinstance(argument, tuple) or not (tensors := values_in([argument])):
            return argument
        elements, dtype = list(argument), dtype_of(tensors[0])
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
