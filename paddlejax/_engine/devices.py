"""JAX's devices under Paddle's names, the one that work runs on, and the status check of calls into them.

Asking starts JAX's backends, so nothing here asks at import.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import jax
import jax.extend
import numpy as np

from paddlejax._core import settings
from paddlejax._core.errors import External, InvalidArgument, Unavailable
from paddlejax._engine import arrays, homes
from paddlejax._engine.arrays import Array, ArrayType, Cropped

Result = TypeVar("Result")

_GPUS = "cuda", "rocm"
_ADVICE = {"gpu": "for an NVIDIA GPU, install paddlejax[cuda]", "tpu": "on a TPU host, install paddlejax[tpu]"}


class _Choice(threading.local):
    """The process's choice is on the class, and a thread's passing one on the instance."""

    device: jax.Device | None = None
    home = homes.find(homes.CPU, False)  # Until a device is chosen, `current_home` corrects its location.
    is_binding = False  # Ops run there wherever their inputs are.


_choice = _Choice()
gather_from_ranks: Callable[[jax.Array], np.ndarray] = arrays.download  # `_eager/meetings.py` registers itself.


def parse(name: str) -> tuple[str, int | None]:
    """The kind and the number in `cpu`, `gpu:1` or `cuda`."""
    if not (found := re.fullmatch(r"([a-z]\w*)(?::(\d+))?", name.strip().lower())):
        raise InvalidArgument(f"a device is a Place or a name such as 'cpu' or 'gpu:0', got {name!r}")
    return "gpu" if found[1] in _GPUS else found[1], int(found[2]) if found[2] else None


def forgo_preallocation() -> None:
    """Call it before JAX may start its backends, which would take three quarters of each GPU."""
    if "XLA_PYTHON_CLIENT_MEM_FRACTION" not in os.environ and "XLA_CLIENT_MEM_FRACTION" not in os.environ:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def by_backend() -> dict[str, list[jax.Device]]:
    """This process's devices, under JAX's names for their backends."""
    forgo_preallocation()
    return {name: client.local_devices() for name, client in jax.extend.backend.backends().items()}


def by_kind() -> dict[str, list[jax.Device]]:
    """This process's devices. A plug-in's kind is the name of its backend, whatever platform its devices report."""
    return {"gpu" if name in _GPUS else name.lower(): found for name, found in by_backend().items()}


@functools.lru_cache(1024)
def locate(device: jax.Device) -> tuple[str, int]:
    """A device's kind, and its number among this process's devices of that kind."""
    return next((kind, found.index(device)) for kind, found in by_kind().items() if device in found)


def platform(device: jax.Device) -> str:
    """What its code is compiled for, whatever its kind. The engine asks only here, so that tests can simulate a GPU."""
    return device.platform


def is_cpu(device: jax.Device | None) -> bool:
    return device is not None and platform(device) == "cpu"


def name_of(device: jax.Device) -> str:
    """`cpu`, `gpu:0` or `tpu:0`."""
    kind, index = locate(device)
    return "cpu" if kind == "cpu" else f"{kind}:{index}"


def is_custom(kind: str) -> bool:
    """Whether devices of this kind come from a plug-in, as TPUs do."""
    return kind not in ("cpu", "gpu")


def find(kind: str, index: int = 0) -> jax.Device:
    """The device that serves a request, which `PADDLEJAX_DEVICE` may redirect, or an error that says what there is."""
    asker = ""
    if not is_custom(kind) and (redirect := settings.device()):
        (kind, number), asker = parse(redirect), ", which PADDLEJAX_DEVICE names"
        index = index if number is None else number
    if 0 <= index < len(found := by_kind().get(kind, [])):
        return found[index]
    present = ", ".join(dict.fromkeys(name_of(device) for each in by_kind().values() for device in each))
    advice = "" if found else f"; {_ADVICE.get(kind, 'install its PJRT plug-in, and check JAX_PLATFORMS')}"
    raise Unavailable(f"there is no {kind}:{index}{asker}: JAX has {present}{advice}")


def current() -> jax.Device:
    """Where work runs: the device that was chosen, or else that of `PADDLEJAX_DEVICE`, or else JAX's default."""
    return _choice.device or _default(jax.config.jax_default_device)  # type: ignore[attr-defined]


@functools.cache
def _default(jax_default: jax.Device | str | None) -> jax.Device:
    forgo_preallocation()
    if settings.device():
        return find("cpu")
    return jax.local_devices(backend=jax_default)[0] if isinstance(jax_default, str | None) else jax_default


