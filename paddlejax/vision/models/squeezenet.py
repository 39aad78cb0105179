"""SqueezeNet (Iandola et al., 2016)."""

from __future__ import annotations

from paddlejax import nn
from paddlejax import tensor as T
from paddlejax._eager.tensor import Tensor
from paddlejax.nn.functional import relu
from paddlejax.vision.models._blocks import chain, dropout
from paddlejax.vision.models._pretrained import builder

__all__ = ["SqueezeNet", "squeezenet1_0", "squeezenet1_1"]

# The stem's channels, size, stride and padding, and the blocks that pooling precedes.
_VERSIONS = {"1.0": ((96, 7, 2, 0), (1, 4, 8)), "1.1": ((64, 3, 2, 1), (1, 3, 5))}


class Fire(nn.Layer):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        sizes = (inputs, outputs // 8, 1), (outputs // 8, outputs // 2, 1), (outputs // 8, outputs // 2, 3, 1, 1)
        self._conv, self._conv_path1, self._conv_path2 = (chain(_conv=nn.Conv2D(*s), relu=nn.ReLU()) for s in sizes)

    def forward(self, inputs: Tensor) -> Tensor:
        narrow = self._conv(inputs)
        return T.concat([self._conv_path1(narrow), self._conv_path2(narrow)], 1)


class SqueezeNet(nn.Layer):
    """Blocks that narrow and widen again, with no linear layer. `version` is "1.0" or "1.1"."""

    def __init__(self, version: str, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        if version not in _VERSIONS:
            raise AssertionError(f"version must be one of {list(_VERSIONS)}, got {version!r}")
        self.version, self.num_classes, self.with_pool = version, num_classes, with_pool
        stem, self._pooled = _VERSIONS[version]
        self._conv, self._pool, channels = nn.Conv2D(3, *stem), nn.MaxPool2D(3, 2), stem[0]
        for number in range(1, 9):
            self.add_sublayer(f"_conv{number}", Fire(channels, channels := (number + 1) // 2 * 128))
        if num_classes > 0:
            self._drop, self._conv9 = dropout(0.5), nn.Conv2D(channels, num_classes, 1)
        self._avg_pool = nn.AdaptiveAvgPool2D(1)

    def forward(self, inputs: Tensor) -> Tensor:
        x = relu(self._conv(inputs))
        for number in range(1, 9):
            x = getattr(self, f"_conv{number}")(self._pool(x) if number in self._pooled else x)
        x = self._conv9(self._drop(x)) if self.num_classes > 0 else x
        return self._avg_pool(relu(x)).flatten(1) if self.with_pool else x


squeezenet1_0 = builder("squeezenet1_0", SqueezeNet, version="1.0")
squeezenet1_1 = builder("squeezenet1_1", SqueezeNet, version="1.1")
