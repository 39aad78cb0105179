"""Faster spellings of convolutions and pooling for XLA's CPU backend, chosen by shape."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from paddlejax._core import processor
from paddlejax._engine.jax_compat import OLDER_EMITTERS
from paddlejax._engine.jaxprs import FlatJaxpr

Array = Any

# XLA's library kernels for convolutions win with AVX-512 and lose without it. Those for reductions give wrong answers:
# they skip narrowing casts, and a maximum loses NaN.
_LIBRARY = "LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"
_HAS_AVX512 = "avx512f" in processor.features()
COMPILER_OPTIONS: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": _LIBRARY if _HAS_AVX512 else ""}
COMPILER_OPTIONS |= {"xla_cpu_prefer_vector_width": 512} if _HAS_AVX512 else {}

_CHANNELS_LAST, _ONES = (0, 3, 1, 2), (1, 1)
_LAST = (_CHANNELS_LAST, (3, 2, 0, 1), _CHANNELS_LAST)  # Channels last in the input, the filter and the output.
_MAX_TAPS = 81
# Winograd's F(2x2, 3x3), which makes 2x2 outputs with 16 products in place of 36 (Lavin and Gray, 2016).
_FILTER_MIX = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], np.float32)
_INPUT_MIX = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]], np.float32)
_OUTPUT_MIX = np.array([[1, 1, 1, 0], [0, 1, -1, -1]], np.float32)


def taps_of(x: Array, window: Any, strides: Any, padding: Any, dilation: Any, fill: Any = 0) -> list[Array]:
    """For each place in the window, what it sees of `x` as the window moves."""
    # Without the barrier, XLA would compute the padding and all that leads to it again for every tap.
    x = lax.optimization_barrier(lax.pad(x, np.array(fill, x.dtype), [(low, high, 0) for low, high in padding]))
    spans = [n - (k - 1) * gap for n, k, gap in zip(x.shape, window, dilation)]
    starts = itertools.product(*[range(0, k * gap, gap) for k, gap in zip(window, dilation)])
    return [lax.slice(x, start, [a + span for a, span in zip(start, spans)], strides) for start in starts]


def _convolution(x: Array, w: Array, *, dimension_numbers: Any, **p: Any) -> Array:
    if dimension_numbers != _LAST:
        return _transposed_convolution(x, w, dimension_numbers, **p)
    if p["batch_group_count"] != 1 or p["lhs_dilation"] != _ONES:
        return NotImplemented
    window, (inputs, outputs), groups = w.shape[:2], w.shape[2:], p["feature_group_count"]
    strides, padding, dilation = p["window_strides"], tuple(p["padding"]), p["rhs_dilation"]
    if groups > 1:
        if (inputs, outputs) != (1, groups) or math.prod(window) > _MAX_TAPS:
            return NotImplemented
        taps = taps_of(x, (1, *window, 1), (1, *strides, 1), ((0, 0), *padding, (0, 0)), (1, *dilation, 1))
        return sum(tap * row for tap, row in zip(taps, w.reshape(-1, groups)))
    if window == _ONES and padding == ((0, 0), (0, 0)):
        x = lax.slice(x, (0,) * 4, x.shape, (1, *strides, 1))
        return (x.reshape(-1, inputs) @ w[0, 0]).reshape(*x.shape[:3], outputs)
    if math.prod(window) * inputs <= 27 and outputs <= 32:
        # A network's stem has too few channels for a matrix product. Its image usually came channels-first.
        image = x.transpose(0, 3, 1, 2)
        taps = taps_of(image, (1, 1, *window), (1, 1, *strides), ((0, 0), (0, 0), *padding), (1, 1, *dilation))
        planes = [tap[:, channel, :, :, None] for tap in taps for channel in range(inputs)]
        return sum(plane * row for plane, row in zip(planes, w.reshape(-1, outputs)))
    return NotImplemented


def _few_pixels(x: Array, rows: Array, *, window_strides: Any, **_: Any) -> Array:
    """Most of such a product's time goes into packing the weights, which is cheaper for the left operand."""
    x = lax.slice(x, (0,) * 4, x.shape, (1, *window_strides, 1))
    product = lax.dot_general(rows, x.reshape(-1, x.shape[-1]), (((1,), (1,)), ((), ())))
    return lax.optimization_barrier(product).T.reshape(*x.shape[:3], -1)


def _winograd(x: Array, mixed: Array, **_: Any) -> Array:
    def mix(matrix: np.ndarray, parts: list[Array], axis: int) -> Array:
        """The matrix times the parts, with its rows along a new axis."""
        parts = [jnp.expand_dims(part, axis) for part in parts]
        shape = [-1 if each == axis else 1 for each in range(parts[0].ndim)]
        return sum(part * column.reshape(shape) for part, column in zip(parts, matrix.T))

    def quarters(x: Array, axis: int) -> list[Array]:
        return [lax.slice_in_dim(x, start, x.shape[axis] - 3 + start, 2, axis) for start in range(4)]

    barrier, (n, height, width, channels) = lax.optimization_barrier, x.shape
    x = barrier(jnp.pad(x, ((0, 0), (1, 1 + height % 2), (1, 1 + width % 2), (0, 0))))
    x = mix(_INPUT_MIX, quarters(barrier(mix(_INPUT_MIX, quarters(x, 1), 0)), 3), 1)  # [4, 4, n, down, across, in]
    y = (x.reshape(16, -1, channels) @ mixed).reshape(*x.shape[:5], -1)
    y = mix(_OUTPUT_MIX, list(barrier(mix(_OUTPUT_MIX, [y[:, column] for column in range(4)], 4))), 2)
    return y.reshape(n, height + height % 2, width + width % 2, -1)[:, :height, :width]


