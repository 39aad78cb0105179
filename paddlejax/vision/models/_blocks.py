"""Parts that several models share."""

from __future__ import annotations

from typing import Any

from paddlejax import nn
from paddlejax._eager.tensor import Tensor
from paddlejax.nn._param_attr import ParamAttr
from paddlejax.nn.initializer import Uniform


def uniform(fan_in: float) -> ParamAttr:
    return ParamAttr(initializer=Uniform(-(fan_in**-0.5), fan_in**-0.5))


def dropout(probability: float) -> nn.Layer:
    return nn.Dropout(probability, mode="downscale_in_infer")


def chain(**layers: nn.Layer) -> nn.Layer:
    """Layers that run in order, under the names that Paddle's weight files use."""
    whole = Chain()
    for name, layer in layers.items():
        whole.add_sublayer(name, layer)
    return whole


def unit(
    inputs: int, outputs: int, size: int, activation: Any, stride: int = 1, groups: int = 1, **norm: Any
) -> nn.Layer:
    """A convolution, a BatchNorm and any activation."""
    conv = nn.Conv2D(inputs, outputs, size, stride, size // 2, groups=groups, bias_attr=False)
    return nn.Sequential(conv, nn.BatchNorm2D(outputs, **norm), *([activation()] if activation else []))


class Chain(nn.Layer):
    """Runs its sublayers in order. It flattens before the one named `_head`, and adds its input if `_residual`."""

    _head: str | None = None
    _residual = False

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for name, layer in self._sub_layers.items():
            y = layer(y.flatten(1) if name == self._head else y)
        return x + y if self._residual else y
