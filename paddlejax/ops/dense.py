"""Fully connected layers, and attention."""

from __future__ import annotations

import math

import jax.numpy as jnp

from paddlejax.ops.declaration import Array, Namespace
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
    # One product of matrices: NumPy would loop over the batch, and XLA would transpose for the weight's gradient.
    rows = input.reshape(math.prod(input.shape[:-1]), input.shape[-1]) @ (weight.T if transpose_weight else weight)
    y = rows.reshape(*input.shape[:-1], rows.shape[1])
    return y if bias is None else y + bias
