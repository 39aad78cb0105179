"""Quantisation-aware training, and quantisation after training."""

from paddlejax._core import imports
from paddlejax.quantization import observers, quanters
from paddlejax.quantization._base import BaseObserver, BaseQuanter
from paddlejax.quantization._imperative import ImperativePTQ, ImperativeQuantAware
from paddlejax.quantization._quantizers import (
    SUPPORT_ACT_QUANTIZERS,
    SUPPORT_WT_QUANTIZERS,
    AbsmaxQuantizer,
    BaseQuantizer,
    HistQuantizer,
    KLQuantizer,
    PerChannelAbsmaxQuantizer,
    PTQConfig,
    default_ptq_config,
)
from paddlejax.quantization._rewriting import PTQ, QAT
from paddlejax.quantization.config import QuantConfig
from paddlejax.quantization.factory import quanter

__all__ = [
    "PTQ", "QAT", "SUPPORT_ACT_QUANTIZERS", "SUPPORT_WT_QUANTIZERS", "AbsmaxQuantizer", "BaseObserver", "BaseQuanter",
    "BaseQuantizer", "HistQuantizer", "ImperativePTQ", "ImperativeQuantAware", "KLQuantizer", "PTQConfig",
    "PerChannelAbsmaxQuantizer", "QuantConfig", "default_ptq_config", "observers", "quanter", "quanters",
]  # fmt: skip

imports.announce(__name__)
