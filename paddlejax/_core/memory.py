"""Host memory: buffers that JAX's CPU device can share instead of copying, and what becomes of free memory."""

from __future__ import annotations

import ctypes
import math
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from paddlejax._core import processor

_ALIGNMENT = 64
_MALLOC_OPTIONS = {-1: 1 << 30, -3: 512 << 20, -8: 1}  # glibc's M_TRIM_THRESHOLD, M_MMAP_THRESHOLD and M_ARENA_MAX.
_MOST_CORES_FOR_ONE_ARENA = 8  # Threads queue for its lock.


def keep_free_memory() -> None:
    """Have glibc reuse large blocks, unless the user has tuned it. This must come before XLA starts its threads.

    XLA allocates its scratch space anew for each call. On fresh pages, a training step is up to half page faults.
    """
    is_tuned = any(name.startswith("MALLOC_") or name == "GLIBC_TUNABLES" for name in os.environ)
    if (mallopt := _from_libc("mallopt")) and not is_tuned and processor.cores() <= _MOST_CORES_FOR_ONE_ARENA:
        for option, value in _MALLOC_OPTIONS.items():
            mallopt(option, value)


def release_free_memory() -> None:
    """Compiling leaves hundreds of free megabytes between small live blocks, which glibc keeps unless it is told."""
    if trim := _from_libc("malloc_trim"):
        trim(0)


def _from_libc(name: str) -> Any:
    return getattr(ctypes.CDLL(None), name, None) if sys.platform == "linux" else None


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
