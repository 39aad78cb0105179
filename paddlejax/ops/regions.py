"""Features of regions of interest, each pooled into a grid of bins. As in Paddle, the boxes get no gradient."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from paddlejax.ops.declaration import Array, Lod, Namespace
from paddlejax.ops.registry import kernel
from paddlejax.ops.sequence import locate_rows

_TILE, _AT_ONCE = 8, 32


def images_of(boxes: Array, batch: int, counts: Array | None, lod: Lod | None) -> Array:
    """The image to which each box belongs."""
    if counts is None and not lod:
        if batch != 1:
            raise ValueError(f"boxes of {batch} images need their number in each image, or a LoD")
        return jnp.zeros(boxes.shape[0], "int32")
    offsets = jnp.asarray(lod[-1]) if lod and counts is None else jnp.pad(jnp.cumsum(jnp.asarray(counts)), (1, 0))
    if offsets.shape[0] - 1 != batch:
        raise ValueError(f"there are {batch} images, but boxes for {offsets.shape[0] - 1}")
    return locate_rows(boxes.shape[0], offsets)[0].astype("int32")


def round_half_away(x: Array, xp: Namespace = jnp) -> Array:
    """C's `round`."""
    return xp.sign(x) * xp.floor(abs(x) + 0.5)


def _check_regions(x: Array, boxes: Array, *, pooled_height: int, pooled_width: int, **_: object) -> None:
    if x.ndim != 4 or boxes.shape[1:] != (4,):
        raise ValueError(f"expected images and boxes [n, 4], got shapes {list(x.shape)} and {list(boxes.shape)}")
    if pooled_height < 1 or pooled_width < 1:
        raise ValueError(f"the pooled size must be positive, got {pooled_height} by {pooled_width}")


def _spans(boxes: Array) -> Array:
    """As [y or x, start or end, box, 1]."""
    boxes = lax.stop_gradient(boxes).astype(jnp.promote_types(boxes.dtype, "float32"))
    return boxes.T.reshape(2, 2, boxes.shape[0], 1).swapaxes(0, 1)[::-1]


def _bin_size(length: Array, bins: int) -> Array:
    return length / (bins + 0 * length)  # XLA would multiply by a constant's reciprocal, and edges would round apart.


