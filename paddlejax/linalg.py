"""Linear algebra. Matrices are the last two axes, and the others a batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.dispatch import call
from paddlejax._eager.tensor import Tensor
from paddlejax.tensor._arguments import axis_of, integers
from paddlejax.tensor._checks import checked_now, seen_anywhere
from paddlejax.tensor._exports import export, with_aliases, write_out
from paddlejax.tensor._operands import as_float, cast, new_tensor
from paddlejax.tensor.diagonals import diagonal
from paddlejax.tensor.products import cross, matmul, vecdot
from paddlejax.tensor.random import randn


def _eye(x: Tensor) -> Tensor:
    return new_tensor(np.eye(x._shape[-1]), x._dtype)


def matrix_transpose(x: Tensor, name: str | None = None) -> Tensor:
    """Swap the last two axes."""
    return x.mT


def vector_norm(
    x: Tensor, p: float = 2.0, axis: Any = None, keepdim: bool = False, name: str | None = None, *, dtype: Any = None
) -> Tensor:
    """The `p`-norm of the elements along the axes, by default all of them. Its slope at 0 is 0."""
    if isinstance(p, str):
        raise InvalidArgument(f"the p of a vector norm must be a number, got {p!r}")
    x = as_float(x if dtype is None else x.astype(dtype))
    axes = sorted({axis_of(x, each) for each in integers(() if axis is None else axis)})
    if len(axes) in (0, x.ndim):
        return call("p_norm", x, porder=float(p), keepdim=keepdim, asvector=True)
    if len(axes) == 1:
        return call("p_norm", x, porder=float(p), axis=axes[0], keepdim=keepdim)
    rows = call("transpose", x, perm=[*(each for each in range(x.ndim) if each not in axes), *axes])
    norms = call("p_norm", call("flatten", rows, start_axis=-len(axes), stop_axis=-1), porder=float(p))
    return call("unsqueeze", norms, axis=axes) if keepdim else norms


def matrix_norm(
    x: Tensor, p: Any = "fro", axis: Sequence[int] = (-2, -1), keepdim: bool = False, name: str | None = None
) -> Tensor:
    """The norm "fro" or "nuc", or the one induced by a `p` of 1, 2 or infinity; negated, those take the minimum."""
    if len(axis) != 2 or not all(-x.ndim <= each < x.ndim for each in axis):
        raise InvalidArgument(f"a matrix norm needs two axes of a tensor of rank {x.ndim}, got {axis}")
    if p == "fro":
        return vector_norm(x, 2, axis, keepdim)
    if p not in ("nuc", 1, -1, 2, -2, np.inf, -np.inf):
        raise InvalidArgument(f"there is no matrix norm for p={p!r}")
    matrices = x.moveaxis(list(axis), [-2, -1])
    sizes = svdvals(matrices) if p in ("nuc", 2, -2) else matrices.abs().sum(-2 if p in (1, -1) else -1)
    result = sizes.sum(-1) if p == "nuc" else sizes.max(-1) if p > 0 else sizes.min(-1)
    return result.unsqueeze(sorted(each % x.ndim for each in axis)) if keepdim else result


def norm(
    x: Tensor,
    p: Any = None,
    axis: Any = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: Any = None,
    name: str | None = None,
) -> Tensor:
    """`matrix_norm` for two axes, and otherwise `vector_norm`. By default it is the 2-norm of all the elements.

    >>> paddle.norm(paddle.to_tensor([[3.0, 4.0], [0.0, 2.0]]), axis=1).tolist()
    [5.0, 2.0]
    """
    x = x if dtype is None else x.astype(dtype)
    if p == "nuc" or (isinstance(axis, (list, tuple)) and len(axis) > 1):
        return write_out(matrix_norm(x, "fro" if p is None else p, (-2, -1) if axis is None else axis, keepdim), out)
    return write_out(vector_norm(x, 2 if p in (None, "fro") else p, axis, keepdim), out)


def dist(x: Tensor, y: Tensor, p: float = 2, name: str | None = None) -> Tensor:
    """The `p`-norm of `x - y`."""
    return call("dist", x, y, p=p)


def cdist(
    x: Tensor,
    y: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
    name: str | None = None,
) -> Tensor:
    """The distance from each row of `x` to each row of `y`. A matrix product is faster for many, and less exact.

    [..., m, d] and [..., n, d] give [..., m, n].
    """
    if min(x.ndim, y.ndim) < 2 or x._shape[-1] != y._shape[-1] or p < 0:
        raise AssertionError(f"cdist needs rows of one length and p >= 0, got {x.shape}, {y.shape} and {p}")
    many = any(type(rows) is int and rows > 25 for rows in (x._shape[-2], y._shape[-2]))
    modes = {
        "use_mm_for_euclid_dist_if_necessary": many,
        "use_mm_for_euclid_dist": True,
        "donot_use_mm_for_euclid_dist": False,
    }
    if compute_mode not in modes:
        raise AssertionError(f"compute_mode must be one of {list(modes)}, got {compute_mode!r}")
    if p == 2 and modes[compute_mode]:
        squares = (x * x).sum(-1, keepdim=True) + (y * y).sum(-1).unsqueeze(-2) - 2 * matmul(x, y, transpose_y=True)
        return squares.clip(min=1e-30).sqrt()
    return vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, -1)


def cond(x: Tensor, p: Any = None, name: str | None = None) -> Tensor:
    """The condition number in a `matrix_norm`, by default the spectral one."""
    if p in (None, 2, -2):
        values = svdvals(x)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    return matrix_norm(x, p) * matrix_norm(inv(x), p)


def inv(x: Tensor, name: str | None = None) -> Tensor:
    """The inverse of each matrix of [..., n, n]. A singular one raises."""
    return checked_now(call("inverse", x))


inverse = inv


def pinv(x: Tensor, rcond: Any = 1e-15, hermitian: bool = False, name: str | None = None) -> Tensor:
    """The pseudo-inverse, without the singular values below `rcond` times the largest.

    [..., m, n] gives [..., n, m].
    """
    return call("_pinv", x, rcond=rcond, hermitian=hermitian)


def det(x: Tensor, name: str | None = None) -> Tensor:
    """The determinant of each matrix: [..., n, n] gives [...]."""
    return call("det", x)


def slogdet(x: Tensor, name: str | None = None) -> Tensor:
    """The determinant's sign and the log of its size, stacked: [..., n, n] gives [2, ...]."""
    return call("slogdet", x)


