"""Which layers are quantised, and by what."""

from __future__ import annotations

from typing import Any, NamedTuple

from paddlejax.nn import AvgPool2D, Conv2D, Layer, Linear, ReLU
from paddlejax.nn.quant.qat import QuantedConv2D, QuantedLinear
from paddlejax.nn.quant.stub import QuanterStub, Stub
from paddlejax.quantization.factory import QuanterFactory

DEFAULT_QAT_LAYER_MAPPINGS: dict[type, type] = {Stub: QuanterStub, Linear: QuantedLinear, Conv2D: QuantedConv2D}
DEFAULT_LEAVES: list[type] = [ReLU, AvgPool2D]


class SingleLayerConfig(NamedTuple):
    """The factories of one layer's quanters. Either may be None."""

    activation: QuanterFactory | None
    weight: QuanterFactory | None


class QuantConfig:
    """Factories of quanters for activations and weights.

    A layer takes those for its name, else for its class, else its parent's, and in the end these.
    """

    def __init__(self, activation: QuanterFactory | None, weight: QuanterFactory | None) -> None:
        self.global_config = SingleLayerConfig(activation, weight) if activation or weight else None
        self.default_qat_layer_mapping = DEFAULT_QAT_LAYER_MAPPINGS
        self.qat_layer_mappings = dict(DEFAULT_QAT_LAYER_MAPPINGS)
        self.customized_leaves: list[type] = []
        self._configs: dict[Any, SingleLayerConfig] = {}
        self._layer2config: dict[Layer, SingleLayerConfig] = {}  # paddleslim edits this as it fuses layers.

    def add_name_config(
        self, layer_name: Any, activation: QuanterFactory | None = None, weight: QuanterFactory | None = None
    ) -> None:
        """Set the factories for the layer with this `full_name`, or for a list of them."""
        for key in layer_name if isinstance(layer_name, list) else [layer_name]:
            self._configs[key.full_name() if isinstance(key, Layer) else key] = SingleLayerConfig(activation, weight)

    def add_layer_config(
        self, layer: Any, activation: QuanterFactory | None = None, weight: QuanterFactory | None = None
    ) -> None:
        """Set the factories for a layer, or for a list of them."""
        self.add_name_config(layer, activation, weight)

    def add_type_config(
        self, layer_type: Any, activation: QuanterFactory | None = None, weight: QuanterFactory | None = None
    ) -> None:
        """Set the factories for a class of layers, or for a list of them."""
        self.add_name_config(layer_type, activation, weight)

    def add_qat_layer_mapping(self, source: type, target: type) -> None:
        """Replace each layer of the class `source` by `target(layer, config)`."""
        self.qat_layer_mappings[source] = target

    def add_customized_leaf(self, layer_type: type) -> None:
        """Quantise what goes into layers of this class, and nothing inside them."""
        self.customized_leaves.append(layer_type)

    def _specify(self, model: Layer) -> None:
        """Work out the factories of each layer of `model`."""
        self._layer2config = {}
        for parent in model.sublayers(include_self=True):
            inherited = self._layer2config.get(parent) or self._own(parent) or self.global_config
            for layer in parent.children():
                if config := self._own(layer) or inherited:
                    self._layer2config[layer] = config

    def _own(self, layer: Layer) -> SingleLayerConfig | None:
        return self._configs.get(layer.full_name()) or self._configs.get(type(layer))

    def _is_leaf(self, layer: Layer) -> bool:
        return not layer._sub_layers or type(layer) in (*DEFAULT_LEAVES, *self.customized_leaves)

    def details(self) -> str:
        """The settings as text."""
        return "\n".join(f"{key}: {each}" for key, each in {"global": self.global_config, **self._configs}.items())

    __str__ = details
