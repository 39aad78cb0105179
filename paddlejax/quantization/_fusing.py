"""Folds a BatchNorm into the layer before it."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence

from paddlejax import nn
from paddlejax._core.errors import Unimplemented

_FOLDS = (nn.Conv2D, nn.BatchNorm2D), (nn.Linear, nn.BatchNorm1D)


def fuse_layers(model: nn.Layer, layers_to_fuse: Iterable[Sequence[str]], inplace: bool = False) -> nn.Layer:
    """Each pair has the dotted paths of a layer and of its BatchNorm, which becomes an `Identity`."""
    model = model if inplace else copy.deepcopy(model)
    for paths in layers_to_fuse:
        layers = [model.get_sublayer(path) for path in paths]
        if tuple(map(type, layers)) not in _FOLDS or any(each.training for each in layers):
            raise Unimplemented(f"fusing {list(paths)}: only a Conv2D or Linear and its BatchNorm fuse, in eval mode")
        layer, norm = layers
        gain = (norm._variance + norm._epsilon).rsqrt() * (1 if norm.weight is None else norm.weight)
        if layer.bias is None:
            layer.bias = layer.create_parameter(gain.shape, dtype=gain.dtype, is_bias=True)
        layer.weight.set_value(layer.weight * (gain if isinstance(layer, nn.Linear) else gain.reshape([-1, 1, 1, 1])))
        layer.bias.set_value((layer.bias - norm._mean) * gain + (0 if norm.bias is None else norm.bias))
        model.set_sublayer(paths[1], nn.Identity().eval())
    return model
