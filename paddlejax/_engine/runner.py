"""Runs a Graph, whoever made it: on the host, in an executable for its exact sizes, or in a bucket's."""

from __future__ import annotations

import contextlib
import functools
import logging
import math
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar, cast

import jax
import numpy as np

from paddlejax._core import progress, settings
from paddlejax._core.errors import External, PaddleError, Unavailable
from paddlejax._core.graph import Graph
from paddlejax._core.lru import Lru
from paddlejax._engine import devices, policy, tuning
from paddlejax._engine.analysis import is_small
from paddlejax._engine.arrays import Array, Nest, Size
from paddlejax._engine.background import Job
from paddlejax._engine.bound import BoundOp, forward_of
from paddlejax._engine.bounded.tracer import trace_padded
from paddlejax._engine.host.interpreter import Host
from paddlejax._engine.jax_compat import paddle_semantics
from paddlejax._engine.jaxprs import FlatJaxpr, trace_flat
from paddlejax._engine.symbolic import Shapes, Sizes
from paddlejax._engine.xla import disk_cache, report, tracing
from paddlejax._engine.xla.buckets import Buckets
from paddlejax._engine.xla.executable import Donations, Executable, Signature, Weights, compile_trace
from paddlejax._engine.xla.lowering import Target

MAX_EXECUTABLES = 24  # Of each kind, exact and bucket, for one graph.
_MOST_WASTE = 16
_MASK_COST = 0.1  # In runs.
_MAX_FAILED_TRACES = 4
_RARE_CALLS = 32  # For so many calls, an accelerator does with a larger bucket,
_MOST_EXCESS = 3  # if that has at most so many times the work.

Result = TypeVar("Result")
Types = tuple[Hashable, ...]  # For each input, its shape and dtype, or a nest of those.


class InBucket(NamedTuple):
    """Stands for an Executable at sizes that it was not compiled for."""

    signature: Signature
    padded: Sequence[int]  # The inputs that it pads.
    run: Callable[[Weights, Sequence[Nest]], tuple[list[Nest], jax.Array | bool | None]]

    def __call__(self, weights: Weights, inputs: Sequence[Nest]) -> tuple[list[Nest], jax.Array | bool | None]:
        return self.run(weights, inputs)


Launch = Executable | InBucket


def types_of(inputs: Sequence[Nest]) -> Types:
    return tuple([x if x is None else types_of(x) if isinstance(x, tuple) else (x.shape, x.dtype) for x in inputs])


class Runner:
    """A graph whose nodes can all be traced. Threads may share it.

    A `repeatable` one switches to an executable at a call that the counts fix, and any other as soon as it can.
    One that `tunes` may also measure its way to faster code, whose last bits differ.
    `like` is another's code, which serves this one too if their graphs differ only in their weights.
    """

    def __init__(self, graph: Graph, target: Target, repeatable: bool, tunes: bool, like: Code | None = None) -> None:
        large = {value: array for value, array in graph.constants.items() if not is_small(array)}
        small = {value: array for value, array in graph.constants.items() if value not in large}
        self.graph, self.weights = graph, Weights(list(large.values()), target)
        tunes = tunes and sum(each.size for each in large.values()) >= tuning.FEWEST_WEIGHTS
        tunes = tunes and devices.is_cpu(target.device) and settings.tunes()
        bare = Graph((*large, *graph.inputs), graph.nodes, graph.outputs, small)
        self.code = Code(bare, self.weights.types, target, repeatable, tunes)
        if like and like.fingerprint == self.code.fingerprint:
            self.code = like

    def find(self, inputs: Sequence[Nest], wait: bool, donations: Callable[[], Donations] = dict) -> Launch | None:
        """Count a call, and give the best compiled code that is ready for it. With `wait`, that is compiled first."""
        types = types_of(inputs)
        return self.code.exact.get(types) or self.code.find(types, inputs, wait, donations)

    def on_host(self, inputs: Sequence[Nest], host: Host) -> list[Nest]:
        """It also explains an index out of range, or a failure to trace."""
        with np.errstate(all="ignore"):
            outputs = host.run(self.graph, inputs)
        self.code.last_host_run = host.steps, host.written, host.streamed, _elements(inputs)
        return outputs

    @property
    def has_buckets(self) -> bool:
        return any(family.buckets for _, family in self.code.families.items())


