"""Which boxes survive better ones that overlap them. The host takes one box at a time, and JAX a tile of them.

Boxes come in groups, such as the classes of each image, as [..., boxes, 4]. Each group has its best box first.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax

from paddlejax.ops.declaration import Array, Namespace
from paddlejax.ops.polygons import polygon_overlaps

_PAIRS_AT_ONCE = 1 << 24
_SMALLEST_TILE, _LARGEST_TILE = 16, 512


def _quotient(a: Array, b: Array, xp: Namespace) -> Array:
    """A GPU's float32 division may be two bits off, which decides an overlap that equals its threshold."""
    rough = a / b
    if xp is np or rough.dtype != np.float32:
        return rough
    q, d = (lax.reduce_precision(each, 8, 11) for each in (rough, b))  # Products of such halves are exact.
    rest = a - q * d - q * (b - d) - (rough - q) * d - (rough - q) * (b - d)
    return jnp.where(jnp.isfinite(rest), rough + rest / b, rough)


@np.errstate(invalid="ignore", divide="ignore")
def overlap(first: Array, second: Array, normalized: bool, xp: Namespace = np) -> Array:
    """Intersection over union. Boxes in pixels include both of their edges."""
    if first.shape[-1] > 4:
        if xp is not np:
            raise NotImplementedError("only the host can measure the overlap of polygons")
        return polygon_overlaps(first, second)

    def area(left: Array, top: Array, right: Array, bottom: Array) -> Array:
        size = (right - left) * (bottom - top) if normalized else (right - left + 1) * (bottom - top + 1)
        return xp.where((right >= left) & (bottom >= top), size, 0)

    a, b = ([boxes[..., n] for n in range(4)] for boxes in (first, second))
    common = area(*map(xp.maximum, a[:2], b[:2]), *map(xp.minimum, a[2:], b[2:]))
    apart = (b[0] > a[2]) | (b[1] > a[3]) | (a[0] > b[2]) | (a[1] > b[3])
    union = area(*a) + area(*b) - common
    return xp.where(apart, 0, _quotient(common, union, xp))


def survivors(
    boxes: Array,
    is_valid: Array,
    threshold: float,
    xp: Namespace,
    *,
    eta: float = 1.0,
    normalized: bool = True,
    limit: int = -1,
    kinds: Array | None = None,
    undefined: float = np.inf,
) -> Array:
    """Which valid boxes greedy suppression keeps, up to `limit` in each group. Only those of one kind compete.

    With `eta` below 1, each survivor tightens the threshold. Two boxes without an area overlap by `undefined`.
    """
    thresholds = [threshold]  # By the number of survivors so far.
    while eta < 1 and thresholds[-1] > 0.5 and len(thresholds) <= is_valid.shape[-1]:
        thresholds.append(thresholds[-1] * eta)

    def measure(first: Array, second: Array) -> Array:
        found = overlap(first, second, normalized, xp)
        return xp.where(xp.isnan(found), undefined, found)

    if xp is np:
        kept = np.zeros_like(is_valid)
        for group in map(tuple, np.argwhere(is_valid.any(-1))):
            valid = np.flatnonzero(is_valid[group])
            for rivals in [valid] if kinds is None else [valid[kinds[valid] == n] for n in np.unique(kinds[valid])]:
                kept[group][rivals[_one_by_one(boxes[group][rivals], measure, thresholds, limit)]] = True
    else:
        kept = _by_tiles(boxes, is_valid, kinds, measure, thresholds, limit)
    return kept if limit < 0 else kept & (kept.cumsum(-1) <= limit)


def _one_by_one(boxes: Array, measure: Callable[..., Array], thresholds: list[float], limit: int) -> list[int]:
    kept: list[int] = []
    waiting, closest = np.arange(len(boxes)), np.full(len(boxes), -np.inf, np.result_type(boxes, 0.0))
    while waiting.size and len(kept) != limit:
        kept.append(waiting[0])
        if waiting.size == 1:
            break
        closest = np.maximum(closest[1:], measure(boxes[waiting[0]], boxes[waiting[1:]]))
        stays = closest <= thresholds[min(len(kept), len(thresholds) - 1)]
        waiting, closest = waiting[1:][stays], closest[stays]
    return kept


