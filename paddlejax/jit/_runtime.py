"""All that rewritten code calls. It sees this module as `_jit_`."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from paddlejax.core.errors import Unreadable
from paddlejax.eager.graph_mode import is_symbolic
from paddlejax.jit import _effects, _regions
from paddlejax.jit._calls import convert
from paddlejax.jit._flow import Flow, branch, for_, while_
from paddlejax.jit._lists import subscripted
from paddlejax.jit._sequences import truth
from paddlejax.jit._session import impure, session
from paddlejax.jit._slots import as_tensor

__all__ = ["Flow", "branch", "choose", "convert", "for_", "impure", "subscripted", "while_"]

Deferred = Callable[[], Any]
choose = branch


def _logical(stop_at: bool, first: Any, *rest: Deferred) -> Any:
    """`and` or `or`. As in Paddle, the result is a bool tensor if it depends on a tensor's value."""
    if not rest:
        return first
    if is_symbolic(first) and not session.exact and any(size != 1 for size in first._shape):  # Element by element.
        left, right = (as_tensor(x).astype("bool") for x in (first, _logical(stop_at, rest[0](), *rest[1:])))
        return left | right if stop_at else left & right
    if is_symbolic(test := truth(first)):
        outcomes = [lambda: stop_at, lambda: truth(_logical(stop_at, rest[0](), *rest[1:]))]
        return branch(test, *(outcomes if stop_at else outcomes[::-1]))
    return first if test is stop_at else _logical(stop_at, rest[0](), *rest[1:])


and_, or_ = functools.partial(_logical, False), functools.partial(_logical, True)


def not_(value: Any) -> Any:
    return ~test if is_symbolic(test := truth(value)) else not test


def compare(left: Any, test: Callable[[Any, Any], Any], operand: Deferred, *rest: Any) -> Any:
    """A chain such as `a < b <= c`, in which each operand is evaluated at most once."""
    result = test(left, right := operand())
    return and_(result, lambda: compare(right, *rest)) if rest else result


def asserted(test: Any, message: str) -> bool:
    if is_symbolic(test := truth(test)):
        _effects.require(test, f"an assertion failed{message and ': '}{message}")
        return True
    return test


def manager(context: Any) -> Any:
    if type(context).__module__ != "paddlejax.eager.modes":
        impure(f"a `with` block for a {type(context).__name__}")
    return context


def caught() -> None:
    """An exception that comes from tracing says nothing of what will happen when the graph runs."""
    impure("an exception that was caught")
    if isinstance(error := sys.exception(), Unreadable) or _regions.crossed_a_region(error):
        raise
