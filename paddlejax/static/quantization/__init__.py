"""Quantisation of a saved program."""

from paddlejax.static.quantization import quant_config
from paddlejax.static.quantization._post_training import PostTrainingQuantization

__all__ = ["PostTrainingQuantization", "quant_config"]
