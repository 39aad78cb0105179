"""Control flow, and layers as functions that make their own parameters."""

from paddlejax._builder.control import case, cond, switch_case, while_loop
from paddlejax.static._callbacks import py_func, static_pylayer
from paddlejax.static.nn._layers import (
    batch_norm,
    bilinear_tensor_product,
    conv2d,
    conv2d_transpose,
    conv3d,
    conv3d_transpose,
    deform_conv2d,
    embedding,
    fc,
    group_norm,
    instance_norm,
    layer_norm,
    nce,
    prelu,
    row_conv,
    sparse_embedding,
    spectral_norm,
)

__all__ = [name for name in globals() if not name.startswith("_")]
