"""What is kept of the values that a run has met."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass
from types import FunctionType

import jax
import numpy as np

from paddlejax._eager.tensor import Tensor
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


def as_plain(value: object) -> object:
    """A dataclass that holds tensors as a dict, which is what the port has in its place."""
    if not is_dataclass(value) or isinstance(value, type | dict | Seen):
        return value
    items = {each.name: getattr(value, each.name) for each in fields(value)}
    return items if any(isinstance(each, Tensor) for each in jax.tree.leaves(items)) else value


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