@dataclass(eq=False)
class _Family:
    """The calls that agree in dtypes and ranks."""

    examples: list[Shapes] = field(default_factory=list)  # What `buckets` was made for.
    strays: list[Shapes] = field(default_factory=list)  # The latest that it does not cover.
    buckets: Buckets | None = None
    failures: int = 0
    calls: int = 0
    wanted: Counter[Sizes] = field(default_factory=Counter)  # The calls that each bucket would have suited best.
    executables: Lru[Sizes, Executable] = field(default_factory=lambda: Lru(MAX_EXECUTABLES))


class _Pending(NamedTuple):
    job: Job[object]
    due: float
    adopt: Callable[[object], object]


class Code:
    """A graph's executables, without its weights. Nothing but compiling happens in the background."""

    def __init__(
        self, graph: Graph, weights: Sequence[jax.ShapeDtypeStruct], target: Target, repeatable: bool, tunes: bool
    ) -> None:
        self._graph, self._weights, self._target = graph, weights, target
        self._repeatable, self._tunes = repeatable, tunes
        self.exact: Lru[Types, Executable] = Lru(MAX_EXECUTABLES)
        self.families: Lru[Hashable, _Family] = Lru(8)
        self.last_host_run = 0, 0, 0, 1  # Its ops, and the elements that they wrote, streamed and were given.
        self._policy, self._started = policy.CompilePolicy(graph), 0
        self._pending: dict[Hashable, _Pending] = {}
        self._last_compiled: Sequence[jax.ShapeDtypeStruct] = ()
        self._failed: set[Hashable] = set()
        self._lock = threading.RLock()

    @functools.cached_property
    def fingerprint(self) -> str:
        device, numerics, numbers, shardings, pads, _ = self._target
        own = f"{self._weights} {numerics} {numbers} {pads} {shardings} {[each.id for each in self._target.devices]}"
        return f"{disk_cache.fingerprint(self._graph, device)} {own} {self._tunes}"

    def find(
        self, types: Types, inputs: Sequence[Nest], wait: bool, donations: Callable[[], Donations]
    ) -> Launch | None:
        steps, written, streamed, elements = self.last_host_run
        time = policy.host_time(steps, written * _elements(inputs) / elements)
        if is_streaming := not wait and policy.is_streaming(time, streamed):
            time /= policy.STREAMING_DISCOUNT
        if steps and time <= policy.LAUNCH and not (wait or self._pending):
            return None  # No executable could gain on the host.
        with self._lock:
            self._policy.now += time
            self._adopt(wait, is_slow=self._repeatable and time > policy.SLOW_STEP)
            if found := self.exact.get(types):
                return found

            def compile_exact(why: str) -> None:
                abstract = abstract_of(inputs)
                self._compile_exact(types, abstract, donations(), self._reason(why, abstract), wait)

            family = self._family(inputs, time, wait) if not (self._target.shardings or is_streaming) else None
            if (
                family
                and family.buckets
                and (launch := self._padded(family, inputs, time, wait, donations, compile_exact))
            ):
                return launch
            if not self._repeatable and self._policy.is_new(types) and not wait:
                self._load_exact(types, abstract_of(inputs))
            is_earned = self._policy.earns_exact(types, time)
            if not self.exact.get(types) and (wait or (is_earned and family not in self._pending)):
                compile_exact("it is not to run on the host" if wait else "it keeps running")
            return self.exact.get(types)

    # Exact sizes

    def _function(self, *arrays: Array, met: list[Size] | None = None) -> tuple[list[Nest], jax.Array | None]:
        if self._target.pads:
            return cast(tuple[list[Nest], jax.Array], trace_padded(self._graph, arrays, self._target.device))
        device = self._target.device
        is_portable = self._target.shardings and not devices.is_cpu(device)  # cuDNN takes only some shardings.
        return tracing.trace(self._graph, arrays, None if is_portable else device, met)

    def _key(self, *parts: object) -> str:
        return f"{self.fingerprint} {parts}"

    def _load_exact(self, types: Types, abstract: Sequence[jax.ShapeDtypeStruct]) -> None:
        if stored := disk_cache.load(key := self._key(types, {}), self._target.devices):
            signature = Signature(self._target, abstract, {})
            self.exact.put(types, self._executable(key, functools.partial(self.traced, signature), signature, stored))

    def traced(self, signature: Signature) -> FlatJaxpr:
        return trace_flat(self._function, *self._weights, *signature.types)

    def _compile_exact(
        self,
        types: Types,
        abstract: Sequence[jax.ShapeDtypeStruct],
        donations: Donations,
        why: report.Reason,
        wait: bool,
    ) -> None:
        signature = Signature(self._target, abstract, donations)

        def build() -> Executable:
            return self.build(self._key(types, donations), functools.partial(self.traced, signature), signature, why)

        self._start(types, build, functools.partial(self.exact.put, types), wait)

    # Buckets

    def _family(self, inputs: Sequence[Nest], time: float, wait: bool) -> _Family | None:
        """The family of this call, with a trace begun if its sizes vary in a new way."""
        arrays = [each for each in inputs if each is not None and not isinstance(each, tuple)]
        if len(arrays) < len(inputs):
            return None
        shapes, key = tuple([each.shape for each in arrays]), tuple([(each.ndim, each.dtype) for each in arrays])
        family = self.families.get(key) or self.families.put(key, _Family())
        if family.buckets and family.buckets.match(shapes) is not None:
            return family
        family.strays = [*(each for each in family.strays[-3:] if each != shapes), shapes]
        examples = [*family.examples, *family.strays]
        # Two shapes are a batch and the last one of an epoch, which are better compiled as they are.
        if len(examples) < (2 if wait else 3) or family.failures >= _MAX_FAILED_TRACES:
            return family

        def adopt(buckets: Buckets | None) -> None:
            if buckets:
                self.families.put(key, _Family(examples, [], buckets))
            else:  # One odd input must not cost the others their buckets, even if it came first.
                family.strays, family.failures = family.strays[-1:] * (not family.buckets), family.failures + 1

        if wait or self._policy.earns_buckets(key, time, family.failures):
            find = functools.partial(
                Buckets.find, self._function, [*self._weights, *abstract_of(inputs)], examples, self._target
            )
            self._start(family, find, adopt, wait)
        return self.families.get(key)

    def _padded(
        self,
        family: _Family,
        inputs: Sequence[Nest],
        time: float,
        wait: bool,
        donations: Callable[[], Donations],
        compile_exact: Callable[[str], None],
    ) -> Launch | None:
        buckets, shapes = family.buckets, tuple([each.shape for each in cast(Sequence[Array], inputs)])
        if not buckets or not (all_sizes := buckets.match(shapes)):
            return None
        sizes, is_cpu = buckets.per_item(all_sizes), devices.is_cpu(self._target.device)
        coarse, fine = (buckets.rounded(sizes, steps) for steps in (2, 4))
        held = buckets.held(inputs, coarse)  # Padding that is there already is kept, unless it is vast.
        most = _MOST_WASTE * math.prod([max(size, _MOST_WASTE) for size in coarse])
        if held != coarse and buckets.fits(sizes, held) and math.prod(held) <= most:
            coarse = held
        if not buckets.fits(sizes, coarse):
            return None

        def compile_bucket(bucket: Sizes) -> None:
            if family.executables.get(bucket) or (family, bucket) in {*self._pending, *self._failed}:
                return
            abstract = abstract_of(inputs)
            why = self._reason("sizes vary, and need a new bucket", abstract)
            signature, dtypes = buckets.signature(bucket, donations()), [each.dtype for each in abstract]

            def build() -> Executable:
                key = self._key(buckets.key, dtypes, bucket, sizes == all_sizes, signature.donations)
                return self.build(key, functools.partial(buckets.traced, bucket, signature), signature, why)

            self._start((family, bucket), build, functools.partial(family.executables.put, bucket), wait)

        def closest(candidates: Iterable[Sizes]) -> Sizes | None:
            cost: Callable[[Sizes], int]
            if is_cpu:
                cost, most = math.prod, max(policy.HOST_SLOWDOWN * math.prod(sizes), math.prod(coarse))
            else:
                cost, most = buckets.work, _MOST_EXCESS * buckets.work(coarse)
            return min([x for x in candidates if buckets.fits(sizes, x) and cost(x) <= most], key=cost, default=None)

        def ready() -> list[Sizes]:
            return [each for each, _ in family.executables.items()]

        family.calls += 1
        wanted: Sizes | None = coarse
        if not is_cpu:  # The step waits for the compiler, so a larger bucket serves until these sizes prove common.
            family.wanted[coarse] += 1
            wanted = coarse if family.wanted[coarse] > _RARE_CALLS or not closest(ready()) else None
        elif self._repeatable or wait:
            is_early = self._started <= policy.FREE_BUCKETS and family.calls <= policy.FREE_CALLS
            wanted = coarse if is_early or not closest(ready()) else None
        elif closest([*ready(), *(x for x in family.wanted if (family, x) in self._pending)]):
            wanted = None  # Compiling would take a core from the calls that go on meanwhile.
        else:
            seen = [buckets.per_item(x) for x in map(buckets.match, family.examples) if x]
            wanted = closest([buckets.rounded(tuple(map(max, coarse, *seen, *family.wanted)), 2)]) or coarse
            family.wanted[wanted] += 1
        if wanted and (wait or not is_cpu or self._policy.earns_bucket((family, wanted, 0), time)):
            compile_bucket(wanted)
        if not (bucket := closest(ready())) or not (executable := family.executables.get(bucket)):
            return None

        def earns(key: Hashable, closer: Sizes, further: float = 0) -> bool:
            excess = (math.prod(bucket) - math.prod(closer)) / math.prod(sizes) + further
            return self._policy.earns_closer(key, time, excess, self._started)

        if earns(shapes, sizes, _MASK_COST):
            compile_exact("it keeps running in a bucket that is too large")
        elif closer := next((x for x in (coarse, fine) if earns((family, x), x) and buckets.fits(sizes, x)), None):
            compile_bucket(closer)
        return InBucket(
            executable.signature, buckets.varying, functools.partial(buckets.run, executable, all_sizes, bucket)
        )

    # Compiling

    def build(self, key: str, trace: Callable[[], FlatJaxpr], signature: Signature, why: report.Reason) -> Executable:
        def compile() -> disk_cache.Compiled:
            return compile_trace(trace(), self._target, self._weights, signature)

        compiled = report.build(key, self._target.devices, compile, self._summary, why)
        return self._executable(key, trace, signature, compiled)

    def _executable(
        self, key: str, trace: Callable[[], FlatJaxpr], signature: Signature, compiled: disk_cache.Compiled
    ) -> Executable:
        may_gain = self._tunes and not (compiled.is_tuned or signature.donations)
        return Executable(compiled, signature, tuning.Tuner(key, trace) if may_gain else None)

    def _reason(self, why: str, types: Sequence[jax.ShapeDtypeStruct]) -> report.Reason:
        before, self._last_compiled = self._last_compiled, types
        reason = report.reason(why, types, before)
        ops = [forward_of(node.bound) for node in self._graph.nodes if isinstance(node.bound, BoundOp)]
        return reason if before else report.with_change(reason, ops)

    @functools.cached_property
    def _summary(self) -> str:
        return report.summary(getattr(node.bound, "name", node.op) for node in self._graph.nodes)

    def _start(self, key: Hashable, work: Callable[[], Result], adopt: Callable[[Result], object], wait: bool) -> None:
        """Begin `work`, unless it is under way or has failed. A later call gives its result to `adopt`."""
        if key not in self._pending and key not in self._failed:
            checked = functools.partial(devices.checked, self._target.device, paddle_semantics(work))
            job, self._started = Job[object](np.errstate(all="ignore")(checked)), self._started + 1
            self._pending[key] = _Pending(job, self._policy.due(), adopt)  # type: ignore[arg-type]
            if not wait:
                job.start()
        if wait:
            self._adopt(wait)

    def _adopt(self, wait: bool, is_slow: bool = False) -> None:
        """Take in the jobs whose time has come."""
        for key, (job, due, adopt) in list(self._pending.items()):
            is_due = self._policy.now >= due if self._repeatable else job.is_done
            if not (wait or is_slow or is_due):
                continue
            with progress.waiting(f"Compiling {self._summary}…") if not job.is_done else contextlib.nullcontext():
                job.finish()
            self._pending.pop(key, None)
            try:
                adopt(job.result())
            except (External, Unavailable):
                raise
            except tracing.Untraceable:
                self._failed.add(key)
                raise
            except PaddleError:  # The host reports bad input.
                pass
            except Exception:
                if wait:
                    raise
                self._failed.add(key)
                logging.getLogger("paddlejax").warning("compiling failed, so the host goes on", exc_info=True)


def abstract_of(inputs: Sequence[Nest]) -> list[jax.ShapeDtypeStruct]:
    return jax.tree.map(lambda each: jax.ShapeDtypeStruct(each.shape, each.dtype), list(inputs))


def _elements(inputs: Sequence[Nest]) -> int:
    return max(sum([getattr(each, "size", 0) for each in inputs]), 1)
