"""Host memory: buffers that JAX's CPU device can share instead of copying, and giving back what is free."""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Sequence

import numpy as np

_ALIGNMENT = 64


def release_free_memory() -> None:
    """Compiling leaves hundreds of free megabytes between small live blocks, which glibc keeps unless it is told."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def aligned_empty(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """Like `np.empty`, at an address that XLA accepts."""
    size = math.prod(shape) * dtype.itemsize
    buffer = np.empty(size + _ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT
    return buffer[start : start + size].view(dtype).reshape(shape)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    """A contiguous copy of `array` at an address that XLA accepts."""
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def aligned(array: np.ndarray) -> np.ndarray:
    """`array` itself if XLA can share it, else a copy that it can."""
    return array if array.flags.c_contiguous and array.ctypes.data % _ALIGNMENT == 0 else aligned_copy(array)
