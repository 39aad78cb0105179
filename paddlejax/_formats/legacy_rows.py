"""The vocabulary of `legacy_ops.py`: a row says where a legacy op keeps each argument of its PHI op."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from paddlejax._core import dtypes
from paddlejax._core.errors import InvalidArgument
from paddlejax._core.graph import Value
from paddlejax._formats.attributes import AttrType
from paddlejax._formats.scopes import Scope
from paddlejax.ops.registry import LIST_OPERANDS, OPS, REQUIRED

# Bookkeeping, backend choices and calibration notes: attributes that any op may hold and that never affect a result.
HINTS = re.compile(
    r"op_(role|role_var|namescope|callstack|device)|with_quant_attr|is_test|force_cpu|place_type|force_fp32_output"
    r"|use_(cudnn|mkldnn|onednn|quantizer|addto)|(mkldnn|onednn)_data_type|workspace_size_MB|exhaustive_search"
    r"|deterministic|[Ss]cale_(in|in_eltwise|out|weights|x|y)|fuse_brelu_threshold|([xy]_)?data_format|in_?place"
    r"|\w+_threshold|skip_quant|quantization_type|(activation_|weight_|quantize_weight_)bits|.+_quant_scale|bit_length"
    r"|support_int8|enable_int8|name|struct_name"
)


@dataclass
class LegacyOp:
    """One op of a file, with its variables resolved to Values."""

    inputs: dict[str, tuple[Value, ...]]  # Only the slots that hold something.
    attributes: dict[str, Any]
    lod_of: Callable[..., Value | None]  # The LoD of a slot's first variable, or of the one at a given position.
    scope: Scope
    origin: str
    list_length: int = 0  # Of the outputs that are lists.
    lods: dict[Value, Value | None] = field(default_factory=dict)  # For an adapter: outputs with a LoD of their own.

    def emit(self, name: str, /, **args: Any) -> Any:
        """Append a PHI op; returns its one output, or a tuple of them."""
        outputs = self.scope.emit(name, args, self.origin, self.list_length)
        return outputs[0] if len(outputs) == 1 else outputs


class Source:
    """A place for an argument. `read` gives None when the op has nothing there."""

    def read(self, op: LegacyOp, is_list: bool) -> Any:
        raise NotImplementedError

    def leaves(self) -> Iterator[Source]:
        yield self


@dataclass(frozen=True)
class Slot(Source):
    """An input slot: an operand, or one tensor that stands for an attribute."""

    name: str

    def read(self, op: LegacyOp, is_list: bool) -> Any:
        values = op.inputs.get(self.name)
        return values if is_list or values is None else values[0]


class SlotList(Slot):
    """An input slot with one tensor for each element of an attribute."""

    def read(self, op: LegacyOp, is_list: bool) -> Any:
        return op.inputs.get(self.name)


@dataclass(frozen=True)
class LodOf(Source):
    """The LoD that travels with a slot's variable."""

    slot: str
    optional: bool = False

    def read(self, op: LegacyOp, is_list: bool) -> Any:
        return self._at(op, 0)

    def _at(self, op: LegacyOp, position: int) -> Value | None:
        lod = op.lod_of(self.slot, position) if self.slot in op.inputs else None
        if lod is None and not self.optional:
            raise InvalidArgument(f"input {self.slot} has no LoD")
        return lod


class LodsOf(LodOf):
    """The LoD of each of a slot's variables."""

    def read(self, op: LegacyOp, is_list: bool) -> Any:
        return tuple(self._at(op, position) for position in range(len(op.inputs[self.slot])))


@dataclass(frozen=True)
class Attr(Source):
    """An attribute. Give `default` where the registered one is not the kernel's, and `type` for writing likewise."""

    name: str
    default: Any = None
    type: AttrType | None = None

    def read(self, op: LegacyOp, is_list: bool) -> Any:
        return op.attributes.get(self.name, self.default)


class First(Source):
    """Several places, in order of precedence. An empty list or string yields to a later place."""

    def __init__(self, *sources: Source) -> None:
        self.sources = sources

    def read(self, op: LegacyOp, is_list: bool) -> Any:
        found = [value for source in self.sources if (value := source.read(op, is_list)) is not None]
        return next((value for value in found if value not in ((), "")), found[0] if found else None)

    def leaves(self) -> Iterator[Source]:
        yield from self.sources


class Row:
    """How one legacy op becomes the PHI op `op`.

    Sources are keyed by the kernel's parameters. One left out has the obvious source: the slot `InputSize` for the
    operand `input_size`, and the attribute of the same name. An attribute that the legacy op lacks is given as None.

    outputs  The output slots in the kernel's order; `-` skips one. A `Lod` output goes to all of them, and without one
             they share the first operand's LoD.
    ignore   Further slots and attributes that have no effect on inference.
    adapt    For a true difference: called with the op and the arguments, extra sources too, it emits what is needed.
    was_1d   Before Paddle 2.5, a 0-D result of this op had shape [1].
    """

    def __init__(
        self,
        op: str,
        /,
        outputs: str = "Out",
        ignore: str = "",
        adapt: Callable[..., Any] | None = None,
        was_1d: bool = False,
        **sources: Source | None,
    ) -> None:
        self.op, self.outputs, self.adapt, self.was_1d = OPS[op], outputs.split(), adapt, was_1d
        obvious: dict[str, Source | None] = {p.name: Slot(p.name.title().replace("_", "")) for p in self.op.operands}
        obvious |= {p.name: Attr(p.name) for p in self.op.attributes}
        self.sources = {name: source for name, source in (obvious | sources).items() if source}
        self.leaves = [leaf for source in self.sources.values() for leaf in source.leaves()]
        self.used = {leaf.name for leaf in self.leaves if isinstance(leaf, (Slot, Attr))}
        self.ignored = set(ignore.split())
        self.uses_lod = "Lod" in self.op.outputs or any(isinstance(leaf, LodOf) for leaf in self.leaves)

    @cached_property
    def declaration(self) -> dict[str, AttrType]:
        """The attributes that the op declares as Scalars."""
        kinds = {"Scalar": AttrType.SCALAR, "Scalars": AttrType.SCALARS}
        return {
            leaf.name: kinds[p.kind]
            for p in self.op.attributes
            if p.kind in kinds and p.name in self.sources
            for leaf in self.sources[p.name].leaves()
            if isinstance(leaf, Attr) and leaf.type is not AttrType.STRING
        }

    def translate(self, op: LegacyOp) -> tuple[Any, ...]:
        """Emit the PHI form of `op`, and return the outputs in the kernel's order."""
        args = {}
        for name, source in self.sources.items():
            parameter = self.op.parameters.get(name)
            kind = parameter.kind if parameter else ""
            value = source.read(op, kind in LIST_OPERANDS)
            if kind == "DType" and value is not None:
                value = None if value == -1 else element_type(value)
            if value is None and parameter and parameter.default is not REQUIRED:
                value = parameter.default
            args[name] = value
        result = self.adapt(op, self.op.name, **args) if self.adapt else op.emit(self.op.name, **args)
        return (result,) if len(self.op.outputs) == 1 else result


def element_type(code: int) -> Any:
    """The dtype with this `VarType.Type` number."""
    if code not in dtypes.BY_CODE:
        raise InvalidArgument(f"{code} is not the number of an element type")
    return dtypes.BY_CODE[code]
