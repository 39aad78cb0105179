"""What flows along a Graph's edges, and its types."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import jax
import numpy as np

Array: TypeAlias = np.ndarray | jax.Array
Nest: TypeAlias = "Array | tuple[Nest, ...] | None"  # A tensor, a tensor array or a LoD, or what was never written.
Shape = tuple[int, ...]
Size: TypeAlias = Any  # An int, or one of JAX's symbolic sizes, whose class is private.
ArrayType = tuple[Shape, np.dtype]

DOUBLES = np.float64, np.complex128


class ShapeOnly:
    """Stands for an array whose elements are not at hand."""

    __slots__ = ("dtype", "ndim", "shape", "size")

    def __init__(self, shape: Shape, dtype: np.dtype) -> None:
        self.shape, self.dtype, self.ndim, self.size = shape, dtype, len(shape), math.prod(shape)


class Cropped(ShapeOnly):
    """The first elements along each axis of a larger array on an accelerator. Cutting them out would take a compile."""

    __slots__ = ("buffer", "nbytes")

    def __init__(self, buffer: jax.Array, shape: Shape) -> None:
        super().__init__(shape, buffer.dtype)
        self.buffer, self.nbytes = buffer, self.size * buffer.dtype.itemsize

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(download(self.buffer)[tuple(map(slice, self.shape))], dtype, copy=copy)


def download(array: jax.Array) -> np.ndarray:
    """Every read from a device comes here, so that a DataLoader's worker can replace it."""
    return np.asarray(array.block_until_ready())  # Without the wait, NumPy hangs on a CPU array whose work fails.


def is_differentiable(dtype: np.dtype) -> bool:
    return dtype.kind in "fcV"


def abstract(types: Iterable[ArrayType]) -> list[jax.ShapeDtypeStruct]:
    """What JAX traces with."""
    return [jax.ShapeDtypeStruct(shape, dtype) for shape, dtype in types]


def elements_in(types: Iterable[ArrayType]) -> int:
    return sum([math.prod(shape) for shape, _ in types])
