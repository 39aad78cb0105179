"""Matrix products."""

from __future__ import annotations

import math

import jax.numpy as jnp

from paddlejax.ops.axes import number_like, resolve_axis
from paddlejax.ops.declaration import Array, Arrays, Ints, Namespace, Scalar
from paddlejax.ops.registry import kernel


def _check_matmul(x: Array, y: Array, **_: object) -> None:
    if x.dtype != y.dtype:
        raise ValueError(f"x and y must have one dtype, got {x.dtype} and {y.dtype}")


@kernel(check=_check_matmul)
def matmul(x: Array, y: Array, *, transpose_x: bool = False, transpose_y: bool = False, xp: Namespace = jnp) -> Array:
    x = x.mT if transpose_x and x.ndim > 1 else x
    y = y.mT if transpose_y and y.ndim > 1 else y
    return xp.matmul(x, y)


@kernel(check=_check_matmul)
def bmm(x: Array, y: Array, *, xp: Namespace = jnp) -> Array:
    if x.ndim != 3 or y.ndim != 3 or x.shape[0] != y.shape[0]:
        raise ValueError(f"expected two equally long stacks of matrices, got {list(x.shape)} and {list(y.shape)}")
    return xp.matmul(x, y)


@kernel(check=_check_matmul)
def matmul_with_flatten(
    x: Array, y: Array, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1, xp: Namespace = jnp
) -> Array:
    rows, columns = x.shape[:x_num_col_dims], y.shape[y_num_col_dims:]
    x = x.reshape(*rows, math.prod(x.shape[x_num_col_dims:]))
    y = y.reshape(math.prod(y.shape[:y_num_col_dims]), math.prod(columns))
    return xp.matmul(x, y).reshape(rows + columns)


@kernel(check=_check_matmul)
def _dot(x: Array, y: Array, *, xp: Namespace = jnp) -> Array:
    if x.shape != y.shape or x.ndim not in (1, 2):
        raise ValueError(f"expected vectors or matrices of one shape, got {list(x.shape)} and {list(y.shape)}")
    return xp.sum(x * y, -1, dtype=x.dtype)


@kernel
def _product(x: Array, y: Array, *, function: str, xp: Namespace = jnp) -> Array:
    return getattr(xp, function)(x, y)


@kernel
def _cross(x: Array, y: Array, *, axis: int, xp: Namespace = jnp) -> Array:
    if x.shape[resolve_axis(axis, x.ndim)] != 3:
        raise ValueError(f"axis {axis} must have size 3")
    return xp.cross(x, y, axis=axis)


def _check_add_product(input: Array, x: Array, y: Array, *, rank: int, **_: object) -> None:
    _check_matmul(x, y)
    if x.ndim != rank or y.ndim != rank or x.shape[:-2] != y.shape[:-2] or x.shape[-1] != y.shape[-2]:
        raise ValueError(f"x and y must be {rank}-D and multiply, got shapes {list(x.shape)} and {list(y.shape)}")
    product = (*x.shape[:-1], y.shape[-1])
    if input.ndim not in (rank - 1, rank) or any(n not in (1, m) for n, m in zip(input.shape[::-1], product[::-1])):
        raise ValueError(f"input must have rank {rank - 1} or {rank} and broadcast to {list(product)}")
    if input.dtype != x.dtype:
        raise ValueError(f"input must be {x.dtype}, as x is; got {input.dtype}")


@kernel(check=_check_add_product)
def _add_product(
    input: Array, x: Array, y: Array, *, beta: Scalar, alpha: Scalar, rank: int, xp: Namespace = jnp
) -> Array:
    return input * number_like(beta, x) + xp.matmul(x, y) * number_like(alpha, x)


@kernel
def _einsum(operands: Arrays, *, equation: str, xp: Namespace = jnp) -> Array:
    dtype = jnp.result_type(*[each.dtype for each in operands])
    return xp.einsum(equation, *[each.astype(dtype) for each in operands], optimize="greedy")


@kernel
def _tensordot(x: Array, y: Array, *, left: Ints, right: Ints, xp: Namespace = jnp) -> Array:
    for a, b in zip(left, right):
        if 1 in (x.shape[a], y.shape[b]):  # It broadcasts.
            x, y = x.sum(a, x.dtype, keepdims=True), y.sum(b, y.dtype, keepdims=True)
    return xp.tensordot(x, y, (left, right))


@kernel
def _vander(x: Array, *, n: int | None, increasing: bool) -> Array:
    return jnp.vander(x, n, increasing)
