"""Linear layers."""

from __future__ import annotations

from typing import Any

from paddlejax.eager.dtypes import get_default_dtype
from paddlejax.eager.tensor import Tensor
from paddlejax.nn import functional as F
from paddlejax.nn.layer.layers import Layer

__all__ = ["Linear"]


class Linear(Layer):
    """`x @ weight + bias`, where `weight` is [in, out]."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        self._weight_attr, self._bias_attr, self.name = weight_attr, bias_attr, name
        self.weight = self.create_parameter([in_features, out_features], weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        inputs, outputs = self.weight.shape
        return self._describe(in_features=inputs, out_features=outputs, dtype=self._dtype, name=self.name)
