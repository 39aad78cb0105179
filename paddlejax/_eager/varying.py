"""Recordings that differ only in sizes and numbers are one program. Those that have varied become its inputs.

A slice's start, a float or a constant of a captured graph becomes a run-time value. A size must be known while tracing,
so it travels as the length of an empty array, and from there on is like the size of any input: it keys an exact
executable, or becomes a bucket's symbol.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence

import jax
import numpy as np
from jax import lax

from paddlejax._core.lru import Lru
from paddlejax._eager import respelling
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.respelling import Place
from paddlejax._eager.steps import Constant, Step
from paddlejax._eager.typed import TypedOp
from paddlejax._engine.arrays import Array
from paddlejax._engine.bound import BoundOp, Outputs, TableOp, Vjp, forward_of
from paddlejax._engine.host import traces
from paddlejax.ops import OPS

_SIZES = frozenset(
    {"shape", "mask_shape", "target_shape", "sections", "repeat_times", "paddings", "lengths", "max_len"}
    | {"out_size", "out_d", "out_h", "out_w", "num_rows", "num_columns", "num_classes"}
)
_OFFSETS = frozenset({"offsets", "diagonal", "shifts"})  # The integers that no shape depends on.
_COPY = TableOp(OPS["assign"], {}, {"x": 0})
_seen: Lru[int, _History] = Lru(256)
_traceable: Lru[Hashable, bool] = Lru(1024)


class Parametrised(BoundOp):
    """An op whose first inputs give some of its attributes: `sizes` by their lengths, and then `numbers`.

    Reports know it as the call that it was made of.
    """

    def __init__(self, op: TableOp, sizes: Sequence[Place], numbers: Sequence[Place], call: TableOp) -> None:
        self.name, self.attributes, self.line = call.name, call.attributes, call.line
        self._op, self._places, self._count = op, [*sizes, *numbers], len(sizes)
        blank = respelling.with_values(op, dict.fromkeys(self._places))
        self.integers, self.cache_key = blank.integers, f"{blank.cache_key} {sizes} {numbers}"

    def _given(self, arrays: Sequence[Array], numbers: Sequence[object]) -> TableOp:
        sizes = [x.shape[0] - _extra(place) for x, place in zip(arrays[: self._count], self._places)]
        return respelling.with_values(self._op, dict(zip(self._places, [*sizes, *numbers])))

    def trace(self, arrays: Sequence[Array], device: jax.Device | None = None) -> Outputs:
        # Like Python's, these numbers take the dtype of the arrays that they meet.
        numbers = [lax.full_like(x.dtype.type().item(), x) for x in arrays[self._count : len(self._places)]]
        return self._given(arrays, numbers).trace(arrays[len(self._places) :], device)

    def on_host(self, arrays: Sequence[np.ndarray]) -> Outputs:
        numbers = [each.item() for each in arrays[self._count : len(self._places)]]
        return self._given(arrays, numbers).on_host(arrays[len(self._places) :])


class _History:
    """The recordings that have had one sequence of ops."""

    def __init__(self, steps: Mapping[int, Step]) -> None:
        self.first = {number: typed for number, (typed, _) in steps.items()}
        # By step, a hash of the values that each place has had since it first varied. Equal ones share an input.
        self.varied: dict[int, dict[Place, int]] = {}

    def note(self, number: int, values: Mapping[Place, object]) -> dict[Place, int]:
        """Those of a step's places that have varied."""
        first, varied = _values(self.first[number]), self.varied.setdefault(number, {})
        for place, value in values.items():
            if place in varied or value != first.get(place, value):
                varied[place] = hash((varied.get(place, first.get(place)), value))
        return {place: past for place, past in varied.items() if place in values}


class _Leaves:
    """The further leaves of a recording that has `count`."""

    def __init__(self, count: int) -> None:
        self.arrays: list[LazyArray] = []
        self._count, self._slots = count, dict[Hashable, int]()

    def slot(self, key: Hashable, array: np.ndarray) -> int:
        if (key := (key, array.shape, array.dtype)) not in self._slots:
            self._slots[key] = ~(self._count + len(self.arrays))
            self.arrays.append(LazyArray(array, (array.shape, array.dtype), is_number=not array.ndim))
        return self._slots[key]


