"""Reductions, scans and statistics. An `axis` is an int, several, or a tensor; None or [] means all of them."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from paddlejax._core.docstrings import document
from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._eager.dispatch import call
from paddlejax._eager.dtypes import numpy_dtype
from paddlejax._eager.tensor import Tensor, from_number
from paddlejax.tensor._exports import export, named, write_out
from paddlejax.tensor._operands import as_float, as_tensor, cast, new_tensor
from paddlejax.tensor.creation import linspace, zeros


def _axes(axis: Any) -> Any:
    if isinstance(axis, (float, str)) or (isinstance(axis, Tensor) and axis._dtype.kind not in "iu"):
        raise InvalidType(f"axis must be made of integers, got {axis!r}")
    return () if axis is None else axis


def _as(x: Tensor, dtype: Any) -> Tensor:
    return as_tensor(x) if dtype is None else cast(as_tensor(x), numpy_dtype(dtype))


def _reduction(name: str, op: str, doc: str, prepare: Callable[[Any], Tensor] = as_tensor) -> Callable[..., Tensor]:
    def function(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
        return call(op, prepare(x), axis=_axes(axis), keepdim=keepdim)

    return named(function, name, f"{doc} `axis` and `keepdim` are as in `sum`.")


max, amax = (_reduction(each, "max", "The largest element. Ties share the gradient.") for each in ("max", "amax"))
min, amin = (_reduction(each, "min", "The smallest element. Ties share the gradient.") for each in ("min", "amin"))
all, any = (_reduction(each, each, f"Whether {each} of the elements are true.") for each in ("all", "any"))
logsumexp = _reduction("logsumexp", "logsumexp", "`log(sum(exp(x)))`, without overflow.", as_float)
count_nonzero = _reduction("count_nonzero", "sum", "How many elements are not zero.", lambda x: x != 0)


def sum(x: Tensor, axis: Any = None, dtype: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The sum along `axis`, one or several, or of everything. It is int64 for bool and int32.

    Those axes go, or with `keepdim` stay with size 1.

    >>> x = paddle.to_tensor([[1, 2], [3, 4]])
    >>> paddle.sum(x).item(), paddle.sum(x, axis=1, keepdim=True).tolist()
    (10, [[3], [7]])
    """
    if isinstance(dtype, bool):  # PyTorch's order: `sum(x, dim, keepdim)`.
        dtype, keepdim = None, dtype
    return call("sum", x, axis=_axes(axis), dtype=dtype, keepdim=keepdim)


def mean(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None, *, dtype: Any = None) -> Tensor:
    """The mean along `axis`, one or several, or of everything. It has `x`'s dtype, even an integer one.

    Those axes go, or with `keepdim` stay with size 1.

    >>> paddle.mean(paddle.to_tensor([[1.0, 2.0], [3.0, 4.0]]), axis=0).tolist()
    [2.0, 3.0]
    """
    return call("mean", _as(x, dtype), axis=_axes(axis), keepdim=keepdim)


def prod(
    x: Tensor, axis: Any = None, keepdim: bool = False, dtype: Any = None, out: Any = None, name: str | None = None
) -> Tensor:
    """The product."""
    return write_out(call("prod", _as(x, dtype), axis=_axes(axis), keepdim=keepdim), out)


