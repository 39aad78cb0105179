"""Image classifiers. Their state dicts have Paddle's keys, so Paddle's weight files load."""

from paddlejax.vision.models.alexnet import *
from paddlejax.vision.models.densenet import *
from paddlejax.vision.models.googlenet import *
from paddlejax.vision.models.inceptionv3 import *
from paddlejax.vision.models.lenet import *
from paddlejax.vision.models.mobilenet import *
from paddlejax.vision.models.resnet import *
from paddlejax.vision.models.shufflenetv2 import *
from paddlejax.vision.models.squeezenet import *
from paddlejax.vision.models.vgg import *

__all__ = [name for name, value in globals().items() if callable(value) and not name.startswith("_")]
