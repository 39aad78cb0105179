"""Hooks on the tensors that are kept for the backward pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from paddlejax._eager.dispatch import TapeNode
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.modes import modes, no_grad
from paddlejax._eager.tensor import Tensor, wrap


class saved_tensors_hooks:
    """Inside, what is kept for `backward` goes through `pack_hook`, and comes back through `unpack_hook`."""

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook

    def __enter__(self) -> None:
        self._outer, modes.saving = modes.saving, self

    def __exit__(self, *exception: object) -> None:
        modes.saving = self._outer

    def _node(self, typed: Any, inputs: Sequence[LazyArray], edges: Sequence[Any]) -> TapeNode:
        return TapeNode(typed, _Packed(self, inputs), edges)  # type: ignore[arg-type]


class _Packed:
    """Stands for a node's inputs. Python numbers stay as they are."""

    def __init__(self, hooks: saved_tensors_hooks, lazy_arrays: Sequence[LazyArray]) -> None:
        self._unpack = hooks.unpack_hook
        with no_grad():
            self._items = [lazy if lazy.is_number else hooks.pack_hook(wrap(lazy)) for lazy in lazy_arrays]

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> LazyArray:
        item = self._items[index]
        with no_grad():
            return item if isinstance(item, LazyArray) else self._unpack(item)._value()
