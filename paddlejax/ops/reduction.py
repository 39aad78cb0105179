"""Reductions, scans and searches along axes."""

from __future__ import annotations

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from paddlejax.ops.axes import is_inexact, resolve_axis
from paddlejax.ops.declaration import Array, DType, IntArray, IntScalar, Longs, Namespace
from paddlejax.ops.elementwise import abs as magnitude
from paddlejax.ops.registry import kernel


def _axes(x: Array, axis: IntArray) -> tuple[int, ...] | None:
    """The axes to reduce; none named means all."""
    return tuple(sorted({resolve_axis(each, x.ndim) for each in axis})) if axis and x.ndim else None


def _check_sum(x: Array, *, axis: IntArray, **_: object) -> None:
    if len({resolve_axis(each, x.ndim) for each in axis}) < len(axis):
        raise ValueError(f"an axis is named twice in {list(axis)}")


@kernel(check=_check_sum)
def sum(x: Array, *, axis: IntArray = (), dtype: DType = None, keepdim: bool = False, xp: Namespace = jnp) -> Array:
    if dtype is None:
        dtype = int if x.dtype in (bool, jnp.int32.dtype) else x.dtype
    return x.astype(dtype, copy=False).sum(_axes(x, axis), dtype=dtype, keepdims=keepdim)


@kernel
def mean(x: Array, *, axis: IntArray = (), keepdim: bool = False, xp: Namespace = jnp) -> Array:
    return xp.mean(x, _axes(x, axis), None if is_inexact(x) else jnp.float32, keepdims=keepdim).astype(x.dtype)


@kernel
def prod(
    x: Array, *, axis: IntArray = (), keepdim: bool = False, reduce_all: bool = False, xp: Namespace = jnp
) -> Array:
    axes = (None if reduce_all else _axes(x, axis)) or tuple(range(x.ndim))
    for each in axes:
        if not isinstance(x.shape[each], int):
            x = jnp.expand_dims(running_product(jnp.moveaxis(x, each, 0), xp)[-1], each)
    return xp.prod(x, axes, dtype=x.dtype, keepdims=keepdim)


def running_product(rows: Array, xp: Namespace) -> Array:
    """JAX differentiates a product by halving its axis, which a symbolic size does not allow."""
    if isinstance(rows.shape[0], int):
        return xp.cumprod(rows, 0, dtype=rows.dtype)
    return lax.scan(lambda product, row: (product * row,) * 2, jnp.ones(rows.shape[1:], rows.dtype), rows)[1]


@kernel
def max(x: Array, *, axis: IntArray = (), keepdim: bool = False, xp: Namespace = jnp) -> Array:
    return x.max(_axes(x, axis), keepdims=keepdim)


@kernel
def min(x: Array, *, axis: IntArray = (), keepdim: bool = False, xp: Namespace = jnp) -> Array:
    return x.min(_axes(x, axis), keepdims=keepdim)


@kernel
def all(x: Array, *, axis: Longs = (), keepdim: bool = False, xp: Namespace = jnp) -> Array:
    return xp.all(x, _axes(x, axis), keepdims=keepdim)


@kernel
def any(x: Array, *, axis: Longs = (), keepdim: bool = False, xp: Namespace = jnp) -> Array:
    return xp.any(x, _axes(x, axis), keepdims=keepdim)


def _position(search: Any, x: Array, axis: int, keepdims: bool, flatten: bool, dtype: DType) -> Array:
    along = None if flatten or not x.ndim else resolve_axis(axis, x.ndim)
    return search(x, along, keepdims=keepdims).astype(int if dtype is None else dtype)


@kernel
def argmax(
    x: Array,
    *,
    axis: IntScalar,
    keepdims: bool = False,
    flatten: bool = False,
    dtype: DType = None,
    xp: Namespace = jnp,
) -> Array:
    return _position(xp.argmax, x, axis, keepdims, flatten, dtype)


@kernel
def argmin(
    x: Array,
    *,
    axis: IntScalar,
    keepdims: bool = False,
    flatten: bool = False,
    dtype: DType = None,
    xp: Namespace = jnp,
) -> Array:
    return _position(xp.argmin, x, axis, keepdims, flatten, dtype)


@kernel
def cumsum(
    x: Array,
    *,
    axis: IntScalar = -1,
    flatten: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
) -> Array:
    return scan(lax.cumsum, 0, x, axis, flatten, exclusive, reverse)


