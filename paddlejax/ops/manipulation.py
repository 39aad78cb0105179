"""Ops that rearrange elements without computing new ones."""

from __future__ import annotations

import itertools
import math

import jax.numpy as jnp

from paddlejax.ops.axes import resolve_axis
from paddlejax.ops.declaration import Array, Arrays, IntArray, Ints, IntScalar, Longs, Namespace
from paddlejax.ops.registry import kernel


@kernel
def reshape(x: Array, *, shape: IntArray, xp: Namespace = jnp) -> Array:
    if any(isinstance(size, int) and size < -1 for size in shape):
        raise ValueError(f"a size in shape must be -1 or more, got {list(shape)}")
    # A 0 copies the size of that axis, unless that would give elements to an empty tensor.
    copied = [x.shape[axis] if size == 0 and axis < x.ndim else size for axis, size in enumerate(shape)]
    if x.size == 0 and 0 in shape and -1 not in shape and math.prod(copied):
        copied = list(shape)
    return x.reshape(copied)


@kernel
def flatten(x: Array, *, start_axis: int = 1, stop_axis: int = 1, xp: Namespace = jnp) -> Array:
    start, stop = resolve_axis(start_axis, x.ndim), resolve_axis(stop_axis, x.ndim) + 1
    if stop <= start:
        raise ValueError(f"stop_axis {stop_axis} comes before start_axis {start_axis}")
    return x.reshape((*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:]))


@kernel
def squeeze(x: Array, *, axis: IntArray = (), xp: Namespace = jnp) -> Array:
    chosen = {resolve_axis(each, x.ndim) for each in axis} or range(x.ndim)
    # Unlike `== 1`, an ordering raises for a symbolic size that may or may not be 1.
    return x.reshape([size for each, size in enumerate(x.shape) if each not in chosen or size > 1 or size == 0])


@kernel
def unsqueeze(x: Array, *, axis: IntArray = (), xp: Namespace = jnp) -> Array:
    shape = list(x.shape)
    for each in axis:  # Each axis counts in the shape that the earlier ones left.
        shape.insert(resolve_axis(each, len(shape) + 1), 1)
    return x.reshape(shape)


@kernel
def transpose(x: Array, *, perm: Ints, xp: Namespace = jnp) -> Array:
    return xp.transpose(x, [resolve_axis(each, x.ndim) for each in perm])


def _check_one_dtype(x: Arrays, **_: object) -> None:
    dtypes = {each.dtype for each in x if each.dtype.kind != "O"}
    if len(dtypes) > 1:
        raise ValueError(f"all inputs must have one dtype, got {' and '.join(sorted(map(str, dtypes)))}")


@kernel(check=_check_one_dtype)
def concat(x: Arrays, *, axis: IntScalar = 0, xp: Namespace = jnp) -> Array:
    parts = [each for each in x if each.size != 0] or x  # Paddle skips an empty input, whatever its shape.
    return xp.concatenate(parts, resolve_axis(axis, parts[0].ndim))


@kernel(check=_check_one_dtype)
def stack(x: Arrays, *, axis: int = 0, xp: Namespace = jnp) -> Array:
    if {each.shape for each in x} == {(), (1,)}:  # Lists of sizes mix the two.
        x = [each.reshape(()) for each in x]
    return xp.stack(x, resolve_axis(axis, x[0].ndim + 1))


@kernel
def split(x: Array, *, sections: IntArray, axis: IntScalar = 0, xp: Namespace = jnp) -> Arrays:
    axis = resolve_axis(axis, x.ndim)
    rest = x.shape[axis] - sum(size for size in sections if size != -1)
    sizes = [rest if size == -1 else size for size in sections]
    if sum(sizes) != x.shape[axis] or rest < 0:
        raise ValueError(f"sections {list(sections)} do not add up to {x.shape[axis]}, the size of axis {axis}")
    return xp.split(x, list(itertools.accumulate(sizes[:-1])), axis)


@kernel
def split_with_num(x: Array, *, num: int, axis: IntScalar = 0, xp: Namespace = jnp) -> Arrays:
    return xp.split(x, num, resolve_axis(axis, x.ndim))


@kernel
def expand(x: Array, *, shape: IntArray = (), xp: Namespace = jnp) -> Array:
    own = (1,) * (len(shape) - x.ndim) + x.shape
    return xp.broadcast_to(x, [own[axis] if size == -1 else size for axis, size in enumerate(shape)])


@kernel
def tile(x: Array, *, repeat_times: IntArray = (), xp: Namespace = jnp) -> Array:
    return xp.tile(x, repeat_times)


def _check_expand_as(x: Array, y: Array | None, *, target_shape: Ints) -> None:
    target = target_shape if y is None else y.shape
    if x.ndim > len(target) or any(to != -1 and size not in (1, to) for size, to in zip(x.shape[::-1], target[::-1])):
        raise ValueError(f"shape {list(x.shape)} cannot be expanded to {list(target)}")


@kernel(check=_check_expand_as)
def expand_as(x: Array, y: Array | None = None, *, target_shape: Ints = (), xp: Namespace = jnp) -> Array:
    return expand(x, shape=target_shape if y is None else y.shape, xp=xp)


@kernel
def unstack(x: Array, *, axis: int = 0, num: int = 0, xp: Namespace = jnp) -> Arrays:
    axis = resolve_axis(axis, x.ndim)
    if num not in (0, x.shape[axis]):
        raise ValueError(f"num is {num}, but axis {axis} has size {x.shape[axis]}")
    return [each.squeeze(axis) for each in xp.split(x, x.shape[axis], axis)]


@kernel
def flip(x: Array, *, axis: Ints, xp: Namespace = jnp) -> Array:
    return xp.flip(x, tuple({resolve_axis(each, x.ndim) for each in axis})) if x.ndim else x


def _check_roll(x: Array, *, shifts: IntArray, axis: Longs) -> None:
    if len(shifts) != max(len(axis), 1):
        raise ValueError(f"shifts {list(shifts)} do not pair up with axis {list(axis)}")
    if not all(-x.ndim <= each < x.ndim for each in axis):
        raise ValueError(f"axis {list(axis)} is out of range for a tensor of rank {x.ndim}")


@kernel(check=_check_roll)
def roll(x: Array, *, shifts: IntArray = (), axis: Longs = (), xp: Namespace = jnp) -> Array:
    return xp.roll(x, tuple(shifts), tuple(resolve_axis(each, x.ndim) for each in axis) or None)


@kernel
def broadcast_tensors(input: Arrays, *, xp: Namespace = jnp) -> Arrays:
    return list(xp.broadcast_arrays(*input))
