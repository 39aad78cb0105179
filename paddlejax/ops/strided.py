"""Reading and writing a tensor's storage by offsets and strides, and what a write through a view does to gradients."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from paddlejax.ops.declaration import Array, Long, Longs, Namespace, Shape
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


def _is_a_block(length: int, step: int, size: int) -> bool:
    """Whether XLA's dynamic slices serve. JAX cannot tell that a symbolic length fits."""
    return length == 1 or (step == 1 and isinstance(length, int) and isinstance(size, int))


def _window_index(rank: int, *lists: Longs) -> tuple[slice, ...]:
    index = [slice(None)] * rank
    for axis, offset, length, step in zip(*lists):
        end = offset + length * step
        index[axis] = slice(offset, None if end < 0 else end, step)
    return tuple(index)


@kernel
def _read_window(
    x: Array, *, axes: Longs, offsets: Longs, lengths: Shape, steps: Longs, dropped: Longs, xp: Namespace = jnp
) -> Array:
    """A slice that lies inside `x`. Its offsets may be run-time values."""
    if xp is np:
        return x[_window_index(x.ndim, axes, offsets, lengths, steps)].squeeze(tuple(dropped))
    for axis, offset, length, step in zip(axes, offsets, lengths, steps):
        if _is_a_block(length, step, x.shape[axis]):
            x = lax.dynamic_slice_in_dim(x, offset, length, axis, allow_negative_indices=False)
        else:
            x = jnp.take(x, offset + step * jnp.arange(length), axis, mode="clip")
    return x.squeeze(tuple(dropped))


@kernel
def _write_window(
    x: Array,
    values: Array,
    *,
    axes: Longs,
    offsets: Longs,
    lengths: Shape,
    steps: Longs,
    dropped: Longs,
    xp: Namespace = jnp,
) -> Array:
    """`x` with `values` in such a slice."""
    shape = [dict(zip(axes, lengths)).get(*each) for each in enumerate(x.shape)]
    values = xp.broadcast_to(values.astype(x.dtype), [size for axis, size in enumerate(shape) if axis not in dropped])
    values = xp.expand_dims(values, tuple(dropped))
    if 0 in shape:
        return x
    if xp is np:
        x = x.copy()
        x[_window_index(x.ndim, axes, offsets, lengths, steps)] = values
        return x
    corner, masks = [jnp.int32(0)] * x.ndim, []
    for axis, offset, length, step in zip(axes, offsets, lengths, steps):
        if _is_a_block(length, step, x.shape[axis]):
            corner[axis] = jnp.asarray(offset, np.int32)
        else:  # The whole axis is written, with its old elements outside the window.
            places, between = jnp.divmod(jnp.arange(x.shape[axis]) - offset, step)
            values = jnp.take(values, places, axis, mode="clip")
            masks.append(((places >= 0) & (places < length) & (between == 0)).reshape(-1, *[1] * (x.ndim - axis - 1)))
    for mask in masks:
        values = jnp.where(mask, values, lax.dynamic_slice(x, corner, values.shape, allow_negative_indices=False))
    return lax.dynamic_update_slice(x, values, corner, allow_negative_indices=False)


@jax.custom_jvp
def _overwrite(x: Array, values: Array) -> Array:
    return values


_overwrite.defjvp(lambda primals, tangents: (_overwrite(*primals), tangents[0]))


@kernel
def _overwritten(x: Array, values: Array, *, xp: Namespace = jnp) -> Array:
    """`x` after a write that the tape was not told of: it has these values, and its gradient goes where it did."""
    return values if xp is np else _overwrite(x, values)
