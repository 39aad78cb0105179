"""JAX's primitives of linear algebra on NumPy and SciPy, which call the same LAPACK routines.

A rule gives NotImplemented for a matrix that has no result, since JAX gives NaN for just that one of a batch.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import NotImplementedType

import numpy as np

Results = np.ndarray | Sequence[np.ndarray] | NotImplementedType


def _lapack(rule: Callable[..., Results]) -> Callable[..., Results]:
    @functools.wraps(rule)
    def guarded(x: np.ndarray, *others: np.ndarray, **params: object) -> Results:
        if x.dtype.kind not in "fc" or x.itemsize < 4 or not all(each.size for each in (x, *others)):
            return NotImplemented
        try:
            return rule(x, *others, **params)
        except np.linalg.LinAlgError:
            return NotImplemented

    return guarded


def _triangular_solve(a: np.ndarray, b: np.ndarray, *, left_side: bool, lower: bool, **p: bool) -> Results:
    from scipy.linalg import solve_triangular

    a, b = a.conj() if p["conjugate_a"] else a, b if left_side else b.mT
    x, transposed = np.empty(b.shape, b.dtype), int(p["transpose_a"] == left_side)
    for at in np.ndindex(b.shape[:-2]):
        x[at] = solve_triangular(a[at], b[at], transposed, lower, p["unit_diagonal"], check_finite=False)
    return x if left_side else x.mT


def _lu(x: np.ndarray) -> Results:
    from scipy.linalg import get_lapack_funcs

    factors, pivots = np.empty(x.shape, x.dtype), np.empty((*x.shape[:-2], min(x.shape[-2:])), np.int32)
    getrf = get_lapack_funcs("getrf", dtype=x.dtype)
    for at in np.ndindex(x.shape[:-2]):
        factors[at], pivots[at], _ = getrf(x[at])
    return factors, pivots, _permutation(pivots, permutation_size=x.shape[-2])


def _permutation(pivots: np.ndarray, *, permutation_size: int) -> np.ndarray:
    order = np.tile(np.arange(permutation_size), (*pivots.shape[:-1], 1))
    batch = np.indices(pivots.shape[:-1], sparse=True)
    for row in range(pivots.shape[-1]):
        other = (*batch, pivots[..., row])
        order[..., row], order[other] = order[other], order[..., row].copy()
    return order


def _svd(x: np.ndarray, *, full_matrices: bool, compute_uv: bool, **_: object) -> Results:
    if not compute_uv:
        return [np.linalg.svdvals(x)]
    u, s, vh = np.linalg.svd(x, full_matrices)
    return s, u, vh


def _fft(x: np.ndarray, *, fft_type: int, fft_lengths: Sequence[int]) -> Results:
    transforms: list[Callable[..., np.ndarray]] = [np.fft.fftn, np.fft.ifftn, np.fft.rfftn, np.fft.irfftn]
    return transforms[fft_type](x, fft_lengths, range(-len(fft_lengths), 0))


_FACTORISATIONS: dict[str, Callable[..., Results]] = {
    "cholesky": np.linalg.cholesky,
    "eigh": lambda x, *, lower, **_: np.linalg.eigh(x, "L" if lower else "U")[::-1],
    "fft": _fft,
    "lu": _lu,
    "qr": lambda x, *, full_matrices, **_: np.linalg.qr(x, "complete" if full_matrices else "reduced"),
    "svd": _svd,
    "triangular_solve": _triangular_solve,
}
RULES = {name: _lapack(rule) for name, rule in _FACTORISATIONS.items()} | {"lu_pivots_to_permutation": _permutation}
