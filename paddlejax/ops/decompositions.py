"""Factorisations of matrices, and what is computed from them. Leading axes are a batch."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
from jax import lax

from paddlejax._core.errors import InvalidArgument
from paddlejax.ops.declaration import Array, Scalar
from paddlejax.ops.registry import IndexRange, Requirement, kernel


def _check_matrix(x: Array, **_: Any) -> None:
    if x.ndim < 2:
        raise ValueError(f"expected at least 2 axes, got shape {list(x.shape)}")


def _check_square(x: Array, **_: Any) -> None:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError(f"expected square matrices, got shape {list(x.shape)}")


def _check_cholesky(x: Array, **_: Any) -> None:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise AssertionError(f"cholesky needs square matrices, got shape {list(x.shape)}")


def _check_eigh(x: Array, UPLO: str, **_: Any) -> None:
    _check_square(x)
    if UPLO not in ("L", "U"):
        raise ValueError(f'UPLO must be "L" or "U", got {UPLO!r}')


def _stays_finite(result: Array, x: Array, y: Array | None = None, **_: Any) -> Array:
    """Where LAPACK fails, JAX gives NaN or infinities."""
    finite = result.__array_namespace__().isfinite
    return finite(result).all() | ~finite(x).all() | (y is not None and ~finite(y).all())


_INVERTIBLE = Requirement(_stays_finite, "a singular matrix has no inverse")


def _mirrored(x: Array, upper: bool) -> Array:
    """The Hermitian matrix with one triangle of `x`. Its gradient goes to both triangles."""
    full = jnp.triu(x) + jnp.triu(x, 1).mT.conj() if upper else jnp.tril(x) + jnp.tril(x, -1).mT.conj()
    return lax.stop_gradient(full) + (x - lax.stop_gradient(x))


@kernel(check=_check_cholesky, requires=Requirement(_stays_finite, "cholesky needs a positive definite matrix"))
def cholesky(x: Array, *, upper: bool = False) -> Array:
    return jnp.linalg.cholesky(_mirrored(x, upper), upper=upper)


@kernel(check=_check_eigh)
def eigh(x: Array, *, UPLO: str = "L") -> tuple[Array, Array]:
    return jnp.linalg.eigh(_mirrored(x, UPLO == "U"))


@kernel(check=lambda x, uplo, **_: _check_eigh(x, uplo))
def eigvalsh(x: Array, *, uplo: str = "L", is_test: bool = False) -> tuple[Array, None]:
    return eigh(x, UPLO=uplo)[0], None


@kernel(check=_check_square, requires=_INVERTIBLE)
def inverse(x: Array) -> Array:
    return jnp.linalg.inv(x)


@kernel(check=_check_square)
def det(x: Array) -> Array:
    return jnp.linalg.det(x)


@kernel(check=_check_square, host=True, no_grad=True)
def eigvals(x: Array) -> Array:
    return eig(x)[0]


@kernel(check=_check_square)
def _matrix_exp(x: Array) -> Array:
    return jax.scipy.linalg.expm(x)


@jax.custom_jvp
def _eig(x: Array) -> tuple[Array, Array]:
    values, vectors = jnp.linalg.eig(x)
    return values, vectors


@_eig.defjvp
def _eig_slopes(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """First-order perturbation, for distinct eigenvalues. The vectors keep their length, and their phase is free."""
    values, vectors = _eig(*primals)
    change = jnp.linalg.inv(vectors) @ tangents[0].astype(vectors.dtype) @ vectors
    gaps = values[..., None, :] - values[..., None]
    turn = vectors @ (change * jnp.where(gaps == 0, 0, 1 / jnp.where(gaps == 0, 1, gaps)))
    stretch = (vectors.conj() * turn).sum(-2, keepdims=True).real
    return (values, vectors), (jnp.diagonal(change, 0, -2, -1), turn - vectors * stretch)


@kernel(check=_check_square, host=True)
def eig(x: Array) -> tuple[Array, Array]:
    """A TPU has no such op. Only its gradient is traced."""
    values, vectors = np.linalg.eig(x) if isinstance(x, np.ndarray) else _eig(x)
    dtype = np.promote_types(x.dtype, "complex64")
    return values.astype(dtype), vectors.astype(dtype)


@kernel(check=_check_square)
def _slogdet(x: Array) -> tuple[Array, Array]:
    """The log stays real for complex matrices."""
    return jnp.linalg.slogdet(x)


@kernel(check=_check_square)
def slogdet(x: Array) -> Array:
    return jnp.stack([each.astype(x.dtype) for each in _slogdet(x)])


@kernel(
    check=_check_square, requires=_INVERTIBLE._replace(holds=lambda y, x, n: _stays_finite(y, x) if n < 0 else None)
)
def matrix_power(x: Array, *, n: int) -> Array:
    return jnp.linalg.matrix_power(x, n)


@kernel(check=_check_matrix)
def svd(x: Array, *, full_matrices: bool = False) -> tuple[Array, Array, Array]:
    u, s, vh = jnp.linalg.svd(x, full_matrices)
    return u, s, vh


@kernel(check=_check_matrix)
def svdvals(x: Array) -> Array:
    return jnp.linalg.svd(x, compute_uv=False)


@kernel(check=_check_matrix)
def qr(x: Array, *, mode: str = "reduced") -> tuple[Array, Array]:
    q, r = jnp.linalg.qr(x, "reduced" if mode == "r" else mode)
    return jnp.zeros(0, x.dtype) if mode == "r" else q, r


@kernel(check=_check_matrix)
def _pinv(x: Array, *, rcond: Scalar, hermitian: bool) -> Array:
    return jnp.linalg.pinv(_mirrored(x, False) if hermitian else x, jnp.asarray(rcond, x.real.dtype), hermitian)


@kernel(check=_check_matrix)
def lu(x: Array, *, pivot: bool = True) -> tuple[Array, Array, Array]:
    if not pivot:
        raise ValueError("lu without pivoting is not supported")
    packed, pivots, _ = lax.linalg.lu(x)
    zeros = jnp.diagonal(packed, 0, -2, -1) == 0
    return packed, pivots + 1, jnp.where(zeros.any(-1), zeros.argmax(-1) + 1, 0).astype("int32")


@kernel(check=_check_matrix, indices=lambda x, y, **_: IndexRange(y, 1, x.shape[-2] + 1), index_error=InvalidArgument)
def lu_unpack(
    x: Array, y: Array, *, unpack_ludata: bool = True, unpack_pivots: bool = True
) -> tuple[Array, Array, Array]:
    """The two flags only say which results will be read."""
    rows, k = x.shape[-2], min(x.shape[-2:])
    order = lax.linalg.lu_pivots_to_permutation(y.astype("int32") - 1, rows)
    permutation = (order[..., None, :] == jnp.arange(rows)[:, None]).astype(x.dtype)
    return permutation, jnp.tril(x, -1)[..., :k] + jnp.eye(rows, k, dtype=x.dtype), jnp.triu(x)[..., :k, :]


@kernel(check=_check_square, requires=Requirement(_stays_finite, "the matrix is singular"))
def solve(x: Array, y: Array) -> Array:
    if y.ndim == 1 or y.shape == x.shape[:-1]:
        return jnp.linalg.solve(x, y[..., None])[..., 0]
    return jnp.linalg.solve(x, y)


@kernel(check=_check_square)
def triangular_solve(
    x: Array, y: Array, *, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Array:
    _check_matrix(y)
    batch = jnp.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    x, y = (jnp.broadcast_to(each, batch + each.shape[-2:]) for each in (x, y))
    return lax.linalg.triangular_solve(
        x, y, left_side=True, lower=not upper, transpose_a=transpose, unit_diagonal=unitriangular
    )
