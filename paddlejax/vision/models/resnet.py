"""ResNet (He et al., 2015), and its grouped and wide variants."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from paddlejax import nn
from paddlejax._eager.tensor import Tensor
from paddlejax.vision.models._pretrained import builder

__all__ = [
    "ResNet", "resnet18", "resnet34", "resnet50", "resnet101", "resnet152", "resnext50_32x4d", "resnext50_64x4d",
    "resnext101_32x4d", "resnext101_64x4d", "resnext152_32x4d", "resnext152_64x4d", "wide_resnet50_2",
    "wide_resnet101_2",
]  # fmt: skip

_BLOCKS_BY_DEPTH = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


def _conv(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1, dilation: int = 1) -> nn.Layer:
    return nn.Conv2D(inputs, outputs, size, stride, size // 2 * dilation, dilation, groups, bias_attr=False)


class _Block(nn.Layer):
    """Normalised convolutions, added to their input. A subclass says which convolutions."""

    expansion: int

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Layer | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Callable[[int], nn.Layer] | None = None,
    ) -> None:
        super().__init__()
        plan = self._plan(inplanes, planes, stride, int(planes * base_width / 64) * groups, groups, dilation)
        for number, sizes in enumerate(plan, 1):
            self.add_sublayer(f"conv{number}", _conv(*sizes))
            self.add_sublayer(f"bn{number}", (norm_layer or nn.BatchNorm2D)(sizes[1]))
        self.relu, self.downsample, self.stride = nn.ReLU(), downsample, stride

    def _plan(self, inputs: int, planes: int, stride: int, width: int, groups: int, dilation: int) -> list[Any]:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        y = self.relu(self.bn1(self.conv1(x)))
        y = self.bn2(self.conv2(y))
        if hasattr(self, "conv3"):
            y = self.bn3(self.conv3(self.relu(y)))
        return self.relu(y + (x if self.downsample is None else self.downsample(x)))


class BasicBlock(_Block):
    """Two 3x3 convolutions."""

    expansion = 1

    def _plan(self, inputs: int, planes: int, stride: int, width: int, groups: int, dilation: int) -> list[Any]:
        if width != planes or dilation != 1:
            raise NotImplementedError("BasicBlock has no groups, base_width or dilation; use BottleneckBlock")
        return [(inputs, planes, 3, stride), (planes, planes, 3)]


class BottleneckBlock(_Block):
    """A 3x3 convolution between two 1x1 ones, which narrow and widen."""

    expansion = 4

    def _plan(self, inputs: int, planes: int, stride: int, width: int, groups: int, dilation: int) -> list[Any]:
        return [(inputs, width, 1), (width, width, 3, stride, groups, dilation), (width, planes * self.expansion, 1)]


class ResNet(nn.Layer):
    """A stem and four stages of `block`s, then pooling if `with_pool`, and a classifier if there are classes."""

    def __init__(
        self,
        block: Any,
        depth: int = 50,
        width: int = 64,
        num_classes: int = 1000,
        with_pool: bool = True,
        groups: int = 1,
    ) -> None:
        super().__init__()
        self.num_classes, self.with_pool = num_classes, with_pool
        self.inplanes, self.groups, self.base_width = 64, groups, width
        self.conv1, self.bn1 = _conv(3, self.inplanes, 7, 2), nn.BatchNorm2D(self.inplanes)
        self.relu, self.maxpool = nn.ReLU(), nn.MaxPool2D(3, 2, 1)
        for stage, count in enumerate(_BLOCKS_BY_DEPTH[depth]):
            self.add_sublayer(f"layer{stage + 1}", self._make_layer(block, 64 << stage, count, 2 if stage else 1))
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D((1, 1))
        if num_classes > 0:
            self.fc = nn.Linear(self.inplanes, num_classes)

    def _make_layer(self, block: Any, planes: int, blocks: int, stride: int = 1) -> nn.Layer:
        """The next stage, after one of `inplanes` channels. Libraries' subclasses call it by this name."""
        inputs, outputs, shortcut = self.inplanes, planes * block.expansion, None
        if stride != 1 or outputs != inputs:
            shortcut = nn.Sequential(_conv(inputs, outputs, 1, stride), nn.BatchNorm2D(outputs))
        first = block(inputs, planes, stride, shortcut, self.groups, self.base_width)
        rest = [block(outputs, planes, groups=self.groups, base_width=self.base_width) for _ in range(blocks - 1)]
        self.inplanes = outputs
        return nn.Sequential(first, *rest)

    def forward(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        x = self.avgpool(x) if self.with_pool else x
        return self.fc(x.flatten(1)) if self.num_classes > 0 else x


def _builder(name: str, depth: int, **fixed: Any) -> Callable[..., ResNet]:
    return builder(name, ResNet, block=BasicBlock if depth < 50 else BottleneckBlock, depth=depth, **fixed)


resnet18, resnet34, resnet50, resnet101, resnet152 = (_builder(f"resnet{depth}", depth) for depth in _BLOCKS_BY_DEPTH)
resnext50_32x4d, resnext50_64x4d, resnext101_32x4d, resnext101_64x4d, resnext152_32x4d, resnext152_64x4d = (
    _builder(f"resnext{depth}_{groups}x4d", depth, groups=groups, width=4)
    for depth in (50, 101, 152)
    for groups in (32, 64)
)
wide_resnet50_2, wide_resnet101_2 = (_builder(f"wide_resnet{depth}_2", depth, width=128) for depth in (50, 101))
