"""Recorded steps. They are plain tuples, which are cheap to make and to compare; a Graph is made of them only once."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from paddlejax._core.graph import Graph, Node, TensorType, Value, live
from paddlejax._eager.typed import TypedOp, regrouped
from paddlejax._engine.arrays import Array, ArrayType
from paddlejax._engine.bound import BoundOp, Outputs
from paddlejax._engine.jax_compat import narrowed

Step = tuple[TypedOp, tuple[int, ...]]  # With the slots of its inputs.

SLOT_BITS = 20  # A result's slot is the number of its step, shifted by this, plus its own number.


def first_slot(number: int) -> int:
    return number << SLOT_BITS


def step_of(slot: int) -> int:
    """The number of the step that gives this slot. It is negative for a leaf."""
    return slot >> SLOT_BITS


def output_of(slot: int) -> int:
    """Which of its step's outputs a slot is."""
    return slot % (1 << SLOT_BITS)


class Constant(BoundOp):
    name = "constant"

    def __init__(self, array: np.ndarray) -> None:
        self.array, self.cache_key = array, f"{array.dtype}{array.shape} {hashlib.sha256(array.tobytes()).hexdigest()}"

    def trace(self, arrays: Sequence[Array], device: jax.Device | None = None) -> Outputs:
        return [jnp.asarray(narrowed(self.array))]

    def on_host(self, arrays: Sequence[np.ndarray]) -> Outputs:
        return [self.array]


class Work(NamedTuple):
    """Steps, the slots that are wanted of them, and the numbers of those that have yet to check their indices."""

    steps: tuple[Step, ...]
    outputs: tuple[int, ...]
    unchecked: tuple[int, ...] = ()

    def live(self) -> dict[int, Step]:
        """By number, the steps that lead to an output or to a check."""
        needed = {*map(step_of, self.outputs), *self.unchecked}
        numbers = live(range(len(self.steps)), needed, lambda n: [n], lambda n: map(step_of, self.steps[n][1]))
        return {number: self.steps[number] for number in numbers}

    def expanded(self) -> tuple[Work, Sequence[int]]:
        """The same with each captured graph spelt out, and for each new step the number of the one that it came from.

        A step that repeats, as forward steps do in a graph's gradient, is kept once.
        """
        if not any(typed.expansion for typed, _ in self.steps):
            return self, range(len(self.steps))
        numbers: dict[Step, int] = {}
        origins: list[int] = []

        def spell(typed: TypedOp, inputs: tuple[int, ...]) -> Sequence[int]:
            if not typed.expansion:
                first = first_slot(numbers.setdefault((typed, inputs), len(numbers)))
                return range(first, first + len(typed.outputs))
            slots = {~index: slot for index, slot in enumerate(inputs)}
            for number, (inner, own) in enumerate(typed.expansion.steps):
                slots.update(enumerate(spell(inner, tuple([slots[slot] for slot in own])), first_slot(number)))
            return [slots[slot] for slot in typed.expansion.outputs]

        slots: dict[int, int] = {}
        for number, (typed, own) in enumerate(self.steps):
            slots.update(enumerate(spell(typed, tuple([slots.get(slot, slot) for slot in own])), first_slot(number)))
            origins += [number] * (len(numbers) - len(origins))
        unchecked = [n for (typed, _), n in numbers.items() if typed.checks_indices and origins[n] in self.unchecked]
        return Work(tuple(numbers), tuple([slots[slot] for slot in self.outputs]), tuple(unchecked)), origins

    def part(self, numbers: Sequence[int], outputs: Sequence[int]) -> tuple[Work, list[int]]:
        """These steps as if they had been recorded alone, and the slots that their leaves have here."""
        places, sources = {number: place for place, number in enumerate(numbers)}, dict[int, int]()

        def moved(slot: int) -> int:
            if step_of(slot) in places:
                return first_slot(places[step_of(slot)]) + output_of(slot)
            return sources.setdefault(slot, ~len(sources))

        own = tuple([(self.steps[number][0], tuple(map(moved, self.steps[number][1]))) for number in numbers])
        unchecked = tuple([places[number] for number in self.unchecked if number in places])
        return Work(own, tuple(map(moved, outputs)), unchecked), list(sources)

    def without_sizes(self, live: Mapping[int, Step]) -> Hashable:
        """What decides its Graph, but for the leaves."""
        return *[(n, typed.without_sizes, slots) for n, (typed, slots) in live.items()], self.outputs, self.unchecked

    def graph(self, live: Mapping[int, Step], leaves: Mapping[int, ArrayType]) -> tuple[Graph, dict[Node, int]]:
        """The `live` steps, for leaves of any sizes, and the number of each node's step.

        The outputs are followed by a result of each unchecked step, so that no pass drops its check.
        """
        values = dict(zip([~index for index in leaves], _values(leaves.values())))
        inputs, nodes, constants = tuple(values.values()), {}, {}
        for number, (typed, slots) in live.items():
            values.update(enumerate(results := list(_values(typed.outputs)), first_slot(number)))
            if isinstance(typed.op, Constant):
                constants[results[0]] = typed.op.array
                continue
            outputs = tuple([tuple(x) if isinstance(x, list) else x for x in regrouped(results, typed.counts)])
            node = typed.op.node([values[slot] for slot in slots], outputs, typed.origin or typed.name)
            node.is_checked, nodes[node] = number not in self.unchecked, number
        wanted = tuple([values[slot] for slot in (*self.outputs, *map(first_slot, self.unchecked))])
        return Graph(inputs, tuple(nodes), wanted, constants), nodes


def _values(types: Collection[ArrayType]) -> Iterator[Value]:
    return (Value(type=TensorType(dtype, (-1,) * len(shape))) for shape, dtype in types)


def downstream(steps: Sequence[Step], failed: int) -> set[int]:
    """The numbers of a step that failed, of its gradients, and of all that these lead to."""
    lost = {failed}
    for number, (typed, slots) in enumerate(steps):
        while typed.forward and typed is not steps[failed][0]:
            typed = typed.forward
        if (typed, slots[: len(typed.inputs)]) == steps[failed] or not lost.isdisjoint(map(step_of, slots)):
            lost.add(number)
    return lost
