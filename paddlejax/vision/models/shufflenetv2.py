"""ShuffleNet V2 (Ma et al., 2018)."""

from __future__ import annotations

from typing import Any

from paddlejax import nn
from paddlejax import tensor as T
from paddlejax._core.errors import Unimplemented
from paddlejax._eager.tensor import Tensor
from paddlejax.nn.functional import channel_shuffle
from paddlejax.vision.models._blocks import Chain, unit
from paddlejax.vision.models._pretrained import builder

__all__ = [
    "ShuffleNetV2", "shufflenet_v2_swish", "shufflenet_v2_x0_5", "shufflenet_v2_x0_25", "shufflenet_v2_x0_33",
    "shufflenet_v2_x1_0", "shufflenet_v2_x1_5", "shufflenet_v2_x2_0",
]  # fmt: skip

_ACTIVATIONS = {"relu": nn.ReLU, "swish": nn.Swish, None: None}
_CHANNELS = {  # For each scale, those of the three stages and of the last convolution.
    0.25: (24, 48, 96, 512),
    0.33: (32, 64, 128, 512),
    0.5: (48, 96, 192, 1024),
    1.0: (116, 232, 464, 1024),
    1.5: (176, 352, 704, 1024),
    2.0: (224, 488, 976, 2048),
}


class InvertedResidual(nn.Layer):
    """Transforms half of the channels."""

    def __init__(self, half: int, activation: Any) -> None:
        super().__init__()
        self._conv_pw = unit(half, half, 1, activation)
        self._conv_dw = unit(half, half, 3, None, groups=half)
        self._conv_linear = unit(half, half, 1, activation)

    def forward(self, inputs: Tensor) -> Tensor:
        kept, rest = T.chunk(inputs, 2, 1)
        return channel_shuffle(T.concat([kept, self._conv_linear(self._conv_dw(self._conv_pw(rest)))], 1), 2)


class InvertedResidualDS(nn.Layer):
    """Halves the image, in two branches that both see all channels."""

    def __init__(self, inputs: int, half: int, activation: Any) -> None:
        super().__init__()
        self._conv_dw_1 = unit(inputs, inputs, 3, None, 2, inputs)
        self._conv_linear_1 = unit(inputs, half, 1, activation)
        self._conv_pw_2 = unit(inputs, half, 1, activation)
        self._conv_dw_2 = unit(half, half, 3, None, 2, half)
        self._conv_linear_2 = unit(half, half, 1, activation)

    def forward(self, inputs: Tensor) -> Tensor:
        short = self._conv_linear_1(self._conv_dw_1(inputs))
        long = self._conv_linear_2(self._conv_dw_2(self._conv_pw_2(inputs)))
        return channel_shuffle(T.concat([short, long], 1), 2)


class ShuffleNetV2(Chain):
    """Blocks that mix their channels by shuffling. `scale` picks the widths, and `act` is relu, swish or None."""

    _head = "_fc"

    def __init__(
        self, scale: float = 1.0, act: str | None = "relu", num_classes: int = 1000, with_pool: bool = True
    ) -> None:
        super().__init__()
        if act not in _ACTIVATIONS:
            raise RuntimeError(f"act must be one of {list(_ACTIVATIONS)}, got {act!r}")
        if scale not in _CHANNELS:
            raise Unimplemented(f"scale must be one of {list(_CHANNELS)}, got {scale!r}")
        self.scale, self.num_classes, self.with_pool = scale, num_classes, with_pool
        activation, channels, (*widths, last) = _ACTIVATIONS[act], 24, _CHANNELS[scale]
        self._conv1 = unit(3, channels, 3, activation, 2)
        self._max_pool = nn.MaxPool2D(3, 2, 1)
        for stage, width, blocks in zip((2, 3, 4), widths, (4, 8, 4)):
            self.add_sublayer(f"{stage}_1", InvertedResidualDS(channels, width // 2, activation))
            for number in range(2, blocks + 1):
                self.add_sublayer(f"{stage}_{number}", InvertedResidual(width // 2, activation))
            channels = width
        self._last_conv = unit(channels, last, 1, activation)
        if with_pool:
            self._pool2d_avg = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self._fc = nn.Linear(last, num_classes)


shufflenet_v2_x0_25 = builder("shufflenet_v2_x0_25", ShuffleNetV2, scale=0.25)
shufflenet_v2_x0_33 = builder("shufflenet_v2_x0_33", ShuffleNetV2, scale=0.33)
shufflenet_v2_x0_5 = builder("shufflenet_v2_x0_5", ShuffleNetV2, scale=0.5)
shufflenet_v2_x1_0 = builder("shufflenet_v2_x1_0", ShuffleNetV2, scale=1.0)
shufflenet_v2_x1_5 = builder("shufflenet_v2_x1_5", ShuffleNetV2, scale=1.5)
shufflenet_v2_x2_0 = builder("shufflenet_v2_x2_0", ShuffleNetV2, scale=2.0)
shufflenet_v2_swish = builder("shufflenet_v2_swish", ShuffleNetV2, scale=1.0, act="swish")
