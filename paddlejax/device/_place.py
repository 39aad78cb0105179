"""Paddle's names for where a tensor lives. Tensors live on JAX's default device."""

from __future__ import annotations

import re
from typing import Any

from paddlejax.core.errors import InvalidArgument, Unimplemented
from paddlejax.device import _jax
from paddlejax.engine.jax_compat import default_device


class Place:
    """A device, such as `Place(cpu)` or `Place(gpu:0)`."""

    def __init__(self, platform: str = "cpu", index: int = 0) -> None:
        self._platform, self._index = platform, index

    def __repr__(self) -> str:
        return f"Place({self._platform}{'' if self._platform in ('cpu', 'gpu_pinned') else f':{self._index}'})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    _equals = __eq__

    def is_cpu_place(self) -> bool:
        """Whether it is the host."""
        return self._platform == "cpu"

    def is_gpu_place(self) -> bool:
        """Whether it is a GPU."""
        return self._platform == "gpu"

    def is_cuda_pinned_place(self) -> bool:
        """Whether it is page-locked host memory."""
        return self._platform == "gpu_pinned"

    def is_xpu_place(self) -> bool:
        """Whether it is a Kunlun XPU."""
        return self._platform == "xpu"

    def is_custom_place(self) -> bool:
        """Whether it is another accelerator, such as a TPU."""
        return self._platform not in ("cpu", "gpu", "gpu_pinned", "xpu")

    def get_device_id(self) -> int:
        """Its number among the devices of its kind."""
        return self._index

    gpu_device_id = get_device_id


class CPUPlace(Place):
    """The host."""

    def __init__(self) -> None:
        super().__init__("cpu")


class CUDAPlace(Place):
    """A GPU."""

    def __init__(self, id: int = 0) -> None:
        super().__init__("gpu", id)


class CUDAPinnedPlace(Place):
    """Page-locked host memory. No tensor can be put there."""

    def __init__(self) -> None:
        super().__init__("gpu_pinned")


def as_place(spelling: Any) -> Place:
    """The place for a Place, or a name such as `cpu`, `gpu:1` or `cuda`."""
    if isinstance(spelling, Place):
        return spelling
    if not (found := re.fullmatch(r"(cpu|gpu|cuda|tpu|xpu|npu|gpu_pinned)(?::(\d+))?", str(spelling).lower())):
        raise InvalidArgument(f"a device is a Place or a name such as 'cpu' or 'gpu:0', got {spelling!r}")
    index = int(found[2] or 0)
    return (
        CPUPlace() if found[1] == "cpu" else CUDAPlace(index) if found[1] in ("gpu", "cuda") else Place(found[1], index)
    )


def current_place() -> Place:
    return as_place(_jax.name_of(default_device()))


def require_current(spelling: Any) -> Place:
    """The place, if it is JAX's default device."""
    if (place := as_place(spelling)) != current_place():
        if not place.is_cpu_place() and place._index >= len(_jax.devices(place._platform)):
            raise InvalidArgument(f"there is no {place}: tensors live on {current_place()}")
        raise Unimplemented(
            f"tensors live on JAX's default device, {current_place()}, and cannot move to {place}; "
            "choose the device with JAX_PLATFORMS or CUDA_VISIBLE_DEVICES"
        )
    return place


def set_device(device: Any) -> Place:
    """Confirm the device that tensors live on. Only JAX's default one is accepted."""
    return require_current(device)
