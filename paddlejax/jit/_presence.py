"""Values that are None or unbound on some paths through a graph. Zeros hold their place, and a flag tells."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from paddlejax._builder.block import active_block
from paddlejax._eager.tensor import Tensor
from paddlejax.jit import _effects, _nests
from paddlejax.jit._session import session

NONE, UNSET = "None", "unbound"


class Presence(NamedTuple):
    flag: Tensor  # True where there is a value.
    otherwise: str  # NONE or UNSET.


def _tensors(value: Any, depth: int = 0) -> Iterator[tuple[Tensor, int]]:
    if isinstance(value, Tensor):
        yield value, depth
    for part in (_nests.parts(value) or {}).values():
        yield from _tensors(part, depth + 1)


def mark(value: Any, presence: Presence) -> None:
    """From now on, a run that uses a tensor of `value` without having one fails."""
    guards = active_block().guards
    for tensor, depth in _tensors(value):  # Containers get copied, so the marks go on what is inside them.
        session.presences[id(tensor), depth] = tensor, presence
        guards[id(tensor)] = functools.partial(_require, presence, guards.get(id(tensor)))


def _require(presence: Presence, inner: Callable[[], None] | None) -> None:
    if not _holds(presence.flag):
        _effects.require(presence.flag, f"a variable is {presence.otherwise} on the path that ran")
    if inner:
        inner()


def _holds(flag: Tensor) -> bool:
    return any(each is flag for each in active_block().truths)


def presence_of(value: Any) -> Presence | None:
    """None for a value that is there on every path that leads here."""
    for tensor, depth in _tensors(value) if session.presences else ():
        _, presence = session.presences.get((id(tensor), depth), (None, None))
        return None if presence is None or _holds(presence.flag) else presence
    return None


def twin_of(x: Any) -> Any:
    """Another tensor for the same storage and gradient, which has no marks."""
    if not isinstance(x, Tensor):
        return x
    twin = active_block().tensor(active_block().current(x), not x.stop_gradient)
    active_block().views.add(twin, x)
    return twin


def unchecked(x: Any) -> Any:
    """What holds `x`'s place, for a branch or loop to pass on."""
    return twin_of(x) if active_block().guards.get(id(x)) else x


def narrowed(value: Any) -> Any:
    """`value`, without the marks on those of its tensors that the branch being built has shown to be there."""

    def leaf(x: Any) -> Any:
        flags = [presence.flag for tensor, presence in session.presences.values() if tensor is x]
        return twin_of(x) if flags and all(map(_holds, flags)) else x

    return _nests.mapped(leaf, value) if session.presences else value
