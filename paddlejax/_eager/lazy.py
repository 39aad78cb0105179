"""What a Tensor holds: an immutable array that may not have been computed yet."""

from __future__ import annotations

from typing import Any, Protocol, Self

import jax
import numpy as np

from paddlejax._core.graph import Value
from paddlejax._core.subnormals import has_subnormals
from paddlejax._engine import devices, homes
from paddlejax._engine.arrays import Array, ArrayType, Cropped


class Source(Protocol):
    """The recording that a pending array belongs to."""

    finished: bool

    def run(self, with_dropped: bool = False) -> None: ...
    def error(self) -> Exception: ...


class LazyArray:
    """An immutable value: an array on the host or the device, or a result that is pending or has failed."""

    __slots__ = (
        "__weakref__",
        "data",
        "home",
        "is_number",
        "is_weight",
        "owned",
        "recording",
        "slot",
        "subnormal",
        "type",
        "was_sent",
    )
    recording: Source
    slot: int
    name: str | None = None
    value: Value  # Only while a graph is built; see `symbols.py`.

    def __init__(self, data: Any, type: ArrayType, is_number: bool = False, subnormal: bool | None = False) -> None:
        self.data, self.type = data, type
        self.is_number = is_number  # It came from a Python number. Those travel to the device together.
        self.subnormal = subnormal  # Whether it holds subnormal floats that must be kept. None: look when it matters.
        self.owned = False  # Nothing else refers to the device buffer, so it may be reused once this has gone.
        self.is_weight = self.was_sent = False
        self.home = homes.sole  # None for one that goes wherever it is needed; see `placement.py`.

    @classmethod
    def of(cls, array: Array, subnormal: bool | None = False) -> Self:
        """A lazy array that takes over `array`, which nobody may change from now on."""
        return cls(array, (array.shape, array.dtype), False, subnormal)

    def sizes(self) -> Any:
        """The shape as users see it."""
        return self.type[0]

    def compute(self) -> None:
        """Give it its value, or raise the error that left it without one."""
        while self.data is None and not self.recording.finished:
            self.recording.run()
        if self.data is None:
            self.recording.run()  # It reports the failure, if it has not yet.
            raise self.recording.error()

    def raise_if_failed(self) -> None:
        if self.data is None and type(self) is LazyArray and self.recording.finished:
            self.compute()

    def array(self) -> Array:
        """The value where it is, as a NumPy or a JAX array. It must not be changed."""
        self.compute()
        self.owned = False
        if type(self.data) is Cropped:
            self.data = np.asarray(self.data)
        return self.data

    def numpy(self) -> np.ndarray:
        """The value on the host. It must not be changed."""
        return self.data if type(self.data) is np.ndarray else devices.to_host(self.array())

    def move(self, array: Array) -> None:
        """Keep the same elements elsewhere."""
        self.owned, self.data = False, array

    def as_weight(self) -> Self:
        """Mark it as a model's or an optimizer's state, which outlives the step and is no batch.

        Dead channels and decayed moments have subnormal floats, which must not keep their ops from being compiled.
        """
        self.is_weight, self.subnormal = True, False
        return self

    def needs_host(self) -> bool:
        """Whether compiled code would lose some of its elements."""
        if self.subnormal is None:
            self.subnormal = type(self.data) is np.ndarray and self._is_flushed() and has_subnormals(self.data)
        return self.subnormal and self._is_flushed()

    def _is_flushed(self) -> bool:
        return devices.flushes_subnormals(devices.at(self.home))


class Batch(LazyArray):
    """A host array that may have been sent ahead of the step that reads it. All other readers have it on the host."""

    sent_ahead: jax.Array | None = None
