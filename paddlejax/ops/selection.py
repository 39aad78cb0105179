"""Choosing rows by their data, for the kernels that are `bounded`. JAX pads what it chose, and NumPy need not."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import lax

from paddlejax.ops.declaration import Array, Namespace


def best_first(scores: Array, limit: int) -> Array:
    """The positions of the highest scores; of all of them if `limit` is negative."""
    return np.argsort(-scores, stable=True)[: None if limit < 0 else limit]


def best_of(scores: Array, is_valid: Array, limit: int, xp: Namespace, room: int = 0) -> tuple[Array, Array]:
    """`best_first` among the valid scores of each row, and which of those positions are no padding.

    With `room`, which is at least a row's length, the shape of the result does not depend on that length.
    """
    scores, is_valid = xp.broadcast_arrays(scores, is_valid)
    counts = is_valid.sum(-1)
    width = counts.max(initial=0) if xp is np else room or scores.shape[-1]
    width = width if limit < 0 else min(width, limit)
    order = xp.zeros((*counts.shape, width), np.int32)
    if xp is np:  # Few are valid, so only those are sorted.
        for row in map(tuple, np.argwhere(counts)):
            (valid,) = np.nonzero(is_valid[row])
            order[row][: len(valid)] = valid[best_first(scores[row][valid], limit)]
    else:  # NaN sorts last.
        ranks = jnp.argsort(jnp.where(is_valid, jnp.fmin(-scores, np.inf), np.nan), dtype=np.int32)
        order = jnp.concatenate([ranks, order], -1)[..., :width]
    return order, xp.arange(width) < counts[..., None]


def in_order(order: Array, *arrays: Array, xp: Namespace) -> list[Array]:
    """Each array, with the last axis of `order` rearranged so. Further axes move along."""
    rows = [each[..., None] for each in xp.indices(order.shape[:-1], sparse=True)]
    return [xp.asarray(each)[(*rows, order)] for each in arrays]


def places_of(mask: Array, size: int) -> list[Array]:
    """For each axis, where the mask holds, followed by zeros up to `size`."""
    slots = jnp.where(mask, jnp.cumsum(mask.reshape(-1)).reshape(mask.shape) - 1, size)
    along = [lax.broadcasted_iota(int, mask.shape, axis) for axis in range(mask.ndim)]
    return [jnp.zeros(size, int).at[slots].set(each, mode="drop") for each in along]


def compacted(mask: Array, *arrays: Array, xp: Namespace) -> list[Array]:
    """`array[mask]` of each, padded to the size of the mask."""
    places = mask if xp is np else tuple(places_of(mask, mask.size))
    return [xp.asarray(each)[places] for each in arrays]


def offsets_of(counts: Array, xp: Namespace) -> Array:
    """Where each of the runs with these lengths starts, and where the last ends."""
    return xp.concatenate([xp.zeros(1, int), xp.asarray(counts, int).reshape(-1)]).cumsum()


def lengths_of(*lengths: Array | int, xp: Namespace) -> Array:
    """The last output of a bounded kernel."""
    return xp.stack([xp.asarray(each).astype(np.int32) for each in lengths])
