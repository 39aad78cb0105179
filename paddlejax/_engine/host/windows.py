"""Convolutions and pooling on NumPy. Copying is most of their time, so each follows the order its operands lie in."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from types import NotImplementedType

import numpy as np
from jax import lax
from numpy.lib.stride_tricks import sliding_window_view

Ints = Sequence[int]
Padding = Sequence[tuple[int, int]]
Result = np.ndarray | NotImplementedType


def pad(x: np.ndarray, value: np.ndarray | float, *, padding_config: Sequence[Ints], **_: object) -> np.ndarray:
    """For each axis: how much comes before, after and between the elements. Less than nothing is cut off."""
    if any(max(each) > 0 for each in padding_config):
        shape, inside = [], []
        for n, (low, high, gap) in zip(x.shape, padding_config):
            inside.append(slice(max(low, 0), end := max(low, 0) + n + max(n - 1, 0) * gap, gap + 1))
            shape.append(end + max(high, 0))
        padded = np.full_like(x, value, order="K" if all(x.strides) else "C", shape=shape)
        padded[tuple(inside)] = x
        x = padded
    return x[tuple(slice(max(-low, 0), n + min(high, 0)) for n, (low, high, _) in zip(x.shape, padding_config))]


def masked(x: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """Zero where `keep` is false. `where` mispredicts a branch for every other element."""
    return (x.view(f"u{x.itemsize}") * keep).view(x.dtype)


def _every(x: np.ndarray, steps: Ints) -> np.ndarray:
    """Every so many elements, along the last axes."""
    return x[tuple(slice(None, None, step) for step in [1] * (x.ndim - len(steps)) + list(steps))]


def _windows(x: np.ndarray, window: Ints, strides: Ints, dilation: Ints) -> np.ndarray:
    """A view of the windows over the last axes: the axes of `x` give their position, and further ones the tap."""
    spans, axes = [(k - 1) * gap + 1 for k, gap in zip(window, dilation)], tuple(range(-len(window), 0))
    return _every(sliding_window_view(x, spans, axes, writeable=x.flags.writeable), (*strides, *dilation))


def _taps(windows: np.ndarray, rank: int) -> list[np.ndarray]:
    """For each place in the window, a view of what it sees."""
    taps_first = np.moveaxis(windows, range(-rank, 0), range(rank))
    return [taps_first[tap] for tap in np.ndindex(taps_first.shape[:rank])]


def _config(padding: Padding, dilation: Ints, leading: int = 0) -> Sequence[Ints]:
    return [(0, 0, 0)] * leading + [(low, high, gap - 1) for (low, high), gap in zip(padding, dilation)]


def _as_stored(x: np.ndarray, axes: Iterable[int]) -> list[int]:
    """These axes, from the outermost in memory to the innermost."""
    return sorted(axes, key=lambda axis: (x.shape[axis] > 1, -abs(x.strides[axis])))


def _matrices(x: np.ndarray, rows: Ints, columns: Ints) -> np.ndarray:
    """[group, row, column], with those axes merged. If that takes a copy, it goes along the closest elements."""
    by_row, by_column = ((x.shape[n] == 1, abs(x.strides[n]), -x.shape[n]) for n in (rows[-1], columns[-1]))
    outer, inner = (columns, rows) if by_row < by_column else (rows, columns)
    merged = x.transpose(0, *outer, *inner).reshape(len(x), math.prod(x.shape[n] for n in outer), -1)
    return merged if outer is rows else merged.swapaxes(1, 2)


def _contract(x: np.ndarray, w: np.ndarray, count: int) -> np.ndarray:
    """[group, *free in w, *free in x], summed over the last `count` axes of both. `w` is not copied, as a rule."""
    summed = _as_stored(w, range(-count, 0))
    x_free, w_free = (_as_stored(each, range(1, each.ndim - count)) for each in (x, w))
    a, b = _matrices(w, w_free, summed), _matrices(x, summed, x_free)
    if a.shape[2] == 1:
        product = a * b
    elif a.strides[1] < a.strides[2] and b.strides[1] < b.strides[2]:  # Channels-last stays so.
        product = (b.swapaxes(1, 2) @ a.swapaxes(1, 2)).swapaxes(1, 2)
    else:
        product = a @ b
    product = product.reshape(len(x), *[w.shape[n] for n in w_free], *[x.shape[n] for n in x_free])
    return product.transpose(np.argsort([0, *w_free, *[len(w_free) + n for n in x_free]]))


def convolve(
    x: np.ndarray,
    w: np.ndarray,
    *,
    dimension_numbers: lax.ConvDimensionNumbers,
    window_strides: Ints,
    padding: Padding,
    lhs_dilation: Ints,
    rhs_dilation: Ints,
    feature_group_count: int,
    batch_group_count: int,
    **_: object,
) -> Result:
    x_axes, w_axes, out_axes = dimension_numbers
    x, w, rank = x.transpose(x_axes), w.transpose(w_axes), x.ndim - 2
    spans = [(k - 1) * gap for k, gap in zip(w.shape[2:], rhs_dilation)]
    spread = [(n - 1) * gap + 1 for n, gap in zip(x.shape[2:], lhs_dilation)]
    positions = [n + sum(edges) - span for n, edges, span in zip(spread, padding, spans)]
    if not x.size or not w.size or min(positions, default=0) <= 0:
        return NotImplemented
    if x.itemsize == 2:  # NumPy's half-precision products are slow, or missing.
        x, w = x.astype(np.float32), w.astype(np.float32)
    # From here on, x is [group, batch, channel, *space] and w is [group, out, channel, *taps].
    if batch_group_count > 1:
        x = x.reshape(batch_group_count, -1, *x.shape[1:])
    else:
        x = x.reshape(len(x), feature_group_count, -1, *x.shape[2:]).swapaxes(0, 1)
    w = w.reshape(len(x), -1, *w.shape[1:])
    window, is_flipped = w.shape[3:], min(w.strides) < 0
    if is_flipped or math.prod(positions) > 2 * math.prod(x.shape[3:]):
        # As in an input's gradient, most windows would hold padding. So each element paints its window instead.
        if x.shape[1] >= x.shape[-1]:  # NumPy is slow on short rows, so the batch goes innermost.
            x = np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, -1)), -1, 1)
        paint = _contract(np.moveaxis(x, 2, -1), np.moveaxis(np.flip(w, tuple(range(-rank, 0))), 2, -1), 1)
        coats = _taps(np.moveaxis(paint, range(2, 2 + rank), range(-rank, 0)), rank)
        out = np.zeros_like(coats[0], shape=(*coats[0].shape[:3], *np.add(spread, spans)))
        for canvas, coat in zip(_taps(_windows(out, window, lhs_dilation, rhs_dilation), rank), coats):
            canvas += coat
        edges = [(low - span, high - span) for (low, high), span in zip(padding, spans)]
        out = _every(pad(out, 0, padding_config=_config(edges, [1] * rank, 3)), window_strides)
    else:
        view = _windows(
            pad(x, 0, padding_config=_config(padding, lhs_dilation, 3)), window, window_strides, rhs_dilation
        )
        view, taps = np.moveaxis(view, 2, -rank - 1), "ijklmn"[:rank]
        if w.shape[1:3] == (1, 1) and len(x) > 1 and x.strides[0] == x.itemsize:  # Depthwise and channels-last.
            rows = np.ascontiguousarray(np.moveaxis(w[:, 0], 0, -1))
            out = np.moveaxis(np.einsum(f"...c{taps}g,c{taps}g->...g", np.moveaxis(view, 0, -1), rows), -1, 0)[:, None]
        else:
            out = _contract(view, w, rank + 1)
    return out.reshape(-1, *out.shape[2:]).swapaxes(0, 1).transpose(np.argsort(out_axes))


def pooling(combine: np.ufunc, fill: float) -> Callable[..., Result]:
    def rule(x: np.ndarray, *, window_dimensions: Ints, window_strides: Ints, padding: Padding, **p: Ints) -> Result:
        if x.dtype.kind != "f" or not x.size:
            return NotImplemented
        x = pad(x, fill, padding_config=_config(padding, p["base_dilation"]))
        view = _windows(x, window_dimensions, window_strides, p["window_dilation"])
        return functools.reduce(combine, _taps(view, x.ndim))

    return rule


def scatter_to_maxima(
    source: np.ndarray, x: np.ndarray, *, select_prim: object, window_dimensions: Ints, padding: Padding, **p: Ints
) -> Result:
    """The gradient of max pooling: each of `source` goes to the first maximum of its window."""
    if select_prim is not lax.ge_p or x.dtype.kind != "f" or not x.size:
        return NotImplemented
    ones = [1] * x.ndim
    x = pad(x, -np.inf, padding_config=_config(padding, ones))
    out = np.zeros_like(x)
    taps, places = (_taps(_windows(each, window_dimensions, p["window_strides"], ones), x.ndim) for each in (x, out))
    largest = functools.reduce(np.maximum, taps)
    is_open, has_nan = np.ones_like(largest, bool), np.isnan(largest).any()
    for tap, place in zip(taps, places):
        is_first = is_open & (np.isnan(tap) | (tap == largest) if has_nan else tap == largest)
        is_open ^= is_first
        place += masked(source, is_first)
    return pad(out, 0, padding_config=_config([(-low, -high) for low, high in padding], ones))
