"""Ops are recorded instead of run. Reading a value runs all that is pending, as one piece.

Anything may cut in while a thread records or runs: another thread that needs a result, a signal handler, an exception.
So a recording is closed before it runs, whoever was adding to it starts again on a new one, and running it twice does
no harm. Since a failure shows only then, a recording also keeps what its writes replaced, and puts that back.
"""

from __future__ import annotations

import contextlib
import copy
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from paddlejax.core import settings
from paddlejax.core.errors import PaddleError
from paddlejax.core.subnormals import has_subnormals
from paddlejax.eager import executables, index_checks, steps
from paddlejax.eager.forms import Form, Type
from paddlejax.eager.modes import modes
from paddlejax.engine import devices
from paddlejax.engine.interpreter import KERNEL_ERRORS

_MAX_STEPS = 8192
_MAX_HELD_BYTES = 1 << 30  # Of arrays, such as batches, that only pending work may be keeping alive.


class Cell:
    """An immutable value: an array on the host or the device, or a result that is pending or has failed."""

    __slots__ = ("__weakref__", "data", "is_number", "owned", "recording", "slot", "subnormal", "type")
    recording: Recording
    slot: int
    name: str | None = None
    value: Any  # Only while a graph is built; see `symbols.py`.

    def __init__(self, data: Any, type: Type, is_number: bool = False, subnormal: bool | None = False) -> None:
        self.data, self.type = data, type
        self.is_number = is_number  # It came from a Python number. Those travel to the device together.
        self.subnormal = subnormal  # Whether it holds subnormal floats that must be kept. None: look when it matters.
        self.owned = False  # Nothing else refers to the device buffer, so it may be reused once this cell has gone.

    @classmethod
    def of(cls, array: Any, subnormal: bool | None = False) -> Cell:
        """A cell that takes over `array`, which nobody may change from now on."""
        return cls(array, (array.shape, array.dtype), False, subnormal)

    def sizes(self) -> Any:
        """The shape as users see it."""
        return self.type[0]

    def compute(self) -> None:
        """Give it its value, or raise the error that left it without one."""
        if self.data is None:
            self.recording.run()
        if self.data is None:
            raise self.recording.error()

    def raise_if_failed(self) -> None:
        if self.data is None and type(self) is Cell and self.recording.finished:
            self.compute()

    def array(self) -> Any:
        """The value where it is, as a NumPy or a JAX array. It must not be changed."""
        self.compute()
        self.owned = False
        return self.data

    def numpy(self) -> np.ndarray:
        """The value on the host. It must not be changed."""
        return self.data if type(self.data) is np.ndarray else devices.to_host(self.array())

    def needs_host(self) -> bool:
        """Whether compiled code would lose some of its elements."""
        if self.subnormal is None:
            self.subnormal = (
                type(self.data) is np.ndarray and devices.flushes_subnormals() and has_subnormals(self.data)
            )
        return self.subnormal and devices.flushes_subnormals()


class Holder(Protocol):
    """A tensor, or the storage that several share."""

    _cell: Cell


class _Write(NamedTuple):
    holder: weakref.ref[Holder]
    before: Cell | int  # A leaf is known by its slot, since another reference would keep its buffer from being reused.
    steps_before: int  # For a part of an update, how many steps had been recorded. Otherwise 0.


class Recording:
    """One thread's pending work. Slots below zero are leaves, and the others number the results of steps."""

    def __init__(self) -> None:
        self.steps: list[steps.Step] = []
        self.leaves: list[Cell] = []
        self.leaf_slots: dict[int, int] = {}
        self.results: list[weakref.ref[Cell]] = []
        self.unchecked: list[int] = []  # The steps whose indices are pending too.
        self.writes: list[_Write] = []
        self.held_bytes = 0
        self.limit = 1 if settings.op_by_op() else _MAX_STEPS
        self.busy = self.closed = self.finished = self.unreported = False
        self._error: Exception | None = None

    def new_leaf(self, cell: Cell) -> int:
        self.leaves.append(cell)
        slot = self.leaf_slots[id(cell)] = -len(self.leaves)
        if type(cell.data) is np.ndarray:
            self.held_bytes += cell.data.nbytes
        return slot

    def error(self) -> Exception:
        """That of the first step that failed."""
        assert self._error
        return copy.copy(self._error)

    def report(self) -> None:
        """Raise a failure once in the thread that recorded it, even if nothing reads the result."""
        if self.unreported and self is _state.recording:
            self.unreported = False
            raise self.error()

    def run(self) -> None:
        """Give every cell that is still alive its value, but for those that a failed step leads to."""
        self.closed = True
        with executables.launching:
            recorded, results, leaves = tuple(self.steps), self.results.copy(), self.leaves
            claimed, finished = leaves.copy(), self.finished  # While two runs hold a leaf, neither reuses its buffer.
        if not finished:
            end = steps.first_slot(len(recorded))  # A step that was being added is not among them.
            alive = [cell for result in results if (cell := result()) is not None and cell.slot < end]

            def deliver(arrays: Sequence[Any], failures: Mapping[int, PaddleError]) -> None:
                lost = steps.downstream(recorded, failures) if failures else ()
                for cell, array in zip(alive, arrays):
                    if cell.data is None and not (lost and steps.step_of(cell.slot) in lost):
                        cell.owned, cell.data = True, array
                if failures and not self.finished:
                    self._error, self.unreported = failures[min(failures)], True
                    self._undo(min(failures), leaves)
                self.finished = True
                self.steps, self.leaves, self.results, self.writes = [], [], [], []

            work = steps.Work(recorded, tuple([cell.slot for cell in alive]), tuple(self.unchecked))
            try:
                devices.checked(None, executables.run, work, claimed, deliver)
            except (jax.errors.JaxRuntimeError, PaddleError, *KERNEL_ERRORS):
                self._undo(0, leaves)  # No step is to blame, so a result that is read later is tried again.
                raise
        self.report()

    def _undo(self, failed_step: int, leaves: Sequence[Cell]) -> None:
        """Take back the writes of what has no value, and all parts of the updates that came after the failure."""
        while self.writes:
            reference, before, steps_before = self.writes.pop()
            if (holder := reference()) is not None and (steps_before > failed_step or self._owes(holder._cell)):
                holder._cell = leaves[~before] if isinstance(before, int) else before

    def _owes(self, cell: Cell) -> bool:
        return cell.data is None and type(cell) is Cell and cell.recording is self


