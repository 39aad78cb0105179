"""Quanters, and the factories that make one for each layer."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

from paddlejax.nn import Layer


class BaseQuanter(Layer):
    """A layer that finds the scales of what passes through it. Its constructor's first argument is the layer served."""

    def __init__(self) -> None:
        super().__init__()

    def scales(self) -> Any:
        """The value of the highest level, or one for each slice of `quant_axis`."""
        raise NotImplementedError(f"{type(self).__name__} must define scales")

    def zero_points(self) -> Any:
        """The level that stands for 0, or None."""
        return None

    def quant_axis(self) -> int | None:
        """The axis that has a scale for each slice, or -1."""
        return -1

    def bit_length(self) -> int:
        """The bits of a level."""
        return getattr(self, "_quant_bits", 8)


class BaseObserver(BaseQuanter):
    """A quanter that leaves its input as it is."""

    def cal_thresholds(self) -> None:
        """Work out the scales from what has been seen."""


class Factory:
    """Keeps the arguments for a class of quanters."""

    _made: type

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args, self.kwargs = args, kwargs

    def _instance(self, layer: Layer) -> Any:
        return self._made(layer, *self.args, **self.kwargs)

    def __repr__(self) -> str:
        given = [*map(repr, self.args), *[f"{name}={value!r}" for name, value in self.kwargs.items()]]
        return f"{type(self).__name__}({', '.join(given)})"


def factory(name: str, made: type) -> Any:
    signature = inspect.signature(made)
    options = signature.replace(parameters=list(signature.parameters.values())[1:])
    own = {"_made": made, "__signature__": options, "__doc__": made.__doc__, "__module__": made.__module__}
    return type(name, (Factory,), own)


def quanter(class_name: str) -> Callable[[type], type]:
    """A decorator for a subclass of `BaseQuanter`. It adds a factory of this name to the class's module."""

    def decorate(made: type) -> type:
        setattr(sys.modules[made.__module__], class_name, factory(class_name, made))
        return made

    return decorate
