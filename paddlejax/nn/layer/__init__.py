"""The layers, by family."""

from paddlejax.nn.layer.common import *
from paddlejax.nn.layer.container import *
from paddlejax.nn.layer.layers import *
