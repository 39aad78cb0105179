"""Quanters for training."""

from __future__ import annotations

from typing import Any

from paddlejax._eager.tensor import Tensor
from paddlejax.nn.quant.quant_layers import FakeQuantMovingAverageAbsMax
from paddlejax.quantization._base import BaseQuanter
from paddlejax.quantization.factory import factory_of

__all__ = ["FakeQuanterWithAbsMaxObserver"]


class FakeQuanterWithAbsMaxObserverLayer(FakeQuantMovingAverageAbsMax, BaseQuanter):
    """Rounds to levels whose highest is a moving average of the largest magnitude."""

    def __init__(
        self, layer: Any, moving_rate: float = 0.9, bit_length: int = 8, dtype: Any = "float32", name: Any = None
    ) -> None:
        super().__init__(name, moving_rate, bit_length, dtype)

    def scales(self) -> Tensor:
        """The average so far."""
        return self._scale


FakeQuanterWithAbsMaxObserver = factory_of("FakeQuanterWithAbsMaxObserver", FakeQuanterWithAbsMaxObserverLayer)
