"""Inception V3 (Szegedy et al., 2015)."""

from __future__ import annotations

from typing import Any

from paddlejax import nn
from paddlejax import tensor as T
from paddlejax._eager.tensor import Tensor
from paddlejax.vision._convolutions import ConvNormActivation
from paddlejax.vision.models._blocks import Chain, chain, dropout, uniform
from paddlejax.vision.models._pretrained import builder

__all__ = ["InceptionV3", "inception_v3"]

_ROW, _COLUMN = (1, 7), (7, 1)


class _Block(nn.Layer):
    """Branches side by side, then a pooled one: of `pooled` channels, or else halving the image.

    A branch lists its convolutions as channels, size and any stride. A list of two splits it at its end.
    """

    def __init__(self, inputs: int, pooled: int | None, **branches: list[Any]) -> None:
        super().__init__()
        self._branches: list[list[list[str]]] = []
        for branch, steps in branches.items():
            channels, stages = inputs, []
            for number, step in enumerate(steps, 1):
                name = f"{branch}_{number}" if len(steps) > 1 else branch
                forks = dict(zip((f"{name}a", f"{name}b"), step)) if isinstance(step, list) else {name: step}
                for fork, (outputs, size, *stride) in forks.items():
                    self.add_sublayer(
                        fork, ConvNormActivation(channels, outputs, size, max(stride, default=1), 0 if stride else None)
                    )
                stages.append(list(forks))
                channels = outputs
            self._branches.append(stages)
        self.branch_pool = nn.AvgPool2D(3, 1, 1, exclusive=False) if pooled else nn.MaxPool2D(3, 2)
        self._branches.append([["branch_pool"]])
        if pooled:
            self.branch_pool_conv = ConvNormActivation(inputs, pooled, 1)
            self._branches[-1].append(["branch_pool_conv"])

    def forward(self, x: Tensor) -> Tensor:
        results = []
        for stages in self._branches:
            ends = [x]
            for names in stages:
                ends = [getattr(self, name)(ends[0]) for name in names]
            results += ends
        return T.concat(results, 1)


def _blocks() -> list[nn.Layer]:
    double, split = [(64, 1), (96, 3)], [(384, (1, 3)), (384, (3, 1))]
    blocks: list[nn.Layer] = [
        _Block(inputs, pooled, branch1x1=[(64, 1)], branch5x5=[(48, 1), (64, 5)], branch3x3dbl=[*double, (96, 3)])
        for inputs, pooled in ((192, 32), (256, 64), (288, 64))
    ]
    blocks.append(_Block(288, None, branch3x3=[(384, 3, 2)], branch3x3dbl=[*double, (96, 3, 2)]))
    for n in (128, 160, 160, 192):
        once, twice = [(n, 1), (n, _ROW), (192, _COLUMN)], [(n, 1), (n, _COLUMN), (n, _ROW), (n, _COLUMN), (192, _ROW)]
        blocks.append(_Block(768, 192, branch1x1=[(192, 1)], branch7x7=once, branch7x7dbl=twice))
    long = [(192, 1), (192, _ROW), (192, _COLUMN), (192, 3, 2)]
    blocks.append(_Block(768, None, branch3x3=[(192, 1), (320, 3, 2)], branch7x7x3=long))
    return blocks + [
        _Block(inputs, 192, branch1x1=[(320, 1)], branch3x3=[(384, 1), split], branch3x3dbl=[(448, 1), (384, 3), split])
        for inputs in (1280, 2048)
    ]


class InceptionV3(Chain):
    """A classifier of 299 by 299 images."""

    _head = "dropout"

    def __init__(self, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.num_classes, self.with_pool = num_classes, with_pool
        self.inception_stem = chain(
            conv_1a_3x3=ConvNormActivation(3, 32, 3, 2, 0),
            conv_2a_3x3=ConvNormActivation(32, 32, 3, 1, 0),
            conv_2b_3x3=ConvNormActivation(32, 64, 3),
            max_pool=nn.MaxPool2D(3, 2),
            conv_3b_1x1=ConvNormActivation(64, 80, 1),
            conv_4a_3x3=ConvNormActivation(80, 192, 3, 1, 0),
            last_pool=nn.MaxPool2D(3, 2),
        )
        self.inception_block_list = nn.Sequential(*_blocks())
        if with_pool:
            self.avg_pool = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self.dropout, self.fc = dropout(0.2), nn.Linear(2048, num_classes, uniform(2048))


inception_v3 = builder("inception_v3", InceptionV3)
