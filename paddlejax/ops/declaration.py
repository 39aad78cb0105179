"""The annotations from which a kernel's signature declares its op.

Positional parameters are operands and keyword-only ones are attributes, both in the order of Paddle's PHI op. A kernel
with a last parameter `xp` is written for either array module, and the host calls it with `xp=numpy`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

# Operands and outputs. Add `| None` to an optional operand; an output declared `None` is one that we don't compute.
Array: TypeAlias = Any
Arrays: TypeAlias = Sequence[Array]  # Several tensors.
TensorArray: TypeAlias = tuple[Array, ...]  # One value that holds tensors.
Lod: TypeAlias = tuple[Array, ...]  # Offsets by level; it travels beside a tensor, and no file lists it.
Known: TypeAlias = Any  # A tensor whose elements decide a shape: always a NumPy array, perhaps of symbolic sizes.
KnownList: TypeAlias = Sequence[Known]
MaybeKnown: TypeAlias = Any  # The same, but a run-time value for the nodes where the op's `may_trace` says so.

# Attributes, with the widths of PIR version 1. `bool`, `str`, `int` and `float` (both 32 bits) are kinds too.
Long: TypeAlias = int
Double: TypeAlias = float
Ints: TypeAlias = Sequence[int]
Longs: TypeAlias = Sequence[int]
Floats: TypeAlias = Sequence[float]
Scalars: TypeAlias = Sequence[Any]
Shape: TypeAlias = Sequence[int]  # PHI's IntArray, where it is never an operand.
DType: TypeAlias = Any  # A NumPy dtype, or None when unset.

# Attributes that PIR passes as operands.
IntArray: TypeAlias = Sequence[int]
IntScalar: TypeAlias = int
Scalar: TypeAlias = Any  # A Python number or a 0-D array: the only attribute that may stay a run-time value.

Namespace: TypeAlias = Any  # `jax.numpy` or `numpy`.
