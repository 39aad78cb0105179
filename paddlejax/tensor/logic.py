"""Comparisons, tests of elements, and logic on bools and bits."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from paddlejax._core.docstrings import document
from paddlejax._core.errors import InvalidType
from paddlejax._eager.dispatch import call
from paddlejax._eager.tensor import Tensor
from paddlejax._eager.views import assign_in_place
from paddlejax.tensor._exports import export, in_place, named, write_out
from paddlejax.tensor._operands import as_tensor, cast, promote


def _pairwise(op: str) -> Callable[..., Tensor]:
    def function(x: Tensor, y: Any, name: str | None = None) -> Tensor:
        if type(y) is int and not 0 <= y < 128 and isinstance(x, Tensor) and x._dtype.kind in "iu":
            x = cast(x, as_tensor(y)._dtype)  # In a narrower dtype, the number might wrap.
        return call(op, *promote(x, y))

    return named(function, op, f"`{op}` of each pair of elements, as bools. They broadcast, and `y` may be a number.")


def _test(op: str) -> Callable[..., Tensor]:
    def function(x: Tensor, name: str | None = None) -> Tensor:
        return call(op, as_tensor(x))

    return named(function, op, f"`{op}` of each element, as bools.")


def _integers(op: str, *operands: Tensor) -> tuple[Tensor, ...]:
    if operands[0]._dtype.kind not in "biu":
        raise InvalidType(f"{op} needs integers or bools, got {operands[0]._dtype}")
    return operands


def _bitwise(op: str) -> Callable[..., Tensor]:
    def function(x: Tensor, y: Any, out: Tensor | None = None, name: str | None = None) -> Tensor:
        return write_out(call(op, *_integers(op, *promote(x, y))), out)

    return named(function, op, f"`{op}` of each pair of integers or bools.")


def _shift(op: str) -> Callable[..., Tensor]:
    def function(
        x: Tensor, y: Any, is_arithmetic: bool = True, out: Tensor | None = None, name: str | None = None
    ) -> Tensor:
        return write_out(call(op, *_integers(op, *promote(x, y)), is_arithmetic=is_arithmetic), out)

    return named(function, op, "Shift by `y` bits. An arithmetic shift to the right keeps the sign.")


equal, not_equal, less_than, less_equal = map(_pairwise, ("equal", "not_equal", "less_than", "less_equal"))
greater_than, greater_equal = map(_pairwise, ("greater_than", "greater_equal"))
eq, ne, lt, le, gt, ge = equal, not_equal, less_than, less_equal, greater_than, greater_equal
less, greater = less_than, greater_than
logical_and, logical_or, logical_xor = map(_pairwise, ("logical_and", "logical_or", "logical_xor"))
logical_not, isnan, isinf, isfinite = map(_test, ("logical_not", "isnan", "isinf", "isfinite"))
bitwise_and, bitwise_or, bitwise_xor = map(_bitwise, ("bitwise_and", "bitwise_or", "bitwise_xor"))
bitwise_left_shift, bitwise_right_shift = map(_shift, ("bitwise_left_shift", "bitwise_right_shift"))


def bitwise_not(x: Tensor, out: Tensor | None = None, name: str | None = None) -> Tensor:
    """Flip every bit."""
    return write_out(call("bitwise_not", *_integers("bitwise_not", x)), out)


bitwise_invert = bitwise_not


def isposinf(x: Tensor, name: str | None = None) -> Tensor:
    """Which elements are plus infinity."""
    return equal(x, math.inf)


def isneginf(x: Tensor, name: str | None = None) -> Tensor:
    """Which elements are minus infinity."""
    return equal(x, -math.inf)


def isreal(x: Tensor, name: str | None = None) -> Tensor:
    """Which elements have no imaginary part."""
    return equal(call("imag", x), 0) if x._dtype.kind == "c" else call("full_like", x, value=1, dtype="bool")


def isin(
    x: Tensor, test_x: Tensor, assume_unique: bool = False, invert: bool = False, name: str | None = None
) -> Tensor:
    """Which elements of `x` occur in `test_x`. `assume_unique` is a hint that changes nothing."""
    found = call("any", equal(call("unsqueeze", x, axis=[-1]), call("reshape", test_x, shape=[-1])), axis=[-1])
    return logical_not(found) if invert else found


def isclose(
    x: Tensor, y: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False, name: str | None = None
) -> Tensor:
    """Where `|x - y| <= atol + rtol * |y|`, for tensors of one shape and dtype."""
    return call("isclose", x, y, rtol=rtol, atol=atol, equal_nan=equal_nan)


def allclose(
    x: Tensor, y: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False, name: str | None = None
) -> Tensor:
    """Whether `isclose` holds everywhere."""
    return call("allclose", x, y, rtol=rtol, atol=atol, equal_nan=equal_nan)


def equal_all(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """Whether the shapes and all elements are equal."""
    return call("equal_all", *promote(x, y))


def _bitwise_twin(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Unlike their originals, these have no `out` before `name`."""

    def twin(x: Tensor, y: Any, name: str | None = None) -> Tensor:
        return function(x, y)

    return in_place(named(twin, function.__name__, ""))


def bitwise_not_(x: Tensor, name: str | None = None) -> Tensor:
    """`bitwise_not`, written into `x`."""
    return assign_in_place(x, bitwise_not(x))


bitwise_and_, bitwise_or_, bitwise_xor_ = map(_bitwise_twin, (bitwise_and, bitwise_or, bitwise_xor))
bitwise_invert_ = bitwise_not_

__all__ = export(
    globals(),
    """equal not_equal less less_than less_equal greater_than greater_equal logical_and logical_or logical_xor
    logical_not bitwise_left_shift bitwise_right_shift""",
)

document(
    globals(),
    """
    equal: `equal_all` gives one answer for all.
    >>> paddle.equal(paddle.to_tensor([1, 2]), paddle.to_tensor([1, 3])).tolist()
    [True, False]

    logical_and: Anything but 0 is true.
    >>> paddle.logical_and(paddle.to_tensor([True, True]), paddle.to_tensor([True, False])).tolist()
    [True, False]

    logical_or: Anything but 0 is true.
    >>> paddle.logical_or(paddle.to_tensor([True, False]), paddle.to_tensor([False, False])).tolist()
    [True, False]

    logical_not:
    >>> paddle.logical_not(paddle.to_tensor([True, False])).tolist()
    [False, True]
    """,
)
