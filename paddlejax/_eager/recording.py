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
from collections.abc import Iterator, Sequence
from typing import Protocol

import jax
import numpy as np

from paddlejax._core import collector, flags, settings, signals
from paddlejax._core.errors import KERNEL_ERRORS, PaddleError
from paddlejax._eager import index_checks, loops, placement, running, sharding, steps, wanted
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.modes import modes
from paddlejax._eager.typed import TypedOp
from paddlejax._engine import devices, homes
from paddlejax._engine.arrays import Array, elements_in
from paddlejax._engine.jax_compat import numerics

_LONG_LOSS, _LONG, _MAX_STEPS = 16, 64, 8192
_MAX_HELD_BYTES = 96 << 20  # Of arrays, such as batches, that only pending work may be keeping alive.
_jax_precision = jax.default_matmul_precision


class Holder(Protocol):
    """A tensor, or the storage that several share."""

    _lazy: LazyArray


# The holder, what it held, and for a part of an update how many steps had been recorded, or else 0. A leaf is known by
# its slot, since a reference would keep its buffer from being reused.
_Write = tuple[weakref.ref[Holder], LazyArray | int, int]


class Recording:
    """One thread's pending work. Slots below zero are leaves, and the others number the results of steps."""

    def __init__(self, body: Sequence[TypedOp] = ()) -> None:
        self.steps: list[steps.Step] = []
        self.leaves: list[LazyArray] = []
        self.leaf_slots: dict[int, int] = {}
        self.results: list[weakref.ref[LazyArray]] = []
        self.unchecked: list[int] = []  # The steps whose indices are pending too.
        self.writes: list[_Write] = []
        self.token: LazyArray | None = None  # Of its last collective, which leads to all the others.
        self.home = homes.sole  # Where it runs. None until the inputs of a step have said.
        self.held_bytes = self.last_new_weight = 0
        self.loop_starts: dict[TypedOp, list[int]] = {}
        self.checkpoint = 0  # The step at which `take_stock` is called.
        self.is_taped = self.has_new_sizes = False
        self.busy = self.closed = self.finished = self.unreported = False
        self.flags, self.precision, self.numerics = flags.numerics, _jax_precision.value, numerics()
        self._body = body  # Of the loop that the recording before was a turn of.
        self._has_run = False
        self._error: Exception | None = None

    def new_leaf(self, lazy: LazyArray) -> int:
        self.leaves.append(lazy)
        slot = self.leaf_slots[id(lazy)] = -len(self.leaves)
        if lazy.is_weight:
            self.last_new_weight = len(self.steps)
        elif not lazy.is_number and type(lazy.data) is np.ndarray and not hasattr(lazy, "slot"):
            self.hold(lazy.data.nbytes)
        return slot

    def hold(self, size: int) -> None:
        self.held_bytes += min(size, _MAX_HELD_BYTES // 2)  # One batch never splits its step, however large.
        if self.held_bytes > _MAX_HELD_BYTES:
            self.checkpoint = 0

    def take_stock(self, latest: int, typed: TypedOp) -> None:
        """Run what has grown too large, or else look for a loop from the latest step on."""
        if latest + 1 >= _MAX_STEPS or self.held_bytes > _MAX_HELD_BYTES or (not latest and settings.op_by_op()):
            return self.run(with_dropped=True)
        if latest >= _LONG:
            collector.postpone()
        self.loop_starts.setdefault(typed, []).append(latest)
        self.checkpoint = next((each for each in loops.STARTS if each > latest), _MAX_STEPS - 1)

    def finished_body(self, following: TypedOp) -> Sequence[TypedOp] | None:
        """The body of a loop, if this op begins another turn of it."""
        if len(self.steps) == len(self._body) and [typed for typed, _ in self.steps] == self._body:
            return self._body
        bodies = (loops.repeating_body(self.steps, n, self.last_new_weight) for n in self.loop_starts[following])
        return next(filter(None, bodies), None)

    def ends_a_loss(self, inputs: Sequence[LazyArray]) -> bool:
        """Whether a gradient with these inputs is the model's first, after those of a long loss that read the outputs.

        Such a loss has sizes that depend on the data. They would have the whole backward pass compiled again and again.
        """
        if len(self.steps) < _LONG_LOSS or not any(lazy.is_weight for lazy in inputs):
            return False
        is_first = not any(lazy.is_weight for lazy in self.leaves)
        return is_first and devices.is_cpu(devices.at(self.home) or devices.current())

    def error(self) -> Exception:
        """That of the first step that failed."""
        assert self._error
        return copy.copy(self._error)

    def report(self) -> None:
        """Raise a failure once in the thread that recorded it, even if nothing reads the result."""
        if self.unreported and self is _state.recording:
            self.unreported = False
            raise self.error()

    def run(self, with_dropped: bool = False) -> None:
        """Give the results that are still alive their values, but for those that a failed step leads to."""
        self.closed = True
        if self.token is None or self.finished:
            return self._run(with_dropped)
        with running.launching, signals.deferred():  # The other ranks join each collective only once.
            return self._run(with_dropped)

    def _run(self, with_dropped: bool) -> None:
        with running.launching:
            recorded, results, leaves = tuple(self.steps), self.results.copy(), self.leaves
            claimed, finished = leaves.copy(), self.finished  # While two runs hold a leaf, neither reuses its buffer.
        if finished:
            return self.report()
        end = steps.first_slot(len(recorded))  # A step that was being added is not among them.
        alive = [x for result in results if (x := result()) is not None and x.slot < end and x.data is None]
        x, is_first_run, self._has_run = None, not self._has_run, True
        chosen: Sequence[LazyArray] = alive
        if self.is_taped and not is_first_run:
            wanted.note_saved_are_needed(recorded)
        elif self.is_taped and not (self.unchecked or self.writes or sharding.teams or self.token):
            chosen = wanted.without_saved(recorded, alive)  # The rest may need a second run, which ranks cannot make.
        reads = wanted.reads_of_dropped(recorded, alive) if with_dropped else []
        is_whole, failures = len(chosen) == len(alive), dict[int, PaddleError]()

        def deliver(arrays: Sequence[Array], is_owned: bool) -> None:
            for lazy, array in zip(chosen, arrays):
                if lazy.data is None:
                    lazy.owned = is_owned and type(array) is not np.ndarray
                    lazy.data, lazy.recording = array, _FINISHED
            if not homes.sole:
                placement.send_home(chosen, self.home)
            if failures and not self.finished:
                self._error, self.unreported = failures[min(failures)], True
                self._undo(min(failures), leaves)
            if is_whole or failures:
                self.finished = True
                self.steps, self.leaves, self.results, self.writes = [], [], [], []

        outputs = [lazy.slot for lazy in chosen] + [steps.first_slot(len(recorded) + n) for n in range(len(reads))]
        work = steps.Work((*recorded, *reads) if reads else recorded, tuple(outputs), tuple(self.unchecked))
        while True:
            try:
                devices.checked(devices.at(self.home), running.run, work, claimed, deliver, self.numerics, self.home)
                break
            except running.StepFailed as failure:
                failures[failure.number], lost = failure.error, steps.downstream(work.steps, failure.number)
                lost.update(range(len(work.steps)) if self.token else ())
                chosen = alive = [lazy for lazy in alive if steps.step_of(lazy.slot) not in lost]
                unchecked = tuple([number for number in work.unchecked if number not in lost])
                work = steps.Work(work.steps, tuple([lazy.slot for lazy in chosen]), unchecked)
                leaves = leaves.copy()  # A further claim, since the old values are about to be put back.
            except (jax.errors.JaxRuntimeError, PaddleError, *KERNEL_ERRORS):
                self._undo(0, leaves)  # No step is to blame, so a result that is read later is tried again.
                raise
        collector.resume()
        self.report()

    def _undo(self, failed_step: int, leaves: Sequence[LazyArray]) -> None:
        """Take back the writes of what has no value, and all parts of the updates that came after the failure."""
        while self.writes:
            reference, before, steps_before = self.writes.pop()
            if (holder := reference()) is not None and (steps_before > failed_step or self._owes(holder._lazy)):
                holder._lazy = leaves[~before] if isinstance(before, int) else before

    def _owes(self, lazy: LazyArray) -> bool:
        return lazy.data is None and type(lazy) is LazyArray and lazy.recording is self


_FINISHED = Recording()
_FINISHED.closed, _FINISHED.finished, _FINISHED.home = True, True, None


class _State(threading.local):
    recording = _FINISHED
    updating = False


_state = _State()


def record(typed: TypedOp, inputs: Sequence[LazyArray], edges: Sequence[object] | None = None) -> list[LazyArray]:
    """The lazy arrays that will hold the op's outputs. `edges` are the tape's, if it is on the tape."""
    if modes.capture is not None:
        return modes.capture.record(typed, inputs)
    recording, needs_host = _state.recording, typed.has_subnormal
    if recording.closed or recording.busy:
        recording = _new_recording()
    elif recording.flags is not flags.numerics or recording.precision is not _jax_precision.value:
        recording.run()
        recording = _new_recording()
    elif not recording.is_taped and typed in recording.loop_starts and (body := recording.finished_body(typed)):
        recording.run(with_dropped=True)
        recording = _new_recording(body)
    elif typed.forward and not recording.last_new_weight and recording.ends_a_loss(inputs):
        recording.run()
        recording = _new_recording()
    home = homes.sole or placement.home_of_op(inputs[: len(typed.forward.inputs)] if typed.forward else inputs)
    if home is not recording.home and home is not None:
        recording = _recording_at(home, recording)
    for lazy in inputs:
        if lazy.data is None:
            if lazy.recording is None:
                return lazy.apply(typed, inputs, edges)  # See `traced.py`.
            if lazy.recording is not recording:
                lazy.compute()
        elif lazy.subnormal is not False and not typed.expansion:
            needs_host = needs_host or lazy.needs_host()
    if (needs_host and devices.flushes_subnormals(devices.at(recording.home))) or (
        typed.has_float64 and devices.lacks_float64(devices.at(recording.home))
    ):
        return placement.settled([LazyArray.of(x, None) for x in typed.run([lazy.numpy() for lazy in inputs])], home)
    is_unchecked = typed.checks_indices and not index_checks.passed(typed, inputs, recording.steps, recording.leaves)
    if is_unchecked and recording.token:  # A step that fails is run again, to find the cause.
        recording.run()
        return record(typed, inputs, edges)

    recording.busy = True
    known, number = recording.leaf_slots.get, len(recording.steps)
    slots = tuple([x.slot if x.data is None else known(id(x)) or recording.new_leaf(x) for x in inputs])
    slot, results = number << steps.SLOT_BITS, []
    for kind in typed.outputs:
        results.append(lazy := LazyArray(None, kind))
        lazy.recording, lazy.slot, lazy.home = recording, slot, home
        recording.results.append(weakref.ref(lazy))
        slot += 1
    if is_unchecked:
        recording.unchecked.append(number)
    if typed.team:
        recording.token = results[-1]
    if edges is not None:
        recording.is_taped = True
    recording.steps.append((typed, slots))
    recording.busy = False
    if recording.closed:
        return record(typed, inputs, edges)
    if number >= recording.checkpoint:
        recording.take_stock(number, typed)
    return results


def _new_recording(body: Sequence[TypedOp] = ()) -> Recording:
    old = _state.recording
    old.closed = True
    old.report()
    recording = _state.recording = Recording(body)
    return recording


def _recording_at(home: homes.Home, recording: Recording) -> Recording:
    """A recording runs on one device, so an op for another one ends it."""
    if recording.steps and recording.home and recording.home.location != home.location:
        recording.run()
        recording = _new_recording()
    recording.home = home
    return recording


def step_of(lazy: LazyArray) -> Recording | None:
    """This thread's recording, if that is part of a training step which cannot fail, and has yet to compute `lazy`."""
    recording = _state.recording
    if recording.closed or recording.unchecked or not recording._owes(lazy):
        return None
    is_step = recording.is_taped or _state.updating or any(typed.forward for typed, _ in reversed(recording.steps))
    return recording if is_step else None


def is_pending() -> bool:
    """Whether this thread has recorded work that has not begun."""
    return bool(_state.recording.steps) and not _state.recording.closed


def takes_new_sizes(from_now_on: bool) -> bool:
    """Whether an op at sizes that are new is recorded, because one before it in this recording was."""
    recording = _state.recording
    if from_now_on:
        recording = _new_recording() if recording.closed else recording
        recording.has_new_sizes = True
    return recording.has_new_sizes and not recording.closed


def overwrite(holder: Holder, lazy: LazyArray) -> None:
    """Give `holder` a new value, which it loses again if the work that is pending fails."""
    recording, before = _state.recording, holder._lazy
    is_pending = lazy.data is None and type(lazy) is LazyArray
    if is_pending and lazy.recording is not recording:
        lazy.compute()
    if lazy.home is None:
        lazy.home = before.home
    is_update = _state.updating
    if is_update and not lazy.is_weight:
        lazy.as_weight()
    if (is_pending or is_update) and recording.steps and (before.data is not None or recording.unchecked):
        if before.data is None:
            recording.hold(elements_in([before.type]) * before.type[1].itemsize)
        steps_before = len(recording.steps) if is_update else 0
        recording.writes.append((weakref.ref(holder), recording.leaf_slots.get(id(before), before), steps_before))
    holder._lazy = lazy
    if is_pending and recording.closed and lazy.data is None:  # Another thread has run it, or is doing so.
        holder._lazy = before
        lazy.compute()
        holder._lazy = lazy


@contextlib.contextmanager
def updating() -> Iterator[None]:
    """The writes inside stand or fall together: if an earlier op turns out to have failed, none of them happened."""
    outer = _state.updating
    try:
        _state.updating = True
        yield
        _state.updating = outer
    except BaseException:  # Ctrl-C could cut into a `finally`.
        _state.updating = outer
        raise


def flush(with_dropped: bool = False) -> None:
    """Start this thread's pending work, `with_dropped` even what gives results that are gone.

    It is waited for only if it may fail.
    """
    recording = _state.recording
    if not recording.closed:  # One that was interrupted is tried again only when it is read.
        recording.run(with_dropped)
    recording.report()
