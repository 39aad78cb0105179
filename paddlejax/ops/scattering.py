"""Reading and writing elements at positions that tensors give."""

from __future__ import annotations

import builtins
from typing import Any

import jax.numpy as jnp
import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax.ops.axes import resolve_axis
from paddlejax.ops.declaration import Array, Arrays, Namespace
from paddlejax.ops.registry import IndexRange, kernel

_UFUNCS = {"add": np.add, "max": np.maximum, "min": np.minimum, "multiply": np.multiply}


def _combine(x: Array, index: Any, values: Array, how: str, xp: Namespace) -> Array:
    """`x.at[index].HOW(values)`, in either array module."""
    if xp is not np:
        return getattr(jnp.asarray(x).at[index], how)(values)
    x = x.copy()
    if how == "set":
        x[index] = values
    else:
        _UFUNCS[how].at(x, index, values)
    return x


def _check_integers(*indices: Array) -> None:
    for index in indices:
        if index.dtype.kind not in "iu":
            raise ValueError(f"an index must hold integers, got {index.dtype}")


def _check_index_put(x: Array, indices: Arrays, **_: object) -> None:
    if not any(index.dtype.kind == "b" for index in indices):
        _check_integers(*indices)
    elif len(indices) > 1:
        raise NotImplementedError("a mask beside other indices")
    elif indices[0].shape != x.shape[: indices[0].ndim]:
        raise ValueError(f"a mask of shape {list(indices[0].shape)} does not fit {list(x.shape)}")
    if not 0 < len(indices) <= x.ndim:
        raise ValueError(f"{len(indices)} indices do not suit a tensor of shape {list(x.shape)}")


def _arrays_range(x: Array, indices: Arrays, **_: object) -> IndexRange | None:
    if indices[0].dtype.kind == "b":
        return None
    xp = indices[0].__array_namespace__()
    if len(indices) == 1:
        return IndexRange(indices[0], -x.shape[0], x.shape[0])
    sizes = xp.concatenate([xp.full(index.size, size) for index, size in zip(indices, x.shape)])
    return IndexRange(xp.concatenate([index.reshape(-1) for index in indices]), -sizes, sizes)


@kernel(check=_check_index_put, indices=_arrays_range)
def index_put(x: Array, indices: Arrays, value: Array, *, accumulate: bool = False, xp: Namespace = jnp) -> Array:
    if (mask := indices[0]).dtype.kind != "b":
        return _combine(x, tuple(indices), value, "add" if accumulate else "set", xp)
    if value.ndim > x.ndim - mask.ndim:  # It has a row for each true element, or one for all.
        if not value.shape[0]:
            return x
        value = xp.take(value, xp.cumsum(mask.reshape(-1)).reshape(mask.shape) - 1, 0, mode="clip")
    return xp.where(mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim)), x + value if accumulate else value, x)


def _index_add_range(x: Array, index: Array, axis: int, **_: object) -> IndexRange:
    return IndexRange(index, -x.shape[axis], x.shape[axis])


@kernel(check=lambda index, **_: _check_integers(index), indices=_index_add_range)
def index_add(x: Array, index: Array, add_value: Array, *, axis: int = 0, xp: Namespace = jnp) -> Array:
    return _combine(x, (*[builtins.slice(None)] * resolve_axis(axis, x.ndim), index), add_value, "add", xp)


def _check_scatter(x: Array, index: Array, updates: Array, **_: object) -> None:
    _check_integers(index)
    rows = updates.shape if index.ndim else (1, *updates.shape[updates.ndim == x.ndim :])
    if index.shape[1:] not in ((), (1,)) or not rows or rows[1:] != x.shape[1:] or rows[0] < index.size:
        shapes = f"{list(x.shape)}, {list(index.shape)} and {list(updates.shape)}"
        raise ValueError(f"expected a vector of indices with a row of updates for each, got shapes {shapes}")
    if updates.dtype != x.dtype:
        raise ValueError(f"updates must be {x.dtype} as x is, got {updates.dtype}")


@kernel(check=_check_scatter, indices=lambda x, index, **_: IndexRange(index, -x.shape[0], x.shape[0]))
def scatter(x: Array, index: Array, updates: Array, *, overwrite: bool = True, xp: Namespace = jnp) -> Array:
    rows, index = (updates if index.ndim else updates.reshape(1, *x.shape[1:]))[: index.size], index.reshape(-1)
    if overwrite:
        return _combine(x, index, rows, "set", xp)
    return _combine(_combine(x, index, xp.zeros((), x.dtype), "set", xp), index, rows, "add", xp)


def _check_scatter_nd(x: Array, index: Array, updates: Array) -> None:
    _check_integers(index)
    if not index.ndim or index.shape[-1] > x.ndim or updates.shape != index.shape[:-1] + x.shape[index.shape[-1] :]:
        raise ValueError(f"index {list(index.shape)} and updates {list(updates.shape)} do not suit {list(x.shape)}")
    if updates.dtype != x.dtype:
        raise ValueError(f"updates must be {x.dtype} as x is, got {updates.dtype}")


