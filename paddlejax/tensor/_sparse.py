"""Sparse tensors: positions on the host, and a dense tensor of values that ops and gradients work on."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._eager.dispatch import call
from paddlejax._eager.graph_mode import require_dynamic
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.tensor import Tensor, from_array
from paddlejax.tensor._exports import method
from paddlejax.tensor._operands import new_tensor


class _NotDense(LazyArray):
    __slots__ = ()

    @property
    def recording(self) -> Any:  # type: ignore[override]
        raise InvalidType("this op takes dense tensors; use paddle.sparse, or to_dense()")


class SparseTensor(Tensor):
    """A tensor in COO or CSR layout. Both keep `_places`, an array with a row for each sparse axis."""

    def __init__(self, places: np.ndarray, values: Tensor, shape: Sequence[int], is_csr: bool = False) -> None:
        require_dynamic("a sparse tensor")
        self._places, self._values, self._is_csr = places, values, is_csr
        self._lazy = _NotDense(None, (tuple(map(int, shape)), values._dtype))

    def _with(self, values: Tensor) -> SparseTensor:
        """Other values at the same places."""
        return SparseTensor(self._places, values, [*self._shape[: len(self._places)], *values._shape[1:]], self._is_csr)

    def _positions(self) -> np.ndarray:
        """Each value's place in the flattened sparse axes."""
        return np.ravel_multi_index(tuple(self._places), self._shape[: len(self._places)])

    stop_gradient = property(
        lambda self: self._values.stop_gradient, lambda self, stops: setattr(self._values, "stop_gradient", stops)
    )
    is_leaf = property(lambda self: self._values.is_leaf)
    grad = property(lambda self: None if self._values._grad is None else self._with(self._values._grad))

    def backward(self, grad_tensor: SparseTensor | None = None, retain_graph: bool = False) -> None:
        """Backpropagate from the values."""
        self._values.backward(None if grad_tensor is None else grad_tensor._values, retain_graph)

    def detach(self) -> SparseTensor:
        """The same tensor, outside the tape."""
        return self._with(self._values.detach())

    def astype(self, dtype: Any) -> SparseTensor:
        """The values in another dtype."""
        return self._with(self._values.astype(dtype))

    def __repr__(self) -> str:
        parts = ("crows", "cols", "values") if self._is_csr else ("indices", "values")
        listed = "".join(f",\n       {name}={getattr(self, name)().numpy()}" for name in parts)
        return f"Tensor(shape={list(self._shape)}, dtype={self.dtype}, stop_gradient={self.stop_gradient}{listed})"

    __str__ = __repr__

    def __add__(self, y: Any) -> Tensor:
        return _combined(operator.add, self, y)

    def __sub__(self, y: Any) -> Tensor:
        return _combined(operator.sub, self, sparse(y))

    def __mul__(self, y: Any) -> Tensor:
        return _combined(operator.mul, self, y)

    def __rmul__(self, y: Any) -> Tensor:
        return self * y

    def __neg__(self) -> Tensor:
        return self._with(self.values().neg())

    def __truediv__(self, y: Any) -> Tensor:
        if not isinstance(y, SparseTensor):
            return _combined(operator.truediv, self, y)
        everywhere = np.indices(self._shape).reshape(self.ndim, -1)
        return SparseTensor(everywhere, (self.to_dense() / y.to_dense()).flatten(), self._shape, self._is_csr)

    def __matmul__(self, y: Any) -> Tensor:
        shape, places = self._shape, self._places
        if self.dense_dim() or not 2 <= self.ndim == y.ndim or (*shape[:-2], shape[-1]) != y._shape[:-1]:
            raise InvalidArgument(f"cannot multiply sparse {list(shape)} by {list(y._shape)}")
        terms = self.values().unsqueeze(1) * picked(y.to_dense(), np.delete(places, -2, 0))
        product = SparseTensor(places[:-1], terms, [*shape[:-1], y._shape[-1]]).to_dense()
        if y.is_dense():
            return product
        return product.to_sparse_csr() if self._is_csr else product.to_sparse_coo(self.ndim)


def _aligned(x: Tensor, y: Tensor) -> list[SparseTensor]:
    """Both tensors, with a value at each place that either has."""
    if (sparse(x)._shape, x.sparse_dim()) != (sparse(y, x._is_csr)._shape, y.sparse_dim()):
        raise InvalidArgument(f"the sparse tensors differ in shape: {list(x._shape)} and {list(y._shape)}")
    places, owners = np.unique(np.hstack([x._places, y._places]), axis=1, return_inverse=True)
    parts = zip((x, y), np.split(owners.ravel(), [x.nnz()]))
    return [SparseTensor(places, added_at(rows, z.values(), places.shape[1]), x._shape, x._is_csr) for z, rows in parts]


def _combined(function: Any, x: Tensor, y: Any) -> Tensor:
    if not isinstance(y, SparseTensor):
        return sparse(x)._with(function(x.values(), y))
    x, y = _aligned(x, y)
    return x._with(function(x.values(), y.values()))


