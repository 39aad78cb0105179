"""Things that a loop can walk by index, which it must do when their length is a tensor."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from paddlejax._builder.arrays import array_read
from paddlejax._builder.block import is_array
from paddlejax._core.errors import InvalidArgument, Unreadable
from paddlejax._eager.graph_mode import is_symbolic
from paddlejax._eager.tensor import Tensor
from paddlejax.jit import _lists
from paddlejax.jit._presence import NONE, presence_of, unchecked
from paddlejax.jit._session import session


@dataclasses.dataclass(eq=False)
class Indexed:
    """What `range`, `enumerate`, `zip` and `reversed` give for tensors."""

    length: Any
    item: Callable[[Any], Any]

    def __iter__(self) -> Iterator[Any]:
        raise Unreadable("only a `for` statement can walk a sequence whose length is a tensor")


def indexed(items: Any) -> Indexed | None:
    if isinstance(items, range):
        return Indexed(max(0, -((items.start - items.stop) // items.step)), lambda i: items.start + i * items.step)
    if is_array(array := _lists.as_operand(items)):
        return Indexed(_lists.length(array), lambda i: array_read(array, i))
    if isinstance(items, Tensor) and items.ndim:
        size: Any = items._shape[0]
        return Indexed(size if type(size) is int else size.tensor(), items.__getitem__)
    return items if isinstance(items, Indexed) else None


def has_unknown_length(items: Any) -> bool:
    return (sequence := indexed(items)) is not None and is_symbolic(sequence.length)


def truth(value: Any) -> Any:
    """`bool(value)`, or a 0-D bool tensor if only the graph will know it."""
    if (presence := presence_of(value)) and presence.otherwise == NONE:
        value = unchecked(value) if isinstance(value, Tensor) else presence.flag  # Zeros are false, as None is.
    if is_array(array := _lists.as_operand(value)):
        return _lists.length(array) > 0
    if session.exact or not is_symbolic(value):  # In a graph, branches would turn Python's values into tensors.
        return bool(value)
    if any(type(size) is int and size != 1 for size in value._shape):
        raise InvalidArgument(f"a condition must have one element, got a tensor of shape {list(value._shape)}")
    return (value.reshape([]) if value.ndim else value).astype("bool")


def _reduced(stop_at: bool, items: Iterable[Any]) -> Any:
    result: Any = not stop_at
    for test in map(truth, items):
        if is_symbolic(test):
            result = test if isinstance(result, bool) else result | test if stop_at else result & test
        elif test is stop_at:
            return stop_at
    return result


all_, any_ = functools.partial(_reduced, False), functools.partial(_reduced, True)
