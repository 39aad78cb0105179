"""The numbers that a step hands to its update rules."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.tensor import Tensor, from_number

Result = TypeVar("Result")


class _Memo(dict[Any, Result]):
    """`memo[a, b]` is `function(a, b)`. One is made at each step, for which `functools.cache` is too slow."""

    def __init__(self, function: Callable[..., Result]) -> None:
        self._function = function

    def __missing__(self, key: Any) -> Result:
        return self.setdefault(key, self._function(*key))


class Operands:
    """One 0-D tensor for each number of a step, however many parameters use it.

    A number's role is part of its key, since merging those that happen to be equal would change the recording from step
    to step.
    """

    def __init__(self, rate: Callable[[float, np.dtype], Tensor]) -> None:
        number = self.number = _Memo(lambda value, dtype, role: from_number(float(value), dtype))
        self.rate = _Memo(rate)
        self.scaled = _Memo(lambda tensor, ratio: tensor * ratio)
        self.settings = _Memo(lambda dtype, *values: [number[v, dtype, role] for role, v in enumerate(values)])
        raised = _Memo(lambda dtype, betas, values: [_lazy(v * float(beta), dtype) for v, beta in zip(values, betas)])

        def advance(
            dtype: np.dtype, betas: tuple[float, ...], *powers: LazyArray
        ) -> tuple[tuple[float, ...], list[LazyArray]]:
            """The powers' values and next lazy arrays, which parameters that have taken as many steps come to share."""
            values = tuple([each.numpy().item() for each in powers])
            return values, raised[dtype, betas, values]

        self.advance = _Memo(advance)


def _lazy(value: float, dtype: np.dtype) -> LazyArray:
    return LazyArray.of(np.array([value], dtype))