class _State(threading.local):
    def __init__(self) -> None:
        self.recording = Recording()
        self.recording.closed = True
        self.updating = False


_state = _State()


def record(form: Form, inputs: Sequence[Any], edges: Sequence[Any] | None = None) -> list[Cell]:
    """The cells that will hold the form's outputs. Only a traced input needs the tape's `edges`."""
    if modes.capture is not None:
        return modes.capture.record(form, inputs)
    recording, needs_host = _state.recording, form.has_subnormal
    if recording.closed or recording.busy:
        recording = _new_recording()
    for cell in inputs:
        if cell.data is None:
            if cell.recording is None:
                return cell.apply(form, inputs, edges)  # See `traced.py`.
            if cell.recording is not recording:
                cell.compute()
        elif cell.subnormal is not False and not form.expansion:
            needs_host = needs_host or cell.needs_host()
    if needs_host and devices.flushes_subnormals():
        return [Cell.of(each, None) for each in steps.run_step(form, [cell.numpy() for cell in inputs])]
    is_unchecked = form.checks_indices and not index_checks.passed(form, inputs, recording.steps, recording.leaves)

    recording.busy = True
    known = recording.leaf_slots.get
    slots = tuple([c.slot if c.data is None else known(id(c)) or recording.new_leaf(c) for c in inputs])
    slot, cells = len(recording.steps) << steps.SLOT_BITS, []
    for kind in form.outputs:
        cells.append(cell := Cell(None, kind))
        cell.recording, cell.slot = recording, slot
        recording.results.append(weakref.ref(cell))
        slot += 1
    if is_unchecked:
        recording.unchecked.append(len(recording.steps))
    recording.steps.append((form, slots))
    recording.busy = False
    if recording.closed:
        return record(form, inputs, edges)
    if len(recording.steps) >= recording.limit or recording.held_bytes > _MAX_HELD_BYTES:
        recording.run()
    return cells


def _new_recording() -> Recording:
    old = _state.recording
    old.closed = True
    old.report()
    recording = _state.recording = Recording()
    return recording


def overwrite(holder: Holder, cell: Cell) -> None:
    """Give `holder` a new value, which it loses again if the work that is pending fails."""
    recording, before = _state.recording, holder._cell
    is_pending = cell.data is None and type(cell) is Cell
    if is_pending and cell.recording is not recording:
        cell.compute()
    if _state.updating:
        cell.subnormal = False  # A moment that has decayed must not keep its update from being compiled.
    if (is_pending or _state.updating) and recording.steps and (before.data is not None or recording.unchecked):
        if before.data is None:
            recording.held_bytes += int(np.prod(before.type[0])) * before.type[1].itemsize
        steps_before = len(recording.steps) if _state.updating else 0
        recording.writes.append(_Write(weakref.ref(holder), recording.leaf_slots.get(id(before), before), steps_before))
    holder._cell = cell
    if is_pending and recording.closed and cell.data is None:  # Another thread has run it, or is doing so.
        holder._cell = before
        cell.compute()
        holder._cell = cell


@contextlib.contextmanager
def updating() -> Iterator[None]:
    """The writes inside stand or fall together: if an earlier op turns out to have failed, none of them happened."""
    outer, _state.updating = _state.updating, True
    try:
        yield
    finally:
        _state.updating = outer


def flush() -> None:
    """Start this thread's pending work. It is waited for only if it may fail."""
    recording = _state.recording
    if not recording.closed:  # One that was interrupted is tried again only when it is read.
        recording.run()
    recording.report()
