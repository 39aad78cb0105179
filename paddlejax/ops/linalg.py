"""Matrix products."""

from __future__ import annotations

import math

import jax.numpy as jnp

from paddlejax.ops.declaration import Array, Namespace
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
