"""An op runs where its inputs are, and its results belong there. None of this is asked while there is a `homes.sole`.

Numbers, and the constants that functions and optimizers make for themselves, have no home. They have no say, and an op
on them alone joins whatever is being recorded.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence

import jax

from paddlejax._core import settings
from paddlejax._eager.lazy import LazyArray
from paddlejax._engine import devices, homes
from paddlejax._engine.arrays import Array
from paddlejax._engine.homes import Home
from paddlejax._engine.jax_compat import paddle_semantics

_copies: weakref.WeakKeyDictionary[LazyArray, LazyArray] = weakref.WeakKeyDictionary()
_to_device = paddle_semantics(devices.to_device)


def home_of_op(inputs: Sequence[LazyArray]) -> Home | None:
    """As in Paddle, an accelerator wins over the CPU. Of several, one that the user named does, or else the current."""
    if binding := devices.binding_home():
        return binding
    found = dict.fromkeys([lazy.home for lazy in inputs if lazy.home and not lazy.is_number])
    if len(found) < 2:
        return next(iter(found), None)
    here = devices.current_home()
    return max(found, key=lambda home: (home.location != homes.CPU, home.is_named, home is here))


def _device_of(home: Home | None) -> jax.Device | None:
    """None if only the host can serve."""
    if settings.engine() == "host":
        return None
    return devices.current() if homes.sole or home is None else devices.at(home)


def runs_on_gpu(inputs: Sequence[LazyArray]) -> bool:
    device = _device_of(homes.sole or home_of_op(inputs))
    return device is not None and devices.platform(device) == "gpu"


def lacks_float64(inputs: Sequence[LazyArray]) -> bool:
    """Whether the device does on which an op on these would run."""
    device = _device_of(homes.sole or home_of_op(inputs))
    return device is not None and devices.lacks_float64(device)


def runs_on_current_device(inputs: Sequence[LazyArray]) -> bool:
    return bool(homes.sole) or not (home := home_of_op(inputs)) or home.location == devices.current_home().location


def settled(results: list[LazyArray], home: Home | None) -> list[LazyArray]:
    """New arrays, which belong at `home` from now on."""
    for lazy in results:
        lazy.home = home
    return results


def sent(array: Array, home: Home) -> Array:
    """The same elements at `home`."""
    if home.location == homes.CPU:
        return devices.to_host(array)
    return _to_device(array, devices.at(home) or devices.current())


def sent_ahead(lazy: LazyArray) -> jax.Array | None:
    """A copy that is on its way to the array's home, if that is an accelerator."""
    device = _device_of(lazy.home)
    return None if device is None or devices.platform(device) == "cpu" else _to_device(lazy.data, device)


def gather(leaves: list[LazyArray], home: Home) -> jax.Device | None:
    """Put copies in the place of the leaves that belong elsewhere, and give the device to run on, if JAX has it.

    A copy is kept for the next step, unless the user moved its original away, which is done to save memory.
    """
    for index, lazy in enumerate(leaves):
        if lazy.home and lazy.home.location != home.location and not lazy.is_number:
            copy = _copies.get(lazy)
            if copy is None or copy.home is not home:
                copy = LazyArray.of(sent(lazy.data, home) if devices.holder(lazy.data) else lazy.data)
                copy.home, lazy.owned = home, False  # The two may share memory.
            if not lazy.home.is_named:
                _copies[lazy], copy.is_weight = copy, lazy.is_weight
            leaves[index] = copy
    return devices.at(home)


def send_home(results: Iterable[LazyArray], ran_at: Home | None) -> None:
    """Move those that were given their home only after they were recorded."""
    location = (ran_at or devices.current_home()).location
    for lazy in results:
        if lazy.home and lazy.home.location != location and devices.holder(lazy.data):
            lazy.move(sent(lazy.data, lazy.home))
