"""Paddle's `paddle.cuda`: PyTorch's names for `paddle.device`. They serve any accelerator."""

from paddlejax.device import (
    Stream,
    StreamContext,
    current_device,
    current_stream,
    device,
    device_count,
    empty_cache,
    get_device_capability,
    get_device_name,
    get_device_properties,
    get_rng_state,
    is_available,
    is_bf16_supported,
    manual_seed,
    manual_seed_all,
    max_memory_allocated,
    max_memory_reserved,
    memory_allocated,
    memory_reserved,
    set_device,
    set_rng_state,
    set_stream,
    stream,
    synchronize,
)
from paddlejax.device._properties import mem_get_info
from paddlejax.device.cuda import Event

__all__ = [
    "Event", "Stream", "StreamContext", "current_device", "current_stream", "device", "device_count", "empty_cache",
    "get_device_capability", "get_device_name", "get_device_properties", "get_rng_state", "is_available",
    "is_bf16_supported", "manual_seed", "manual_seed_all", "max_memory_allocated", "max_memory_reserved",
    "mem_get_info", "memory_allocated", "memory_reserved", "set_device", "set_rng_state", "set_stream", "stream",
    "synchronize",
]  # fmt: skip
