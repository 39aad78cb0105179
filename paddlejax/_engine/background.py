"""Our threads: one that compiles while programs go on running, and a few that share out a batch."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from paddlejax._core import processor

_MAX_WAITING = 64


class _Worker:
    def __init__(self) -> None:
        self.jobs: deque[Callable[[], None]] = deque()
        self.lock = threading.Lock()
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


def submit(job: Callable[[], None]) -> bool:
    """Queue a job, which must not raise. False if there is no room for it now."""
    with _worker.lock:
        if len(_worker.jobs) >= _MAX_WAITING or not threading.main_thread().is_alive():
            return False
        _worker.jobs.append(job)
        if _worker.thread is None:
            thread = threading.Thread(target=_worker.work, name="paddlejax-compile", daemon=False)
            thread.start()
            _worker.thread = thread  # Only now may `wait` join it.
    return True


def each(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """`function` of each item, side by side. One executable alone leaves cores idle between its small steps."""
    at_exit = not threading.main_thread().is_alive()  # The pool takes no more work then.
    return list((map if len(items) < 2 or at_exit else _worker.pool.map)(function, items))


def wait() -> bool:
    """Return once nothing is being compiled. False if nothing was."""
    was_busy = _worker.thread is not None
    while thread := _worker.thread:
        thread.join()
    return was_busy
