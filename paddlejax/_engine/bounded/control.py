"""`if` and `while` over values whose sizes change. All paths store a value in one layout, which holds any of them.

A layout is an Item whose arrays are only types, and whose Counts are only ranges.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from paddlejax._core.errors import PaddleError
from paddlejax._core.graph import Graph
from paddlejax._engine.arrays import Array, Nest
from paddlejax._engine.bounded.values import (
    UNBOUNDED,
    Bounded,
    Count,
    Item,
    Size,
    Unbounded,
    listed,
    range_of,
    size_in,
    stacked,
    value_of,
)
from paddlejax._engine.passes import prune

if TYPE_CHECKING:
    from paddlejax._engine.bounded.tracer import BoundedTracer

Items = tuple[Item, ...]
Range = tuple[int, int]
Path = Callable[[], Sequence[Item]]

_UNROLLED = 8  # Turns of a loop whose condition is known, as that over a batch is. The rest are tried as one `while`.
_MOST_TURNS = 1 << 14


def truth(cond: Item) -> bool | None:
    """None if only the run will tell."""
    known = cast(Bounded, cond).known
    return None if known is None else bool(known.item())


def _flag(cond: Item) -> jax.Array:
    return jnp.reshape(cast(Bounded, cond).array, ()).astype(bool)


def branch(tracer: BoundedTracer, cond: Item, true: Path, false: Path) -> Items:
    """The results of one of two paths."""
    if (side := truth(cond)) is not None:
        return tuple((true if side else false)())
    traces, errors = list[tuple[core.ClosedJaxpr, Item, jax.tree_util.PyTreeDef] | None](), []
    for path in true, false:
        try:
            traces.append(_traced(tracer, path))
        except PaddleError as error:  # It may never be taken with these shapes.
            traces.append(None)
            errors.append(error)
    if len(errors) == 2:
        raise errors[0]
    layout = _combined([each[1] for each in traces if each], _hull)

    def run(trace: tuple[core.ClosedJaxpr, Item, jax.tree_util.PyTreeDef] | None) -> tuple[Nest, Array]:
        with tracer.apart() as is_right:
            if trace:
                arrays, flag = jax.tree.unflatten(trace[2], core.jaxpr_as_fun(trace[0])())
            tracer.require(flag if trace else False)
            return _packed(tracer, _unpacked(arrays, trace[1]) if trace else None, layout), is_right()

    arrays, flag = lax.cond(_flag(cond), lambda: run(traces[0]), lambda: run(traces[1]))
    tracer.require(flag)
    return cast(Items, _unpacked(arrays, layout))


def _traced(tracer: BoundedTracer, path: Path) -> tuple[core.ClosedJaxpr, Item, jax.tree_util.PyTreeDef]:
    """The path's jaxpr, which gives its results packed and its flag, with their layout and structure."""
    layouts = []

    def function() -> tuple[Nest, Array]:
        with tracer.apart() as is_right:
            layouts.append(_combined([results := tuple(path())], _hull))
            return _packed(tracer, results, layouts[0]), is_right()

    jaxpr, types = jax.make_jaxpr(function, return_shape=True)()
    return jaxpr, layouts[0], jax.tree.structure(types)


def loop(tracer: BoundedTracer, body: Graph, cond: Item, carried: Items, captured: Items) -> Items:
    """The carried values at the end."""
    state, turns = (cond, *carried), 0
    while (goes_on := truth(state[0])) is not False:
        if goes_on is None or turns == _UNROLLED:
            try:
                return _rolled(tracer, body, state, captured)
            except Unbounded:
                if goes_on is None:
                    raise
        if (turns := turns + 1) > _MOST_TURNS:
            raise Unbounded(f"it has not ended after {_MOST_TURNS} turns")
        state = tuple(tracer.run(body, [*state[1:], *captured]))
    return state[1:]


