"""Norms, moments, order statistics and the rarer scans."""

from __future__ import annotations

import math

import jax.numpy as jnp
from jax import lax

from paddlejax.ops.axes import is_inexact, number_like, resolve_axis
from paddlejax.ops.declaration import Array, Double, IntArray, Namespace, Scalar
from paddlejax.ops.elementwise import abs as magnitude
from paddlejax.ops.reduction import _axes
from paddlejax.ops.registry import kernel


@kernel
def _logsumexp(x: Array, *, axis: IntArray, keepdim: bool, xp: Namespace = jnp) -> Array:
    axes = _axes(x, axis)
    peak = xp.max(lax.stop_gradient(x) if xp is jnp else x, axes, keepdims=True, initial=-xp.inf)
    peak = xp.where(xp.isfinite(peak), peak, 0)
    result = xp.log(xp.sum(xp.exp(x - peak), axes, keepdims=True)) + peak
    return result if keepdim else xp.squeeze(result, axes)


@kernel
def _variance(x: Array, *, axis: IntArray, keepdim: bool, correction: float, xp: Namespace = jnp) -> Array:
    axes, wide = _axes(x, axis), x.astype(jnp.promote_types(x.dtype, "float32"))
    count = math.prod(x.shape if axes is None else [x.shape[each] for each in axes])
    deviations = wide - xp.sum(wide, axes, keepdims=True) / count
    return (xp.sum(deviations * deviations, axes, keepdims=keepdim) / max(count - correction, 0)).astype(x.dtype)


@kernel
def _vector_norm(x: Array, *, p: float, axis: IntArray, keepdim: bool, xp: Namespace = jnp) -> Array:
    axes = _axes(x, axis)
    sizes = x if p == 2 and x.dtype.kind != "c" else magnitude(x, xp=xp)
    if math.isinf(p):
        best = xp.max(sizes, axes, keepdims=True, initial=0) if p > 0 else xp.min(sizes, axes, keepdims=True)
        if xp is jnp:  # Each tie gets the whole gradient.
            zeros = jnp.where((sizes == best) & jnp.isfinite(best), sizes - lax.stop_gradient(sizes), 0)
            best = lax.stop_gradient(best) + zeros.sum(axes, keepdims=True)
        return best if keepdim else xp.squeeze(best, axes)
    if p in (0, 1):
        return xp.sum(sizes if p else (sizes != 0).astype(sizes.dtype), axes, keepdims=keepdim)
    wide = sizes.astype(jnp.promote_types(sizes.dtype, "float32"))
    total = xp.sum(wide ** (int(p) if p.is_integer() else p), axes, keepdims=keepdim)
    safe = xp.where(total == 0, 1, total)  # The slope at 0 is 0, not NaN.
    return xp.where(total == 0, 0, xp.sqrt(safe) if p == 2 else safe ** (1 / p)).astype(sizes.dtype)


@kernel
def _renorm(x: Array, *, p: float, axis: int, max_norm: Scalar, xp: Namespace = jnp) -> Array:
    others = tuple(1 + each for each in range(x.ndim) if each != resolve_axis(axis, x.ndim))
    norms, limit = _vector_norm(x[None], p=p, axis=(0, *others), keepdim=True, xp=xp)[0], number_like(max_norm, x)
    return x * xp.where(norms > limit, limit / xp.where(norms > limit, norms, 1), 1)


def _rows(x: Array, axis: IntArray, keepdim: bool, xp: Namespace) -> tuple[Array, tuple[int, ...]]:
    """`x` with the reduced axes joined at the end, and the shape of the result."""
    axes = _axes(x, axis) or tuple(range(x.ndim))
    kept = [each for each in range(x.ndim) if each not in axes]
    shape = tuple(1 if each in axes else n for each, n in enumerate(x.shape) if keepdim or each in kept)
    return xp.transpose(x, (*kept, *axes)).reshape(math.prod(shape), math.prod(x.shape[each] for each in axes)), shape


def _shared_by_ties(rows: Array, chosen: Array, shared: Array) -> Array:
    """`chosen`, with its gradient spread over the elements of its row that equal it, or given to the first."""
    ties = (rows == chosen) & jnp.isfinite(rows)
    ties &= shared | (ties.cumsum(1) == 1)
    zero = jnp.where(ties, rows - lax.stop_gradient(rows), 0).sum(1, keepdims=True)
    return lax.stop_gradient(chosen) + zero / jnp.maximum(ties.sum(1, keepdims=True), 1).astype(rows.dtype)


