"""Decides what rewritten code calls in place of each thing that it would have called."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from paddlejax._builder.arrays import array_write
from paddlejax._eager.tensor import Tensor
from paddlejax.jit import _builtins, _lists
from paddlejax.jit._options import options
from paddlejax.jit._session import impure, session
from paddlejax.jit._snapshot import CONSTANTS, is_library
from paddlejax.jit._source import rewritten
from paddlejax.nn.layer.layers import Layer

_TAKE_CALLBACKS = (map, filter, sorted, min, max, functools.reduce)
_CONTAINERS = (list, tuple, dict, set, frozenset, slice, collections.OrderedDict, collections.defaultdict)
_PURE = (
    *(abs, all, any, callable, divmod, enumerate, format, getattr, hasattr, isinstance, issubclass, iter, len, next),
    *(pow, reversed, round, sum, super, type, zip, functools.partial, np.prod, bool, *_TAKE_CALLBACKS),
)
_PURE_MODULES = ("math", "_operator", "itertools")
_OUR_PURE_MODULES = tuple(
    f"paddlejax.{name}"
    for name in (
        "tensor",
        "nn.functional",
        "nn.layer",
        "linalg",
        "compat",
        "fft",
        "signal",
        "vision.models",
        "jit._function",
        "jit._loading",
    )
)
_OUR_PURE_NAMES = {"Size", "Size.numel", "detach", "no_grad", "enable_grad", "is_grad_enabled", "in_dynamic_mode"}
_OUR_PURE_NAMES |= {"get_default_dtype", "finfo", "iinfo", "Layer.__call__"}
_OUR_IMPURE_MODULES = tuple(
    f"paddlejax.{name}" for name in ("tensor._dense", "tensor._gradients", "tensor.printing", "nn.layer.layers")
)
_LAYER_READERS = ("children", "named_children", "parameters", "named_parameters", "sublayers")


def convert(callee: Any) -> Any:
    """User code is rewritten, and some builtins take tensors. An exact trace ends at anything that may not be pure."""
    if isinstance(callee, MethodType):
        return _builtins.method(callee) or MethodType(convert(callee.__func__), callee.__self__)
    if isinstance(callee, functools.partial):
        return functools.partial(convert(callee.func), *callee.args, **callee.keywords)
    if isinstance(callee, FunctionType):
        return _function(callee)
    if not isinstance(callee, type) and callable(callee) and isinstance(call := type(callee).__call__, FunctionType):
        return MethodType(convert(call), callee)
    if session.exact and not _is_pure(callee):
        impure(f"a call of {getattr(callee, '__qualname__', callee)}")
    if _is_plain_class(callee):
        return functools.partial(_construct, callee)
    stand_in = _builtins.stand_in(callee)
    return _with_arguments(stand_in, _callback) if _among(callee, _TAKE_CALLBACKS) else stand_in


def _function(function: FunctionType) -> Callable[..., Any]:
    module = str(function.__globals__.get("__name__"))
    if not is_library(module):
        return _user_function(function, module)
    if isinstance(inner := getattr(function, "__wrapped__", None), FunctionType) and not is_library(inner.__module__):
        if module != "paddlejax._eager.modes":
            impure(f"a decorator from {module}")
        return _around(function, inner)
    if not _is_ours_and_pure(function):
        impure(f"a call of {module}.{function.__qualname__}")
    if function is array_write:
        return _lists.array_write
    return _with_arguments(function, _our_argument) if module.startswith("paddlejax") else function


def _user_function(function: FunctionType, module: str) -> Callable[..., Any]:
    ignored = any(f"{module}.".startswith(f"{name}.") for name in options.ignored_modules)
    twin = None
    if not (ignored or getattr(function, "_not_to_static", False)):
        twin = rewritten(function)
    if twin is None or "grad" in function.__code__.co_names:
        impure(f"a call of {function.__qualname__}, which {'reads gradients' if twin else 'is not rewritten'}")
    if session.snapshot:
        session.snapshot.watch_globals(function)
        if session.snapshot.blind_spot:
            impure(f"access to {session.snapshot.blind_spot}")
    return twin or function


def _is_plain_class(callee: Any) -> bool:
    is_users = type(callee) is type and not is_library(callee.__module__) and not issubclass(callee, Layer)
    return (
        is_users and not session.exact and callee.__new__ is object.__new__ and callee.__init__ is not object.__init__
    )


def _construct(kind: type, /, *args: Any, **kwargs: Any) -> Any:
    instance: Any = object.__new__(kind)
    convert(instance.__init__)(*args, **kwargs)
    return instance


def _around(wrapper: FunctionType, inner: FunctionType) -> FunctionType:
    """A library's decorator, such as `no_grad`, around the rewritten function."""
    cells = [CellType(convert(inner)) if cell.cell_contents is inner else cell for cell in wrapper.__closure__ or ()]
    twin = FunctionType(wrapper.__code__, wrapper.__globals__, None, wrapper.__defaults__, tuple(cells))
    twin.__kwdefaults__ = wrapper.__kwdefaults__
    return twin


def _with_arguments(function: Callable[..., Any], change: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: function(*map(change, args), **{k: change(v) for k, v in kwargs.items()})


def _callback(argument: Any) -> Any:
    return convert(argument) if callable(argument) and not isinstance(argument, (Layer, Tensor)) else argument


def _our_argument(argument: Any) -> Any:
    if isinstance(argument, (FunctionType, MethodType)) and not is_library(argument.__module__):
        return convert(argument)
    return _lists.as_operand(argument)


def _among(callee: Any, candidates: tuple[Any, ...]) -> bool:
    return any(callee is each for each in candidates)


def _is_pure(callee: Any) -> bool:
    """Whether all that a call of this builtin or class can change is state that a Snapshot sees."""
    if _among(callee, _PURE) or isinstance(callee, np.ufunc) or getattr(callee, "__module__", "") in _PURE_MODULES:
        return True
    if not isinstance(callee, type):
        owner = getattr(callee, "__self__", None)
        return owner is not None and not isinstance(owner, ModuleType) and isinstance(owner, (*_CONTAINERS, *CONSTANTS))
    if dataclasses.is_dataclass(callee):
        return not hasattr(callee, "__post_init__") and not callee.__init__.__code__.co_filename.endswith(".py")
    if is_library(callee.__module__):
        return issubclass(callee, (*_CONTAINERS, *CONSTANTS)) or _is_our_pure_name(callee)
    return issubclass(callee, tuple) and "_fields" in vars(callee)


def _is_our_pure_name(callee: Any) -> bool:
    return callee.__module__.startswith("paddlejax") and callee.__qualname__ in _OUR_PURE_NAMES


def _is_ours_and_pure(function: FunctionType) -> bool:
    module = function.__globals__.get("__name__", "")
    if module in _OUR_IMPURE_MODULES and function.__name__ not in _LAYER_READERS:
        return _is_our_pure_name(function)
    return module.startswith(_OUR_PURE_MODULES) or _is_our_pure_name(function)
