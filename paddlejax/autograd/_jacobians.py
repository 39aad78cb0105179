"""Whole matrices of derivatives, one backward pass for each row."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from paddlejax import tensor as T
from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.tensor import Tensor
from paddlejax.autograd._functions import grad


class Jacobian:
    """The derivatives of `ys` by `xs`, computed on first use. Index it, or use it as a Tensor."""

    def __init__(self, ys: Tensor, xs: Tensor, is_batched: bool = False) -> None:
        if not all(is_batched <= each.ndim <= 1 + is_batched for each in (ys, xs)):
            what = "a batch of numbers or vectors" if is_batched else "a number or a vector"
            raise InvalidArgument(f"ys and xs must each be {what}, got shapes {list(ys.shape)} and {list(xs.shape)}")
        self._ys, self._xs, self._axis = _whole(ys), xs, int(is_batched)
        self.shape = [*ys.shape, *xs.shape[self._axis :]]

    @functools.cached_property
    def _matrix(self) -> Tensor:
        def row(y: Tensor) -> Tensor:
            found = None if y.stop_gradient else grad(y, self._xs, create_graph=True, allow_unused=True)[0]
            return T.zeros_like(self._xs) if found is None else found

        if self._ys.ndim == self._axis:
            return row(self._ys)
        return T.stack([row(y) for y in self._ys.unbind(self._axis)], self._axis)

    def __getitem__(self, indexes: Any) -> Tensor:
        return self._matrix[indexes]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._matrix, name)


def _whole(x: Any) -> Any:
    return x._matrix if isinstance(x, Jacobian) else x


def _on_matrices(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: function(self._matrix, _whole(other))


for _name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "eq", "ne", "lt", "le", "gt", "ge"]:
    setattr(Jacobian, f"__{_name}__", _on_matrices(getattr(operator, _name)))


def jacobian(ys: Any, xs: Any, batch_axis: int | None = None) -> Any:
    """The Jacobian of `ys` by `xs`. Where either is a list there is a tuple, with `ys` outermost."""
    if batch_axis not in (None, 0):
        raise InvalidArgument(f"batch_axis must be None or 0, got {batch_axis}")
    if isinstance(ys, (list, tuple)):
        return tuple(jacobian(y, xs, batch_axis) for y in ys)
    if isinstance(xs, (list, tuple)):
        return tuple(jacobian(ys, x, batch_axis) for x in xs)
    return Jacobian(ys, xs, batch_axis == 0)


def hessian(ys: Tensor, xs: Any, batch_axis: int | None = None) -> Any:
    """The second derivatives of one number, or of one for each item of a batch."""
    if (ys if batch_axis is None else ys[0]).size > 1:
        raise InvalidArgument(f"ys must be one number, or one for each item of a batch; got shape {list(ys.shape)}")
    return jacobian(jacobian(ys.reshape([] if batch_axis is None else [-1]), xs, batch_axis), xs, batch_axis)
