"""VGG (Simonyan and Zisserman, 2014)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from paddlejax import nn
from paddlejax.vision._convolutions import ConvNormActivation
from paddlejax.vision.models._blocks import Chain
from paddlejax.vision.models._pretrained import with_weights

__all__ = ["VGG", "vgg11", "vgg13", "vgg16", "vgg19"]

_CONVOLUTIONS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


class VGG(Chain):
    """Three linear layers over `features`, which gives 512 channels."""

    _head = "classifier"

    def __init__(self, features: nn.Layer, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.features, self.num_classes, self.with_pool = features, num_classes, with_pool
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D((7, 7))
        if num_classes > 0:
            first, second = ((nn.Linear(inputs, 4096), nn.ReLU(), nn.Dropout()) for inputs in (512 * 7 * 7, 4096))
            self.classifier = nn.Sequential(*first, *second, nn.Linear(4096, num_classes))


def make_layers(cfg: list[Any], batch_norm: bool = False) -> nn.Layer:
    """A 3x3 convolution for each number of channels, and pooling for each "M"."""
    layers: list[nn.Layer] = []
    channels = 3
    for step in cfg:
        if step == "M":
            layers.append(nn.MaxPool2D(2, 2))
        else:
            norm = nn.BatchNorm2D if batch_norm else None
            layers += ConvNormActivation(channels, channels := step, norm_layer=norm, bias=True).children()
    return nn.Sequential(*layers)


def _builder(depth: int) -> Callable[..., VGG]:
    plan = [step for width, n in zip((64, 128, 256, 512, 512), _CONVOLUTIONS[depth]) for step in (*[width] * n, "M")]

    def build(pretrained: bool = False, batch_norm: bool = False, **kwargs: Any) -> VGG:
        return with_weights(VGG(make_layers(plan, batch_norm), **kwargs), f"vgg{depth}{'_bn' * batch_norm}", pretrained)

    build.__name__ = build.__qualname__ = f"vgg{depth}"
    build.__doc__ = f"A `VGG` of depth {depth}. `pretrained` downloads its ImageNet weights."
    return build


vgg11, vgg13, vgg16, vgg19 = map(_builder, _CONVOLUTIONS)
