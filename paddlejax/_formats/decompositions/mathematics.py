"""Decompositions of mathematical kernels: those that Paddle composes of other ops, and those new in Paddle 3."""

from __future__ import annotations

from typing import Any

import numpy as np

from paddlejax._formats.decompositions.formulas import Formula, axes_of, formula
from paddlejax._formats.decompositions.table import rank_of, sizes_of, typed

_INT64, _FLOAT64 = np.dtype("int64"), np.dtype("float64")
_TAYLOR_TERMS, _SQUARINGS = 18, 16  # Enough for float64, and for a norm of 2 ** 16.

# Single elements


@formula("_gcd")
def _gcd(f: Formula, x: Any, y: Any) -> Any:
    """Euclid's algorithm takes fewer than 1.5 steps for each bit."""
    dtype = x.type.dtype
    x, y = (f.abs(f.cast(each, _INT64)) for each in (x, y))
    for _ in range(12 * dtype.itemsize):
        x, y = f.where(f.equal(y, 0), x, y), f.remainder(x, f.maximum(y, 1))
    return f.cast(x, dtype)


@formula("_logaddexp")
def _logaddexp(f: Formula, x: Any, y: Any) -> Any:
    gap = f.where(f.equal(x, y), 0, f.abs(f.subtract(x, y)))  # Equal infinities would give NaN.
    return f.add(f.maximum(x, y), f.log1p(f.exp(f.scale(gap, scale=-1.0))))


@formula("_gammainc")
def _gammainc(f: Formula, x: Any, y: Any) -> Any:
    return f.cast(f.subtract(1, f.gammaincc(f.cast(x, _FLOAT64), f.cast(y, _FLOAT64))), x.type.dtype)


@formula("_frexp")
def _frexp(f: Formula, x: Any) -> Any:
    wide = f.cast(x, _FLOAT64)
    size = f.where(f.logical_and(f.isfinite(wide), f.not_equal(wide, 0)), f.abs(wide), 0.5)
    guess = f.floor(f.add(f.log2(size), 0.5))  # It is the exponent, or one less.
    exponent = f.add(guess, f.cast(f.greater_equal(size, f.elementwise_pow(2, guess)), _FLOAT64))
    return f.cast(f.divide(wide, f.elementwise_pow(2, exponent)), x.type.dtype), f.cast(exponent, x.type.dtype)


@formula("copysign", "pdmodel")
def _copysign(f: Formula, x: Any, y: Any) -> Any:
    negative = f.logical_or(f.less_than(y, 0), f.less_than(f.reciprocal(y), 0))  # The second finds -0.0.
    return f.where(negative, f.scale(f.abs(x), scale=-1.0), f.abs(x))


@formula("gammaln", "pdmodel")
def _gammaln(f: Formula, x: Any) -> Any:
    return f.lgamma(x)


@formula("bitwise_left_shift", "pdmodel")
def _shift_left(f: Formula, x: Any, y: Any, is_arithmetic: bool) -> Any:
    return f.cast(f.multiply(f.cast(x, _INT64), f.elementwise_pow(2, f.cast(y, _INT64))), x.type.dtype)


@formula("bitwise_right_shift", "pdmodel")
def _shift_right(f: Formula, x: Any, y: Any, is_arithmetic: bool) -> Any:
    wide, unit = f.cast(x, _INT64), f.elementwise_pow(2, f.cast(y, _INT64))
    if not is_arithmetic:
        if x.type.dtype.itemsize == 8:
            raise NotImplementedError("a ProgramDesc has no logical shift of int64")
        wide = f.remainder(wide, 2 ** (8 * x.type.dtype.itemsize))
    return f.cast(f.divide(f.subtract(wide, f.remainder(wide, unit)), unit), x.type.dtype)


@formula("thresholded_relu", "pdmodel")
def _thresholded_relu(f: Formula, x: Any, threshold: float, value: float) -> Any:
    return f.where(f.greater_than(x, threshold), x, value) if value else f.thresholded_relu(x, threshold=threshold)


