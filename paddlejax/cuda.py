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
    is_current_stream_capturing,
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
from paddlejax.tensor import _pytorch

is_initialized = is_available  # JAX starts its devices as it finds them.
globals().update({name: getattr(_pytorch, name) for name in _pytorch.TYPED})

__all__ = [
    "Event", "Stream", "StreamContext", "current_device", "current_stream", "device", "device_count", "empty_cache",
    "get_device_capability", "get_device_name", "get_device_properties", "get_rng_state", "is_available",
    "is_bf16_supported", "is_current_stream_capturing", "is_initialized",
    "manual_seed", "manual_seed_all", "max_memory_allocated", "max_memory_reserved",
    "mem_get_info", "memory_allocated", "memory_reserved", "set_device", "set_rng_state", "set_stream", "stream",
    "synchronize",
]  # fmt: skip
