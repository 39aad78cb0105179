"""MobileNet V1 (Howard et al., 2017), V2 (Sandler et al., 2018) and V3 (Howard et al., 2019)."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from paddlejax import nn
from paddlejax._eager.tensor import Tensor
from paddlejax.vision.models._blocks import Chain, unit
from paddlejax.vision.models._pretrained import with_weights

__all__ = [
    "MobileNetV1", "MobileNetV2", "MobileNetV3Large", "MobileNetV3Small", "mobilenet_v1", "mobilenet_v2",
    "mobilenet_v3_large", "mobilenet_v3_small",
]  # fmt: skip


_v3_unit = functools.partial(unit, momentum=0.99, epsilon=0.001)


def _in_eights(channels: float) -> int:
    """The nearest multiple of 8 that loses no more than a tenth."""
    nearest = max(int(channels + 4) // 8, 1) * 8
    return nearest + 8 * (nearest < 0.9 * channels)


class DepthwiseSeparable(Chain):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self._depthwise_conv = unit(inputs, inputs, 3, nn.ReLU, stride, inputs)
        self._pointwise_conv = unit(inputs, outputs, 1, nn.ReLU)


class MobileNetV1(Chain):
    """Depthwise separable convolutions. `scale` multiplies the channels."""

    _head = "fc"
    _BLOCKS = (  # Name, channels and stride.
        ("2_1", 64, 1), ("2_2", 128, 2), ("3_1", 128, 1), ("3_2", 256, 2), ("4_1", 256, 1), ("4_2", 512, 2),
        *[(f"5_{number}", 512, 1) for number in range(1, 6)], ("5_6", 1024, 2), ("6", 1024, 1),
    )  # fmt: skip

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.scale, self.num_classes, self.with_pool, channels = scale, num_classes, with_pool, int(32 * scale)
        self.conv1 = unit(3, channels, 3, nn.ReLU, 2)
        for name, outputs, stride in self._BLOCKS:
            self.add_sublayer(f"conv{name}", DepthwiseSeparable(channels, channels := int(outputs * scale), stride))
        if with_pool:
            self.pool2d_avg = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self.fc = nn.Linear(channels, num_classes)


class InvertedResidual(Chain):
    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int) -> None:
        super().__init__()
        self._residual, wide = stride == 1 and inputs == outputs, inputs * expansion
        widen = [unit(inputs, wide, 1, nn.ReLU6)] if expansion > 1 else []
        depthwise = unit(wide, wide, 3, nn.ReLU6, stride, wide)
        self.conv = nn.Sequential(*widen, depthwise, *unit(wide, outputs, 1, None).children())


class MobileNetV2(Chain):
    """Inverted residual blocks. `scale` multiplies the channels."""

    _head = "classifier"
    # Expansion, channels, blocks and the first block's stride.
    _STAGES = (
        (1, 16, 1, 1),
        (6, 24, 2, 2),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    )

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.num_classes, self.with_pool, self.last_channel = num_classes, with_pool, _in_eights(1280 * max(scale, 1))
        layers = [unit(3, channels := _in_eights(32 * scale), 3, nn.ReLU6, 2)]
        for expansion, outputs, count, first_stride in self._STAGES:
            for stride in [first_stride] + [1] * (count - 1):
                layers.append(InvertedResidual(channels, channels := _in_eights(outputs * scale), stride, expansion))
        self.features = nn.Sequential(*layers, unit(channels, self.last_channel, 1, nn.ReLU6))
        if with_pool:
            self.pool2d_avg = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self.classifier = nn.Sequential(nn.Dropout(0.2), nn.Linear(self.last_channel, num_classes))


class SqueezeExcitation(nn.Layer):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.avgpool, narrow = nn.AdaptiveAvgPool2D(1), _in_eights(channels // 4)
        self.fc1, self.fc2 = nn.Conv2D(channels, narrow, 1), nn.Conv2D(narrow, channels, 1)
        self.activation, self.scale_activation = nn.ReLU(), nn.Hardsigmoid()

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale_activation(self.fc2(self.activation(self.fc1(self.avgpool(x)))))


class _V3Block(Chain):
    def __init__(self, inputs: int, size: int, wide: int, outputs: int, stride: int, excite: bool, act: Any) -> None:
        super().__init__()
        self._residual = stride == 1 and inputs == outputs
        if wide != inputs:
            self.expand_conv = _v3_unit(inputs, wide, 1, act)
        self.bottleneck_conv = _v3_unit(wide, wide, size, act, stride, wide)
        if excite:
            self.mid_se = SqueezeExcitation(wide)
        self.linear_conv = _v3_unit(wide, outputs, 1, None)


class _MobileNetV3(Chain):
    _head = "classifier"
    _BLOCKS: tuple[tuple[int, ...], ...]  # Kernel size, expanded channels, channels, stride, and whether it excites.
    _RELU_BLOCKS: int  # The later ones use hardswish.
    _HIDDEN: int

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.scale, self.num_classes, self.with_pool, blocks = scale, num_classes, with_pool, []
        self.conv = _v3_unit(3, channels := _in_eights(16 * scale), 3, nn.Hardswish, 2)
        for number, (size, wide, outputs, stride, excite) in enumerate(self._BLOCKS):
            wide, outputs = _in_eights(wide * scale), _in_eights(outputs * scale)
            activation = nn.ReLU if number < self._RELU_BLOCKS else nn.Hardswish
            blocks.append(_V3Block(channels, size, wide, channels := outputs, stride, bool(excite), activation))
        self.blocks = nn.Sequential(*blocks)
        self.lastconv = _v3_unit(channels, 6 * channels, 1, nn.Hardswish)
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            hidden = _in_eights(self._HIDDEN * scale)
            self.classifier = nn.Sequential(
                nn.Linear(6 * channels, hidden), nn.Hardswish(), nn.Dropout(0.2), nn.Linear(hidden, num_classes)
            )


class MobileNetV3Small(_MobileNetV3):
    """The smaller MobileNet V3. `scale` multiplies the channels."""

    _RELU_BLOCKS, _HIDDEN = 3, 1024
    _BLOCKS = (
        (3, 16, 16, 2, 1), (3, 72, 24, 2, 0), (3, 88, 24, 1, 0), (5, 96, 40, 2, 1), (5, 240, 40, 1, 1),
        (5, 240, 40, 1, 1), (5, 120, 48, 1, 1), (5, 144, 48, 1, 1), (5, 288, 96, 2, 1), (5, 576, 96, 1, 1),
        (5, 576, 96, 1, 1),
    )  # fmt: skip


class MobileNetV3Large(_MobileNetV3):
    """The larger MobileNet V3. `scale` multiplies the channels."""

    _RELU_BLOCKS, _HIDDEN = 6, 1280
    _BLOCKS = (
        (3, 16, 16, 1, 0), (3, 64, 24, 2, 0), (3, 72, 24, 1, 0), (5, 72, 40, 2, 1), (5, 120, 40, 1, 1),
        (5, 120, 40, 1, 1), (3, 240, 80, 2, 0), (3, 200, 80, 1, 0), (3, 184, 80, 1, 0), (3, 184, 80, 1, 0),
        (3, 480, 112, 1, 1), (3, 672, 112, 1, 1), (5, 672, 160, 2, 1), (5, 960, 160, 1, 1), (5, 960, 160, 1, 1),
    )  # fmt: skip


def _builder(name: str, model: Any) -> Callable[..., Any]:
    def build(pretrained: bool = False, scale: float = 1.0, **kwargs: Any) -> Any:
        return with_weights(model(scale, **kwargs), f"{name}_x{float(scale)}", pretrained)

    build.__name__ = build.__qualname__ = name
    build.__doc__ = f"A `{model.__name__}`. `pretrained` downloads its ImageNet weights."
    return build


mobilenet_v1, mobilenet_v2 = _builder("mobilenet_v1", MobileNetV1), _builder("mobilenet_v2", MobileNetV2)
mobilenet_v3_small = _builder("mobilenet_v3_small", MobileNetV3Small)
mobilenet_v3_large = _builder("mobilenet_v3_large", MobileNetV3Large)
