"""Finding positions among sorted or repeated values."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np

from paddlejax.ops.axes import resolve_axis
from paddlejax.ops.declaration import Array, DType, Ints, Namespace
from paddlejax.ops.registry import kernel
from paddlejax.ops.selection import compacted, lengths_of


def _check_searchsorted(sorted_sequence: Array, values: Array, **_: object) -> None:
    if not sorted_sequence.ndim or (sorted_sequence.ndim > 1 and sorted_sequence.shape[:-1] != values.shape[:-1]):
        raise ValueError(
            f"shapes {list(sorted_sequence.shape)} and {list(values.shape)} may differ in the last axis only"
        )


@kernel(check=_check_searchsorted)
def searchsorted(
    sorted_sequence: Array, values: Array, *, out_int32: bool = False, right: bool = False, xp: Namespace = jnp
) -> Array:
    def search(row: Array, wanted: Array) -> Array:
        return xp.searchsorted(row, wanted, side="right" if right else "left")

    rows = search if sorted_sequence.ndim == 1 else xp.vectorize(search, signature="(n),(m)->(m)")
    return rows(sorted_sequence, values).astype(np.int32 if out_int32 else int)


@kernel
def mode(x: Array, *, axis: int = -1, keepdim: bool = False, xp: Namespace = jnp) -> tuple[Array, Array]:
    """The commonest value, the least of them in a tie, and its last position."""
    axis = resolve_axis(axis, x.ndim)
    if not x.ndim:
        return x, xp.zeros((), int)
    rows = xp.moveaxis(x, axis, -1)
    order = xp.argsort(rows, -1, stable=True)
    ordered, places = xp.take_along_axis(rows, order, -1), xp.arange(rows.shape[-1])
    starts = xp.where(ordered != xp.roll(ordered, 1, -1), places, 0)
    run_lengths = places - xp.maximum.accumulate(starts, axis=rows.ndim - 1)
    last = xp.moveaxis(xp.take_along_axis(order, run_lengths.argmax(-1)[..., None], -1), -1, axis).astype(int)
    values = xp.take_along_axis(x, last, axis)
    return (values, last) if keepdim else (values.squeeze(axis), last.squeeze(axis))


def _as_indices(dtype: DType, *arrays: Array) -> list[Array]:
    return [each.reshape(-1).astype(np.int64 if dtype is None else dtype) for each in arrays]


@kernel(host=True, bounded="_padded_unique", no_grad=True)
def unique(
    x: Array,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Ints = (),
    dtype: DType = None,
    is_sorted: bool = False,
) -> tuple[Array, Array, Array, Array]:
    """The `return_` flags only say which results will be read. Unless `is_sorted`, values stay as they first occur."""
    along = resolve_axis(axis[0], x.ndim) if axis else None
    values, first, inverse, counts = np.unique(x, True, True, True, along, equal_nan=False)
    if not is_sorted:
        order = np.argsort(first)
        values, first, inverse, counts = (
            values.take(order, along),
            first[order],
            order.argsort()[inverse],
            counts[order],
        )
    first, inverse, counts = _as_indices(dtype, first, inverse, counts)
    return values, first, inverse, counts


@kernel(no_grad=True)
def _padded_unique(
    x: Array,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Ints = (),
    dtype: DType = None,
    is_sorted: bool = False,
) -> tuple[Array, Array, Array, Array, Array]:
    if axis or not is_sorted or x.dtype.kind == "c":
        raise NotImplementedError("only the host finds unique slices, complex numbers, or values in their own order")
    x = x.reshape(-1)
    order = jnp.argsort(x)
    starts = (x[order] != x[order[jnp.arange(x.size) - 1]]) | (jnp.arange(x.size) == 0)
    (first,), runs, count = compacted(starts, order, xp=jnp), starts.cumsum() - 1, starts.sum()
    inverse, counts = jnp.zeros_like(runs).at[order].set(runs), jnp.zeros_like(runs).at[runs].add(1)
    values, (first, inverse, counts) = x[first], _as_indices(dtype, first, inverse, counts)
    return values, first, inverse, counts, lengths_of(count, count, x.size, count, xp=jnp)


@kernel(host=True, no_grad=True)
def unique_consecutive(
    x: Array, *, return_inverse: bool = False, return_counts: bool = False, axis: Ints = (), dtype: DType = None
) -> tuple[Array, Array, Array]:
    x, along = (x, resolve_axis(axis[0], x.ndim)) if axis else (x.reshape(-1), 0)
    rows = np.moveaxis(x, along, 0)
    starts = np.ones(len(rows), bool)
    starts[1:] = (rows[1:] != rows[:-1]).any(tuple(range(1, rows.ndim)))
    runs = starts.cumsum() - 1
    return x.compress(starts, along), *_as_indices(dtype, runs, np.bincount(runs))