def _rolled(tracer: BoundedTracer, body: Graph, state: Items, captured: Items) -> Items:
    """Three turns show how each size grows, and the first turn after which the condition must be false bounds them.

    Were that guess wrong, a value would not fit its layout, and the run would say so.
    """

    def turn(state: Items, graph: Graph = body) -> Items:
        return tuple(tracer.run(graph, [*state[1:], *captured]))

    def rehearsed(layout: Item, graph: Graph = body) -> Item:
        return _traced(tracer, lambda: turn(cast(Items, _unpacked(_packed(tracer, None, layout), layout)), graph))[1]

    early = [_traced(tracer, lambda: turn(state))[1]]
    early.append(rehearsed(early[0]))
    early.append(rehearsed(early[1]))
    if any(map(_is_other_kind, state, cast(Items, early[0]))):  # The first turn may read what the layout cannot hold.
        state = branch(tracer, state[0], lambda: turn(state), lambda: state)

    def after(turns: int) -> Item:
        return _combined(early, lambda ranges: _extended(ranges, turns))

    def is_last(turns: int) -> bool:
        try:
            return truth(cast(Items, rehearsed(after(turns), test) if turns else early[0])[0]) is False
        except PaddleError:  # As when a position has run off its table.
            return True

    test = prune(replace(body, outputs=body.outputs[:1]))
    if _is_bounded(after(_MOST_TURNS)) and is_last(_MOST_TURNS):
        turns = 1 + bisect.bisect_left(range(_MOST_TURNS), True, key=is_last)
    else:
        turns = UNBOUNDED if _is_bounded(after(UNBOUNDED)) else tracer.most_turns()
    if not _is_bounded(layout := _combined([state, early[0], after(turns)], _hull)):
        raise Unbounded("a size in it grows by more at each turn")

    def iterate(packed: tuple[Nest, jax.Array]) -> tuple[Nest, jax.Array]:
        with tracer.apart() as is_right:
            return _packed(tracer, turn(cast(Items, _unpacked(packed[0], layout))), layout), is_right()

    def goes_on(packed: tuple[Nest, jax.Array]) -> jax.Array:
        return _flag(cast(Items, _unpacked(packed[0], layout))[0]) & packed[1]

    start = _packed(tracer, state, layout)
    arrays, flag = lax.while_loop(goes_on, iterate, (start, jnp.asarray(tracer.is_right)))
    tracer.require(flag)
    return cast(Items, _unpacked(arrays, layout))[1:]


# Layouts


def _hull(ranges: Sequence[Range]) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _extended(ranges: Sequence[Range], turns: int) -> Range:
    """The range after so many turns, from those after the first three."""
    lows, highs = zip(*ranges)
    low, high = (a + (b - a) * (turns - 1) if b - a == c - b else None for a, b, c in (lows, highs))
    return -UNBOUNDED if low is None else low, UNBOUNDED if high is None else high


def _is_bounded(layout: Item) -> bool:
    return all(size.is_bounded for x in jax.tree.leaves(layout) for size in x.shape if isinstance(size, Count))


def _kind(x: Bounded) -> tuple[int, np.dtype, bool]:
    return len(x.shape), x.array.dtype, x.is_list


def _is_other_kind(a: Item, b: Item) -> bool:
    return isinstance(a, Bounded) and isinstance(b, Bounded) and _kind(a) != _kind(b)


