"""Forms of convolution and pooling that are chosen before differentiating, so that their gradients are fast too."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from paddlejax._engine.xla.cpu_rewrites import taps_of

Array = Any
_NO_PADDING = (0, 0)


def _convolution(x: Array, w: Array, *, dimension_numbers: Any, feature_group_count: int, **p: Any) -> Array:
    (batch, feature, *spatial), w_axes, out_axes = dimension_numbers
    if len(spatial) != 2 or p["batch_group_count"] != 1:
        return NotImplemented
    x, w = x.transpose(batch, *spatial, feature), w.transpose(w_axes)
    geometry = p["window_strides"], tuple(p["padding"]), p["rhs_dilation"]
    y = _channels_last(x, w, feature_group_count, *geometry) if p["lhs_dilation"] == (1, 1) else NotImplemented
    if y is NotImplemented:
        dilations, numbers = (p["lhs_dilation"], p["rhs_dilation"]), ("NHWC", "HWIO", "NHWC")
        y = lax.conv_general_dilated(
            x, w.transpose(2, 3, 1, 0), *geometry[:2], *dilations, numbers, feature_group_count
        )
    return y.transpose(np.argsort([out_axes[0], *out_axes[2:], out_axes[1]]))


def _channels_last(x: Array, w: Array, groups: int, strides: Any, padding: Any, dilation: Any) -> Array:
    """The filter is [out, in, height, width], as it is stored."""
    outputs, inputs, *window = w.shape
    if math.prod(window) > 81 or (groups > 1 and (inputs, outputs) != (1, groups)):
        return NotImplemented
    if groups > 1:
        return _depthwise(x, w.reshape(groups, -1).T, tuple(window), strides, padding, dilation)
    if (*window, *padding) == (1, 1, _NO_PADDING, _NO_PADDING):
        x = lax.slice(x, (0,) * 4, x.shape, (1, *strides, 1))
        return (x.reshape(-1, inputs) @ w.reshape(outputs, inputs).T).reshape(*x.shape[:3], outputs)
    sizes = zip(x.shape[1:3], padding, window, dilation, strides)
    pixels = math.prod((n + sum(edges) - (k - 1) * gap - 1) // step + 1 for n, edges, k, gap, step in sizes)
    if pixels < 16:
        # XLA's gradient is up to 40 times slower here. With the batch innermost, the filter needs no transposing.
        patches = jnp.stack(_windows(x.transpose(3, 1, 2, 0), window, strides, padding, dilation), 1)
        y = w.reshape(outputs, -1) @ patches.reshape(w[0].size, -1)
        return y.reshape(outputs, *patches.shape[2:]).transpose(3, 1, 2, 0)
    if w[0].size <= 32:
        patches = jnp.concatenate(_windows(x, window, strides, padding, dilation), -1)
        y = patches.reshape(-1, w[0].size) @ w.transpose(2, 3, 1, 0).reshape(-1, outputs)
        return y.reshape(*patches.shape[:3], outputs)
    return NotImplemented


def _windows(x: Array, window: Any, strides: Any, padding: Any, dilation: Any) -> list[Array]:
    """`taps_of` the two middle axes."""
    return taps_of(x, (1, *window, 1), (1, *strides, 1), (_NO_PADDING, *padding, _NO_PADDING), (1, *dilation, 1))


def _spread_back(
    g: Array, sizes: Any, window: Any, strides: Any, padding: Any, dilation: Any, fill: Any
) -> list[Array]:
    """For each place in the window, and each input position, the output whose window had it there, or `fill`."""
    config = []
    for n, outputs, k, step, (low, _), gap in zip(sizes, g.shape, window, strides, padding, dilation):
        config.append(((k - 1) * gap - low, n + low - (outputs - 1) * step - 1, step - 1))
    spread = lax.pad(g, np.array(fill, g.dtype), config)
    return taps_of(spread, window, (1,) * g.ndim, [_NO_PADDING] * g.ndim, dilation)[::-1]


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3, 4, 5))
def _depthwise(x: Array, rows: Array, *geometry: Any) -> Array:
    return sum(tap * row for tap, row in zip(_windows(x, *geometry), rows))


def _depthwise_backward(window: Any, strides: Any, padding: Any, dilation: Any, saved: Any, g: Array) -> Any:
    (x, rows), edges = saved, (_NO_PADDING, *padding, _NO_PADDING)
    g = lax.optimization_barrier(g)
    spread = _spread_back(g, x.shape, (1, *window, 1), (1, *strides, 1), edges, (1, *dilation, 1), 0)
    sums = [(tap * g).sum((0, 1, 2)) for tap in _windows(x, window, strides, padding, dilation)]
    return sum(tap * row for tap, row in zip(spread, rows)), jnp.stack(sums)


_depthwise.defvjp(lambda x, rows, *geometry: (_depthwise.fun(x, rows, *geometry), (x, rows)), _depthwise_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3))
def _largest(x: Array, window: Any, strides: Any, padding: Any) -> Array:
    return functools.reduce(lax.max, taps_of(x, window, strides, padding, (1,) * x.ndim, -np.inf))


def _largest_forward(x: Array, window: Any, strides: Any, padding: Any) -> Any:
    taps = taps_of(x, window, strides, padding, (1,) * x.ndim, -np.inf)
    y = functools.reduce(lax.max, taps)
    place = jnp.zeros(y.shape, np.int32)
    for number in reversed(range(len(taps))):  # The first of equals takes the gradient.
        place = jnp.where(taps[number] == y, np.int32(number), place)
    return y, (place, jnp.zeros((0, *x.shape), bool))


def _largest_backward(window: Any, strides: Any, padding: Any, saved: Any, g: Array) -> Any:
    (place, like), ones = saved, (1,) * g.ndim
    geometry = like.shape[1:], window, strides, padding, ones
    pairs = zip(_spread_back(place, *geometry, -1), _spread_back(g, *geometry, 0))
    return (sum(jnp.where(chosen == number, part, 0) for number, (chosen, part) in enumerate(pairs)),)


_largest.defvjp(_largest_forward, _largest_backward)


def _max_pooling(x: Array, *, window_dimensions: Any, window_strides: Any, padding: Any, **p: Any) -> Array:
    if x.dtype.kind != "f" or math.prod(window_dimensions) > 27 or {*p["base_dilation"], *p["window_dilation"]} != {1}:
        return NotImplemented
    order = (0, 2, 3, 1) if x.ndim == 4 and window_dimensions[1] == 1 else tuple(range(x.ndim))
    geometry = (tuple(each[axis] for axis in order) for each in (window_dimensions, window_strides, padding))
    return _largest(x.transpose(order), *geometry).transpose(np.argsort(order))


REWRITES: dict[str, Callable[..., Any]] = {"conv_general_dilated": _convolution, "reduce_window_max": _max_pooling}
