"""Which layers are quantised, and by what."""

from __future__ import annotations

from typing import Any, NamedTuple

from paddlejax.nn import Layer


class SingleLayerConfig(NamedTuple):
    """The factories of one layer's quanters. Either may be None."""

    activation: Any
    weight: Any


class QuantConfig:
    """Factories of quanters for activations and weights.

    A layer takes those for its name, else for its class, else its parent's, and in the end these.
    """

    def __init__(self, activation: Any, weight: Any) -> None:
        self.global_config = SingleLayerConfig(activation, weight) if activation or weight else None
        self.qat_layer_mappings: dict[type, type] = {}
        self.customized_leaves: list[type] = []
        self._configs: dict[Any, SingleLayerConfig] = {}

    def add_name_config(self, layer_name: Any, activation: Any = None, weight: Any = None) -> None:
        """Set the factories for the layer with this `full_name`, or for a list of them."""
        for key in layer_name if isinstance(layer_name, list) else [layer_name]:
            self._configs[key.full_name() if isinstance(key, Layer) else key] = SingleLayerConfig(activation, weight)

    def add_layer_config(self, layer: Any, activation: Any = None, weight: Any = None) -> None:
        """Set the factories for a layer, or for a list of them."""
        self.add_name_config(layer, activation, weight)

    def add_type_config(self, layer_type: Any, activation: Any = None, weight: Any = None) -> None:
        """Set the factories for a class of layers, or for a list of them."""
        self.add_name_config(layer_type, activation, weight)

    def add_qat_layer_mapping(self, source: type, target: type) -> None:
        """Replace each layer of the class `source` by `target(layer, config)`."""
        self.qat_layer_mappings[source] = target

    def add_customized_leaf(self, layer_type: type) -> None:
        """Quantise what goes into layers of this class, and nothing inside them."""
        self.customized_leaves.append(layer_type)

    def _for(self, layer: Layer, inherited: SingleLayerConfig | None) -> SingleLayerConfig | None:
        return self._configs.get(layer.full_name()) or self._configs.get(type(layer), inherited)

    def details(self) -> str:
        """The settings as text."""
        return "\n".join(f"{key}: {each}" for key, each in {"global": self.global_config, **self._configs}.items())

    __str__ = details
