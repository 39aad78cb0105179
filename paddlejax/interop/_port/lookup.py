"""Chooses between the spelling of one of Paddle's functions and its kernels."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable

from paddlejax.interop._port import image_spellings, loss_spellings, spellings
from paddlejax.interop._port.sites import Argument, Spelling
from paddlejax.interop._port.trees import Unportable, Varies
from paddlejax.interop._port.values import defaults_of

__all__ = ["image_spellings", "loss_spellings", "with_fallback"]  # Importing the first two registers their rules.


def _spelling_of(function: Callable[..., object]) -> Spelling | None:
    """An in-place function has that of its twin, since the statement that calls it assigns the result."""
    home, name = function.__module__, function.__name__.removesuffix("_")
    if home.startswith(("paddlejax.compat", "paddlejax.fluid", "paddlejax.sparse", "paddlejax.static")):
        return None
    return spellings.SPELLINGS.get("_cast" if (home, name) == ("paddlejax.tensor._operands", "cast") else name)


def with_fallback(
    function: Callable[..., object],
    spelling: Spelling | None,
    kernel: Callable[..., str],
    spell: Callable[[Spelling, dict[str, Argument], dict[str, object]], ast.expr],
    arguments: dict[str, Argument],
) -> ast.expr:
    """A call of one of Paddle's functions, as it is spelt in JAX or else as its kernels."""
    try:
        if spelling := spelling or _spelling_of(function):
            return spell(spelling, arguments, defaults_of(function))
    except Varies:
        raise
    except Unportable as error:
        if error.line:  # The fault lies in an argument.
            raise
    try:
        return spell(Spelling(functools.partial(kernel, function)), arguments, {})
    except Unportable as error:
        error.args = error.args if error.line else (f"`{function.__name__}`: {error}",)
        raise
