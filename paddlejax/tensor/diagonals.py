"""Diagonals and triangles of matrices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.dispatch import call
from paddlejax._eager.tensor import Tensor
from paddlejax._eager.views import assign_in_place, view
from paddlejax.tensor._exports import in_place, method
from paddlejax.tensor._indexing import value_like

__all__ = [
    "block_diag", "diag", "diag_embed", "diagflat", "diagonal", "diagonal_scatter", "tril", "tril_", "triu", "triu_",
]  # fmt: skip


def tril(x: Tensor, diagonal: int = 0, name: str | None = None) -> Tensor:
    """`x` with zeros above a diagonal of its last two axes: 0 is the main one, and 1 the next above it.

    >>> paddle.tril(paddle.ones([2, 3], "int32")).tolist()
    [[1, 0, 0], [1, 1, 0]]
    """
    return call("tril", x, diagonal=diagonal)


def triu(x: Tensor, diagonal: int = 0, name: str | None = None) -> Tensor:
    """`x` with zeros below a diagonal of its last two axes: 0 is the main one, and 1 the next above it.

    >>> paddle.triu(paddle.ones([2, 3], "int32"), diagonal=1).tolist()
    [[0, 1, 1], [0, 0, 1]]
    """
    return call("triu", x, diagonal=diagonal)


def diagonal(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, name: str | None = None) -> Tensor:
    """A view of a diagonal of two axes, which becomes the last axis."""
    return view("diagonal", x, offset=offset, axis1=axis1, axis2=axis2)


def diag(x: Tensor, offset: int = 0, padding_value: float = 0, name: str | None = None) -> Tensor:
    """A matrix's diagonal, or a matrix of `padding_value` with a vector on its diagonal.

    A positive `offset` picks a diagonal above the main one.

    >>> paddle.diag(paddle.to_tensor([1, 2])).tolist()
    [[1, 0], [0, 2]]
    """
    return call("diag", x, offset=offset, padding_value=padding_value)


def diagflat(x: Tensor, offset: int = 0, name: str | None = None) -> Tensor:
    """A matrix with all of `x`'s elements on a diagonal."""
    return diag(call("reshape", x, shape=[-1]), offset)


def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices, in the axes `dim1` and `dim2`, with the last axis of `input` on a diagonal."""
    return call("diag_embed", input, offset=offset, dim1=dim1, dim2=dim2)


def diagonal_scatter(
    x: Tensor, y: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, name: str | None = None
) -> Tensor:
    """A copy of `x` with `y` where `diagonal` reads."""
    shape = call("diagonal", x, offset=offset, axis1=axis1, axis2=axis2)._shape
    if y._shape != shape and (1, *y._shape) != shape:
        raise AssertionError(f"y must have the diagonal's shape, {list(shape)}; got {list(y._shape)}")
    return call("fill_diagonal_tensor", x, value_like(y, x), offset=offset, dim1=axis1, dim2=axis2)


@method
def fill_diagonal_tensor(
    x: Tensor, y: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1, name: str | None = None
) -> Tensor:
    """Another name for `diagonal_scatter`."""
    return diagonal_scatter(x, y, offset, dim1, dim2)


@method
def fill_diagonal_(x: Tensor, value: float, offset: int = 0, wrap: bool = False, name: str | None = None) -> Tensor:
    """Set a diagonal to `value`. With `wrap`, it starts again below each square of a tall matrix."""
    if x.ndim < 2 or (x.ndim > 2 and len(set(x._shape)) > 1):
        raise InvalidArgument(f"x must be a matrix, or have axes of one size; got shape {list(x._shape)}")
    return assign_in_place(x, call("fill_diagonal", x, value=value, offset=offset, wrap=wrap or x.ndim > 2))


def block_diag(inputs: Sequence[Tensor], name: str | None = None) -> Tensor:
    """A matrix with the given matrices, rows or numbers along its diagonal."""
    if any(each.ndim > 2 for each in inputs):
        raise InvalidArgument(f"blocks have at most 2 axes, got shapes {[list(each._shape) for each in inputs]}")
    blocks = [call("unsqueeze", each, axis=range(2 - each.ndim)) for each in inputs]
    edges = np.cumsum([0] + [block._shape[1] for block in blocks])
    rows = [call("pad", block, paddings=[0, 0, edges[n], edges[-1] - edges[n + 1]]) for n, block in enumerate(blocks)]
    return call("concat", rows, axis=0)


tril_, triu_ = in_place(tril), in_place(triu)
method(in_place(fill_diagonal_tensor))
