"""Functions that read or write the elements at given positions."""

from __future__ import annotations

import builtins
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._eager.dispatch import call
from paddlejax._eager.tensor import Tensor, from_array
from paddlejax._eager.views import view
from paddlejax.tensor._arguments import axis_of, integers
from paddlejax.tensor._exports import in_place, method, write_out
from paddlejax.tensor._indexing import updated, value_like
from paddlejax.tensor._operands import as_tensor, cast
from paddlejax.tensor._positions import coordinates, picked, places, put

__all__ = [
    "cartesian_prod", "combinations", "crop", "gather", "gather_nd", "index_add", "index_add_", "index_fill",
    "index_fill_", "index_put", "index_put_", "index_sample", "index_select", "masked_fill", "masked_fill_",
    "masked_scatter", "masked_scatter_", "multiplex", "narrow", "put_along_axis", "repeat_interleave", "scatter",
    "scatter_", "scatter_add", "scatter_add_", "scatter_nd", "scatter_nd_add", "scatter_reduce", "select_scatter",
    "shard_index", "slice", "slice_scatter", "strided_slice", "take", "take_along_axis", "take_along_dim",
]  # fmt: skip

# Ranges


def slice(input: Tensor, axes: Sequence[int], starts: Any, ends: Any) -> Tensor:
    """A view from `starts` up to `ends` along `axes`. Bounds may be negative or too large, as in Python's slices.

    >>> paddle.slice(paddle.to_tensor([[1, 2, 3], [4, 5, 6]]), axes=[1], starts=[1], ends=[99]).tolist()
    [[2, 3], [5, 6]]
    """
    return view("slice", input, axes=axes, starts=starts, ends=ends)


def strided_slice(
    x: Tensor, axes: Sequence[int], starts: Any, ends: Any, strides: Any, name: str | None = None
) -> Tensor:
    """`slice` with steps."""
    return view("strided_slice", x, axes=axes, starts=starts, ends=ends, strides=strides)


def _fits(*bounds: Any) -> bool:
    """Whether those of the bounds that are known rise from 0."""
    known = [0, *(each for each in bounds if type(each) is int)]
    return known == sorted(known)


def narrow(input: Tensor, dim: int, start: Any, length: int) -> Tensor:
    """A view of `length` positions from `start` along one axis."""
    size, (start, length) = input._shape[axis_of(input, dim)], integers([start, length])
    if type(start) is int and start < 0:
        start += size
    if not _fits(start, start + length, size):
        raise AssertionError(f"{length} positions from {start} do not fit an axis of size {size}")
    return slice(input, [dim], [start], [start + length])


def crop(x: Tensor, shape: Any = None, offsets: Any = None, name: str | None = None) -> Tensor:
    """A copy of the box of `shape` that starts at `offsets`. A size of -1 reaches the end."""
    starts = [0] * x.ndim if offsets is None else integers(offsets)
    return call("crop", x, shape=[-1] * x.ndim if shape is None else integers(shape), offsets=starts)


def slice_scatter(
    x: Tensor, value: Tensor, axes: Sequence[int], starts: Any, ends: Any, strides: Any, name: str | None = None
) -> Tensor:
    """A copy of `x` with `value` where `strided_slice` reads."""
    return call("set_value_with_tensor", x, value, starts=starts, ends=ends, steps=strides, axes=axes)


def select_scatter(x: Tensor, values: Tensor, axis: int, index: int, name: str | None = None) -> Tensor:
    """A copy of `x` with `values` at one position of an axis."""
    return updated(x, (*[builtins.slice(None)] * axis_of(x, axis), index), values)


# Whole slices along an axis


def _whole(index: Tensor) -> Tensor:
    if not isinstance(index, Tensor) or index._dtype.kind not in "iu":
        raise InvalidArgument(f"the index must be a Tensor of integers, got {getattr(index, 'dtype', type(index))}")
    return index


def _vector(index: Tensor) -> Tensor:
    if _whole(index)._shape[1:] not in ((), (1,)):
        raise InvalidArgument(f"the index must be a vector or a column, got shape {list(index._shape)}")
    return index