def scan(running: Any, neutral: float, x: Array, axis: int, flatten: bool, exclusive: bool, reverse: bool) -> Array:
    """A `running` function of `lax`, with Paddle's options. An exclusive one starts from `neutral`."""
    if flatten:
        x, axis = x.reshape(-1), 0
    if not x.ndim:
        return jnp.full_like(x, neutral) if exclusive else x
    axis = resolve_axis(axis, x.ndim)
    if exclusive:  # Shifting the input is exact, where subtracting it from the sums is not.
        shift = (-1, 1, 0) if reverse else (1, -1, 0)
        x = lax.pad(x, jnp.full((), neutral, x.dtype), [shift if each == axis else (0, 0, 0) for each in range(x.ndim)])
    return running(x, axis, reverse)


def _ranks(x: Array, largest: bool) -> Array:
    """Numbers whose largest are the wanted ones of `x`, in which any NaN is above infinity and the zeros are equal."""
    if not is_inexact(x):
        return x if largest else ~x
    # XLA ranks by the bits, so a NaN's sign decides which end it goes to.
    nan = np.copysign(np.nan, 1 if largest else -1).astype(x.dtype)
    return jnp.where(jnp.isnan(x), nan, jnp.where(x == 0, 0, x if largest else -x))


def _check_topk(x: Array, *, k: int, axis: int, **_: object) -> None:
    size = x.shape[resolve_axis(axis, x.ndim)] if x.ndim else 1
    if not 0 <= k <= size:
        raise ValueError(f"k must lie between 0 and the size of axis {axis}, {size}; got {k}")


@kernel(check=_check_topk)
def topk(
    x: Array, *, k: IntScalar = 1, axis: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Array, Array]:
    if not x.ndim:
        return x, jnp.zeros((), int)
    ranks = _ranks(lax.stop_gradient(jnp.moveaxis(x, axis, -1)), largest)
    if not isinstance(ranks.shape[-1], int):  # JAX cannot tell that a symbolic size reaches k, so add k losers.
        least = np.copysign(np.nan, -1).astype(x.dtype) if is_inexact(x) else ranks.min(-1, keepdims=True)
        ranks = jnp.concatenate([ranks, jnp.broadcast_to(least, (*ranks.shape[:-1], k))], -1)
    indices = jnp.moveaxis(lax.top_k(ranks, k)[1], -1, axis)
    return jnp.take_along_axis(x, indices, axis, mode="promise_in_bounds"), indices.astype(int)


@kernel
def argsort(x: Array, *, axis: int = -1, descending: bool = False, stable: bool = False) -> tuple[Array, Array]:
    if not x.ndim:
        return x, jnp.zeros((), int)
    axis = resolve_axis(axis, x.ndim)
    order = jnp.argsort(x, axis, descending=descending)  # Always stable.
    return jnp.take_along_axis(x, order, axis, mode="promise_in_bounds"), order.astype(int)


@kernel
def p_norm(
    x: Array,
    *,
    porder: float = 2.0,
    axis: int = -1,
    epsilon: float = 1e-12,  # Only Paddle's gradient uses it.
    keepdim: bool = False,
    asvector: bool = False,
    xp: Namespace = jnp,
) -> Array:
    axes = None if asvector else _axes(x, (axis,))
    sizes = x if porder == 2 and x.dtype.kind != "c" else magnitude(x, xp=xp)
    if math.isinf(porder):
        best = xp.max(sizes, axes, keepdims=True, initial=0) if porder > 0 else xp.min(sizes, axes, keepdims=True)
        if xp is jnp:  # Each tie gets the whole gradient.
            zeros = jnp.where((sizes == best) & jnp.isfinite(best), sizes - lax.stop_gradient(sizes), 0)
            best = lax.stop_gradient(best) + zeros.sum(axes, keepdims=True)
        return best if keepdim else xp.squeeze(best, axes)
    if porder in (0, 1):
        return xp.sum(sizes if porder else (sizes != 0).astype(sizes.dtype), axes, keepdims=keepdim)
    wide = sizes.astype(jnp.promote_types(sizes.dtype, "float32"))
    total = xp.sum(wide ** (int(porder) if porder.is_integer() else porder), axes, keepdims=keepdim)
    safe = xp.where(total == 0, 1, total)  # The slope at 0 is 0, not NaN.
    return xp.where(total == 0, 0, xp.sqrt(safe) if porder == 2 else safe ** (1 / porder)).astype(sizes.dtype)
