"""Ranks, least squares, and solutions from a factorisation. Leading axes are a batch."""

from __future__ import annotations

import functools

import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
from jax import lax

from paddlejax.ops.declaration import Array, Arrays, Namespace, Scalar
from paddlejax.ops.decompositions import _check_matrix, _check_square, _slogdet, eigh, svdvals, triangular_solve
from paddlejax.ops.registry import IndexRange, kernel


@kernel
def multi_dot(x: Arrays, *, xp: Namespace = jnp) -> Array:
    return functools.reduce(xp.matmul, x)


@kernel(check=lambda y, **_: _check_square(y))
def cholesky_solve(x: Array, y: Array, *, upper: bool = False) -> Array:
    lower = y.mT.conj() if upper else y
    return triangular_solve(lower.conj(), triangular_solve(lower, x, upper=False), upper=False, transpose=True)


@kernel(
    check=lambda lu, **_: _check_square(lu), indices=lambda lu, pivots, **_: IndexRange(pivots, 1, lu.shape[-1] + 1)
)
def lu_solve(b: Array, lu: Array, pivots: Array, *, trans: str = "N") -> Array:
    return jax.scipy.linalg.lu_solve((lu, pivots - 1), b, "NTC".index(trans))


@kernel(check=_check_square)
def slogdet_v2(x: Array) -> tuple[Array, Array]:
    return _slogdet(x)


def _rank(x: Array, atol: Array, rtol: Array, hermitian: bool) -> Array:
    values = jnp.abs(eigh(x)[0]) if hermitian else svdvals(x)
    return (values > jnp.maximum(atol, rtol * values.max(-1, initial=0))[..., None]).sum(-1, dtype=int)


def _default_rtol(x: Array) -> float:
    return float(jnp.finfo(x.dtype).eps) * max(x.shape[-2:])


@kernel(check=_check_matrix)
def matrix_rank(x: Array, *, tol: float = 0.0, use_default_tol: bool = True, hermitian: bool = False) -> Array:
    return _rank(x, 0, _default_rtol(x), hermitian) if use_default_tol else _rank(x, tol, 0, hermitian)


@kernel(check=_check_matrix)
def matrix_rank_tol(x: Array, atol_tensor: Array, *, use_default_tol: bool = True, hermitian: bool = False) -> Array:
    return _rank(x, atol_tensor, _default_rtol(x) if use_default_tol else 0, hermitian)


@kernel(check=_check_matrix)
def matrix_rank_atol_rtol(x: Array, atol: Array, rtol: Array | None = None, *, hermitian: bool = False) -> Array:
    return _rank(x, atol, jnp.where(atol > 0, 0, _default_rtol(x)) if rtol is None else rtol, hermitian)


@kernel(check=_check_matrix)
def _rank_as_int32(
    x: Array,
    tol_tensor: Array | None = None,
    *,
    tol: float = 0.0,
    use_default_tol: bool = True,
    hermitian: bool = False,
) -> Array:
    """Until Paddle 3, a rank was an int32."""
    atol, rtol = (0, _default_rtol(x)) if use_default_tol else (tol, 0)
    return _rank(x, atol if tol_tensor is None else tol_tensor, rtol, hermitian).astype("int32")


@kernel(check=_check_matrix, host=True, no_grad=True)
def lstsq(x: Array, y: Array, *, rcond: Scalar = 0.0, driver: str = "gels") -> tuple[Array, Array, Array, Array]:
    """There are residuals only if the rank is full."""
    rcond, (rows, columns) = 0 if driver == "gels" else np.asarray(rcond).item(), x.shape[-2:]
    solution, values = np.linalg.pinv(x, rcond) @ y, np.linalg.svd(x, compute_uv=False)
    rank = (values > rcond * values[..., :1]).sum(-1, dtype="int32")
    has_residuals = rows > columns and driver != "gelsy" and (rank == columns).all()
    residuals = np.square(x @ solution - y).sum(-2) if has_residuals else np.zeros(0, x.dtype)
    return solution, residuals, rank, values


@kernel(no_grad="u v")
def spectral_norm(
    weight: Array, u: Array, v: Array, *, dim: int = 0, power_iters: int = 1, eps: float = 1e-12
) -> Array:
    matrix, u, v = jnp.moveaxis(weight, dim, 0).reshape(weight.shape[dim], -1), u.reshape(-1), v.reshape(-1)
    for _ in range(power_iters):
        v = u @ matrix
        u = matrix @ (v := v / (jnp.linalg.norm(v) + eps))
        u = u / (jnp.linalg.norm(u) + eps)
    return weight / (lax.stop_gradient(u) @ (matrix @ lax.stop_gradient(v)))
