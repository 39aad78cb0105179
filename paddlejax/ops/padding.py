"""Ops that extend a tensor at its edges."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jax import lax

from paddlejax.ops.axes import spatial_axes
from paddlejax.ops.declaration import Array, IntArray, Ints, Scalar
from paddlejax.ops.registry import kernel


def _extend(x: Array, edges: Mapping[int, tuple[Any, Any]], mode: str, value: Scalar) -> Array:
    """`x` with elements added before and after the given axes. A negative number removes some."""
    if mode == "constant":
        return lax.pad(x, jnp.asarray(value).astype(x.dtype), [(*edges.get(axis, (0, 0)), 0) for axis in range(x.ndim)])
    if mode not in ("reflect", "replicate", "circular"):
        raise ValueError(f"mode must be constant, reflect, replicate or circular; got {mode!r}")
    for axis, (before, after) in edges.items():
        size = x.shape[axis]
        if mode == "reflect" and isinstance(size, int) and max(before, after) >= size:
            raise ValueError(f"a reflection must be shorter than its axis, {size}; got {before} and {after}")
        if (before, after) != (0, 0):
            places = jnp.arange(before + size + after, dtype="int32") - before
            places = size - 1 - jnp.abs(size - 1 - jnp.abs(places)) if mode == "reflect" else places
            x = jnp.take(x, places % size if mode == "circular" else places, axis, mode="clip")
    return x


def _pairs(x: Array, paddings: Ints, unpadded: int) -> list[tuple[Any, Any]]:
    if len(paddings) != 2 * (x.ndim - unpadded):
        raise ValueError(f"paddings {list(paddings)} do not suit a tensor of shape {list(x.shape)}")
    return list(zip(paddings[::2], paddings[1::2]))


@kernel
def pad(x: Array, *, paddings: Ints, pad_value: Scalar = 0.0) -> Array:
    return _extend(x, dict(enumerate(_pairs(x, paddings, 0))), "constant", pad_value)


@kernel
def pad3d(
    x: Array, *, paddings: IntArray, mode: str = "constant", pad_value: float = 0.0, data_format: str = "NCDHW"
) -> Array:
    return _extend(x, dict(zip(reversed(spatial_axes(x.ndim, data_format)), _pairs(x, paddings, 2))), mode, pad_value)


@kernel
def _pad2d(
    x: Array, *, paddings: IntArray, mode: str = "constant", pad_value: float = 0.0, data_format: str = "NCHW"
) -> Array:
    """Unlike `pad3d`, it lists the outer axis first."""
    edges = dict(zip(spatial_axes(x.ndim, data_format), _pairs(x, paddings, 2)))
    return _extend(x, edges, "replicate" if mode == "edge" else mode, pad_value)
