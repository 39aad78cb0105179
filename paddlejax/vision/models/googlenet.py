"""GoogLeNet (Szegedy et al., 2014)."""

from __future__ import annotations

from paddlejax import nn
from paddlejax import tensor as T
from paddlejax._eager.tensor import Tensor
from paddlejax.nn.functional import relu
from paddlejax.vision.models._blocks import chain, dropout, uniform
from paddlejax.vision.models._pretrained import builder

__all__ = ["GoogLeNet", "googlenet"]

_BLOCKS = {  # The channels of the input, the 1x1 branch, each step of the 3x3 and 5x5 ones, and the pooled one.
    "3a": (192, 64, 96, 128, 16, 32, 32),
    "3b": (256, 128, 128, 192, 32, 96, 64),
    "4a": (480, 192, 96, 208, 16, 48, 64),
    "4b": (512, 160, 112, 224, 24, 64, 64),
    "4c": (512, 128, 128, 256, 24, 64, 64),
    "4d": (512, 112, 144, 288, 32, 64, 64),
    "4e": (528, 256, 160, 320, 32, 128, 128),
    "5a": (832, 256, 160, 320, 32, 128, 128),
    "5b": (832, 384, 192, 384, 48, 128, 128),
}


def _conv(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Layer:
    return chain(_conv=nn.Conv2D(inputs, outputs, size, stride, size // 2, bias_attr=False))


def _linear(inputs: int, outputs: int, fan_in: int = 1024) -> nn.Layer:
    return nn.Linear(inputs, outputs, uniform(fan_in / 3))


class Inception(nn.Layer):
    def __init__(self, inputs: int, one: int, narrow3: int, three: int, narrow5: int, five: int, pooled: int) -> None:
        super().__init__()
        self._conv1 = _conv(inputs, one)
        self._conv3r, self._conv3 = _conv(inputs, narrow3), _conv(narrow3, three, 3)
        self._conv5r, self._conv5 = _conv(inputs, narrow5), _conv(narrow5, five, 5)
        self._pool, self._convprj = nn.MaxPool2D(3, 1, 1), _conv(inputs, pooled)

    def forward(self, x: Tensor) -> Tensor:
        wide = self._conv3(self._conv3r(x)), self._conv5(self._conv5r(x))
        return relu(T.concat([self._conv1(x), *wide, self._convprj(self._pool(x))], 1))


class GoogLeNet(nn.Layer):
    """Gives three results: the main classifier's, and those of two that branch off earlier."""

    def __init__(self, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.num_classes, self.with_pool = num_classes, with_pool
        self._conv, self._pool = _conv(3, 64, 7, 2), nn.MaxPool2D(3, 2)
        self._conv_1, self._conv_2 = _conv(64, 64), _conv(64, 192, 3)
        for name, channels in _BLOCKS.items():
            self.add_sublayer(f"_ince{name}", Inception(*channels))
        if with_pool:
            self._pool_5, self._pool_o1, self._pool_o2 = nn.AdaptiveAvgPool2D(1), nn.AvgPool2D(5, 3), nn.AvgPool2D(5, 3)
        if num_classes > 0:
            self._drop, self._fc_out = dropout(0.4), _linear(1024, num_classes)
            self._conv_o1, self._fc_o1 = _conv(512, 128), _linear(1152, 1024, 2048)
            self._drop_o1, self._out1 = dropout(0.7), _linear(1024, num_classes)
            self._conv_o2, self._fc_o2 = _conv(528, 128), _linear(1152, 1024, 2048)
            self._drop_o2, self._out2 = dropout(0.7), _linear(1024, num_classes)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, maps = self._conv_2(self._conv_1(self._pool(self._conv(inputs)))), {}
        for name in _BLOCKS:
            maps[name] = x = getattr(self, f"_ince{name}")(self._pool(x) if name.endswith("a") else x)
        first, second = maps["4a"], maps["4d"]
        if self.with_pool:
            x, first, second = self._pool_5(x), self._pool_o1(first), self._pool_o2(second)
        if self.num_classes > 0:
            x = self._fc_out(self._drop(x).flatten(1))
            first = self._out1(self._drop_o1(relu(self._fc_o1(self._conv_o1(first).flatten(1)))))
            second = self._out2(self._drop_o2(self._fc_o2(self._conv_o2(second).flatten(1))))
        return x, first, second


googlenet = builder("googlenet", GoogLeNet)