def _tiling(boxes: Array, is_valid: Array) -> tuple[int, Array, Array, Array]:
    """A size of tile that bounds the memory, where the valid boxes end, and both arrays padded to whole tiles."""
    size = is_valid.shape[-1]
    most = min(max(_PAIRS_AT_ONCE // max(is_valid.size, 1), _SMALLEST_TILE), _LARGEST_TILE)
    tiles = max(math.ceil(size / most), 1)
    tile = max(math.ceil(size / tiles), 1)
    widths = [*[(0, 0)] * (is_valid.ndim - 1), (0, tile * tiles - size)]
    end = jnp.where(is_valid, jnp.arange(size) + 1, 0).max(initial=0)
    return tile, end, jnp.pad(boxes, [*widths, (0, 0)]), jnp.pad(is_valid, widths)


def _by_tiles(
    boxes: Array,
    is_valid: Array,
    kinds: Array | None,
    measure: Callable[..., Array],
    thresholds: list[float],
    limit: int,
) -> Array:
    """A tile first meets the survivors of those before it. Then a guess at its own survivors is refined until it holds.

    A box depends only on better ones, so each round settles one more at least, and in practice all within a few.
    """
    size, axis = is_valid.shape[-1], is_valid.ndim - 1
    tile, end, boxes, is_valid = _tiling(boxes, is_valid)
    kinds = None if kinds is None else jnp.pad(kinds, (0, is_valid.shape[-1] - size))

    def settle(state: tuple[Array, Array]) -> tuple[Array, Array]:
        start, kept = state

        def own(x: Array) -> Array:
            return lax.dynamic_slice_in_dim(x, start, tile, axis)

        def overlaps(part: Callable[[Array], Array], counts: Array) -> Array:
            counts = counts if kinds is None else counts & (own(kinds)[:, None] == part(kinds))
            return jnp.where(counts, measure(part(boxes)[..., None, :, :], own(boxes)[..., None, :]), -np.inf)

        outside = overlaps(lambda x: x, kept[..., None, :]).max(-1)
        inside, earlier = overlaps(own, jnp.tri(tile, k=-1, dtype=bool)), kept.sum(-1, keepdims=True)

        def refined(guess: Array) -> Array:
            closest = jnp.maximum(outside, jnp.where(guess[..., None, :], inside, -np.inf).max(-1))
            bounds = jnp.asarray(thresholds, closest.dtype)
            if len(thresholds) > 1:
                bounds = bounds.take(earlier + guess.cumsum(-1) - guess, mode="clip")
            return own(is_valid) & (closest <= bounds)

        first = jnp.zeros_like(own(is_valid)), own(is_valid)
        _, found = lax.while_loop(
            lambda pair: (pair[0] != pair[1]).any(), lambda pair: (pair[1], refined(pair[1])), first
        )
        return start + tile, lax.dynamic_update_slice_in_dim(kept, found, start, axis)

    def goes_on(state: tuple[Array, Array]) -> Array:
        return (state[0] < end) & (limit < 0 or (state[1].sum(-1) < limit).any())

    return lax.while_loop(goes_on, settle, (jnp.zeros_like(end), jnp.zeros_like(is_valid)))[1][..., :size]


def decays(boxes: Array, is_valid: Array, normalized: bool, sigma: float | None, xp: Namespace) -> Array:
    """Matrix NMS: each score falls with the overlap of better boxes, the less so as those are overlapped themselves."""

    @np.errstate(invalid="ignore", divide="ignore")
    def of_rows(rows: Array, others: Array, better: Array, with_own: Callable[[Array], Array]) -> tuple[Array, Array]:
        found = overlap(rows[..., None, :], others[..., None, :, :], normalized, xp)
        covered = with_own(xp.where(better & (found > 0), found, 0).max(-1))
        by = covered[..., None, :]
        factors = _quotient(1 - found, 1 - by, xp) if sigma is None else xp.exp((by**2 - found**2) * sigma)
        return covered, xp.where(better & (factors < 1), factors, 1).min(-1)

    result = xp.ones(is_valid.shape, xp.result_type(boxes, 0.0))
    if xp is np:
        for group in map(tuple, np.argwhere(is_valid.any(-1))):
            own = boxes[group][is_valid[group]]
            result[group][: len(own)] = of_rows(own, own, np.tri(len(own), k=-1, dtype=bool), lambda x: x)[1]
        return result
    (tile, end, boxes, is_valid), axis = _tiling(lax.stop_gradient(boxes), is_valid), is_valid.ndim - 1

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        start, covered, factors = state
        rows = lax.dynamic_slice_in_dim(boxes, start, tile, axis)
        better = jnp.arange(is_valid.shape[-1]) < start + jnp.arange(tile)[:, None]
        covered, own = of_rows(rows, boxes, better, lambda x: lax.dynamic_update_slice_in_dim(covered, x, start, axis))
        return start + tile, covered, lax.dynamic_update_slice_in_dim(factors, own, start, axis)

    blank = jnp.zeros(is_valid.shape, result.dtype)
    return lax.while_loop(lambda state: state[0] < end, step, (jnp.zeros_like(end), blank, blank))[2][
        ..., : result.shape[-1]
    ]
