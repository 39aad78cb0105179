"""Nested sequences and dicts. As in Paddle, a dict's values are visited in the order of its sorted keys."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from paddlejax._core.errors import InvalidArgument, InvalidType

__all__ = [
    "assert_same_structure", "convert_to_list", "flatten", "is_sequence", "map_structure", "pack_sequence_as",
    "to_sequence",
]  # fmt: skip


def is_sequence(seq: Any) -> bool:
    """Whether it is a dict, or a sequence other than a string."""
    return isinstance(seq, (dict, Sequence)) and not isinstance(seq, (str, bytes))


def to_sequence(nest: Any) -> Any:
    """A leaf in a list, and anything else as it is."""
    return nest if is_sequence(nest) else [nest]


def _children(nest: Any) -> Sequence[Any]:
    return [nest[key] for key in sorted(nest)] if isinstance(nest, dict) else nest


def flatten(nest: Any) -> list[Any]:
    """The leaves, in a list."""
    return [leaf for child in _children(nest) for leaf in flatten(child)] if is_sequence(nest) else [nest]


def _filled(nest: Any, leaves: Iterator[Any]) -> Any:
    if not is_sequence(nest):
        return next(leaves)
    children = [_filled(child, leaves) for child in _children(nest)]
    if isinstance(nest, dict):
        by_key = dict(zip(sorted(nest), children))
        return type(nest)((key, by_key[key]) for key in nest)
    return type(nest)(*children) if hasattr(nest, "_fields") else type(nest)(children)


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    """The inverse of `flatten`: these leaves, nested as `structure` is."""
    if not is_sequence(flat_sequence):
        raise InvalidType(f"flat_sequence must be a sequence, got {type(flat_sequence).__name__}")
    if (count := len(flatten(structure))) != len(flat_sequence):
        raise InvalidArgument(f"the structure has {count} leaves, but flat_sequence has {len(flat_sequence)}")
    return _filled(structure, iter(flat_sequence))


def map_structure(func: Callable[..., Any], *structure: Any) -> Any:
    """The first structure, with `func` of the corresponding leaves of all in place of each leaf."""
    return pack_sequence_as(structure[0], [func(*leaves) for leaves in zip(*map(flatten, structure))])


def assert_same_structure(nest1: Any, nest2: Any, check_types: bool = True) -> None:
    """Raise unless the two are nested alike, in containers of the same classes if `check_types` is set."""
    if not is_sequence(nest1) and not is_sequence(nest2):
        return
    if is_sequence(nest1) != is_sequence(nest2) or len(nest1) != len(nest2):
        raise InvalidArgument(f"the structures differ: {nest1!r} and {nest2!r}")
    if check_types and type(nest1) is not type(nest2):
        raise InvalidType(f"the structures differ: a {type(nest1).__name__} and a {type(nest2).__name__}")
    if check_types and isinstance(nest1, dict) and nest1.keys() != nest2.keys():
        raise InvalidArgument(f"the keys differ: {list(nest1)} and {list(nest2)}")
    for first, second in zip(_children(nest1), _children(nest2)):
        assert_same_structure(first, second, check_types)


def convert_to_list(value: Any, n: int, name: str, dtype: type = int) -> list[Any]:
    """`n` numbers, from one or from that many."""
    if isinstance(value, dtype):
        return [value] * n
    if not hasattr(value, "__len__") or isinstance(value, str) or len(value) != n:
        raise InvalidArgument(f"{name} must be one {dtype.__name__} or {n} of them, got {value!r}")
    return list(value)
