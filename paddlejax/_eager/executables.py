"""Runs a recording: on the host at first, and as one executable once it has repeated enough to earn that."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from paddlejax._core import flags, settings, signals
from paddlejax._core.errors import PaddleError
from paddlejax._core.lru import Lru
from paddlejax._eager import sharding, steps
from paddlejax._eager.forms import OpForm
from paddlejax._eager.ledger import Ledger
from paddlejax._engine import devices
from paddlejax._engine.jax_compat import paddle_semantics
from paddlejax._engine.xla import disk_cache, lowering, report

if TYPE_CHECKING:
    from paddlejax._eager.recording import LazyArray

Deliver = Callable[[Sequence[Any], Mapping[int, PaddleError]], None]  # The outputs, and errors by step.

_SMALLEST_DONATION = 1 << 17  # Bytes. Below this, a new buffer costs next to nothing.
_LARGE_WORK = 1_000_000  # Elements. An accelerator compiles such work at once.

# Held from giving up a buffer until its successor is stored. Whoever holds it sees neither a gap nor new work start.
launching = threading.RLock()
_ledger = Ledger()
_executables: Lru[int, Executable] = Lru(64)


def run(work: steps.Work, leaves: Sequence[LazyArray], deliver: Deliver) -> None:
    """Compute the outputs and hand them to `deliver`. `leaves` is the caller's own copy of the recording's list."""
    shardings = sharding.gather((form for form, _ in work.steps), leaves) if sharding.in_use else ()
    engine = "mesh" if shardings else settings.engine()
    numbers = tuple([index for index, lazy in enumerate(leaves) if lazy.is_number])
    key = work, numbers, shardings, engine != "host" and devices.current(), flags.gpu
    digest = hash(key)
    executable = None if engine == "host" else _executables.get(digest)
    if executable is None or executable.key != key:
        work, origins = work.expanded()
        live = work.live()
        if engine == "host" or not live or not (reason := _reason_to_compile(live, digest, engine)):
            results, failures = steps.run_on_host(live, work.outputs, [lazy.data for lazy in leaves])
            return deliver(results, {origins[number]: failures[number] for number in reversed(failures)})
        executable = _executables.put(digest, Executable(key, work, origins, leaves, shardings, reason))
    executable.run(leaves, deliver)


def has_compiled() -> bool:
    return bool(_executables.items())


def _reason_to_compile(live: dict[int, steps.Step], digest: int, engine: str) -> str | None:
    if engine != "auto":
        return "its tensors are sharded" if engine == "mesh" else "PADDLEJAX_ENGINE is xla"
    if devices.current().platform != "cpu" and sum(form.elements for form, _ in live.values()) >= _LARGE_WORK:
        return "it is large, and there is an accelerator"
    size, written = sum(form.size for form, _ in live.values()), sum(form.written for form, _ in live.values())
    letdowns = sum(executable.runs < 8 for _, executable in _executables.items())
    family = hash(tuple([form.name for form, _ in live.values()]))
    return _ledger.note(digest, family, size, written, letdowns) if size >= 3 else None


class Executable:
    """A compiled recording. It takes the leaves that it may overwrite, the other arrays, and the numbers by dtype."""

    @paddle_semantics
    def __init__(
        self,
        key: Hashable,
        work: steps.Work,
        origins: Sequence[int],
        leaves: Sequence[LazyArray],
        shardings: Sequence[jax.sharding.Sharding],
        reason: str,
    ) -> None:
        self.key, self.runs, self._shardings = key, 0, shardings
        self._device = shardings[-1] if shardings else devices.current()
        live = work.live()
        devices.require_dtypes(devices.current(), (kind for form, _ in live.values() for kind in form.outputs))
        checks = [(origins[number], form) for number, (form, _) in live.items() if number in work.unchecked]
        self._checks = [(origin, form) for origin, form in checks if isinstance(form, OpForm)]
        heirs = {} if self._checks else _heirs(live, work.outputs, leaves)  # A failure needs the old values.
        self._donated, self._kept = list(heirs.values()), list[int]()
        self._numbers: dict[np.dtype, list[int]] = defaultdict(list)
        for index in sorted({~slot for _, slots in live.values() for slot in slots if slot < 0} - {*self._donated}):
            (self._numbers[leaves[index].type[1]] if leaves[index].is_number else self._kept).append(index)
        self._large: dict[int, Any] = {index: None for index in self._kept if leaves[index].data.nbytes > 4096}
        # JAX hands donated buffers to the outputs in order, and a wrong pairing costs a copy.
        ordered = [*heirs, *(slot for slot in work.outputs if slot not in heirs)]
        self._places = list(map({slot: place for place, slot in enumerate(ordered)}.__getitem__, work.outputs))

        def function(donated: Any, kept: Any, numbers: Any) -> Any:
            groups = zip([self._donated, self._kept, *self._numbers.values()], [donated, kept, *numbers])
            values = {~index: leaf for group in groups for index, leaf in zip(*group)}
            in_range = steps.trace(live, values, work.unchecked)
            return [values[slot] for slot in ordered], jnp.stack(in_range) if in_range else None

        types = [
            [jax.ShapeDtypeStruct(*leaves[i].type, sharding=shardings[i] if shardings else None) for i in each]
            for each in (self._donated, self._kept)
        ]
        types.append([jax.ShapeDtypeStruct((len(indices),), dtype) for dtype, indices in self._numbers.items()])
        what = f"a recording of {report.summary(form.name for form, _ in live.values())}"
        if shardings:
            compile = functools.partial(lowering.compile_for_mesh, function, types, donate=(0,))
            self._code = report.build(None, None, compile, what, reason).code
            return
        spelt = [(number, form.spelling, slots) for number, (form, slots) in live.items()]
        text = repr((spelt, work.outputs, work.unchecked, self._donated, self._numbers))
        name = f"{disk_cache.platform_key(self._device)} {hashlib.sha256(text.encode()).hexdigest()}"
        compile = functools.partial(lowering.compile_function, function, types, self._device, donate=(0,))
        self._code = report.build(name, self._device, compile, what, reason).code

    @paddle_semantics
    def run(self, leaves: Sequence[LazyArray], deliver: Deliver) -> None:
        self.runs += 1
        for index, before in self._large.items():  # A host array that comes twice will be back, as frozen weights are.
            if type(leaves[index].data) is np.ndarray:
                self._large[index] = weakref.ref(leaves[index])
                if self._large[index] is before:
                    _replace_data(leaves[index], jax.device_put(leaves[index].data, self._device))
        with launching, signals.deferred() if self._donated else contextlib.nullcontext():
            try:
                results, in_range = self._launch(leaves)
            except ValueError:  # JAX refuses a leaf on another device before it runs, so only then need we look.
                if self._shardings or not self._fetch(leaves):
                    raise
                results, in_range = self._launch(leaves)
            results = [results[place] for place in self._places]
            if in_range is None:
                return deliver(results, {})
        failed = [check for check, passed in zip(self._checks, devices.to_host(in_range)) if not passed]
        cause = "an index is out of range; it was found once it was computed"
        deliver(results, {origin: form.explain(form.op.index_error(cause)) for origin, form in reversed(failed)})

    def _launch(self, leaves: Sequence[LazyArray]) -> tuple[list[jax.Array], jax.Array | None]:
        donated = [
            leaves[index].data
            if _is_abandoned(leaves, index) and leaves[index].owned and type(leaves[index].data) is not np.ndarray
            else jax.device_put(
                np.array(leaves[index].data), self._shardings[index] if self._shardings else self._device
            )
            for index in self._donated
        ]
        numbers = [np.array([leaves[i].data for i in indices], dtype) for dtype, indices in self._numbers.items()]
        return self._code(donated, [leaves[index].data for index in self._kept], numbers)

    def _fetch(self, leaves: Sequence[LazyArray]) -> bool:
        """Move the leaves that lie on other devices to this one. False if there are none."""
        strays = [lazy for lazy in leaves if devices.holder(lazy.data) not in (None, self._device)]
        for lazy in strays:
            _replace_data(lazy, devices.to_device(lazy.data, self._device))
        return bool(strays)


def _replace_data(lazy: LazyArray, array: jax.Array) -> None:
    lazy.owned, lazy.data = False, array


def _is_abandoned(leaves: Sequence[LazyArray], index: int) -> bool:
    """Whether only its recording and this run refer to a leaf: no tensor, no tape, and no other thread's work."""
    return sys.getrefcount(leaves[index]) == 3  # The two lists, and the argument.


