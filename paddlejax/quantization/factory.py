"""Factories, which make a quanter for each layer."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import TypeVar

from paddlejax.nn import Layer

__all__ = ["ObserverFactory", "QuanterFactory", "quanter"]
_Class = TypeVar("_Class", bound=type[Layer])


class QuanterFactory:
    """Keeps the arguments, after the layer, for the class of quanters that a subclass's `_get_class` returns."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        self.args, self.kwargs = args, kwargs

    def _get_class(self) -> Callable[..., Layer]:
        raise NotImplementedError(f"{type(self).__name__} must define _get_class")

    def _instance(self, layer: Layer) -> Layer:
        return self._get_class()(layer, *self.args, **self.kwargs)

    def __repr__(self) -> str:
        given = [*map(repr, self.args), *[f"{name}={value!r}" for name, value in self.kwargs.items()]]
        return f"{type(self).__name__}({', '.join(given)})"


ObserverFactory = QuanterFactory


def factory_of(name: str, made: type[Layer]) -> type[QuanterFactory]:
    signature = inspect.signature(made)
    options = signature.replace(parameters=list(signature.parameters.values())[1:])
    own = {"__signature__": options, "__doc__": made.__doc__, "__module__": made.__module__}
    return type(name, (QuanterFactory,), {"_get_class": lambda _: made, **own})


def quanter(class_name: str) -> Callable[[_Class], _Class]:
    """A decorator for a subclass of `BaseQuanter`. It adds a factory of this name to the class's module."""

    def decorate(made: _Class) -> _Class:
        setattr(sys.modules[made.__module__], class_name, factory_of(class_name, made))
        return made

    return decorate
