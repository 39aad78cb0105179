"""Our threads: one that compiles while programs go on running, and a few that share out a batch."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

from paddlejax._core import processor

Item = TypeVar("Item")
Result = TypeVar("Result")


class Job(Generic[Result]):
    """Work that the background thread does when it gets to it, unless someone who needs the result does so first."""

    def __init__(self, work: Callable[[], Result]) -> None:
        self._work, self._lock = work, threading.RLock()
        self._outcome: tuple[Result] | Exception | None = None

    @property
    def is_done(self) -> bool:
        return self._outcome is not None

    def start(self) -> None:
        with _worker.lock:
            _worker.jobs.append(self.finish)
            if _worker.thread is None and threading.main_thread().is_alive():
                thread = threading.Thread(target=_worker.work, name="paddlejax-compile", daemon=False)
                thread.start()
                _worker.thread = thread  # Only now may `wait` join it.

    def finish(self) -> None:
        with self._lock:
            if self._outcome is None:
                try:
                    self._outcome = (self._work(),)
                except Exception as error:
                    self._outcome = error

    def result(self) -> Result:
        self.finish()
        if isinstance(self._outcome, tuple):
            return self._outcome[0]
        raise self._outcome  # type: ignore[misc]


class _Worker:
    def __init__(self) -> None:
        self.jobs: deque[Callable[[], None]] = deque()
        self.lock = threading.RLock()
        self.thread: threading.Thread | None = None
        self.pool = ThreadPoolExecutor(min(processor.cores(), 4), "paddlejax-run")

    def work(self) -> None:
        while True:
            with self.lock:
                # At exit, the job in hand is finished, since XLA crashes if cut off, and the rest are dropped.
                if not self.jobs or not threading.main_thread().is_alive():
                    self.thread = None
                    return
                job = self.jobs.popleft()
            job()


_worker = _Worker()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_worker.__init__)  # type: ignore[misc]


def each(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`function` of each item, side by side. One executable alone leaves cores idle between its small steps."""
    at_exit = not threading.main_thread().is_alive()  # The pool takes no more work then.
    return list(map(function, items) if len(items) < 2 or at_exit else _worker.pool.map(function, items))


def wait() -> bool:
    """Return once nothing is being compiled. False if nothing was."""
    was_busy = _worker.thread is not None
    while thread := _worker.thread:
        thread.join()
    return was_busy
