"""Host memory: buffers that JAX's CPU device can share instead of copying, and what becomes of free memory."""

from __future__ import annotations

import ctypes
import math
import os
import sys
from collections.abc import Callable, Sequence

import numpy as np

from paddlejax._core import processor

_ALIGNMENT = 64
# Each of glibc's variables, with its number for `mallopt` and its value.
_MALLOC_OPTIONS = {
    "MALLOC_TRIM_THRESHOLD_": (-1, 1 << 30),
    "MALLOC_MMAP_THRESHOLD_": (-3, 512 << 20),
    "MALLOC_ARENA_MAX": (-8, 1),
}
_MOST_CORES_FOR_ONE_ARENA = 8  # Threads queue for its lock.


def malloc_variables() -> dict[str, str]:
    """The environment in which glibc reuses large blocks. It is empty if the user has tuned glibc.

    XLA allocates its scratch space anew for each call. On fresh pages, a training step is up to half page faults.
    """
    is_tuned = any(name.startswith("MALLOC_") or name == "GLIBC_TUNABLES" for name in os.environ)
    if is_tuned or processor.cores() > _MOST_CORES_FOR_ONE_ARENA or not _from_libc("mallopt"):
        return {}
    return {name: str(value) for name, (_, value) in _MALLOC_OPTIONS.items()}


def keep_free_memory() -> None:
    """Put `malloc_variables` into effect, before XLA starts its threads. Only a process of our own may be so tuned."""
    if mallopt := _from_libc("mallopt"):
        for name in malloc_variables():
            mallopt(*_MALLOC_OPTIONS[name])


def release_free_memory() -> None:
    """Compiling leaves hundreds of free megabytes between small live blocks, which glibc keeps unless it is told."""
    if trim := _from_libc("malloc_trim"):
        trim(0)


def _from_libc(name: str) -> Callable[..., int] | None:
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
