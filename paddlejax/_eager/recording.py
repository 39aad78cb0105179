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

from paddlejax._core import settings
from paddlejax._core.errors import PaddleError
from paddlejax._core.subnormals import has_subnormals
from paddlejax._eager import executables, index_checks, steps
from paddlejax._eager.forms import Form, Type
from paddlejax._eager.modes import modes
from paddlejax._engine import devices
from paddlejax._engine.interpreter import KERNEL_ERRORS

_MAX_STEPS = 8192
_MAX_HELD_BYTES = 1 << 30  # Of arrays, such as batches, that only pending work may be keeping alive.


class LazyArray:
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
        self.owned = (
            False  # Nothing else refers to the device buffer, so it may be reused once this lazy array has gone.
        )

    @classmethod
    def of(cls, array: Any, subnormal: bool | None = False) -> LazyArray:
        """A lazy array that takes over `array`, which nobody may change from now on."""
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
        if self.data is None and type(self) is LazyArray and self.recording.finished:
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

    _lazy: LazyArray


class _Write(NamedTuple):
    holder: weakref.ref[Holder]
    before: (
        LazyArray | int
    )  # A leaf is known by its slot, since another reference would keep its buffer from being reused.
    steps_before: int  # For a part of an update, how many steps had been recorded. Otherwise 0.


class Recording:
    """One thread's pending work. Slots below zero are leaves, and the others number the results of steps."""

    def __init__(self) -> None:
        self.steps: list[steps.Step] = []
        self.leaves: list[LazyArray] = []
        self.leaf_slots: dict[int, int] = {}
        self.results: list[weakref.ref[LazyArray]] = []
        self.unchecked: list[int] = []  # The steps whose indices are pending too.
        self.writes: list[_Write] = []
        self.held_bytes = 0
        self.limit = 1 if settings.op_by_op() else _MAX_STEPS
        self.busy = self.closed = self.finished = self.unreported = False
        self._error: Exception | None = None

    def new_leaf(self, lazy: LazyArray) -> int:
        self.leaves.append(lazy)
        slot = self.leaf_slots[id(lazy)] = -len(self.leaves)
        if type(lazy.data) is np.ndarray:
            self.held_bytes += lazy.data.nbytes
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
        """Give every lazy array that is still alive its value, but for those that a failed step leads to."""
        self.closed = True
        with executables.launching:
            recorded, results, leaves = tuple(self.steps), self.results.copy(), self.leaves
            claimed, finished = leaves.copy(), self.finished  # While two runs hold a leaf, neither reuses its buffer.
        if not finished:
            end = steps.first_slot(len(recorded))  # A step that was being added is not among them.
            alive = [lazy for result in results if (lazy := result()) is not None and lazy.slot < end]

            def deliver(arrays: Sequence[Any], failures: Mapping[int, PaddleError]) -> None:
                lost = steps.downstream(recorded, failures) if failures else ()
                for lazy, array in zip(alive, arrays):
                    if lazy.data is None and not (lost and steps.step_of(lazy.slot) in lost):
                        lazy.owned, lazy.data = True, array
                if failures and not self.finished:
                    self._error, self.unreported = failures[min(failures)], True
                    self._undo(min(failures), leaves)
                self.finished = True
                self.steps, self.leaves, self.results, self.writes = [], [], [], []

            work = steps.Work(recorded, tuple([lazy.slot for lazy in alive]), tuple(self.unchecked))
            try:
                devices.checked(None, executables.run, work, claimed, deliver)
            except (jax.errors.JaxRuntimeError, PaddleError, *KERNEL_ERRORS):
                self._undo(0, leaves)  # No step is to blame, so a result that is read later is tried again.
                raise
        self.report()

    def _undo(self, failed_step: int, leaves: Sequence[LazyArray]) -> None:
        """Take back the writes of what has no value, and all parts of the updates that came after the failure."""
        while self.writes:
            reference, before, steps_before = self.writes.pop()
            if (holder := reference()) is not None and (steps_before > failed_step or self._owes(holder._lazy)):
                holder._lazy = leaves[~before] if isinstance(before, int) else before

    def _owes(self, lazy: LazyArray) -> bool:
        return lazy.data is None and type(lazy) is LazyArray and lazy.recording is self


class _State(threading.local):
    def __init__(self) -> None:
        self.recording = Recording()
        self.recording.closed = True
        self.updating = False


_state = _State()


def record(form: Form, inputs: Sequence[Any], edges: Sequence[Any] | None = None) -> list[LazyArray]:
    """The lazy arrays that will hold the form's outputs. Only a traced input needs the tape's `edges`."""
    if modes.capture is not None:
        return modes.capture.record(form, inputs)
    recording, needs_host = _state.recording, form.has_subnormal
    if recording.closed or recording.busy:
        recording = _new_recording()
    for lazy in inputs:
        if lazy.data is None:
            if lazy.recording is None:
                return lazy.apply(form, inputs, edges)  # See `traced.py`.
            if lazy.recording is not recording:
                lazy.compute()
        elif lazy.subnormal is not False and not form.expansion:
            needs_host = needs_host or lazy.needs_host()
    if needs_host and devices.flushes_subnormals():
        return [LazyArray.of(each, None) for each in steps.run_step(form, [lazy.numpy() for lazy in inputs])]
    is_unchecked = form.checks_indices and not index_checks.passed(form, inputs, recording.steps, recording.leaves)

    recording.busy = True
    known = recording.leaf_slots.get
    slots = tuple([c.slot if c.data is None else known(id(c)) or recording.new_leaf(c) for c in inputs])
    slot, lazy_arrays = len(recording.steps) << steps.SLOT_BITS, []
    for kind in form.outputs:
        lazy_arrays.append(lazy := LazyArray(None, kind))
        lazy.recording, lazy.slot = recording, slot
        recording.results.append(weakref.ref(lazy))
        slot += 1
    if is_unchecked:
        recording.unchecked.append(len(recording.steps))
    recording.steps.append((form, slots))
    recording.busy = False
    if recording.closed:
        return record(form, inputs, edges)
    if len(recording.steps) >= recording.limit or recording.held_bytes > _MAX_HELD_BYTES:
        recording.run()
    return lazy_arrays


def _new_recording() -> Recording:
    old = _state.recording
    old.closed = True
    old.report()
    recording = _state.recording = Recording()
    return recording


def overwrite(holder: Holder, lazy: LazyArray) -> None:
    """Give `holder` a new value, which it loses again if the work that is pending fails."""
    recording, before = _state.recording, holder._lazy
    is_pending = lazy.data is None and type(lazy) is LazyArray
    if is_pending and lazy.recording is not recording:
        lazy.compute()
    if _state.updating:
        lazy.subnormal = False  # A moment that has decayed must not keep its update from being compiled.
    if (is_pending or _state.updating) and recording.steps and (before.data is not None or recording.unchecked):
        if before.data is None:
            recording.held_bytes += int(np.prod(before.type[0])) * before.type[1].itemsize
        steps_before = len(recording.steps) if _state.updating else 0
        recording.writes.append(_Write(weakref.ref(holder), recording.leaf_slots.get(id(before), before), steps_before))
    holder._lazy = lazy
    if is_pending and recording.closed and lazy.data is None:  # Another thread has run it, or is doing so.
        holder._lazy = before
        lazy.compute()
        holder._lazy = lazy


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
