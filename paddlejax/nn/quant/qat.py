"""The layers that `paddle.quantization.QAT` and `PTQ` put in place of those with weights."""

from __future__ import annotations

from paddlejax._eager.tensor import Tensor
from paddlejax.nn.layer.layers import Layer
from paddlejax.nn.quant.format import ConvertibleQuantedLayer
from paddlejax.nn.quant.quant_layers import WithOtherWeight
from paddlejax.nn.quant.stub import LayerConfig

__all__ = ["QuantedConv2D", "QuantedLinear"]


class _Quanted(WithOtherWeight, ConvertibleQuantedLayer):
    def __init__(self, layer: Layer, q_config: LayerConfig) -> None:
        super().__init__(layer)
        self.weight_quanter = q_config.weight._instance(layer) if q_config.weight else None
        self.activation_quanter = q_config.activation._instance(layer) if q_config.activation else None

    def forward(self, input: Tensor) -> Tensor:
        x = input if self.activation_quanter is None else self.activation_quanter(input)
        return self._call_with(self.weight if self.weight_quanter is None else self.weight_quanter(self.weight), x)

    def weights_to_quanters(self) -> list[tuple[str, str]]:
        """The weight and its quanter."""
        return [("weight", "weight_quanter")]

    def activation_quanters(self) -> list[str]:
        """The input's quanter."""
        return ["activation_quanter"]


class QuantedLinear(_Quanted):
    """A linear layer, with quanters for its input and its weight."""


class QuantedConv2D(_Quanted):
    """A convolution, with quanters for its input and its weight."""
