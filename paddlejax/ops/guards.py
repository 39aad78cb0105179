"""Checks that a graph must repeat once its sizes are known."""

from __future__ import annotations

import jax.numpy as jnp

from paddlejax.ops.declaration import Array, Namespace
from paddlejax.ops.registry import kernel


def _check_same_shape(x: Array, target: Array) -> None:
    if x.shape != target.shape:
        raise ValueError(f"an op in place gives shape {list(x.shape)}, but its target has {list(target.shape)}")


@kernel(check=_check_same_shape, no_grad="target")
def _same_shape(x: Array, target: Array, *, xp: Namespace = jnp) -> Array:
    return x
