"""Ops that lay out positions: even steps, grids, boxes, diagonals and ranges of columns."""

from __future__ import annotations

import math

import jax.numpy as jnp
import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax.ops.creation import full, full_like, progression
from paddlejax.ops.declaration import Array, Arrays, DType, IntArray, Known, Long, Namespace, Scalar
from paddlejax.ops.diagonals import _check_matrices
from paddlejax.ops.manipulation import flip, unstack
from paddlejax.ops.registry import IndexRange, kernel
from paddlejax.ops.sampling import channel_shuffle
from paddlejax.ops.scattering import _combine


def _evenly(start: Array, stop: Array, number: Known, dtype: DType, xp: Namespace) -> Array:
    """Each half counts from its own end, so both ends are exact."""
    start, stop = (each.reshape(()).astype(dtype).astype(float) for each in (start, stop))
    if (count := number.item()) < 0:
        raise ValueError(f"the number of values cannot be negative, got {count}")
    places, step = xp.arange(count), (stop - start) / max(count - 1, 1)
    return xp.where(places < max(count // 2, 1), start + step * places, stop - step * (count - 1 - places))


@kernel(no_grad=True)
def linspace(start: Array, stop: Array, number: Known, *, dtype: DType = np.float32, xp: Namespace = jnp) -> Array:
    return _evenly(start, stop, number, dtype, xp).astype(dtype)


@kernel(no_grad=True)
def logspace(
    start: Array, stop: Array, num: Known, base: Array, *, dtype: DType = np.float32, xp: Namespace = jnp
) -> Array:
    return (base.reshape(()).astype(dtype).astype(float) ** _evenly(start, stop, num, dtype, xp)).astype(dtype)


@kernel
def range_v2(start: Known, end: Known, step: Known, *, dtype: DType = np.float32, xp: Namespace = jnp) -> Array:
    """`arange` with the end included."""
    count = int((end.item() - start.item()) / step.item()) + 1
    return progression(start.item(), step.item(), count, dtype, xp)


@kernel
def meshgrid(inputs: Arrays, *, xp: Namespace = jnp) -> Arrays:
    return list(xp.meshgrid(*[each.reshape(-1) for each in inputs], indexing="ij"))


@kernel
def tril_indices(*, rows: int, cols: int, offset: int = 0, dtype: DType = np.int64, xp: Namespace = jnp) -> Array:
    return xp.asarray(np.array(np.tril_indices(rows, offset, cols), dtype))


@kernel
def triu_indices(*, row: int, col: int, offset: int = 0, dtype: DType = np.int64, xp: Namespace = jnp) -> Array:
    return xp.asarray(np.array(np.triu_indices(row, offset, col), dtype))


@kernel
def empty(*, shape: IntArray, dtype: DType = np.float32, xp: Namespace = jnp) -> Array:
    return full(shape=shape, value=0, dtype=dtype, xp=xp)


@kernel(no_grad=True)
def empty_like(x: Array, *, dtype: DType = None, xp: Namespace = jnp) -> Array:
    return full_like(x, dtype=dtype, xp=xp)


@kernel
def is_empty(x: Array, *, xp: Namespace = jnp) -> Array:
    return xp.asarray(x.size == 0)


@kernel
def fill(x: Array, *, value: Scalar = 0.0, xp: Namespace = jnp) -> Array:
    return full_like(x, value=value, xp=xp)


@kernel
def masked_fill(x: Array, mask: Array, value: Array, *, xp: Namespace = jnp) -> Array:
    return xp.where(mask, value.astype(x.dtype), x)


@kernel(check=_check_matrices)
def fill_diagonal(x: Array, *, value: float = 0.0, offset: int = 0, wrap: bool = False, xp: Namespace = jnp) -> Array:
    width, stride = x.shape[1], sum(math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim))
    main = np.arange(0, x.size if wrap else min(x.size, width**2), stride)
    places = main[(main % width + offset >= 0) & (main % width + offset < width)] + offset
    return _combine(x.reshape(-1), places, np.asarray(value).astype(x.dtype), "set", xp).reshape(x.shape)


@kernel(check=_check_matrices, no_grad="y")
def fill_diagonal_tensor(
    x: Array, y: Array, *, offset: Long = 0, dim1: int = 0, dim2: int = 1, xp: Namespace = jnp
) -> Array:
    matrices = xp.moveaxis(x, (dim1, dim2), (-2, -1))
    rows, columns = np.nonzero(np.eye(x.shape[dim1], x.shape[dim2], offset, bool))
    filled = _combine(matrices, (..., rows, columns), y.reshape(*matrices.shape[:-2], len(rows)), "set", xp)
    return xp.moveaxis(filled, (-2, -1), (dim1, dim2))


@kernel
def crop(x: Array, *, shape: IntArray = (), offsets: IntArray = (), xp: Namespace = jnp) -> Array:
    box = []
    for start, size, whole in zip(offsets or [0] * x.ndim, shape or [-1] * x.ndim, x.shape, strict=True):
        end = whole if size == -1 else start + size
        if not 0 <= start <= end <= whole:
            raise ValueError(f"a box of shape {list(shape)} at {list(offsets)} does not fit {list(x.shape)}")
        box.append(slice(start, end))
    return x[(*box, ...)]


def _columns(x: Arrays, start: int, length: int) -> Arrays:
    width = x[0].shape[1]
    if not -width <= start < width or start % width + length > width:
        raise ValueError(f"{length} columns from {start} on do not fit shape {list(x[0].shape)}")
    return [each[:, start:][:, : None if length < 0 else length] for each in x]


@kernel
def partial_concat(x: Arrays, *, start_index: int = 0, length: int = -1, xp: Namespace = jnp) -> Array:
    return xp.concatenate(_columns(x, start_index, length), 1)


@kernel
def partial_sum(x: Arrays, *, start_index: int = 0, length: int = -1, xp: Namespace = jnp) -> Array:
    return xp.stack(_columns(x, start_index, length)).sum(0, dtype=x[0].dtype)


@kernel(indices=lambda inputs, index: IndexRange(index, 0, len(inputs)), index_error=InvalidArgument)
def multiplex(inputs: Arrays, index: Array, *, xp: Namespace = jnp) -> Array:
    return xp.stack(inputs)[index.reshape(-1), xp.arange(index.size)]


@kernel(indices=lambda input, index_num, **_: IndexRange(input, 0, index_num), index_error=InvalidArgument)
def shard_index(
    input: Array, *, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1, xp: Namespace = jnp
) -> Array:
    if not 0 <= shard_id < nshards:
        raise ValueError(f"shard_id must lie in [0, {nshards}), got {shard_id}")
    size = -(-index_num // nshards)
    return xp.where(input // size == shard_id, input % size, ignore_value)


# Other names under which a file may hold an op.


@kernel
def unbind(input: Array, *, axis: int = 0, xp: Namespace = jnp) -> Arrays:
    return unstack(input, axis=axis, xp=xp)


@kernel
def reverse(x: Array, *, axis: IntArray, xp: Namespace = jnp) -> Array:
    return flip(x, axis=axis, xp=xp)


@kernel(elementwise=True)
def memcpy(x: Array, *, dst_place_type: int = 0, xp: Namespace = jnp) -> Array:
    """Where a tensor lies is up to the engine."""
    return x


@kernel
def shuffle_channel(x: Array, *, group: int = 1, xp: Namespace = jnp) -> Array:
    return channel_shuffle(x, groups=group, xp=xp)
