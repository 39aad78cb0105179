"""Private ops for legacy meanings that need a run-time rank or shape, and that PHI has no op for."""

from __future__ import annotations

import math

import jax.numpy as jnp
import numpy as np

from paddlejax.ops.axes import spatial_axes
from paddlejax.ops.creation import sizes_tensor
from paddlejax.ops.declaration import Array, Floats, Lod, Namespace
from paddlejax.ops.interpolation import scaled_size
from paddlejax.ops.registry import kernel


@kernel
def _align_at_axis(x: Array, y: Array, *, axis: int, xp: Namespace = jnp) -> tuple[Array, Array]:
    """Give the operand of lower rank trailing 1s, so that it starts at `axis` of the other."""
    rank = max(x.ndim, y.ndim)

    def align(operand: Array) -> Array:
        shape = operand.shape
        if len(shape) in (0, rank):
            return operand
        while axis + len(shape) > rank and shape[-1:] == (1,):  # Paddle 1.x trimmed these.
            shape = shape[:-1]
        if axis < 0 or axis + len(shape) > rank:
            raise ValueError(f"shape {list(operand.shape)} does not fit at axis {axis} of a tensor of rank {rank}")
        return operand.reshape(shape + (1,) * (rank - axis - len(shape)))

    return align(x), align(y)


@kernel
def _flatten_to_matrix(x: Array, *, axis: int = 1, xp: Namespace = jnp) -> Array:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@kernel
def _scaled_sizes(x: Array, *, scale: Floats, data_format: str, xp: Namespace = jnp) -> Array:
    """The spatial sizes of `x`, each times the one number in `scale`."""
    sizes = [scaled_size(x.shape[axis], *scale) for axis in spatial_axes(x.ndim, data_format)]
    return sizes_tensor(sizes, np.int32, xp)


@kernel
def _row_per_sequence(x: Array, lod: Lod, *, xp: Namespace = jnp) -> Array:
    """A tensor whose first axis counts the sequences of `x`, or its rows if it has no LoD."""
    return lod[-1][1:] if lod else x


@kernel(elementwise=True)
def _round_half_away(x: Array, *, xp: Namespace = jnp) -> Array:
    """Until Paddle 3, halves went away from zero."""
    whole = xp.trunc(x)
    return xp.where(xp.abs(x - whole) >= 0.5, whole + xp.sign(x), whole)