def summed(places: np.ndarray, values: Tensor, shape: Sequence[int], is_csr: bool = False) -> SparseTensor:
    """A sparse tensor whose places are sorted, with the values of equal ones added."""
    unique, owners = np.unique(places, axis=1, return_inverse=True)
    return SparseTensor(unique, added_at(owners, values, unique.shape[1]), shape, is_csr)


def added_at(rows: np.ndarray, values: Tensor, count: int) -> Tensor:
    """`count` rows of zeros, to which each of `values` is added at its row."""
    zeros = call("full", shape=(count, *values._shape[1:]), value=0, dtype=values._dtype)
    return call("index_add", zeros, from_array(rows.astype(np.int64).ravel()), values, axis=0)


def picked(x: Tensor, places: np.ndarray) -> Tensor:
    """A dense tensor's elements at these places."""
    return call("gather_nd", x, from_array(np.ascontiguousarray(places.T, np.int64)))


def sparse(x: Any, is_csr: bool | None = None) -> SparseTensor:
    """`x`, which must be sparse, and in that layout if one is given."""
    if not isinstance(x, SparseTensor) or is_csr not in (None, x._is_csr):
        raise InvalidArgument(f"expected a sparse{'' if is_csr is None else ' CSR' if is_csr else ' COO'} tensor")
    return x


@method
def to_sparse_coo(self: Tensor, sparse_dim: int) -> SparseTensor:
    """The elements that are not zero, with the first `sparse_dim` axes as their indices."""
    if isinstance(self, SparseTensor):
        return SparseTensor(self._places, self._values, self._shape)
    if not 0 < sparse_dim <= self.ndim:
        raise InvalidArgument(f"sparse_dim must be from 1 to {self.ndim}, got {sparse_dim}")
    places = np.argwhere((self.numpy() != 0).any(tuple(range(sparse_dim, self.ndim)))).T
    return SparseTensor(places, picked(self, places), self._shape)


@method
def to_sparse_csr(self: Tensor) -> SparseTensor:
    """A matrix, or a batch of them, in CSR layout."""
    if self.ndim not in (2, 3) or (coo := coalesce(to_sparse_coo(self, self.ndim)))._values.ndim > 1:
        raise InvalidArgument(f"CSR holds 2 or 3 sparse axes and no dense one, got shape {list(self._shape)}")
    return SparseTensor(coo._places, coo._values, self._shape, is_csr=True)


@method
def to_dense(self: Tensor) -> Tensor:
    """The tensor with its zeros."""
    if not isinstance(self, SparseTensor):
        return self
    rows = added_at(self._positions(), self._values, int(np.prod(self._shape[: len(self._places)])))
    return call("reshape", rows, shape=self._shape)


@method
def coalesce(self: Tensor, name: str | None = None) -> SparseTensor:
    """A COO tensor with its indices sorted, and the values of equal ones added."""
    return summed((x := sparse(self, is_csr=False))._places, x._values, x._shape)


@method
def crows(self: Tensor) -> Tensor:
    """Where each row of a CSR tensor starts among its own matrix's values, and where the last one ends."""
    x = sparse(self, is_csr=True)
    counts = np.zeros((*x._shape[:-2], x._shape[-2] + 1), x._places.dtype)
    np.add.at(counts, (*x._places[:-2], x._places[-2] + 1), 1)
    return new_tensor(counts.cumsum(-1).ravel(), x._places.dtype)


def _describe(name: str, function: Any, doc: str) -> None:
    function.__name__, function.__qualname__, function.__doc__ = name, f"Tensor.{name}", doc
    method(function)


_describe("is_sparse", lambda self: isinstance(self, SparseTensor), "Whether it is in COO or CSR layout.")
_describe("is_dense", lambda self: not self.is_sparse(), "Whether it is not sparse.")
_describe("is_sparse_coo", lambda self: self.is_sparse() and not self._is_csr, "Whether it is in COO layout.")
_describe("is_sparse_csr", lambda self: self.is_sparse() and self._is_csr, "Whether it is in CSR layout.")
_describe("is_same_shape", lambda self, y: self._shape == y._shape, "Whether `y` has its shape.")
_describe("values", lambda self: sparse(self)._values, "The elements that a sparse tensor stores.")
_describe("indices", lambda self: new_tensor(sparse(self, False)._places), "A COO tensor's, a row for each axis.")
_describe(
    "cols", lambda self: new_tensor(sparse(self, True)._places[-1]), "The column of each of a CSR tensor's values."
)
_describe("nnz", lambda self: len(sparse(self)._values), "How many values a sparse tensor stores.")
_describe("sparse_dim", lambda self: len(self._places) if self.is_sparse() else 0, "How many axes are sparse.")
_describe("dense_dim", lambda self: self.ndim - self.sparse_dim(), "How many axes are dense.")
_describe(
    "is_coalesced",
    lambda self: self.is_sparse_coo() and bool(np.all(np.diff(self._positions()) > 0)),
    "Whether it is a COO tensor whose indices are sorted and differ.",
)
