"""The table of decompositions, by format and op, and what several of them need."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from paddlejax._core.graph import TensorType, Value
from paddlejax._formats.emitter import Emitter

Decomposition = TypeVar("Decomposition", bound=Callable[..., Any])
DECOMPOSITIONS: dict[str, dict[str, Callable[..., Any]]] = {"json": {}, "pdmodel": {}}


def decomposition(ops: str, formats: str = "json pdmodel") -> Callable[[Decomposition], Decomposition]:
    """Enter a function in the table for each of `ops` and `formats`."""

    def register(function: Decomposition) -> Decomposition:
        for format in formats.split():
            DECOMPOSITIONS[format].update(dict.fromkeys(ops.split(), function))
        return function

    return register


def rank_of(x: Any) -> int:
    """The number of axes."""
    return len(x.type.shape)


def sizes_of(op: Emitter, x: Value, start: int, end: int) -> Any:
    """Part of a tensor's shape, as a vector."""
    return op("slice", input=op("shape", input=x), axes=(0,), starts=(start,), ends=(end,), infer_flags=(1,))


def typed(value: Value, dtype: Any, shape: Any) -> Value:
    """`value`, with a type that the decomposition knows and that could not be derived."""
    value.type = TensorType(np.dtype(dtype), tuple(shape))
    return value


def elements(op: Emitter, vector: Any, count: int) -> Any:
    """An IntArray as a tuple, even if it was one tensor."""
    if not isinstance(vector, Value):
        return vector
    parts = op("split_with_num", x=vector, num=count, axis=0, count=count) if count > 1 else (vector,)
    return tuple(typed(part, vector.type.dtype, (1,)) if count > 1 else part for part in parts)  # type: ignore[union-attr]
