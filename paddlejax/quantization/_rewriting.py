"""Puts quanters into a model, and later turns them into the ops of an exported one."""

from __future__ import annotations

import copy
from collections.abc import Callable

from paddlejax.nn import Layer
from paddlejax.nn.quant.format import ConvertibleQuantedLayer, LinearQuanterDequanter
from paddlejax.quantization._base import BaseQuanter
from paddlejax.quantization.config import QuantConfig


def replace_layers(parent: Layer, replacement: Callable[[Layer], Layer | None]) -> None:
    """Swap each layer below `parent` for its replacement. Only a layer that has none is looked into."""
    for name, layer in list(parent.named_children()):
        if (new := replacement(layer)) is None:
            replace_layers(layer, replacement)
        else:
            parent._sub_layers[name] = new


class ObserveWrapper(Layer):
    """A layer with a quanter for its first input, or else for its output."""

    def __init__(self, observer: Layer, observed: Layer, observe_input: bool = True) -> None:
        super().__init__()
        self._observer, self._observed, self._observe_input = observer, observed, observe_input

    def forward(self, x: object, *args: object, **kwargs: object) -> object:
        if self._observe_input:
            return self._observed(self._observer(x), *args, **kwargs)
        return self._observer(self._observed(x, *args, **kwargs))


class QAT:
    """Quantisation-aware training."""

    _TRAINING = True

    def __init__(self, config: QuantConfig) -> None:
        self._config = copy.copy(config)

    def quantize(self, model: Layer, inplace: bool = False) -> Layer:
        """The model with quanters in it. They are in train mode, in which they follow the data."""
        if inplace and model.training != self._TRAINING:
            raise AssertionError(f"{type(self).__name__} needs a model in {'train' if self._TRAINING else 'eval'} mode")
        model = model if inplace else copy.deepcopy(model)
        if model.training != self._TRAINING:
            model.train(self._TRAINING)
        # paddleslim's subclass takes these three steps, under these names.
        self._config._specify(model)
        self._convert_to_quant_layers(model, self._config)
        self._insert_activation_observers(model, self._config)
        return model

    def _convert_to_quant_layers(self, model: Layer, config: QuantConfig) -> None:
        def quantised(layer: Layer) -> Layer | None:
            kind, own = config.qat_layer_mappings.get(type(layer)), config._layer2config.get(layer)
            return kind(layer, own) if kind and own else None

        replace_layers(model, quantised)

    def _insert_activation_observers(self, model: Layer, config: QuantConfig) -> None:
        def observed(layer: Layer) -> Layer | None:
            if (own := config._layer2config.get(layer)) and own.activation and config._is_leaf(layer):
                return ObserveWrapper(own.activation._instance(layer), layer)
            return layer if type(layer) in config.qat_layer_mappings.values() else None

        replace_layers(model, observed)

    def convert(self, model: Layer, inplace: bool = False, remain_weight: bool = False) -> Layer:
        """The model with fixed scales, for `paddle.jit.save`. Weights become their levels, unless `remain_weight`."""

        def fixed(layer: Layer) -> Layer | None:
            if not isinstance(layer, ConvertibleQuantedLayer):
                return LinearQuanterDequanter.from_quanter(layer) if isinstance(layer, BaseQuanter) else None
            if not layer.converted and _has_weight_scales(layer):
                layer._convert_quanters(remain_weight)
            return layer

        replace_layers(model := model if inplace else copy.deepcopy(model), fixed)
        return model


def _has_weight_scales(layer: Layer) -> bool:
    """An observer that no data reached may have none."""
    return (quanter := getattr(layer, "weight_quanter", None)) is None or quanter.scales() is not None


class PTQ(QAT):
    """Quantisation after training: run sample data through the result of `quantize`, and then `convert` it."""

    _TRAINING = False