def _heirs(live: dict[int, steps.Step], outputs: Sequence[int], leaves: Sequence[LazyArray]) -> dict[int, int]:
    """For each output that replaces an input of its step, as a new weight does the old one, the number of that leaf."""
    heirs: dict[int, int] = {}
    free = {i for i in range(len(leaves)) if leaves[i].data.nbytes >= _SMALLEST_DONATION and _is_abandoned(leaves, i)}
    for slot in outputs if free else ():
        form, slots = live[steps.step_of(slot)]
        kind = form.outputs[steps.output_of(slot)]
        if type(form) is sharding.Placed and slots[0] >= 0:
            form, slots = live[steps.step_of(slots[0])]
        candidates = [~each for each, own in zip(slots, form.inputs) if ~each in free and own == kind]
        if candidates and not form.forward:
            heirs[slot] = candidates[0]
            free.remove(candidates[0])
    return heirs


def _before_fork() -> None:
    """A child has none of JAX's threads, so it would wait for ever for work that they have not finished."""
    launching.acquire()
    for found in devices.by_kind().values() if has_compiled() and not settings.is_kept_to_the_host() else ():
        for device in found:
            with contextlib.suppress(jax.errors.JaxRuntimeError, PaddleError):  # It is raised where it is read.
                devices.wait(device)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=launching.release, after_in_child=launching.release)
