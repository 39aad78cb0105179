"""Which spellings and compiler options are fastest depends on the processor, JAX's release and the program. So measure.

Each compiler option is timed on the whole program. Each distinct convolution is then timed alone in all its spellings,
since the program would hide its gain in noise, and the winners together must beat the program that has none of them.
"""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np

from paddlejax._core.memory import aligned_copy, release_free_memory
from paddlejax._engine.arrays import Nest
from paddlejax._engine.background import Job
from paddlejax._engine.jax_compat import paddle_semantics
from paddlejax._engine.jaxprs import FlatJaxpr, trace_flat
from paddlejax._engine.xla import cpu_choices, disk_cache
from paddlejax._engine.xla.cpu_choices import Choices, Convolution
from paddlejax._engine.xla.executable import Executable, Signature, Weights, compile_trace

PATIENCE = 30.0, 200  # The seconds and the calls after which an executable is taken to keep running.
FEWEST_WEIGHTS = 1 << 18  # A smaller program's time goes into its launch.
_TURNS, _MOST_SECONDS = 21, 3  # For each candidate. It gets three turns at least.
_CLEAR_GAIN, _CLEAR_GAIN_ALONE = 0.96, 0.85
_LEAST_SHARE = 0.01  # Of the convolutions' work, for one to be timed.
_TOLERANCE = 1e-4  # Of an output's largest element.
_CACHE_BYTES = 32 << 20


class Tuner:
    """Improves one executable in place, and keeps the winner in the disk cache under `key`."""

    def __init__(self, key: str, trace: Callable[[], FlatJaxpr]) -> None:
        self._key, self._trace = key, trace
        self._first, self._calls = time.monotonic(), 0

    def __call__(self, executable: Executable, weights: Weights, inputs: Sequence[Nest]) -> None:
        """Count a call. An executable that keeps running is tuned in the background."""
        self._calls += 1
        if self._calls > PATIENCE[1] and time.monotonic() - self._first >= PATIENCE[0]:
            _in_background(self.steps(executable, weights, inputs))

    def steps(self, executable: Executable, weights: Weights, inputs: Sequence[Nest]) -> Iterator[bool]:
        executable.watcher = None
        copies = jax.tree.map(lambda x: aligned_copy(np.asarray(x)), list(inputs))  # The caller may reuse them.
        return self._steps(_Contest(executable, weights, copies, self._trace))

    def _steps(self, contest: _Contest) -> Iterator[bool]:
        for switch in cpu_choices.SWITCHES:
            contest.challenge(contest.choices._replace(switched=contest.choices.switched | {switch}))
            yield True
        spellings = {}
        for convolution in contest.heaviest_convolutions():
            if name := contest.faster_spelling(convolution):
                spellings[convolution] = name
            yield True
        if spellings:
            contest.challenge(contest.choices._replace(spellings=spellings))
        disk_cache.store(self._key, contest.champion.compiled._replace(is_tuned=True))
        release_free_memory()


def _in_background(steps: Iterator[bool]) -> None:
    """A job for each step, so that other compiles and the exit wait for only one."""

    @paddle_semantics
    @np.errstate(all="ignore")
    def step() -> None:
        if next(steps, False):
            _in_background(steps)

    Job(step).start()


class _Contest:
    """Between an executable and others for the same trace, on these inputs."""

    def __init__(
        self, champion: Executable, weights: Weights, inputs: Sequence[Nest], trace: Callable[[], FlatJaxpr]
    ) -> None:
        self.champion, self.choices = champion, cpu_choices.RULES
        self._weights, self._inputs, self._flat = weights, inputs, functools.cache(trace)

    @functools.cached_property
    def _answer(self) -> list[np.ndarray]:
        return self._outputs(self.champion)

    def _outputs(self, executable: Executable) -> list[np.ndarray]:
        return list(map(np.asarray, jax.tree.leaves(executable(self._weights, self._inputs))))

    def challenge(self, choices: Choices, between: Callable[[], object] = tuple, gain: float = _CLEAR_GAIN) -> None:
        """The champion takes these choices, if they give its first answer and are clearly faster."""
        champion, signature = self.champion, self.champion.signature
        try:
            compiled = compile_trace(self._flat(), signature.target, self._weights.types, signature, choices)
            challenger = Executable(compiled, signature)
            is_right = all(map(_is_same, self._outputs(challenger), self._answer))
        except jax.errors.JaxRuntimeError:  # Not every release of XLA takes every option for every program.
            return
        if is_right and self._ratio(challenger, between) < gain:
            compiled, champion.compiled, self.choices = champion.compiled, compiled, choices
        if compiled.prepared != champion.compiled.prepared:
            self._weights.forget(compiled.prepared)

    def _ratio(self, challenger: Executable, between: Callable[[], object]) -> float:
        """Of its time to the champion's. They take turns, so that other work on the machine slows both."""

        def seconds(executable: Executable) -> float:
            between()
            start = time.perf_counter()
            self._outputs(executable)
            return time.perf_counter() - start

        ratios, end = list[float](), time.perf_counter() + _MOST_SECONDS
        while len(ratios) < 3 or (len(ratios) < _TURNS and time.perf_counter() < end):
            ratios.append(seconds(challenger) / seconds(self.champion))
        return statistics.median(ratios)

    def heaviest_convolutions(self) -> list[Convolution]:
        work: dict[Convolution, int] = {}
        for _, each in cpu_choices.convolutions(self._flat(), len(self._weights.types)).values():
            work[each] = work.get(each, 0) + each.output.size * each.filter.size // max(each.filter.shape[-1], 1)
        least = _LEAST_SHARE * sum(work.values())
        return [each for each, own in work.items() if own >= least and len(each.candidates()) > 1]

    def faster_spelling(self, convolution: Convolution) -> str | None:
        """The winner of a contest for this convolution alone, unless that is the one that the rules give."""
        random, target = np.random.default_rng(0), self.champion.signature.target._replace(numbers=(), pads=False)
        x, w = (aligned_copy(random.random(each.shape, np.float32)) for each in (convolution.input, convolution.filter))
        weights, signature = Weights([w], target), Signature(target, [jax.ShapeDtypeStruct(x.shape, x.dtype)], {})
        convolve = functools.partial(jax.lax.conv_general_dilated_p.bind, **dict(convolution.params))
        flat = trace_flat(lambda w, x: ([convolve(x, w)], None), *weights.types, *signature.types)
        # Alone, it must have the options that the program has, and not find its filter in the processor's cache.
        base = Choices(self.choices.switched_on(self._flat()) ^ cpu_choices.RULES.switched_on(flat))
        others = np.zeros(min(sum(each.nbytes for each in self._weights.arrays), _CACHE_BYTES) // 8)
        first = Executable(compile_trace(flat, target, weights.types, signature, base), signature)
        alone = _Contest(first, weights, [x], lambda: flat)
        for name in convolution.candidates():
            if name != convolution.by_rule():
                alone.challenge(base._replace(spellings={convolution: name}), lambda: others.fill(1), _CLEAR_GAIN_ALONE)
        return alone.choices.spellings.get(convolution)


def _is_same(got: np.ndarray, want: np.ndarray) -> bool:
    if want.dtype.kind in "biu":
        return np.array_equal(got, want)
    got, want = (each.astype(np.result_type(np.float32, each)) for each in (got, want))
    largest = np.max(abs(want), where=np.isfinite(want), initial=0)
    return np.allclose(got, want, 0, _TOLERANCE * largest, equal_nan=True)