@formula("clip", "pdmodel")
def _clip(f: Formula, x: Any, min: Any, max: Any) -> Any:
    """The legacy op's bounds are float32, which the limits of an integer do not survive."""
    if not x.type or x.type.dtype.kind != "i" or any(isinstance(bound, float) for bound in (min, max)):
        return f.clip(x, min=min, max=max)
    limits = np.iinfo(x.type.dtype)
    x = x if min == limits.min else f.maximum(x, f.number(min, x.type.dtype))
    return f.assign(x) if max == limits.max else f.minimum(x, f.number(max, x.type.dtype))


# Statistics


@formula("_variance")
def _variance(f: Formula, x: Any, axis: Any, keepdim: bool, correction: float) -> Any:
    wide = f.widened(x)
    centre = f.mean(wide, axis=axis, keepdim=True)
    count = f.cast(f.divide(f.numel(wide), f.numel(centre)), wide.type.dtype)
    squares = f.sum(f.square(f.subtract(wide, centre)), axis=axis, keepdim=keepdim)
    return f.cast(f.divide(squares, f.maximum(f.subtract(count, correction), 0)), x.type.dtype)


class _Ordered:
    """The elements along some axes of `x`, as sorted rows. NaN comes last, and `count` leaves it out."""

    def __init__(self, f: Formula, x: Any, axis: Any, keepdim: bool) -> None:
        axes = axes_of(x, axis)
        self.f, self.restored = f, axes if keepdim else ()
        if axes:
            x = f.transpose(x, perm=(*(each for each in range(rank_of(x)) if each not in axes), *axes))
        self.rows = f.flatten(x, start_axis=rank_of(x) - len(axes), stop_axis=-1) if axes else f.reshape(x, shape=(1,))
        self.missing = f.cast(f.not_equal(self.rows, self.rows), _INT64)
        self.count = f.sum(f.subtract(1, self.missing), axis=(-1,), keepdim=True)
        self.has_nan = f.cast(f.max(self.missing, axis=(-1,), keepdim=True), "bool")
        self.order = f.argsort(self.rows, axis=-1, stable=True)[1]

    def position(self, place: Any) -> Any:
        return self.f.take_along_axis(
            self.order, self.f.maximum(self.f.cast(place, _INT64), 0), axis=rank_of(place) - 1
        )

    def at(self, position: Any) -> Any:
        return self.f.take_along_axis(self.rows, position, axis=rank_of(position) - 1)

    def shaped(self, column: Any) -> Any:
        result = self.f.squeeze(column, axis=(-1,))
        return self.f.unsqueeze(result, axis=self.restored) if self.restored else result


@formula("_median")
def _median(f: Formula, x: Any, axis: Any, keepdim: bool, average: bool, skip_nan: bool) -> Any:
    rows = _Ordered(f, x, axis, keepdim)
    low, high = (rows.position(f.divide(each, 2)) for each in (f.subtract(rows.count, 1), rows.count))
    if not skip_nan:
        first_nan = f.argmax(rows.missing, axis=-1, keepdims=True, dtype=_INT64)
        low, high = (f.where(rows.has_nan, first_nan, each) for each in (low, high))
    return rows.shaped(f.divide(f.add(rows.at(low), rows.at(high)), 2) if average else rows.at(low)), rows.shaped(low)


@formula("_quantile")
def _quantile(f: Formula, x: Any, q: Any, axis: Any, keepdim: bool, interpolation: str, skip_nan: bool) -> Any:
    rows = _Ordered(f, x, axis, keepdim)
    place = f.multiply(f.number(q, _FLOAT64), f.cast(f.maximum(f.subtract(rows.count, 1), 0), _FLOAT64))
    if rounding := {"lower": "floor", "higher": "ceil", "nearest": "round"}.get(interpolation):
        place = f.op(rounding, x=place)
    low, high = (rows.at(rows.position(side(place))) for side in (f.floor, f.ceil))
    share = f.cast(f.subtract(place, f.floor(place)), x.type.dtype)
    between = f.add(low, f.multiply(f.subtract(high, low), 0.5 if interpolation == "midpoint" else share))
    values = f.where(f.equal(share, 0), low, between)
    return rows.shaped(values if skip_nan else f.where(rows.has_nan, np.nan, values))


