"""Runs a recording: on the host at first, and as one executable once it has repeated enough to earn that."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import signal
import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from paddlejax.core import flags as paddle_flags
from paddlejax.core import settings
from paddlejax.core.errors import PaddleError
from paddlejax.core.lru import Lru
from paddlejax.eager import sharding
from paddlejax.eager.forms import Backward, Copy, Form, OpForm, linearise
from paddlejax.eager.ledger import Ledger
from paddlejax.engine import devices, disk_cache, lowering, report
from paddlejax.engine.interpreter import KERNEL_ERRORS
from paddlejax.engine.jax_compat import paddle_semantics

Step = tuple[Form, tuple[int, ...]]  # With the slots of its inputs.
Check = Callable[[], PaddleError | None]  # Waits for the work, and gives the error of an index out of range.
Deliver = Callable[[Sequence[Any], Check | None], None]

SLOT_BITS = 20  # A result's slot is the number of its step, shifted by this, plus its own number.
_SMALLEST_DONATION = 1 << 17  # Bytes. Below this, a new buffer costs next to nothing.
_LARGE_WORK = 1_000_000  # Elements. An accelerator compiles such work at once.

_ledger = Ledger()
_executables: Lru[int, Executable] = Lru(64)


class Inputs:
    """The values of a recording's leaves, without keeping their cells alive."""

    def __init__(self, leaves: Sequence[Any]) -> None:
        self.arrays = [cell.data for cell in leaves]
        self.owned = [cell.owned for cell in leaves]
        self.cells = list(map(weakref.ref, leaves))
        self.numbers = tuple([index for index, cell in enumerate(leaves) if cell.is_number])
        self.shardings: tuple[Any, ...] = ()  # See `sharding.gather`.


def run(steps: tuple[Step, ...], outputs: tuple[int, ...], inputs: Inputs, deliver: Deliver) -> None:
    """Compute the slots `outputs` and hand them to `deliver`."""
    if sharding.in_use:
        inputs.shardings = sharding.gather((form for form, _ in steps), inputs.arrays, inputs.cells)
    engine = "mesh" if inputs.shardings else settings.engine()
    key = steps, outputs, inputs.numbers, inputs.shardings, engine != "host" and devices.current(), paddle_flags.gpu
    digest = hash(key)
    executable = None if engine == "host" else _executables.get(digest)
    if executable is None or executable.key != key:
        steps, outputs = _expanded(steps, outputs) if any(form.expansion for form, _ in steps) else (steps, outputs)
        live = live_steps(steps, outputs)
        if engine == "host" or not live or not (reason := _reason_to_compile(live, digest, engine)):
            return deliver(*run_on_host(live, outputs, inputs.arrays))
        executable = _executables.put(digest, Executable(key, live, outputs, inputs, reason))
    executable.run(inputs, deliver)


def has_compiled() -> bool:
    return bool(_executables.items())


def _expanded(steps: Sequence[Step], outputs: Sequence[int]) -> tuple[tuple[Step, ...], tuple[int, ...]]:
    """The steps with each macro spelt out. One that repeats, as forward steps do in a backward macro, is kept once."""
    firsts: dict[Step, int] = {}

    def spell(steps: Sequence[Step], outputs: Sequence[int], slots: dict[int, int]) -> list[int]:
        for number, (form, own) in enumerate(steps):
            inputs = tuple([slots.get(slot, slot) for slot in own])
            if form.expansion:
                results = spell(form.expansion[0], form.expansion[1], {~n: slot for n, slot in enumerate(inputs)})
            else:
                first = firsts.setdefault((form, inputs), len(firsts) << SLOT_BITS)
                results = list(range(first, first + len(form.outputs)))
            slots.update(enumerate(results, number << SLOT_BITS))
        return [slots.get(slot, slot) for slot in outputs]

    results, taken = spell(steps, outputs, {}), set()
    for index, (old, new) in enumerate(zip(outputs, results)):
        if new < 0 or new in taken:  # Each cell must own its buffer, or donating one would take another's.
            kind = steps[old >> SLOT_BITS][0].outputs[old % (1 << SLOT_BITS)]
            results[index] = firsts.setdefault((Copy(kind), (new,)), len(firsts) << SLOT_BITS)
        taken.add(new)
    return tuple(firsts), tuple(results)


def live_steps(steps: Sequence[Step], outputs: Sequence[int]) -> dict[int, Step]:
    """By the slot of their first result, the steps that lead to an output or must check their indices."""
    needed, live = {slot >> SLOT_BITS for slot in outputs}, {}
    for number in reversed(range(len(steps))):
        if number in needed or steps[number][0].checks_indices:
            live[number << SLOT_BITS] = steps[number]
            needed.update([slot >> SLOT_BITS for slot in steps[number][1]])
    return dict(reversed(live.items()))


