"""The handles through which arrays enter and leave a predictor."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from paddlejax._core.errors import InvalidArgument, InvalidType, PreconditionNotMet, Unimplemented
from paddlejax._core.memory import aligned_copy
from paddlejax._eager import tensor as eager
from paddlejax._eager.graph_mode import building
from paddlejax._engine.devices import to_host
from paddlejax.inference._enums import DataType
from paddlejax.inference._hooks import as_tensor
from paddlejax.inference._loaded import LoDArray, TensorSpec
from paddlejax.tensor._dense import DenseTensor


def elements(given: object) -> Any:
    """What a Tensor or a DenseTensor holds now, on its device. Anything else is left as it is."""
    if isinstance(given, DenseTensor):
        return LoDArray(elements(given._held()), given.lod()) if given.lod() else elements(given._held())
    if isinstance(given, eager.Tensor):
        with building(None):
            return given._value().array()
    return given


class Tensor:
    """One input or output of a predictor. It stays valid across runs, and always shows the latest value."""

    def __init__(self, spec: TensorSpec, is_input: bool) -> None:
        self._spec, self._is_input = spec, is_input
        self._array: Any = None
        self._shared: eager.Tensor | DenseTensor | None = None
        self._lod: list[list[int]] = []
        self._reshaped: tuple[int, ...] | None = None

    def __repr__(self) -> str:
        return f"<{'input' if self._is_input else 'output'} handle {self._spec.name!r} of shape {self.shape()}>"

    def reshape(self, shape: Sequence[int], /) -> None:
        """Set an input's shape. This is optional, since `copy_from_cpu` takes the shape of its array."""
        self._require_input("reshape")
        self._reshaped = tuple(map(operator.index, shape))

    def copy_from_cpu(self, data: np.ndarray) -> None:
        """Set an input to a copy of a NumPy array. `Predictor.run` checks its dtype and shape."""
        self._require_input("copy_from_cpu")
        if not isinstance(data, np.ndarray) or data.dtype.kind in "OSUmM":
            got = f"dtype {data.dtype}" if isinstance(data, np.ndarray) else type(data).__name__
            raise InvalidType(f"input {self._spec.name!r} takes a NumPy array of numbers, got {got}")
        self._array, self._reshaped, self._shared = aligned_copy(data), None, None

    def share_external_data(self, data: eager.Tensor | DenseTensor) -> None:
        """Have each run read an input from this tensor, as it is then, or write an output into it."""
        if not isinstance(data, eager.Tensor | DenseTensor):
            got = type(data).__name__
            raise InvalidType(f"share_external_data takes a Tensor or a DenseTensor, got {got}; use copy_from_cpu")
        self._shared, self._reshaped = data, None
        self._array = self._shared_array()

    def copy_to_cpu(self) -> np.ndarray:
        """The value, as a new array that later runs leave alone."""
        return np.array(jax.tree.map(to_host, self._value()), order="C")

    def shape(self) -> list[int]:
        """The shape of the value; before there is one, the declared shape, where -1 is any size."""
        if self._reshaped is not None:
            return list(self._reshaped)
        return list(self._spec.shape or () if self._array is None else self._array.shape)

    def type(self) -> DataType:
        """The element type of the value; before there is one, the declared type."""
        declared = self._spec.dtype if self._array is None else None
        dtype = self._value().dtype if declared is None else declared
        if dtype.name.upper() not in DataType.__members__:
            raise Unimplemented(f"{self._spec.name!r} has dtype {dtype}, for which there is no DataType")
        return DataType[dtype.name.upper()]

    def lod(self) -> list[list[int]]:
        """The offsets of the value's sequences, by level."""
        return [list(level) for level in self._lod]

    def set_lod(self, lod: Sequence[Sequence[int]], /) -> None:
        """Say where an input's sequences start: `[[0, 2, 5]]` for lengths 2 and 3. It holds until it is set again."""
        self._require_input("set_lod")
        try:
            self._lod = [list(map(operator.index, level)) for level in lod]
        except TypeError:
            raise InvalidType(f"the LoD of {self._spec.name!r} must be lists of integer offsets, got {lod!r}") from None

    def _shared_array(self) -> Any:
        return elements(self._shared._held() if isinstance(self._shared, DenseTensor) else self._shared)

    def _set_result(self, array: Any, lod: list[list[int]]) -> None:
        self._array, self._lod = array, lod
        if isinstance(self._shared, DenseTensor):
            self._shared.set(as_tensor(array, self._spec.name))
        elif self._shared is not None:
            with building(None):
                self._shared._store(as_tensor(array, self._spec.name)._value())

    def _require_input(self, method: str) -> None:
        if not self._is_input:
            raise PreconditionNotMet(f"{method} is for inputs, and {self._spec.name!r} is an output")

    def _value(self) -> Any:
        array = self._shared_array() if self._is_input and self._shared is not None else self._array
        if array is None:
            remedy = "copy_from_cpu on its handle" if self._is_input else "run"
            raise PreconditionNotMet(f"{self._spec.name!r} has no value; call {remedy} first")
        if self._reshaped is None:
            return array
        if min(self._reshaped, default=0) < 0 or np.prod(self._reshaped) != array.size:
            raise InvalidArgument(
                f"input {self._spec.name!r} was reshaped to {list(self._reshaped)}, but holds an array of shape "
                f"{list(array.shape)}; call copy_from_cpu after reshape"
            )
        return array.reshape(self._reshaped)

    def _fed(self) -> Any:
        return LoDArray(self._value(), self._lod) if self._lod else self._value()
