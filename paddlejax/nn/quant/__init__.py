"""Layers of quantised models."""

from paddlejax.nn.quant import format, functional_layers, qat, quant_layers
from paddlejax.nn.quant.functional_layers import *
from paddlejax.nn.quant.quant_layers import QuantStub
from paddlejax.nn.quant.stub import Stub

__all__ = ["QuantStub", "Stub", "format", "qat", "quant_layers"]
__all__ += functional_layers.__all__
