"""Functions that show or choose how a tensor's elements lie in its storage."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from paddlejax.core.errors import InvalidArgument
from paddlejax.eager import views
from paddlejax.eager.dispatch import call
from paddlejax.eager.dtypes import numpy_dtype
from paddlejax.eager.tensor import Tensor, wrap
from paddlejax.tensor._arguments import spread
from paddlejax.tensor._exports import method

__all__ = ["as_strided", "unfold", "view", "view_as"]


def as_strided(
    x: Tensor, shape: Sequence[int], stride: Sequence[int], offset: int = 0, name: str | None = None
) -> Tensor:
    """A view of `x`'s elements with these strides. As in Paddle, `offset` counts bytes."""
    if offset % x._dtype.itemsize:
        raise InvalidArgument(f"offset counts bytes, so it must be a multiple of {x._dtype.itemsize}; got {offset}")
    return views.view("as_strided", x, dims=shape, stride=stride, offset=offset // x._dtype.itemsize)


def unfold(x: Tensor, axis: int, size: int, step: int, name: str | None = None) -> Tensor:
    """A view of the windows along an axis. Their elements make a new last axis."""
    return views.view("tensor_unfold", x, axis=axis, size=size, step=step)


@spread(1)
def view(x: Tensor, shape_or_dtype: Any, name: str | None = None) -> Tensor:
    """`reshape`; or, given a dtype, a copy of the bytes read as that."""
    if isinstance(shape_or_dtype, (list, tuple, int, np.integer)):
        return views.view("reshape", x, shape=shape_or_dtype)
    return call("_reinterpret", wrap(x._value()), dtype=numpy_dtype(shape_or_dtype))


def view_as(x: Tensor, other: Tensor, name: str | None = None) -> Tensor:
    """`reshape` to `other`'s shape."""
    return views.view("reshape", x, shape=other._shape)


@method
def is_contiguous(self: Tensor) -> bool:
    """Whether the elements lie in order, with no gaps."""
    return views.layout_of(self).contiguous


@method
def contiguous(self: Tensor) -> Tensor:
    """This tensor if it is contiguous, and otherwise a copy."""
    return self if is_contiguous(self) else call("assign", self)


@method
def get_strides(self: Tensor) -> list[int]:
    """How many elements apart the neighbours along each axis lie."""
    return list(views.layout_of(self).strides)


@method
def stride(self: Tensor, dim: int | None = None) -> Any:
    """The strides, or that of one axis."""
    return get_strides(self) if dim is None else get_strides(self)[dim]


Tensor.strides = property(get_strides)  # type: ignore[attr-defined]
Tensor.offset = property(  # type: ignore[attr-defined]
    lambda self: views.layout_of(self).offset * self._dtype.itemsize, doc="Where it starts in its storage, in bytes."
)
