"""Private: the table of ops. Importing a family's module declares its kernels."""

from paddlejax.ops import (
    activation,
    boxes,
    compatibility,
    convolution,
    creation,
    decoding,
    decompositions,
    dense,
    diagonals,
    elementwise,
    indexing,
    interpolation,
    linalg,
    losses,
    manipulation,
    normalization,
    optimizers,
    padding,
    pooling,
    quantization,
    random,
    recurrent,
    reduction,
    sampling,
    scattering,
    searching,
    sequence,
    special,
    statistics,
    strided,
    suppression,
    tensor_array,
)
from paddlejax.ops.registry import OPS, Op

__all__ = ["OPS", "Op"]