def _nd_range(x: Array, index: Array, **_: object) -> IndexRange:
    sizes = index.__array_namespace__().asarray(x.shape[: index.shape[-1]], index.dtype)
    return IndexRange(index, -sizes, sizes)


@kernel(check=_check_scatter_nd, indices=_nd_range)
def scatter_nd_add(x: Array, index: Array, updates: Array, *, xp: Namespace = jnp) -> Array:
    if not index.shape[-1]:
        return x + updates.reshape(-1, *x.shape).sum(0, dtype=x.dtype)
    return _combine(x, tuple(index[..., column] for column in range(index.shape[-1])), updates, "add", xp)


def _check_along(arr: Array, indices: Array, *, axis: int, **_: object) -> None:
    _check_integers(indices)
    along = resolve_axis(axis, arr.ndim)
    if arr.ndim != indices.ndim or any(n != along and indices.shape[n] > arr.shape[n] for n in range(arr.ndim)):
        raise ValueError(f"indices of shape {list(indices.shape)} do not fit {list(arr.shape)} along axis {axis}")


def _along_range(arr: Array, indices: Array, axis: int, **_: object) -> IndexRange:
    return IndexRange(indices, -arr.shape[axis], arr.shape[axis])


def _along(indices: Array, axis: int, xp: Namespace) -> tuple[Array, ...]:
    grid = list(xp.ix_(*map(xp.arange, indices.shape)))
    grid[axis] = indices
    return tuple(grid)


@kernel(check=_check_along, indices=_along_range)
def take_along_axis(arr: Array, indices: Array, *, axis: int, xp: Namespace = jnp) -> Array:
    covered = [builtins.slice(size) for size in indices.shape]
    covered[axis] = builtins.slice(None)
    return xp.take_along_axis(arr[tuple(covered)], indices, axis)


def _multiplied(arr: Array, at: tuple[Array, ...], values: Array) -> Array:
    """JAX derives no gradient for a product scattered to repeated positions, but does for one taken step by step."""
    flat = jnp.ravel_multi_index(jnp.broadcast_arrays(*at), arr.shape, mode="wrap").reshape(-1)
    order = jnp.argsort(flat)
    flat, values = flat[order], values.reshape(-1)[order]
    distance = 1
    while distance < flat.size:  # A running product within each run of equal positions.
        earlier = jnp.where(flat[distance:] == flat[:-distance], values[:-distance], 1)
        values, distance = jnp.concatenate([values[:distance], values[distance:] * earlier]), 2 * distance
    ends = jnp.where(flat == jnp.append(flat[1:], -1), arr.size, flat)
    return arr * jnp.ones(arr.size, arr.dtype).at[ends].set(values, mode="drop").reshape(arr.shape)


_REDUCTIONS = {"assign": "set", "add": "add", "mean": "add", "amax": "max", "amin": "min"}
_REDUCTIONS |= {"mul": "multiply", "multiply": "multiply"}


@kernel(check=_check_along, indices=_along_range)
def put_along_axis(
    arr: Array,
    indices: Array,
    values: Array,
    *,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    xp: Namespace = jnp,
) -> Array:
    if (how := _REDUCTIONS.get(reduce)) is None:
        raise ValueError(f"reduce must be one of {', '.join(_REDUCTIONS)}; got {reduce!r}")
    at = _along(indices, axis, xp)
    values = xp.broadcast_to(values[tuple(map(builtins.slice, indices.shape[: values.ndim]))], indices.shape)
    if not include_self and how in ("max", "min"):
        limits = (-np.inf, np.inf) if arr.dtype.kind in "fV" else (np.iinfo(arr.dtype).min, np.iinfo(arr.dtype).max)
        arr = _combine(arr, at, xp.asarray(limits[how == "min"], arr.dtype), "set", xp)
    elif not include_self and how != "set":
        arr = _combine(arr, at, xp.asarray(how == "multiply", arr.dtype), "set", xp)
    result = _multiplied(arr, at, values) if how == "multiply" and xp is not np else _combine(arr, at, values, how, xp)
    if reduce != "mean":
        return result
    counts = xp.maximum(_combine(xp.full(arr.shape, include_self, arr.dtype), at, 1, "add", xp), 1)
    return result // counts if arr.dtype.kind in "iu" else result / counts


def _check_index_sample(x: Array, index: Array) -> None:
    _check_integers(index)
    if x.ndim != 2 or index.ndim != 2 or x.shape[0] != index.shape[0]:
        raise ValueError(f"expected two matrices with equally many rows, got {list(x.shape)} and {list(index.shape)}")


@kernel(
    check=_check_index_sample, indices=lambda x, index: IndexRange(index, 0, x.shape[1]), index_error=InvalidArgument
)
def index_sample(x: Array, index: Array, *, xp: Namespace = jnp) -> Array:
    return xp.take_along_axis(x, index, 1)
