"""Paddle's `paddle.device.cuda`: the functions of `paddle.device`, for which a number or None means a GPU."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from paddlejax._engine import devices
from paddlejax.device import _current, _properties, _streams
from paddlejax.device._place import CUDAPlace, current_place
from paddlejax.device._properties import empty_cache
from paddlejax.device._streams import Event, Stream, stream_guard

__all__ = [
    "Event", "Stream", "current_stream", "device_count", "empty_cache", "get_device_capability", "get_device_name",
    "get_device_properties", "max_memory_allocated", "max_memory_reserved", "memory_allocated", "memory_reserved",
    "stream_guard", "synchronize",
]  # fmt: skip

_Result = TypeVar("_Result")


def device_count() -> int:
    """How many GPUs this process can use."""
    return len(devices.by_kind().get("gpu", ()))


def _for_gpu(function: Callable[[Any], _Result]) -> Callable[..., _Result]:
    @functools.wraps(function)
    def on_gpu(device: Any = None) -> _Result:
        if device is None:
            device = current_place().get_device_id()
        return function(CUDAPlace(device) if isinstance(device, int) else device)

    return on_gpu


current_stream = _for_gpu(_streams.current_stream)
synchronize = _for_gpu(_current.synchronize)
get_device_capability = _for_gpu(_properties.get_device_capability)
get_device_name = _for_gpu(_properties.get_device_name)
get_device_properties = _for_gpu(_properties.get_device_properties)
max_memory_allocated = _for_gpu(_properties.max_memory_allocated)
max_memory_reserved = _for_gpu(_properties.max_memory_reserved)
memory_allocated = _for_gpu(_properties.memory_allocated)
memory_reserved = _for_gpu(_properties.memory_reserved)
