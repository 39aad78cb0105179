"""The type of a value that two paths through a graph both give."""

from __future__ import annotations

from paddlejax._core.errors import InvalidArgument
from paddlejax._core.graph import TensorType


def common_type(first: TensorType | None, second: TensorType | None, what: str) -> TensorType | None:
    """Sizes that differ are unknown. None, for an empty tensor array or a value never written, yields to the other."""
    if first is None or second is None:
        return first or second
    if first.dtype != second.dtype or len(first.shape) != len(second.shape):
        raise InvalidArgument(f"{what} must keep one dtype and rank, got {first} and {second}")
    return TensorType(first.dtype, tuple([a if a == b else -1 for a, b in zip(first.shape, second.shape)]))
