"""A shorter way for a decomposition to append many ops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from paddlejax._core.graph import Value
from paddlejax._formats.decompositions.table import DECOMPOSITIONS, decomposition, rank_of
from paddlejax._formats.emitter import Emitter
from paddlejax.ops.axes import resolve_axis
from paddlejax.ops.registry import OPS


class Formula:
    """`f.add(x, 1)` appends the op `add`. A number takes the dtype of the last tensor among the operands."""

    def __init__(self, op: Emitter, earlier: Mapping[str, Callable[..., Any]]) -> None:
        self.op, self.cast, self._earlier = op, op.cast, earlier

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def apply(*operands: Any, **attributes: Any) -> Any:
            for parameter, operand in zip(OPS[name].operands, operands):
                if isinstance(operand, (int, float)):
                    kinds = [x.type for x in operands if isinstance(x, Value) and x.type]
                    operand = self.op.constant(operand, kinds[-1].dtype)
                attributes[parameter.name] = operand
            return self._earlier[name](self.op, **attributes) if name in self._earlier else self.op(name, **attributes)

        return apply

    def number(self, number: Any, dtype: Any) -> Any:
        """An attribute, which may be a tensor already, as a 0-D tensor."""
        if isinstance(number, Value):
            return self.cast(self.reshape(number, shape=()) if rank_of(number) else number, dtype)
        return self.op.constant(number, dtype)

    def swapped(self, x: Any) -> Any:
        """`x` with its last two axes exchanged."""
        return self.transpose(x, perm=(*range(rank_of(x) - 2), rank_of(x) - 1, rank_of(x) - 2))

    def widened(self, x: Any) -> Any:
        """`x` in 32 bits at least."""
        return self.cast(x, "float32") if x.type.dtype.itemsize < 4 else x


def formula(name: str, formats: str = "json pdmodel") -> Callable[[Any], Any]:
    """`decomposition`, for a function that takes a Formula. If it appends the op itself, an earlier one applies."""

    def register(function: Any) -> Any:
        for format in formats.split():
            earlier = {name: DECOMPOSITIONS[format][name]} if name in DECOMPOSITIONS[format] else {}
            decomposition(name, format)(functools.partial(_decompose, function, earlier))
        return function

    return register


def _decompose(function: Any, earlier: Mapping[str, Callable[..., Any]], op: Emitter, /, **args: Any) -> Any:
    return function(Formula(op, earlier), **args)


def axes_of(x: Any, axis: Sequence[int]) -> tuple[int, ...]:
    """The axes to reduce, rising; none named means all."""
    return tuple(
        sorted({resolve_axis(each, rank_of(x)) for each in axis}) if axis and rank_of(x) else range(rank_of(x))
    )
