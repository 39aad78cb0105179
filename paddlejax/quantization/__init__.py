"""Quantisation-aware training, and quantisation after training."""

from paddlejax.quantization import observers, quanters
from paddlejax.quantization._base import BaseObserver, BaseQuanter, quanter
from paddlejax.quantization._rewriting import PTQ, QAT
from paddlejax.quantization.config import QuantConfig

__all__ = ["PTQ", "QAT", "BaseObserver", "BaseQuanter", "QuantConfig", "observers", "quanter", "quanters"]
