"""Functions that make tensors."""

from __future__ import annotations

from typing import Any

from paddlejax.eager.tensor import Tensor
from paddlejax.tensor._operands import new_tensor

__all__ = ["to_tensor"]


def to_tensor(data: Any, dtype: Any = None, place: Any = None, stop_gradient: bool = True) -> Tensor:
    """A tensor with a copy of `data`. Python ints give int64, Python floats the default dtype, and arrays their own."""
    tensor = new_tensor(data, dtype)
    tensor.stop_gradient = stop_gradient
    return tensor
