"""Attention in memory that is linear in the length.

A long sequence goes a block of queries at a time, and the gradient computes each block's weights again. A block sees
all the keys, so each row's softmax is the very one that the plain form gives.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from paddlejax.ops.declaration import Array, Namespace
from paddlejax.ops.dense import _attention_weights
from paddlejax.ops.random import _mix
from paddlejax.ops.registry import kernel

_QUERIES_IN_A_BLOCK = 128
_MOST_PLAIN_SCORES = 1024 * 1024  # For one head.


def _check_attention(query: Array, value: Array | None, mask: Array | None, **_: object) -> None:
    if value is not None and query.dtype != value.dtype:
        raise ValueError(f"the query is {query.dtype} but the value is {value.dtype}")
    if mask is not None and mask.ndim > 1 and mask.shape[-2] not in (1, query.shape[2]):
        raise ValueError(f"a mask of shape {list(mask.shape)} does not suit {query.shape[2]} queries")


@kernel(check=_check_attention)
def _attention(
    query: Array,
    key: Array,
    value: Array | None,
    mask: Array | None = None,
    first: Array | None = None,
    last: Array | None = None,
    key0: Array | None = None,
    key1: Array | None = None,
    *,
    scale: float,
    causal: bool = False,
    p: float = 0.0,
    is_test: bool = True,
    blocked: bool = False,
    xp: Namespace = jnp,
) -> Array:
    """On [batch, heads, length, width]. Without a `value`, the result is the weights.

    `mask` is added to the scores or, as bools, says which keys a query sees. `first` and `last` are columns that
    bound those keys, and `causal` ends them at the query's own position. Dropout takes `p` and the random key.
    A long sequence is always `blocked`; saying so keeps it that way once its length has become a symbol.
    """
    dtype, queries, keys = query.dtype, query.shape[2], key.shape[2]

    def block(start: Array, count: int, key: Array, value: Array | None) -> Array:
        def own(x: Array) -> Array:
            if count == queries or x.ndim < 2 or x.shape[-2] == 1:
                return x
            if not isinstance(x.shape[-2], int):  # The last block repeats the last row.
                return jnp.take(x, start + jnp.arange(count), -2, mode="clip")
            return x[..., start : start + count, :] if xp is np else lax.dynamic_slice_in_dim(x, start, count, -2)

        rows, columns = start + xp.arange(count, dtype=np.int32)[:, None], xp.arange(keys, dtype=np.int32)
        added, seen = None if mask is None else own(mask), [columns <= rows] if causal else []
        if added is not None and added.dtype == np.bool_:
            added, seen = None, [*seen, added]
        if first is not None and last is not None:
            seen += [columns >= own(first), columns <= own(last)]
        for each in seen:
            added = xp.where(each, np.float32(0) if added is None else added, np.float32(-np.inf))
        weights = _attention_weights(own(query), key.astype(dtype, copy=False), added, scale=scale, xp=xp)
        if p and not is_test:
            weights = _dropped(weights, rows, columns, key0, key1, p, xp)
        return weights if value is None else weights @ value.astype(dtype, copy=False)

    if value is None or not (blocked or is_long(queries, keys)):
        return block(0, queries, key, value)
    size = _QUERIES_IN_A_BLOCK
    if xp is np:
        return np.concatenate([block(n, min(size, queries - n), key, value) for n in range(0, queries, size)], 2)
    # The blocks' gradients are summed in the dtype of what the loop reads.
    key, value = (each.astype(jnp.promote_types(dtype, np.float32)) for each in (key, value))
    end = queries - queries % size if isinstance(queries, int) else (queries + size - 1) // size * size
    recomputed = jax.checkpoint(lambda start: block(start, size, key, value), prevent_cse=False)
    blocks = jnp.moveaxis(lax.map(recomputed, jnp.arange(end // size, dtype=np.int32) * size), 0, 2)
    result = blocks.reshape(*blocks.shape[:2], end, blocks.shape[4])
    if not isinstance(queries, int):
        return jnp.take(result, jnp.arange(queries), 2, mode="clip")
    return result if end == queries else jnp.concatenate([result, block(end, queries - end, key, value)], 2)


def is_long(queries: object, keys: object) -> bool:
    """A symbolic size is not."""
    if not isinstance(queries, int) or not isinstance(keys, int):
        return False
    return queries > _QUERIES_IN_A_BLOCK and queries * keys > _MOST_PLAIN_SCORES


def _dropped(weights: Array, rows: Array, columns: Array, key0: Array, key1: Array, p: float, xp: Namespace) -> Array:
    """Each choice is a hash of the weight's coordinates, so neither blocks nor padding change it."""
    words, (batch, heads) = key0, weights.shape[:2]
    for places in xp.arange(batch)[:, None, None, None], xp.arange(heads)[:, None, None], rows, columns:
        words = _mix(_mix(places.astype(np.uint32) ^ words) + key1)
    keep = words >> 8 >= round(p * 2**24)
    return xp.where(keep, weights * (1 / (1 - p) if p < 1 else 1), xp.zeros((), weights.dtype))
