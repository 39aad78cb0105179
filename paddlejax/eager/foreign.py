"""Storage whose elements another library holds too, as DLPack arranges.

Recorded work must see the value that its inputs had at the time, so tensors never compute from that memory. They hold
a copy, which each use compares with the memory, and each write is copied out at once.
"""

from __future__ import annotations

import weakref
from types import SimpleNamespace

import numpy as np

from paddlejax.core.errors import InvalidArgument
from paddlejax.eager import paths, views
from paddlejax.eager.dtypes import DTYPES
from paddlejax.eager.recording import Cell
from paddlejax.eager.tensor import Tensor, from_array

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

    def __setattr__(self, name: str, cell: Cell) -> None:
        if name in vars(self):
            raise InvalidArgument(_READ_ONLY)
        super().__setattr__(name, cell)


class _Mirrored(views.Storage):
    """A storage becomes one of these in place, since its views refer to it."""

    memory: np.ndarray
    copy: Cell
    borrowers: list[weakref.ref[np.ndarray]] | None  # The arrays that were lent out. None if the memory is not ours.

    @property
    def _cell(self) -> Cell:
        is_returned = self.borrowers is not None and all(each() is None for each in self.borrowers)
        if not np.array_equal(_bits(self.memory), _bits(self.copy.numpy())):
            self.copy = Cell.of(np.array(self.memory, order="C"))
        cell = self.copy
        if is_returned:
            self.__class__, self.__dict__ = views.Storage, {"_cell": cell}  # type: ignore[assignment]
        return cell

    @_cell.setter
    def _cell(self, cell: Cell) -> None:
        if not self.memory.flags.writeable:
            raise InvalidArgument(_READ_ONLY)
        self.memory[...] = cell.numpy()
        self.copy = cell


def _mirror(storage: views.Storage, memory: np.ndarray, is_ours: bool) -> None:
    vars(storage).update(memory=memory, copy=storage._cell, borrowers=[] if is_ours else None)
    storage.__class__ = _Mirrored
    del vars(storage)["_cell"]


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
    tensor._view = views.View(_Frozen(tensor._cell), (), tensor._cell)
    return tensor


def lend(x: Tensor) -> np.ndarray:
    """An array that shares `x`'s elements for as long as it lives."""
    view = views.shared(x)
    storage, elements = view.storage, view.storage._cell.numpy()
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
