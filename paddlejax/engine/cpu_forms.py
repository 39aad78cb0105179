"""Faster spellings of some primitives for XLA's CPU backend, chosen by shape."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

Array = Any
_CHANNELS_LAST = (0, 3, 1, 2)
COMPILER_OPTIONS: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": ""}


def _taps(x: Array, window: Any, strides: Any, padding: Any, dilation: Any, fill: Any = 0) -> list[Array]:
    """For each place in the window, what it sees of `x` as the window moves."""
    # Without the barrier, XLA would compute the padding and all that leads to it again for every tap.
    x = lax.optimization_barrier(lax.pad(x, np.array(fill, x.dtype), [(low, high, 0) for low, high in padding]))
    spans = [n - (k - 1) * gap for n, k, gap in zip(x.shape, window, dilation)]
    starts = itertools.product(*[range(0, k * gap, gap) for k, gap in zip(window, dilation)])
    return [lax.slice(x, start, [a + span for a, span in zip(start, spans)], strides) for start in starts]


def _convolution(x: Array, w: Array, *, dimension_numbers: Any, feature_group_count: int, **p: Any) -> Array:
    x_axes, (w_out, w_in, *w_spatial), out_axes = dimension_numbers
    if x_axes != _CHANNELS_LAST or out_axes != _CHANNELS_LAST or p["batch_group_count"] != 1:
        return NotImplemented
    w = w.transpose(*w_spatial, w_in, w_out)
    window, strides, padding, groups = w.shape[:2], p["window_strides"], tuple(p["padding"]), feature_group_count
    if p["lhs_dilation"] != (1, 1):
        tiles = p["lhs_dilation"] == window and padding == tuple((k - 1, k - 1) for k in window)
        return (
            _tile_by_filter(x, w)
            if tiles and groups == 1 and strides == p["rhs_dilation"] == (1, 1)
            else NotImplemented
        )
    if groups == 1 and window == (1, 1) and padding == ((0, 0), (0, 0)):
        x = lax.slice(x, (0,) * 4, x.shape, (1, *strides, 1))
        return (x.reshape(-1, x.shape[-1]) @ w[0, 0]).reshape(*x.shape[:3], -1)
    if groups > 1 and w.shape[2:] == (1, groups) and window[0] * window[1] <= 81:
        taps = _taps(x, (1, *window, 1), (1, *strides, 1), ((0, 0), *padding, (0, 0)), (1, *p["rhs_dilation"], 1))
        return sum(tap * row for tap, row in zip(taps, w.reshape(-1, groups)))
    return NotImplemented


def _tile_by_filter(x: Array, w: Array) -> Array:
    """A transposed convolution whose windows don't overlap: each input pixel paints one tile."""
    n, height, width, _ = x.shape
    tiles = jnp.einsum("nhwc,ijco->nhiwjo", x, w[::-1, ::-1])
    return tiles.reshape(n, height * w.shape[0], width * w.shape[1], -1)


FORMS: dict[str, Callable[..., Any]] = {"conv_general_dilated": _convolution}
