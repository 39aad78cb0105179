"""Finding positions among sorted or repeated values."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np

from paddlejax.ops.axes import resolve_axis
from paddlejax.ops.declaration import Array, Namespace
from paddlejax.ops.registry import kernel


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
def _mode_position(x: Array, *, axis: int, xp: Namespace = jnp) -> Array:
    """The last position of the commonest value, the least of them in a tie. The axis stays, with size 1."""
    axis = resolve_axis(axis, x.ndim)
    rows = xp.moveaxis(x, axis, -1)
    order = xp.argsort(rows, -1, stable=True)
    ordered, places = xp.take_along_axis(rows, order, -1), xp.arange(rows.shape[-1])
    starts = xp.where(ordered != xp.roll(ordered, 1, -1), places, 0)
    run_lengths = places - xp.maximum.accumulate(starts, axis=rows.ndim - 1)
    return xp.moveaxis(xp.take_along_axis(order, run_lengths.argmax(-1)[..., None], -1), -1, axis).astype(int)
