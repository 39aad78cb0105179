"""Layers, and what goes with them."""

from paddlejax.eager.parameter import Parameter
from paddlejax.nn import functional, initializer, layer
from paddlejax.nn.clip import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue
from paddlejax.nn.layer import *
