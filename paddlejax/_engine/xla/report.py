"""Every executable is made through `build`, which keeps a record of what was compiled and why."""

from __future__ import annotations

import contextlib
import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax

from paddlejax._core.memory import release_free_memory
from paddlejax._engine import background
from paddlejax._engine.xla import disk_cache
from paddlejax._engine.xla.disk_cache import Compiled


class Compilation(NamedTuple):
    """One executable: what it runs, why it was wanted, and how long it took to compile or to read from disk."""

    what: str
    why: str
    seconds: float
    from_disk: bool

    def __str__(self) -> str:
        return f"{'loaded' if self.from_disk else 'compiled'} in {self.seconds:.2f} s: {self.what}, since {self.why}"


_history: deque[Compilation] = deque(maxlen=1000)
# A context around each wait, told what is compiled.
watcher: Callable[[str], contextlib.AbstractContextManager[object]] = contextlib.nullcontext


def compile_report() -> list[Compilation]:
    """The last 1,000 executables that this process made, oldest first. Each prints as one line.

    It waits for any that are being compiled in the background.
    """
    background.wait()
    return list(_history)


def summary(ops: Iterable[str]) -> str:
    """`3 ops (2 add, 1 relu)`."""
    counts = Counter(ops)
    commonest = [f"{count} {name}" for name, count in counts.most_common(4)] + (["..."] if len(counts) > 4 else [])
    return f"{counts.total()} {'op' if counts.total() == 1 else 'ops'} ({', '.join(commonest)})"


def build(key: str | None, device: jax.Device, compile: Callable[[], Compiled], what: str, why: str) -> Compiled:
    """The executable under `key` on disk, or else a new one, which is stored there unless `key` is None."""
    start = time.perf_counter()
    executable = stored = disk_cache.load(key, device) if key else None
    if not executable:
        executable = compile()
        if key:
            disk_cache.store(key, executable)
        if time.perf_counter() - start > 1:
            release_free_memory()
    _history.append(Compilation(what, why, time.perf_counter() - start, stored is not None))
    logging.getLogger("paddlejax").info("%s", _history[-1])
    return executable
