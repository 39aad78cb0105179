"""Image classifiers. Their state dicts have Paddle's keys, so Paddle's weight files load."""

from paddlejax.vision.models import lenet, mobilenet, resnet, shufflenetv2
from paddlejax.vision.models.lenet import *
from paddlejax.vision.models.mobilenet import *
from paddlejax.vision.models.resnet import *
from paddlejax.vision.models.shufflenetv2 import *

__all__ = [*lenet.__all__, *mobilenet.__all__, *resnet.__all__, *shufflenetv2.__all__]
