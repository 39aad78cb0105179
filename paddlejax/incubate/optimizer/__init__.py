"""Optimizers that average over steps, and minimisers of functions."""

from paddlejax.incubate.optimizer import functional
from paddlejax.incubate.optimizer._averaging import LookAhead, ModelAverage
from paddlejax.optimizer import LBFGS

__all__ = ["LBFGS", "LookAhead", "ModelAverage", "functional"]
