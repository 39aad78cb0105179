"""Starts a job from Python."""

from __future__ import annotations

import functools
import multiprocessing
import os
import pickle
import queue
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from paddlejax._core.errors import Unimplemented
from paddlejax.distributed import _workers

_CHOICES = {"start_method": ("spawn",), "backend": ("auto", "gloo", "nccl")}


class MultiprocessContext:
    """A running job. Once it is joined, `return_queues[rank].get()` gives what each worker returned."""

    def __init__(self) -> None:
        self.processes: list[Any] = []
        self.return_queues: list[queue.SimpleQueue[Any]] = []
        self._watch, self._outcomes = _workers.Watch(), tempfile.mkdtemp()
        weakref.finalize(self, shutil.rmtree, self._outcomes, ignore_errors=True)

    def join(self, timeout: float | None = None) -> bool:
        """Whether the job ended in time. If a worker fails, the rest are stopped and its error is raised."""
        ended = True
        try:
            ended = self._watch.wait(timeout)
        finally:
            if ended:
                self._watch.stop()
        if self._watch.failure:
            rank, status = self._watch.failure
            error = self._file(rank).with_suffix(".error")
            raise RuntimeError(
                f"worker {rank} {_workers.ending(status)}\n{error.read_text() if error.exists() else ''}"
            )
        for rank, results in enumerate(self.return_queues) if ended else ():
            file = self._file(rank)
            results.put(pickle.loads(file.read_bytes()) if file.exists() else None)
        return ended

    def _file(self, rank: int) -> Path:
        return Path(self._outcomes, str(rank))

    def _start(self, task: Callable[[], Any], variables: dict[str, str], daemon: bool) -> None:
        arguments = task, os.getpid(), self._file(len(self.processes))
        process = multiprocessing.get_context("spawn").Process(target=_work, args=arguments, daemon=daemon)
        outer = os.environ.copy()
        os.environ.update(variables)  # The child needs them while it imports the main module.
        try:
            process.start()
        finally:
            for name in variables:
                del os.environ[name]
            os.environ.update(outer)
        self.processes.append(process)
        self.return_queues.append(queue.SimpleQueue())
        self._watch.add(process.pid or 0, functools.partial(_status, process))


def _status(process: Any) -> int:
    while process.exitcode is None:
        process.join()
    return process.exitcode


def _work(task: Callable[[], Any], parent: int, outcome: Path) -> None:
    os.setsid()
    _workers.work(lambda: outcome.write_bytes(pickle.dumps(task())), parent, outcome.with_suffix(".error").write_text)


def spawn(
    func: Callable[..., Any],
    args: Iterable[Any] = (),
    nprocs: int = -1,
    join: bool = True,
    daemon: bool = False,
    *,
    gpus: str | None = None,
    backend: str = "auto",
    **options: Any,
) -> MultiprocessContext:
    """Run `func(*args)` in `nprocs` new processes of this node: by default one for each GPU, or else for each core.

    `gpus` chooses the devices, as in `"0,1"`, and `backend="gloo"` keeps the job on the CPU.
    """
    for name, value in (options | {"backend": backend}).items():
        if value not in (None, *_CHOICES.get(name, ())):
            raise Unimplemented(f"spawn with {name}={value!r}")
    devices = [] if backend == "gloo" else _workers.gpus(gpus)
    count = (len(devices) or os.cpu_count() or 1) if nprocs == -1 else nprocs
    context, platform = MultiprocessContext(), {"JAX_PLATFORMS": "cpu"} if backend == "gloo" else {}
    try:
        for variables in _workers.environments(count, devices, _workers.loopback_master()):
            context._start(functools.partial(func, *args), variables | platform, daemon)
    except BaseException:
        context._watch.stop()
        raise
    if join:
        context.join()
    return context
