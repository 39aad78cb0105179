"""Layers for sparse tensors."""

from paddlejax.sparse.nn import _layers, functional
from paddlejax.sparse.nn._layers import *

__all__ = _layers.__all__
