"""Maximum and average pooling."""

from __future__ import annotations

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from paddlejax.ops.axes import spatial_axes, window_padding
from paddlejax.ops.declaration import Array, IntArray, Ints
from paddlejax.ops.registry import kernel


def _check_pool(x: Array, *, kernel_size: IntArray, pooling_type: str, **_: object) -> None:
    if x.ndim != len(kernel_size) + 2:
        raise ValueError(f"the input must have {len(kernel_size) + 2} dimensions, got shape {list(x.shape)}")
    if pooling_type not in ("max", "avg"):
        raise ValueError(f"pooling_type must be max or avg, got {pooling_type!r}")


@kernel(check=_check_pool)
def pool2d(
    x: Array,
    *,
    kernel_size: IntArray,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    ceil_mode: bool = False,
    exclusive: bool = True,
    data_format: str = "NCHW",
    pooling_type: str = "max",
    global_pooling: bool = False,
    adaptive: bool = False,
    padding_algorithm: str = "EXPLICIT",
) -> Array:
    axes = spatial_axes(x.ndim, data_format)
    reduce = jnp.max if pooling_type == "max" else jnp.mean
    if global_pooling or (adaptive and set(kernel_size) == {1}):
        return reduce(x, tuple(axes), keepdims=True)
    if adaptive:
        for axis, count in zip(axes, kernel_size):
            x = _pool_into(x, axis, count, reduce)
        return x

    sizes = [x.shape[axis] for axis in axes]
    padding = window_padding(sizes, kernel_size, strides, paddings, padding_algorithm)
    overhang = [_overhang(n + sum(pad) - k, s, ceil_mode) for n, pad, k, s in zip(sizes, padding, kernel_size, strides)]
    reach = [(before, after + more) for (before, after), more in zip(padding, overhang)]
    window, steps, edges = [1] * x.ndim, [1] * x.ndim, [(0, 0)] * x.ndim
    for axis, k, s, edge in zip(axes, kernel_size, strides, reach):
        window[axis], steps[axis], edges[axis] = k, s, edge
    if pooling_type == "max":
        largest = lax.reduce_window(x, np.array(-np.inf, x.dtype), lax.max, window, steps, edges)
        may_miss = any(not isinstance(n, int) or n >= k for edge, k in zip(reach, kernel_size) for n in edge)
        return jnp.maximum(largest, jnp.finfo(x.dtype).min) if may_miss else largest  # For a window of only padding.

    total = lax.reduce_window(x, np.zeros((), x.dtype), lax.add, window, steps, edges)
    if all(edge == (0, 0) for edge in reach):
        return total * (1 / math.prod(kernel_size))
    for axis, n, (before, _) in zip(axes, sizes, padding):
        first = lax.broadcasted_iota(np.int32, total.shape, axis) * steps[axis] - before
        low, high = (0, n) if exclusive else (-before, n + before)  # Paddle takes the padding to be symmetric.
        total /= (jnp.minimum(first + window[axis], high) - jnp.maximum(first, low)).astype(x.dtype)
    return total


def _overhang(slack: Any, stride: int, ceil_mode: bool) -> Any:
    """How far the last window passes the padded input, which is `slack` longer than one window."""
    if isinstance(slack, int) and slack < 0:  # C++ division rounds towards zero, which leaves one window.
        if slack <= -stride:
            raise ValueError("the input is smaller than the pooling window")
        return -slack
    return -slack % stride if ceil_mode else 0


def _pool_into(x: Array, axis: int, count: int, reduce: Any) -> Array:
    """Adaptive pooling of one axis into `count` bins, which overlap where they don't divide it."""
    size = x.shape[axis]
    if size % count == 0:
        return reduce(x.reshape(*x.shape[:axis], count, size // count, *x.shape[axis + 1 :]), axis + 1)
    bins = [lax.slice_in_dim(x, i * size // count, -(-(i + 1) * size // count), axis=axis) for i in range(count)]
    return jnp.stack([reduce(each, axis) for each in bins], axis)
