"""Paddle's fused layers. XLA does the fusing, so they are the plain computations under these names and weights."""

from paddlejax.incubate.nn import _layers, functional
from paddlejax.incubate.nn._layers import *

__all__ = [*_layers.__all__, "functional"]
