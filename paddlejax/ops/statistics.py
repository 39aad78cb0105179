"""Norms, moments, order statistics and the rarer scans."""

from __future__ import annotations

import math

import jax.numpy as jnp
import numpy as np
from jax import lax

from paddlejax.ops.axes import is_inexact, resolve_axis
from paddlejax.ops.declaration import Array, Double, DType, IntArray, Ints, IntScalar, Long, Namespace
from paddlejax.ops.diagonals import diagonal
from paddlejax.ops.reduction import _axes, p_norm, running_product, scan
from paddlejax.ops.registry import kernel


@kernel
def logsumexp(
    x: Array, *, axis: Ints = (), keepdim: bool = False, reduce_all: bool = False, xp: Namespace = jnp
) -> Array:
    axes = None if reduce_all else _axes(x, axis)
    peak = xp.max(lax.stop_gradient(x) if xp is jnp else x, axes, keepdims=True, initial=-xp.inf)
    peak = xp.where(xp.isfinite(peak), peak, 0)
    result = xp.log(xp.sum(xp.exp(x - peak), axes, keepdims=True)) + peak
    return result if keepdim else xp.squeeze(result, axes)


@kernel
def _variance(x: Array, *, axis: IntArray, keepdim: bool, correction: float, xp: Namespace = jnp) -> Array:
    axes, wide = _axes(x, axis), x.astype(jnp.promote_types(x.dtype, "float32"))
    count = math.prod(x.shape if axes is None else [x.shape[each] for each in axes])
    deviations = wide - xp.sum(wide, axes, keepdims=True) / count
    squares = xp.sum(deviations * deviations, axes, keepdims=keepdim)
    return (squares / xp.maximum(xp.asarray(count).astype(squares.dtype) - correction, 0)).astype(x.dtype)


@kernel
def frobenius_norm(
    x: Array, *, axis: IntArray, keep_dim: bool = False, reduce_all: bool = False, xp: Namespace = jnp
) -> Array:
    return xp.sqrt(xp.sum(xp.square(xp.abs(x)), None if reduce_all else _axes(x, axis), keepdims=keep_dim))


@kernel
def renorm(x: Array, *, p: float, axis: int, max_norm: float, xp: Namespace = jnp) -> Array:
    others = tuple(1 + each for each in range(x.ndim) if each != resolve_axis(axis, x.ndim))
    rows, shape = _rows(x[None], (0, *others), True, xp)
    norms = p_norm(rows, porder=p, xp=xp).reshape(shape[1:])
    return x * xp.where(norms > max_norm, max_norm / xp.where(norms > max_norm, norms, 1), 1)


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
def cumprod(x: Array, *, dim: int, exclusive: bool = False, reverse: bool = False, xp: Namespace = jnp) -> Array:
    rows = xp.moveaxis(xp.atleast_1d(x), dim := resolve_axis(dim, x.ndim), 0)[:: -1 if reverse else 1]
    rows = xp.concatenate([xp.ones_like(rows[:1]), rows[:-1]]) if exclusive else rows
    return xp.moveaxis(running_product(rows, xp)[:: -1 if reverse else 1], 0, dim).reshape(x.shape)


@kernel
def logcumsumexp(
    x: Array, *, axis: int = -1, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Array:
    return scan(lax.cumlogsumexp, -math.inf, x, axis, flatten, exclusive, reverse)


@kernel
def cummax(x: Array, *, axis: int = -1, dtype: DType = None, xp: Namespace = jnp) -> tuple[Array, Array]:
    return _running_best(x, axis, dtype, True, xp)


@kernel
def cummin(x: Array, *, axis: int = -1, dtype: DType = None, xp: Namespace = jnp) -> tuple[Array, Array]:
    return _running_best(x, axis, dtype, False, xp)


def _running_best(x: Array, axis: int, dtype: DType, largest: bool, xp: Namespace) -> tuple[Array, Array]:
    """The extreme so far, and where it last occurred. A NaN beats any number."""
    axis, rows = resolve_axis(axis, x.ndim), xp.atleast_1d(x)
    if xp is jnp:
        highest, lowest, plain = lax.cummax, lax.cummin, lax.stop_gradient(rows)
    else:
        highest, lowest, plain = xp.maximum.accumulate, xp.minimum.accumulate, rows
    records = (plain == (highest if largest else lowest)(plain, axis)) | xp.isnan(plain)
    along = xp.arange(rows.shape[axis], dtype=int).reshape(-1, *[1] * (rows.ndim - axis - 1))
    places = highest(xp.where(records, along, 0), axis)
    indices = places.reshape(x.shape).astype(int if dtype is None else dtype)
    return xp.take_along_axis(rows, places, axis).reshape(x.shape), indices


@kernel
def trace(x: Array, *, offset: int = 0, axis1: int = 0, axis2: int = 1, xp: Namespace = jnp) -> Array:
    axis1, axis2 = resolve_axis(axis1, x.ndim), resolve_axis(axis2, x.ndim)
    return diagonal(x, offset=offset, axis1=axis1, axis2=axis2, xp=xp).sum(-1, dtype=x.dtype)


@kernel(host=True, no_grad=True)
def bincount(x: Array, weights: Array | None = None, *, minlength: IntScalar = 0) -> Array:
    if minlength < 0 or (x < 0).any():
        raise ValueError("neither minlength nor an element may be negative")
    counts = np.bincount(x, weights, minlength)
    return counts.astype(np.int64 if weights is None else np.float32 if weights.dtype == np.float32 else np.float64)


def _histogram_range(x: Array, low: float, high: float) -> tuple[float, float]:
    """Equal bounds stand for the range of the elements."""
    if low == high and x.size:
        low, high = float(x.min()), float(x.max())
    if not (low <= high and math.isfinite(high - low)):
        raise ValueError(f"a histogram needs a finite range that goes upwards, got [{low}, {high}]")
    return low, high


@kernel(host=True, no_grad=True)
def histogram(
    input: Array,
    weight: Array | None = None,
    *,
    bins: Long = 100,
    min: float = 0.0,
    max: float = 0.0,
    density: bool = False,
) -> Array:
    low, high = _histogram_range(input, min, max)
    counts, _ = np.histogram(input, bins, (low, high) if low < high else (low - 1, high + 1), density, weight)
    return counts.astype(np.int64 if weight is None and not density else np.float32)
