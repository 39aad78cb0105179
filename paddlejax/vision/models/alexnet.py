"""AlexNet (Krizhevsky et al., 2012)."""

from __future__ import annotations

from paddlejax import nn
from paddlejax._eager.tensor import Tensor
from paddlejax.nn.functional import relu
from paddlejax.vision.models._blocks import chain, dropout, uniform
from paddlejax.vision.models._pretrained import builder

__all__ = ["AlexNet", "alexnet"]


def _conv(inputs: int, outputs: int, size: int, stride: int = 1, padding: int = 1) -> nn.Layer:
    start = uniform(inputs * size * size)
    return nn.Conv2D(inputs, outputs, size, stride, padding, weight_attr=start, bias_attr=start)


def _pooled(*sizes: int) -> nn.Layer:
    return chain(_conv=_conv(*sizes), relu=nn.ReLU(), _pool=nn.MaxPool2D(3, 2))


class AlexNet(nn.Layer):
    """A classifier of 224 by 224 images. With no classes, it gives the feature maps."""

    def __init__(self, num_classes: int = 1000) -> None:
        super().__init__()
        self.num_classes, self._conv1, self._conv2 = num_classes, _pooled(3, 64, 11, 4, 2), _pooled(64, 192, 5, 1, 2)
        self._conv3, self._conv4, self._conv5 = _conv(192, 384, 3), _conv(384, 256, 3), _pooled(256, 256, 3)
        if num_classes > 0:
            start = uniform(9216)
            self._drop1, self._fc6 = dropout(0.5), nn.Linear(9216, 4096, start, start)
            self._drop2, self._fc7 = dropout(0.5), nn.Linear(4096, 4096, start, start)
            self._fc8 = nn.Linear(4096, num_classes, start, start)

    def forward(self, inputs: Tensor) -> Tensor:
        x = self._conv5(relu(self._conv4(relu(self._conv3(self._conv2(self._conv1(inputs)))))))
        if self.num_classes <= 0:
            return x
        return self._fc8(relu(self._fc7(self._drop2(relu(self._fc6(self._drop1(x.flatten(1))))))))


alexnet = builder("alexnet", AlexNet)
