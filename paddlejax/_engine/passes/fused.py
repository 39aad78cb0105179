"""Private ops that only passes create."""

from __future__ import annotations

import math

import jax.numpy as jnp
import numpy as np

from paddlejax.ops.convolution import convolve
from paddlejax.ops.declaration import Array, DType, Ints, Namespace
from paddlejax.ops.quantization import to_levels
from paddlejax.ops.registry import kernel


def _check_conv(input: Array, filter: Array, *, groups: int, **_: object) -> None:
    if input.shape[-1] != filter.shape[2] * groups:
        raise ValueError(f"the filter expects {filter.shape[2] * groups} channels, got {input.shape[-1]}")


@kernel(check=_check_conv)
def _conv_channels_last(
    input: Array, filter: Array, *, strides: Ints, paddings: Ints, padding_algorithm: str, dilations: Ints, groups: int
) -> Array:
    """NHWC input, and the filter as [height, width, in, out]."""
    return convolve(input, filter, (3, 2, 0, 1), strides, paddings, padding_algorithm, dilations, groups, "NHWC")


@kernel
def _to_channels_last(x: Array, *, broadcast: bool, xp: Namespace = jnp) -> Array:
    """With `broadcast`, `x` may lack leading axes."""
    if x.ndim > 4 or (x.ndim < 4 and not broadcast):
        raise ValueError(f"the input must have 4 dimensions, got shape {list(x.shape)}")
    if not x.ndim:  # It stays so, since it promotes differently.
        return x
    return x.reshape((1,) * (4 - x.ndim) + x.shape).transpose(0, 2, 3, 1)


@kernel(elementwise=True)
def _levels(x: Array, *, scale: float, qmax: int, round_type: int, xp: Namespace = jnp) -> Array:
    return to_levels(x, xp.asarray(scale, x.dtype), qmax, round_type, xp)


@kernel(check=lambda x, y, groups, **_: _check_conv(x, y, groups=groups))
def _narrow_conv(
    x: Array,
    y: Array,
    *,
    dtype: DType,
    strides: Ints,
    paddings: Ints,
    padding_algorithm: str,
    dilations: Ints,
    groups: int,
) -> Array:
    """`_conv_channels_last` of operands in `dtype`. The sums are made in 32 bits, and come as float32."""
    geometry = strides, paddings, padding_algorithm, dilations, groups
    return convolve(x.astype(dtype), y.astype(dtype), (3, 2, 0, 1), *geometry, "NHWC", _sums(dtype)).astype(jnp.float32)


@kernel
def _narrow_matmul(x: Array, y: Array, *, dtype: DType, transpose_y: bool, x_num_col_dims: int) -> Array:
    """Likewise. With `x_num_col_dims`, the axes of `x` from that one on are merged first."""
    x = x.reshape(*x.shape[:x_num_col_dims], math.prod(x.shape[x_num_col_dims:])) if x_num_col_dims else x
    y = y.mT if transpose_y and y.ndim > 1 else y
    if not x.ndim or not y.ndim or x.shape[-1] != y.shape[max(y.ndim - 2, 0)]:
        raise ValueError(f"shapes {list(x.shape)} and {list(y.shape)} cannot be multiplied")
    return jnp.matmul(x.astype(dtype), y.astype(dtype), preferred_element_type=_sums(dtype)).astype(jnp.float32)


def _sums(dtype: np.dtype) -> type:
    return jnp.int32 if dtype.kind == "i" else jnp.float32
