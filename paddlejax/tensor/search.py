"""Searching, sorting and choosing. A result whose shape depends on the elements makes pending work run."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager import bounded
from paddlejax._eager.dispatch import call
from paddlejax._eager.dtypes import numpy_dtype
from paddlejax._eager.tensor import Tensor
from paddlejax._eager.views import assign_in_place
from paddlejax.tensor._arguments import axis_of
from paddlejax.tensor._operands import cast, promote
from paddlejax.tensor._positions import coordinates, masked, nonzero_places

__all__ = [
    "argmax", "argmin", "argsort", "argwhere", "bucketize", "kthvalue", "masked_select", "mode", "msort", "nonzero",
    "searchsorted", "sort", "topk", "unique", "unique_consecutive", "where", "where_",
]  # fmt: skip


class TopK(NamedTuple):
    """What `topk` returns."""

    values: Tensor
    indices: Tensor


def _index_dtype(dtype: Any) -> np.dtype:
    if dtype is None or numpy_dtype(dtype) not in (np.int32, np.int64):
        raise InvalidArgument(f"dtype must be int32 or int64, got {dtype}")
    return numpy_dtype(dtype)


def _position(op: str, x: Tensor, axis: Any, keepdim: bool, dtype: Any) -> Tensor:
    flatten = axis is None
    return call(op, x, axis=0 if flatten else axis, keepdims=keepdim, flatten=flatten, dtype=_index_dtype(dtype))


def argmax(x: Tensor, axis: Any = None, keepdim: bool = False, dtype: Any = "int64", name: str | None = None) -> Tensor:
    """The first position of the greatest value, along an axis or in the flattened `x`.

    >>> x = paddle.to_tensor([[1, 9], [7, 3]])
    >>> paddle.argmax(x, axis=1).tolist(), paddle.argmax(x).item()
    ([1, 0], 1)
    """
    return _position("argmax", x, axis, keepdim, dtype)


def argmin(x: Tensor, axis: Any = None, keepdim: bool = False, dtype: Any = "int64", name: str | None = None) -> Tensor:
    """The first position of the least value, along an axis or in all of `x`."""
    return _position("argmin", x, axis, keepdim, dtype)


def sort(x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False, name: str | None = None) -> Tensor:
    """The values in order along an axis, with NaN as the greatest. It is always stable.

    >>> paddle.sort(paddle.to_tensor([3, 1, 2]), descending=True).tolist()
    [3, 2, 1]
    """
    return call("argsort", x, axis=axis, descending=descending)[0]


def argsort(
    x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False, name: str | None = None
) -> Tensor:
    """The int64 positions that `sort` takes its values from, in `x`'s shape. It is always stable.

    >>> paddle.argsort(paddle.to_tensor([30, 10, 20])).tolist()
    [1, 2, 0]
    """
    return call("argsort", x, axis=axis, descending=descending)[1]


def msort(input: Tensor) -> Tensor:
    """`sort` along the first axis."""
    return sort(input, 0)


def topk(
    x: Tensor, k: Any, axis: int | None = None, largest: bool = True, sorted: bool = True, name: str | None = None
) -> TopK:
    """The `k` greatest or least values along an axis, by default the last, and their positions. Always sorted.

    >>> values, indices = paddle.topk(paddle.to_tensor([1, 9, 5]), 2)
    >>> values.tolist(), indices.tolist()
    ([9, 5], [1, 2])
    """
    return TopK(*call("topk", x, k=k, axis=-1 if axis is None else axis, largest=largest))


def kthvalue(
    x: Tensor, k: int, axis: int | None = None, keepdim: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The `k`th least value along an axis, counting from 1, and its position."""
    return call("kthvalue", x, k=k, axis=axis_of(x, -1 if axis is None else axis), keepdim=keepdim)