def _transposed_convolution(x: Array, w: Array, numbers: Any, **p: Any) -> Array:
    """Where the windows don't overlap, each input pixel paints one tile."""
    window = w.shape[2:]
    wanted = {"lhs_dilation": window, "padding": tuple((k - 1, k - 1) for k in window), "window_strides": _ONES}
    wanted |= {"rhs_dilation": _ONES, "feature_group_count": 1, "batch_group_count": 1}
    if numbers != (_CHANNELS_LAST, (0, 1, 2, 3), _CHANNELS_LAST) or any(p[key] != wanted[key] for key in wanted):
        return NotImplemented
    n, height, width, channels = x.shape
    paint = w[:, :, ::-1, ::-1].transpose(1, 2, 3, 0).reshape(channels, -1)
    tiles = (x.reshape(-1, channels) @ paint).reshape(n, height, width, *window, -1)
    return tiles.swapaxes(2, 3).reshape(n, height * window[0], width * window[1], -1)


def _pooling(combine: Any, fill: float) -> Callable[..., Any]:
    def form(x: Array, *, window_dimensions: Any, window_strides: Any, **p: Any) -> Array:
        if x.dtype.kind != "f" or math.prod(window_dimensions) > 25 or set(p["base_dilation"]) != {1}:
            return NotImplemented
        taps = taps_of(x, window_dimensions, window_strides, p["padding"], p["window_dilation"], fill)
        return functools.reduce(combine, taps)

    return form


def _sum(x: Array, *, axes: Any, **_: Any) -> Array:
    """XLA sums over outer axes one element at a time; as a product with ones, it does whole rows."""
    first, end = min(axes, default=0), max(axes, default=0) + 1
    if len(axes) != end - first or x.dtype != np.float32 or x.size < 4096:
        return NotImplemented
    batch, rows, columns = map(math.prod, (x.shape[:first], x.shape[first:end], x.shape[end:]))
    if end == x.ndim or (batch > 1 and columns < 8):
        return NotImplemented
    shape = x.shape[:first] + x.shape[end:]
    x, ones = lax.optimization_barrier((x, jnp.ones((batch, 1, rows), x.dtype)))
    return (ones[0, 0] @ x.reshape(rows, -1) if batch == 1 else ones @ x.reshape(batch, rows, -1)).reshape(shape)


# Each takes the primitive's operands and parameters, and gives NotImplemented where XLA does better.
REWRITES: dict[str, Callable[..., Any]] = {
    "conv_general_dilated": _convolution,
    "reduce_sum": _sum,
    "reduce_window_max": _pooling(lax.max, -np.inf),
    "reduce_window_sum": _pooling(lax.add, 0),
}


def frugal_options(flat: FlatJaxpr) -> dict[str, Any]:
    """Further compiler options for a long step, so that compiling it is not the peak of the process's memory.

    XLA's newer emitters hold about a megabyte for each fusion until the end. The older ones lose only in loops.
    """
    is_long = len(flat.steps) > 2000 and not any(step.primitive.name in ("scan", "while") for step in flat.steps)
    return OLDER_EMITTERS if is_long else {}


class PreparedRewrite(NamedTuple):
    """A convolution that reads its [height, width, in, out] filter in another layout, made once on the host."""

    prepare: Callable[[np.ndarray], np.ndarray]
    apply: Callable[..., Array]


PREPARED_REWRITES = {
    "few pixels": PreparedRewrite(lambda w: w[0, 0].T, _few_pixels),
    "winograd": PreparedRewrite(
        lambda w: (np.kron(_FILTER_MIX, _FILTER_MIX) @ w.reshape(9, -1)).reshape(16, *w.shape[2:]), _winograd
    ),
}


def prepared_rewrite(output: tuple[int, ...], w: Any, *, dimension_numbers: Any, padding: Any, **p: Any) -> str | None:
    """Which of `PREPARED_REWRITES`, if any, suits a convolution with this output shape and the weight `w`."""
    settings = p["lhs_dilation"], p["rhs_dilation"], p["feature_group_count"], p["batch_group_count"], w.dtype
    if dimension_numbers != _LAST or settings != (_ONES, _ONES, 1, 1, np.float32) or min(w.shape[2:]) < 64:
        return None
    pixels, geometry = math.prod(output[:3]), (w.shape[:2], *padding)
    if geometry == (_ONES, (0, 0), (0, 0)) and 8 < pixels <= 64:
        return "few pixels"
    return "winograd" if geometry == ((3, 3), _ONES, _ONES) and p["window_strides"] == _ONES and pixels >= 49 else None
