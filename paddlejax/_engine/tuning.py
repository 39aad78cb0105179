"""Which spellings and compiler options are fastest depends on the processor, JAX's release and the program. So measure.

Each candidate changes one choice, and is timed as a whole program: alone, a layer would find its weights in the cache.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence

import jax
import numpy as np

from paddlejax._core import progress, settings
from paddlejax._core.lru import Lru
from paddlejax._core.memory import aligned_copy, release_free_memory
from paddlejax._engine import devices
from paddlejax._engine.arrays import Nest
from paddlejax._engine.background import Job
from paddlejax._engine.jax_compat import paddle_semantics
from paddlejax._engine.runner import MAX_EXECUTABLES, Runner, Types, types_of
from paddlejax._engine.xla import cpu_rewrites, disk_cache
from paddlejax._engine.xla.executable import Executable

PATIENCE = 30.0, 200  # The seconds and the calls after which a shape is taken to keep running.
FEWEST_WEIGHTS = 1 << 18  # A smaller program's time goes into its launch.
_TURNS, _MOST_SECONDS = 21, 3  # For each candidate. It gets three turns at least.
_CLEAR_GAIN = 0.96
_TOLERANCE = 1e-4  # Of an output's largest element.


class Tuner:
    """Improves a runner's executables for exact sizes in place, and keeps the winners in the disk cache."""

    def __init__(self, runner: Runner, repeatable: bool) -> None:
        is_large = sum(each.size for each in runner.weights.arrays) >= FEWEST_WEIGHTS
        self.is_on = is_large and not repeatable and devices.is_cpu(runner.code._target.device) and settings.tunes()
        self._runner = runner
        self._calls: Lru[Types, tuple[float, int]] = Lru(MAX_EXECUTABLES)  # When the first came, and how many have.

    def note(self, executable: Executable, inputs: Sequence[Nest]) -> None:
        """Count a call. One that keeps coming is tuned in the background."""
        first, count = self._calls.get(types := types_of(inputs)) or (time.monotonic(), 0)
        self._calls.put(types, (first, count + 1))
        if count >= PATIENCE[1] and time.monotonic() - first >= PATIENCE[0]:
            _Contest(self._runner, executable, inputs).start()

    def tune(self, executable: Executable, inputs: Sequence[Nest]) -> None:
        contest = _Contest(self._runner, executable, inputs)
        with progress.waiting(f"Tuning {self._runner.code._summary}…"):
            while contest.try_next():
                pass


class _Contest:
    def __init__(self, runner: Runner, executable: Executable, inputs: Sequence[Nest]) -> None:
        executable.compiled = executable.compiled._replace(is_tuned=True)
        self._runner, self._executable, self._key = runner, executable, runner.code._key(types_of(inputs), {})
        self._inputs = jax.tree.map(lambda x: aligned_copy(np.asarray(x)), list(inputs))  # The caller may reuse them.
        self._untried = cpu_rewrites.choices([name for _, name in executable.compiled.prepared])
        self._changed: frozenset[str] = frozenset()
        self._answer: list[np.ndarray] | None = None

    def start(self) -> None:
        """A job for each candidate, so that other compiles and the exit wait for only one."""
        Job(lambda: self.try_next() and self.start()).start()  # type: ignore[func-returns-value]

    @paddle_semantics
    @np.errstate(all="ignore")
    def try_next(self) -> bool:
        """False once none is left."""
        champion = self._executable
        if not self._untried:
            disk_cache.store(self._key, champion.compiled)
            release_free_memory()
            return False
        self._answer = self._answer or self._outputs(champion)
        changed = self._changed | {self._untried.pop()}
        try:
            challenger = Executable(self._runner.code.compile_at(champion.signature, changed), champion.signature)
            is_right = all(map(_is_same, self._outputs(challenger), self._answer))
        except jax.errors.JaxRuntimeError:  # Not every release of XLA takes every option for every program.
            return True
        if is_right and self._ratio(challenger, champion) < _CLEAR_GAIN:
            champion.compiled, self._changed = challenger.compiled._replace(is_tuned=True), changed
        return True

    def _outputs(self, executable: Executable) -> list[np.ndarray]:
        return list(map(np.asarray, jax.tree.leaves(executable(self._runner.weights, self._inputs))))

    def _ratio(self, challenger: Executable, champion: Executable) -> float:
        """Of their times. They take turns, so that other work on the machine slows both."""

        def seconds(executable: Executable) -> float:
            start = time.perf_counter()
            self._outputs(executable)
            return time.perf_counter() - start

        ratios, end = list[float](), time.perf_counter() + _MOST_SECONDS
        while len(ratios) < 3 or (len(ratios) < _TURNS and time.perf_counter() < end):
            ratios.append(seconds(challenger) / seconds(champion))
        return statistics.median(ratios)


def _is_same(got: np.ndarray, want: np.ndarray) -> bool:
    if want.dtype.kind in "biu":
        return np.array_equal(got, want)
    got, want = (each.astype(np.result_type(np.float32, each)) for each in (got, want))
    largest = np.max(abs(want), where=np.isfinite(want), initial=0)
    return np.allclose(got, want, 0, _TOLERANCE * largest, equal_nan=True)
