"""How an input is declared."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._core.graph import TensorType
from paddlejax._eager.dtypes import DTYPES, float_dtype
from paddlejax._eager.tensor import Tensor


def declared_shape(shape: Any) -> tuple[int, ...]:
    """Sizes with -1 for None."""
    if not isinstance(shape, (list, tuple)):
        raise InvalidType(f"shape must be a list or tuple, got {type(shape).__name__}")
    try:
        sizes = tuple([-1 if size is None else operator.index(size) for size in shape])
    except TypeError:
        raise InvalidArgument(f"shape must hold integers or None, got {list(shape)}") from None
    if min(sizes, default=0) < -1:
        raise InvalidArgument(f"only -1 or None stands for an unknown size, got {list(shape)}")
    return sizes


class InputSpec:
    """The shape, dtype and name of an input. None or -1 is a size that may vary.

    >>> paddle.static.InputSpec([None, 3], "float32", name="x").shape
    (-1, 3)
    """

    def __init__(
        self, shape: Sequence[int | None], dtype: Any = "float32", name: str | None = None, stop_gradient: bool = False
    ) -> None:
        self.shape, self.dtype = declared_shape(shape), DTYPES[float_dtype(dtype)]
        self.name, self.stop_gradient = name, stop_gradient

    def __repr__(self) -> str:
        return (
            f"InputSpec(shape={self.shape}, dtype={self.dtype}, name={self.name}, stop_gradient={self.stop_gradient})"
        )

    def __hash__(self) -> int:
        return hash((tuple(self.shape), self.dtype, self.stop_gradient))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(self) == vars(other)

    def _type(self) -> TensorType:
        return TensorType(float_dtype(self.dtype), declared_shape(self.shape))

    @classmethod
    def from_tensor(cls, tensor: Tensor, name: str | None = None) -> InputSpec:
        """The spec that `tensor` fits exactly."""
        if not isinstance(tensor, Tensor):
            raise InvalidArgument(f"from_tensor takes a Tensor, got {type(tensor).__name__}")
        return cls([size if type(size) is int else -1 for size in tensor._shape], tensor.dtype, name or tensor.name)

    @classmethod
    def from_numpy(cls, ndarray: np.ndarray, name: str | None = None) -> InputSpec:
        """The spec that `ndarray` fits exactly."""
        return cls(ndarray.shape, ndarray.dtype, name)

    def batch(self, batch_size: Any) -> InputSpec:
        """Put a size in front of the shape."""
        sizes = batch_size if isinstance(batch_size, (list, tuple)) else [batch_size]
        if len(sizes) != 1:
            raise InvalidArgument(f"batch_size must be one integer, got {batch_size}")
        self.shape = (operator.index(sizes[0]), *self.shape)
        return self

    def unbatch(self) -> InputSpec:
        """Drop the first size."""
        if not self.shape:
            raise InvalidArgument("a spec of shape () has no batch")
        self.shape = self.shape[1:]
        return self
