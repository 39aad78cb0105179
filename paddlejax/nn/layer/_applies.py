"""Layers whose constructors are derived: from a function's options, or from a family's shared one."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, TypeVar

from paddlejax._core.docstrings import prose
from paddlejax.nn.layer.layers import Layer

_Class = TypeVar("_Class", bound=type)
_ALIASES = {"dim": "axis", "return_indices": "return_mask", "lambd": "threshold"}


class Applies(Layer):
    """A subclass names a `function`, and gets a constructor that takes the function's options.

    inputs   How many of the function's parameters `forward` takes. A `training` parameter follows the layer's mode.
    takes    The constructor's parameters before `name`, where they are fewer than the function's or in another order.
    given    Values for the function's parameters, which replace its defaults.
    shows    The options that `repr` lists, where they are not all.
    stores   The attribute for each option, as a pattern. Model code reads and changes these.
    renames  The attributes that don't follow the pattern.
    """

    __init__: Callable[..., None]

    def __init_subclass__(
        cls,
        function: Callable[..., Any] | None = None,
        inputs: int = 1,
        takes: str | None = None,
        given: Mapping[str, Any] = {},
        shows: str | None = None,
        stores: str = "{}",
        renames: Mapping[str, str] = {},
    ) -> None:
        if function is None:
            return
        own = dict(list(inspect.signature(function).parameters.items())[inputs:])
        options = [key for key in own if key not in ("name", "training", "out")] if takes is None else takes.split()
        attributes = {key: renames.get(key, stores.format(key)) for key in [*options, "name"]}
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [own[key].replace(default=given.get(key, own[key].default)) for key in options]
        signature = inspect.Signature(
            [inspect.Parameter("self", kind), *parameters, inspect.Parameter("name", kind, default=None)]
        )
        fixed = {key: value for key, value in given.items() if key not in options}
        passed = [(key, attributes[key]) for key in options] + [("training", "training")] * ("training" in own)
        shown = options if shows is None else shows.split()

        def __init__(self: Layer, *args: Any, **kwargs: Any) -> None:
            bound = signature.bind(self, *args, **{_ALIASES.get(key, key): value for key, value in kwargs.items()})
            bound.apply_defaults()
            Layer.__init__(self)
            for key, attribute in attributes.items():
                setattr(self, attribute, bound.arguments[key])

        def forward(self: Layer, x: Any, *more: Any) -> Any:
            if not passed:
                return function(x, *more, **fixed)
            return function(x, *more, **fixed, **{key: getattr(self, attribute) for key, attribute in passed})

        def extra_repr(self: Layer) -> str:
            return self._describe(**{key: getattr(self, attributes[key]) for key in [*shown, "name"]})

        __init__.__signature__ = signature  # type: ignore[attr-defined]
        for method in (__init__, forward, extra_repr):
            if getattr(cls, method.__name__) is getattr(Layer, method.__name__):
                setattr(cls, method.__name__, method)
        cls.__doc__ = cls.__doc__ or f"`{function.__name__}` as a layer. {prose(function)}"


def in_format(data_format: str) -> Callable[[_Class], _Class]:
    """Gives a class a copy of the constructor that it inherits, with this default for `data_format`."""

    def decorate(cls: Any) -> Any:
        shared = cls.__init__
        code, defaults = shared.__code__, list(shared.__defaults__ or ())
        keywords = dict(shared.__kwdefaults__ or {})
        if "data_format" in keywords:
            keywords["data_format"] = data_format
        else:
            defaults[code.co_varnames.index("data_format") - code.co_argcount] = data_format
        own = FunctionType(code, shared.__globals__, None, tuple(defaults), shared.__closure__)
        own.__kwdefaults__, own.__annotations__ = keywords, shared.__annotations__
        cls.__init__ = own
        return cls

    return decorate
