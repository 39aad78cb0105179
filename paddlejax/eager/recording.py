"""Ops are recorded instead of run. Reading a value runs all that is pending, as one piece."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from paddlejax.core import settings
from paddlejax.core.errors import PaddleError
from paddlejax.eager import steps
from paddlejax.eager.forms import Form, Type
from paddlejax.eager.modes import modes
from paddlejax.engine import devices

_MAX_STEPS = 8192
_MAX_HELD_BYTES = 1 << 30  # Of host arrays, such as batches, that only pending work may be keeping alive.


class Cell:
    """An immutable value: an array on the host or the device, or a result that is still pending."""

    __slots__ = ("__weakref__", "data", "is_number", "owned", "recording", "slot", "type")
    recording: Recording
    slot: int
    name: str | None = None
    value: Any  # Only while a graph is built; see `symbols.py`.

    def __init__(self, data: Any, type: Type, is_number: bool = False) -> None:
        self.data, self.type = data, type
        self.is_number = is_number  # It came from a Python number. Those travel to the device together.
        self.owned = False  # Nothing else refers to the device buffer, so it may be reused once this cell has gone.

    @classmethod
    def of(cls, array: Any) -> Cell:
        """A cell that takes over `array`, which nobody may change from now on."""
        return cls(array, (array.shape, array.dtype))

    def sizes(self) -> Any:
        """The shape as users see it."""
        return self.type[0]

    def array(self) -> Any:
        """The value where it is, as a NumPy or a JAX array. It must not be changed."""
        if self.data is None:
            self.recording.run()
        if _state.unchecked:
            _raise_index_errors()
        self.owned = False
        return self.data

    def numpy(self) -> np.ndarray:
        """The value on the host. It must not be changed."""
        return self.data if type(self.data) is np.ndarray and not _state.unchecked else devices.to_host(self.array())


class Recording:
    """One thread's pending work. Slots below zero are leaves, and the others number the results of steps."""

    def __init__(self) -> None:
        self.steps: list[steps.Step] = []
        self.leaves: list[Cell] = []
        self.leaf_slots: dict[int, int] = {}
        self.results: list[weakref.ref[Cell]] = []
        self.held_bytes = 0
        self.limit = 1 if settings.op_by_op() else _MAX_STEPS
        self.lock = threading.RLock()
        self.closed = False
        self._inputs: steps.Inputs | None = None

    def new_leaf(self, cell: Cell) -> int:
        self.leaves.append(cell)
        slot = self.leaf_slots[id(cell)] = -len(self.leaves)
        if type(cell.data) is np.ndarray:
            self.held_bytes += cell.data.nbytes
        return slot

    def run(self) -> None:
        """Give every cell that is still alive its value. If this is interrupted, it can be called again."""
        with self.lock:
            self.closed = True
            if not self.steps:
                return
            if _state.unchecked:  # By now the device has had time to finish the recording before.
                _raise_index_errors()
            if self._inputs is None:
                self._inputs = steps.Inputs(self.leaves)
            self.leaves.clear()
            alive = [cell for result in self.results if (cell := result()) is not None]

            def deliver(arrays: Sequence[Any], check: steps.Check | None) -> None:
                for cell, array in zip(alive, arrays):
                    cell.data, cell.owned = array, True
                self.steps, self.results, self._inputs = [], [], None
                if check:
                    _state.unchecked.append(check)

            outputs = tuple([cell.slot for cell in alive])
            devices.checked(None, steps.run, tuple(self.steps), outputs, self._inputs, deliver)


class _State(threading.local):
    def __init__(self) -> None:
        self.recording: Recording | None = None
        self.unchecked: list[steps.Check] = []


_state = _State()


def record(form: Form, inputs: Sequence[Any], edges: Sequence[Any] | None = None) -> list[Cell]:
    """The cells that will hold the form's outputs. Only a traced input needs the tape's `edges`."""
    if modes.capture is not None:
        return modes.capture.record(form, inputs)
    recording = _state.recording
    if recording is None or recording.closed:
        recording = _state.recording = Recording()
    for cell in inputs:
        if cell.data is None and cell.recording is not recording:
            if cell.recording is None:
                return cell.apply(form, inputs, edges)  # See `traced.py`.
            cell.recording.run()  # Another thread's.
    with recording.lock:
        if recording.closed:
            return record(form, inputs, edges)
        known = recording.leaf_slots.get
        slots = tuple([c.slot if c.data is None else known(id(c)) or recording.new_leaf(c) for c in inputs])
        slot, cells = len(recording.steps) << steps.SLOT_BITS, []
        recording.steps.append((form, slots))
        for kind in form.outputs:
            cells.append(cell := Cell(None, kind))
            cell.recording, cell.slot = recording, slot
            recording.results.append(weakref.ref(cell))
            slot += 1
    if len(recording.steps) >= recording.limit or recording.held_bytes > _MAX_HELD_BYTES:
        recording.run()
        if recording.limit == 1:
            _raise_index_errors()
    return cells


def flush() -> None:
    """Start this thread's pending work, without waiting for it."""
    if _state.recording and not _state.recording.closed:  # One that failed is tried again only when it is read.
        _state.recording.run()


def settle() -> None:
    """Finish this thread's pending work. A forked child could not wait for the device."""
    flush()
    if steps.has_compiled():
        for found in devices.by_kind().values():
            for device in found:
                devices.wait(device)


def _raise_index_errors() -> None:
    while _state.unchecked:
        error: PaddleError | None = _state.unchecked.pop(0)()
        if error:
            raise error