def _combined(items: Sequence[Item], combine: Callable[[Sequence[Range]], Range]) -> Item:
    """A layout, with each range made of those that the items have there."""
    present = [each for each in items if each is not None]
    if lists := [each for each in present if isinstance(each, tuple)]:
        if len({*map(len, lists)}) == 1 and not any(isinstance(x, Bounded) and x.is_list for x in present):
            return tuple(_combined([*each, *[None] * (len(items) - len(lists))], combine) for each in zip(*lists))
        present = [each for each in present if isinstance(each, tuple) or each.is_list]
        model = next(map(_list_layout, filter(None, present)))
        present = [_list_layout(each) if each else replace(model, shape=(0, *model.shape[1:])) for each in present]
    if not present:
        return None
    # Paddle's placeholders are a single element.
    tensors = cast(list[Bounded], present)
    model = max(reversed(tensors), key=lambda x: (x.is_list, x.is_padded or x.array.size != 1, len(x.shape)))
    tensors = [each for each in tensors if _kind(each) == _kind(model)]
    tensors += tensors[-1:] * (len(items) - len(tensors)) * (combine is not _hull)

    def sizes(columns: Sequence[Sequence[Size]], least: int) -> list[Size]:
        ranges = [combine(list(map(range_of, column))) for column in zip(*columns)]
        return [size_in(max(low, least), max(high, least)) for low, high in ranges]

    shape, elements = tuple(sizes([x.shape for x in tensors], 0)), None
    if all(x.elements is not None and x.shape == shape for x in tensors):
        if model.array.dtype.kind in "biu":
            elements = listed(sizes([x.integers() for x in tensors], -UNBOUNDED), model.array.shape)
        elif all(x.known is not None and np.array_equal(x.known, tensors[0].known) for x in tensors):  # type: ignore[arg-type]
            elements = tensors[0].known
    may_be_unwritten = len(tensors) < len(items) or any(x.is_written is not None for x in tensors)
    array = jax.ShapeDtypeStruct([range_of(each)[1] for each in shape], model.array.dtype)
    return Bounded(cast(Array, array), shape, elements, model.is_list, np.array(True) if may_be_unwritten else None)


def _list_layout(items: Item) -> Bounded:
    if isinstance(items, Bounded):
        return items
    arrays = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.array.shape, x.array.dtype), items)
    array = jax.eval_shape(lambda arrays: stacked(jax.tree.map(_with_array, items, arrays)).array, arrays)
    return replace(Bounded.of(array), is_list=True)


def _with_array(x: Bounded, array: Array) -> Bounded:
    return replace(x, array=array)


def _packed(tracer: BoundedTracer, item: Item, layout: Item) -> Nest:
    """As arrays: for each tensor of the layout its elements, its sizes and whether it has been written."""
    if not isinstance(layout, Bounded):
        if isinstance(item, Bounded) and item.is_list and layout is not None:
            tracer.require(value_of(item.shape[0]) == len(layout))
            item = tuple(map(Bounded.of, item.resized((len(layout), *item.shape[1:])).array))
        items = item if isinstance(item, tuple) else [None] * len(layout or ())
        return None if layout is None else tuple(_packed(tracer, *pair) for pair in zip(items, layout))
    x = stacked(item) if item else None
    if x is None or _kind(x) != _kind(layout):
        sizes = jnp.array([range_of(each)[0] for each in layout.shape], np.int32)
        return jnp.zeros(layout.array.shape, layout.array.dtype), sizes, jnp.asarray(item == ())
    pairs = [*zip(x.shape, layout.shape)]
    if layout.elements is not None and x.array.dtype.kind in "biu":
        pairs += zip(x.integers(), layout.integers())
    for own, room in pairs:
        (low, high), (least, most) = range_of(own), range_of(room)
        if low < least or high > most:
            tracer.require((value_of(own) >= least) & (value_of(own) <= most))
    array = lax.convert_element_type(x.resized(layout.shape).array, layout.array.dtype)  # No weak type.
    return array, x.sizes(), jnp.asarray(True if x.is_written is None else x.is_written)


def _unpacked(arrays: Nest, layout: Item) -> Item:
    if not isinstance(layout, Bounded):
        return layout and tuple(map(_unpacked, cast(tuple[Nest, ...], arrays), layout))
    array, sizes, is_written = cast(tuple[Array, Array, Array], arrays)

    def taken(ranges: Sequence[Size], source: Array) -> list[Size]:
        return [replace(x, source=source, place=n) if isinstance(x, Count) else x for n, x in enumerate(ranges)]

    elements = None if layout.elements is None else listed(taken(layout.integers(), array), array.shape)
    elements = elements if elements is None or elements.dtype == object else elements.astype(array.dtype)
    shape = tuple(taken(layout.shape, sizes))
    return Bounded(array, shape, elements, layout.is_list, None if layout.is_written is None else is_written)
