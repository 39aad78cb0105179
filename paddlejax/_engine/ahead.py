"""Compiles ahead of the first call. A rehearsal on samples shows which segments run, and on what types."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar

import jax
import numpy as np

from paddlejax._core import progress
from paddlejax._core.lru import Lru
from paddlejax._engine import devices
from paddlejax._engine.arrays import Nest
from paddlejax._engine.host.interpreter import Host
from paddlejax._engine.jax_compat import paddle_semantics
from paddlejax._engine.jaxprs import FlatJaxpr
from paddlejax._engine.runner import MAX_EXECUTABLES, InBucket, Launch, Runner, Types, abstract_of, types_of
from paddlejax._engine.symbolic import Sizes
from paddlejax._engine.tuning import Tuner
from paddlejax._engine.xla.buckets import Buckets
from paddlejax._engine.xla.executable import Executable, Signature

FEW_SHAPES = 4  # So many are better compiled as they are.
_UNROUNDED = 1 << 30  # Rungs to a doubling.
Abstract = list[jax.ShapeDtypeStruct]


class Ready:
    """A segment's executables that were asked for. They are never dropped, and nothing is compiled in their place."""

    def __init__(self, runner: Runner) -> None:
        self.runner, self._code = runner, runner.code
        self.keys: list[str] = []  # In the disk cache.
        self._exact: dict[Types, Executable] = {}
        self._padded: list[tuple[list[tuple[int, np.dtype]], Buckets, dict[Sizes, Executable]]] = []
        self._chosen: Lru[Types, Launch] = Lru(1024)

    def find(self, inputs: Sequence[Nest]) -> Launch | None:
        if not self.keys:
            return None
        types = types_of(inputs)
        return self._exact.get(types) or self._chosen.get(types) or self._choose(types, inputs)

    def _choose(self, types: Types, inputs: Sequence[Nest]) -> Launch | None:
        for family, buckets, executables in reversed(self._padded):
            if family == _family(inputs) and (sizes := buckets.match(_shapes(inputs))):
                fitting = [each for each in executables if buckets.fits(buckets.per_item(sizes), each)]
                if bucket := min(fitting, key=math.prod, default=None):
                    run = functools.partial(buckets.run, executables[bucket], sizes, bucket)
                    return self._chosen.put(types, InBucket(executables[bucket].signature, buckets.varying, run))
        return None

    def compile_exact(self, abstract: Abstract, sample: Sequence[Nest] | None) -> None:
        if (types := types_of(abstract)) not in self._exact:  # type: ignore[arg-type]
            signature = Signature(self._code._target, abstract, {})
            trace = functools.partial(self._code.traced, signature)
            self._exact[types] = self._built((types, {}), trace, signature, sample)

    def compile_between(self, examples: Sequence[Abstract]) -> bool:
        """Buckets for all sizes from the least to the largest of the examples. False if padding would not be exact."""
        code, family = self._code, _family(examples[-1])
        if not family or any(_family(each) != family for each in examples):
            return False
        shapes = list(map(_shapes, examples))
        buckets = Buckets.find(code._function, [*code._weights, *examples[-1]], shapes, code._target, has_least=True)
        if not buckets or not all(matches := [buckets.match(each) for each in shapes]):
            return False
        histories = list(zip(*[buckets.per_item(each) for each in matches if each]))
        least, most = tuple(map(min, histories)), tuple(map(max, histories))
        grid = list(dict.fromkeys(buckets.rounded(each, _UNROUNDED) for each in _ladders(least, most)))
        if not all(any(buckets.fits(sizes, each) for each in grid) for sizes in _edges(least, most)):
            return False
        executables = {}
        for bucket in grid:
            signature = buckets.signature(bucket, {})
            trace = functools.partial(buckets.traced, bucket, signature)
            executables[bucket] = self._built((buckets.key, family, bucket), trace, signature)
        self._padded.append((family, buckets, executables))
        self._chosen = Lru(1024)
        return True

    def _built(
        self,
        parts: tuple[object, ...],
        trace: Callable[[], FlatJaxpr],
        signature: Signature,
        sample: Sequence[Nest] | None = None,
    ) -> Executable:
        """It is tuned now, on a sample, or never: that would compile behind a service."""
        code, key = self._code, self._code._key(*parts)
        why = code._reason("it was asked for ahead", signature.types)._replace(is_asked=True)
        with progress.waiting(f"Compiling {code._summary}, executable {len(self.keys) + 1}…"):
            executable = devices.checked(code._target.device, code.build, key, trace, signature, why)
        if sample is not None and isinstance(tuner := executable.watcher, Tuner):
            with progress.waiting(f"Tuning {code._summary}…"):
                all(tuner.steps(executable, self.runner.weights, sample))
        executable.watcher = None
        self.runner.weights.on_device(executable.compiled.prepared)
        self.keys.append(str(key))
        return executable


