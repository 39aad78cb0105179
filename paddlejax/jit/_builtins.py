"""Builtins for tensors whose elements, or sizes, only the graph will know."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from types import BuiltinMethodType, MethodType
from typing import Any

from paddlejax._eager.graph_mode import is_symbolic
from paddlejax._eager.tensor import Tensor
from paddlejax.jit import _effects, _lists, _slots
from paddlejax.jit._sequences import Indexed, all_, any_, has_unknown_length, indexed, truth
from paddlejax.jit._session import session
from paddlejax.tensor import stack, where


def stand_in(callee: Any) -> Any:
    """What to call for a builtin. It is the builtin itself for all but the arguments that it would fail on."""
    if session.exact:
        return callee
    if isinstance(callee, BuiltinMethodType) and isinstance(callee.__self__, list):
        return _lists.method(callee)
    for builtin, replacement in (print, _effects.print_), (any, any_), (all, all_):
        if callee is builtin:
            return replacement
    rule = next((rule for builtin, rule in _RULES.items() if builtin is callee), None)
    if rule is None:
        return callee

    def call(*args: Any, **kwargs: Any) -> Any:
        result = rule(*args, **kwargs) if any(map(_is_unknown, args)) else None
        return callee(*args, **kwargs) if result is None else result

    return call


def method(callee: MethodType) -> Callable[..., Any] | None:
    """As in Paddle, `item` and `numpy` give a tensor, which does for arithmetic and conditions."""
    x: Any = callee.__self__
    if session.exact or not is_symbolic(x):
        return None
    if callee.__func__ is Tensor.numpy:
        return x.detach
    if callee.__func__ is Tensor.item:  # type: ignore[attr-defined]
        return lambda *index: _scalar(x[index] if len(index) > 1 else x.flatten()[index] if index else x)
    return None


def _is_unknown(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(is_symbolic, value)) or _lists.has_items(value)
    return is_symbolic(value) or isinstance(value, Indexed)


def _scalar(x: Tensor, kinds: str = "", dtype: str = "") -> Tensor:
    x = x.detach().reshape([])
    return x.astype(dtype) if dtype and x._dtype.kind not in kinds else x


def _real(x: Tensor) -> Tensor:
    return _scalar(x, "f", "float32")


def _len(items: Any) -> Any:
    return sequence.length if (sequence := indexed(items)) else None


def _range(*limits: Any) -> Indexed:
    numbers: list[Any] = [_scalar(each).astype("int64") if is_symbolic(each) else int(each) for each in limits]
    if len(limits) == 1:
        return Indexed(numbers[0].clip(min=0), lambda i: i)
    start, stop, step = numbers if len(numbers) == 3 else (numbers[0], numbers[1], 1)
    return Indexed((-((start - stop) // step)).clip(min=0), lambda i: start + i * step)


def _enumerate(items: Any, start: Any = 0) -> Indexed | None:
    if not has_unknown_length(items) or not (sequence := indexed(items)):
        return None
    return Indexed(sequence.length, lambda i: (start + i, sequence.item(i)))


def _zip(*columns: Any, strict: bool = False) -> Indexed | None:
    if not any(map(has_unknown_length, columns)):
        return None
    sequences: list[Any] = [indexed(each) or indexed(stack(list(map(_slots.as_tensor, each)))) for each in columns]
    length = _extreme(operator.lt, [each.length for each in sequences])
    for each in sequences if strict else ():
        _effects.require(each.length == length)
    return Indexed(length, lambda i: tuple(each.item(i) for each in sequences))


def _reversed(items: Any) -> Indexed | None:
    if not has_unknown_length(items) or not (sequence := indexed(items)):
        return None
    return Indexed(sequence.length, lambda i: sequence.item(sequence.length - 1 - i))


def _extreme(beats: Callable[..., Tensor], *values: Any, **key_or_default: Any) -> Tensor | None:
    if key_or_default:
        return None
    if len(values) == 1 and isinstance(every := _lists.stacked(values[0]), Tensor):
        return every.max(0) if beats is operator.gt else every.min(0)
    values = values[0] if len(values) == 1 else values
    slot = _slots.common_slot(values)._replace(shape=())
    return functools.reduce(lambda a, b: where(beats(b, a), b, a), [_slots.fitted(each, slot) for each in values])


def _sum(items: Any, start: Any = 0) -> Tensor | None:
    return start + _lists.stacked(items).sum(0) if has_unknown_length(items) else None


def _of_tensor(rule: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, *more: rule(x) if is_symbolic(x) and not more else None


_RULES: dict[Any, Callable[..., Any]] = {
    bool: truth,
    int: _of_tensor(lambda x: _scalar(x, "i", "int32")),
    float: _of_tensor(_real),
    round: _of_tensor(lambda x: _scalar(x.round(), "i", "int32")),
    math.floor: _of_tensor(lambda x: _scalar(_real(x).floor(), "i", "int64")),
    math.ceil: _of_tensor(lambda x: _scalar(_real(x).ceil(), "i", "int64")),
    math.sqrt: _of_tensor(lambda x: _real(x).sqrt()),
    math.exp: _of_tensor(lambda x: _real(x).exp()),
    math.log: _of_tensor(lambda x: _real(x).log()),
    len: _len,
    range: _range,
    enumerate: _enumerate,
    zip: _zip,
    reversed: _reversed,
    min: functools.partial(_extreme, operator.lt),
    max: functools.partial(_extreme, operator.gt),
    sum: _sum,
}
