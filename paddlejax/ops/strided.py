"""Reading and writing a tensor's storage by offset and strides, which is how a write goes back through any view."""

from __future__ import annotations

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
    positions = _positions(values.shape, strides, offset, xp)
    if xp is not np:
        return storage.reshape(-1).at[positions].set(values).reshape(storage.shape)
    flat = storage.flatten()
    flat[positions] = values
    return flat.reshape(storage.shape)
