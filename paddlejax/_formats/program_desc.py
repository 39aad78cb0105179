"""Reads a ProgramDesc (`__model__`, `.pdmodel`) of any age into a Graph."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Container, Hashable, Sequence
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from paddlejax._core.errors import InvalidArgument, as_paddle_error
from paddlejax._core.graph import Graph, TensorType, Value
from paddlejax._formats import limits, pruning, schema
from paddlejax._formats.attributes import AttrType, canonicalize, decode
from paddlejax._formats.legacy_ops import LEGACY_OPS, LIST_SLICES
from paddlejax._formats.legacy_rows import HINTS, LegacyOp, Row, Slot, element_type
from paddlejax._formats.saved import ParameterInfo, SavedProgram, by_column
from paddlejax._formats.scopes import Scope

STRUCTURAL_OPS = ("feed", "fetch", "conditional_block", "select_input", "select_output", "while")
_is_hint = functools.lru_cache(maxsize=1024)(HINTS.fullmatch)


class _Key(NamedTuple):
    """A variable, or with `lod` the LoD beside it."""

    block: int
    name: str
    lod: bool = False


def read_program_desc(data: bytes, wanted: Sequence[str] | None = None) -> SavedProgram:
    """The program in `data`, or the part that computes `wanted`, without the values of its parameters."""
    program = parse(data)
    if wanted is not None:
        pruning.prune_program_desc(program, wanted)
    return Reader(program).read()


def parse(data: bytes) -> Any:
    try:
        program = schema.ProgramDesc.FromString(data)
    except DecodeError:
        program = None
    if program is None or not program.IsInitialized() or not program.blocks:
        raise InvalidArgument("not a valid ProgramDesc: it is truncated or damaged, or no Paddle program at all")
    limits.check_op_count(sum(len(block.ops) for block in program.blocks))
    return program


def _slots(messages: Any) -> dict[str, list[str]]:
    # Slicing a repeated field is several times faster than iterating over it.
    return {slot.parameter: names for slot in messages[:] if (names := slot.arguments[:])}


class Reader:
    structural: tuple[str, ...] = STRUCTURAL_OPS  # The ops that have a method here.

    def __init__(self, program: Any) -> None:
        self.program = program
        self.variables = [{variable.name: variable for variable in block.vars} for block in program.blocks]
        self.open_blocks: list[int] = []
        self.seen_blocks: set[int] = set()
        self.counts = Counter(op.type for block in program.blocks for op in block.ops)
        self.unsupported = dict.fromkeys(map(str, self.counts.keys() - LEGACY_OPS.keys() - set(self.structural)))
        self.feeds: list[tuple[int, Value, Value]] = []
        self.fetches: list[tuple[int, str, Value, Value | None]] = []
        self.weight_steps: dict[str, list[float]] = {}
        self.has_lod = any(name in LEGACY_OPS and LEGACY_OPS[name].uses_lod for name in self.counts) or any(
            each.type.dense_tensor.lod_level for each in self.variables[0].values() if not each.persistable
        )

    def parameters(self, scope: Scope) -> dict[str, Value]:
        parameters = {}
        for variables in self.variables:
            for name, variable in variables.items():
                if variable.persistable and variable.type.type == schema.DENSE_TENSOR:
                    parameters[name] = Value(name, _declared_type(variable))
                    scope.write(_Key(0, name), parameters[name])
        return parameters

    def read(self) -> SavedProgram:
        parameters = self.parameters(scope := Scope())
        self._block(0, scope)
        if not self.fetches and not self.unsupported:
            raise InvalidArgument(pruning.NO_OUTPUTS)
        feeds, fetches = by_column(self.feeds, "feed"), by_column(self.fetches, "fetch")
        inputs, outputs = [end[1] for end in feeds], [end[2] for end in fetches]
        if self.has_lod:
            inputs, outputs = inputs + [end[2] for end in feeds], outputs + [end[3] for end in fetches]
        number = self.program.version.version
        version = f"{number // 10**6}.{number // 1000 % 1000}.{number % 1000}" if number else "unknown"
        graph = Graph(tuple(inputs), tuple(scope.nodes), tuple(outputs))
        names = [end[1] for end in fetches]
        saved = SavedProgram(
            graph, names, parameters, self.has_lod, "ProgramDesc", version, self.counts, sorted(self.unsupported)
        )
        saved.lod_levels = {feed.name: self.variables[0][feed.name].type.dense_tensor.lod_level for feed in saved.feeds}
        saved.info, saved.weight_steps = self.infos(graph, parameters), self.weight_steps
        return saved

    def infos(self, graph: Graph, parameters: Container[str]) -> dict[str, ParameterInfo]:
        statistics = {
            node.args[name].name for node in graph.walk() if node.op == "batch_norm" for name in ("mean", "variance")
        }
        return {
            name: _info(each, name in statistics)
            for variables in self.variables
            for name, each in variables.items()
            if name in parameters and each.persistable
        }

    def _find(self, name: str) -> tuple[_Key, Any]:
        """The innermost variable of that name, and its VarDesc if it has one."""
        for block in reversed(self.open_blocks):
            if variable := self.variables[block].get(name):
                is_parameter = variable.persistable and variable.type.type == schema.DENSE_TENSOR
                return _Key(0 if is_parameter else block, name), variable
        return _Key(0, name), None

    def _is_list(self, name: str) -> bool:
        return (variable := self._find(name)[1]) is not None and variable.type.type == schema.TENSOR_ARRAY

    def _value(self, scope: Scope, name: str) -> Value:
        if (value := scope.read(self._find(name)[0])) is None:
            if self.unsupported:  # One of those may write it; the caller reports them.
                return Value(name)
            raise InvalidArgument(f"it reads variable {name!r}, which nothing has written")
        return value

    def _lod(self, scope: Scope, name: str) -> Value | None:
        return scope.read(self._find(name)[0]._replace(lod=True)) if self.has_lod else None

    def _write(self, scope: Scope, name: str, value: Value, lod: Value | None) -> None:
        key, variable = self._find(name)
        if not value.name:
            value.name, value.type = name, _declared_type(variable)
        scope.write(key, value)
        if self.has_lod:
            scope.write(key._replace(lod=True), lod)

    def _block(self, index: int, scope: Scope) -> None:
        if not 0 <= index < len(self.variables) or index in self.seen_blocks:
            raise InvalidArgument(f"block {index} is missing or is used twice")
        self.seen_blocks.add(index)
        self.open_blocks.append(index)
        for name, variable in self.variables[index].items():
            if variable.type.type == schema.TENSOR_ARRAY:  # No op creates one.
                self._write(scope, name, scope.emit("create_array", {}, f"tensor array {name}")[0], None)
        for number, op in enumerate(self.program.blocks[index].ops):
            inputs, outputs = _slots(op.inputs), _slots(op.outputs)
            origin = f"op {op.type} (number {number} of block {index})"
            try:
                if op.type in LEGACY_OPS:
                    self._table_op(op, LEGACY_OPS[op.type], inputs, outputs, scope, origin)
                elif op.type in self.structural:
                    attributes = {each.name: decode(each).value for each in op.attrs if not _is_hint(each.name)}
                    getattr(self, f"_{op.type}")(inputs, outputs, attributes, scope, origin)
            except NotImplementedError as error:
                self.unsupported[f"{op.type} with {error}"] = None
            except KeyError as error:
                raise InvalidArgument(f"{origin}: {error} is missing") from None
            except (AttributeError, LookupError, OverflowError, RuntimeError, TypeError, ValueError) as error:
                if not self.unsupported:  # It may only follow from those, and must not hide their list.
                    raise as_paddle_error(error).within(origin) from None
        self.open_blocks.pop()

    def _table_op(self, op: Any, row: Row, inputs: Any, outputs: Any, scope: Scope, origin: str) -> None:
        if op.type == "write_to_array":
            inputs["Out"] = outputs["Out"]  # It changes its output in place.
        elif op.type == "slice" and self._is_list(inputs["Input"][0]):
            row = LIST_SLICES[self._is_list(outputs["Out"][0])]
        attributes = self._attributes(op, row, scope)
        for slot in inputs.keys() - row.used - row.ignored:
            raise NotImplementedError(f"input {slot}")
        values = {slot: tuple(self._value(scope, name) for name in inputs[slot]) for slot in inputs if slot in row.used}
        kinds = [kind for kind in row.op.outputs if kind != "Lod"]
        length = max([0, *(len(outputs.get(slot, ())) for slot, kind in zip(row.outputs, kinds) if kind == "Arrays")])
        legacy = LegacyOp(
            values, attributes, lambda slot, n=0: self._lod(scope, inputs[slot][n]), scope, origin, length
        )
        results = row.translate(legacy)

        lod = _resulting_lod(row, legacy, results) if self.has_lod else None
        for slot, result in zip(row.outputs, results):
            for name, value in zip(outputs.get(slot, ()), result if isinstance(result, tuple) else [result]):
                if row.was_1d and (declared := _declared_type(self._find(name)[1])) and declared.shape == (1,):
                    value = legacy.emit("reshape", x=value, shape=(-1,))
                if value:
                    self._write(scope, name, value, legacy.lods.get(value, lod))

    def _attributes(self, op: Any, row: Row, scope: Scope) -> dict[str, Any]:
        decoded = {}
        for message in op.attrs[:]:
            name = message.name
            if name in row.used:
                decoded[name] = decode(message)
            elif name.endswith("_quant_scale") and message.floats:
                self.weight_steps[name.removesuffix("_quant_scale")] = message.floats[:]
            elif name not in row.ignored and not _is_hint(name) and decode(message).value:
                # Options that Paddle has since removed are switched off by false, 0 or nothing.
                raise NotImplementedError(f"attribute {name}")
        attributes: dict[str, Any] = {}
        for name, kind, value in canonicalize(decoded, row.declaration).values():
            if kind in (AttrType.VAR, AttrType.SCALAR):
                value = self._value(scope, value) if kind is AttrType.VAR else value.value
            elif isinstance(value, list):
                if kind in (AttrType.VARS, AttrType.SCALARS):
                    value = [self._value(scope, each) if kind is AttrType.VARS else each.value for each in value]
                value = tuple(value)
            attributes[name] = value
        return attributes | {"is_test": True}  # As in Paddle's predictor: the oldest exporters did not set it.

    def _feed(self, inputs: Any, outputs: Any, attributes: Any, scope: Scope, origin: str) -> None:
        name, value, lod = outputs["Out"][0], Value(), Value()
        self._write(scope, name, value, lod)
        if value.type is None or scope.parent:
            raise InvalidArgument(f"input {name!r} is not declared as a tensor of block 0")
        self.feeds.append((int(attributes["col"]), value, lod))

    def _fetch(self, inputs: Any, outputs: Any, attributes: Any, scope: Scope, origin: str) -> None:
        name = inputs["X"][0]
        if scope.parent:
            raise InvalidArgument(f"output {name!r} is fetched outside block 0")
        self.fetches.append((int(attributes["col"]), name, self._value(scope, name), self._lod(scope, name)))

    def _is_outer(self, key: Hashable) -> bool:
        return isinstance(key, _Key) and key.block in self.open_blocks

    def _conditional_block(self, inputs: Any, outputs: Any, attributes: Any, scope: Scope, origin: str) -> None:
        if not attributes.get("is_scalar_condition"):
            raise NotImplementedError("is_scalar_condition = false")
        cond, taken = self._value(scope, inputs["Cond"][0]), Scope(scope)
        self._block(attributes["sub_block"], taken)
        scope.emit_if(cond, [(taken, ()), (Scope(scope), ())], self._is_outer, origin)

    def _select_input(self, inputs: Any, outputs: Any, attributes: Any, scope: Scope, origin: str) -> None:
        """A chain of `if`s that only yield. Unlike `where`, they accept values of other shapes, or never written."""
        mask, target = self._value(scope, inputs["Mask"][0]), outputs["Out"][0]
        current = inputs["X"][0]
        for number, name in enumerate(inputs["X"][1:], 1):
            chosen = _selects(mask, number, scope, origin)
            branches = [(Scope(scope), name), (Scope(scope), current)]
            yields = [(each, (each.read(self._find(source)[0]), self._lod(each, source))) for each, source in branches]
            value, lod = scope.emit_if(chosen, yields, self._is_outer, origin)
            value.name, current = "", target
            self._write(scope, target, value, lod)

    def _select_output(self, inputs: Any, outputs: Any, attributes: Any, scope: Scope, origin: str) -> None:
        mask, source = self._value(scope, inputs["Mask"][0]), inputs["X"][0]
        for number, name in enumerate(outputs["Out"]):
            taken = Scope(scope)
            self._write(taken, name, self._value(taken, source), self._lod(taken, source))
            branches = [(taken, ()), (Scope(scope), ())]
            scope.emit_if(_selects(mask, number, scope, origin), branches, self._is_outer, origin)

    def _while(self, inputs: Any, outputs: Any, attributes: Any, scope: Scope, origin: str) -> None:
        name, body = inputs["Condition"][0], Scope(scope)
        cond, key = self._value(scope, name), self._find(name)[0]
        self._block(attributes["sub_block"], body)
        if key not in body.written and not self.unsupported:
            raise InvalidArgument(f"the loop never updates its condition {name!r}")
        scope.emit_while(cond, (), body, (), [body.read(key) or cond], self._is_outer, origin)


def _resulting_lod(row: Row, op: LegacyOp, results: Any) -> Any:
    """The op's own, or that of its first operand. Beside a tensor array travels one for each element."""
    if row.op.outputs[-1] == "Lod":
        return results[-1]
    if row.op.name == "array_write":
        return op.emit("_write_lod", lods=op.lod_of("Out"), lod=op.lod_of("X"), i=op.inputs["I"][0])
    if row.op.name == "array_read":
        return op.emit("_read_lod", lods=op.lod_of("X"), i=op.inputs["I"][0])
    if any(each.kind == "TensorArray" for each in row.op.operands):
        return None
    first = next((leaf.name for leaf in row.leaves if isinstance(leaf, Slot) and leaf.name in op.inputs), None)
    return op.lod_of(first) if first else None


def _selects(mask: Value, number: int, scope: Scope, origin: str) -> Any:
    (index,) = scope.emit("full", {"shape": (), "value": number, "dtype": element_type(2)}, origin)
    return scope.emit("equal", {"x": mask, "y": index}, origin)[0]


def _info(variable: Any, is_statistic: bool) -> ParameterInfo:
    """Older programs don't mark parameters, and there every tensor of floats counts as one."""
    is_float = element_type(variable.type.dense_tensor.tensor.data_type).kind not in "biu"
    is_parameter = variable.is_parameter if variable.HasField("is_parameter") else is_float
    return ParameterInfo(
        "", is_parameter, is_parameter and is_float and not variable.stop_gradient and not is_statistic
    )


def _declared_type(variable: Any) -> TensorType | None:
    if variable is None or not variable.type.HasField("dense_tensor"):
        return None
    tensor = variable.type.dense_tensor.tensor
    return TensorType(element_type(tensor.data_type), tuple(tensor.dims[:]))
