"""Faster spellings of convolutions for XLA's CPU backend, chosen by shape."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import TypedDict, Unpack, cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from paddlejax._engine.arrays import Array as ArrayLike
from paddlejax._engine.jaxprs import has_symbols
from paddlejax._engine.xla.cpu_pooling import Ints, Padding, Rewritten, Window

_CHANNELS_LAST, _ONES, _NO_PADDING = (0, 3, 1, 2), (1, 1), ((0, 0), (0, 0))
LAST = (_CHANNELS_LAST, (3, 2, 0, 1), _CHANNELS_LAST)  # Channels last in the input, the filter and the output.
MAX_TAPS = 81
FEW_PIXELS = MOST_BLOCKS = 64
MOST_PATCHES = 8 << 20  # Elements.


class Params(TypedDict):
    """Those of the primitive that matter here."""

    dimension_numbers: lax.ConvDimensionNumbers
    window_strides: Ints
    padding: Padding
    lhs_dilation: Ints
    rhs_dilation: Ints
    feature_group_count: int
    batch_group_count: int
    preferred_element_type: np.dtype | None


def _window(sizes: Sequence[int], p: Params) -> Window:
    return Window(tuple(sizes), p["window_strides"], tuple(p["padding"]), p["rhs_dilation"])


def _weighted(taps: Iterable[Array], rows: Array) -> Array:
    return functools.reduce(jnp.add, map(jnp.multiply, taps, rows))


def _each_pixel(x: Array, matrix: Array, strides: Ints) -> Array:
    x = lax.slice(x, (0,) * 4, x.shape, (1, *strides, 1))
    return (x.reshape(-1, x.shape[3]) @ matrix).reshape(*x.shape[:3], matrix.shape[1])


def plain(x: Array, w: Array, **p: Unpack[Params]) -> Rewritten:
    """For one in any layout, which may be a gradient."""
    if p["batch_group_count"] > 1:
        return _grouped_filter_gradient(x, w, p)
    if p["feature_group_count"] > 1:
        return _depthwise(x, w, p) if w.shape[p["dimension_numbers"][1][1]] == 1 else _narrow_groups(x, w, p)
    for rewrite in _dense, _transposed, _swapped, _in_planes:
        if (y := rewrite(x, w, p)) is not NotImplemented:
            break
    return y


def _dense(x: Array, w: Array, p: Params) -> Rewritten:
    if (p["dimension_numbers"], p["lhs_dilation"]) != (LAST, _ONES):
        return NotImplemented
    window, (inputs, outputs) = _window(w.shape[:2], p), w.shape[2:]
    if (window.sizes, window.padding) == (_ONES, _NO_PADDING):
        return _each_pixel(x, w[0, 0], window.strides)
    taps, pixels = math.prod(window.sizes), len(x) * math.prod(window.places(x.shape[1:3]))
    if taps * inputs <= 27 and outputs <= 32:  # A network's stem has too few channels for a matrix product.
        return by_slices(x, w, **p)
    return by_patches(x, w, **p) if inputs >= 256 and taps <= MAX_TAPS and pixels <= FEW_PIXELS else NotImplemented


def by_slices(x: Array, w: Array, **p: Unpack[Params]) -> Array:
    """A sum of shifted slices of the input, each times a row of the filter."""
    if p["feature_group_count"] > 1:
        return cast(Array, _depthwise(x, w, p))
    taps = _window(w.shape[:2], p).between(2, 0).taps(x.transpose(0, 3, 1, 2))  # An image usually came channels-first.
    return _weighted([tap[:, n, :, :, None] for tap in taps for n in range(w.shape[2])], w.reshape(-1, w.shape[3]))


def by_patches(x: Array, w: Array, **p: Unpack[Params]) -> Array:
    """One product for each group, with a copy of all that each window sees."""
    window, (inputs, outputs), groups = _window(w.shape[:2], p), w.shape[2:], p["feature_group_count"]
    if groups == 1:
        return _each_pixel(jnp.concatenate(window.between(1, 1).taps(x), -1), w.reshape(-1, outputs), _ONES)
    x = jnp.moveaxis(x.reshape(*x.shape[:3], groups, inputs), 3, 0)
    patches, w = jnp.concatenate(window.between(2, 1).taps(x), -1), w.reshape(-1, groups, outputs // groups)
    y = lax.optimization_barrier(patches.reshape(groups, -1, len(w)) @ w.swapaxes(0, 1))
    return y.swapaxes(0, 1).reshape(*patches.shape[1:4], outputs)


def by_blocks(x: Array, w: Array, **p: Unpack[Params]) -> Array:
    """A dense convolution for each few groups that together have 32 channels, with zeros between the groups."""
    (inputs, outputs), groups = w.shape[2:], p["feature_group_count"]
    joined = max(n for n in range(1, max(32 // inputs, 1) + 1) if groups % n == 0)
    is_own = np.arange(joined)[:, None, None] == np.arange(outputs) // (outputs // groups) % joined
    w = jnp.where(is_own, w[:, :, None], 0).reshape(*w.shape[:2], joined * inputs, outputs)
    blocks = zip(*(jnp.split(each, groups // joined, 3) for each in (x, w)))
    return jnp.concatenate(
        [lax.conv_general_dilated_p.bind(*each, **p | {"feature_group_count": 1}) for each in blocks], 3
    )


def _padded(x: Array, p: Params) -> Array:
    """A channels-last input as the window sees it."""
    config = [(*edges, gap - 1) for edges, gap in zip(p["padding"], p["lhs_dilation"])]
    return lax.pad(x, np.zeros((), x.dtype), [(0, 0, 0), *config, (0, 0, 0)])


def _narrow_groups(x: Array, w: Array, p: Params) -> Rewritten:
    (batch, feature, *spatial), (outputs, inputs, *taps), (first, last, *middle) = p["dimension_numbers"]
    copies = math.prod([w.shape[axis] for axis in taps]) * math.prod(p["lhs_dilation"])
    if len(spatial) != 2 or w.shape[inputs] >= 16 or x.size * copies > MOST_PATCHES:
        return NotImplemented
    x, w = _padded(x.transpose(batch, *spatial, feature), p), w.transpose(*taps, inputs, outputs)
    return by_patches(x, w, **p | {"padding": _NO_PADDING}).transpose(np.argsort([first, *middle, last]))


def _depthwise(x: Array, w: Array, p: Params) -> Rewritten:
    (batch, feature, *spatial), (outputs, inputs, *taps), (first, last, *middle) = p["dimension_numbers"]
    groups, sizes = p["feature_group_count"], tuple(w.shape[axis] for axis in taps)
    turns = 1 if math.prod(sizes) <= MAX_TAPS else sizes[0]  # A large window takes a loop over its rows.
    if math.prod(sizes) > turns * MAX_TAPS:
        return NotImplemented
    window = _window((sizes[0] // turns, *sizes[1:]), p)._replace(padding=((0, 0),) * len(sizes)).between(1, 1)
    rows = w.transpose(*taps, inputs, outputs).reshape(-1, w.shape[outputs])
    x, multiplier = x.transpose(batch, *spatial, feature), rows.shape[1] // groups
    x, gap = _padded(jnp.repeat(x, multiplier, -1) if multiplier > 1 else x, p), p["rhs_dilation"][0]

    def part(turn: Array | int) -> Array:
        seen = lax.dynamic_slice_in_dim(x, turn * gap, x.shape[1] - (turns - 1) * gap, 1)
        return _weighted(window.taps(seen), rows.reshape(turns, -1, rows.shape[1])[turn])

    y = (
        lax.fori_loop(1, turns, lambda turn, y: y + part(turn), part(0))
        if turns > 1
        else _weighted(window.taps(x), rows)
    )
    return computed_once(y).transpose(np.argsort([first, *middle, last]))


def computed_once(y: Array) -> Array:
    """XLA repeats sums and products in every fusion that reads them, even behind a barrier. A division it does not."""
    return y / jnp.where(y != y, y, 1) if y.dtype.kind == "f" else y


def _grouped_filter_gradient(x: Array, gradient: Array, p: Params) -> Array:
    """A loop over the taps, each a sum over all pixels. Unrolled, it takes ten times as long to compile."""
    (channel, batch, *spatial), (own_channel, own_batch, *pixels), (first, last, *middle) = p["dimension_numbers"]
    x, dtype, groups = _padded(x.transpose(batch, *spatial, channel), p), x.dtype, p["batch_group_count"]
    gradient = gradient.transpose(own_batch, *pixels, own_channel).astype(jnp.promote_types(dtype, np.float32))
    if x.shape[-1] == groups < gradient.shape[-1]:  # Depthwise, with several outputs for each channel.
        x, groups = jnp.repeat(x, gradient.shape[-1] // groups, -1), gradient.shape[-1]
    strides = (1, *p["rhs_dilation"], 1)
    span = [(size - 1) * step + 1 for size, step in zip((*gradient.shape[:-1], x.shape[-1]), strides)]
    ranges = [range(0, n - k + 1, step) for n, k, step in zip(x.shape[1:], span[1:], p["window_strides"])]

    def by_group(x: Array) -> Array:
        return x.reshape(-1, groups, x.shape[-1] // groups).swapaxes(0, 1)

    grouped = by_group(gradient)

    def tap(start: Array) -> Array:
        seen = lax.slice(lax.dynamic_slice(x, list(start), span), (0,) * x.ndim, span, strides)
        if x.shape[-1] == gradient.shape[-1] == groups:
            return column_sums(lax.optimization_barrier(seen * gradient).reshape(1, -1, groups))
        return (by_group(seen).mT @ grouped).swapaxes(0, 1).reshape(-1, gradient.shape[-1])

    sums = lax.map(tap, np.array(list(itertools.product([0], *ranges, [0])), np.uint32).reshape(-1, x.ndim))
    sums = sums.reshape(*map(len, ranges), *sums.shape[1:])
    return sums.transpose(np.argsort([*middle, first, last])).astype(dtype)


def column_sums(x: Array) -> Array:
    """Of [batch, rows, columns]. XLA would add one element at a time; as a product with ones, it adds whole rows."""
    # XLA makes a sum again of ones that it can see through. Unlike those behind a barrier, these are made only once.
    ones = (lax.broadcasted_iota("int32", x.shape[:2], 1) != -1).astype(x.dtype)
    return (ones[0] @ x[0])[None] if len(x) == 1 else (ones[:, None] @ x)[:, 0]


def _transposed(x: Array, w: Array, p: Params) -> Rewritten:
    """Where the windows don't overlap, each input pixel paints one tile."""
    (batch, feature, *spatial), (outputs, inputs, *taps), (first, last, *middle) = p["dimension_numbers"]
    window, ones = tuple([w.shape[axis] for axis in taps]), (1,) * len(taps)
    wanted = {"lhs_dilation": window, "padding": tuple((k - 1, k - 1) for k in window), "window_strides": ones}
    if window == ones or not (wanted | {"rhs_dilation": ones, "feature_group_count": 1}).items() <= p.items():
        return NotImplemented
    x, paint = x.transpose(batch, *spatial, feature), lax.rev(w, taps).transpose(inputs, *taps, outputs)
    tiles = (x.reshape(-1, len(paint)) @ paint.reshape(len(paint), -1)).reshape(*x.shape[:-1], *paint.shape[1:])
    tiles = jnp.moveaxis(tiles, range(len(taps) + 1, tiles.ndim - 1), range(2, tiles.ndim - 1, 2))
    y = tiles.reshape(len(x), *np.multiply(x.shape[1:-1], window), -1)
    return y.transpose(np.argsort([first, *middle, last]))


