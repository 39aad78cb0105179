"""Which of a recording's results are computed, where that is not just those that are still alive."""

from __future__ import annotations

import functools
import sys
from collections import Counter
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from paddlejax._core.lru import Lru
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.steps import Step, first_slot, step_of
from paddlejax._eager.typed import TypedOp
from paddlejax._engine.arrays import Array, ArrayType
from paddlejax._engine.bound import BoundOp, Outputs

_FEWEST_STEPS = 8
_differentiated: Lru[int, bool] = Lru(1024)  # The recordings, by their ops, whose tape turned out to be needed.


class _Read(BoundOp):
    """Makes XLA compute all of an array, without keeping it."""

    name = cache_key = "read"

    def trace(self, arrays: Sequence[Array], device: jax.Device | None = None) -> Outputs:
        return [jnp.count_nonzero(arrays[0]).astype(bool)]

    def on_host(self, arrays: Sequence[np.ndarray]) -> Outputs:
        return [np.ones((), bool)]


@functools.lru_cache(256)
def _read(type: ArrayType) -> TypedOp:
    return TypedOp(_Read(), [type], [((), np.dtype(bool))])


def reads_of_dropped(steps: Sequence[Step], alive: Sequence[LazyArray]) -> list[Step]:
    """Further steps that need the results which nothing else does, for one who times them."""
    needed = {step_of(lazy.slot) for lazy in alive}.union(step_of(slot) for _, slots in steps for slot in slots)
    dropped = [(number, typed) for number, (typed, _) in enumerate(steps) if number not in needed and typed.outputs]
    return [(_read(typed.outputs[0]), (first_slot(number),)) for number, typed in dropped]


def without_saved(steps: Sequence[Step], alive: Sequence[LazyArray]) -> Sequence[LazyArray]:
    """Those that more than the tape refers to, so that a model in eval mode is as fast without `no_grad`.

    `alive` must be the only other reference. A wrong guess costs a second run, and is not made again.
    """
    if len(steps) < _FEWEST_STEPS or _differentiated.get(_kind(steps)) or any(typed.forward for typed, _ in steps):
        return alive
    uses = Counter([slot for _, slots in steps for slot in slots])
    return [alive[n] for n in range(len(alive)) if sys.getrefcount(alive[n]) - 2 > uses[alive[n].slot]]


def note_saved_are_needed(steps: Sequence[Step]) -> None:
    _differentiated.put(_kind(steps), True)


def _kind(steps: Sequence[Step]) -> int:
    return hash(tuple([typed.name for typed, _ in steps]))
