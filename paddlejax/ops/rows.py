"""Some rows of a table, by their ids. An id that is the table's height marks an unused place, so no shape varies."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np

from paddlejax.ops.declaration import Array, Namespace
from paddlejax.ops.registry import kernel


@kernel
def _merge_rows(ids: Array, values: Array, *, height: int) -> tuple[Array, Array]:
    """Each id once, in order, with the sum of its rows. The places that are left over come last, and hold zeros."""
    order = jnp.argsort(ids)
    ids = ids[order]
    places = jnp.cumsum(ids != jnp.concatenate([ids[:1], ids])[:-1])
    return jnp.full_like(ids, height).at[places].min(ids), jnp.zeros_like(values).at[places].add(values[order])


@kernel
def _spread_rows(ids: Array, values: Array, *, height: int) -> tuple[Array, Array]:
    """The same, with a place for each row of the table."""
    every = jnp.full(height, height, ids.dtype).at[ids].min(ids, mode="drop")
    return every, jnp.zeros((height, values.shape[1]), values.dtype).at[ids].add(values, mode="drop")


@kernel
def _take_rows(table: Array, ids: Array, *, xp: Namespace = jnp) -> Array:
    return xp.take(table, ids, 0, mode="clip")


@kernel
def _put_rows(table: Array, ids: Array, values: Array, *, xp: Namespace = jnp) -> Array:
    """No id repeats. Compiled, it writes into the table's own buffer if that is donated."""
    if xp is not np:
        return jnp.asarray(table).at[ids].set(values, mode="drop")
    table, is_used = table.copy(), ids < len(table)
    table[ids[is_used]] = values[is_used]
    return table


@kernel
def _rows_in_use(ids: Array, values: Array, *, xp: Namespace = jnp) -> Array:
    """The ids of spread rows, with those of any other row that is not zero."""
    return xp.where(xp.any(values != 0, 1), xp.arange(len(ids), dtype=ids.dtype), ids)
