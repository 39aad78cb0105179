"""The tables in which a Layer keeps its parameters, buffers, sublayers and hooks."""

from __future__ import annotations

import itertools
import weakref
from collections import OrderedDict
from typing import Any

_hook_ids = itertools.count()


class Members(OrderedDict[str, Any]):
    """Mirrors its entries as attributes of a layer, which makes `self.weight` a plain look-up.

    Model code edits `_sub_layers` and `_parameters` directly, so the tables themselves keep the mirror true.
    """

    def __init__(self, layer: Any, entries: Any = ()) -> None:
        self._layer = weakref.ref(layer)
        super().__init__(entries)

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(name, value)
        if (layer := self._layer()) is not None and isinstance(name, str) and not hasattr(type(layer), name):
            vars(layer)[name] = value

    def __delitem__(self, name: str) -> None:
        if (layer := self._layer()) is not None and vars(layer).get(name, self) is self[name]:
            del vars(layer)[name]
        super().__delitem__(name)

    def pop(self, name: str, *default: Any) -> Any:
        if name not in self:
            return super().pop(name, *default)
        value = self[name]
        del self[name]
        return value

    def popitem(self, last: bool = True) -> tuple[str, Any]:
        name = list(self)[-1 if last else 0]
        return name, self.pop(name)

    def clear(self) -> None:
        for name in list(self):
            del self[name]

    def copy(self) -> Any:
        return OrderedDict(self)

    def __reduce__(self) -> Any:
        return OrderedDict, (list(self.items()),)


class HookRemoveHelper:
    """Adds a hook to a table, and can take it out again."""

    def __init__(self, hooks: OrderedDict[int, Any], hook: Any, prepend: bool = False) -> None:
        self._hooks, self._hook_id = hooks, next(_hook_ids)
        hooks[self._hook_id] = hook
        hooks.move_to_end(self._hook_id, last=not prepend)

    def remove(self) -> None:
        """Stop calling the hook."""
        self._hooks.pop(self._hook_id, None)
