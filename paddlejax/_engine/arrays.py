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


class ShapeOnly:
    """Stands for an array whose elements are not at hand."""

    __slots__ = ("dtype", "ndim", "shape", "size")

    def __init__(self, shape: Shape, dtype: np.dtype) -> None:
        self.shape, self.dtype, self.ndim, self.size = shape, dtype, len(shape), math.prod(shape)


def is_differentiable(dtype: np.dtype) -> bool:
    return dtype.kind in "fcV"


def abstract(types: Iterable[ArrayType]) -> list[jax.ShapeDtypeStruct]:
    """What JAX traces with."""
    return [jax.ShapeDtypeStruct(shape, dtype) for shape, dtype in types]


def elements_in(types: Iterable[ArrayType]) -> int:
    return sum([math.prod(shape) for shape, _ in types])
