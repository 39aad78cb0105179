"""Fully connected layers, and attention."""

from __future__ import annotations

import math

import jax.numpy as jnp

from paddlejax.ops.activation import softmax
from paddlejax.ops.declaration import Array, DType, Namespace
from paddlejax.ops.registry import kernel


def _check_linear(input: Array, weight: Array, bias: Array | None, *, transpose_weight: bool) -> None:
    if input.dtype != weight.dtype:
        raise ValueError(f"the input is {input.dtype} but the weight is {weight.dtype}")
    if not input.ndim or weight.ndim != 2 or input.shape[-1] != weight.shape[transpose_weight]:
        raise ValueError(f"an input of shape {list(input.shape)} does not suit a weight of shape {list(weight.shape)}")


@kernel(check=_check_linear)
def linear_v2(
    input: Array, weight: Array, bias: Array | None = None, *, transpose_weight: bool = False, xp: Namespace = jnp
) -> Array:
    count, weight = math.prod(input.shape[:-1]), weight.T if transpose_weight else weight
    if isinstance(count, int):
        # One product of matrices: NumPy would loop over the batch, and XLA would transpose for the weight's gradient.
        y = (input.reshape(count, input.shape[-1]) @ weight).reshape(*input.shape[:-1], weight.shape[1])
    else:  # Flattening would bury a padded axis.
        y = input @ weight
    return y if bias is None else y + bias


@kernel
def _linear_in(input: Array, weight: Array, bias: Array | None, *, dtype: DType) -> Array:
    """`linear_v2` with the casts of `auto_cast`. As ops of their own, those are half of a transformer's recording."""
    input, weight = input.astype(dtype), weight.astype(dtype)
    _check_linear(input, weight, bias, transpose_weight=False)
    return linear_v2(input, weight, None if bias is None else bias.astype(dtype))


@kernel
def bilinear(x: Array, y: Array, weight: Array, bias: Array | None = None, *, xp: Namespace = jnp) -> Array:
    if (x.ndim, y.ndim) != (2, 2) or x.shape[0] != y.shape[0] or weight.shape[1:] != (x.shape[1], y.shape[1]):
        raise ValueError(f"inputs {list(x.shape)} and {list(y.shape)} do not suit a weight {list(weight.shape)}")
    product = xp.sum((x @ weight) * y, -1).T
    return product if bias is None else product + bias


@kernel
def _split_heads(x: Array, *, heads: int, xp: Namespace = jnp) -> Array:
    """[batch, length, width] as [batch, heads, length, width / heads]."""
    if x.ndim != 3:
        raise ValueError(f"attention takes [batch, length, width], got shape {list(x.shape)}")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


@kernel
def _attention_weights(query: Array, key: Array, mask: Array | None, *, scale: float, xp: Namespace = jnp) -> Array:
    """`mask` is added to the scores."""
    scores = ((query * scale) @ key.mT).astype(jnp.promote_types(query.dtype, "float32"), copy=False)
    return softmax(scores if mask is None else scores + mask, xp=xp).astype(query.dtype, copy=False)


@kernel
def _join_heads(x: Array, *, xp: Namespace = jnp) -> Array:
    """The inverse of `_split_heads`."""
    return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], x.shape[1] * x.shape[3])
