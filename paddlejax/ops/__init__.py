"""Private: the table of ops. Importing a family's module declares its kernels."""

from paddlejax.ops import (  # noqa: F401
    activation,
    boxes,
    compatibility,
    convolution,
    creation,
    decoding,
    elementwise,
    indexing,
    interpolation,
    linalg,
    manipulation,
    normalization,
    padding,
    pooling,
    quantization,
    recurrent,
    reduction,
    sampling,
    sequence,
    suppression,
    tensor_array,
)
from paddlejax.ops.registry import OPS, Op

__all__ = ["OPS", "Op"]
