"""LeNet (LeCun et al., 1998)."""

from __future__ import annotations

from paddlejax import nn
from paddlejax._eager.tensor import Tensor

__all__ = ["LeNet"]


class LeNet(nn.Layer):
    """A classifier of [N, 1, 28, 28] images. With no classes, it gives the feature maps."""

    def __init__(self, num_classes: int = 10) -> None:
        super().__init__()
        self.num_classes = num_classes
        stages = [(nn.Conv2D(*sizes), nn.ReLU(), nn.MaxPool2D(2, 2)) for sizes in [(1, 6, 3, 1, 1), (6, 16, 5)]]
        self.features = nn.Sequential(*stages[0], *stages[1])
        if num_classes > 0:
            self.fc = nn.Sequential(*map(nn.Linear, (400, 120, 84), (120, 84, num_classes)))

    def forward(self, inputs: Tensor) -> Tensor:
        maps = self.features(inputs)
        return self.fc(maps.flatten(1)) if self.num_classes > 0 else maps
