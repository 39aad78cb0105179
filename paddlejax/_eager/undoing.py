"""Lets a step that may fail write rows into a table's own buffer: it also gives out the old rows, to be put back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paddlejax._eager import steps
from paddlejax._engine import devices
from paddlejax._engine.arrays import Array
from paddlejax.ops import OPS


class RowWrite(NamedTuple):
    """The table's leaf, and the places among the outputs of the ids and of the old rows."""

    leaf: int
    ids: int
    old: int

    def undone(self, table: Array, outputs: Sequence[Array]) -> np.ndarray:
        arrays = map(devices.to_host, (table, outputs[self.ids], outputs[self.old]))
        return OPS["_put_rows"].function(*arrays, xp=np)


def with_old_rows(work: steps.Work) -> tuple[steps.Work, dict[int, RowWrite]]:
    """The work with further outputs, and its writes of rows by the place of each one's own output."""
    if not work.unchecked:
        return work, {}
    taken = {slots: steps.first_slot(n) for n, (typed, slots) in enumerate(work.steps) if typed.name == "_take_rows"}
    outputs, writes = list(work.outputs), {}
    for place, slot in enumerate(work.outputs):
        if slot >= 0:
            typed, slots = work.steps[steps.step_of(slot)]
            if typed.name == "_put_rows" and slots[0] < 0 and slots[:2] in taken:
                writes[place] = RowWrite(~slots[0], len(outputs), len(outputs) + 1)
                outputs += slots[1], taken[slots[:2]]
    return work._replace(outputs=tuple(outputs)), writes
