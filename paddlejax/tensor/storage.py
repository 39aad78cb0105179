"""Functions that show or choose how a tensor's elements lie in its storage."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from paddlejax.core.errors import InvalidArgument
from paddlejax.eager import views
from paddlejax.eager.dispatch import call
from paddlejax.eager.dtypes import numpy_dtype
from paddlejax.eager.recording import Cell
from paddlejax.eager.tensor import Tensor, wrap
from paddlejax.tensor._arguments import spread
from paddlejax.tensor._exports import method

__all__ = ["as_strided", "unfold", "view", "view_as"]


class VarType(enum.Enum):
    """Paddle's kinds of variable, of which a Tensor is always the first."""

    DENSE_TENSOR = LOD_TENSOR = 7
    SELECTED_ROWS = 8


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


def _replace(x: Tensor, elements: Tensor) -> Tensor:
    if x.is_leaf and not x.stop_gradient:
        raise InvalidArgument("a leaf Tensor that needs a gradient cannot be given other storage")
    x._cell, x._view, x._origin = elements._value(), elements._view, None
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
    source = views.detach(source)
    if shape is None and stride is None and not offset:
        return _replace(x, source)
    shape = source._shape if shape is None else shape
    stride = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))] if stride is None else stride
    needed = offset // source._dtype.itemsize + 1 + sum((size - 1) * step for size, step in zip(shape, stride))
    if needed > source.size:  # The storage grows.
        source = call("pad", source.flatten(), paddings=[0, needed - source.size])
    return _replace(x, as_strided(source, shape, stride, offset))


@method
def resize_(x: Tensor, shape: Sequence[int], fill_zero: bool = False, name: str | None = None) -> Tensor:
    """Give `x` a shape of any size, keeping its first elements. New ones are zeros, whatever `fill_zero` says."""
    if not isinstance(shape, (list, tuple)):
        raise InvalidArgument(f"shape must be a list or tuple, got {type(shape).__name__}")
    return set_(x, x, shape)


@method
def get_tensor(self: Tensor) -> Any:
    """The storage, as a DenseTensor through which it can be read and replaced."""
    from paddlejax.static._scope import StorageOf  # That package builds on this one.

    return StorageOf(self)


@method
def value(self: Tensor) -> Tensor:
    """This tensor."""
    return self


@method
def _is_initialized(self: Tensor) -> bool:
    """False once it is cleared, and for a parameter from `LazyGuard` until it is filled."""
    return self._cell is not vars(self).get("_blank")


@method
def _clear_data(self: Tensor) -> None:
    self._view, self._cell = None, Cell.of(np.zeros(*self._cell.type))  # Untouched zeros take no memory.
    vars(self)["_blank"] = self._cell


@method
def _share_buffer_to(self: Tensor, other: Tensor) -> None:
    shared = views.detach(self)
    other._cell, other._view = shared._cell, shared._view


@method
def _is_shared_buffer_with(self: Tensor, other: Tensor) -> bool:
    return self is other or bool(self._view and other._view and self._view.storage is other._view.storage)


@method
def reconstruct_from_(self: Tensor, other: Tensor) -> None:
    """Share `other`'s storage, and take on its shape and dtype."""
    _share_buffer_to(other, self)


Tensor._share_underline_tensor_to = _share_buffer_to  # type: ignore[attr-defined]
Tensor._clear = _clear_data  # type: ignore[attr-defined]
Tensor.type = VarType.DENSE_TENSOR  # type: ignore[attr-defined]
Tensor.layout = "NCHW"  # type: ignore[attr-defined]
Tensor.strides = property(get_strides)  # type: ignore[attr-defined]
Tensor.offset = property(  # type: ignore[attr-defined]
    lambda self: views.layout_of(self).offset * self._dtype.itemsize, doc="Where it starts in its storage, in bytes."
)
