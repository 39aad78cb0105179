"""Private ops that only passes create."""

from __future__ import annotations

import jax.numpy as jnp

from paddlejax.ops.convolution import convolve
from paddlejax.ops.declaration import Array, Ints, Namespace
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
