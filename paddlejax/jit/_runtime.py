"""All that rewritten code calls. It sees this module as `_jit_`."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from paddlejax._core.errors import Unreadable
from paddlejax._eager.graph_mode import is_symbolic
from paddlejax.jit import _effects, _regions, _source
from paddlejax.jit._calls import convert
from paddlejax.jit._flow import Flow, branch, for_, while_
from paddlejax.jit._lists import appended, subscripted
from paddlejax.jit._presence import NONE, presence_of
from paddlejax.jit._sequences import all_, any_, truth
from paddlejax.jit._session import impure, session
from paddlejax.jit._slots import NUMERIC, as_tensor

__all__ = ["Flow", "appended", "branch", "choose", "convert", "for_", "impure", "subscripted", "while_"]

Deferred = Callable[[], Any]
choose = branch
_source.runtime.cell_contents = sys.modules[__name__]


def _logical(stop_at: bool, first: Any, *rest: Deferred) -> Any:
    """`and` or `or`. As in Paddle, a tensor of several elements takes part element by element."""
    if not rest:
        return first

    def others() -> Any:
        return _logical(stop_at, rest[0](), *rest[1:])

    if is_symbolic(first) and not session.exact and any(size != 1 for size in first._shape):
        left, right = (as_tensor(x).astype("bool") for x in (first, others()))
        return left | right if stop_at else left & right
    if is_symbolic(test := truth(first)):
        outcomes = [lambda: stop_at if first is test else _operand(first), lambda: _operand(others())]
        return branch(test, *(outcomes if stop_at else outcomes[::-1]))
    return first if test is stop_at else others()


def _operand(value: Any) -> Any:
    """A number stays one, as in `size or 1`. Of anything else, only the truth can come out of a branch."""
    if is_symbolic(value) and all(size == 1 for size in value._shape):
        return value.reshape([])
    return value if isinstance(value, NUMERIC) else truth(value)


and_, or_ = functools.partial(_logical, False), functools.partial(_logical, True)


def not_(value: Any) -> Any:
    return ~test if is_symbolic(test := truth(value)) else not test


def compare(left: Any, test: Callable[[Any, Any], Any], operand: Deferred, *rest: Any) -> Any:
    """A chain such as `a < b <= c`, in which each operand is evaluated at most once."""
    result = test(left, right := operand())
    return and_(result, lambda: compare(right, *rest)) if rest else result


def _has_tensors(*sequences: Any) -> bool:
    """Whether Python's own comparison would have to read one, as it would for shapes with unknown sizes."""
    return not session.exact and any(is_symbolic(x) for each in sequences for x in each)


def equal(left: Any, right: Any) -> Any:
    if any(isinstance(left, kind) and isinstance(right, kind) for kind in (list, tuple)) and _has_tensors(left, right):
        return len(left) == len(right) and all_(map(equal, left, right))
    return left == right


def unequal(left: Any, right: Any) -> Any:
    is_nested = isinstance(left, (list, tuple)) and isinstance(right, (list, tuple))
    return not_(equal(left, right)) if is_nested and _has_tensors(left, right) else left != right


def is_not_none(value: Any, _: None) -> Any:
    presence = presence_of(value)
    return presence.flag if presence and presence.otherwise == NONE else value is not None


def is_none(value: Any, _: None) -> Any:
    if is_symbolic(result := not_(flag := is_not_none(value, None))):
        session.negations[id(result)] = result, flag
    return result


def in_(item: Any, items: Any) -> Any:
    is_hashed = isinstance(items, (set, frozenset, dict)) and is_symbolic(item) and not _has_tensors(items)
    if (is_hashed or isinstance(items, (list, tuple))) and _has_tensors([item], items):
        return any_(
            item is each or (isinstance(item, NUMERIC) and isinstance(each, NUMERIC) and item == each) for each in items
        )
    return item in items


def not_in(item: Any, items: Any) -> Any:
    return not_(in_(item, items))


def collect(items: Any, element: Callable[[Any], Any]) -> list[Any]:
    """A list comprehension."""
    elements: list[Any] = []
    for_(Flow(), items, lambda item: elements.append(element(item)), None, None)
    return elements


def shown(value: Any) -> Any:
    """What an f-string formats. A tensor that has no elements yet is described instead."""
    return _Description(value) if is_symbolic(value) and not session.exact and value._value().data is None else value


class _Description(str):
    def __format__(self, spec: str) -> str:
        return str(self)


def asserted(test: Any) -> bool:
    if is_symbolic(test := truth(test)) and test._value().data is None:
        _effects.require(test)
        return True
    return bool(test)


def refused(test: Any) -> bool:
    return not asserted(not_(test))


def manager(context: Any) -> Any:
    if type(context).__module__ != "paddlejax._eager.modes":
        impure(f"a `with` block for a {type(context).__name__}")
    return context


def caught() -> None:
    """An exception that comes from tracing says nothing of what will happen when the graph runs."""
    impure("an exception that was caught")
    if isinstance(error := sys.exception(), Unreadable) or _regions.crossed_a_region(error):
        raise
