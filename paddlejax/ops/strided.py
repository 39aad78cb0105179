"""Reading and writing a tensor's storage by offset and strides, and what a write through a view does to gradients."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np

from paddlejax.ops.declaration import Array, Long, Longs, Namespace
from paddlejax.ops.registry import kernel


def _positions(shape: Longs, strides: Longs, offset: int, xp: Namespace) -> Array:
    return sum((index * stride for index, stride in zip(xp.indices(shape, sparse=True), strides)), xp.asarray(offset))


def _check_as_strided(input: Array, *, dims: Longs, stride: Longs, offset: int) -> None:
    if len(dims) != len(stride) or min((*dims, *stride, offset)) < 0:
        raise ValueError(f"shape and stride must be equally many numbers, none negative; got {dims} and {stride}")
    if all(dims) and offset + sum((size - 1) * step for size, step in zip(dims, stride)) >= input.size:
        raise ValueError(f"shape {list(dims)} with stride {list(stride)} passes the end of {input.size} elements")


@kernel(check=_check_as_strided)
def as_strided(input: Array, *, dims: Longs, stride: Longs, offset: Long = 0, xp: Namespace = jnp) -> Array:
    """`offset` counts elements, where Paddle's public function counts bytes."""
    if xp is np:
        steps = [step * input.itemsize for step in stride]
        return np.lib.stride_tricks.as_strided(np.ravel(input)[offset:], dims, steps)
    return input.reshape(-1)[_positions(dims, stride, offset, xp)]


@kernel
def _write_strided(storage: Array, values: Array, *, strides: Longs, offset: Long, xp: Namespace = jnp) -> Array:
    """Of the values that windows which overlap have for one element, one that changes it wins."""
    positions = xp.broadcast_to(_positions(values.shape, strides, offset, xp), values.shape)
    flat = storage.flatten()
    changes = flat[positions] != values
    if xp is not np:
        flat = flat.at[positions].set(values).at[jnp.where(changes, positions, flat.size)].set(values, mode="drop")
    else:
        flat[positions] = values
        flat[positions[changes]] = values[changes]
    return flat.reshape(storage.shape)


@jax.custom_jvp
def _overwrite(x: Array, values: Array) -> Array:
    return values


_overwrite.defjvp(lambda primals, tangents: (_overwrite(*primals), tangents[0]))


@kernel
def _overwritten(x: Array, values: Array, *, xp: Namespace = jnp) -> Array:
    """`x` after a write that the tape was not told of: it has these values, and its gradient goes where it did."""
    return values if xp is np else _overwrite(x, values)
