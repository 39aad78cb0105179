"""Paddle's DenseTensor: a holder of elements, in a Scope or behind a Tensor."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from paddlejax._core.errors import PreconditionNotMet
from paddlejax._eager.graph_mode import building
from paddlejax._eager.tensor import Tensor, wrap
from paddlejax.device._place import Place, current_place
from paddlejax.tensor._operands import new_tensor


class DenseTensor:
    """Elements, which stay on the device, and perhaps the offsets of the sequences in them. `np.array` reads it."""

    def __init__(self, tensor: Tensor | None = None, lod: Sequence[Sequence[int]] = ()) -> None:
        self._tensor, self._lod = tensor, [list(level) for level in lod]

    def __repr__(self) -> str:
        return f"DenseTensor({np.asarray(self)!r}, lod={self._lod})" if self._tensor is not None else "DenseTensor()"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        with building(None):
            return np.asarray(self._held().numpy(), dtype)

    def _held(self) -> Tensor:
        if self._tensor is None:
            raise PreconditionNotMet("this tensor is not initialised")
        return self._tensor

    def set(self, array: Any, place: Any = None, zero_copy: bool = False) -> None:
        """Hold a copy of `array`, on the default device. `place` and `zero_copy` are hints, and do nothing."""
        with building(None):
            self._tensor = wrap(array._held()._value()) if isinstance(array, DenseTensor) else new_tensor(array)

    def shape(self) -> list[int]:
        """The size of each axis."""
        return [] if self._tensor is None else list(self._tensor._shape)

    def lod(self) -> list[list[int]]:
        """The sequences' offsets, by level."""
        return self._lod

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        """Mark the rows as sequences with these offsets."""
        self._lod = [list(map(int, level)) for level in lod]

    def recursive_sequence_lengths(self) -> list[list[int]]:
        """The sequences' lengths, by level."""
        return [np.diff(level).tolist() for level in self._lod]

    def set_recursive_sequence_lengths(self, lengths: Sequence[Sequence[int]]) -> None:
        """Mark the rows as sequences of these lengths."""
        self.set_lod([[0, *itertools.accumulate(level)] for level in lengths])

    def _is_initialized(self) -> bool:
        return self._tensor is not None

    def _dtype(self) -> Any:
        return self._held().dtype

    def _place(self) -> Place:
        return current_place()

    _get_dims = shape


class StorageOf(DenseTensor):
    """What a dygraph tensor's `get_tensor` returns. Writes go to that tensor."""

    def set(self, array: Any, place: Any = None, zero_copy: bool = False) -> None:
        """Give the tensor a copy of `array`, of any shape. `place` and `zero_copy` are hints, and do nothing."""
        self._held()._store((array._held() if isinstance(array, DenseTensor) else new_tensor(array))._value())

    def _share_data_with(self, other: DenseTensor) -> None:
        other._held()._share_underline_tensor_to(self._held())

    def _is_initialized(self) -> bool:
        return bool(self._held()._is_initialized())

    def _clear(self) -> None:
        self._held()._clear_data()