def gather(x: Tensor, index: Any, axis: Any = None, name: str | None = None, out: Tensor | None = None) -> Tensor:
    """The slices at `index` along an axis, by default the first. `gather(x, dim, index)` is `take_along_axis`.

    `index` is a vector, whose length replaces the size of that axis. A 0-D one removes the axis.

    >>> paddle.gather(paddle.to_tensor([[1, 2], [3, 4], [5, 6]]), paddle.to_tensor([2, 0])).tolist()
    [[5, 6], [1, 2]]
    """
    if isinstance(index, int) and isinstance(axis, Tensor):
        index, axis = axis, index
    elif axis is None or _whole(index)._shape[1:] in ((), (1,)) or index.ndim != x.ndim:
        return write_out(call("gather", x, _vector(index), axis=0 if axis is None else axis), out)
    return write_out(call("take_along_axis", x, index, axis=axis), out)


def index_select(x: Tensor, index: Tensor, axis: int = 0, name: str | None = None) -> Tensor:
    """The slices at `index`, a vector whose length replaces the size of `axis`.

    >>> paddle.index_select(paddle.to_tensor([[1, 2, 3], [4, 5, 6]]), paddle.to_tensor([2, 0]), axis=1).tolist()
    [[3, 1], [6, 4]]
    """
    return call("index_select", x, _vector(index), axis=axis)


def scatter(
    x: Tensor, index: Any, updates: Any, overwrite: Any = True, name: Any = None, out: Tensor | None = None
) -> Tensor:
    """A copy of `x` whose rows at `index` are `updates`; without `overwrite`, the sum of those for that row.

    `scatter(x, dim, index, src, reduce)` is `put_along_axis`.

    >>> x, index = paddle.to_tensor([9, 9, 9]), paddle.to_tensor([0, 0, 2])
    >>> paddle.scatter(x, index, paddle.to_tensor([1, 2, 5]), overwrite=False).tolist()
    [3, 9, 5]
    """
    if isinstance(index, int):
        return write_out(put_along_axis(x, updates, overwrite, index, name or "assign", broadcast=False), out)
    return write_out(call("scatter", x, index, updates, overwrite=overwrite), out)


def index_add(x: Tensor, index: Tensor, axis: Any, value: Tensor, alpha: Any = 1, name: str | None = None) -> Tensor:
    """A copy of `x` with `alpha * value` added to the slices at `index`, which may repeat."""
    index, axis = (axis, index) if isinstance(index, int) else (index, axis)  # PyTorch's order.
    axis = axis_of(x, axis)
    if index.ndim != 1 or value._lazy.type != ((*x._shape[:axis], index.size, *x._shape[axis + 1 :]), x._dtype):
        raise InvalidArgument(
            f"value must be like x, with one slice for each of a vector of indices; got {value.shape}"
        )
    return call("index_add", x, index, value if alpha == 1 else cast(value * alpha, x._dtype), axis=axis)


def index_fill(x: Tensor, index: Tensor, axis: int, value: Any, name: str | None = None) -> Tensor:
    """A copy of `x` with one value in the slices at `index`."""
    return put(x, [axis_of(x, axis)], [_vector(index)], value_like(value, x))


def repeat_interleave(
    x: Tensor, repeats: Any, axis: int | None = None, name: str | None = None, *, output_size: int | None = None
) -> Tensor:
    """Each slice along an axis, or each element, repeated in place: `repeats` times, or by a count for each.

    >>> paddle.repeat_interleave(paddle.to_tensor([1, 2]), 2).tolist()
    [1, 1, 2, 2]
    """
    x, axis = (call("reshape", x, shape=[-1]), 0) if axis is None else (x, axis_of(x, axis))
    if isinstance(repeats, (int, np.integer)):
        result = call("repeat_interleave", x, repeats=repeats, axis=axis)
    else:  # The op runs on the host and has no gradient, so it repeats the positions.
        counts = call("reshape", _whole(as_tensor(repeats)), shape=[-1])
        positions = call("repeat_interleave_with_tensor_index", places(x, axis), counts, axis=0)
        result = call("index_select", x, positions, axis=axis)
    if output_size not in (None, -1) and output_size != result._shape[axis]:
        raise InvalidArgument(f"output_size is {output_size}, but the repeats add up to {result._shape[axis]}")
    return result


