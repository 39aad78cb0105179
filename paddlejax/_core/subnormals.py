"""Floats below the least normal one. XLA takes them for zero on a CPU or a TPU, so their ops are left to NumPy."""

from __future__ import annotations

import sys

import numpy as np

_MANTISSA_BITS = {
    "bfloat16": 7,
    "float32": 23,
    "float64": 52,
}  # XLA computes float16 in float32, where all are normal.
_CHUNK = 1 << 16  # Elements. The scan's temporaries stay in cache.


def is_subnormal(number: object) -> bool:
    """Whether a Python number is subnormal as a float32 or as a float64."""
    return type(number) is float and (7e-46 < abs(number) < 1.1754943e-38 or 0 < abs(number) < sys.float_info.min)


def has_subnormals(array: np.ndarray) -> bool:
    if array.dtype.kind not in "fV" or not (shift := _MANTISSA_BITS.get(array.dtype.type.__name__)):
        return False
    bits = array.ravel("K").view(f"u{array.itemsize}")
    for start in range(0, bits.size, _CHUNK):
        magnitudes = bits[start : start + _CHUNK] << 1
        magnitudes -= 1  # Zero wraps round to the top.
        if magnitudes.min() < (2 << shift) - 1:
            return True
    return False
