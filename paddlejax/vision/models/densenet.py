"""DenseNet (Huang et al., 2017)."""

from __future__ import annotations

from paddlejax import nn
from paddlejax import tensor as T
from paddlejax._eager.tensor import Tensor
from paddlejax.vision.models._blocks import Chain, chain, dropout, uniform
from paddlejax.vision.models._pretrained import builder

__all__ = ["DenseNet", "densenet121", "densenet161", "densenet169", "densenet201", "densenet264"]

# The channels that each layer adds, and the layers of the last two blocks.
_DEPTHS = {121: (32, 24, 16), 161: (48, 36, 24), 169: (32, 32, 32), 201: (32, 48, 32), 264: (32, 64, 48)}


def _normed_conv(inputs: int, outputs: int, size: int) -> nn.Layer:
    norm = nn.BatchNorm(inputs, act="relu")
    return chain(_batch_norm=norm, _conv=nn.Conv2D(inputs, outputs, size, padding=size // 2, bias_attr=False))


class DenseLayer(Chain):
    def __init__(self, inputs: int, hidden: int, growth: int, drop: float) -> None:
        super().__init__()
        self.bn_ac_func1, self.bn_ac_func2 = _normed_conv(inputs, hidden, 1), _normed_conv(hidden, growth, 3)
        if drop:
            self.dropout_func = dropout(drop)

    def forward(self, x: Tensor) -> Tensor:
        return T.concat([x, super().forward(x)], 1)


class DenseNet(Chain):
    """Each layer of a block sees all the earlier ones. `bn_size` widens the bottlenecks."""

    _head = "out"

    def __init__(
        self, layers: int = 121, bn_size: int = 4, dropout: float = 0.0, num_classes: int = 1000, with_pool: bool = True
    ) -> None:
        super().__init__()
        if layers not in _DEPTHS:
            raise AssertionError(f"layers must be one of {list(_DEPTHS)}, got {layers!r}")
        self.num_classes, self.with_pool, (growth, *counts) = num_classes, with_pool, _DEPTHS[layers]
        stem = nn.Conv2D(3, channels := 2 * growth, 7, 2, 3, bias_attr=False)
        self.conv1_func = chain(_conv=stem, _batch_norm=nn.BatchNorm(channels, act="relu"))
        self.pool2d_max = nn.MaxPool2D(3, 2, 1)
        for stage, count in enumerate((6, 12, *counts), 2):
            block = self.add_sublayer(f"db_conv_{stage}", Chain())
            for number in range(1, count + 1):
                block.add_sublayer(f"conv{stage}_{number}", DenseLayer(channels, bn_size * growth, growth, dropout))
                channels += growth
            if stage < 5:
                narrow = _normed_conv(channels, channels := channels // 2, 1)
                self.add_sublayer(f"tr_conv{stage}_blk", chain(conv_ac_func=narrow, pool2d_avg=nn.AvgPool2D(2, 2)))
        self.batch_norm = nn.BatchNorm(channels, act="relu")
        if with_pool:
            self.pool2d_avg = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self.out = nn.Linear(channels, num_classes, uniform(channels))


densenet121, densenet161, densenet169, densenet201, densenet264 = (
    builder(f"densenet{depth}", DenseNet, layers=depth) for depth in _DEPTHS
)
