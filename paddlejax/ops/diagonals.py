"""Diagonals, triangles, windows and other ways to look at the same elements."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import core

from paddlejax.ops.axes import resolve_axis
from paddlejax.ops.declaration import Array, DType, Long, Namespace
from paddlejax.ops.registry import kernel


def _check_matrices(x: Array, **_: object) -> None:
    if x.ndim < 2:
        raise ValueError(f"x must have at least 2 axes, got shape {list(x.shape)}")


def _diagonals(x: Array, xp: Namespace) -> Array:
    """The diagonal on which each element of a matrix lies."""
    return xp.arange(x.shape[-1], dtype=np.int32) - xp.arange(x.shape[-2], dtype=np.int32)[:, None]


@kernel(check=_check_matrices)
def tril(x: Array, *, diagonal: int = 0, xp: Namespace = jnp) -> Array:
    return xp.where(_diagonals(x, xp) <= diagonal, x, xp.zeros((), x.dtype))


@kernel(check=_check_matrices)
def triu(x: Array, *, diagonal: int = 0, xp: Namespace = jnp) -> Array:
    return xp.where(_diagonals(x, xp) >= diagonal, x, xp.zeros((), x.dtype))


def _check_diagonal(x: Array, *, axis1: int, axis2: int, **_: object) -> None:
    if x.ndim < 2 or not -x.ndim <= min(axis1, axis2) <= max(axis1, axis2) < x.ndim:
        raise IndexError(f"shape {list(x.shape)} has no axes {axis1} and {axis2}")
    if axis1 % x.ndim == axis2 % x.ndim:
        raise ValueError(f"axis1 and axis2 must differ, got {axis1} and {axis2}")


@kernel(check=_check_diagonal)
def diagonal(x: Array, *, offset: int = 0, axis1: int = 0, axis2: int = 1, xp: Namespace = jnp) -> Array:
    if xp is np:
        return np.diagonal(x, offset, axis1, axis2)
    row, column = max(-offset, 0), max(offset, 0)
    steps = jnp.arange(core.max_dim(core.min_dim(x.shape[axis1] - row, x.shape[axis2] - column), 0))
    return jnp.moveaxis(x, (axis1, axis2), (-2, -1))[..., row + steps, column + steps]


def _embedded(x: Array, offset: int, elsewhere: float, xp: Namespace) -> Array:
    zeros = xp.zeros((*x.shape[:-1], abs(offset)), x.dtype)
    by_column = xp.concatenate([zeros, x] if offset > 0 else [x, zeros], -1)
    on_diagonal = xp.eye(by_column.shape[-1], k=offset, dtype=bool)
    return xp.where(on_diagonal, by_column[..., None, :], xp.asarray(elsewhere).astype(x.dtype))


@kernel
def diag(x: Array, *, offset: int = 0, padding_value: float = 0.0, xp: Namespace = jnp) -> Array:
    if x.ndim > 2:
        raise ValueError(f"x must be a vector or a matrix, got shape {list(x.shape)}")
    return diagonal(x, offset=offset, xp=xp) if x.ndim == 2 else _embedded(x.reshape(-1), offset, padding_value, xp)


@kernel(no_grad=True)
def diag_embed(input: Array, *, offset: int = 0, dim1: int = -2, dim2: int = -1, xp: Namespace = jnp) -> Array:
    return xp.moveaxis(_embedded(input, offset, 0, xp), (-2, -1), (dim1, dim2))


@kernel
def tensor_unfold(input: Array, *, axis: Long, size: Long, step: Long, xp: Namespace = jnp) -> Array:
    axis = resolve_axis(axis, input.ndim)
    if step < 1 or not input.ndim or not 0 <= size <= input.shape[axis]:
        raise ValueError(f"no windows of size {size} and step {step} fit axis {axis} of shape {list(input.shape)}")
    if xp is np:
        return np.lib.stride_tricks.sliding_window_view(input, size, axis)[(slice(None),) * axis + (np.s_[::step],)]
    places = np.arange(0, input.shape[axis] - size + 1, step)[:, None] + np.arange(size)
    return jnp.moveaxis(jnp.take(input, places, axis, mode="clip"), axis + 1, -1)


@kernel
def _reinterpret(x: Array, *, dtype: DType, xp: Namespace = jnp) -> Array:
    return (np.asarray(x, order="C") if xp is np else x).view(dtype)
