"""The parts of Paddle's incubator that model libraries use."""

from paddlejax._core.imports import announce as _announce
from paddlejax.geometric import segment_max, segment_mean, segment_min, segment_sum
from paddlejax.incubate import _operators, asp, autograd, autotune, nn, optimizer
from paddlejax.incubate._operators import *
from paddlejax.incubate.optimizer import LookAhead, ModelAverage

__all__ = ["LookAhead", "ModelAverage", "segment_max", "segment_mean", "segment_min", "segment_sum"]
__all__ += _operators.__all__
_announce(__name__)
