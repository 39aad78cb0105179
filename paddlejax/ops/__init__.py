"""Private: the table of ops. Importing a family's module declares its kernels."""

from paddlejax.ops import (  # noqa: F401
    activation,
    compatibility,
    convolution,
    creation,
    elementwise,
    indexing,
    interpolation,
    linalg,
    manipulation,
    normalization,
    pooling,
    reduction,
    tensor_array,
)
from paddlejax.ops.registry import OPS, Op

__all__ = ["OPS", "Op"]
