"""Reads a PIR program (`.json`, versions 1 to 4) into a Graph."""

from __future__ import annotations

import json
import keyword
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from paddlejax._core import dtypes
from paddlejax._core.errors import InvalidArgument, PaddleError, Unimplemented, as_paddle_error
from paddlejax._core.graph import Graph, TensorType, Value, values_in
from paddlejax._formats import limits, pruning
from paddlejax._formats.custom_ops import CUSTOM_OPS
from paddlejax._formats.saved import ParameterInfo, SavedProgram, by_column
from paddlejax._formats.scopes import Scope
from paddlejax.ops.registry import LIST_OPERANDS, MUTABLE_ATTRIBUTES, OPS, Op

VERSIONS = range(1, 5)  # They differ in the widths of attributes, which Python's numbers hide.
STRUCTURAL_OPS = ("p", "1.data", "1.fetch", "0.combine", "0.split", "0.slice", "1.if", "1.while", "2.yield")
# With one of these, a program has LoD.
SEQUENCE_OPS = (
    "sequence_pool", "sequence_conv", "sequence_expand", "sequence_softmax", "lstm", "gru", "crf_decoding", "row_conv",
    "lod_reset", "im2sequence", "add_position_encoding", "beam_search", "ctc_align", "edit_distance",
    "distribute_fpn_proposals",
)  # fmt: skip
_HINTS = frozenset(
    [
        "struct_name",
        "place",
        "stop_gradient",
        "persistable",
        "op_callstack",
        "op_role",
        "op_namescope",
        "op_device",
        "chunk_id",
        "force_cpu",
    ]
)
_NON_FINITE = {"INF": "inf", "-INF": "-inf", "NaN": "nan", "NAN": "nan"}


def read_pir(data: bytes, wanted: Sequence[str] | None = None) -> SavedProgram:
    """The program in `data`, or the part that computes `wanted`, without the values of its parameters."""
    limits.check_op_count(data.count(b'"O"'))  # Each op has one list of results.
    try:
        document = json.loads(data)
    except RecursionError:
        raise InvalidArgument("its JSON is nested too deeply") from None
    except ValueError as error:
        raise InvalidArgument(f"its JSON is truncated or damaged: {error}") from None
    header = document.get("base_code")
    if not isinstance(header, dict) or header.get("magic") != "pir":
        raise InvalidArgument("it is JSON, but not a Paddle program: it has no PIR base_code")
    if header.get("version") not in VERSIONS:
        raise Unimplemented(f"it is PIR version {header.get('version')!r}; versions 1 to {VERSIONS[-1]} can be read")
    reader, scope = _Reader(len(data), any(f'"1.{name}"'.encode() in data for name in SEQUENCE_OPS)), Scope()
    try:
        if wanted is not None:
            pruning.prune_pir(document["program"]["regions"][0]["blocks"][0], wanted)
        reader.block(document["program"]["regions"][0], scope)
    except PaddleError:
        raise
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise InvalidArgument(f"its structure is damaged: {error!r}") from None
    if not reader.fetches:
        raise InvalidArgument(pruning.NO_OUTPUTS)
    _, names, outputs, lods = zip(*by_column(reader.fetches, "fetch"))
    graph = Graph((*reader.feeds, *reader.fed_lods), tuple(scope.nodes), outputs + lods if reader.has_lod else outputs)
    version, unsupported = str(header["version"]), list(reader.unsupported)
    saved = SavedProgram(
        graph, list(names), reader.parameters, reader.has_lod, "PIR", version, reader.counts, unsupported, reader.info
    )
    if not reader.taped.isdisjoint(outputs):  # Or it was all saved under `no_grad`, which says nothing of the model.
        saved.detached = reader.detached
    return saved


def table_op(kind: str) -> Op | None:
    """The op for a type such as `1.add`, or for its in-place twin `1.add_`."""
    dialect, _, name = kind.partition(".")
    if dialect in ("1", "3") and name in CUSTOM_OPS:
        return CUSTOM_OPS[name]
    if dialect != "1" or name.startswith("_"):
        return None
    return OPS.get(name) or OPS.get(name.removesuffix("_"))