def _reason_to_compile(live: dict[int, Step], digest: int, engine: str) -> str | None:
    if engine != "auto":
        return "its tensors are sharded" if engine == "mesh" else "PADDLEJAX_ENGINE is xla"
    if devices.current().platform != "cpu" and sum(form.elements for form, _ in live.values()) >= _LARGE_WORK:
        return "it is large, and there is an accelerator"
    size, written = sum(form.size for form, _ in live.values()), sum(form.written for form, _ in live.values())
    letdowns = sum(executable.runs < 8 for _, executable in _executables.items())
    family = hash(tuple([form.name for form, _ in live.values()]))
    return _ledger.note(digest, family, size, written, letdowns) if size >= 3 else None


def run_on_host(live: dict[int, Step], outputs: Sequence[int], leaves: Sequence[Any]) -> tuple[list[Any], Any]:
    values: dict[int, Any] = {~index: array for index, array in enumerate(leaves)}
    readers = Counter([*outputs, *(slot for _, slots in live.values() for slot in slots)])
    errors: list[PaddleError] = []
    with np.errstate(all="ignore"):
        for first, (form, slots) in live.items():
            arrays = [np.asarray(values[slot]) for slot in slots]
            try:
                if form.checks_indices and isinstance(form, OpForm):
                    form.check_indices(arrays)
                results = form.on_host(*arrays)
            except KERNEL_ERRORS as error:  # The next read raises it, and the other tensors stay usable.
                errors.append(form.explain(error))
                results = [np.zeros(*kind) for kind in form.outputs]
            values.update(enumerate(results, first))
            for slot in slots:
                readers[slot] -= 1
                if not readers[slot]:
                    del values[slot]
    return [values[slot] for slot in outputs], (lambda: errors[0]) if errors else None


class Executable:
    """A compiled recording. It takes the leaves that it may overwrite, the other arrays, and the numbers by dtype."""

    @paddle_semantics
    def __init__(self, key: Any, live: dict[int, Step], outputs: Sequence[int], inputs: Inputs, reason: str) -> None:
        self.key, self.runs, self._device = key, 0, inputs.shardings[-1] if inputs.shardings else devices.current()
        arrays = inputs.arrays
        devices.require_dtypes(devices.current(), (kind for form, _ in live.values() for kind in form.outputs))
        self._checked = [form for form, _ in live.values() if isinstance(form, OpForm) and form.checks_indices]
        used = sorted({~slot for _, slots in live.values() for slot in slots if slot < 0})
        heirs = _heirs(live, outputs, inputs)
        self._donated = list(heirs.values())
        self._kept = [index for index in used if index not in inputs.numbers and index not in self._donated]
        self._large: dict[int, Any] = {index: None for index in self._kept if arrays[index].nbytes > 4096}
        self._numbers: dict[np.dtype, list[int]] = defaultdict(list)
        for index in sorted(set(inputs.numbers).intersection(used)):
            self._numbers[arrays[index].dtype].append(index)
        # JAX hands donated buffers to the outputs in order, and a wrong pairing costs a copy.
        ordered = [*heirs, *(slot for slot in outputs if slot not in heirs)]
        self._places = list(map({slot: place for place, slot in enumerate(ordered)}.__getitem__, outputs))

        def function(donated: Any, kept: Any, numbers: Any) -> Any:
            groups = zip([self._donated, self._kept, *self._numbers.values()], [donated, kept, *numbers])
            return trace(live, ordered, {~index: leaf for group in groups for index, leaf in zip(*group)})

        places = inputs.shardings or [None] * len(arrays)
        types = [
            [jax.ShapeDtypeStruct(arrays[i].shape, arrays[i].dtype, sharding=places[i]) for i in each]
            for each in (self._donated, self._kept)
        ]
        types.append([jax.ShapeDtypeStruct((len(indices),), dtype) for dtype, indices in self._numbers.items()])
        what = f"a recording of {report.summary(form.name for form, _ in live.values())}"
        if inputs.shardings:
            compile = functools.partial(lowering.compile_for_mesh, function, types, donate=(0,))
            self._code = report.build(None, None, compile, what, reason).code
            return
        text = (
            [(first, form.spelling, slots) for first, (form, slots) in live.items()],
            outputs,
            self._donated,
            inputs.numbers,
        )
        name = f"{disk_cache.platform_key(self._device)} {hashlib.sha256(repr(text).encode()).hexdigest()}"
        compile = functools.partial(lowering.compile_function, function, types, self._device, donate=(0,))
        self._code = report.build(name, self._device, compile, what, reason).code

    @paddle_semantics
    def run(self, inputs: Inputs, deliver: Deliver) -> None:
        self.runs += 1
        arrays, cells = inputs.arrays, inputs.cells
        numbers = [np.array([arrays[index] for index in indices], dtype) for dtype, indices in self._numbers.items()]
        for index, before in self._large.items():  # A host array that comes twice will be back, as frozen weights are.
            if type(arrays[index]) is np.ndarray:
                self._large[index] = cells[index]
                if cells[index] is before and (cell := before()):
                    cell.data = arrays[index] = jax.device_put(arrays[index], self._device)
                    cell.owned = False
        donated = [
            arrays[index]
            if inputs.owned[index] and cells[index]() is None and type(arrays[index]) is not np.ndarray
            else jax.device_put(np.array(arrays[index]), inputs.shardings[index] if inputs.shardings else self._device)
            for index in self._donated
        ]
        with _uninterrupted() if donated else contextlib.nullcontext():
            try:
                results, flags = self._code(donated, [arrays[index] for index in self._kept], numbers)
            except ValueError:  # JAX refuses a leaf on another device before it runs, so only then need we look.
                if inputs.shardings or not self._fetch(inputs):
                    raise
                donated = [devices.to_device(array, self._device) for array in donated]
                results, flags = self._code(donated, [arrays[index] for index in self._kept], numbers)
            results = [results[place] for place in self._places]
            deliver(results, functools.partial(self._first_error, flags) if self._checked else None)

    def _fetch(self, inputs: Inputs) -> bool:
        """Move the leaves that lie on other devices to this one. False if there are none."""
        strays = [i for i, array in enumerate(inputs.arrays) if devices.holder(array) not in (None, self._device)]
        for index in strays:
            inputs.arrays[index] = devices.to_device(inputs.arrays[index], self._device)
            if cell := inputs.cells[index]():
                cell.data, cell.owned = inputs.arrays[index], False
        return bool(strays)

    def _first_error(self, flags: Any) -> PaddleError | None:
        for form, in_range in zip(self._checked, devices.to_host(flags)):
            if not in_range:
                return form.explain(form.op.index_error("an index is out of range; it was found once it was computed"))
        return None


