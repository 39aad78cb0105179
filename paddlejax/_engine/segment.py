"""A traceable stretch of a graph, and the choice between the host, an exact executable and a bucket's."""

from __future__ import annotations

import functools
import logging
import math
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from paddlejax._core.errors import External, PaddleError, Unavailable
from paddlejax._core.graph import Graph
from paddlejax._core.lru import Lru
from paddlejax._core.subnormals import has_subnormals
from paddlejax._engine import background, devices
from paddlejax._engine.host.interpreter import Host
from paddlejax._engine.jax_compat import paddle_semantics
from paddlejax._engine.xla import disk_cache, report
from paddlejax._engine.xla.buckets import Shapes, Sizes, Template, find_template, round_up
from paddlejax._engine.xla.lowering import Compiled, Traced, Weights
from paddlejax._engine.xla.tracing import Untraceable

MAX_EXECUTABLES = 24  # Of each kind, exact and bucket, for one segment.
_HOST_COST = 6  # The host is about this many times slower, so a bucket that much too large gains nothing.
_COMPILE_COST = 40  # In runs. Padding may waste this much before a closer executable is compiled.
_MASK_COST = 0.1  # In runs.
_FREE_BUCKETS = 8
_MAX_FAILED_TRACES = 4
_SMALL_WORK = 4  # With fewer nodes than this and small inputs, calling XLA costs more than it saves.
_LARGE_INPUT = 100_000  # Elements. An accelerator compiles such work at once.
_SLOW_HOST = 0.5  # Seconds.
_PRODUCTS = ("conv", "matmul")
_NO_SIZES = np.zeros(0, np.int32)
_log = logging.getLogger("paddlejax")


@dataclass
class _Family:
    """The calls of a segment that agree in dtypes and ranks."""

    examples: list[Shapes]
    template: Template | None = None  # None until a size has varied, and if no trace holds for all the examples.
    tracing: bool = False
    failures: int = 0
    executables: Lru[Sizes, Any] = field(default_factory=lambda: Lru(MAX_EXECUTABLES))


