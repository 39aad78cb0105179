"""Paddle's names for where a tensor lives."""

from __future__ import annotations

from typing import Any

from paddlejax._core import settings
from paddlejax._core.errors import InvalidArgument, Unavailable
from paddlejax._engine import devices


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

    gpu_device_id = xpu_device_id = custom_device_id = get_device_id

    def get_device_type(self) -> str:
        """Its kind, such as `gpu` or the name of a plug-in."""
        return self._platform

    custom_device_type = get_device_type


class CPUPlace(Place):
    """The host.

    >>> paddle.to_tensor([1.0], place=paddle.CPUPlace()).place
    Place(cpu)
    """

    def __init__(self) -> None:
        super().__init__("cpu")


class CUDAPlace(Place):
    """A GPU."""

    def __init__(self, id: int = 0) -> None:
        super().__init__("gpu", id)


class CUDAPinnedPlace(Place):
    """Page-locked host memory. JAX pins memory itself, so a tensor sent here goes to the host."""

    def __init__(self) -> None:
        super().__init__("gpu_pinned")


class CustomPlace(Place):
    """A device of a PJRT plug-in; `paddle.device.get_all_custom_device_type()` has their names."""

    def __init__(self, type: str, id: int = 0) -> None:
        super().__init__(type.lower(), id)


class TPUPlace(CustomPlace):
    """A TPU."""

    def __init__(self, id: int = 0) -> None:
        super().__init__("tpu", id)


class XPUPlace(Place):
    """A device of a PJRT plug-in named `xpu`."""

    def __init__(self, dev_id: int = 0) -> None:
        super().__init__("xpu", dev_id)


def as_place(spelling: Any) -> Place:
    """The place for a Place, a name such as `cpu` or `gpu:1`, or a number among the devices of the current kind."""
    if isinstance(spelling, Place):
        return spelling
    if isinstance(spelling, int):
        return place_at(current_place()._platform, spelling)
    kind, index = devices.parse(str(spelling))
    return place_at(kind, index or 0)


def place_at(kind: str, index: int) -> Place:
    if kind in ("cpu", "gpu_pinned"):
        return CPUPlace() if kind == "cpu" else CUDAPinnedPlace()
    known = {"gpu": CUDAPlace, "tpu": TPUPlace, "xpu": XPUPlace}.get(kind)
    return known(index) if known else CustomPlace(kind, index)


def place_of(device: Any) -> Place:
    """The place of one of JAX's devices."""
    return place_at(*devices.locate(device))


def current_place() -> Place:
    return CPUPlace() if settings.is_kept_to_the_host() else place_of(devices.current())


def device_of(spelling: Any) -> Any:
    """JAX's device for what `as_place` takes, or for None the current one."""
    if spelling is None:
        return devices.current()
    place = as_place(spelling)
    try:
        return devices.find(place._platform, place._index)
    except Unavailable as error:
        raise InvalidArgument(error.cause) from None