def multiplex(inputs: Sequence[Tensor], index: Tensor, name: str | None = None) -> Tensor:
    """Row `i` of `inputs[index[i]]`, for each `i`."""
    return call("multiplex", list(inputs), index)


# One element for each index


def _across(arr: Tensor, indices: Tensor, axis: int) -> Tensor:
    """`indices`, broadcast to `arr` in the other axes."""
    if arr.ndim != indices.ndim:
        raise InvalidArgument(f"arr and indices must have one rank, got {list(arr._shape)} and {list(indices._shape)}")
    shape = tuple(
        [
            size if own == 1 and n != axis and size != 0 else own
            for n, (own, size) in enumerate(zip(indices._shape, arr._shape))
        ]
    )
    return indices if shape == indices._shape else call("expand", indices, shape=shape)


def take_along_axis(arr: Tensor, indices: Tensor, axis: int, broadcast: bool = True) -> Tensor:
    """For each index, the element at that position along `axis` and at the index's own along the others.

    `indices` has the rank of `arr`. The result has its shape, after any `broadcast` in the other axes.

    >>> paddle.take_along_axis(paddle.to_tensor([[1, 2], [3, 4]]), paddle.to_tensor([[1], [0]]), axis=1).tolist()
    [[2], [3]]
    """
    axis = axis_of(arr, axis)
    if broadcast:
        indices = _across(arr, indices, axis)
        shape = tuple([size if n == axis else indices._shape[n] for n, size in enumerate(arr._shape)])
        arr = arr if shape == arr._shape else call("expand", arr, shape=shape)
    return call("take_along_axis", arr, indices, axis=axis)


def put_along_axis(
    arr: Tensor,
    indices: Tensor,
    values: Any,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Tensor:
    """A copy of `arr` with `values` where `take_along_axis` reads: by assign, add, mul, mean, amax or amin.

    Without `include_self`, the old value takes no part in a reduction.

    >>> paddle.put_along_axis(paddle.zeros([2, 2], "int64"), paddle.to_tensor([[1], [0]]), 7, axis=1).tolist()
    [[0, 7], [7, 0]]
    """
    axis, values = axis_of(arr, axis), value_like(values, arr)
    if broadcast:
        indices = _across(arr, indices, axis)
        values = call("expand", values, shape=indices._shape) if values.ndim else values
    return call("put_along_axis", arr, indices, values, axis=axis, reduce=reduce, include_self=include_self)


def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`put_along_axis` without broadcasting, by sum, prod, mean, amax or amin."""
    return put_along_axis(
        input, index, src, dim, {"sum": "add", "prod": "mul"}.get(reduce, reduce), include_self, False
    )


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`scatter_reduce` by sum."""
    return scatter_reduce(input, dim, index, src, "sum")


def index_sample(x: Tensor, index: Tensor) -> Tensor:
    """From each row of `x` [n, m], the elements at that row of `index` [n, k]. The result is [n, k].

    >>> paddle.index_sample(paddle.to_tensor([[1, 2], [3, 4]]), paddle.to_tensor([[1], [0]])).tolist()
    [[2], [3]]
    """
    return call("index_sample", x, index)


def take(x: Tensor, index: Tensor, mode: str = "raise", name: str | None = None) -> Tensor:
    """The elements at positions in the flattened `x`. One out of range can `raise`, `wrap` or `clip`."""
    if mode not in ("raise", "wrap", "clip"):
        raise InvalidArgument(f"mode must be raise, wrap or clip; got {mode!r}")
    if not isinstance(index, Tensor) or index._dtype.kind != "i":
        raise InvalidType(f"the index must be a Tensor of integers, got {getattr(index, 'dtype', type(index))}")
    index = index % x.size if mode == "wrap" else index.clip(0, x.size - 1) if mode == "clip" else index
    flat = call("index_select", call("reshape", x, shape=[-1]), call("reshape", index, shape=[-1]), axis=0)
    return call("reshape", flat, shape=index._shape)


def gather_nd(x: Tensor, index: Tensor, name: str | None = None) -> Tensor:
    """The elements or slices whose leading coordinates lie along the last axis of `index`.

    With k coordinates, the result's shape is `index.shape[:-1] + x.shape[k:]`.

    >>> paddle.gather_nd(paddle.to_tensor([[1, 2], [3, 4]]), paddle.to_tensor([[0, 1], [1, 0]])).tolist()
    [2, 3]
    """
    return call("gather_nd", x, _whole(index))


def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor, name: str | None = None) -> Tensor:
    """A copy of `x` with `updates` added where `gather_nd` reads.

    `updates` has the shape that `gather_nd(x, index)` gives, and repeated positions add up.

    >>> paddle.scatter_nd_add(paddle.to_tensor([0, 0]), paddle.to_tensor([[1], [1]]), paddle.to_tensor([2, 3])).tolist()
    [0, 5]
    """
    return call("scatter_nd_add", x, index, updates)


