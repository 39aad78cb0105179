"""A bounded mapping for caches."""

from __future__ import annotations

import contextlib
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")


class Lru(Generic[Key, Item]):
    """Keeps the `capacity` items that were used last.

    Threads may share it. It has no lock, on which a signal handler or a forked child could hang: at worst, a race
    drops an item early.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._items: OrderedDict[Key, Item] = OrderedDict()

    def get(self, key: Key) -> Item | None:
        if (item := self._items.get(key)) is not None:
            try:  # noqa: SIM105  A context manager would cost more than the rest.
                self._items.move_to_end(key)
            except KeyError:
                pass
        return item

    def put(self, key: Key, item: Item) -> Item:
        self._items[key] = item
        with contextlib.suppress(KeyError):
            self._items.move_to_end(key)
            while len(self._items) > self._capacity:
                self._items.popitem(last=False)
        return item

    def items(self) -> list[tuple[Key, Item]]:
        return list(dict.items(self._items))  # The plain dict's own view compares no keys, so no thread cuts in.
