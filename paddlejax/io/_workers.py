"""A DataLoader's worker processes. They never touch a JAX backend, and neither side ever waits for a dead one."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import queue
import random
import signal
import sys
import threading
import traceback
import warnings
import weakref
from collections import deque
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

import numpy as np

from paddlejax._core import settings
from paddlejax._core.errors import ExecutionTimeout, Unavailable
from paddlejax._eager import recording
from paddlejax._eager.tensor import Tensor
from paddlejax.io import _device_arrays
from paddlejax.io._batches import Exhausted, Fetcher, map_arrays
from paddlejax.tensor.random import seed as set_seed

_POLL_SECONDS = 1.0


class WorkerInfo(NamedTuple):
    """Which worker this is, of how many, with its own copy of the data set."""

    id: int
    num_workers: int
    dataset: Any
    seed: int


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """Inside a DataLoader's worker, its `id`, `num_workers`, `dataset` and `seed`; elsewhere None."""
    return _info


class WorkerTraceback(Exception):
    """Where in a worker an exception arose. It is that exception's cause."""


class _Failure(NamedTuple):
    error: bytes
    text: str

    @classmethod
    def of(cls, error: BaseException) -> _Failure:
        try:
            pickle.loads(pickled := pickle.dumps(error))
        except Exception:
            pickled = pickle.dumps(RuntimeError(f"{type(error).__name__}: {error}"))
        return cls(pickled, "".join(traceback.format_exception(error)))


def _work(loader: Any, info: WorkerInfo, parent: int, tasks: Any, results: Any, server: Connection) -> None:
    global _info
    _info = info
    settings.keep_to_the_host()
    _device_arrays.read_through(server)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the main process, which then ends us.
    for seed in (random.seed, np.random.seed, set_seed):
        seed(info.seed)
    outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def send() -> None:  # In a thread, so that the next batch is made while this one waits to be read.
        while True:
            results.send_bytes(outbox.get())

    def watch() -> None:
        while not threading.Event().wait(_POLL_SECONDS):
            if os.getppid() != parent:
                os._exit(1)

    for job in (send, watch):
        threading.Thread(target=job, daemon=True).start()
    fetcher, epoch, started = None, None, False
    while True:
        number, task = tasks.get()
        try:
            if not started and loader.worker_init_fn:
                loader.worker_init_fn(info.id)
            if fetcher is None or number != epoch:
                fetcher, epoch, started = Fetcher(loader), number, True
            batch = map_arrays(lambda each: each.numpy() if isinstance(each, Tensor) else each, fetcher(task))
            outbox.put(pickle.dumps((number, batch), pickle.HIGHEST_PROTOCOL))
        except Exception as error:
            outbox.put(pickle.dumps((number, _Failure.of(error))))


class _Worker(NamedTuple):
    number: int
    process: Any
    tasks: Any
    results: Any
    requests: Connection


class Workers:
    """The processes of one DataLoader. They end on `close`, or once nothing refers to this object."""

    def __init__(self, loader: Any) -> None:
        # Forking lets a data set hold lambdas and open files, as Paddle's users expect.
        context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        self._workers: list[_Worker] = []
        self._epoch, self._prefetch, self._timeout = 0, loader.prefetch_factor, loader.timeout or None
        self.close = weakref.finalize(self, _stop, self._workers, os.getpid())
        base = int(np.random.randint(2**31))
        recording.flush()  # Or each worker would compute it for itself.
        inherited = _device_arrays.on_accelerators()  # In a child, this frame keeps them from being freed.
        self._server = _device_arrays.Server(inherited)
        for number in range(loader.num_workers):
            tasks, (reader, writer), (requests, server) = context.Queue(), context.Pipe(duplex=False), context.Pipe()
            info = WorkerInfo(number, loader.num_workers, loader.dataset, base + number)
            arguments = loader, info, os.getpid(), tasks, writer, server
            process = context.Process(target=_work, args=arguments, daemon=True)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", r".*fork\(\)")  # The child keeps away from JAX's threads.
                process.start()
            writer.close()
            server.close()
            self._workers.append(_Worker(number, process, tasks, reader, requests))

    def batches(self, tasks: Iterator[Any]) -> Iterator[Any]:
        """The result of each task, in order. Workers take turns, until their streams end."""
        self._epoch = epoch = self._epoch + 1
        waiting: deque[_Worker] = deque()

        def assign(worker: _Worker) -> None:
            for task in tasks:
                worker.tasks.put((epoch, task))
                return waiting.append(worker)

        for worker in self._workers * self._prefetch:
            assign(worker)
        while waiting:
            if epoch != self._epoch:
                raise RuntimeError("another pass over this DataLoader has taken its persistent workers")
            try:
                batch = self._receive(worker := waiting.popleft())
            except Exhausted:
                continue
            except BaseException:
                self.close()
                raise
            assign(worker)
            yield batch

    def _receive(self, worker: _Worker) -> Any:
        while True:
            others = [x for each in self._workers for x in (each.process.sentinel, each.requests)]
            ready = wait([worker.results, *others], self._timeout)
            if not ready:
                raise ExecutionTimeout(f"DataLoader worker {worker.number} gave no batch in {self._timeout} s")
            if worker.results not in ready and (asker := next((x for x in self._workers if x.requests in ready), None)):
                try:
                    self._server.answer(asker.requests)
                except (EOFError, ConnectionError):
                    raise _death(asker) from None
                continue
            try:
                epoch, batch = pickle.loads(worker.results.recv_bytes()) if worker.results in ready else (None, None)
            except (EOFError, OSError):
                raise _death(worker) from None
            if epoch is None:
                raise _death(next(each for each in self._workers if each.process.sentinel in ready))
            if epoch == self._epoch and isinstance(batch, _Failure):
                raise pickle.loads(batch.error) from WorkerTraceback(f"in worker {worker.number}:\n{batch.text}")
            if epoch == self._epoch:  # Others are left over from a pass that was abandoned.
                return batch


def _death(worker: _Worker) -> Exception:
    worker.process.join(_POLL_SECONDS)
    status = worker.process.exitcode or 0
    how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
    hint = ", perhaps for lack of memory" if status == -9 else ""
    return Unavailable(f"DataLoader worker {worker.number} {how}{hint}; try num_workers=0 to see why")


def _stop(workers: list[_Worker], owner: int) -> None:
    for worker in workers if os.getpid() == owner else ():
        worker.process.kill()
        worker.process.join()
        worker.tasks.cancel_join_thread()
        worker.tasks.close()
        worker.results.close()
        worker.requests.close()
