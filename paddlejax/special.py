"""PyTorch's `special` module, as far as Paddle has it."""

from paddlejax.tensor import softmax
from paddlejax.tensor.math import expm1
from paddlejax.tensor.stat import logsumexp

__all__ = ["expm1", "logsumexp", "softmax"]