@formula("unique")
def _unique(f: Formula, x: Any, is_sorted: bool, **args: Any) -> Any:
    """Only the oldest form of the op leaves the values as they first occur, and it has fewer results."""
    if is_sorted:
        return f.unique(x, is_sorted=True, **args)
    dtype = args["dtype"] or _INT64
    values, *extras = f.unique(x, is_sorted=True, **args | {key: True for key in args if key.startswith("return_")})
    first, inverse, counts = (typed(each, dtype, (-1,)) for each in extras)
    order = f.argsort(first)[1]
    values, first, counts = (f.gather(each, order) for each in (typed(values, x.type.dtype, (-1,)), first, counts))
    return values, first, f.cast(f.gather(f.argsort(order)[1], inverse), dtype), counts


@formula("histogram", "pdmodel")
def _histogram(f: Formula, input: Any, weight: Any, bins: int, min: float, max: float, density: bool) -> Any:
    """The legacy op has no weights, and takes only whole bounds."""
    x = f.cast(f.reshape(input, shape=(-1,)), _FLOAT64)
    low, high = (f.min(x), f.max(x)) if min == max else (f.number(min, _FLOAT64), f.number(max, _FLOAT64))
    margin = f.cast(f.equal(low, high), _FLOAT64)
    low, high = f.subtract(low, margin), f.add(high, margin)
    width, inside = f.divide(f.subtract(high, low), bins), f.logical_and(f.less_equal(low, x), f.less_equal(x, high))
    places = f.cast(f.where(inside, f.minimum(f.divide(f.subtract(x, low), width), bins - 1), 0), _INT64)
    weights = f.where(
        inside, f.cast(f.reshape(weight, shape=(-1,)), _FLOAT64) if weight else f.full_like(x, value=1), 0
    )
    counts = f.index_add(f.op.constant(0, _FLOAT64, (bins,)), places, weights)
    counts = f.divide(counts, f.multiply(f.sum(counts), width)) if density else counts
    return f.cast(counts, "float32" if weight or density else _INT64)


# Positions


def _size(f: Formula, x: Any, axis: int) -> Any:
    """As a vector of one int64."""
    return f.cast(sizes_of(f.op, x, axis, axis + 1), _INT64)


@formula("index_put")
def _index_put(f: Formula, x: Any, indices: Any, value: Any, accumulate: bool) -> Any:
    """From its second run on, Paddle's predictor writes into the op's last result, and not into a copy of `x`."""
    if indices[0].type.dtype == bool:
        depth = rank_of(indices[0])
        places = f.reshape(typed(f.nonzero(f.reshape(indices[0], shape=(-1,))), _INT64, (-1, 1)), shape=(-1,))
    else:
        depth, places = len(indices), None
        for axis, index in enumerate(indices):
            size = f.reshape(_size(f, x, axis), shape=())
            index = f.remainder(f.cast(index, _INT64), size)
            places = f.add(f.multiply(places, size), index) if places else index
    dtype = np.dtype("int32") if x.type.dtype == bool else x.type.dtype
    rows = f.flatten(f.cast(x, dtype), start_axis=0, stop_axis=depth - 1)
    places = places if rank_of(places) else f.unsqueeze(places, axis=(0,))
    sizes = [_size(f, places, axis) for axis in range(rank_of(places))] + [
        _size(f, x, axis) for axis in range(depth, rank_of(x))
    ]
    value = typed(f.expand(f.cast(value, dtype), shape=f.concat(tuple(sizes), axis=0)), dtype, (-1,) * len(sizes))
    value, places = f.flatten(value, start_axis=0, stop_axis=rank_of(places) - 1), f.reshape(places, shape=(-1, 1))
    typed(value, dtype, (-1, *rows.type.shape[1:]))
    rows = typed((f.scatter_nd_add if accumulate else f.scatter)(rows, places, value), dtype, rows.type.shape)
    return f.cast(typed(f.reshape(rows, shape=f.shape(x)), dtype, x.type.shape), x.type.dtype)