def _heirs(live: dict[int, Step], outputs: Sequence[int], inputs: Inputs) -> dict[int, int]:
    """For each output that replaces an input of its step, as a new weight does the old one, the number of that leaf."""
    heirs: dict[int, int] = {}
    free = {i for i, array in enumerate(inputs.arrays) if array.nbytes >= _SMALLEST_DONATION and not inputs.cells[i]()}
    for slot in outputs if free else ():
        form, slots = live[slot >> SLOT_BITS << SLOT_BITS]
        kind = form.outputs[slot % (1 << SLOT_BITS)]
        if type(form) is sharding.Placed and slots[0] >= 0:
            form, slots = live[slots[0] >> SLOT_BITS << SLOT_BITS]
        leaves = [~each for each, own in zip(slots, form.inputs) if ~each in free and own == kind]
        if leaves and not form.forward:
            heirs[slot] = leaves[0]
            free.remove(leaves[0])
    return heirs


def trace(live: dict[int, Step], outputs: Sequence[int], values: dict[int, Any]) -> tuple[list[Any], Any]:
    # A step and its backward share one `jax.vjp`. XLA merges plain ops that repeat, but would run a scan twice.
    wanted: dict[Step, set[int]] = defaultdict(set)
    for form, slots in live.values():
        if isinstance(form, Backward):
            wanted[form.forward, slots[: len(form.forward.inputs)]].update(form.wanted)
    pullbacks, flags = {}, []
    for first, (form, slots) in live.items():
        arrays = [values[slot] for slot in slots]
        count = len(form.forward.inputs) if form.forward else 0
        if isinstance(form, OpForm) and form.checks_indices:
            flags.append(form.in_range(*arrays))
        if (form, slots) in wanted:
            results, _ = pullbacks[form, slots] = linearise(form, arrays, sorted(wanted[form, slots]))
        elif isinstance(form, Backward) and (pullback := pullbacks.get((form.forward, slots[:count]))):
            results = form.pull(*pullback, arrays[count:])
        else:
            results = form.tuned(*arrays)
        values.update(enumerate(results, first))
    return [values[slot] for slot in outputs], jnp.stack(flags) if flags else None


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C back: between giving up the old weights and storing the new ones, it would lose both."""
    handler: Any = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    held: list[Any] = []
    signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held[0])
