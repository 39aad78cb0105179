"""Choosing the device that work runs on, and waiting for it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from paddlejax._core import settings
from paddlejax._eager import recording
from paddlejax._engine import devices
from paddlejax.device._place import Place, as_place, current_place, device_of, place_of


def set_device(device: Any) -> Place:
    """Make later tensors on a device: a Place, a name such as `gpu:1`, or a number among those of the current kind.

    >>> paddle.set_device("cpu")
    Place(cpu)
    """
    if settings.is_kept_to_the_host():
        return current_place()
    found = device_of(device)
    if found is not devices.current():
        recording.flush()
    devices.choose(found)
    return place_of(found)


def get_device(input: Any = None) -> Any:
    """The current device, as `cpu`, `gpu:0` or `tpu:0`. For a tensor, the number of its device, or -1 on the CPU.

    >>> _ = paddle.set_device("cpu")
    >>> paddle.get_device()
    'cpu'
    """
    if input is None:
        return "cpu" if settings.is_kept_to_the_host() else devices.name_of(devices.current())
    return -1 if input.place.is_cpu_place() else input.place.get_device_id()


def device_guard(device: Any) -> contextlib.AbstractContextManager[None]:
    """Inside the block, `device` is this thread's current one."""
    return contextlib.nullcontext() if settings.is_kept_to_the_host() else running_on(device_of(device))


class Device(str):
    """A device's name, such as `cpu` or `cuda:0`. Inside a `with` block it is the current device."""

    type: str
    index: int | None  # type: ignore[assignment]

    def __new__(cls, device: Any = None, index: int | None = None) -> Device:
        if isinstance(device, (Place, int)) or device is None:
            place = current_place() if device is None else as_place(device)
            device = "cpu" if place.is_cpu_place() else f"{place.get_device_type()}:{place.get_device_id()}"
        kind, _, number = device.replace("gpu", "cuda").partition(":")
        index = int(number) if number else index
        self = super().__new__(cls, kind if index is None else f"{kind}:{index}")
        self.type, self.index = kind, index
        return self

    def __enter__(self) -> None:
        self._guard = device_guard(self)
        self._guard.__enter__()

    def __exit__(self, *exception: Any) -> None:
        self._guard.__exit__(*exception)


@contextlib.contextmanager
def running_on(device: Any, is_binding: bool = False) -> Iterator[None]:
    """`device_guard` for one of JAX's devices. If it `is_binding`, ops run there wherever their inputs are."""
    before = devices.current()
    if device is not before:
        recording.flush()
    with devices.chosen_for_thread(device, is_binding):
        yield
        if devices.current() is not before:
            recording.flush()


def synchronize(device: Any = None) -> None:
    """Run this thread's pending work, and wait until the device, by default the current one, has finished."""
    found = None if settings.is_kept_to_the_host() else device_of(device)
    recording.flush(with_dropped=True)
    if found:
        devices.wait(found)