@formula("repeat_interleave_with_tensor_index", "pdmodel")
def _repeat_each(f: Formula, x: Any, repeats: Any, axis: int, output_size: int) -> Any:
    ends = f.cumsum(
        typed(f.expand(f.cast(repeats, _INT64), shape=_size(f, x, axis % rank_of(x))), _INT64, (-1,)), axis=0
    )
    places = typed(f.arange(0, f.max(ends), 1, dtype=_INT64), _INT64, (-1,))
    return f.index_select(x, f.searchsorted(ends, places, right=True), axis=axis)


# Matrices


def _adjoint(f: Formula, x: Any) -> Any:
    return f.swapped(f.conj(x) if x.type.dtype.kind == "c" else x)


@formula("tril", "pdmodel")
def _tril(f: Formula, x: Any, diagonal: int) -> Any:
    """A row of the legacy table is written for one op, and that of `tril_triu` is `triu`."""
    return f.swapped(f.triu(f.swapped(x), diagonal=-diagonal))


@formula("baddbmm")
def _baddbmm(f: Formula, input: Any, x: Any, y: Any, beta: float, alpha: float) -> Any:
    """It came after Paddle 3.0."""
    return f.add(f.scale(input, scale=beta), f.scale(f.bmm(x, y), scale=alpha))


@formula("eigvalsh", "pdmodel")
def _eigvalsh(f: Formula, x: Any, uplo: str, is_test: bool) -> Any:
    return f.eigh(x, UPLO=uplo)[0], None


@formula("svdvals", "pdmodel")
def _svdvals(f: Formula, x: Any) -> Any:
    return f.svd(x)[1]


@formula("_slogdet")
def _slogdet(f: Formula, x: Any) -> Any:
    sign, log = f.unstack(f.slogdet(x), axis=0, num=2, count=2)
    return sign, f.real(log) if x.type.dtype.kind == "c" else log


@formula("_pinv")
def _pinv(f: Formula, x: Any, rcond: Any, hermitian: bool) -> Any:
    u, s, vh = f.svd(f.add(f.tril(x), _adjoint(f, f.tril(x, diagonal=-1))) if hermitian else x)
    kept = f.greater_than(s, f.multiply(f.max(s, axis=(-1,), keepdim=True), f.number(rcond, s.type.dtype)))
    inverses = f.cast(f.unsqueeze(f.where(kept, f.reciprocal(s), 0), axis=(-1,)), x.type.dtype)
    return f.matmul(_adjoint(f, vh), f.multiply(inverses, _adjoint(f, u)))


@formula("_matrix_exp")
def _matrix_exp(f: Formula, x: Any) -> Any:
    """Taylor's series for `x / 2 ** n`, whose norm is at most 1, and then `n` squarings."""
    norm = f.max(f.sum(f.abs(x), axis=(-2,), keepdim=True), axis=(-1,), keepdim=True)
    n = f.minimum(f.ceil(f.log2(f.maximum(norm, 1))), _SQUARINGS)
    small = f.divide(x, f.cast(f.elementwise_pow(2, n), x.type.dtype))
    result = eye = f.diag_embed(f.full_like(f.diagonal(x, axis1=-2, axis2=-1), value=1))
    for term in range(_TAYLOR_TERMS, 0, -1):
        result = f.add(eye, f.divide(f.matmul(small, result), term))
    for done in range(_SQUARINGS):
        result = f.where(f.greater_than(n, done), f.matmul(result, result), result)
    return result
