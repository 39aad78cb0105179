"""Transforms of PIL images, [height, width, channels] arrays and [channels, height, width] tensors."""

from paddlejax.vision.transforms import functional, transforms
from paddlejax.vision.transforms.functional import *
from paddlejax.vision.transforms.transforms import *

__all__ = [*functional.__all__, *transforms.__all__]
