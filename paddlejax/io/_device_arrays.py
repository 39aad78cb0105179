"""A forked worker cannot read an array that lies on an accelerator, so it asks the main process for the elements."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from multiprocessing.connection import Connection

import jax
import numpy as np

from paddlejax._core import settings
from paddlejax._core.errors import Unavailable
from paddlejax._engine import arrays, devices
from paddlejax._engine.jax_compat import has_backends


def on_accelerators() -> list[jax.Array]:
    if not has_backends() or settings.is_kept_to_the_host():
        return []
    firsts = [device for found in devices.by_backend().values() for device in found[:1]]
    return [array for device in firsts if devices.platform(device) != "cpu" for array in device.client.live_arrays()]


class Server:
    """The main process's side. An array is known by its id, which a fork keeps."""

    def __init__(self, inherited: Iterable[jax.Array]) -> None:
        self._arrays = weakref.WeakValueDictionary({id(array): array for array in inherited})

    def answer(self, worker: Connection) -> None:
        array = self._arrays.get(worker.recv())
        worker.send(None if array is None or array.is_deleted() else devices.to_host(array))


def read_through(server: Connection) -> None:
    """In a worker: from now on, ask for each array on an accelerator when it is first read."""
    known: dict[int, np.ndarray | None] = {}
    download = arrays.download

    def ask(array: jax.Array) -> np.ndarray:
        if devices.platform(next(iter(array.sharding.device_set))) == "cpu":
            return download(array)
        if id(array) not in known:
            server.send(id(array))
            known[id(array)] = server.recv()
        if (elements := known[id(array)]) is None:
            raise Unavailable(
                "a DataLoader worker needs a tensor on a device that has changed since the worker started; "
                "give the data set a copy from .cpu()"
            )
        return elements

    arrays.download = ask
