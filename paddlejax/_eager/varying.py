"""Recordings that differ only in integers are one program. The integers that have varied become its inputs.

A slice's start becomes a run-time number. A size must be known while tracing, so it travels as the length of an empty
array, and from there on is like the size of any input: it keys an exact executable, or becomes a bucket's symbol.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import jax
import numpy as np

from paddlejax._core.lru import Lru
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.steps import Step
from paddlejax._eager.typed import TypedOp
from paddlejax._engine.arrays import Array, Shape
from paddlejax._engine.bound import BoundOp, Outputs, TableOp, Vjp
from paddlejax.ops import OPS

_SIZES = (
    "shape",
    "mask_shape",
    "sections",
    "repeat_times",
    "paddings",
    "lengths",
)  # An op has one at most.
_RANGES = frozenset({"strided_slice", "set_value", "set_value_with_tensor"})
_FAR = 2**31 - 1
_Integers = tuple[int, ...]
_seen: Lru[int, tuple[dict[int, _Integers], dict[int, set[int]]]] = Lru(256)  # The first integers, and which varied.


class Resized(BoundOp):
    """An op, some of whose sizes are the lengths of the inputs that come before its own."""

    def __init__(self, op: TableOp, attribute: str, places: Sequence[int]) -> None:
        self._op, self._attribute, self._places = op, attribute, places
        self.name, self.cache_key = op.name, f"{self._with([0] * len(places)).cache_key} sized at {places}"

    def _with(self, sizes: Sequence[int]) -> TableOp:
        given, own = dict(zip(self._places, sizes)), _sizes(self._op)
        return self._op.replacing(**{self._attribute: tuple([given.get(*each) for each in enumerate(own)])})

    def trace(self, arrays: Sequence[Array], device: jax.Device | None = None) -> Outputs:
        count = len(self._places)
        return self._with([each.shape[0] for each in arrays[:count]]).trace(arrays[count:], device)

    def on_host(self, arrays: Sequence[np.ndarray]) -> Outputs:
        count = len(self._places)
        return self._with([each.shape[0] for each in arrays[:count]]).on_host(arrays[count:])


def generalised(steps: Mapping[int, Step], leaf_count: int) -> tuple[dict[int, Step], list[LazyArray]]:
    """The steps, with the integers that differed in earlier recordings like this one as further leaves."""
    integers = {number: found for number, (typed, _) in steps.items() if (found := _integers(typed))}
    outline = hash((*[(n, typed.name, slots) for n, (typed, slots) in steps.items()], *map(len, integers.values())))
    first, varied = _seen.get(outline) or _seen.put(outline, (integers, {}))
    result, leaves, shared = dict(steps), list[LazyArray](), dict[object, tuple[int, ...]]()
    for number, own in integers.items():
        places = varied.setdefault(number, set())
        places.update([place for place, (a, b) in enumerate(zip(own, first.get(number, own))) if a != b])
        if places:
            typed, slots = steps[number]
            op, extra = _rewritten(typed.op, typed.inputs[0][0] if typed.inputs else (), places)
            if (key := (_forward(typed.op), typed.inputs[:1], *sorted(places))) not in shared:  # With its gradient.
                shared[key] = tuple([~(leaf_count + len(leaves) + n) for n in range(len(extra))])
                leaves += extra
            general = TypedOp(op, [*[each.type for each in extra], *typed.inputs], typed.outputs)
            general.counts, general.origin, general.forward = typed.counts, typed.origin, typed.forward
            result[number] = general, shared[key] + slots
    return result, leaves


def _forward(op: BoundOp) -> BoundOp:
    return _forward(op.forward) if isinstance(op, Vjp) else op


def _sizes(op: TableOp) -> _Integers:
    found = next((op.attributes[name] for name in _SIZES if name in op.attributes), None)
    return found if isinstance(found, tuple) else ()


def _integers(typed: TypedOp) -> _Integers:
    op = _forward(typed.op)
    if not isinstance(op, TableOp) or typed.checks_indices:
        return ()
    if op.name == "slice":
        window, starts = _as_window(op, typed.inputs[0][0])
        return *_sizes(window), *starts
    if op.name in _RANGES:
        return *op.integer_list("starts"), *op.integer_list("ends")
    return () if op.op.indices else _sizes(op)


def _as_window(op: TableOp, shape: Shape) -> tuple[TableOp, list[int]]:
    """A slice as the lengths that it takes, and its starts."""
    axes, starts, ends, dropped = (op.integer_list(name) for name in ("axes", "starts", "ends", "decrease_axis"))
    axes, dropped = (tuple([axis % len(shape) for axis in each]) for each in (axes, dropped))
    taken = [
        range(shape[axis])[start : start + 1 or None] if axis in dropped else range(shape[axis])[start:end]
        for axis, start, end in zip(axes, starts, ends)
    ]
    attributes: dict[str, object] = {"axes": axes, "lengths": tuple(map(len, taken)), "dropped": dropped}
    window = TableOp(OPS["_window"], attributes, {"starts": slice(len(axes)), "x": len(axes)})
    return window, [each.start for each in taken]


def _from_the_end(op: TableOp, shape: Shape, places: Collection[int]) -> TableOp:
    """Bounds that vary usually keep their distance from the end of their axis."""
    sizes, bounds = (
        [shape[axis] for axis in op.integer_list("axes")],
        [*op.integer_list("starts"), *op.integer_list("ends")],
    )
    for place in places:
        bound, size = bounds[place], sizes[place % len(sizes)]
        bounds[place] = _FAR if bound >= size else bound - size if bound >= 0 else -_FAR if bound < -size else bound
    return op.replacing(starts=tuple(bounds[: len(sizes)]), ends=tuple(bounds[len(sizes) :]))


def _rewritten(op: BoundOp, shape: Shape, places: Collection[int]) -> tuple[BoundOp, list[LazyArray]]:
    """An op that takes the integers at these `places` as its first inputs, and those. `shape` is its own input's."""
    if isinstance(op, Vjp):
        forward, extra = _rewritten(op.forward, shape, places)
        return op.of(forward, len(extra)), extra
    assert isinstance(op, TableOp)
    if op.name in _RANGES:
        return _from_the_end(op, shape, places), []
    op, starts = _as_window(op, shape) if op.name == "slice" else (op, [])
    numbers = [LazyArray(np.array(each, np.int64), ((), np.dtype(np.int64)), is_number=True) for each in starts]
    sizes = _sizes(op)
    varying = [place for place, size in enumerate(sizes) if place in places and size > 0]
    if op.name == "reshape" and varying and min(sizes) > 0:  # One size follows from the others, and may be a product.
        varying.remove(free := next((place for place in varying if sizes[place] not in shape), varying[0]))
        op = op.replacing(shape=(*sizes[:free], -1, *sizes[free + 1 :]))
    if not varying:
        return op, numbers
    empty = [LazyArray.of(np.empty((sizes[place], 0), bool)) for place in varying]
    return Resized(op, next(name for name in _SIZES if name in op.attributes), varying), empty + numbers
