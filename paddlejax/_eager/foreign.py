"""Storage whose elements another library holds too, as DLPack arranges.

Recorded work must see the value that its inputs had at the time, so tensors never compute from that memory. They hold
a copy, which each use compares with the memory, and each write is copied out at once.
"""

from __future__ import annotations

import weakref
from types import SimpleNamespace

import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager import paths, views
from paddlejax._eager.dtypes import DTYPES
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.tensor import Tensor, from_array

_READ_ONLY = "a write cannot reach the array that this tensor came from; clone it, or use from_dlpack(..., copy=True)"


def _bits(array: np.ndarray) -> np.ndarray:
    """Unlike floats, these are equal only if they are the same."""
    return array[..., None].view(f"u{min(array.itemsize, 8)}")


def writable(array: np.ndarray) -> np.ndarray:
    """The same memory, where NumPy made it read-only for reasons of its own."""
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


class _Frozen(views.Storage):
    """A copy of memory that is out of reach."""

    def __setattr__(self, name: str, lazy: LazyArray) -> None:
        if name in vars(self):
            raise InvalidArgument(_READ_ONLY)
        super().__setattr__(name, lazy)


class _Mirrored(views.Storage):
    """A storage becomes one of these in place, since its views refer to it."""

    memory: np.ndarray
    copy: LazyArray
    borrowers: list[weakref.ref[np.ndarray]] | None  # The arrays that were lent out. None if the memory is not ours.

    @property
    def _lazy(self) -> LazyArray:
        is_returned = self.borrowers is not None and all(each() is None for each in self.borrowers)
        if not np.array_equal(_bits(self.memory), _bits(self.copy.numpy())):
            self.copy = LazyArray.of(np.array(self.memory, order="C"))
        lazy = self.copy
        if is_returned:
            self.__class__, self.__dict__ = views.Storage, {"_lazy": lazy}  # type: ignore[assignment]
        return lazy

    @_lazy.setter
    def _lazy(self, lazy: LazyArray) -> None:
        if not self.memory.flags.writeable:
            raise InvalidArgument(_READ_ONLY)
        self.memory[...] = lazy.numpy()
        self.copy = lazy


def _mirror(storage: views.Storage, memory: np.ndarray, is_ours: bool) -> None:
    vars(storage).update(memory=memory, copy=storage._lazy, borrowers=[] if is_ours else None)
    storage.__class__ = _Mirrored
    del vars(storage)["_lazy"]


def borrow(memory: np.ndarray) -> Tensor:
    """A tensor that shares the array's elements."""
    if memory.dtype not in DTYPES:
        raise InvalidArgument(f"a Tensor cannot hold elements of dtype {memory.dtype}")
    tensor = from_array(np.array(memory, order="C"))
    _mirror(views.shared(tensor).storage, memory, is_ours=False)
    return tensor


def frozen(copy: np.ndarray) -> Tensor:
    """A tensor that takes over this copy of another library's array, and refuses writes."""
    tensor = from_array(copy)
    tensor._view = views.View(_Frozen(tensor._lazy), (), tensor._lazy)
    return tensor


def lend(x: Tensor) -> np.ndarray:
    """An array that shares `x`'s elements for as long as it lives."""
    view = views.shared(x)
    storage, elements = view.storage, view.storage._lazy.numpy()
    if isinstance(storage, _Frozen):
        return x.numpy()
    if not isinstance(storage, _Mirrored):
        _mirror(storage, np.array(elements, order="C"), is_ours=True)
    assert isinstance(storage, _Mirrored)
    array = paths.of_array(storage.memory, view.path)
    if array.size and not np.may_share_memory(array, storage.memory):
        raise BufferError("no strides describe this view; call contiguous() or clone() first")
    if storage.borrowers is not None:
        storage.borrowers = [*(each for each in storage.borrowers if each() is not None), weakref.ref(array)]
    return writable(array) if storage.memory.flags.writeable else array
