"""Paddle's `paddle.device`: questions about the hardware, answered from JAX's devices."""

from __future__ import annotations

import jax

from paddlejax.device import _jax, cuda
from paddlejax.device._place import set_device
from paddlejax.engine.jax_compat import default_device

__all__ = [
    "cuda",
    "get_available_device",
    "get_device",
    "is_compiled_with_cinn",
    "is_compiled_with_cuda",
    "is_compiled_with_custom_device",
    "is_compiled_with_ipu",
    "is_compiled_with_rocm",
    "is_compiled_with_xpu",
    "set_device",
]


def get_device() -> str:
    """JAX's default device, as `cpu`, `gpu:0` or `tpu:0`."""
    return _jax.name_of(default_device())


def get_available_device() -> list[str]:
    """The accelerators that this process can use."""
    return [_jax.name_of(device) for device in jax.local_devices() if device.platform != "cpu"]


def is_compiled_with_cuda() -> bool:
    """Whether JAX has a GPU. As in Paddle, AMD's count too."""
    return cuda.device_count() > 0


def is_compiled_with_rocm() -> bool:
    """Whether JAX has an AMD GPU."""
    return bool(_jax.devices("rocm"))


def is_compiled_with_custom_device(device_type: str) -> bool:
    """Whether JAX has a device of this type, such as `tpu`, that is neither a CPU nor a GPU."""
    return device_type not in ("cpu", "gpu") and default_device().platform == device_type


def is_compiled_with_xpu() -> bool:
    """False: JAX has no backend for Kunlun XPUs."""
    return False


def is_compiled_with_ipu() -> bool:
    """False: JAX has no backend for Graphcore IPUs."""
    return False


def is_compiled_with_cinn() -> bool:
    """False: the compiler here is XLA."""
    return False
