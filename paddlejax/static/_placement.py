"""Lists of places, and contexts that label ops."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Sequence

from paddlejax import device as devices
from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax.device._place import CPUPlace, CUDAPlace, Place


def cpu_places(device_count: int | None = None) -> list[Place]:
    """That many CPU places: by default `CPU_NUM` of the environment, or one."""
    return [CPUPlace()] * (int(os.environ.get("CPU_NUM", 1)) if device_count is None else device_count)


def cuda_places(device_ids: Sequence[int] | int | None = None) -> list[Place]:
    """The places of those GPUs, or of all."""
    if not devices.is_compiled_with_cuda():
        raise AssertionError("cuda_places needs a GPU, and JAX has none")
    ids = range(devices.cuda.device_count()) if device_ids is None else device_ids
    return [CUDAPlace(each) for each in ([ids] if isinstance(ids, int) else ids)]


@contextlib.contextmanager
def device_guard(device: str | None = None) -> Iterator[None]:
    """Where the ops inside would best run. It is a hint, and does nothing: a program runs on one device."""
    if device and not re.fullmatch(r"cpu|(gpu|xpu)(:\d+|:all)?", device):
        raise InvalidArgument(f"device must be cpu, gpu or gpu:N; got {device!r}")
    yield


@contextlib.contextmanager
def name_scope(prefix: str | None = None) -> Iterator[None]:
    """A label for Paddle's graph viewers. It renames no variable there, and does nothing here."""
    if prefix is not None and not isinstance(prefix, str):
        raise InvalidType(f"prefix must be a string, got {type(prefix).__name__}")
    yield
