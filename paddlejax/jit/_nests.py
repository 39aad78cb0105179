"""Takes nested lists, tuples, dicts and dataclasses apart, and puts them together again."""

from __future__ import annotations

import copy
import dataclasses
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from typing import Any


def parts(nest: Any) -> dict[Any, Any] | None:
    """What is directly inside, by index, key or field. None for a leaf."""
    if isinstance(nest, (list, tuple)):
        return dict(enumerate(nest))
    if isinstance(nest, dict):
        return dict(nest)
    if dataclasses.is_dataclass(nest) and hasattr(nest, "__dict__") and not callable(nest):
        return dict(vars(nest))
    return None


def with_parts(nest: Any, items: Iterable[tuple[Any, Any]]) -> Any:
    """A new container like `nest`. A subclass's constructor may take anything, so it is not called."""
    if isinstance(nest, tuple):
        return tuple.__new__(type(nest), [value for _, value in items])
    if isinstance(nest, dict):
        return _dict_like(nest, dict(items))
    twin = copy.copy(nest)
    for key, value in items:
        (twin if isinstance(twin, list) else vars(twin))[key] = value
    return twin


def _dict_like(nest: dict[Any, Any], items: dict[Any, Any]) -> dict[Any, Any]:
    """A model's output class often shows its items as attributes too."""
    base: Any = next(kind for kind in (OrderedDict, defaultdict, dict) if isinstance(nest, kind))
    twin = base.__new__(type(nest))
    if isinstance(nest, defaultdict):
        twin.default_factory = nest.default_factory
    for key, value in items.items():
        base.__setitem__(twin, key, value)
    if getattr(nest, "__dict__", None):
        vars(twin).update({name: items.get(name, value) for name, value in vars(nest).items()})
    return twin


def mapped(function: Callable[[Any], Any], nest: Any) -> Any:
    """`nest` with `function` applied to each leaf."""
    if (inside := parts(nest)) is None:
        return function(nest)
    return with_parts(nest, [(key, mapped(function, value)) for key, value in inside.items()])


def leaves(nest: Any) -> list[Any]:
    inside = parts(nest)
    return [nest] if inside is None else [leaf for value in inside.values() for leaf in leaves(value)]
