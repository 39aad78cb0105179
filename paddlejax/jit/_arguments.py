"""Turns a call's arguments into a key and a list of tensors, and into the template that a trace is made from."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from paddlejax._builder.spec import InputSpec
from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.dtypes import dtype, get_default_dtype
from paddlejax._eager.modes import modes
from paddlejax._eager.tensor import Tensor
from paddlejax.jit import _nests
from paddlejax.jit._snapshot import CONSTANTS
from paddlejax.nn.layer.layers import Layer
from paddlejax.tensor import to_tensor

_BY_VALUE = (*CONSTANTS, dtype, Layer, FunctionType, type)  # The last three hash by identity; a trace watches them.
_MOST_LEAVES = 1000


class Arguments(NamedTuple):
    """Arguments with an InputSpec for each tensor. One that appears twice stands for one tensor."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def specs(self) -> list[InputSpec]:
        return list({id(each): each for each in _nests.leaves(self) if isinstance(each, InputSpec)}.values())

    def replacing(self, old: Sequence[Any], new: Sequence[Any]) -> Arguments:
        table = dict(zip(map(id, old), new))
        return _nests.mapped(lambda each: table.get(id(each), each), self)


def spec_of(x: Any, name: str | None = None) -> InputSpec:
    return InputSpec(list(x.shape), x.dtype, name, getattr(x, "stop_gradient", True))


def as_specs(input_spec: Sequence[Any]) -> list[Any]:
    """A copy of what the user gave, in which example tensors may stand for InputSpecs."""

    def copy(x: Any) -> Any:
        if isinstance(x, InputSpec):
            return spec_of(x, x.name)
        return spec_of(x) if isinstance(x, (Tensor, np.ndarray)) else x

    return _nests.mapped(copy, list(input_spec))


def _modes() -> list[Any]:
    return [modes.grad_enabled, modes.casts, get_default_dtype()]


def exact_key(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Hashable, list[Tensor]]:
    """Equal for calls that eager code cannot tell apart without reading a tensor. None if there is no telling."""
    key, tensors = _modes(), dict[int, Tensor]()
    is_known = _extend(key, tensors, args) and (not kwargs or _extend(key, tensors, [kwargs]))
    return (len(args), *key) if is_known else None, list(tensors.values())


def _extend(key: list[Any], tensors: dict[int, Tensor], values: Any) -> bool:
    for value in values:
        if isinstance(value, Tensor):
            first = list(tensors).index(id(value)) if id(value) in tensors else None
            tensors[id(value)] = value
            key += first, value._lazy.type, value.stop_gradient
        elif isinstance(value, _BY_VALUE):
            key += type(value), value
        elif (inside := _nests.parts(value)) is None or len(key) + len(inside) >= _MOST_LEAVES:
            return False
        else:
            key += type(value), tuple(inside)
            if not _extend(key, tensors, inside.values()):
                return False
    return True


class GraphCall:
    """A call of a whole graph. Arrays count as tensors, and an InputSpec's unknown sizes stay out of the key."""

    def __init__(self, arguments: Arguments, input_spec: Sequence[Any] | None) -> None:
        self._arguments, self._key = arguments, _modes()
        self.tensors: list[Tensor] = []
        self._declared: list[tuple[tuple[int, ...], str | None]] = []
        self._visit(arguments.args, input_spec)
        if arguments.kwargs:
            self._visit(arguments.kwargs, None)
        self.key = tuple(self._key)

    def _visit(self, value: Any, spec: Any) -> None:
        if isinstance(value, (Tensor, np.ndarray)):
            self.tensors.append(x := value if isinstance(value, Tensor) else to_tensor(value))
            shape, name = x._shape, None
            if isinstance(spec, InputSpec) and len(spec.shape) == len(shape):
                shape, name = (
                    tuple([-1 if wanted == -1 else size for size, wanted in zip(shape, spec.shape)]),
                    spec.name,
                )
            self._declared.append((shape, name))
            self._key += shape, x._dtype, x.stop_gradient
        elif (inside := _nests.parts(value)) is None:
            self._key += type(value), value if isinstance(value, Hashable) else id(value)
        else:
            self._key += type(value), tuple(inside)
            specs = _nests.parts(spec) or {}
            for key, each in inside.items():
                self._visit(each, specs.get(key))

    def template(self) -> Arguments:
        specs = (
            InputSpec(shape, x.dtype, name, x.stop_gradient) for x, (shape, name) in zip(self.tensors, self._declared)
        )
        return _nests.mapped(lambda x: next(specs) if isinstance(x, (Tensor, np.ndarray)) else x, self._arguments)


def by_position(function: Callable[..., Any], arguments: Arguments, count: int) -> Arguments:
    """The same call, in which the first `count` arguments are positional."""
    if len(arguments.args) >= count:
        return arguments
    bound = inspect.signature(function).bind(*arguments.args, **arguments.kwargs)
    if len(bound.args) < count:
        bound.apply_defaults()
    if len(bound.args) < count:
        raise InvalidArgument(f"input_spec has {count} entries, but the call has {len(bound.args)} arguments")
    return Arguments(bound.args, bound.kwargs)


def named(arguments: Arguments, function: Callable[..., Any]) -> Arguments:
    """A copy in which each InputSpec is a different input with a name: its own, or else that of its parameter."""
    try:
        bound = inspect.signature(function).bind(*arguments.args, **arguments.kwargs)
    except TypeError as error:
        raise InvalidArgument(f"input_spec does not suit {getattr(function, '__name__', function)}: {error}") from None
    for parameter, value in bound.arguments.items():
        bound.arguments[parameter] = _named(value, parameter)
    return Arguments(bound.args, bound.kwargs)


def _named(value: Any, name: str) -> Any:
    if (inside := _nests.parts(value)) is None:
        return spec_of(value, value.name or name) if isinstance(value, InputSpec) else value
    names = {key: key if isinstance(key, str) else f"{name}_{key}" for key in inside}
    return _nests.with_parts(value, [(key, _named(each, names[key])) for key, each in inside.items()])
