"""Paddle's `paddle.device`: choosing a device, and questions about the hardware, answered from JAX's devices."""

from __future__ import annotations

from typing import Any as _Any

from paddlejax._eager import random as _random
from paddlejax._eager.random import get_rng_state
from paddlejax._eager.random import seed as manual_seed
from paddlejax._engine import devices as _devices
from paddlejax.device import cuda
from paddlejax.device._current import Device, device_guard, get_device, set_device, synchronize
from paddlejax.device._place import XPUPlace
from paddlejax.device._properties import (
    empty_cache,
    get_device_capability,
    get_device_name,
    get_device_properties,
    max_memory_allocated,
    max_memory_reserved,
    memory_allocated,
    memory_reserved,
)
from paddlejax.device._streams import Event, Stream, current_stream, set_stream, stream_guard

__all__ = [
    "Event", "Stream", "StreamContext", "XPUPlace", "cuda", "current_device", "current_stream", "device",
    "device_count", "device_guard", "empty_cache", "get_all_custom_device_type", "get_all_device_type",
    "get_available_custom_device", "get_available_device", "get_cudnn_version", "get_device", "get_device_capability",
    "get_device_name", "get_device_properties", "get_rng_state", "is_available", "is_bf16_supported",
    "is_compiled_with_cinn", "is_compiled_with_cuda", "is_compiled_with_custom_device", "is_compiled_with_distribute",
    "is_compiled_with_ipu", "is_compiled_with_rocm", "is_compiled_with_xpu", "is_current_stream_capturing",
    "manual_seed", "manual_seed_all",
    "max_memory_allocated", "max_memory_reserved", "memory_allocated", "memory_reserved", "set_device",
    "set_rng_state", "set_stream", "stream", "stream_guard", "synchronize",
]  # fmt: skip

device, manual_seed_all = Device, manual_seed
stream = StreamContext = stream_guard


def set_rng_state(new_state: _Any, device: _Any = None) -> None:
    """Go back to a result of `get_rng_state`."""
    _random.set_rng_state(new_state)


def is_current_stream_capturing() -> bool:
    """False: there are no CUDA graphs to capture."""
    return False


def get_all_device_type() -> list[str]:
    """The kinds of accelerator that this process can use, such as `gpu`."""
    return [kind for kind in _devices.by_kind() if kind != "cpu"]


def get_all_custom_device_type() -> list[str]:
    """The names of JAX's PJRT plug-ins other than those for GPUs, such as `tpu`."""
    return list(filter(_devices.is_custom, _devices.by_kind()))


def _names(kinds: list[str]) -> list[str]:
    return [_devices.name_of(each) for kind in kinds for each in _devices.by_kind()[kind]]


def get_available_device() -> list[str]:
    """The accelerators that this process can use, such as `gpu:0`."""
    return _names(get_all_device_type())


def get_available_custom_device() -> list[str]:
    """The devices of `get_all_custom_device_type`."""
    return _names(get_all_custom_device_type())


def device_count(dev_type: str | None = None) -> int:
    """How many accelerators there are of a kind: by default that of the current device, or else the first."""
    kinds = [_devices.parse(dev_type)[0]] if dev_type else [get_device().split(":")[0], *get_all_device_type()]
    return next((len(_devices.by_kind().get(kind, ())) for kind in kinds if kind != "cpu"), 0)


def current_device() -> int:
    """The number of the current device."""
    return _devices.locate(_devices.current())[1]


def is_available() -> bool:
    """Whether there is an accelerator."""
    return bool(get_all_device_type())


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether the current device is an accelerator with bfloat16. XLA emulates it on NVIDIA's GPUs before Ampere."""
    return get_device() != "cpu" and (including_emulation or not 0 < get_device_capability()[0] < 8)


def get_cudnn_version() -> int | None:
    """As 90100 for cuDNN 9.1, or None without an NVIDIA GPU."""
    from paddlejax._engine.jax_compat import cudnn_version

    return cudnn_version() if "cuda" in _devices.by_backend() else None


def is_compiled_with_cuda() -> bool:
    """Whether JAX has a GPU. As in Paddle, AMD's count too.

    >>> place = paddle.set_device("gpu" if paddle.is_compiled_with_cuda() else "cpu")
    """
    return cuda.device_count() > 0


def is_compiled_with_rocm() -> bool:
    """Whether JAX has an AMD GPU."""
    return "rocm" in _devices.by_backend()


def is_compiled_with_custom_device(device_type: str) -> bool:
    """Whether JAX has a plug-in of this name, such as `tpu`."""
    return device_type in get_all_custom_device_type()


def is_compiled_with_distribute() -> bool:
    """True: JAX always has its collectives."""
    return True


def is_compiled_with_xpu() -> bool:
    """Whether JAX has a plug-in named `xpu`.

    >>> place = paddle.set_device("xpu" if paddle.is_compiled_with_xpu() else "cpu")
    """
    return is_compiled_with_custom_device("xpu")


def is_compiled_with_ipu() -> bool:
    """False: JAX has no backend for Graphcore IPUs."""
    return False


def is_compiled_with_cinn() -> bool:
    """False: the compiler here is XLA."""
    return False
