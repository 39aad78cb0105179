"""Functions that show or choose how a tensor's elements lie in its storage."""

from __future__ import annotations

import enum
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager import views
from paddlejax._eager.dispatch import call
from paddlejax._eager.dtypes import numpy_dtype
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.paths import row_major
from paddlejax._eager.tensor import Tensor
from paddlejax.tensor._arguments import spread
from paddlejax.tensor._dense import StorageOf
from paddlejax.tensor._exports import method

__all__ = ["as_strided", "unfold", "view", "view_as"]


class VarType(enum.Enum):
    """Paddle's kinds of variable, of which a Tensor is always the first."""

    DENSE_TENSOR = LOD_TENSOR = 7
    SELECTED_ROWS = 8


def as_strided(
    x: Tensor, shape: Sequence[int], stride: Sequence[int], offset: int = 0, name: str | None = None
) -> Tensor:
    """A view with these strides of the storage that `x` lies in. `offset` counts bytes from the start of that."""
    if offset % x._dtype.itemsize:
        raise InvalidArgument(f"offset counts bytes, so it must be a multiple of {x._dtype.itemsize}; got {offset}")
    return views.strided(x, shape, stride, offset // x._dtype.itemsize)


def unfold(x: Tensor, axis: int, size: int, step: int, name: str | None = None) -> Tensor:
    """A view of the windows along an axis. Their elements make a new last axis."""
    return views.view("tensor_unfold", x, axis=axis, size=size, step=step)


@spread(1)
def view(x: Tensor, shape_or_dtype: Any, name: str | None = None) -> Tensor:
    """A view in another shape or, given a dtype, of the bytes read as that."""
    if isinstance(shape_or_dtype, (list, tuple, int, np.integer)):
        return views.view("reshape", x, shape=shape_or_dtype)
    dtype = numpy_dtype(shape_or_dtype)
    return x if dtype == x._dtype else views.view("_reinterpret", views.detach(x), dtype=dtype)


def view_as(x: Tensor, other: Tensor, name: str | None = None) -> Tensor:
    """A view in `other`'s shape."""
    return views.view("reshape", x, shape=other._shape)


@method
def is_contiguous(self: Tensor) -> bool:
    """Whether the elements lie in order, with no gaps."""
    return views.layout_of(self).is_contiguous


@method
def contiguous(self: Tensor) -> Tensor:
    """This tensor. As in Paddle, one that is not contiguous first gets a storage of its own."""
    return self if is_contiguous(self) else views.unshare(self)


@method
def get_strides(self: Tensor) -> list[int]:
    """How many elements apart the neighbours along each axis lie."""
    return list(views.layout_of(self).strides)


@method
def stride(self: Tensor, dim: int | None = None) -> Any:
    """The strides, or that of one axis."""
    return get_strides(self) if dim is None else get_strides(self)[dim]


def _replace(x: Tensor, elements: Tensor) -> Tensor:
    if x.is_leaf and not x.stop_gradient:
        raise InvalidArgument("a leaf Tensor that needs a gradient cannot be given other storage")
    views.rebind(x, elements)
    x._origin = None
    return x


@method
def set_(
    x: Tensor,
    source: Tensor | None = None,
    shape: Sequence[int] | None = None,
    stride: Sequence[int] | None = None,
    offset: int = 0,
    name: str | None = None,
) -> Tensor:
    """Make `x` a view of `source`'s storage, as `as_strided` does. Without a source it becomes empty."""
    if source is None:
        return _replace(x, call("full", shape=[0], value=0, dtype=x._dtype))
    if not isinstance(source, Tensor):
        raise InvalidArgument(f"source must be a Tensor, got {type(source).__name__}")
    if shape is None and stride is None and not offset:
        return _replace(x, source)
    shape = source._shape if shape is None else shape
    stride = row_major(tuple(shape)) if stride is None else stride
    return _replace(x, as_strided(_grown(source, shape, stride, offset), shape, stride, offset))


def _grown(x: Tensor, shape: Sequence[int], stride: Sequence[int], offset: int) -> Tensor:
    """All of `x`'s storage as a vector, or a longer copy if that is too short for these strides."""
    whole = view(view(views.storage_of(x)[0], [-1]), x._dtype)
    needed = offset // x._dtype.itemsize + 1 + sum((size - 1) * step for size, step in zip(shape, stride))
    return call("pad", whole, paddings=[0, needed - whole.size]) if needed > whole.size else whole


@method
def resize_(x: Tensor, shape: Sequence[int], fill_zero: bool = False, name: str | None = None) -> Tensor:
    """Give `x` a shape of any size, keeping its first elements. New ones are zeros, whatever `fill_zero` says."""
    if not isinstance(shape, (list, tuple)):
        raise InvalidArgument(f"shape must be a list or tuple, got {type(shape).__name__}")
    return set_(x, x, shape, offset=x.offset)


@method
def get_tensor(self: Tensor) -> StorageOf:
    """The storage, as a DenseTensor through which it can be read and replaced."""
    return StorageOf(self)


@method
def value(self: Tensor) -> Tensor:
    """This tensor."""
    return self


@method
def _is_initialized(self: Tensor) -> bool:
    """False once it is cleared, and for a parameter from `LazyGuard` until it is filled."""
    return (blank := vars(self).get("_blank")) is None or blank() is not self._lazy


@method
def _clear_data(self: Tensor) -> None:
    self._view, self._lazy = None, LazyArray.of(np.zeros(*self._lazy.type))  # Untouched zeros take no memory.
    vars(self)["_blank"] = weakref.ref(self._lazy)


@method
def _share_buffer_to(self: Tensor, other: Tensor) -> None:
    """`other` keeps its shape, and holds the first elements of this tensor."""
    shape = other._shape if other.size else self._shape
    fits = shape == self._shape
    views.rebind(other, self if fits else as_strided(views.detach(self), shape, row_major(shape), self.offset))


@method
def _slice(self: Tensor, begin: int, end: int) -> Tensor:
    return views.detach(self)[begin:end]


@method
def _is_shared_buffer_with(self: Tensor, other: Tensor) -> bool:
    return self is other or bool(self._view and other._view and self._view.storage is other._view.storage)


@method
def reconstruct_from_(self: Tensor, other: Tensor) -> None:
    """Share `other`'s storage, and take on its shape and dtype."""
    views.rebind(self, other)


Tensor._share_underline_tensor_to = lambda self, other: views.rebind(other, self)  # type: ignore[attr-defined]
Tensor._clear = _clear_data  # type: ignore[attr-defined]
Tensor.type = VarType.DENSE_TENSOR  # type: ignore[attr-defined]
Tensor.layout = "NCHW"  # type: ignore[attr-defined]
Tensor.strides = property(get_strides)  # type: ignore[attr-defined]
Tensor.offset = property(  # type: ignore[attr-defined]
    lambda self: views.layout_of(self).offset * self._dtype.itemsize, doc="Where it starts in its storage, in bytes."
)
