"""Tensors as raw memory, which is how `safetensors` saves and loads them."""

from __future__ import annotations

import hashlib
import os
import weakref
from typing import Any

import jax
import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager import views
from paddlejax._eager.dtypes import numpy_dtype
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.tensor import Tensor, from_array
from paddlejax.tensor._exports import method

__all__ = ["MmapStorage"]

_addressed: weakref.WeakKeyDictionary[LazyArray, weakref.ref[views.Storage]] = weakref.WeakKeyDictionary()


class MmapStorage:
    """The first `nbytes` of a file, mapped into memory."""

    def __init__(self, filename: str, nbytes: int) -> None:
        if not 0 < nbytes <= (size := os.path.getsize(filename)):
            raise InvalidArgument(f"{nbytes} bytes cannot be mapped from {filename}, which has {size}")
        self._bytes = np.memmap(filename, np.uint8, "r", shape=nbytes)

    def get_slice(self, dtype: Any = "uint8", start: int = 0, stop: int = -1, step: int = 1) -> Tensor:
        """A copy of a range of bytes, read as `dtype`. A `stop` of -1 is the end."""
        return from_array(np.array(self._bytes[start : None if stop == -1 else stop : step]).view(numpy_dtype(dtype)))


@method
def data_ptr(self: Tensor) -> int:
    """The address of the first element. It is for reading, and holds until the storage is next written."""
    if not self.size:
        return 0
    storage = views.shared(self).storage
    lazy = storage._lazy
    if type(storage) is views.Storage and (lazy not in _addressed or _addressed[lazy]() is not storage):
        # Copies may hold the same immutable array, but must not have the same address.
        storage._lazy = lazy = lazy.of(lazy.array().copy())
        _addressed[lazy] = weakref.ref(storage)
        self._value()
    if isinstance(array := lazy.array(), jax.Array):
        return array.unsafe_buffer_pointer() + self.offset
    lazy.data = np.asarray(array, order="C")
    return lazy.data.ctypes.data + self.offset


@method
def _md5sum(self: Tensor) -> str:
    return hashlib.md5(self.numpy().tobytes()).hexdigest()