def mode(x: Tensor, axis: int = -1, keepdim: bool = False, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The commonest value along an axis, and its last position."""
    return call("mode", x, axis=axis, keepdim=keepdim)


def searchsorted(
    sorted_sequence: Tensor,
    values: Tensor,
    out_int32: bool = False,
    right: bool = False,
    name: str | None = None,
    *,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value would go in the last axis: before equal ones, or after them if `right`."""
    if side not in (None, "left", "right"):
        raise InvalidArgument(f"side must be 'left' or 'right', got {side!r}")
    if sorter is not None:
        sorted_sequence = call("take_along_axis", sorted_sequence, sorter, axis=-1)
    return call("searchsorted", sorted_sequence, values, out_int32=out_int32, right=right or side == "right")


def bucketize(
    x: Tensor, sorted_sequence: Tensor, out_int32: bool = False, right: bool = False, name: str | None = None
) -> Tensor:
    """`searchsorted` in one vector of boundaries."""
    if sorted_sequence.ndim != 1:
        raise InvalidArgument(f"sorted_sequence must be a vector, got shape {list(sorted_sequence._shape)}")
    return searchsorted(sorted_sequence, x, out_int32, right)


def where(condition: Tensor, x: Any = None, y: Any = None, name: str | None = None) -> Any:
    """`x` where the condition holds and `y` elsewhere. With neither, `nonzero(condition, as_tuple=True)`.

    The condition must be bool. All three broadcast, and `x` and `y` may be numbers.

    >>> x = paddle.to_tensor([-1, 2])
    >>> paddle.where(x > 0, x, 0).tolist()
    [0, 2]
    """
    if x is None and y is None:
        return nonzero(condition, as_tuple=True)
    if x is None or y is None:
        raise InvalidArgument("where takes both x and y, or neither")
    if condition._dtype.kind != "b":
        raise InvalidArgument(f"the condition must be bool, got {condition._dtype}")
    return call("where", condition, *promote(x, y))


def where_(condition: Tensor, x: Any = None, y: Any = None, name: str | None = None) -> Tensor:
    """`where`, written into `x`."""
    if not isinstance(x, Tensor) or (result := where(condition, x, y))._shape != x._shape:
        raise InvalidArgument("where_ needs x to be a Tensor with the shape of the result")
    return assign_in_place(x, result)


def nonzero(x: Tensor, as_tuple: bool = False) -> Any:
    """The positions of the elements that are not zero, as [n, rank], or as a vector for each axis.

    >>> paddle.nonzero(paddle.to_tensor([[0, 5], [7, 0]])).tolist()
    [[0, 1], [1, 0]]
    """
    return tuple(coordinates(x)) if as_tuple else nonzero_places(x)


def argwhere(input: Tensor) -> Tensor:
    """Another name for `nonzero`."""
    return nonzero(input)


def masked_select(x: Tensor, mask: Tensor, name: str | None = None) -> Tensor:
    """A vector of the elements where `mask` holds. The two broadcast.

    >>> x = paddle.to_tensor([[1, 5], [7, 2]])
    >>> paddle.masked_select(x, x > 2).tolist()
    [5, 7]
    """
    if mask._dtype.kind != "b":
        raise InvalidArgument(f"the mask must be bool, got {mask._dtype}")
    if x._shape != mask._shape:
        x, flags = call("broadcast_tensors", [x, cast(mask, x._dtype)])  # Paddle's op wants one dtype.
        mask = cast(flags, mask._dtype)
    if bounded.applies(x, mask) and mask.ndim:
        return masked(x, mask)
    # The op `masked_select` runs on the host, and has no gradient.
    return call("gather_nd", call("reshape", x, shape=[-1]), call("nonzero", call("reshape", mask, shape=[-1])))


def _groups(op: str, x: Tensor, axis: Any, dtype: Any, wanted: dict[str, bool], **attributes: Any) -> Any:
    axes = [] if axis is None else [axis_of(x, axis)]
    values, *extras = call(op, x, axis=axes, dtype=_index_dtype(dtype), **wanted, **attributes)
    return (values, *itertools.compress(extras, wanted.values())) if any(wanted.values()) else values


def unique(
    x: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: Any = "int64",
    sorted: bool = True,
    name: str | None = None,
) -> Any:
    """The different values or slices, always sorted; if asked, their first positions, the inverse and the counts.

    >>> values, counts = paddle.unique(paddle.to_tensor([3, 1, 3]), return_counts=True)
    >>> values.tolist(), counts.tolist()
    ([1, 3], [1, 2])
    """
    wanted = {"return_index": return_index, "return_inverse": return_inverse, "return_counts": return_counts}
    return _groups("unique", x, axis, dtype, wanted, is_sorted=True)


def unique_consecutive(
    x: Tensor,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: Any = "int64",
    name: str | None = None,
) -> Any:
    """The first of each run of equal values or slices; if asked, each element's run and the runs' lengths."""
    wanted = {"return_inverse": return_inverse, "return_counts": return_counts}
    return _groups("unique_consecutive", x, axis, dtype, wanted)