def scatter_nd(index: Tensor, updates: Tensor, shape: Any, name: str | None = None) -> Tensor:
    """`scatter_nd_add` onto zeros."""
    return scatter_nd_add(call("full", shape=shape, value=0, dtype=updates._dtype), index, updates)


def index_put(
    x: Tensor, indices: Sequence[Tensor], value: Tensor, accumulate: bool = False, name: str | None = None
) -> Tensor:
    """A copy of `x` after `x[indices] = value`, or with `value` added there."""
    if not accumulate:
        return updated(x, tuple(indices), value)
    arrays = [each for index in indices for each in (coordinates(index) if index._dtype.kind == "b" else [index])]
    return put(x, range(len(arrays)), arrays, value_like(value, x), accumulate=True)


def masked_fill(x: Tensor, mask: Tensor, value: Any, name: str | None = None) -> Tensor:
    """A copy of `x` with `value` where `mask` holds. The two broadcast.

    >>> paddle.to_tensor([1, 2]).masked_fill(paddle.to_tensor([True, False]), 0).tolist()
    [0, 2]
    """
    return call("where", cast(mask, np.dtype(bool)), value_like(value, x), x)


def masked_scatter(x: Tensor, mask: Tensor, value: Tensor, name: str | None = None) -> Tensor:
    """A copy of `x` with the first elements of `value`, in order, where `mask` holds."""
    if mask._dtype.kind != "b" or value._dtype != x._dtype:
        raise AssertionError(f"expected a bool mask and {x._dtype} values, got {mask._dtype} and {value._dtype}")
    if not x.ndim:
        return masked_scatter(x[None], mask, value)[0]
    positions = coordinates(call("expand", mask, shape=x._shape))
    if isinstance(count := positions[0]._shape[0], int) and isinstance(value.size, int) and count > value.size:
        raise AssertionError(f"the mask selects {count} elements, but value has {value.size}")
    return put(x, range(x.ndim), positions, index_select(call("reshape", value, shape=[-1]), places(positions[0], 0)))


def combinations(x: Tensor, r: int = 2, with_replacement: bool = False, name: str | None = None) -> Tensor:
    """Each choice of `r` elements of a vector, as a row."""
    if x.ndim != 1:
        raise InvalidType(f"x must be a vector, got shape {list(x._shape)}")
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    positions = np.array(list(choose(range(x.size), r)), np.int64).reshape((-1, r) if r else 0)
    return picked(x, [0], [from_array(positions)])


def cartesian_prod(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """Each choice of one element from each vector, as a row."""
    grid = np.indices([each.size for each in x]).reshape(len(x), -1)
    return x[0] if len(x) == 1 else call("stack", list(map(index_select, x, map(from_array, grid))), axis=1)


def shard_index(input: Tensor, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1) -> Tensor:
    """Ids counted from the start of one of `nshards` equal ranges, with `ignore_value` for those in the others."""
    return call(
        "shard_index", input, index_num=index_num, nshards=nshards, shard_id=shard_id, ignore_value=ignore_value
    )


take_along_dim = take_along_axis
_WITH_TWINS: list[Any] = [index_add, index_fill, index_put, masked_fill, masked_scatter, scatter, scatter_add]
index_add_, index_fill_, index_put_, masked_fill_, masked_scatter_, scatter_, scatter_add_ = (
    in_place(each) for each in _WITH_TWINS
)
method(in_place(put_along_axis))