class Segment:
    """With `wait`, every call is compiled first. Otherwise calls start on the host while a thread compiles."""

    def __init__(self, graph: Graph, device: Any, wait: bool) -> None:
        self.graph, self._device, self._wait = graph, device, wait
        self._weights = Weights(graph, device)
        # The inputs in which a subnormal float could show. In a product it is lost among the other terms.
        summed = {value for node in graph.nodes if any(name in node.op for name in _PRODUCTS) for value in node.inputs}
        flushes = devices.flushes_subnormals(device)
        self._delicate = [number for number, value in enumerate(graph.inputs) if flushes and value not in summed]
        self._exact: Lru[Hashable, Any] = Lru(MAX_EXECUTABLES)
        self._families: Lru[Hashable, _Family] = Lru(8)
        self._waste: Lru[Hashable, float] = Lru(4096)  # What each missing executable has cost so far.
        self._queued: set[Hashable] = set()
        self._exact_count = self._bucket_count = 0
        self._slowest_on_host = 0.0
        self._untraceable: Untraceable | None = None
        self._refusal: PaddleError | None = None  # The device's answer to a compile, for the next call to raise.
        self._lock = threading.RLock()

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        signature = tuple(map(_type_of, inputs))
        needs_host = any(type(inputs[n]) is np.ndarray and has_subnormals(inputs[n]) for n in self._delicate)
        if not needs_host and (run := self._exact.get(signature) or self._ready(signature, inputs)):
            outputs, in_range = run(inputs)
            if in_range is None or in_range:
                return outputs
        start = time.perf_counter()
        outputs = Host().run(self.graph, inputs)  # It also explains an index out of range, or a failure to trace.
        self._slowest_on_host = max(self._slowest_on_host, time.perf_counter() - start)
        return outputs

    def _ready(self, signature: Any, inputs: Sequence[Any]) -> Callable[[Sequence[Any]], Any] | None:
        """What `_choose` finds. Slow host work would only take the cores from the compiler, so it waits instead."""
        for waits_left in (2, 1, 0):  # For a trace, and then for its bucket.
            with self._lock:
                run = self._exact.get(signature) or self._choose(signature, inputs)
                refusal, self._refusal = self._refusal, None
            if refusal:
                raise refusal
            if run or not (waits_left and self._slowest_on_host > _SLOW_HOST and self._queued and background.wait()):
                break
        return run

    def _keep_exact(self, signature: Any, compiled: Compiled) -> Any:
        executable = self._weights.bind(compiled)
        return self._exact.put(signature, lambda inputs: executable(list(inputs), _NO_SIZES))

    @functools.cached_property
    def _fingerprint(self) -> str:
        return disk_cache.fingerprint(self.graph, self._device)

    def _choose(self, signature: Any, inputs: Sequence[Any]) -> Callable[[Sequence[Any]], Any] | None:
        elements = sum(leaf.size for leaf in jax.tree.leaves((inputs, self._weights.arrays)))
        if not self._wait and len(self.graph.nodes) < _SMALL_WORK and elements < _LARGE_INPUT:
            return None
        wait = self._wait or (self._device.platform != "cpu" and elements >= _LARGE_INPUT)
        types = jax.tree.map(lambda each: jax.ShapeDtypeStruct(each.shape, each.dtype), list(inputs))
        family = self._family(signature, wait) if all(hasattr(each, "shape") for each in inputs) else None
        if family and family.template and (run := self._by_bucket(family, signature, types, wait)):
            return run
        if self._waste.get(signature) is None and (stored := disk_cache.load(self._key(signature), self._device)):
            return self._keep_exact(signature, stored)
        # The more sizes have been compiled one by one, the more often a new one must repeat.
        repeats = _COMPILE_COST / _HOST_COST if family and (family.tracing or family.template) else 2
        if self._charge(signature, 1) >= repeats + self._exact_count // 4 or wait:
            self._compile_exact(signature, types, wait)
        if self._untraceable:
            raise self._untraceable
        return self._exact.get(signature)

    def _family(self, signature: Any, wait: bool) -> _Family:
        """The family of this call, with a trace begun if its sizes vary in a new way."""
        shapes, dtypes = tuple(each[0] for each in signature), tuple(each[1] for each in signature)
        key = dtypes, tuple(map(len, shapes))
        family = self._families.get(key) or self._families.put(key, _Family([shapes]))
        covered = family.template.pattern.match(shapes) is not None if family.template else shapes in family.examples
        if covered or family.tracing or family.failures >= _MAX_FAILED_TRACES:
            return family

        def trace() -> None:
            examples = [*family.examples, shapes]
            if template := find_template(self.graph, examples, dtypes, by_item=self._device.platform == "cpu"):
                self._families.put(key, _Family(examples, template))
            else:  # One odd input must not cost the others their buckets, even if it came first.
                family.examples = family.examples if family.template else [shapes]
                family.tracing, family.failures = False, family.failures + 1

        family.tracing = True
        if not self._start((key, shapes), trace, wait):
            family.tracing = False
        return self._families.get(key) or family

    def _by_bucket(self, family: _Family, signature: Any, types: Any, wait: bool) -> Any:
        template = family.template
        if not template or not (all_sizes := template.pattern.match(tuple(each[0] for each in signature))):
            return None
        sizes = template.per_item(all_sizes)
        coarse, fine = (tuple(round_up(size, steps) for size in sizes) for steps in (2, 4))
        if not template.fits(sizes, coarse):
            return None
        # The first few buckets are compiled on sight. Each later executable must save twice as much as the one
        # before it, so that a service settles down.
        price = _COMPILE_COST * 2 ** (max(self._bucket_count - _FREE_BUCKETS, 0) + self._exact_count // 2)
        if self._bucket_count < _FREE_BUCKETS:
            self._compile_bucket(family, coarse, types, wait)
        ready = [each for each in family.executables.items() if template.fits(sizes, each[0])]
        bucket, executable = min(ready, key=lambda each: math.prod(each[0]), default=(coarse, None))
        cost = math.prod(bucket) / math.prod(sizes)
        if not executable or cost > _HOST_COST:
            self._compile_bucket(family, coarse, types, wait)
            if not (executable := family.executables.get(bucket := coarse)):
                return None
            cost = math.prod(bucket) / math.prod(sizes)
        family.executables.get(bucket)
        if self._charge(signature, cost - 1 + _MASK_COST) > 2 * price:
            self._compile_exact(signature, types, wait)
        for closer in (coarse, fine):
            if self._charge((template, closer), max(math.prod(bucket) / math.prod(closer) - 1, 0)) > price:
                self._waste.put((template, closer), 0)
                if template.fits(sizes, closer):
                    self._compile_bucket(family, closer, types, wait)
                break
        return lambda inputs: template.run(executable, inputs, all_sizes, bucket)

    def _charge(self, key: Hashable, runs: float) -> float:
        return self._waste.put(key, (self._waste.get(key) or 0) + runs)

    def _key(self, *parts: Any) -> str:
        return f"{self._fingerprint} {parts}"

    def _compile_exact(self, signature: Any, types: Any, wait: bool) -> None:
        def compile() -> Compiled:
            return Traced(self.graph, types).compile(self._device, {})

        def job() -> None:
            why = f"inputs {_spelt(types)} {'cannot wait' if wait else 'came again'}"
            self._keep_exact(signature, self._build(self._key(signature), compile, why))
            self._waste.put(signature, 0)

        self._exact_count += self._start(signature, job, wait)

    def _compile_bucket(self, family: _Family, bucket: Sizes, types: Any, wait: bool) -> None:
        template = family.template
        assert template

        def job() -> None:
            if any(family is each for _, each in self._families.items()):
                key = self._key(template.pattern, [each.dtype for each in types], bucket)
                why = f"sizes vary, and inputs {_spelt(types)} need a new bucket"
                compiled = self._build(key, lambda: template.compile(self._device, bucket), why)
                family.executables.put(bucket, self._weights.bind(compiled))

        if bucket not in dict(family.executables.items()):
            self._bucket_count += self._start((template, bucket), job, wait)

    def _build(self, key: str, compile: Callable[[], Compiled], why: str) -> Compiled:
        what = f"a saved program's {report.summary(node.op for node in self.graph.nodes)}"
        return report.build(key, self._device, compile, what, why)

    def _start(self, name: Hashable, job: Callable[[], None], wait: bool) -> bool:
        """Run `job` now or in the background, unless it is under way or has failed. True if this call began it."""

        def guarded() -> None:
            try:
                with np.errstate(all="ignore"):
                    devices.checked(self._device, paddle_semantics(job))
                self._queued.discard(name)
            except Untraceable as error:
                self._untraceable = error
            except PaddleError as error:  # The host reports bad input.
                self._queued.discard(name)
                if isinstance(error, External | Unavailable):
                    self._refusal = error
            except Exception:
                if self._wait:
                    self._queued.discard(name)
                    raise
                _log.warning("compiling failed, so these inputs stay on the host", exc_info=True)

        if name in self._queued:
            return False
        self._queued.add(name)
        if wait:
            guarded()
        elif not background.submit(guarded):
            self._queued.discard(name)
            return False
        return True


def _type_of(value: Any) -> Any:
    if value is None or type(value) is tuple:
        return value and tuple(map(_type_of, value))
    return value.shape, value.dtype


def _spelt(types: Any) -> str:
    return ", ".join(f"{each.dtype}{list(each.shape)}" for each in jax.tree.leaves(types)[:4])
