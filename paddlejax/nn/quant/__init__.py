"""Layers of quantised models."""

from paddlejax.nn.quant import format

__all__ = ["format"]
