"""Image classifiers. Their state dicts have Paddle's keys, so Paddle's weight files load."""

from paddlejax.vision.models import lenet, mobilenet, resnet
from paddlejax.vision.models.lenet import *
from paddlejax.vision.models.mobilenet import *
from paddlejax.vision.models.resnet import *

__all__ = [*lenet.__all__, *mobilenet.__all__, *resnet.__all__]
