"""Ops that look at a row's neighbours or its place in its sequence."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np

from paddlejax.ops.declaration import Array, Lod
from paddlejax.ops.registry import kernel
from paddlejax.ops.sequence import innermost_offsets, locate_rows


def _windows(x: Array, offsets: Array, start: int, length: int) -> tuple[Array, Array]:
    """The `length` rows from `start` rows after each, and how far before (-) or after (+) its sequence they lie."""
    owners = locate_rows(x.shape[0], offsets)[0][:, None]
    rows = jnp.arange(x.shape[0])[:, None] + jnp.arange(start, start + length)
    inside = jnp.clip(rows, offsets[owners], offsets[owners + 1] - 1)
    return x[inside], rows - inside


@kernel
def sequence_conv(
    x: Array,
    padding_data: Array | None,
    filter: Array,
    lod: Lod,
    *,
    context_length: int,
    padding_trainable: bool = False,
    context_start: int = 0,
    context_stride: int = 1,
) -> Array:
    if context_stride != 1:
        raise ValueError(f"context_stride must be 1, got {context_stride}")
    if x.ndim != 2 or filter.shape[0] != context_length * x.shape[1]:
        raise ValueError(f"{context_length} rows of {list(x.shape)} do not suit a filter of shape {list(filter.shape)}")
    windows, overhang = _windows(x, innermost_offsets(lod), context_start, context_length)
    padding: Array = 0
    if padding_trainable:
        if padding_data is None:
            raise ValueError("trainable padding needs padding_data")
        padding = jnp.take(padding_data, max(0, -context_start) + overhang - (overhang > 0), 0, mode="clip")
    return jnp.where(overhang[..., None] == 0, windows, padding).reshape(x.shape[0], filter.shape[0]) @ filter


@kernel
def row_conv(x: Array, filter: Array, lod: Lod | None = None) -> Array:
    """Without a LoD, `x` is [batch, steps, width]."""
    if x.ndim != (2 if lod else 3) or filter.shape[1:] != x.shape[-1:]:
        raise ValueError(f"expected sequences or a 3-D batch to suit filter {list(filter.shape)}, got {list(x.shape)}")
    offsets = innermost_offsets(lod) if lod else jnp.arange(x.shape[0] + 1) * x.shape[1]
    windows, overhang = _windows(x.reshape(-1, x.shape[-1]), offsets, 0, filter.shape[0])
    return jnp.where(overhang[..., None] == 0, windows * filter, 0).sum(1).reshape(x.shape)


@kernel
def _sequence_enumerate(x: Array, lod: Lod, *, win_size: int, pad_value: int = 0) -> Array:
    windows, overhang = _windows(x.reshape(x.shape[0]), innermost_offsets(lod), 0, win_size)
    return jnp.where(overhang == 0, windows, pad_value)


@kernel
def sequence_softmax(x: Array, lod: Lod) -> Array:
    offsets, scores = innermost_offsets(lod), x.reshape(x.shape[0])
    owners, count = locate_rows(x.shape[0], offsets)[0], offsets.shape[0] - 1
    weights = jnp.exp(scores - jax.ops.segment_max(scores, owners, count)[owners])
    return (weights / jax.ops.segment_sum(weights, owners, count)[owners]).reshape(x.shape)


@kernel
def add_position_encoding(x: Array, lod: Lod | None = None, *, alpha: float = 1.0, beta: float = 1.0) -> Array:
    if x.ndim != (2 if lod else 3) or x.shape[-1] % 2:
        raise ValueError(f"expected sequences or a 3-D batch, of even width; got shape {list(x.shape)}")
    steps, half = jnp.arange(x.shape[-2]), x.shape[-1] // 2
    if lod:
        offsets = innermost_offsets(lod)
        steps -= offsets[locate_rows(x.shape[0], offsets)[0]]
    angles = steps[:, None] / 1e4 ** (np.linspace(0, 1, half) if half > 1 else np.ones(1))
    return alpha * x + beta * jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], 1).astype(x.dtype)