def flushes_subnormals(device: jax.Device | None = None) -> bool:
    """Whether compiled code on the device, by default the current one, takes them for zero."""
    return settings.engine() != "host" and locate(device or current())[0] != "gpu"


def lacks_float64(device: jax.Device | None = None) -> bool:
    """Whether the device does, by default the current one."""
    return settings.engine() != "host" and locate(device or current())[0] == "tpu"


def current_home() -> homes.Home:
    """That of the arrays that are made now."""
    if _Choice.device is None and homes.sole:
        _Choice.home.location = locate(_default(jax.config.jax_default_device))  # type: ignore[attr-defined]
    return _choice.home


def binding_home() -> homes.Home | None:
    """Where this thread's ops must run, if anywhere."""
    return _choice.home if _choice.is_binding else None


def home_at(location: homes.Location, is_named: bool = False) -> homes.Home:
    here = current_home()
    return here if location == here.location else homes.find(location, is_named)


def at(home: homes.Home | None) -> jax.Device | None:
    """Its device. None stands for the current one, and for the CPU if JAX was started without one."""
    if home is None or homes.sole or settings.is_kept_to_the_host():
        return None
    kind, index = home.location
    return found[index] if (found := by_kind().get(kind)) else None


def choose(device: jax.Device) -> None:
    """Make it the current device: of the process or, inside `chosen_for_thread`, of the thread."""
    owner = _choice if "device" in vars(_choice) else _Choice
    owner.home, owner.device = home_at(locate(device)), device


@contextlib.contextmanager
def chosen_for_thread(device: jax.Device, is_binding: bool) -> Iterator[None]:
    """Inside, it is this thread's current device."""
    own = vars(_choice)
    outer = own.copy()
    try:
        own.update(home=home_at(locate(device)), device=device, is_binding=is_binding)
        yield
    finally:
        own.clear()
        own.update(outer)


def holder(array: object) -> jax.Device | None:
    """The one device that has an array. None for a NumPy array or a sharded one."""
    array = array.buffer if isinstance(array, Cropped) else array
    found = array.devices() if isinstance(array, jax.Array) else ()
    return next(iter(found)) if len(found) == 1 else None


def checked(device: jax.Device | None, function: Callable[..., Result], /, *args: object) -> Result:
    """Call something that transfers to, compiles for, runs on or waits for `device`; None is the current one."""
    try:
        return function(*args)
    except jax.errors.JaxRuntimeError as error:
        if not is_custom(locate(device or current())[0]):
            raise
        raise External(f"CustomDevice error, the error code is : {int(error.error_code)}. {error}") from error


def to_host(array: object) -> np.ndarray:
    """The elements, which must not be changed. Work that failed after it was started raises here."""
    if type(array) is not np.ndarray and isinstance(array, jax.Array):
        is_here = array.is_fully_addressable or array.is_fully_replicated
        return checked(holder(array), arrays.download if is_here else gather_from_ranks, array)
    return np.asarray(array)


def to_device(array: Array, device: jax.Device) -> jax.Array:
    """An array on `device`, which may share memory with the given one. Call it inside `paddle_semantics`."""
    source = holder(array)
    if source is device and isinstance(array, jax.Array):
        return array
    require_dtypes(device, [(array.shape, array.dtype)])
    direct = isinstance(array, jax.Array) and source is not None and source.client is device.client
    return checked(device, jax.device_put, array if direct else to_host(array).view(), device)


def put(array: Array, place: jax.Device | jax.sharding.Sharding) -> jax.Array:
    """`jax.device_put`, which on a mesh of several processes would be a collective. Each takes its own part instead."""
    if isinstance(place, jax.sharding.Sharding) and not place.is_fully_addressable:
        return jax.make_array_from_callback(array.shape, place, to_host(array).__getitem__)
    return jax.device_put(array, place)


def wait(device: jax.Device) -> None:
    """Return once the device has finished all that was started on it."""
    checked(device, jax.block_until_ready, [each for each in device.client.live_arrays() if device in each.devices()])


def require_dtypes(device: jax.Device, types: Iterable[ArrayType]) -> None:
    """Refuse the shapes and dtypes that the device lacks. Python's numbers travel as 0-D float64, so those pass."""
    if locate(device)[0] == "tpu" and (wide := [dtype for shape, dtype in types if shape and dtype in arrays.DOUBLES]):
        raise Unavailable(f"a TPU has no {wide[0]}; cast to float32 or complex64, or use paddle.set_device('cpu')")
