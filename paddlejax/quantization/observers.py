"""Observers for quantisation after training."""

from __future__ import annotations

from typing import Any

from paddlejax import tensor as T
from paddlejax._eager.tensor import Tensor
from paddlejax.quantization._base import BaseObserver
from paddlejax.quantization.factory import factory_of

__all__ = ["AbsmaxObserver", "GroupWiseWeightObserver"]


class AbsmaxObserverLayer(BaseObserver):
    """Keeps the largest magnitude seen."""

    def __init__(self, layer: Any, quant_bits: int = 8) -> None:
        super().__init__()
        self._quant_bits, self._largest = quant_bits, T.full([], 1e-7, "float32")

    def forward(self, input: Tensor) -> Tensor:
        self._largest = T.maximum(self._largest, self._measure(input.detach().abs().astype("float32")))
        return input

    def _measure(self, magnitudes: Tensor) -> Tensor:
        return magnitudes.max()

    def scales(self) -> Tensor:
        """The largest magnitude so far."""
        return self._largest


class GroupWiseWeightObserverLayer(AbsmaxObserverLayer):
    """Keeps, for each column of a matrix, the largest magnitude in each group of `group_size` rows."""

    def __init__(self, layer: Any, quant_bits: int = 8, group_size: int = 128) -> None:
        super().__init__(layer, quant_bits)
        self.group_size = group_size

    def _measure(self, magnitudes: Tensor) -> Tensor:
        return magnitudes.unflatten(0, [-1, self.group_size]).max(1)


AbsmaxObserver = factory_of("AbsmaxObserver", AbsmaxObserverLayer)
GroupWiseWeightObserver = factory_of("GroupWiseWeightObserver", GroupWiseWeightObserverLayer)
