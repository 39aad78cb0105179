"""A place in a model at which an activation is to be quantised."""

from __future__ import annotations

from typing import Protocol

from paddlejax._eager.tensor import Tensor
from paddlejax.nn.layer.layers import Layer

__all__ = ["QuanterStub", "Stub"]


class _Factory(Protocol):
    def _instance(self, layer: Layer) -> Layer: ...


class LayerConfig(Protocol):
    """What a quantised layer is given: the factories of its quanters."""

    @property
    def activation(self) -> _Factory | None: ...
    @property
    def weight(self) -> _Factory | None: ...


class Stub(Layer):
    """Passes its input on, until `QAT` or `PTQ` gives it `observer`, or else the configured one."""

    def __init__(self, observer: _Factory | None = None) -> None:
        super().__init__()
        self._observer = observer

    def forward(self, input: Tensor) -> Tensor:
        return input


class QuanterStub(Layer):
    """What takes the place of a `Stub`."""

    def __init__(self, layer: Stub, q_config: LayerConfig) -> None:
        super().__init__()
        factory = layer._observer or q_config.activation
        self._observer = factory._instance(layer) if factory else None

    def forward(self, input: Tensor) -> Tensor:
        return input if self._observer is None else self._observer(input)
