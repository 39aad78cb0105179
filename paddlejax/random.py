"""PyTorch's `random` module, as far as Paddle has it."""

from paddlejax._eager.random import generator as _generator

__all__ = ["initial_seed"]

initial_seed = _generator.initial_seed
