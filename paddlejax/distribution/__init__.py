"""Probability distributions. They are written in tensor ops, so they have gradients and work in every mode."""

from paddlejax._core.imports import announce as _announce
from paddlejax.distribution import _bounded, _derived, _discrete, _multivariate, _real, kl, transform
from paddlejax.distribution._base import Distribution, ExponentialFamily
from paddlejax.distribution._bounded import *
from paddlejax.distribution._derived import *
from paddlejax.distribution._discrete import *
from paddlejax.distribution._multivariate import *
from paddlejax.distribution._real import *
from paddlejax.distribution.kl import *
from paddlejax.distribution.transform import *

__all__ = ["Distribution", "ExponentialFamily"]
__all__ += [
    name for each in (_bounded, _derived, _discrete, _multivariate, _real, kl, transform) for name in each.__all__
]
_announce(__name__)
