"""What the user may switch: conversion as a whole, the code that it leaves alone, and its log."""

from __future__ import annotations

import ast
import dataclasses
import logging
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any

from paddlejax._core.errors import InvalidType

_logger = logging.getLogger("paddlejax.jit")


@dataclasses.dataclass
class _Options:
    enabled: bool = True
    ignored_modules: set[str] = dataclasses.field(default_factory=set)
    verbosity: int = 0
    code_level: int = 0
    to_stdout: bool = False


options = _Options()


def enable_to_static(enable_to_static_bool: bool) -> None:
    """With False, every converted function runs as it was written, until this is called with True."""
    options.enabled = bool(enable_to_static_bool)


def not_to_static(func: Callable[..., Any] | None = None) -> Any:
    """Mark a function, or each method of a class, whose source is never rewritten. Its ops are still traced.

    >>> double = paddle.jit.not_to_static(lambda x: x * 2)
    >>> paddle.jit.to_static(lambda x: double(x) + 1)(paddle.ones([1])).tolist()
    [3.0]
    """
    if func is None:
        return not_to_static
    for function in vars(func).values() if isinstance(func, type) else [func]:
        if isinstance(function := getattr(function, "__func__", function), FunctionType):
            vars(function)["_not_to_static"] = True
    return func


def ignore_module(modules: Iterable[ModuleType]) -> None:
    """`not_to_static` for every function of these modules and their submodules."""
    options.ignored_modules |= {module.__name__ for module in modules}


def set_verbosity(level: int = 0, also_to_stdout: bool = False) -> None:
    """Above 0, report each trace, and why a function runs eagerly, as warnings of the `paddlejax.jit` logger."""
    options.verbosity, options.to_stdout = _level(level), also_to_stdout


def set_code_level(level: int = 100, also_to_stdout: bool = False) -> None:
    """Above 0, log the source of each function once it has been rewritten."""
    options.code_level, options.to_stdout = _level(level), also_to_stdout


def _level(level: int | None) -> int:
    if not isinstance(level, int | None):
        raise InvalidType(f"the level must be an integer, got {level!r}")
    return level or 0


def log(message: str) -> None:
    _emit(message, options.verbosity > 0)


def log_code(definition: ast.AST) -> None:
    if options.code_level > 0:
        _emit(ast.unparse(definition), True)


def _emit(message: str, asked_for: bool) -> None:
    _logger.log(logging.WARNING if asked_for else logging.DEBUG, message)
    if asked_for and options.to_stdout:
        print(message)
