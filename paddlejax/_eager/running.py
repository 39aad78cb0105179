"""Takes a recording to the runner of its Graph, and the results back, with the buffers of old weights reused."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import cast

import jax
import numpy as np

from paddlejax._core import settings, signals
from paddlejax._core.errors import PaddleError
from paddlejax._core.flags import Numerics
from paddlejax._core.lru import Lru
from paddlejax._eager import lockstep, meetings, placement, sharding, steps, undoing, varying
from paddlejax._eager.inference import Runners
from paddlejax._eager.lazy import Batch, LazyArray
from paddlejax._engine import devices, homes, policy
from paddlejax._engine.arrays import Array, Cropped, elements_in
from paddlejax._engine.host.interpreter import Host
from paddlejax._engine.jax_compat import has_backends, paddle_semantics
from paddlejax._engine.runner import Launch, Runner
from paddlejax._engine.xla import lowering
from paddlejax._engine.xla.executable import Donations, Executable
from paddlejax._engine.xla.lowering import Target
from paddlejax._engine.xla.tracing import Untraceable
from paddlejax.ops import OPS

Deliver = Callable[[Sequence[Array], bool], None]  # The outputs, and whether each has a buffer of its own.

_SMALLEST_DONATION = 1 << 17  # Bytes. Below this, a new buffer costs next to nothing.
_SMALLEST_UPLOAD = 4096  # Bytes. Less is sent again each time.
_SMALLEST_WEIGHT = 8  # A lone number, such as a learning rate, is read on the host.
_BOUNDED = frozenset(op.bounded for op in OPS.values() if op.candidates)

# Held from giving up a buffer until its successor is stored. Whoever holds it sees neither a gap nor new work start.
launching = threading.RLock()
_by_recording: Lru[_Key, _Recorded] = Lru(256)
_by_graph: Lru[_Key, Runners] = Lru(256)


class StepFailed(Exception):
    def __init__(self, number: int, error: PaddleError) -> None:
        self.number, self.error = number, error


class _Key:
    """A long tuple that is hashed once."""

    __slots__ = ("_hash", "_parts")

    def __init__(self, *parts: Hashable) -> None:
        self._parts, self._hash = parts, hash(parts)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Key) and self._parts == other._parts


def run(
    work: steps.Work, leaves: list[LazyArray], deliver: Deliver, numerics: Numerics, home: homes.Home | None
) -> None:
    """Compute the outputs and hand them to `deliver`. `leaves` is the caller's own copy of the recording's list."""
    shardings = sharding.of_step((typed for typed, _ in work.steps), leaves) if sharding.in_use else ()
    if not shardings:
        _run_here(work, leaves, deliver, numerics, home, settings.engine())
    elif shardings[-1].is_fully_addressable:
        _run_here(work, leaves, deliver, numerics, home, "xla", shardings)
    elif joint := lockstep.joint_steps(work, leaves):
        _run_with_ranks(work, leaves, deliver, numerics, shardings, joint)
    else:
        _run_on_replicas(work, leaves, deliver, numerics, shardings[-1])


def _run_with_ranks(
    work: steps.Work,
    leaves: list[LazyArray],
    deliver: Deliver,
    numerics: Numerics,
    shardings: Sequence[jax.NamedSharding],
    joint: set[int],
) -> None:
    ranks = meetings.ranks_of(shardings[-1])
    kept = [index for index in range(len(leaves)) if not _is_abandoned(leaves, index)]
    if isinstance(agreed := lockstep.agree(ranks, work, leaves, joint, kept), list):
        return _run_in_two(work, agreed, leaves, deliver, numerics)
    name = meetings.latest(ranks)
    meetings.recent[:] = [lazy.data for lazy in leaves if not lazy.is_weight]

    def deliver_own(arrays: Sequence[Array], is_owned: bool) -> None:
        by_slot = dict(zip(agreed.work.outputs, arrays))
        for slot, array in by_slot.items():
            if isinstance(array, jax.Array) and sharding.is_split(array):
                meetings.christen(array, f"{name} {slot}")
                meetings.recent += [] if work.steps[steps.step_of(slot)][0].forward else [array]
        deliver([by_slot[slot] for slot in work.outputs], is_owned)

    def when_compiled() -> None:
        if agreed.is_new:  # Gloo gives up on a rank that is 30 s late for a first collective.
            meetings.meet(ranks, "compiling a step")

    held = [leaves[index] for index in agreed.kept]  # The ranks donate the same buffers, and so compile the same code.
    _run_here(agreed.work, leaves, deliver_own, numerics, None, "xla", shardings, when_compiled)
    del held


def _run_in_two(
    work: steps.Work, first: list[int], leaves: list[LazyArray], deliver: Deliver, numerics: Numerics
) -> None:
    """The steps of these numbers, and then the others."""
    rest = sorted({*range(len(work.steps))}.difference(first))
    values = {~index: lazy for index, lazy in enumerate(leaves)}
    needed = sorted({*work.outputs, *(slot for number in rest for slot in work.steps[number][1])})

    def keep(slots: Sequence[int], arrays: Sequence[Array], is_owned: bool) -> None:
        values.update(zip(slots, map(LazyArray.of, arrays)))

    for numbers, wanted in (first, needed), (rest, work.outputs):
        own = set(numbers)
        part, sources = work.part(numbers, slots := [slot for slot in wanted if steps.step_of(slot) in own])
        try:
            run(part, [values[slot] for slot in sources], functools.partial(keep, slots), numerics, None)
        except StepFailed as failure:
            raise StepFailed(numbers[failure.number], failure.error) from None
    deliver([values[slot].data for slot in work.outputs], False)


def _run_on_replicas(
    work: steps.Work, leaves: list[LazyArray], deliver: Deliver, numerics: Numerics, everywhere: jax.NamedSharding
) -> None:
    """This rank has all the elements of every leaf, so it needs no other."""

    @paddle_semantics
    def deliver_replicated(arrays: Sequence[Array], is_owned: bool) -> None:
        devices_here = everywhere.mesh.local_devices
        copies = [[jax.device_put(array, device) for device in devices_here] for array in arrays]
        deliver([jax.make_array_from_single_device_arrays(each[0].shape, everywhere, each) for each in copies], False)

    own = [LazyArray.of(x.data.addressable_data(0)) if sharding.sharding_of(x.data) else x for x in leaves]
    _run_here(work, own, deliver_replicated, numerics, None, "xla")


def _run_here(
    work: steps.Work,
    leaves: list[LazyArray],
    deliver: Deliver,
    numerics: Numerics,
    home: homes.Home | None,
    engine: str,
    shardings: Sequence[jax.NamedSharding] = (),
    when_compiled: Callable[[], None] | None = None,
) -> None:
    if shardings:
        sharding.replicate(leaves, shardings[-1])
    device = None if engine == "host" else devices.current()
    if device and not (homes.sole or shardings):
        device = placement.gather(leaves, home or devices.current_home())
        engine = engine if device else "host"
    numbers = tuple([index for index, lazy in enumerate(leaves) if lazy.is_number])
    key = _Key(work, len(leaves), numbers, shardings, device, numerics)
    recorded = _by_recording.get(key) or _by_recording.put(key, _Recorded(work, leaves, device, numerics, shardings))
    count = len(leaves)
    try:
        leaves += recorded.integers
        recorded.run(leaves, deliver, engine, when_compiled)
    finally:
        del leaves[count:]


class _Recorded:
    """What follows from a recording's steps at these very sizes."""

    def __init__(
        self,
        work: steps.Work,
        leaves: Sequence[LazyArray],
        device: jax.Device | None,
        numerics: Numerics,
        shardings: Sequence[jax.NamedSharding],
    ) -> None:
        work, self._origins = work.expanded()
        self._work, self._row_writes = undoing.with_old_rows(work)
        live = self._work.live()
        live, self.integers = (live, []) if shardings else varying.generalised(live, len(leaves), self._work.unchecked)
        self._live, leaves = live, [*leaves, *self.integers]
        read = {*self._work.outputs, *(slot for _, slots in live.values() for slot in slots)}
        self._used = used = sorted([~slot for slot in read if slot < 0])  # The leaves that are the graph's inputs.
        numbers = tuple([place for place, index in enumerate(used) if leaves[index].is_number])
        placed = (*[shardings[n] for n in used], shardings[-1]) if shardings else ()
        team = next((typed.team for typed, _ in live.values() if typed.team), None)
        self._target = target = Target(device, numerics, numbers, placed, team=team)
        kinds = [(len(leaves[index].type[0]), leaves[index].type[1]) for index in used]
        key = _Key(self._work.without_sizes(live), *kinds, target)
        self._runners = _by_graph.get(key) or _by_graph.put(
            key, Runners(*self._work.graph(live, {index: leaves[index].type for index in used}), target)
        )
        self._executable: Executable | None = None

    def _cannot_wait(self, inputs: Sequence[Array]) -> bool:
        if (platform := devices.platform(self._target.device)) == "cpu":
            return False
        if any(typed.name in _BOUNDED for typed, _ in self._live.values()):  # Such an op is there to spare a read.
            return True
        types = (each for typed, _ in self._live.values() for each in (*typed.inputs, *typed.outputs))
        return policy.cannot_wait(
            platform, elements_in(types), sum([x.size for x in inputs if type(x) is not np.ndarray])
        )

    def run(
        self, leaves: list[LazyArray], deliver: Deliver, engine: str, when_compiled: Callable[[], None] | None = None
    ) -> None:
        runner, used = self._runners.choose(leaves, self._used)
        wait = engine == "xla"
        if engine != "host" and self._live and self._run_compiled(runner, leaves, used, deliver, wait, when_compiled):
            return
        inputs = [leaves[index].numpy() if when_compiled else leaves[index].data for index in used]
        host = Host()
        try:
            outputs = runner.on_host(inputs, host)
        except PaddleError as error:
            if runner is not self._runners.plain:  # The nodes of that one are known.
                self._runners.give_up_inference()
                return self.run(leaves, deliver, "host")
            assert host.failed
            raise StepFailed(self._origins[self._runners.step_of[host.failed]], error) from None
        deliver(list(map(devices.to_host, outputs)), False)

    @paddle_semantics
    def _run_compiled(
        self,
        runner: Runner,
        leaves: list[LazyArray],
        used: Sequence[int],
        deliver: Deliver,
        wait: bool,
        when_compiled: Callable[[], None] | None,
    ) -> bool:
        """False if there is no executable yet, or an index is out of range, which only the host can name."""
        is_plain = runner is self._runners.plain
        launch: Launch | None = self._executable if is_plain else None
        if not launch:
            try:
                heirs = functools.partial(self._donations, leaves) if is_plain else dict
                inputs = [leaves[index].data for index in used]
                launch = runner.find(inputs, wait or self._cannot_wait(inputs), heirs)
            except Untraceable:
                return False
            if is_plain and isinstance(launch, Executable):
                self._executable = launch
            elif runner.has_buckets:
                next(iter(self._live.values()))[0].op.is_bucketed = True
        if not launch:
            return False
        if when_compiled:
            when_compiled()
        self._upload(leaves, used, () if isinstance(launch, Executable) else launch.padded)
        donated = launch.signature.donated
        with launching, signals.deferred() if donated else contextlib.nullcontext():
            try:
                outputs, in_range = launch(runner.weights, self._arguments(leaves, used, donated))
            except ValueError:  # JAX refuses a leaf on another device before it runs, so only then need we look.
                if self._target.shardings or not self._fetch(leaves):
                    raise
                outputs, in_range = launch(runner.weights, self._arguments(leaves, used, donated))
            arrays = cast(list[Array], outputs)
            if when_compiled and devices.is_cpu(self._target.device):  # Gloo must not be in two collectives at once.
                jax.block_until_ready((arrays, in_range))
            if in_range is None or (donated and devices.to_host(in_range)):
                deliver(arrays, is_plain)
                return True
            for place in launch.signature.donations:
                write = self._row_writes[place]
                leaves[write.leaf].move(write.undone(arrays[place], arrays))
        if is_right := bool(devices.to_host(in_range)):
            deliver(arrays, is_plain)
        return is_right

    def _arguments(self, leaves: Sequence[LazyArray], used: Sequence[int], donated: Sequence[int]) -> list[Array]:
        arrays = [leaves[index].data for index in used]
        for place in donated:
            if not (_is_abandoned(leaves, used[place]) and leaves[used[place]].owned):
                x, home = arrays[place], self._target.home(place)
                arrays[place] = sharding.copied(x) if sharding.sharding_of(x) else devices.put(np.array(x), home)
        return arrays

    def _upload(self, leaves: list[LazyArray], used: Sequence[int], padded: Sequence[int]) -> None:
        """A host array that comes twice will be back, as frozen weights are."""
        for place, index in enumerate(used):
            lazy = leaves[index]
            if type(lazy.data) is np.ndarray and place not in padded:
                if type(lazy) is Batch and devices.holder(lazy.sent_ahead) is self._target.home():
                    leaves[index], lazy.sent_ahead = LazyArray.of(cast(jax.Array, lazy.sent_ahead)), None
                elif lazy.was_sent and lazy.data.nbytes > (_SMALLEST_WEIGHT if lazy.is_weight else _SMALLEST_UPLOAD):
                    lazy.move(devices.put(lazy.data, self._target.home()))
                lazy.was_sent = True
            elif type(lazy.data) is Cropped and place not in padded:
                lazy.move(lowering.resized(lazy.data, lazy.data.shape))

    def _fetch(self, leaves: Sequence[LazyArray]) -> bool:
        """Move the leaves that lie on other devices to this one. False if there are none."""
        strays = [lazy for lazy in leaves if devices.holder(lazy.data) not in (None, self._target.device)]
        for lazy in strays:
            lazy.move(devices.to_device(lazy.data, self._target.device))
        return bool(strays)

    def _donations(self, leaves: Sequence[LazyArray]) -> Donations:
        """Each output that replaces an input of its step, as a new weight does the old one, takes that one's buffer."""
        if self._work.unchecked and not self._row_writes:  # A failure needs the old values.
            return {}
        large = [place for place, index in enumerate(self._used) if leaves[index].data.nbytes >= _SMALLEST_DONATION]
        free = {~self._used[place]: place for place in large if _is_abandoned(leaves, self._used[place])}
        donations = {}
        for place, slot in enumerate(self._work.outputs if free else ()):
            if slot < 0 or (self._work.unchecked and place not in self._row_writes):
                continue
            typed, slots = self._live[steps.step_of(slot)]
            kind = typed.outputs[steps.output_of(slot)]
            if isinstance(typed.op, sharding.Reshard) and slots[0] >= 0:
                typed, slots = self._live[steps.step_of(slots[0])]
            replaced = [each for each, own in zip(slots, typed.inputs) if each in free and own == kind]
            if replaced and not typed.forward:
                donations[place] = free.pop(replaced[0])
        return donations


def _is_abandoned(leaves: Sequence[LazyArray], index: int) -> bool:
    """Whether only its recording and this run refer to a leaf: no tensor, no tape, and no other thread's work."""
    return sys.getrefcount(leaves[index]) == 3  # The two lists, and the argument.


def _before_fork() -> None:
    """A child has none of JAX's threads, so it would wait for ever for work that they have not finished."""
    launching.acquire()
    for found in devices.by_kind().values() if has_backends() and not settings.is_kept_to_the_host() else ():
        for device in found:
            with contextlib.suppress(jax.errors.JaxRuntimeError, PaddleError):  # It is raised where it is read.
                devices.wait(device)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=launching.release, after_in_child=launching.release)
