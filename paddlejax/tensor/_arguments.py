"""Ways of passing arguments that several functions share."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from paddlejax._eager.graph_mode import is_symbolic
from paddlejax._eager.symbols import Dim, elements_of
from paddlejax._eager.tensor import Tensor
from paddlejax.device._moving import created, moved
from paddlejax.ops.axes import resolve_axis
from paddlejax.tensor._exports import Function

_OPTIONS = {"device": None, "requires_grad": False, "pin_memory": False}


def integers(value: Any) -> list[int]:
    """A list from one integer or several, any of which may be in a Tensor. In a graph, any may be a Dim."""
    if isinstance(value, (list, tuple, range)):
        return [each if type(each) is int else _integer(each) for each in value]
    if isinstance(value, (Tensor, np.ndarray)):
        return list(map(_integer, elements_of(value) if isinstance(value, Tensor) else value.ravel().tolist()))
    return [_integer(value)]


def _integer(value: Any) -> Any:
    if is_symbolic(value) and value.size == 1:
        (value,) = elements_of(value)
    return value if type(value) is Dim else operator.index(value)


def number(value: Any) -> Any:
    """A Python number from one that may be in a Tensor or an array."""
    return value.item() if isinstance(value, (Tensor, np.ndarray, np.generic)) else value


def axis_of(x: Tensor, axis: Any) -> int:
    """One of `x`'s axes, counted from the front."""
    return resolve_axis(operator.index(axis), x.ndim)


def spread(position: int) -> Callable[[Function], Function]:
    """Lets the list at `position` be given as separate integers too, as in `zeros(2, 3)`."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def gathering(*args: Any, **kwargs: Any) -> Any:
            if len(args) > position + 1 and isinstance(args[position + 1], (int, np.integer, Tensor, Dim)):
                return function(*args[:position], args[position:], **kwargs)
            return function(*args, **kwargs)

        return gathering  # type: ignore[return-value]

    return decorate


def creates(function: Function) -> Function:
    """Adds the keywords of a function that makes a leaf. `pin_memory` is a tuning hint, and does nothing."""
    is_alike = function.__name__.endswith("_like") or function.__name__.startswith("new_")

    @functools.wraps(function)
    def creating(
        *args: Any, device: Any = None, requires_grad: bool = False, pin_memory: bool = False, **kwargs: Any
    ) -> Tensor:
        tensor: Tensor = function(*args, **kwargs)
        tensor = created(tensor, args[0] if args and is_alike else None) if device is None else moved(tensor, device)
        if requires_grad:
            tensor.stop_gradient = False
        return tensor

    own = inspect.signature(function)
    added = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value) for name, value in _OPTIONS.items()]
    creating.__signature__ = own.replace(parameters=[*own.parameters.values(), *added])  # type: ignore[attr-defined]
    return creating  # type: ignore[return-value]
