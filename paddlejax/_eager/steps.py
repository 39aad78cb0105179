"""Recorded steps, and the two ways to evaluate them: on NumPy, and as a JAX trace."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from paddlejax._core.errors import PaddleError
from paddlejax._eager.forms import Backward, Copy, Form, OpForm, linearise
from paddlejax._engine.interpreter import KERNEL_ERRORS
from paddlejax._engine.xla import exactness

Step = tuple[Form, tuple[int, ...]]  # With the slots of its inputs.

SLOT_BITS = 20  # A result's slot is the number of its step, shifted by this, plus its own number.


def first_slot(number: int) -> int:
    return number << SLOT_BITS


def step_of(slot: int) -> int:
    """The number of the step that gives this slot. It is negative for a leaf."""
    return slot >> SLOT_BITS


def output_of(slot: int) -> int:
    """Which of its step's outputs a slot is."""
    return slot % (1 << SLOT_BITS)


class Work(NamedTuple):
    """Steps, the slots that are wanted of them, and the numbers of those that have yet to check their indices."""

    steps: tuple[Step, ...]
    outputs: tuple[int, ...]
    unchecked: tuple[int, ...] = ()

    def live(self) -> dict[int, Step]:
        """By number, the steps that lead to an output or to a check."""
        needed, live = {*map(step_of, self.outputs), *self.unchecked}, {}
        for number in reversed(range(len(self.steps))):
            if number in needed:
                live[number] = self.steps[number]
                needed.update([slot >> SLOT_BITS for slot in self.steps[number][1]])
        return dict(reversed(live.items()))

    def expanded(self) -> tuple[Work, Sequence[int]]:
        """The same with each macro spelt out, and for each new step the number of the one that it came from.

        A step that repeats, as forward steps do in a backward macro, is kept once.
        """
        if not any(form.expansion for form, _ in self.steps):
            return self, range(len(self.steps))
        numbers: dict[Step, int] = {}
        origins: list[int] = []

        def spell(form: Form, inputs: tuple[int, ...]) -> Sequence[int]:
            if not form.expansion:
                first = first_slot(numbers.setdefault((form, inputs), len(numbers)))
                return range(first, first + len(form.outputs))
            slots = {~index: slot for index, slot in enumerate(inputs)}
            for number, (inner, own) in enumerate(form.expansion.steps):
                slots.update(enumerate(spell(inner, tuple([slots[slot] for slot in own])), first_slot(number)))
            return [slots[slot] for slot in form.expansion.outputs]

        slots: dict[int, int] = {}
        for number, (form, own) in enumerate(self.steps):
            slots.update(enumerate(spell(form, tuple([slots.get(slot, slot) for slot in own])), first_slot(number)))
            origins += [number] * (len(numbers) - len(origins))
        unchecked = [n for (form, _), n in numbers.items() if form.checks_indices and origins[n] in self.unchecked]
        outputs: dict[int, None] = {}
        for slot in self.outputs:
            new, kind = slots[slot], self.steps[step_of(slot)][0].outputs[output_of(slot)]
            if new < 0 or new in outputs:  # Each lazy array must own its buffer, or donating one would take another's.
                (new,) = spell(Copy(kind), (new,))
                origins.append(step_of(slot))
            outputs[new] = None
        return Work(tuple(numbers), tuple(outputs), tuple(unchecked)), origins


def downstream(steps: Sequence[Step], failed: Collection[int]) -> set[int]:
    """The numbers of the failed steps, of their gradients, and of all that these lead to."""
    lost, calls = set(failed), {steps[number] for number in failed if number < len(steps)}
    for number, (form, slots) in enumerate(steps):
        is_gradient = form.forward and (form.forward, slots[: len(form.forward.inputs)]) in calls
        if is_gradient or not lost.isdisjoint(map(step_of, slots)):
            lost.add(number)
    return lost


@np.errstate(all="ignore")
def run_step(form: Form, arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
    """One step on the host, with its indices checked."""
    try:
        if form.checks_indices and isinstance(form, OpForm):
            form.check_indices(arrays)
        return form.on_host(*arrays)
    except KERNEL_ERRORS as error:
        raise form.explain(error) from None


def run_on_host(
    live: Mapping[int, Step], outputs: Sequence[int], leaves: Sequence[Any]
) -> tuple[list[Any], dict[int, PaddleError]]:
    """The outputs, and by number the errors of the steps that failed. What those lead to is None."""
    values: dict[int, Any] = {~index: array for index, array in enumerate(leaves)}
    readers = Counter([*outputs, *(slot for _, slots in live.values() for slot in slots)])
    failures: dict[int, PaddleError] = {}
    for number, (form, slots) in live.items():
        if failures and not all(slot in values for slot in slots):
            continue
        try:
            values.update(enumerate(run_step(form, [np.asarray(values[slot]) for slot in slots]), first_slot(number)))
        except PaddleError as error:
            failures[number] = error
        for slot in slots:
            readers[slot] -= 1
            if not readers[slot]:
                del values[slot]
    return list(map(values.get, outputs)), failures


def trace(live: Mapping[int, Step], values: dict[int, Array], unchecked: Collection[int] = ()) -> list[Array]:
    """Add each step's results to `values`. Returns, for each unchecked step, whether its indices are in range."""
    # A step and its backward share one `jax.vjp`. XLA merges plain ops that repeat, but would run a scan twice.
    wanted: dict[Step, set[int]] = defaultdict(set)
    for form, slots in live.values():
        if isinstance(form, Backward):
            wanted[form.forward, slots[: len(form.forward.inputs)]].update(form.wanted)
    pullbacks, flags = {}, []
    for number, (form, slots) in live.items():
        arrays = [values[slot] for slot in slots]
        count = len(form.forward.inputs) if form.forward else 0
        if number in unchecked and isinstance(form, OpForm):
            flags.append(form.in_range(*arrays))
        if (form, slots) in wanted:
            results, _ = pullbacks[form, slots] = linearise(form, arrays, sorted(wanted[form, slots]))
        elif isinstance(form, Backward) and (pullback := pullbacks.get((form.forward, slots[:count]))):
            results = form.pull(*pullback, arrays[count:])
        else:
            results = form.tuned(*arrays)
        values.update(enumerate(exactness.rounded(form.name, results), first_slot(number)))
    return flags