def matrix_exp(x: Tensor, name: str | None = None) -> Tensor:
    """The matrix exponential."""
    return call("_matrix_exp", x)


def matrix_power(x: Tensor, n: int, name: str | None = None) -> Tensor:
    """The product of `n` copies of the matrix, or of its inverse."""
    return call("matrix_power", inv(x) if n < 0 else x, n=abs(n))


def matrix_rank(
    x: Tensor, tol: Any = None, hermitian: bool = False, atol: Any = None, rtol: Any = None, name: str | None = None
) -> Tensor:
    """How many singular values exceed `tol`, or both `atol` and `rtol` times the largest."""
    if tol is not None and (atol is not None or rtol is not None):
        raise InvalidArgument("give tol, or atol and rtol")
    if tol is None and atol is None and rtol is None:
        return call("matrix_rank", x, hermitian=hermitian)
    real = np.finfo(x._dtype).dtype
    if tol is not None:
        return call("matrix_rank_tol", x, new_tensor(tol, real), use_default_tol=False, hermitian=hermitian)
    limits = new_tensor(0 if atol is None else atol, real), None if rtol is None else new_tensor(rtol, real)
    return call("matrix_rank_atol_rtol", x, *limits, hermitian=hermitian)


def multi_dot(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """The product of several matrices, from the left."""
    return call("multi_dot", list(x))


def cholesky(x: Tensor, upper: bool = False, name: str | None = None) -> Tensor:
    """The triangular `L` with `x = L @ L.T`, or its transpose."""
    return checked_now(call("cholesky", x, upper=upper))


def eigh(x: Tensor, UPLO: str = "L", name: str | None = None) -> tuple[Tensor, Tensor]:
    """The rising eigenvalues and the eigenvectors of a Hermitian matrix, given by its lower or upper triangle.

    [..., n, n] gives values [..., n], and vectors as the columns of [..., n, n].
    """
    return call("eigh", x, UPLO=UPLO)


def eigvalsh(x: Tensor, UPLO: str = "L", name: str | None = None) -> Tensor:
    """The eigenvalues of `eigh`."""
    return call("eigvalsh", x, uplo=UPLO)[0]


def eig(x: Tensor, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The complex eigenvalues [..., n] of [..., n, n], and the eigenvectors as the columns of [..., n, n]."""
    return call("eig", x)


def eigvals(x: Tensor, name: str | None = None) -> Tensor:
    """The complex eigenvalues."""
    return call("eigvals", x)


def svd(x: Tensor, full_matrices: bool = False, name: str | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """`U`, `S` and `VH`, with `x = U @ diag(S) @ VH`.

    For [..., m, n] and `k = min(m, n)` they are [..., m, k], [..., k] and [..., k, n]. `full_matrices` makes `U` and
    `VH` square.

    >>> [each.shape for each in paddle.linalg.svd(paddle.ones([5, 3]))]
    [paddle.Size([5, 3]), paddle.Size([3]), paddle.Size([3, 3])]
    """
    return call("svd", x, full_matrices=full_matrices)


def svdvals(x: Tensor, name: str | None = None) -> Tensor:
    """The singular values, falling: [..., m, n] gives [..., min(m, n)]."""
    return call("svdvals", x)


def svd_lowrank(
    x: Tensor, q: int | None = None, niter: int = 2, M: Tensor | None = None, name: str | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """`U`, `S` and `V` for about the `q` largest singular values of `x - M`, by `niter` steps from a random start."""
    q = min(6, *x._shape[-2:]) if q is None else q
    if not 0 <= q <= min(x._shape[-2:]) or niter < 0:
        raise InvalidArgument(f"q must fit the matrices of {list(x._shape)} and niter be at least 0; got {q}, {niter}")
    x = x if M is None else x - M
    basis = qr(x @ randn([x._shape[-1], q], x.dtype))[0]
    for _ in range(niter):
        basis = qr(x @ qr(x.mT.conj() @ basis)[0])[0]
    left, values, right = svd(basis.mT.conj() @ x)
    return basis @ left, values, right.mT.conj()


def pca_lowrank(
    x: Tensor, q: int | None = None, center: bool = True, niter: int = 2, name: str | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """`svd_lowrank` of the rows less their mean. The columns of `V` are the principal directions."""
    return svd_lowrank(x, q, niter, x.mean(-2, keepdim=True) if center else None)


def qr(x: Tensor, mode: str = "reduced", name: str | None = None) -> Any:
    """An orthogonal `Q` and a triangular `R`, "reduced" or "complete"; for mode "r" only `R`.

    For [..., m, n] they are [..., m, k] and [..., k, n], where k is `min(m, n)`, or m if complete.
    """
    return call("qr", x, mode="reduced")[1] if mode == "r" else call("qr", x, mode=mode)


def lu(x: Tensor, pivot: bool = True, get_infos: bool = False, name: str | None = None) -> tuple[Tensor, ...]:
    """Both triangular factors in one matrix, the pivots from 1, and if asked the place of the first zero pivot."""
    return call("lu", x, pivot=pivot)[: 3 if get_infos else 2]


def lu_unpack(
    x: Tensor, y: Tensor, unpack_ludata: bool = True, unpack_pivots: bool = True, name: str | None = None
) -> Any:
    """`P`, `L` and `U` from the results of `lu`, with None for those that are not asked for."""
    permutation, *factors = call("lu_unpack", x, y)
    return permutation.detach() if unpack_pivots else None, *(factors if unpack_ludata else (None, None))


def lu_solve(b: Tensor, lu: Tensor, pivots: Tensor, trans: str = "N", name: str | None = None) -> Tensor:
    """Solve `A @ X = b` from `lu(A)`; `trans` "T" transposes `A`, and "C" conjugates it too."""
    if trans not in ("N", "T", "C"):
        raise InvalidArgument(f'trans must be "N", "T" or "C", got {trans!r}')
    permutation, lower, upper = lu_unpack(lu.conj() if trans == "C" else lu, pivots)
    if trans == "N":
        return triangular_solve(upper, triangular_solve(lower, permutation.mT @ b, False))
    return permutation @ triangular_solve(lower, triangular_solve(upper, b, True, True), False, True)


def solve(x: Tensor, y: Tensor, left: bool = True, name: str | None = None) -> Tensor:
    """The `X` with `x @ X = y`, or if not `left` with `X @ x = y`.

    `x` is [..., n, n], and `y` [..., n, k] or a vector.

    >>> paddle.linalg.solve(paddle.to_tensor([[2.0, 0.0], [0.0, 4.0]]), paddle.to_tensor([2.0, 2.0])).tolist()
    [1.0, 0.5]
    """
    return checked_now(call("solve", x, y) if left else call("solve", x.mT, y.mT).mT)


def triangular_solve(
    x: Tensor,
    y: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
    name: str | None = None,
) -> Tensor:
    """`solve` for the upper or lower triangle of `x`, or its `transpose`. `unitriangular` makes the diagonal ones."""
    return call("triangular_solve", x, y, upper=upper, transpose=transpose, unitriangular=unitriangular)


def cholesky_solve(x: Tensor, y: Tensor, upper: bool = False, name: str | None = None) -> Tensor:
    """The `X` with `A @ X = x`, where `y` is `cholesky(A, upper)`."""
    return call("cholesky_solve", x, y, upper=upper)


def cholesky_inverse(x: Tensor, upper: bool = False, name: str | None = None) -> Tensor:
    """The inverse of a matrix, from its `cholesky` factor."""
    return cholesky_solve(_eye(x), x, upper)


def lstsq(
    x: Tensor, y: Tensor, rcond: float | None = None, driver: str | None = None, name: str | None = None
) -> tuple[Tensor, ...]:
    """The least-squares solution, residuals, rank and singular values. `driver` only says which of them are empty.

    For `x` [..., m, n] and `y` [..., m, k], the solution is the [..., n, k] that brings `x @ solution` nearest to `y`.
    """
    if (driver := driver or "gelsy") not in ("gels", "gelsy", "gelsd", "gelss"):
        raise InvalidArgument(f"unknown driver {driver!r}")
    rows, columns = x._shape[-2:]
    rcond = float(np.finfo(x._dtype).eps) * max(rows, columns) if rcond is None else rcond
    solution, residuals, rank, values = call("lstsq", x, y, rcond=rcond, driver=driver)
    return (
        solution,
        residuals,
        new_tensor([], "int64") if driver == "gels" else rank,
        values if driver in ("gelsd", "gelss") else new_tensor([], x._dtype),
    )


def _reflections(x: Tensor, tau: Tensor) -> Tensor:
    vectors = x.tril(-1) + new_tensor(np.eye(x._shape[-2], x._shape[-1]), x._dtype)
    product = new_tensor(np.eye(x._shape[-2]), x._dtype)
    for column in range(tau._shape[-1]):
        v = vectors[..., column, None]
        product = product - tau[..., column, None, None] * (product @ v) @ v.mT.conj()
    return product


def householder_product(x: Tensor, tau: Tensor, name: str | None = None) -> Tensor:
    """The first columns of the product of the reflections that LAPACK's QR packs into `x` and `tau`."""
    return _reflections(x, tau)[..., : x._shape[-1]]


def ormqr(
    x: Tensor, tau: Tensor, y: Tensor, left: bool = True, transpose: bool = False, name: str | None = None
) -> Tensor:
    """Multiply `y` by the whole product of those reflections."""
    q = _reflections(x, tau)
    q = q.mT.conj() if transpose else q
    return q @ y if left else y @ q


def cov(
    x: Tensor,
    rowvar: bool = True,
    ddof: bool = True,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """The covariances of the rows, or columns. `fweights` repeat observations, and `aweights` weigh them.

    Each row of `x` is a variable, or without `rowvar` each column; n variables give [n, n]. `ddof` makes it unbiased.
    """
    if x.ndim not in (1, 2):
        raise InvalidArgument(f"cov needs a vector or a matrix, got shape {list(x._shape)}")
    x = x.unsqueeze(0) if x.ndim == 1 else x if rowvar else x.mT
    ones = call("full", shape=x._shape[1:], value=1, dtype=x._dtype)
    repeats, importance = (ones if each is None else cast(each, x._dtype) for each in (fweights, aweights))
    if any(each._shape != ones._shape or seen_anywhere(each < 0) for each in (repeats, importance)):
        raise InvalidArgument("weights must hold one number for each observation, none of them negative")
    weights = repeats * importance
    total = weights.sum()
    centred = x - (x * weights).sum(1, keepdim=True) / total
    freedom = total - (weights * importance).sum() / total if ddof else total
    return ((centred * weights) @ centred.mT.conj() / freedom.clip(min=0)).squeeze()


def corrcoef(x: Tensor, rowvar: bool = True, name: str | None = None) -> Tensor:
    """The correlations of the rows, or columns."""
    c = cov(x, rowvar)
    return (c / (diagonal(c).outer(diagonal(c)).sqrt() if c.ndim else c)).clip(-1, 1)


__all__ = export(globals())
for _name in __all__:
    globals()[_name] = with_aliases(globals()[_name])
    setattr(Tensor, _name, globals()[_name])
__all__ += ["cross", "diagonal", "matmul", "vecdot"]


def __dir__() -> list[str]:
    return __all__
