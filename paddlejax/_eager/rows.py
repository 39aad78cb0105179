"""Row gradients, Paddle's SelectedRows: a tensor that holds only the rows which a sparse embedding looked up.

Its `_rows` says where in the table they belong. Code that knows nothing of that is handed the `spread` gradient.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from paddlejax._eager.dispatch import call
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.tensor import Tensor, from_array, wrap


class Rows(NamedTuple):
    ids: Tensor  # They may repeat. One that equals `height` marks an unused place, which holds zeros.
    height: int
    is_merged: bool = False  # No id repeats.
    is_spread: bool = False  # There is a place for each row of the table, so it is the dense gradient too.
    is_plain: bool = True  # The ids are those that Paddle shows: of one lookup, or merged with no unused place.
    source: tuple[LazyArray, Tensor] | None = None  # What a spread gradient held at first, and what that came from.


def marked(values: Tensor, rows: Rows | None) -> Tensor:
    values._rows = rows
    return values


def become(gradient: Tensor, other: Tensor) -> Tensor:
    """Change a gradient, in place, into another form of itself."""
    if other is not gradient:
        gradient._store(other._lazy)
        gradient._rows = other._rows and other._rows._replace(source=None)
    return gradient


def of_lookup(ids: Tensor, gradient: Tensor, height: int) -> Tensor:
    """The table's gradient, from that of the rows that were looked up."""
    flat = call("cast", call("reshape", ids, shape=(-1,)), dtype=np.dtype("int64"))
    return marked(call("reshape", gradient, shape=(-1, gradient._shape[-1])), Rows(flat, height))


def merged(gradient: Tensor) -> Tensor:
    """With the rows of each id summed."""
    if (rows := gradient._rows) is None or rows.is_merged:
        return gradient
    ids, values = call("_merge_rows", rows.ids, gradient, height=rows.height)
    return marked(values, Rows(ids, rows.height, is_merged=True, is_plain=False))


def spread(gradient: Tensor) -> Tensor:
    """In the table's shape. It still knows which rows were looked up."""
    if (rows := gradient._rows) is None or rows.is_spread:
        return gradient
    ids, values = call("_spread_rows", rows.ids, gradient, height=rows.height)
    return marked(values, Rows(ids, rows.height, True, True, False, (values._lazy, marked(wrap(gradient._lazy), rows))))


def dense(gradient: Tensor) -> Tensor:
    """In the table's shape, as if the lookups had not been sparse."""
    return gradient if gradient._rows is None else call("assign", spread(gradient))


def narrowed(gradient: Tensor) -> Tensor:
    """Undoes `spread`. If the gradient has been written to since, each row that is not zero counts as looked up."""
    if (rows := gradient._rows) is None or not rows.is_spread:
        return gradient
    if rows.source and rows.source[0] is gradient._lazy:
        return rows.source[1]
    ids = call("_rows_in_use", rows.ids, gradient)
    return marked(call("assign", gradient), rows._replace(ids=ids, source=None))


def total(first: Tensor, second: Tensor) -> Tensor:
    """The sum of two gradients, which has rows only if both do."""
    if first._rows is None or second._rows is None:
        return call("add", spread(first), spread(second))
    first, second = narrowed(first), narrowed(second)
    assert first._rows and second._rows
    ids, height = call("concat", [first._rows.ids, second._rows.ids], axis=0), first._rows.height
    both = marked(call("concat", [first, second], axis=0), Rows(ids, height, is_plain=False))
    if isinstance(count := ids._shape[0], int) and count > height:  # One that is never cleared must not grow.
        become(both, spread(both))
    return both


def make_plain(gradient: Tensor) -> None:
    """Give it the rows that Paddle would show. Their number depends on the ids, so those are computed."""
    if gradient._rows is None or gradient._rows.is_plain:
        return
    values = merged(narrowed(gradient))
    assert values._rows
    ids, height = values._rows.ids._value().numpy(), values._rows.height
    used = np.flatnonzero(ids < height)
    plain = Rows(from_array(ids[used]), height, is_merged=True)
    become(gradient, marked(call("_take_rows", wrap(values._value()), from_array(used)), plain))


def updated(
    tables: Sequence[Tensor], gradient: Tensor, rule: Callable[[list[Tensor], Tensor], Sequence[Tensor]]
) -> list[Tensor]:
    """`tables` with the gradient's rows replaced by what `rule` makes of those rows and their gradient."""
    gradient = merged(narrowed(gradient))
    assert gradient._rows
    ids = gradient._rows.ids
    results = rule([call("_take_rows", each, ids) for each in tables], gradient)
    return [call("_put_rows", each, ids, new) for each, new in zip(tables, results)]
