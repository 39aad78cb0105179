"""Tensor's operators. As in Paddle there are no in-place ones, so `x += 1` rebinds `x`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from paddlejax._eager.tensor import Tensor
from paddlejax.tensor import logic, math, products
from paddlejax.tensor._operands import as_tensor

_OPERANDS = (Tensor, float, int, complex, np.ndarray, np.generic, list, tuple, jax.Array)


def _operator(function: Callable[..., Tensor], reflected: bool = False) -> Callable[..., Tensor]:
    def operator(self: Tensor, y: Any) -> Any:
        if not isinstance(y, _OPERANDS):
            return NotImplemented
        return function(y, self) if reflected else function(self, y)

    return operator


def _with_options(function: Callable[..., Tensor], reflected: bool = False) -> Callable[..., Tensor]:
    """Called by name, a bitwise operator takes its function's other arguments too."""

    @functools.wraps(function)
    def operator(x: Tensor, y: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(y, _OPERANDS):
            return NotImplemented
        return function(*((y, x) if reflected else (x, y)), *args, **kwargs)

    return operator


_ARITHMETIC: dict[str, Callable[..., Tensor]] = {
    "add": math.add,
    "sub": math.subtract,
    "mul": math.multiply,
    "truediv": math.divide,
    "div": math.divide,
    "floordiv": math.floor_divide,
    "mod": math.remainder,
    "pow": math.pow,
    "matmul": lambda x, y: products.matmul(as_tensor(x), as_tensor(y)),
}
_BITWISE: dict[str, Callable[..., Tensor]] = {
    "and": logic.bitwise_and,
    "or": logic.bitwise_or,
    "xor": logic.bitwise_xor,
    "lshift": logic.bitwise_left_shift,
    "rshift": logic.bitwise_right_shift,
}
for _make, _table in (_operator, _ARITHMETIC), (_with_options, _BITWISE):
    for _name, _function in _table.items():
        setattr(Tensor, f"__{_name}__", _make(_function))
        setattr(Tensor, f"__r{_name}__", _make(_function, reflected=True))
# `__eq__` comes after the class is made, so tensors keep hashing by identity.
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Tensor, f"__{_name}__", _operator(getattr(logic, _name)))
for _name, _function in ("neg", math.neg), ("pos", math.positive), ("abs", math.abs), ("invert", logic.bitwise_not):
    setattr(Tensor, f"__{_name}__", _function)

Tensor.__array_ufunc__ = None  # type: ignore[attr-defined]  # An array on the left then defers to the tensor.
