"""Arithmetic, products and changes of shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from paddlejax import linalg
from paddlejax import tensor as T
from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.dtypes import numpy_dtype
from paddlejax._eager.tensor import Tensor
from paddlejax.tensor._arguments import axis_of, integers
from paddlejax.tensor._exports import export, named
from paddlejax.tensor._sparse import SparseTensor, picked, sparse, summed


def _on_values(name: str) -> Callable[..., Tensor]:
    def apply(x: Tensor, name: str | None = None) -> Tensor:
        return sparse(x)._with(dense(x.values()))

    dense = getattr(T, name)
    return named(apply, name, f"`paddle.{name}` of the stored values.")


for _name in "abs asin asinh atan atanh deg2rad expm1 isnan log1p neg rad2deg sin sinh sqrt square tan tanh".split():  # noqa: SIM905
    globals()[_name] = _on_values(_name)


def pow(x: Tensor, factor: float, name: str | None = None) -> Tensor:
    """The stored values to a power."""
    return sparse(x)._with(x.values() ** factor)


def cast(x: Tensor, index_dtype: Any = None, value_dtype: Any = None, name: str | None = None) -> Tensor:
    """The tensor with its indices, its values or both in another dtype."""
    places = sparse(x)._places.astype(numpy_dtype(index_dtype or x._places.dtype))
    return SparseTensor(places, x.values().astype(value_dtype or x.dtype), x._shape, x._is_csr)


def coalesce(x: Tensor, name: str | None = None) -> Tensor:
    """A COO tensor with its indices sorted, and the values of equal ones added."""
    return x.coalesce()


def is_same_shape(x: Tensor, y: Tensor) -> bool:
    """Whether two tensors, sparse or dense, have one shape."""
    return x._shape == y._shape


def mask_as(x: Tensor, mask: Tensor, name: str | None = None) -> Tensor:
    """The elements of the dense `x` at the places of the sparse `mask`."""
    if x._shape != sparse(mask)._shape:
        raise InvalidArgument(f"a mask of shape {list(mask._shape)} does not suit {list(x._shape)}")
    return mask._with(picked(x, mask._places))


def add(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The sum of two sparse tensors. A dense `y` is added to the stored values, as a bias is."""
    return sparse(x) + y


def subtract(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The difference of two sparse tensors."""
    return sparse(x) - y


def multiply(x: Tensor, y: Tensor | float, name: str | None = None) -> Tensor:
    """The elementwise product with a sparse tensor or a number."""
    return sparse(x) * y


def divide(x: Tensor, y: Tensor | float, name: str | None = None) -> Tensor:
    """The elementwise quotient. That of two sparse tensors stores every element, with NaN where both are zero."""
    return sparse(x) / y


def matmul(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The product of a sparse matrix, or a batch, with a dense one, which is dense, or with a sparse one."""
    return sparse(x) @ y


def mv(x: Tensor, vec: Tensor, name: str | None = None) -> Tensor:
    """The product of a sparse matrix and a dense vector."""
    return matmul(x, vec.unsqueeze(1)).squeeze(1)


def masked_matmul(x: Tensor, y: Tensor, mask: Tensor, name: str | None = None) -> Tensor:
    """The product of two dense matrices, computed only at the places of the sparse `mask`."""
    if (*x._shape[:-1], y._shape[-1]) != sparse(mask)._shape:
        raise InvalidArgument(f"a mask of shape {list(mask._shape)} does not suit {list(x._shape)} @ {list(y._shape)}")
    return mask._with((picked(x, mask._places[:-1]) * picked(y.mT, np.delete(mask._places, -2, 0))).sum(-1))


def addmm(input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0, name: Any = None) -> Tensor:
    """`beta * input + alpha * x @ y`, which is sparse if `input` and `y` are."""
    return input * beta + matmul(x, y) * alpha


def _spelt_out(x: Tensor) -> tuple[np.ndarray, Tensor]:
    """Places and values with the dense axes made sparse too."""
    inner = np.indices(sparse(x).values()._shape).reshape(x.dense_dim() + 1, -1)
    return np.vstack([x._places[:, inner[0]], inner[1:]]), x.values().flatten()


def transpose(x: Tensor, perm: Sequence[int], name: str | None = None) -> Tensor:
    """The tensor with its axes in another order."""
    if sorted(order := [axis_of(x, axis) for axis in perm]) != list(range(x.ndim)):
        raise InvalidArgument(f"{list(perm)} is no order of {x.ndim} axes")
    places, values = _spelt_out(x)
    return (summed if x._is_csr else SparseTensor)(places[order], values, [x._shape[n] for n in order], x._is_csr)


def reshape(x: Tensor, shape: Sequence[int], name: str | None = None) -> Tensor:
    """The same elements in another shape. A size of 0 keeps the axis's own, and one of -1 takes the rest."""
    sizes = [size or x._shape[axis] for axis, size in enumerate(integers(shape))]
    sizes, (places, values) = list(np.empty(x._shape, []).reshape(sizes).shape), _spelt_out(x)
    moved = np.array(np.unravel_index(np.ravel_multi_index(tuple(places), x._shape), sizes), places.dtype)
    return SparseTensor(moved, values, sizes, x._is_csr)


def slice(x: Tensor, axes: Any, starts: Any, ends: Any, name: str | None = None) -> Tensor:
    """The part between `starts` and `ends` along `axes`."""
    (places, values), shape = _spelt_out(x), list(x._shape)
    for axis, start, end in zip(integers(axes), integers(starts), integers(ends), strict=True):
        kept = range(shape[axis])[start:end]
        places[axis], shape[axis] = places[axis] - kept.start, len(kept)
    inside = np.flatnonzero(((places.T >= 0) & (shape > places.T)).all(1))
    return SparseTensor(places[:, inside], picked(values, inside[None]), shape, x._is_csr)


def sum(x: Tensor, axis: Any = None, dtype: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The sum along axes, which keeps at least one sparse axis. A CSR tensor keeps its axes."""
    axes = range(x.ndim) if axis in (None, [], ()) else [axis_of(x, each) for each in integers(axis)]
    (places, values), shape = _spelt_out(x), [1 if n in axes else size for n, size in enumerate(x._shape)]
    places[list(axes)] = 0
    kept = [n for n in range(x.ndim) if keepdim or x._is_csr or n not in axes]
    kept = kept if min(kept, default=x.ndim) < x.sparse_dim() else [0, *kept]
    values = values.astype(dtype or ("int64" if values._dtype.kind in "bi" else values.dtype))
    return summed(places[kept], values, [shape[n] for n in kept], x._is_csr)


def pca_lowrank(x: Tensor, q: int | None = None, center: bool = True, niter: int = 2, name: Any = None) -> Any:
    """`paddle.linalg.pca_lowrank` of the tensor with its zeros."""
    return linalg.pca_lowrank(sparse(x).to_dense(), q, center, niter)


__all__ = export(globals())