def _attribute(entry: dict[str, Any]) -> Any:
    kind = entry["#"].partition(".a_")[2]
    data: Any = float(_NON_FINITE[entry["VD"]]) if "VD" in entry else entry["D"]
    if kind == "array":
        return tuple(map(_attribute, data))
    if kind == "dtype":
        return None if data.startswith("Undefined") else dtypes.BY_NAME[data]
    if kind in ("c64", "c128", "scalar"):
        parts = data[1:] if kind == "scalar" else data
        return complex(*parts) if len(parts) == 2 else parts[0]
    return tuple(data) if isinstance(data, list) else data


def _tensor_type(entry: dict[str, Any]) -> TensorType | None:
    if entry["#"] != "0.t_dtensor":
        return None
    element, shape = entry["D"][:2]
    dtype = dtypes.BY_PIR.get(element["#"].removeprefix("0.t_"))
    return None if dtype is None else TensorType(dtype, tuple(map(int, shape)))


class _Reader:
    def __init__(self, size: int, has_lod: bool) -> None:
        self.has_lod = has_lod
        self.reads_left = size  # Many ops could name one long list, and make the graph quadratic in the file.
        self.feeds: list[Value] = []
        self.fed_lods: list[Value] = []
        self.fetches: list[tuple[int, str, Value, Value | None]] = []
        self.parameters: dict[str, Value] = {}
        self.info: dict[str, ParameterInfo] = {}
        self.taped: set[Value] = set()  # The file says that gradients pass through these.
        self.detached: set[Value] = set()
        self.counts: Counter[str] = Counter()
        self.unsupported: dict[str, None] = {}
        # Each id's variable, or a list of them. An in-place op's result is the variable of its operand.
        self.variables: dict[int, Any] = {}
        self.depth_of: dict[Hashable, int] = {}

    def block(self, region: Any, scope: Scope) -> tuple[list[Value], list[Value | None]]:
        """Translate a region's one block; returns its arguments and what it yields."""
        block, yielded = region["blocks"][0], []
        arguments = [self._define(scope, entry["#"], entry["TT"], Value()) for entry in block["args"]]
        for number, op in enumerate(block["ops"]):
            kind = op["#"]
            self.counts[kind] += 1
            origin = f"op {kind.removeprefix('1.')} (number {number}{' of its block' if scope.parent else ''})"
            try:
                if kind == "p":
                    (_, is_parameter, _, name), (persistable, stop_gradient, *_) = op["A"][:4], op.get("OA", (1, 0))
                    self._parameter(name, op["O"], scope, persistable)
                    self.info[name] = ParameterInfo("", bool(is_parameter), bool(is_parameter) and not stop_gradient)
                    self.taped.update([] if stop_gradient else [self.parameters[name]])
                elif kind == "2.yield":
                    yielded = self._operands(op, scope)
                elif kind in STRUCTURAL_OPS:
                    getattr(self, f"_{kind[2:]}")(op, self._attributes(op), scope, origin)
                elif declared := table_op(kind):
                    self._table_op(op, declared, scope, origin)
                else:
                    self._skip(op, scope, kind)
            except NotImplementedError as error:
                self._skip(op, scope, f"{kind} with {error}")
            except KeyError as error:
                raise InvalidArgument(f"{origin}: {error} is missing or unknown") from None
            except (AttributeError, LookupError, OverflowError, RuntimeError, TypeError, ValueError) as error:
                raise as_paddle_error(error).within(origin) from None
        return arguments, yielded

    def _skip(self, op: Any, scope: Scope, reason: str) -> None:
        """Note what is unsupported and read on, so that one error can list it all."""
        self.unsupported[reason] = None
        for region in op.get("regions", ()):
            self.block(region, Scope(scope))
        for result in op["O"]:
            listed = result["TT"]["#"] == "0.t_vec"
            self._define(scope, result["%"], result["TT"], [Value() for _ in result["TT"]["D"]] if listed else Value())

    def _define(self, scope: Scope, number: int, declared: Any, value: Any) -> Any:
        if number and number in self.variables:
            raise InvalidArgument(f"value {number} is defined twice")
        keys: list[Hashable] = [number]
        values, types = [value], [declared]
        if isinstance(value, (list, tuple)):
            keys, values, types = [(number, position) for position in range(len(value))], list(value), declared["D"]
        self.variables[number] = keys if isinstance(value, (list, tuple)) else number
        for key, each, entry in zip(keys, values, types):
            each.name, each.type = each.name or f"%{number}", _tensor_type(entry)
            scope.write(key, each)
            self.depth_of[key] = scope.depth
        return value

    def _variable(self, operand: Any) -> Any:
        if operand["%"] not in self.variables:
            raise InvalidArgument(f"it uses value {operand['%']}, which is not defined")
        variable = self.variables[operand["%"]]
        self.reads_left -= len(variable) if isinstance(variable, list) else 1
        if self.reads_left < 0:
            raise InvalidArgument("the ops have more operands in all than the file has bytes")
        return variable

    def _operands(self, op: Any, scope: Scope) -> list[Any]:
        def read(key: Hashable) -> Value:
            if (value := scope.read(key)) is None:
                raise InvalidArgument(f"it uses value {key}, which is defined in another block")
            return value

        keys = [self._variable(operand) if operand["%"] else None for operand in op["I"]]
        return [key and (tuple(map(read, key)) if isinstance(key, list) else read(key)) for key in keys]

    def _attributes(self, op: Any) -> dict[str, Any]:
        named = {entry["N"]: _attribute(entry["AT"]) for entry in op.get("A", ()) if entry["N"] not in _HINTS}
        return {f"{name}_" if keyword.iskeyword(name) else name: value for name, value in named.items()}  # `lambda`

    def _table_op(self, op: Any, declared: Op, scope: Scope, origin: str) -> None:
        args, operands = self._attributes(op), self._operands(op, scope)
        for name in sorted(args.keys() - {each.name for each in declared.attributes}):
            if args.pop(name):
                raise NotImplementedError(f"attribute {name}")
        mutable = [each for each in declared.attributes if each.kind in MUTABLE_ATTRIBUTES and each.name not in args]
        parameters = [*(each for each in declared.operands if each.kind != "Lod"), *mutable]
        if len(operands) > len(parameters):
            raise InvalidArgument(f"it has {len(operands)} operands, but takes {len(parameters)}")
        for parameter, operand in zip(parameters, operands):
            if operand and isinstance(operand, tuple) != (parameter.kind in LIST_OPERANDS) and parameter not in mutable:
                raise InvalidArgument(f"operand {parameter.name} is of the wrong kind")
            args[parameter.name] = operand or None
        length = max((len(result["TT"]["D"]) for result in op["O"] if result["TT"]["#"] == "0.t_vec"), default=0)
        lod = self._lod(op, scope)
        owners = {f"{each.name}_lod": position for position, each in enumerate(parameters)}
        args |= {p.name: self._lod(op, scope, owners.get(p.name, 0)) for p in declared.operands if p.kind == "Lod"}
        outputs = scope.emit(declared.name, args, origin, length)
        for result, value in zip(op["O"], outputs):
            if value is not None:
                self._define(scope, result["%"], result["TT"], value)
                self._set_lod(scope, result["%"], outputs[-1] if declared.outputs[-1] == "Lod" else lod)
        if declared.name == "distribute_fpn_proposals":  # Each level has its own.
            for key, counts in zip(self.variables[op["O"][0]["%"]], outputs[1]):
                scope.write(("lod", key), scope.emit("_lod_of_counts", {"counts": counts}, origin)[0])
        stops = next((_attribute(each["AT"]) for each in op.get("OA", ()) if each["N"] == "stop_gradient"), ())
        is_reached = not self.taped.isdisjoint(values_in(args.values()))
        for stop, output in zip(stops, outputs):
            if not stop or is_reached:
                (self.detached if stop else self.taped).update(values_in([output]))
        is_in_place = op["#"].endswith("_") or declared.name == "array_pop"
        if is_in_place and declared.name not in ("batch_norm", "share_data"):  # They leave `x` alone.
            target = self._variable(op["I"][1 if declared.name == "assign_out" else 0])
            self.variables[op["O"][0]["%"]] = target
            scope.write(target, outputs[0])

    def _lod(self, op: Any, scope: Scope, position: int = 0) -> Value | None:
        """The LoD of an operand. The results share that of the first."""
        if not self.has_lod or position >= len(op["I"]) or not op["I"][position]["%"]:
            return None
        key = self._variable(op["I"][position])
        return scope.read(("lod", key[0] if isinstance(key, list) else key))

    def _set_lod(self, scope: Scope, number: int, lod: Value | None) -> None:
        if self.has_lod:
            for key in keys if isinstance(keys := self.variables[number], list) else [keys]:
                scope.write(("lod", key), lod)
                self.depth_of["lod", key] = scope.depth

    def _parameter(self, name: str, result: Any, scope: Scope, persistable: bool = True) -> None:
        if scope.parent or not isinstance(name, str):
            raise InvalidArgument("a parameter must have a name and stand in the top block")
        if not persistable and "__non_persistable" in name:  # An rnn's random state: not stored, and never read.
            (value,) = scope.emit("full", {"shape": (), "value": 0, "dtype": dtypes.BY_NAME["uint8"]}, name)
        else:
            value = self.parameters.setdefault(name, Value(name))
        self._define(scope, result["%"], result["TT"], value)

    def _data(self, op: Any, attributes: Any, scope: Scope, origin: str) -> None:
        name, (result,) = str(attributes["name"]), op["O"]
        flags = {entry["N"]: _attribute(entry["AT"]) for entry in op.get("OA", ())}
        if any(flags.get("persistable", ())):
            self.info[name] = ParameterInfo("", is_parameter=False, trainable=False)
            return self._parameter(name, result, scope)
        value = self._define(scope, result["%"], result["TT"], Value(name))
        if value.type is None or scope.parent:
            raise InvalidArgument(f"input {name!r} is not a dense tensor of the top block")
        self.feeds.append(value)
        if self.has_lod:
            self.fed_lods.append(Value())
            self._set_lod(scope, result["%"], self.fed_lods[-1])

    def _fetch(self, op: Any, attributes: Any, scope: Scope, origin: str) -> None:
        (value,) = self._operands(op, scope)
        if scope.parent or not isinstance(value, Value):
            raise InvalidArgument("an output must be one value of the top block")
        self.fetches.append((int(attributes["col"]), str(attributes["name"]), value, self._lod(op, scope)))

    def _combine(self, op: Any, attributes: Any, scope: Scope, origin: str) -> None:
        self.variables[op["O"][0]["%"]] = members = [self._variable(operand) for operand in op["I"]]
        if any(isinstance(member, list) for member in members):
            raise InvalidArgument("a list cannot hold lists")

    def _split(self, op: Any, attributes: Any, scope: Scope, origin: str) -> None:
        self.variables.update(zip([result["%"] for result in op["O"]], self._variable(op["I"][0])))

    def _slice(self, op: Any, attributes: Any, scope: Scope, origin: str) -> None:
        self.variables[op["O"][0]["%"]] = self._variable(op["I"][0])[attributes["index"]]

    def _if(self, op: Any, attributes: Any, scope: Scope, origin: str) -> None:
        (cond,), (true, false) = self._operands(op, scope), op["regions"]
        branches = []
        for region in (true, false):
            inner = Scope(scope)
            branches.append((inner, self.block(region, inner)[1] if region["blocks"] else []))
        self._results(op, scope, scope.emit_if(cond, branches, lambda key: self.depth_of[key] <= scope.depth, origin))

    def _while(self, op: Any, attributes: Any, scope: Scope, origin: str) -> None:
        (cond, *initial), body = self._operands(op, scope), Scope(scope)
        arguments, yielded = self.block(op["regions"][0], body)
        results = scope.emit_while(
            cond, initial, body, arguments, yielded, lambda key: self.depth_of[key] <= scope.depth, origin
        )
        self._results(op, scope, results)

    def _results(self, op: Any, scope: Scope, values: tuple[Value, ...]) -> None:
        for result, value in zip(op["O"], values):
            self._define(scope, result["%"], result["TT"], value)
