"""PyTorch's `functional` module, as far as Paddle has it."""

from paddlejax.compat import split
from paddlejax.linalg import norm
from paddlejax.tensor import atleast_1d, atleast_2d, atleast_3d, meshgrid, unique_consecutive
from paddlejax.tensor.math import broadcast_shapes
from paddlejax.tensor.products import einsum

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_shapes", "einsum", "meshgrid", "norm", "split",
    "unique_consecutive",
]  # fmt: skip
