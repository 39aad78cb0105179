"""NumPy's indexing by arrays, from `gather_nd` and `index_put`, which index the leading axes only."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager import bounded
from paddlejax._eager.dispatch import call
from paddlejax._eager.modes import modes
from paddlejax._eager.tensor import Tensor
from paddlejax.tensor._operands import cast


def nonzero_places(x: Tensor) -> Tensor:
    """Where `x` is not zero, as [n, rank]. A GPU gives up only the count."""
    if is_plain_data(x) or not (x.ndim and bounded.applies(x)):
        return call("nonzero", x)
    mask = cast(x, np.dtype(bool))
    return call("_counted_nonzero", mask, bounded.rows_under(call, mask))


def coordinates(mask: Tensor) -> list[Tensor]:
    """The same, as a vector for each axis."""
    return call("unstack", nonzero_places(mask), axis=1, num=mask.ndim) if mask.ndim else []


def is_plain_data(x: Tensor) -> bool:
    """Whether `x` is off the tape and on the host, so that an op with no gradient loses nothing."""
    if modes.builder is not None or modes.capture is not None or (modes.grad_enabled and not x.stop_gradient):
        return False
    return type(x._value().data) is np.ndarray


def masked(x: Tensor, mask: Tensor, axis: int = 0) -> Tensor:
    """`x`, indexed by a mask of its axes from `axis` on. A GPU gives up only the count."""
    is_plain = is_plain_data(x)
    if not (is_plain and type(mask._value().data) is np.ndarray) and bounded.applies(x, mask):
        return call("_masked", x, mask, bounded.rows_under(call, mask), axis=axis)
    if is_plain and x._shape == mask._shape:
        return call("masked_select", x, mask)
    return picked(x, range(axis, axis + mask.ndim), coordinates(mask))


def places(x: Tensor, axis: int) -> Tensor:
    """The positions along an axis: 0, 1, 2 and so on."""
    ones = call("full", shape=[x._shape[axis]], value=1, dtype="int64")
    return call("cumsum", ones, axis=0, exclusive=True)


def picked(x: Tensor, axes: Sequence[int], arrays: Sequence[Tensor]) -> Tensor:
    """`x`, indexed by an array of integers on each of the rising `axes`."""
    arrays = _alike(arrays)
    if len(arrays) == arrays[0].ndim == 1 and x._shape[axes[0]]:  # The commonest case takes one op.
        return call("gather", x, arrays[0], axis=axes[0])
    result = call("gather_nd", _transposed(x, _first(axes, x.ndim)), call("stack", arrays, axis=-1))
    return _transposed(result, np.argsort(_first(_result_axes(axes, arrays), result.ndim)).tolist())


def put(x: Tensor, axes: Sequence[int], arrays: Sequence[Tensor], value: Tensor, accumulate: bool = False) -> Tensor:
    """A copy of `x` with `value` written, or added, where `picked` reads."""
    arrays, order = _alike(arrays), _first(axes, x.ndim)
    rank, placed = x.ndim - len(axes) + arrays[0].ndim, _result_axes(axes, arrays)
    if value.ndim > rank:
        if set(value._shape[: value.ndim - rank]) != {1}:
            raise InvalidArgument(f"a value of shape {list(value._shape)} has too many axes for this index")
        value = call("squeeze", value, axis=range(value.ndim - rank))
    if placed.start and value.ndim:
        value = call("unsqueeze", value, axis=range(rank - value.ndim)) if value.ndim < rank else value
        value = _transposed(value, _first(placed, rank))
    result = call("index_put", _transposed(x, order), arrays, value, accumulate=accumulate)
    return _transposed(result, np.argsort(order).tolist())


def _alike(arrays: Sequence[Tensor]) -> list[Tensor]:
    """The arrays in one shape, and as int64 unless all are int32."""
    if wrong := [each._dtype for each in arrays if each._dtype.kind not in "iu"]:
        raise InvalidArgument(f"an index must hold integers, got {wrong[0]}")
    if any(each._dtype != np.int32 for each in arrays):
        arrays = [cast(each, np.dtype(np.int64)) for each in arrays]
    return call("broadcast_tensors", arrays) if len(arrays) > 1 else list(arrays)


def _result_axes(axes: Sequence[int], arrays: Sequence[Tensor]) -> range:
    """The arrays' axes replace the indexed ones if those are neighbours, and otherwise come first."""
    start = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    return range(start, start + arrays[0].ndim)


def _first(axes: Sequence[int], rank: int) -> list[int]:
    return [*axes, *(each for each in range(rank) if each not in axes)]


def _transposed(x: Tensor, order: list[int]) -> Tensor:
    return x if order == sorted(order) else call("transpose", x, perm=order)
