"""Finds the one structure that values from different paths through a graph can share, and brings each into it.

A ValueTree is a nest like the values, with a `Slot` wherever a tensor must carry the difference.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from paddlejax._builder.block import is_array
from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.graph_mode import is_symbolic
from paddlejax._eager.tensor import Tensor
from paddlejax.jit import _lists, _nests
from paddlejax.jit._presence import NONE, UNSET, Presence, mark, presence_of, unchecked
from paddlejax.jit._slots import NUMERIC, Conflict, Slot, as_tensor, common_slot, fitted
from paddlejax.jit._snapshot import CONSTANTS, UNBOUND


@dataclasses.dataclass
class ValueTree:
    """Either a value that stays in Python, a Slot, or a container like `value` with a ValueTree for each part."""

    value: Any = None
    slot: Slot | None = None
    parts: dict[Any, ValueTree] | None = None
    was_none: bool = False
    otherwise: str | None = None  # If a flag goes with it, what it is on the paths where that is false.

    def walk(self) -> Iterator[ValueTree]:
        yield self
        for part in (self.parts or {}).values():
            yield from part.walk()

    def hides_none(self) -> bool:
        """Whether zeros will stand for None somewhere in it."""
        return any(each.was_none for each in self.walk())

    def outline(self) -> list[Any]:
        """All that a loop must know of a variable before its body is built. Sizes may change later."""
        slots = [each.slot and (each.slot.dtype, len(each.slot.shape), each.slot.is_list) for each in self.walk()]
        return [self.value is UNBOUND, *slots, *[each.otherwise for each in self.walk()]]

    def flag_nones(self) -> None:
        """Have a flag say where zeros stand for None."""
        for each in self.walk():
            each.otherwise = NONE if each.was_none else each.otherwise

    def flatten(self, value: Any) -> list[Tensor]:
        """A tensor for each flag and slot. Zeros stand in where there is no value."""
        is_absent = value is UNBOUND or value is None
        if not self.otherwise:
            return self._slots(value, is_absent)
        presence = presence_of(value)
        return [presence.flag if presence else as_tensor(not is_absent), *self._slots(value, is_absent)]

    def _slots(self, value: Any, is_absent: bool) -> list[Tensor]:
        if self.slot is None:
            inside = {} if is_absent else _nests.parts(value) or {}
            return [x for key, part in (self.parts or {}).items() for x in part.flatten(inside.get(key, UNBOUND))]
        if self.slot.is_list:
            return [_lists.packed([] if is_absent else _items(value), self.slot)]
        return [fitted(0 if is_absent else unchecked(value), self.slot)]

    def fill(self, tensors: Iterator[Any]) -> Any:
        if not self.otherwise:
            return self._filled(tensors)
        flag, value = next(tensors), self._filled(tensors)
        if is_symbolic(flag):
            mark(value, Presence(flag, self.otherwise))
        elif not flag and self.otherwise == UNSET:
            raise InvalidArgument("the function gives a variable that is unbound on the path that ran")
        elif not flag:
            return None
        return value

    def _filled(self, tensors: Iterator[Any]) -> Any:
        if self.slot:
            x = next(tensors)
            if not self.slot.is_list or is_array(self.value):
                return x
            return (tuple if type(self.value) is tuple else list)(x if isinstance(x, list) else [_lists.Items(x)])
        if self.parts is None:
            return self.value
        return _nests.with_parts(self.value, [(key, part.fill(tensors)) for key, part in self.parts.items()])


def common_tree(values: Sequence[Any]) -> ValueTree:
    tree = _bare_tree(values)
    if tree.slot or tree.parts:
        tree.otherwise = next((presence.otherwise for each in values if (presence := presence_of(each))), None)
    return tree


def _bare_tree(values: Sequence[Any]) -> ValueTree:
    bound = [each for each in values if each is not UNBOUND] or [UNBOUND]
    first, all_bound = bound[0], len(bound) == len(values)
    if all(_is_same(first, each) for each in bound) and (all_bound or not _holds_tensors(first)):
        return ValueTree(first)
    present = [each for each in bound if each is not None]
    first, was_none = present[0], len(present) < len(bound)
    if all(isinstance(each, list) or type(each) is tuple or is_array(each) for each in present):
        lists = list(map(_items, present))
        if any(len(each) != len(lists[0]) or _lists.has_items(each) for each in lists):
            return ValueTree(first, _lists.slot_for([item for each in lists for item in each]), was_none=was_none)
    if all(isinstance(each, NUMERIC) for each in present):
        return ValueTree(slot=common_slot(present), was_none=was_none)
    insides: list[Any] = [_nests.parts(each) for each in present]
    for each, inside in zip(present, insides):
        if inside is None or _family(each) is not _family(first) or inside.keys() != insides[0].keys():
            other = next((x for x in bound if not _is_same(x, first)), None) if each is first else each
            raise Conflict(f"it is {_describe(first)} on one path and {_describe(other)} on another")
    absent = [UNBOUND] * (len(values) - len(present))
    parts = {key: common_tree([inside[key] for inside in insides] + absent) for key in insides[0]}
    return ValueTree(first, parts=parts, was_none=was_none)


def _items(value: Any) -> list[Any]:
    return [_lists.Items(value)] if is_array(value) else value


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, CONSTANTS) and bool(a == b))


def _family(value: Any) -> type:
    return list if isinstance(value, list) else type(value)  # A tensor's shape is a kind of list.


def _holds_tensors(value: Any) -> bool:
    return any(isinstance(each, (Tensor, _lists.Items)) for each in _nests.leaves(value))


def _describe(value: Any) -> str:
    if isinstance(value, CONSTANTS):
        return repr(value)
    return f"a {type(value).__name__}" + (f" of {len(value)}" if isinstance(value, (list, tuple, dict)) else "")