def _tiles(weights: Array) -> tuple[Array, Array]:
    """Along one axis: each box's first pixel that has a weight, and the number of tiles from there to its last."""
    used = (weights != 0).any(1)
    first, end = used.argmax(1), used.shape[1] - used[:, ::-1].argmax(1)
    return first.astype("int32"), jnp.where(used.any(1), -((first - end) // _TILE), 0).astype("int32")


def _over_tiles(step: Callable[..., Array], start: Array, images: Array, down: Array, across: Array) -> Array:
    """Folds `step` over the tiles that cover the boxes, so that the work follows their area and not the image's."""
    (top, high), (left, wide) = _tiles(down), _tiles(across)
    ends = jnp.cumsum(high * wide)

    def window(weights: Array, box: Array, first: Array, is_real: Array) -> tuple[Array, Array]:
        pixels, size = first[:, None] + jnp.arange(_TILE, dtype="int32"), weights.shape[2]
        inside = jnp.minimum(pixels, size - 1)
        return inside, jnp.where((is_real[:, None] & (pixels < size))[..., None], weights[box[:, None], :, inside], 0)

    def body(turn: Array, total: Array) -> Array:
        tile = turn * _AT_ONCE + jnp.arange(_AT_ONCE, dtype="int32")
        box = (tile[:, None] >= ends[:-1]).sum(1)
        row, column = jnp.divmod(tile - (ends - high * wide)[box], jnp.maximum(wide[box], 1))
        ys, by_row = window(down, box, top[box] + row * _TILE, tile < ends[-1])
        xs, by_column = window(across, box, left[box] + column * _TILE, tile < ends[-1])
        weights = jnp.einsum("thi,twj->tijhw", by_row, by_column)
        return step(total, box, (images[box][:, None, None], ys[:, :, None], xs[:, None]), weights)

    return lax.fori_loop(0, -(-ends[-1] // _AT_ONCE), body, start)


@jax.custom_vjp
def _weighted_sums(x: Array, images: Array, down: Array, across: Array) -> Array:
    """Channels last. `down` and `across` are [box, bin, pixel]; their product is a pixel's weight in a bin."""

    def step(total: Array, box: Array, pixels: Any, weights: Array) -> Array:
        return total.at[box].add(jnp.einsum("tijhw,thwc->tijc", weights, x[pixels]))

    start = jnp.zeros((*down.shape[:2], across.shape[1], x.shape[3]), x.dtype)
    return _over_tiles(step, start, images, down, across)


def _sums_forward(x: Array, *regions: Array) -> Any:
    return _weighted_sums(x, *regions), (x, regions)


def _sums_backward(saved: Any, grad: Array) -> Any:
    """JAX cannot reverse a loop whose length is a run-time value."""

    def step(total: Array, box: Array, pixels: Any, weights: Array) -> Array:
        return total.at[pixels].add(jnp.einsum("tijhw,tijc->thwc", weights, grad[box]))

    return _over_tiles(step, jnp.zeros_like(saved[0]), *saved[1]), None, None, None


_weighted_sums.defvjp(_sums_forward, _sums_backward)


def _sample_weights(start: Array, length: Array, bins: int, size: int, ratio: int) -> Array:
    """[box, bin, pixel]: the mean weight of a pixel in a bin's evenly spaced, linearly interpolated samples."""
    side, pixels = _bin_size(length, bins)[..., None], jnp.arange(size, dtype=start.dtype)
    start = start[..., None] + jnp.arange(bins, dtype=start.dtype)[:, None] * side
    count = ratio if ratio > 0 else jnp.ceil(side)
    gap = side / jnp.maximum(count, 1)
    # Adaptive samples lie over half a pixel apart, so only a few in a row can reach one pixel.
    first = 0 if ratio > 0 else jnp.where(count > 1, jnp.floor((pixels - 1 - start) / gap - 0.5), 0).clip(0)
    total: Array = 0
    for later in range(ratio if ratio > 0 else 6):
        at = start + (first + later + 0.5) * gap
        counts = (first + later < count) & (at >= -1) & (at <= size)
        total += jnp.where(counts, jnp.maximum(1 - abs(at.clip(0, size - 1) - pixels), 0), 0)
    return total / jnp.maximum(count, 1)


@kernel(check=_check_regions, no_grad="boxes")
def roi_align(
    x: Array,
    boxes: Array,
    boxes_num: Array | None = None,
    lod: Lod | None = None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Array:
    if boxes.shape[0] == 0:
        return jnp.zeros((0, x.shape[1], pooled_height, pooled_width), x.dtype)
    spans = _spans(boxes) * spatial_scale - 0.5 * aligned
    weights = [
        _sample_weights(start, end - start if aligned else jnp.maximum(end - start, 1), bins, size, sampling_ratio)
        for (start, end), bins, size in zip(spans, (pooled_height, pooled_width), x.shape[2:])
    ]
    images = images_of(boxes, x.shape[0], boxes_num, lod)
    sums = _weighted_sums(jnp.moveaxis(x, 1, -1), images, *(each.astype(x.dtype) for each in weights))
    return jnp.moveaxis(sums, -1, 1)


def _edges(length: Array, bins: int) -> Array:
    return jnp.arange(bins + 1, dtype=length.dtype) * _bin_size(length, bins)


@kernel(check=_check_regions, no_grad="boxes")
def roi_pool(
    x: Array,
    boxes: Array,
    boxes_num: Array | None = None,
    lod: Lod | None = None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
) -> tuple[Array, Array]:
    (batch, channels, height, width), shape = x.shape, (pooled_height, pooled_width, x.shape[1])
    if boxes.shape[0] == 0:
        return (nothing := jnp.zeros((0, channels, *shape[:2]), x.dtype)), nothing.astype(int)
    bounds = []
    for (start, end), bins, size in zip(round_half_away(_spans(boxes) * spatial_scale), shape, (height, width)):
        edges = _edges(jnp.maximum(end - start + 1, 1), bins)
        bounds += [
            (start + e).clip(0, size).astype("int32") for e in (jnp.floor(edges[:, :-1]), jnp.ceil(edges[:, 1:]))
        ]
    pixels = jnp.moveaxis(x, 1, -1).reshape(batch, height * width, channels)
    frozen, images = lax.stop_gradient(pixels), images_of(boxes, batch, boxes_num, lod)

    def largest(box: Any) -> Array:
        """Where each bin's maximum lies, or -1. The search stays out of the gradient."""
        image, top, bottom, left, right = box
        wide = (right - left).max()

        def step(turn: Array, found: Any) -> Any:
            ys, xs = (top + turn // wide)[:, None], left + turn % wide
            places = (ys * width + xs).astype("int32")
            values = frozen.at[image, places].get(mode="clip")
            better = ((ys < bottom[:, None]) & (xs < right))[..., None] & (values > found[0])
            return jnp.where(better, values, found[0]), jnp.where(better, places[..., None], found[1])

        start = jnp.full(shape, -jnp.inf, x.dtype), jnp.full(shape, -1, "int32")
        return lax.fori_loop(0, (bottom - top).max() * wide, step, start)[1]

    places = lax.map(largest, (images, *bounds))
    out = jnp.where(places < 0, 0, pixels[images[:, None, None, None], places, jnp.arange(channels)])
    return jnp.moveaxis(out, -1, 1), jnp.moveaxis(places, -1, 1).astype(int)


@kernel(check=_check_regions, no_grad="boxes")
def psroi_pool(
    x: Array,
    boxes: Array,
    boxes_num: Array | None = None,
    lod: Lod | None = None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    output_channels: int = 1,
    spatial_scale: float = 1.0,
) -> Array:
    grid, weights = (pooled_height, pooled_width), []
    if x.shape[1] != output_channels * pooled_height * pooled_width:
        raise ValueError(f"{x.shape[1]} channels are not {output_channels} for each of {grid[0]} by {grid[1]} bins")
    for (start, end), bins, size in zip(round_half_away(_spans(boxes)), grid, x.shape[2:]):
        start, end = start * spatial_scale, (end + 1) * spatial_scale
        edges, pixels = (start + _edges(jnp.maximum(end - start, 0.1), bins))[..., None], jnp.arange(size)
        inside = ((pixels >= jnp.floor(edges[:, :-1])) & (pixels < jnp.ceil(edges[:, 1:]))).astype(x.dtype)
        weights.append(inside / jnp.maximum(inside.sum(-1, keepdims=True), 1))
    images = jax.nn.one_hot(images_of(boxes, x.shape[0], boxes_num, lod), x.shape[0], dtype=x.dtype)
    maps = x.reshape(x.shape[0], output_channels, *grid, *x.shape[2:])
    rows = jnp.einsum("rnjw,ncijhw->rcijh", images[:, :, None, None] * weights[1][:, None], maps)
    return (rows * weights[0][:, None, :, None]).sum(-1)
