"""PyTorch's `special` module, as far as Paddle has it."""

from paddlejax.tensor import expm1, logsumexp, softmax

__all__ = ["expm1", "logsumexp", "softmax"]
