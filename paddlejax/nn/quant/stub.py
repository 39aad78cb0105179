"""A place in a model at which an activation is to be quantised."""

from __future__ import annotations

from typing import Any

from paddlejax._eager.tensor import Tensor
from paddlejax.nn.layer.layers import Layer


class Stub(Layer):
    """Passes its input on, until `QAT` or `PTQ` gives it `observer`, or else the configured one."""

    def __init__(self, observer: Any = None) -> None:
        super().__init__()
        self._factory, self._observer = observer, None

    def forward(self, input: Tensor) -> Tensor:
        return input if self._observer is None else self._observer(input)
