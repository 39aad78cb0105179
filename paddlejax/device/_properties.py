"""What a device is, and how much of its memory is in use. Each function takes what `set_device` takes, or None."""

from __future__ import annotations

from typing import Any, NamedTuple

from paddlejax._core.errors import Unavailable
from paddlejax._eager import recording
from paddlejax._engine import devices
from paddlejax.device._place import device_of


class DeviceProperties(NamedTuple):
    """`total_memory` is the bytes that JAX may use. What a device does not report is 0."""

    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int


def get_device_properties(device: Any = None) -> DeviceProperties:
    """A device's name, compute capability, memory and number of cores."""
    found = device_of(device)
    major, _, minor = str(getattr(found, "compute_capability", "")).partition(".")
    capability = (int(major), int(minor)) if minor else (0, 0)
    memory = (found.memory_stats() or {}).get("bytes_limit", 0)
    return DeviceProperties(found.device_kind, *capability, memory, getattr(found, "core_count", 0))


def get_device_name(device: Any = None) -> str:
    """A device's product name."""
    return get_device_properties(device).name


def get_device_capability(device: Any = None) -> tuple[int, int]:
    """A GPU's major and minor compute capability."""
    return get_device_properties(device)[1:3]


def _statistic(device: Any, *names: str) -> int:
    """The first of these that the device reports."""
    found = device_of(device)
    recording.flush()
    statistics = devices.checked(found, found.memory_stats) or {}
    for name in names:
        if name in statistics:
            return int(statistics[name])
    raise Unavailable(f"{devices.name_of(found)} does not report its memory")


def memory_allocated(device: Any = None) -> int:
    """The bytes that arrays take."""
    return _statistic(device, "bytes_in_use")


def max_memory_allocated(device: Any = None) -> int:
    """The most bytes that arrays have taken."""
    return _statistic(device, "peak_bytes_in_use")


def memory_reserved(device: Any = None) -> int:
    """The bytes that the allocator holds."""
    return _statistic(device, "pool_bytes", "bytes_in_use")


def max_memory_reserved(device: Any = None) -> int:
    """The most bytes that the allocator has held."""
    return _statistic(device, "peak_pool_bytes", "peak_bytes_in_use")


def mem_get_info(device: Any = None) -> tuple[int, int]:
    """The free and the total bytes, of those that JAX may use."""
    total = _statistic(device, "bytes_limit")
    return total - memory_allocated(device), total


def empty_cache() -> None:
    """A hint, which does nothing: JAX's allocator keeps its pool."""
