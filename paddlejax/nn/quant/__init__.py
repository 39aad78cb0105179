"""Layers of quantised models."""

from paddlejax.nn.quant import format, quant_layers
from paddlejax.nn.quant.stub import Stub

__all__ = ["Stub", "format", "quant_layers"]
