"""What `launch` and `spawn` share: each worker's variables, and ending all workers when one fails."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import queue
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from paddlejax._core.errors import InvalidArgument
from paddlejax.distributed import _cluster
from paddlejax.distributed._objects import SECRET

LOOPBACK = "127.0.0.1"
_GRACE_SECONDS = 5


def gpus(chosen: str | None) -> list[str]:
    """The ids in `chosen`, or else of the GPUs that JAX would use. Asking JAX would take memory on each."""
    if not chosen and os.environ.get("JAX_PLATFORMS") != "cpu" and importlib.util.find_spec("jax_plugins"):
        chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
        if chosen is None and shutil.which("nvidia-smi"):
            query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
            listing = subprocess.run(query, capture_output=True, text=True)
            chosen = "" if listing.returncode else listing.stdout
    return [each for each in (chosen or "").replace(",", " ").split() if each != "-1"]


def loopback_master() -> str:
    """An address for the coordinator of a job on one node."""
    with socket.create_server((LOOPBACK, 0)) as server:
        return f"{LOOPBACK}:{server.getsockname()[1]}"


def environments(
    count: int, devices: Sequence[str], master: str, hosts: Sequence[str] = (LOOPBACK,), node: int = 0, port: int = 6070
) -> list[dict[str, str]]:
    """The variables of this node's workers. Endpoints only name the workers: Gloo and NCCL pick their own ports."""
    if count < 1 or 0 < len(devices) < count:
        raise InvalidArgument(f"cannot start {count} workers" + f" on {len(devices)} GPUs" * bool(devices))
    endpoints = [f"{host}:{port + index}" for host in hosts for index in range(count)]
    # Only the user can give several nodes the same secret.
    secret = os.environ.get(SECRET) or (secrets.token_hex() if len(hosts) == 1 else "")

    def variables(local: int) -> dict[str, Any]:
        rank = node * count + local
        return {
            SECRET: secret,
            "PADDLE_MASTER": master,
            "PADDLE_NNODES": len(hosts),
            "PADDLE_CURRENT_ENDPOINT": endpoints[rank],
            "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints),
            "PADDLE_LOCAL_SIZE": count,
            **dict.fromkeys(["PADDLE_TRAINER_ID", "PADDLE_GLOBAL_RANK"], rank),
            **dict.fromkeys(["PADDLE_TRAINERS_NUM", "PADDLE_GLOBAL_SIZE"], len(endpoints)),
            **dict.fromkeys(["PADDLE_LOCAL_RANK", "PADDLE_RANK_IN_NODE"], local),
            **({"CUDA_VISIBLE_DEVICES": devices[local], "FLAGS_selected_gpus": 0} if devices else {}),
        }

    return [{name: str(value) for name, value in variables(local).items()} for local in range(count)]


def work(task: Callable[[], Any], parent: int, report: Callable[[str], Any] | None = None) -> None:
    """A worker's life. It joins before `task` can start a backend, and outlives neither a failure nor its parent."""

    def follow_parent() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=follow_parent, daemon=True).start()
    try:
        _cluster.join()
        task()
        _cluster.send_unsent()
    except BaseException as error:
        status = error.code if isinstance(error, SystemExit) else 1
        if status in (None, 0):
            return
        if report:
            report(traceback.format_exc())
        elif not isinstance(error, SystemExit):
            sys.excepthook(type(error), error, error.__traceback__)
        elif not isinstance(status, int):
            print(status, file=sys.stderr)
        _cluster.abandon(status if isinstance(status, int) else 1)


class Watch:
    """Workers that each lead a process group, which holds their own children too."""

    def __init__(self) -> None:
        self.failure: tuple[int, int] | None = None  # The first worker to fail, and its status.
        self._pids: list[int] = []
        self._running: set[int] = set()
        self._ended: queue.SimpleQueue[tuple[int, int]] = queue.SimpleQueue()

    def add(self, pid: int, wait: Callable[[], int]) -> None:
        """Watch one more. A thread for each shows which ended first; the others' errors only follow from that."""
        index = len(self._pids)
        self._pids.append(pid)
        self._running.add(index)
        threading.Thread(target=lambda: self._ended.put((index, wait())), daemon=True).start()

    def wait(self, timeout: float | None, past_failures: bool = False) -> bool:
        """Whether all have ended, or one has failed, within this time."""
        deadline = time.monotonic() + (timeout or 0)
        with contextlib.suppress(queue.Empty):
            while self._running and (past_failures or not self.failure):
                index, status = self._ended.get(timeout=timeout and max(0, deadline - time.monotonic()))
                self._running.remove(index)
                self.failure = self.failure or ((index, status) if status else None)
            return True
        return False

    def stop(self) -> None:
        """End whatever is left, politely at first."""
        for number in (signal.SIGTERM, signal.SIGKILL):
            for index, pid in enumerate(self._pids):
                try:
                    os.killpg(pid, number)
                except (ProcessLookupError, PermissionError):
                    with contextlib.suppress(ProcessLookupError):
                        if index in self._running:  # It has not made its group yet.
                            os.kill(pid, number)
            self.wait(_GRACE_SECONDS, past_failures=True)


def ending(status: int) -> str:
    """How a process ended, in words."""
    return f"was killed by signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exited with {status}"