def _family(inputs: Sequence[object]) -> list[tuple[int, np.dtype]]:
    """Empty unless all are tensors."""
    kinds = [(each.ndim, each.dtype) for each in inputs if hasattr(each, "ndim") and hasattr(each, "dtype")]
    return kinds if len(kinds) == len(inputs) else []


def _shapes(inputs: Sequence[object]) -> tuple[tuple[int, ...], ...]:
    return tuple(map(np.shape, inputs))  # type: ignore[arg-type]


def _ladders(least: Sizes, most: Sizes) -> Iterable[Sizes]:
    """Down from the largest sizes, each rung about two thirds of the last, or less if they would be too many."""
    ratio = 1.5
    while True:
        rungs = [
            dict.fromkeys(max(round(high / ratio**n), low) for n in range(int(math.log(high / low, ratio)) + 1))
            for low, high in zip(least, most)
        ]
        if math.prod(map(len, rungs)) <= MAX_EXECUTABLES:
            return itertools.product(*rungs)
        ratio *= 1.1


def _edges(least: Sizes, most: Sizes) -> Iterable[Sizes]:
    """Each size through its range, with the others at one end. Not every array on the way grows with the input."""
    for corner, (axis, low) in itertools.product((least, most), enumerate(least)):
        for size in range(low, most[axis] + 1, (most[axis] - low) // 512 | 1):
            yield *corner[:axis], size, *corner[axis + 1 :]


class _Seen(BaseException):
    """Nothing is left to learn from this sample."""


class Rehearsal:
    """While one is under way, segments hand it their inputs."""

    current: ContextVar[Rehearsal | None] = ContextVar("rehearsal", default=None)

    def __init__(self, samples: Iterable[Callable[[], object]], is_complete: bool) -> None:
        self.is_complete = is_complete  # Whether the samples have all the shapes there are.
        self.seen: dict[Ready, dict[Types, Abstract]] = {}
        self._samples: dict[Ready, dict[Types, Sequence[Nest]]] = {}  # The first few, to tune on.
        token = self.current.set(self)
        try:
            for run in samples:
                with contextlib.suppress(_Seen):
                    run()
        finally:
            self.current.reset(token)

    def run(self, ready: Ready, inputs: Sequence[Nest], is_whole: bool) -> list[Nest]:
        code = ready.runner.code
        if ready not in self.seen and (code._target.pads or any(node.regions for node in ready.runner.graph.nodes)):
            jax.eval_shape(code._function, *code._weights, *inputs)  # If it is untraceable, the caller cuts it.
        self.seen.setdefault(ready, {})[types_of(inputs)] = abstract_of(inputs)
        if len(samples := self._samples.setdefault(ready, {})) < FEW_SHAPES:
            samples[types_of(inputs)] = inputs
        if is_whole:
            raise _Seen
        return ready.runner.on_host(inputs, Host())

    @paddle_semantics
    @np.errstate(all="ignore")
    def compile(self) -> bool:
        """Compile for the samples and, unless they are all the shapes there are, for the sizes between them.

        False if that cannot be done for the first segment or the heaviest. The others' sizes may follow from data.
        """
        heaviest = max(self.seen, key=lambda each: sum(x.size for x in each.runner.weights.arrays), default=None)
        main = [*itertools.islice(self.seen, 1), *filter(None, [heaviest])]
        for ready in dict.fromkeys([*main, *self.seen]):
            examples = list(self.seen[ready].values())
            if len(examples) > (FEW_SHAPES if self.is_complete else 1):
                if ready.compile_between(examples):
                    continue
                if ready in main and not self.is_complete:
                    return False
            for each in examples[:MAX_EXECUTABLES]:
                ready.compile_exact(each, self._samples[ready].get(types_of(each)))  # type: ignore[arg-type]
        return True