def generalised(
    steps: Mapping[int, Step], leaf_count: int, unchecked: Collection[int]
) -> tuple[dict[int, Step], list[LazyArray]]:
    """The steps, with what differed in earlier recordings like this one as further leaves.

    A step that is `unchecked` stays as it is, since only an op of the table checks its indices.
    """
    outline = hash(tuple([(number, typed.name, slots) for number, (typed, slots) in steps.items()]))
    history = _seen.get(outline) or _seen.put(outline, _History(steps))
    result, leaves = dict(steps), _Leaves(leaf_count)
    for number, (typed, slots) in steps.items():
        is_same = number not in history.varied and typed.op.cache_key == history.first[number].op.cache_key
        if is_same or number in unchecked or not (varied := history.note(number, _values(typed))):
            continue
        if _is_constant(typed):
            arrays = typed.run(())
            result[number] = _like(typed, _COPY, arrays), (leaves.slot(number, *arrays),)
            continue
        general, given = _parametrised(typed, varied)
        keys = [
            varied[place] if array.ndim else (varied[place], place, array.tobytes()) for place, array in given.items()
        ]
        result[number] = general, (*map(leaves.slot, keys, given.values()), *slots)
    return result, leaves.arrays


def _extra(place: Place) -> int:
    """By how much a size's array is longer. A symbol is never 0, which a padding often is."""
    return place.name == "paddings"


def _is_constant(typed: TypedOp) -> bool:
    """Whether it is made of its attributes alone, and small enough to be sent, as an identity matrix may not be."""
    is_made = isinstance(typed.op, (Constant, TableOp)) and not typed.inputs and len(typed.outputs) == 1
    return is_made and typed.name != "eye"


def _values(typed: TypedOp) -> Mapping[Place, object]:
    """All that may vary in a step."""
    if _is_constant(typed):
        return {Place("", None): typed.op.cache_key}
    op = forward_of(typed.op)
    return respelling.numbers_in(respelling.plain(op, typed.inputs)) if isinstance(op, TableOp) else {}


def _parametrised(typed: TypedOp, varied: Collection[Place]) -> tuple[TypedOp, dict[Place, np.ndarray]]:
    """An op that takes what it can of these places as its first inputs, and those."""
    call = forward_of(typed.op)
    assert isinstance(call, TableOp)
    op = respelling.loosened(respelling.plain(call, typed.inputs), typed.inputs, varied)
    values = {place: value for place, value in respelling.numbers_in(op).items() if place in varied}
    lengths = {place: int(n) + _extra(place) for place, n in values.items() if place.name in _SIZES}
    sizes = {place: np.empty((length, 0), bool) for place, length in lengths.items() if length > 0}
    numbers = {place: np.array(n) for place, n in values.items() if place.name in _OFFSETS or isinstance(n, float)}

    def taking(numbers: dict[Place, np.ndarray]) -> tuple[TypedOp, dict[Place, np.ndarray]]:
        given = sizes | numbers
        forward = Parametrised(op, list(sizes), list(numbers), call) if given or op is not call else op
        return _like(typed, _with_forward(typed.op, forward, len(given)), list(given.values())), given

    general, given = taking(numbers)
    return (general, given) if not numbers or _traces(general) else taking({})


def _traces(typed: TypedOp) -> bool:
    """False if the kernel needs the value of one of its numbers, as to branch on it."""
    key = typed.op.cache_key, *[dtype for _, dtype in typed.inputs]
    if (known := _traceable.get(key)) is None:
        try:
            known = tuple(traces.result_types(typed.op, typed.inputs)[0]) == typed.outputs
        except Exception:  # Whatever the reason, constants still work.
            known = False
        _traceable.put(key, known)
    return known


def _with_forward(op: BoundOp, forward: BoundOp, leading: int) -> BoundOp:
    return op.of(_with_forward(op.forward, forward, leading), leading) if isinstance(op, Vjp) else forward


def _like(typed: TypedOp, op: BoundOp, leading: Sequence[np.ndarray]) -> TypedOp:
    general = TypedOp(op, [*[(each.shape, each.dtype) for each in leading], *typed.inputs], typed.outputs)
    general.counts, general.origin, general.forward = typed.counts, typed.origin, typed.forward
    return general
