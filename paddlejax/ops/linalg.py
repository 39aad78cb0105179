"""Matrix products."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from string import ascii_letters

import jax.numpy as jnp

from paddlejax._core.errors import InvalidArgument
from paddlejax.ops.axes import number_like, resolve_axis
from paddlejax.ops.declaration import Array, Arrays, Namespace
from paddlejax.ops.registry import kernel

_FIRST_OF_SIZE_3 = 9  # As an axis.

_COMPLEX_WITH_REAL = {"complex64", "float32"}, {"complex128", "float64"}


def _check_matmul(x: Array, y: Array, **_: object) -> None:
    if x.dtype != y.dtype and {x.dtype.name, y.dtype.name} not in _COMPLEX_WITH_REAL:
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
def dot(x: Array, y: Array, *, xp: Namespace = jnp) -> Array:
    if x.shape != y.shape or x.ndim not in (1, 2):
        raise ValueError(f"expected vectors or matrices of one shape, got {list(x.shape)} and {list(y.shape)}")
    return xp.sum(x * y, -1, dtype=x.dtype)


@kernel
def mv(x: Array, vec: Array, *, xp: Namespace = jnp) -> Array:
    if (x.ndim, vec.ndim) != (2, 1) or x.dtype != vec.dtype:
        raise ValueError(
            f"expected a matrix and a vector of one dtype, got shapes {list(x.shape)} and {list(vec.shape)}"
        )
    return xp.matmul(x, vec)


@kernel
def kron(x: Array, y: Array, *, xp: Namespace = jnp) -> Array:
    return xp.kron(x, y)


@kernel
def cross(x: Array, y: Array, *, axis: int = _FIRST_OF_SIZE_3, xp: Namespace = jnp) -> Array:
    if x.shape != y.shape or 3 not in x.shape:
        raise ValueError(f"expected one shape with an axis of size 3, got {list(x.shape)} and {list(y.shape)}")
    axis = x.shape.index(3) if axis == _FIRST_OF_SIZE_3 else axis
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


def add_product(
    input: Array, x: Array, y: Array, *, beta: float = 1.0, alpha: float = 1.0, xp: Namespace = jnp
) -> Array:
    return input * number_like(beta, x) + xp.matmul(x, y) * number_like(alpha, x)


for _name, _rank in ("addmm", 2), ("baddbmm", 3):
    kernel(add_product, names=_name, check=functools.partial(_check_add_product, rank=_rank))


def einsum_terms(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with letters in place of `...`."""
    inputs, arrow, output = equation.partition("->")
    terms = inputs.split(",")
    if len(terms) != len(ranks):
        raise InvalidArgument(f"einsum: {equation!r} names {len(terms)} operands, got {len(ranks)}")
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    widths = [max(rank - len(term) + 3, 0) if "..." in term else 0 for term, rank in zip(terms, ranks)]
    batch = "".join([c for c in ascii_letters if c not in equation][: max(widths)])
    terms = [term.replace("...", batch[len(batch) - width :]) for term, width in zip(terms, widths)]
    return terms, output.replace("...", batch)


@kernel
def einsum(x: Arrays, *, equation: str, xp: Namespace = jnp) -> tuple[Array, None, None]:
    dtype = functools.reduce(jnp.promote_types, [each.dtype for each in x])
    return xp.einsum(equation, *[each.astype(dtype) for each in x], optimize="greedy"), None, None
