"""The one type that tensors and Python numbers from different paths through a graph can share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from paddlejax._core.errors import InvalidType
from paddlejax._eager.dtypes import float_dtype
from paddlejax._eager.tensor import Tensor
from paddlejax.tensor import full, to_tensor

NUMERIC = (Tensor, int, float, complex, np.number, np.bool_, np.ndarray)
_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "V": 2, "c": 3}


class Conflict(InvalidType):
    """Values that no one variable of a graph can hold."""


class Slot(NamedTuple):
    dtype: np.dtype
    shape: tuple[int, ...]
    is_list: bool = False  # Of such tensors, whose length only the graph knows.


def common_slot(values: Sequence[Any]) -> Slot:
    """Python numbers take a tensor's dtype if they fit, and a value without axes takes the shape of the others."""
    if wrong := [each for each in values if not isinstance(each, NUMERIC)]:
        raise Conflict(f"a graph can choose only among tensors and numbers, not a {type(wrong[0]).__name__}")
    typed = [(_dtype(each), not isinstance(each, (int, float, complex))) for each in values]
    dtype, _ = max(typed, key=lambda pair: (_RANKS[pair[0].kind], pair[1], pair[0].itemsize))
    shapes = [shape for each in values if (shape := _shape(each))] or [()]
    if other := next((shape for shape in shapes if len(shape) != len(shapes[0])), None):
        raise Conflict(f"it has shape {list(shapes[0])} on one path and {list(other)} on another")
    return Slot(dtype, tuple([sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*shapes)]))


def _dtype(x: Any) -> np.dtype:
    return x._dtype if isinstance(x, Tensor) else float_dtype() if type(x) is float else np.asarray(x).dtype


def _shape(x: Any) -> tuple[int, ...]:
    return tuple([size if type(size) is int else -1 for size in x._shape]) if isinstance(x, Tensor) else np.shape(x)


def fitted(value: Any, slot: Slot) -> Tensor:
    shape = [1 if size < 0 else size for size in slot.shape]
    if not isinstance(value, (Tensor, np.ndarray)):
        return full(shape, value, slot.dtype)
    x = (value if isinstance(value, Tensor) else to_tensor(value)).astype(slot.dtype)
    return x.expand(shape) if shape and not x.ndim else x


def as_tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else fitted(value, common_slot([value]))
