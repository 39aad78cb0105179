"""Puts quanters into a model, and later turns them into the ops of an exported one."""

from __future__ import annotations

import copy
from typing import Any

from paddlejax import nn
from paddlejax._eager.tensor import Tensor
from paddlejax.nn.quant import Stub
from paddlejax.nn.quant.format import LinearQuanterDequanter
from paddlejax.nn.quant.quant_layers import WithOtherWeight
from paddlejax.quantization._base import BaseQuanter
from paddlejax.quantization.config import QuantConfig, SingleLayerConfig


class Quanted(WithOtherWeight):
    """A linear layer or a convolution, with quanters for its input and its weight."""

    def __init__(self, layer: nn.Layer, config: SingleLayerConfig) -> None:
        super().__init__(layer)
        self.weight_quanter = config.weight and config.weight._instance(layer)
        self.activation_quanter = config.activation and config.activation._instance(layer)

    def forward(self, input: Tensor) -> Tensor:
        x = input if self.activation_quanter is None else self.activation_quanter(input)
        return self._call_with(self.weight if self.weight_quanter is None else self.weight_quanter(self.weight), x)


class ObserveWrapper(nn.Layer):
    """Any other layer, with a quanter for its input."""

    def __init__(self, observer: nn.Layer, observed: nn.Layer) -> None:
        super().__init__()
        self._observer, self._observed = observer, observed

    def forward(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        return self._observed(self._observer(x), *args, **kwargs)


class QAT:
    """Quantisation-aware training."""

    _TRAINING = True

    def __init__(self, config: QuantConfig) -> None:
        self._config = copy.copy(config)

    def quantize(self, model: nn.Layer, inplace: bool = False) -> nn.Layer:
        """The model with quanters in it."""
        if inplace and model.training != self._TRAINING:
            raise AssertionError(f"{type(self).__name__} needs a model in {'train' if self._TRAINING else 'eval'} mode")
        self._insert(model := model if inplace else copy.deepcopy(model), self._config.global_config)
        return model.train(self._TRAINING)

    def _insert(self, parent: nn.Layer, inherited: SingleLayerConfig | None) -> None:
        mappings = {nn.Linear: Quanted, nn.Conv2D: Quanted, **self._config.qat_layer_mappings}
        observed = (nn.ReLU, nn.AvgPool2D, *self._config.customized_leaves)
        inherited = self._config._for(parent, inherited)
        for name, layer in list(parent.named_children()):
            config = self._config._for(layer, inherited)
            if isinstance(layer, Stub) and (chosen := layer._factory or (config and config.activation)):
                layer._observer = chosen._instance(layer)
            elif config and type(layer) in mappings:
                parent._sub_layers[name] = mappings[type(layer)](layer, config)
            elif config and config.activation and isinstance(layer, observed):
                parent._sub_layers[name] = ObserveWrapper(config.activation._instance(layer), layer)
            else:
                self._insert(layer, inherited)

    def convert(self, model: nn.Layer, inplace: bool = False, remain_weight: bool = False) -> nn.Layer:
        """The model with fixed scales, for `paddle.jit.save`. Weights become their levels, unless `remain_weight`."""
        for layer in (model := model if inplace else copy.deepcopy(model)).sublayers(include_self=True):
            for name, quanter in list(layer._sub_layers.items()):
                if isinstance(quanter, BaseQuanter):
                    layer._sub_layers[name] = fixed = LinearQuanterDequanter.from_quanter(quanter)
                    if name == "weight_quanter" and not remain_weight:
                        layer.weight.set_value(fixed._quanter(layer.weight.detach()))  # type: ignore[misc]
                        fixed._quanter = None
        return model


class PTQ(QAT):
    """Quantisation after training: run sample data through the result of `quantize`, and then `convert` it."""

    _TRAINING = False
