"""Exchanging tensors with other libraries. Memory on the host is shared; see `_eager/foreign.py`."""

from __future__ import annotations

import contextlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from paddlejax._core.errors import InvalidType
from paddlejax._eager import foreign, views
from paddlejax._eager.tensor import Tensor
from paddlejax._engine import devices
from paddlejax._engine.jax_compat import paddle_semantics
from paddlejax.device._moving import moved

__all__ = ["from_dlpack", "to_dlpack"]

_HOST = (1, 0)  # DLPack's device type and number.


class _Capsule:
    """A bare capsule of host memory, as the object that consumers now expect."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _HOST


def to_dlpack(x: Tensor) -> Any:
    """A DLPack capsule of host memory that `x` shares. For bfloat16 it has a copy."""
    if not isinstance(x, Tensor):
        raise InvalidType(f"to_dlpack takes a Tensor, got {type(x).__name__}")
    return _export(x)


def _export(
    self: Tensor, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
) -> Any:
    given = {"stream": stream, "max_version": max_version, "dl_device": dl_device}
    options = {name: value for name, value in given.items() if value is not None}
    if self._dtype.kind == "V":  # NumPy does not export bfloat16.
        if copy is False:
            raise BufferError(f"a Tensor of {self._dtype} is exported only as a copy")
        return jax.device_put(np.array(self._value().numpy()), devices.by_kind()["cpu"][0]).__dlpack__(**options)
    return (np.array(self._value().numpy(), order="C") if copy else foreign.lend(self)).__dlpack__(**options)


def from_dlpack(dlpack: Any, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor that shares a capsule of host memory or an array with `__dlpack__`, unless `copy` is True.

    If that is read-only, as a JAX array is, or is on an accelerator or in bfloat16, a write to the tensor is an error.
    """
    if not hasattr(dlpack, "__dlpack__") and type(dlpack).__name__ != "PyCapsule":
        raise InvalidType(f"from_dlpack takes a capsule or an array with __dlpack__, got {type(dlpack).__name__}")
    tensor = views.detach(dlpack) if isinstance(dlpack, Tensor) else _imported(dlpack)
    result = moved(tensor.clone() if copy else tensor, device)
    if copy is False and result is not tensor:
        raise BufferError(f"copy is False, but the array is not on {device}")
    return result


def _imported(source: Any) -> Tensor:
    if isinstance(source, np.ndarray):
        return foreign.borrow(source)
    is_capsule = not hasattr(source, "__dlpack__")
    if is_capsule or (source.__dlpack_device__() == _HOST and not isinstance(source, jax.Array)):
        # A producer refuses this kind of capsule for read-only memory, and NumPy refuses a dtype that it lacks.
        with contextlib.suppress(BufferError, RuntimeError):
            array = np.from_dlpack(_Capsule(source if is_capsule else source.__dlpack__()))
            return foreign.borrow(foreign.writable(array))
    return foreign.frozen(np.array(paddle_semantics(jnp.from_dlpack)(_Capsule(source) if is_capsule else source)))


Tensor.__dlpack__ = _export  # type: ignore[attr-defined]
Tensor.__dlpack_device__ = lambda self: _HOST  # type: ignore[attr-defined]