def nansum(x: Tensor, axis: Any = None, dtype: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The sum of the elements that are not NaN."""
    return sum(call("where", x == x, x, from_number(0, x._dtype)), axis, dtype, keepdim)


def nanmean(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The mean of the elements that are not NaN."""
    return nansum(x, axis, None, keepdim) / sum(~x.isnan(), axis, x._dtype, keepdim)


def var(
    x: Tensor,
    axis: Any = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    correction: float = 1,
) -> Tensor:
    """The variance, divided by the count less `correction`, which is 0 if `unbiased` is False.

    `axis` and `keepdim` are as in `sum`.

    >>> x = paddle.to_tensor([1.0, 3.0])
    >>> paddle.var(x).item(), paddle.var(x, unbiased=False).item()
    (2.0, 1.0)
    """
    if unbiased is not None and correction != 1:
        raise InvalidArgument("var takes unbiased or correction, not both")
    correction = float(correction if unbiased is None else bool(unbiased))
    return call("_variance", as_float(x), axis=_axes(axis), keepdim=keepdim, correction=correction)


def std(x: Tensor, axis: Any = None, unbiased: bool = True, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The square root of `var`."""
    return call("sqrt", var(x, axis, unbiased, keepdim))


def _median(x: Tensor, axis: Any, keepdim: bool, mode: str, skip_nan: bool) -> Any:
    if mode not in ("avg", "min"):
        raise InvalidArgument(f'mode must be "avg" or "min", got {mode!r}')
    x = as_float(x) if mode == "avg" else x
    both = call("_median", x, axis=_axes(axis), keepdim=keepdim, average=mode == "avg", skip_nan=skip_nan)
    return both if mode == "min" and isinstance(axis, int) else both[0]


def median(
    x: Tensor, axis: int | None = None, keepdim: bool = False, mode: str = "avg", name: str | None = None
) -> Any:
    """The mean of the middle two elements; for mode "min" the lower one, with its index if there is an `axis`."""
    if not (axis is None or isinstance(axis, int)):
        raise InvalidArgument(f"median: axis must be None or an int, got {axis!r}")
    return _median(_as(x, "float32") if mode == "avg" and x._dtype.itemsize == 2 else x, axis, keepdim, mode, False)


def nanmedian(x: Tensor, axis: Any = None, keepdim: bool = False, mode: str = "avg", name: str | None = None) -> Any:
    """`median` of the elements that are not NaN."""
    return _median(x, axis, keepdim, mode, True)


def _quantile(x: Tensor, q: Any, axis: Any, keepdim: bool, interpolation: str, skip_nan: bool) -> Tensor:
    if interpolation not in ("linear", "lower", "higher", "nearest", "midpoint"):
        raise InvalidArgument(f"unknown interpolation {interpolation!r}")
    shares = np.asarray(q, float)
    if shares.ndim > 1 or not shares.size or not ((shares >= 0) & (shares <= 1)).all():
        raise InvalidArgument(f"q must be one or more numbers between 0 and 1, got {q!r}")
    options = {"axis": _axes(axis), "keepdim": keepdim, "interpolation": interpolation, "skip_nan": skip_nan}
    results = [call("_quantile", as_float(x), q=share, **options) for share in shares.ravel()]
    return call("stack", results) if len(results) > 1 else results[0]


def quantile(
    x: Tensor, q: Any, axis: Any = None, keepdim: bool = False, interpolation: str = "linear", name: str | None = None
) -> Tensor:
    """The value below which a share `q` of the elements lie. Several shares give a new first axis."""
    return _quantile(x, q, axis, keepdim, interpolation, False)


def nanquantile(x: Tensor, q: Any, axis: Any = None, keepdim: bool = False, interpolation: str = "linear") -> Tensor:
    """`quantile` of the elements that are not NaN."""
    return _quantile(x, q, axis, keepdim, interpolation, True)


def reduce_as(x: Tensor, target: Tensor, name: str | None = None) -> Tensor:
    """Sum `x` down to the shape of `target`, which must broadcast to it."""
    padded = (1,) * (x.ndim - target.ndim) + target._shape
    if len(padded) > x.ndim or not builtins.all(own in (1, size) for own, size in zip(padded, x._shape)):
        raise InvalidArgument(f"reduce_as: shape {list(target._shape)} does not broadcast to {list(x._shape)}")
    axes = [axis for axis, size in enumerate(padded) if size == 1]
    return call("reshape", sum(x, axes) if axes else x, shape=target._shape)


def trace(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, name: str | None = None) -> Tensor:
    """The sum of a diagonal."""
    return call("trace", x, offset=offset, axis1=axis1, axis2=axis2)


def renorm(x: Tensor, p: float, axis: int, max_norm: float) -> Tensor:
    """Scale down each slice along `axis` whose `p`-norm exceeds `max_norm`."""
    return call("renorm", x, p=float(p), axis=axis, max_norm=max_norm)


def _scan(op: str, x: Tensor, axis: Any, axis_name: str = "axis", **attributes: Any) -> Any:
    x, attributes[axis_name] = (call("reshape", x, shape=[-1]), 0) if axis is None else (x, axis)
    return call(op, x, **attributes)


def cumsum(x: Tensor, axis: Any = None, dtype: Any = None, name: str | None = None) -> Tensor:
    """The running sum, of the flattened tensor if there is no `axis`. Integers give int64.

    >>> paddle.cumsum(paddle.to_tensor([[1, 2], [3, 4]]), axis=1).tolist()
    [[1, 3], [3, 7]]
    """
    return _scan("cumsum", _as(x, "int64" if dtype is None and x._dtype.kind in "biu" else dtype), axis)


def cumprod(x: Tensor, dim: int | None = None, dtype: Any = None, name: str | None = None) -> Tensor:
    """The running product."""
    return _scan("cumprod", _as(x, dtype), dim, "dim")


def logcumsumexp(x: Tensor, axis: int | None = None, dtype: Any = None, name: str | None = None) -> Tensor:
    """The running `logsumexp`."""
    return _scan("logcumsumexp", as_float(_as(x, dtype)), axis)


def cummax(x: Tensor, axis: int | None = None, dtype: Any = "int64", name: str | None = None) -> tuple[Tensor, Tensor]:
    """The running maximum, and its indices in `dtype`."""
    return _scan("cummax", x, axis, dtype=dtype)


def cummin(x: Tensor, axis: int | None = None, dtype: Any = "int64", name: str | None = None) -> tuple[Tensor, Tensor]:
    """The running minimum, and its indices in `dtype`."""
    return _scan("cummin", x, axis, dtype=dtype)


def _neighbours(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """`x` without its first element along `axis`, and without its last."""
    if not -x.ndim <= axis < x.ndim:
        raise InvalidArgument(f"axis {axis} is out of range for a tensor of rank {x.ndim}")
    before = (slice(None),) * (axis % x.ndim)
    return x[(*before, slice(1, None))], x[(*before, slice(-1))]


def diff(
    x: Tensor,
    n: int = 1,
    axis: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """The differences between neighbours, taken `n` times."""
    if n < 1:
        raise InvalidArgument(f"diff: n must be at least 1, got {n}")
    x = call("concat", [each for each in (prepend, x, append) if each is not None], axis=axis)
    for _ in range(n):
        later, earlier = _neighbours(x, axis)
        x = later - earlier
    return x


def _trapezia(y: Tensor, x: Tensor | None, dx: Any, axis: int) -> Tensor:
    if x is not None:
        if dx is not None:
            raise InvalidArgument("give x or dx, not both")
        dx = diff(x, axis=axis) if x.ndim > 1 else call("reshape", diff(x), shape=[-1] + [1] * (~axis % y.ndim))
    elif isinstance(dx, Tensor):
        dx = dx.detach()
    later, earlier = _neighbours(y, axis)
    return (later + earlier) * (1 if dx is None else dx) / 2


def trapezoid(y: Tensor, x: Tensor | None = None, dx: Any = None, axis: int = -1, name: str | None = None) -> Tensor:
    """The integral of samples at the points `x`, or `dx` apart, by the trapezoid rule."""
    return sum(_trapezia(y, x, dx, axis), axis)


def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, dx: Any = None, axis: int = -1, name: str | None = None
) -> Tensor:
    """The running `trapezoid`."""
    return cumsum(_trapezia(y, x, dx, axis), axis)


def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0, name: str | None = None) -> Tensor:
    """How often each number from 0 up occurs in a vector, or the sum of its weights."""
    if x._dtype.name not in ("int32", "int64"):
        raise InvalidType(f"bincount needs int32 or int64, got {x._dtype}")
    if x.ndim != 1 or (weights is not None and weights._shape != x._shape):
        raise InvalidArgument(f"bincount needs a vector, and weights of the same shape; x has shape {list(x._shape)}")
    counts = call("bincount", x, weights, minlength=minlength)
    return counts if weights is None or weights._dtype.kind in "biu" else _as(counts, weights._dtype)


def histogramdd(
    x: Tensor,
    bins: Any = 10,
    ranges: Sequence[float] | None = None,
    density: bool = False,
    weights: Tensor | None = None,
    name: str | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """The counts of points, whose coordinates lie along the last axis, and the edges of the bins on each axis.

    `bins` is a count for all axes, a list of counts, or a tuple of edges. `ranges` holds each axis's two ends in turn.
    """
    if x.ndim < 2 or (ranges is not None and len(ranges) != 2 * x._shape[-1]):
        raise AssertionError(f"histogramdd needs rows of points and two ends for each axis, got {x.shape} and {ranges}")
    columns = x.reshape([-1, x._shape[-1]]).unbind(1)
    edges, places, inside = [], 0, (columns[0] == columns[0]).astype(x.dtype)
    for axis, (column, each) in enumerate(zip(columns, [bins] * len(columns) if isinstance(bins, int) else bins)):
        low, high = (column.min(), column.max()) if ranges is None else ranges[2 * axis : 2 * axis + 2]
        edges.append(edge := linspace(low, high, each + 1, x.dtype) if isinstance(each, int) else new_tensor(each))
        count = edge.size - 1
        places = places * count + (call("searchsorted", edge, column, right=True) - 1).clip(0, count - 1)
        inside = inside * ((column >= edge[0]) & (column <= edge[-1])).astype(x.dtype)
    shape, amounts = (
        [edge.size - 1 for edge in edges],
        inside if weights is None else inside * weights.detach().flatten(),
    )
    counts = zeros([int(np.prod(shape))], x.dtype).index_add(places, 0, amounts).reshape(shape)
    if density:
        counts = counts / counts.sum()
        for axis, edge in enumerate(edges):
            counts = counts / edge.diff().reshape([-1] + [1] * (len(edges) - 1 - axis))
    return counts, edges


def histogram(
    input: Tensor,
    bins: int = 100,
    min: float = 0.0,
    max: float = 0.0,
    weight: Tensor | None = None,
    density: bool = False,
    name: str | None = None,
) -> Tensor:
    """Count the elements in equal bins from `min` to `max`, or over their own range if those are equal."""
    return call("histogram", input, weight, bins=bins, min=min, max=max, density=density)


def histogram_bin_edges(
    input: Tensor, bins: int = 100, min: float = 0.0, max: float = 0.0, name: str | None = None
) -> Tensor:
    """The edges of `histogram`'s bins."""
    if not (min <= max and math.isfinite(max - min)):
        raise InvalidArgument(f"a histogram needs a finite range that goes upwards, got [{min}, {max}]")
    if min < max or 0 in input._shape:
        return new_tensor(np.histogram_bin_edges([], bins, (min, max)), "float32")
    low, high = (_as(extreme(input.detach()), "float64") for extreme in (amin, amax))
    margin = _as(call("equal", low, high), "float64") / 2
    return _as(low - margin + (high - low + 2 * margin) * new_tensor(np.linspace(0, 1, bins + 1)), "float32")


__all__ = export(globals(), "cumsum cumprod renorm")

document(
    globals(),
    """
    max: It gives no positions; `argmax` does.
    >>> paddle.max(paddle.to_tensor([[1, 9], [7, 3]]), axis=1).tolist()
    [9, 7]

    min: It gives no positions; `argmin` does.
    >>> paddle.min(paddle.to_tensor([[1, 9], [7, 3]]), axis=1).tolist()
    [1, 3]

    all:
    >>> paddle.all(paddle.to_tensor([[True, True], [True, False]]), axis=1).tolist()
    [True, False]
    """,
)