@kernel
def _median(
    x: Array, *, axis: IntArray, keepdim: bool, average: bool, skip_nan: bool, xp: Namespace = jnp
) -> tuple[Array, Array]:
    rows, shape = _rows(x, axis, keepdim, xp)
    order, missing = xp.argsort(rows, axis=1, stable=True), xp.isnan(rows)
    count = rows.shape[1] - missing.sum(1, keepdims=True)
    low, high = (xp.take_along_axis(order, xp.maximum(middle // 2, 0), 1) for middle in (count - 1, count))
    if not skip_nan:
        first_nan = missing.argmax(1, keepdims=True)
        low, high = (xp.where(count < rows.shape[1], first_nan, each) for each in (low, high))
    values, upper = (xp.take_along_axis(rows, each, 1) for each in (low, high))
    if xp is jnp and is_inexact(x) and (average or not axis):
        single = values == upper if average else True
        values, upper = _shared_by_ties(rows, values, single), _shared_by_ties(rows, upper, single)
    values = (values + upper) / 2 if average else values
    return values.reshape(shape), low.reshape(shape).astype(int)


@kernel
def _quantile(
    x: Array, *, q: Double, axis: IntArray, keepdim: bool, interpolation: str, skip_nan: bool, xp: Namespace = jnp
) -> Array:
    rows, shape = _rows(x, axis, keepdim, xp)
    count = rows.shape[1] - xp.isnan(rows).sum(1, keepdims=True)
    place = q * xp.maximum(count - 1, 0).astype(float)
    if interpolation in ("lower", "higher", "nearest"):
        place = {"lower": xp.floor, "higher": xp.ceil, "nearest": xp.round}[interpolation](place)
    ordered = xp.take_along_axis(rows, xp.argsort(rows, axis=1, stable=True), 1)
    low, high = (xp.take_along_axis(ordered, side(place).astype(int), 1) for side in (xp.floor, xp.ceil))
    share = 0.5 if interpolation == "midpoint" else (place - xp.floor(place)).astype(x.dtype)
    values = xp.where(place == xp.floor(place), low, low + (high - low) * share)
    return (values if skip_nan else xp.where(count < rows.shape[1], xp.nan, values)).reshape(shape)


@kernel
def _cumprod(x: Array, *, axis: int, xp: Namespace = jnp) -> Array:
    return xp.cumprod(x, resolve_axis(axis, x.ndim), dtype=x.dtype) if x.ndim else x


@kernel
def _logcumsumexp(x: Array, *, axis: int) -> Array:
    return lax.cumlogsumexp(x, resolve_axis(axis, x.ndim)) if x.ndim else x


@kernel
def _running_best(x: Array, *, axis: int, largest: bool, xp: Namespace = jnp) -> tuple[Array, Array]:
    """The extreme so far, and where it last occurred. A NaN beats any number."""
    axis, rows = resolve_axis(axis, x.ndim), xp.atleast_1d(x)
    if xp is jnp:
        highest, lowest, plain = lax.cummax, lax.cummin, lax.stop_gradient(rows)
    else:
        highest, lowest, plain = xp.maximum.accumulate, xp.minimum.accumulate, rows
    records = (plain == (highest if largest else lowest)(plain, axis)) | xp.isnan(plain)
    places = highest(xp.where(records, xp.indices(rows.shape, int, sparse=True)[axis], 0), axis)
    return xp.take_along_axis(rows, places, axis).reshape(x.shape), places.reshape(x.shape)


@kernel
def _trace(x: Array, *, offset: int, axis1: int, axis2: int, xp: Namespace = jnp) -> Array:
    axis1, axis2 = resolve_axis(axis1, x.ndim), resolve_axis(axis2, x.ndim)
    return xp.diagonal(x, offset, axis1, axis2).sum(-1, dtype=x.dtype)


@kernel
def _sum_by_bin(bins: Array, weights: Array, *, size: int) -> Array:
    return jnp.zeros(size, weights.dtype).at[bins].add(weights)
