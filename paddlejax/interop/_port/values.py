"""What is kept of the values that a run has met."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from types import FunctionType

import numpy as np

from paddlejax.nn.layer.rnn import _unroll

_SPELT_OUT = ("paddlejax.nn.layer", "paddlejax.vision.models", "paddlejax.interop")  # Translated as the user's code is.


@dataclass(eq=False)
class Seen:
    """One tensor of one run."""

    shape: tuple[int, ...]
    dtype: np.dtype
    needs_gradient: bool

    @property
    def ndim(self) -> int:
        return len(self.shape)


def tensors_in(value: object) -> Iterator[Seen]:
    """The tensors of a snapshot."""
    if isinstance(value, Seen):
        yield value
    elif isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(each)


def has_tensors(value: object) -> bool:
    return any(True for _ in tensors_in(value))


def home_of(value: object) -> str:
    """The module that defines a function or class, or the class of a built-in method's object."""
    return getattr(value, "__module__", None) or type(getattr(value, "__self__", value)).__module__


def is_api(callee: object) -> bool:
    """Whether it is one of Paddle's functions, for which the port has a spelling or a kernel."""
    home = home_of(callee)
    is_ours = home.startswith("paddlejax.") and not home.startswith(_SPELT_OUT)
    return isinstance(callee, FunctionType) and (is_ours or callee is _unroll)


def defaults_of(function: object) -> dict[str, object]:
    assert callable(function)
    return {name: x.default for name, x in inspect.signature(function).parameters.items() if x.default is not x.empty}
