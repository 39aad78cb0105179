"""Where a tensor lies, and moving it."""

from __future__ import annotations

from typing import Any

from paddlejax._core import settings
from paddlejax._eager.dispatch import call
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.modes import modes
from paddlejax._eager.tensor import Tensor
from paddlejax._engine import devices
from paddlejax._engine.jax_compat import paddle_semantics
from paddlejax.device._place import CPUPlace, Place, as_place, current_place, device_of, place_of


class _OnHost(LazyArray):
    """A value that was sent to the host. Any other NumPy array there is only on its way to the current device."""

    __slots__ = ()


def whereabouts(x: Tensor) -> Place:
    """The device that has the tensor's elements, or that will once they are needed."""
    if (device := devices.holder(x._lazy.data)) is not None:
        return place_of(device)
    return CPUPlace() if type(x._lazy) is _OnHost else current_place()


def moved(x: Tensor, place: Any) -> Tensor:
    """`x` if it is there already, or else a copy that gradients pass through."""
    if (lazy := _moved_to(x, place)) is None:
        return x
    result: Tensor = call("assign", x)
    result._lazy = lazy
    return result


def move(x: Tensor, place: Any) -> Tensor:
    """Move `x` itself, with its gradient."""
    for each in [x] if x._grad is None else [x, x._grad]:
        if (lazy := _moved_to(each, place)) is not None:
            each._store(lazy)
    return x


def _moved_to(x: Tensor, spelling: Any) -> LazyArray | None:
    if spelling is None:
        return None
    place = as_place(spelling)
    device = None if place.is_cpu_place() or place.is_cuda_pinned_place() else device_of(place)
    # A graph or a trace runs on one device as a whole, and a data loader's worker may touch none.
    if modes.builder or modes.capture or type(x._lazy) not in (LazyArray, _OnHost) or settings.is_kept_to_the_host():
        return None
    if whereabouts(x) == (CPUPlace() if device is None else place_of(device)):
        return None
    if device is None:
        return _OnHost.of(x._value().numpy())
    return LazyArray.of(paddle_semantics(devices.to_device)(x._value().array(), device))