def _swapped(x: Array, w: Array, p: Params) -> Rewritten:
    """A spread input under a larger filter, as in a transposed convolution's gradient, does better as the filter.

    XLA would swap them too, but into a mirrored window, for which it has only a plain loop.
    """
    (batch, feature, *spatial), (outputs, inputs, *taps), (first, last, *middle) = p["dimension_numbers"]
    sizes, window = (tuple([each.shape[axis] for axis in axes]) for each, axes in ((x, spatial), (w, taps)))
    if {*p["lhs_dilation"]} == {1} or {*p["rhs_dilation"]} != {1} or math.prod(window) <= math.prod(sizes):
        return NotImplemented
    config = [(0, 0, 0)] * w.ndim
    for axis, n, k, (low, high), gap, step in zip(
        taps, sizes, window, p["padding"], p["lhs_dilation"], p["window_strides"]
    ):
        reach = (n - 1) * gap + 1 - k
        if (final := (reach + low + high) // step * step) < 0:
            return NotImplemented
        config[axis] = final - low, reach + low, 0
    numbers = lax.ConvDimensionNumbers((outputs, inputs, *taps), (batch, feature, *spatial), (last, first, *middle))
    w = lax.optimization_barrier(lax.pad(w, np.zeros((), w.dtype), config))
    y = lax.conv_general_dilated(w, x, p["window_strides"], "VALID", None, p["lhs_dilation"], numbers)
    return lax.rev(y, middle)


def _in_planes(x: Array, w: Array, p: Params) -> Rewritten:
    """One in three dimensions as one in two, for which the planes that a window sees are further channels."""
    (batch, feature, *spatial), (outputs, inputs, *taps), (first, last, *middle) = p["dimension_numbers"]
    is_plain = {*p["lhs_dilation"], p["feature_group_count"]} == {1} and np.min(p["padding"], initial=0) >= 0
    if len(spatial) != 3 or not is_plain or w.shape[taps[0]] > 7 or x.size * w.shape[taps[0]] > 8 * MOST_PATCHES:
        return NotImplemented
    window, w = _window([w.shape[axis] for axis in taps], p), w.transpose(outputs, taps[0], inputs, *taps[1:])
    depth, plane = window.along(slice(1)), window.along(slice(1, None))
    x = jnp.concatenate(depth.between(1, 3).taps(x.transpose(batch, *spatial, feature)), -1)
    y = _planar(x.reshape(-1, *x.shape[2:]), w.reshape(len(w), -1, *plane.sizes), 1, plane, _ONES)
    return y.reshape(*x.shape[:2], *y.shape[1:]).transpose(np.argsort([first, *middle, last]))


# Before differentiating


def in_whole_strides(x: ArrayLike, w: ArrayLike, **p: Unpack[Params]) -> tuple[ArrayLike, dict[str, object]]:
    """`x` padded or cut to end with its last window, and the new padding. A gradient takes no symbolic remainder."""
    (_, _, *axes), (_, _, *taps), _ = p["dimension_numbers"]
    config, padding = [(0, 0, 0)] * x.ndim, list(p["padding"])
    for number, (axis, tap, stride) in enumerate(zip(axes, taps, p["window_strides"])):
        reach = x.shape[axis] + sum(padding[number]) - (w.shape[tap] - 1) * p["rhs_dilation"][number] - 1
        if not isinstance(rest := reach - reach // stride * stride, int) and p["lhs_dilation"][number] == 1:
            config[axis], padding[number] = (padding[number][0], padding[number][1] - rest, 0), (0, 0)
    return lax.pad(x, np.zeros((), x.dtype), config) if set(config) != {(0, 0, 0)} else x, {"padding": tuple(padding)}


def with_gradient(x: Array, w: Array, **p: Unpack[Params]) -> Rewritten:
    """For one in any layout. It becomes channels-last."""
    (batch, feature, *spatial), w_axes, out_axes = p["dimension_numbers"]
    if p["batch_group_count"] != 1:
        return NotImplemented
    for rewrite in () if has_symbols(x.shape) else (_transposed, _in_planes):
        if (y := rewrite(x, w, p)) is not NotImplemented:
            return y
    if len(spatial) != 2:
        return NotImplemented
    x, w = x.transpose(batch, *spatial, feature), w.transpose(w_axes)
    y = _planar(x, w, p["feature_group_count"], _window(w.shape[2:], p), p["lhs_dilation"])
    return y.transpose(np.argsort([out_axes[0], *out_axes[2:], out_axes[1]]))


def _planar(x: Array, w: Array, groups: int, window: Window, spread: Ints) -> Array:
    """Channels-last, with the filter as [out, in, height, width], as it is stored."""
    for axis in (0, 1) if spread == _ONES and groups == 1 else ():
        x, w, window = _folded(x, w, window, axis)
    if spread == _ONES and (y := _as_product(x, w, groups, window)) is not NotImplemented:
        return y
    geometry = window.strides, window.padding, spread, window.dilation
    return lax.conv_general_dilated(x, w.transpose(2, 3, 1, 0), *geometry, ("NHWC", "HWIO", "NHWC"), groups)


def _folded(x: Array, w: Array, window: Window, axis: int) -> tuple[Array, Array, Window]:
    """Where windows tile a spatial axis, as a patch embedding's do and a text's, their taps along it are channels."""
    size, line = x.shape[axis + 1], window.along(slice(axis, axis + 1))
    (taps,), (stride,) = line.sizes, line.strides
    if has_symbols(size) or taps == 1 or taps not in (size, stride) or size % taps or line[2:] != (((0, 0),), (1,)):
        return x, w, window
    x = jnp.moveaxis(x.reshape(*x.shape[: axis + 1], size // taps, taps, *x.shape[axis + 2 :]), axis + 2, 4)
    w = jnp.moveaxis(w, axis + 2, 2)
    w = jnp.expand_dims(w.reshape(len(w), -1, w.shape[3]), axis + 2)
    strides = (*window.strides[:axis], 1, *window.strides[axis + 1 :])
    return x.reshape(*x.shape[:3], w.shape[1]), w, window._replace(sizes=w.shape[2:], strides=strides)


def _as_product(x: Array, w: Array, groups: int, window: Window) -> Rewritten:
    (outputs, inputs), whole = w.shape[:2], window.between(1, 1)
    if math.prod(window.sizes) > MAX_TAPS or groups > 1:
        return NotImplemented
    if (window.sizes, window.padding) == (_ONES, _NO_PADDING):
        return _each_pixel(x, w.reshape(outputs, inputs).T, window.strides)
    if isinstance(pixels := math.prod(window.places(x.shape[1:3])), int) and pixels < 16:
        # XLA's gradient is up to 40 times slower here. With the batch innermost, the filter needs no transposing.
        patches = jnp.stack(whole.taps(x.transpose(3, 1, 2, 0)), 1)
        y = w.reshape(outputs, -1) @ patches.reshape(w[0].size, -1)
        return y.reshape(outputs, *patches.shape[2:]).transpose(3, 1, 2, 0)
    if w[0].size <= 32:
        return _each_pixel(jnp.concatenate(whole.taps(x), -1), w.transpose(2, 3, 1, 0).reshape(-1, outputs), _ONES)
    return NotImplemented
