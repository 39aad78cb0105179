"""Sparse tensors from their parts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._eager.tensor import Tensor
from paddlejax.tensor._sparse import SparseTensor
from paddlejax.tensor.creation import to_tensor

__all__ = ["sparse_coo_tensor", "sparse_csr_tensor"]

Shape = Sequence[int] | None


def _integers(name: str, given: Any, rank: int) -> np.ndarray:
    if (array := np.array(given)).dtype.kind not in "iu":
        raise InvalidType(f"{name} must be integers, got {array.dtype}")
    if array.ndim != rank or array.min(initial=0) < 0:
        raise InvalidArgument(f"{name} must have {rank} axes and no negative element, got shape {list(array.shape)}")
    return array


def _built(places: np.ndarray, values: Any, shape: Shape, dtype: Any, place: Any, stops: bool, is_csr: bool) -> Tensor:
    if not isinstance(values, Tensor) or values.stop_gradient or stops:  # Otherwise gradients go on to it.
        values = to_tensor(values, dtype, place, stops)
    values = values if dtype is None else values.astype(dtype)
    least = [*(places.max(1, initial=-1) + 1).tolist(), *values.shape[1:]]
    shape = least if shape is None else list(shape)
    fits = (
        len(shape) == len(least)
        and shape[len(places) :] == least[len(places) :]
        and min(np.subtract(shape, least)) >= 0
    )
    if places.shape[1] != len(values) or not fits:
        raise InvalidArgument(f"{places.shape[1]} places and {len(values)} values that need {least} do not fit {shape}")
    return SparseTensor(places, values, shape, is_csr)


def sparse_coo_tensor(
    indices: Any, values: Any, shape: Shape = None, dtype: Any = None, place: Any = None, stop_gradient: bool = True
) -> Tensor:
    """A tensor with `values[n]` at `indices[:, n]`, and zeros elsewhere. By default it is as small as can be."""
    return _built(_integers("indices", indices, 2), values, shape, dtype, place, stop_gradient, is_csr=False)


def sparse_csr_tensor(
    crows: Any,
    cols: Any,
    values: Any,
    shape: Shape = None,
    dtype: Any = None,
    place: Any = None,
    stop_gradient: bool = True,
) -> Tensor:
    """A matrix whose row `r` has `values[n]` at `cols[n]`, for `n` from `crows[r]` to `crows[r + 1]`, or a batch."""
    starts, columns = _integers("crows", crows, 1), _integers("cols", cols, 1)
    shape = [len(starts) - 1, int(columns.max()) + 1] if shape is None else shape
    if len(shape) not in (2, 3) or len(starts) != np.prod([*shape[:-2], shape[-2] + 1]):
        raise InvalidArgument(f"{len(starts)} crows do not suit the shape {list(shape)}")
    counts = np.diff(starts.reshape(*shape[:-2], -1))
    if counts.min(initial=0) < 0 or counts.sum() != len(columns):
        raise InvalidArgument(f"crows must rise, and count the {len(columns)} cols; got {starts.tolist()[:20]}")
    rows = np.unravel_index(np.arange(counts.size).repeat(counts.ravel()), counts.shape)
    return _built(np.array([*rows, columns], columns.dtype), values, shape, dtype, place, stop_gradient, is_csr=True)
