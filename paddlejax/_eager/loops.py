"""Notices that a recording is a loop that reads nothing, so that its body is run and compiled, and not all of it."""

from __future__ import annotations

from collections.abc import Sequence

from paddlejax._eager.steps import Step
from paddlejax._eager.typed import TypedOp
from paddlejax._engine import policy
from paddlejax._engine.arrays import elements_in

STARTS = (0, 16, 64, 256, 1024, 4096)  # The steps at which a loop is looked for. One of them lies inside any long one.
_FEWEST_STEPS = 8  # A shorter repeat may be chance.
_SHORTEST_BODY = 2000  # Microseconds on the host. A smaller body is unrolled, to be worth a launch.


def repeating_body(steps: Sequence[Step], start: int, last_new_weight: int) -> list[TypedOp] | None:
    """The ops of the body, if the steps from `start` on are the same twice over.

    A stack of equal layers is no loop: each brings weights of its own.
    """
    half, is_odd = divmod(len(steps) - start, 2)
    if is_odd or half < _FEWEST_STEPS or last_new_weight >= start + half:
        return None
    if not all(steps[number][0] is steps[number + half][0] for number in range(start, start + half)):
        return None
    ops = [typed for typed, _ in steps[start:]]
    for length in (each for each in range(1, half + 1) if half % each == 0 and ops[each:] == ops[:-each]):
        written = elements_in(output for typed in ops[:length] for output in typed.outputs)
        if policy.host_time(length, written) >= _SHORTEST_BODY:
            return ops[:length]
    return None
