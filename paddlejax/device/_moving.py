"""Where a tensor lies, and moving it."""

from __future__ import annotations

import sys
import traceback
from typing import Any

from paddlejax._core import settings
from paddlejax._eager import placement
from paddlejax._eager.dispatch import call
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.modes import modes
from paddlejax._eager.tensor import Tensor
from paddlejax._engine import devices, homes
from paddlejax.device._place import Place, as_place, current_place, device_of, place_at, place_of


def whereabouts(x: Tensor) -> Place:
    """The device that has the tensor's elements, or that will once they are needed."""
    lazy = x._lazy
    if settings.is_kept_to_the_host():
        return current_place()
    if (device := devices.holder(lazy.data)) is not None:
        return place_of(device)
    return place_at(*lazy.home.location) if lazy.home and not homes.sole else current_place()


def home_for(spelling: Any) -> homes.Home:
    """That of the tensors that the user sends to a place."""
    place = as_place(spelling)
    is_host = (place.is_cpu_place() and not settings.device()) or place.is_cuda_pinned_place()
    return devices.home_at(homes.CPU if is_host else devices.locate(device_of(place)), is_named=True)


def made(x: Tensor, like: object = None) -> Tensor:
    """A tensor that the user asked for, which belongs on the current device or with the one that it is `like`."""
    if not (homes.sole or settings.is_kept_to_the_host()):
        x._lazy.home = like._lazy.home if isinstance(like, Tensor) else x._lazy.home or devices.current_home()
    return x


def created(x: Tensor, like: object = None) -> Tensor:
    """`made`, unless one of our own functions wanted it, as an LSTM does its zeros. Those go where they are needed."""
    if homes.sole or like is not None:
        return made(x, like)
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe(1)))
    caller = next((name for name in callers if not name.startswith("paddlejax.tensor.")), "")
    return x if caller.startswith("paddlejax.") else made(x)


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


def copy_into(x: Tensor, source: Tensor) -> None:
    """Give `x` the elements of `source`, and leave it where it is."""
    lazy, home = source._value(), None if homes.sole else x._lazy.home
    if home and lazy.home and lazy.home.location != home.location and _can_move(lazy):
        lazy = _copy_at(lazy, home)
    x._store(lazy)


def _moved_to(x: Tensor, spelling: Any) -> LazyArray | None:
    if spelling is None or settings.is_kept_to_the_host():  # A data loader's worker may touch no device.
        return None
    home = home_for(spelling)
    if not _can_move(x._lazy):
        return None
    if whereabouts(x) == place_at(*home.location):
        x._lazy.home = x._lazy.home or home
        return None
    return _copy_at(x._value(), home)


def _can_move(lazy: LazyArray) -> bool:
    """A graph or a trace runs on one device as a whole."""
    return not (modes.builder or modes.capture) and (lazy.data is not None or type(lazy) is LazyArray)


def _copy_at(lazy: LazyArray, home: homes.Home) -> LazyArray:
    return placement.settled([LazyArray.of(placement.sent(lazy.array(), home), lazy.subnormal)], home)[0]
