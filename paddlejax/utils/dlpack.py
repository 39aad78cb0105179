"""Exchanging tensors with other libraries. Both directions copy, since a tensor's value is never written in place."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from paddlejax.core.errors import InvalidType
from paddlejax.device._moving import move
from paddlejax.eager.tensor import Tensor, from_array
from paddlejax.engine.jax_compat import paddle_semantics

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
    """A DLPack capsule with a copy of `x` on the host."""
    if not isinstance(x, Tensor):
        raise InvalidType(f"to_dlpack takes a Tensor, got {type(x).__name__}")
    return _export(x)


def _export(
    self: Tensor, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
) -> Any:
    given = {"stream": stream, "max_version": max_version, "dl_device": dl_device}
    options = {name: value for name, value in given.items() if value is not None}
    if copy is False:
        raise BufferError("a Tensor is exported only as a copy")
    array = np.array(self._value().numpy(), order="C")
    if array.dtype.kind == "V":  # NumPy does not export bfloat16.
        return jax.device_put(array, jax.devices("cpu")[0]).__dlpack__(**options)
    return array.__dlpack__(**options)


def from_dlpack(dlpack: Any, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor with a copy of an array that has `__dlpack__`, or of a capsule of host memory."""
    if copy is False:
        raise BufferError("a Tensor is imported only as a copy")
    if not hasattr(dlpack, "__dlpack__"):
        if type(dlpack).__name__ != "PyCapsule":
            raise InvalidType(f"from_dlpack takes a capsule or an array with __dlpack__, got {type(dlpack).__name__}")
        dlpack = _Capsule(dlpack)
    if isinstance(dlpack, np.ndarray):
        return move(from_array(dlpack.copy()), device)
    return move(from_array(np.array(paddle_semantics(jnp.from_dlpack)(dlpack))), device)


Tensor.__dlpack__ = _export  # type: ignore[attr-defined]
Tensor.__dlpack_device__ = lambda self: _HOST  # type: ignore[attr-defined]
