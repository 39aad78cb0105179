"""Reading and writing parts of a tensor."""

from __future__ import annotations

import builtins
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax.ops.axes import resolve_axis
from paddlejax.ops.declaration import Array, IntArray, Ints, IntScalar, Long, Longs, Namespace, Scalars
from paddlejax.ops.registry import IndexRange, kernel
from paddlejax.ops.selection import compacted, places_of

_TO_THE_END = 10_000_000  # The smallest number with which Paddle's exporters spell an open end.


def _index(x: Array, axes: Longs, starts: IntArray, ends: IntArray, steps: IntArray, dropped: Longs) -> tuple[Any, ...]:
    """The NumPy index for Paddle's lists. A dropped axis takes its start alone, which may be a run-time value."""
    if not len(axes) == len(starts) == len(ends) == len(steps):
        raise ValueError(f"axes, starts and ends must have one length, got {len(axes)}, {len(starts)} and {len(ends)}")
    index: list[Any] = [builtins.slice(None)] * x.ndim
    dropped = [resolve_axis(axis, x.ndim) for axis in dropped]
    for axis, start, end, step in zip(axes, starts, ends, steps):
        axis = resolve_axis(axis, x.ndim)
        is_open = not isinstance(x.shape[axis], int) and isinstance(end, int) and end >= _TO_THE_END
        index[axis] = start if axis in dropped else builtins.slice(start, None if is_open else end, step)
    return tuple(index)


def _single_positions(args: Mapping[str, Any]) -> tuple[str, ...]:
    """When every axis is dropped, the positions don't affect the shape: that lets a loop index by its counter."""
    dropped = args.get("decrease_axis") or args.get("decrease_axes") or ()
    return ("starts", "ends") if set(args["axes"]) <= set(dropped) else ()


def _dropped_range(x: Array, axes: Longs, starts: IntArray, dropped: Longs) -> IndexRange | None:
    chosen = [(start, x.shape[axis]) for axis, start in zip(axes, starts) if axis in dropped]
    if not chosen:
        return None
    xp = np if all(isinstance(number, int) for pair in chosen for number in pair) else jnp
    positions, sizes = (xp.stack([xp.asarray(number) for number in column]) for column in zip(*chosen))
    return IndexRange(positions, -sizes, sizes)


def _slice_range(input: Array, axes: Longs, starts: IntArray, decrease_axis: Longs, **_: object) -> IndexRange | None:
    return _dropped_range(input, axes, starts, decrease_axis)


def _set_range(x: Array, axes: Longs, starts: IntArray, decrease_axes: Longs, **_: object) -> IndexRange | None:
    return _dropped_range(x, axes, starts, decrease_axes)


@kernel(may_trace=_single_positions, indices=_slice_range)
def slice(
    input: Array,
    *,
    axes: Longs,
    starts: IntArray,
    ends: IntArray,
    infer_flags: Longs = (),
    decrease_axis: Longs = (),
    xp: Namespace = jnp,
) -> Array:
    index = _index(input, axes, starts, ends, [1] * len(axes), decrease_axis)
    return xp.asarray(input)[(*index, ...)]


@kernel
def strided_slice(
    x: Array, *, axes: Ints, starts: IntArray, ends: IntArray, strides: IntArray, xp: Namespace = jnp
) -> Array:
    return x[(*_index(x, axes, starts, ends, strides, ()), ...)]


@kernel(indices=_set_range)
def _strided_slice_and_drop(
    x: Array,
    *,
    axes: Ints,
    starts: IntArray,
    ends: IntArray,
    strides: IntArray,
    decrease_axes: Longs,
    xp: Namespace = jnp,
) -> Array:
    return x[(*_index(x, axes, starts, ends, strides, decrease_axes), ...)]


@kernel(may_trace=_single_positions, indices=_set_range)
def set_value_with_tensor(
    x: Array,
    values: Array,
    *,
    starts: IntArray,
    ends: IntArray,
    steps: IntArray,
    axes: Longs,
    decrease_axes: Longs = (),
    none_axes: Longs = (),
    xp: Namespace = jnp,
) -> Array:
    x, index = xp.asarray(x), _index(x, axes, starts, ends, steps, decrease_axes)
    target = x[index].shape
    values = values.astype(x.dtype)
    if values.ndim > len(target) and not none_axes and all(size == 1 for size in values.shape[: -len(target) or None]):
        values = values.reshape(values.shape[values.ndim - len(target) :])
    elif values.ndim > len(target) or none_axes:  # The value is shaped for a target with more axes of size 1.
        values = xp.broadcast_to(values, _padded_target(target, decrease_axes, none_axes)).reshape(target)
    if xp is not np:
        return x.at[index].set(values)
    x = x.copy()
    x[index] = values
    return x


def _padded_target(target: tuple[int, ...], decrease_axes: Longs, none_axes: Longs) -> list[int]:
    shape = list(target)
    for axis in sorted(none_axes or decrease_axes, reverse=True):  # Both count the axes of `x`.
        shape.insert(axis - sum(each < axis for each in decrease_axes), 1)
    return shape


@kernel(may_trace=_single_positions, indices=_set_range)
def set_value(
    x: Array,
    *,
    starts: IntArray,
    ends: IntArray,
    steps: IntArray,
    axes: Longs,
    decrease_axes: Longs = (),
    none_axes: Longs = (),
    shape: Longs = (),
    values: Scalars = (),
    xp: Namespace = jnp,
) -> Array:
    source = np.array(values).astype(x.dtype).reshape(shape if len(values) > 1 else ())
    position = {"starts": starts, "ends": ends, "steps": steps, "axes": axes}
    return set_value_with_tensor(x, source, **position, decrease_axes=decrease_axes, none_axes=none_axes, xp=xp)


def _gather_range(x: Array, index: Array, axis: int) -> IndexRange:
    size = x.shape[resolve_axis(axis, x.ndim)]
    return IndexRange(index, -size, size)


@kernel(indices=_gather_range)
def gather(x: Array, index: Array, *, axis: IntScalar = 0, xp: Namespace = jnp) -> Array:
    index = index[:, 0] if index.ndim == 2 and index.shape[1] == 1 else index
    return xp.take(x, xp.where(index < 0, index + x.shape[axis], index), axis, mode="clip")


def _check_embedding(x: Array, weight: Array, **_: object) -> None:
    if x.dtype.kind not in "iu" or weight.ndim != 2:
        raise ValueError(f"expected integer ids and a 2-D table, got {x.dtype} ids and shape {list(weight.shape)}")


@kernel(
    check=_check_embedding,
    indices=lambda x, weight, **_: IndexRange(x, 0, weight.shape[0]),
    index_error=InvalidArgument,
)
def embedding(x: Array, weight: Array, *, padding_idx: Long = -1, sparse: bool = False, xp: Namespace = jnp) -> Array:
    rows = xp.take(weight, x, 0, mode="clip")
    return rows if padding_idx == -1 else xp.where((x == padding_idx)[..., None], 0, rows)


@kernel(host=True, bounded="_padded_select")
def masked_select(x: Array, mask: Array) -> Array:
    if x.shape != mask.shape:
        x, mask = np.broadcast_arrays(x, mask)
    return x[mask]


@kernel(host=True, bounded="_padded_nonzero")
def nonzero(condition: Array) -> Array:
    return np.argwhere(condition)


@kernel
def _padded_select(x: Array, mask: Array) -> tuple[Array, Array]:
    x, mask = (each.reshape(-1) for each in jnp.broadcast_arrays(x, mask))
    return compacted(mask, x, xp=jnp)[0], mask.sum()


@kernel
def _padded_nonzero(condition: Array) -> tuple[Array, Array]:
    return jnp.stack(places_of(condition != 0, condition.size), 1), jnp.count_nonzero(condition)


@kernel
def _counted_nonzero(mask: Array, rows: Array, *, xp: Namespace = jnp) -> Array:
    """`rows` is empty, and as long as the result."""
    return np.argwhere(mask) if xp is np else jnp.stack(places_of(mask, rows.shape[0]), 1)


@kernel
def _masked(x: Array, mask: Array, rows: Array, *, axis: int, xp: Namespace = jnp) -> Array:
    """`x` under a mask of its axes from `axis` on. `rows` is empty, and as long as the result is there."""
    index = (mask,) if xp is np else places_of(mask, rows.shape[0])
    return xp.asarray(x)[(*[builtins.slice(None)] * axis, *index)]


@kernel(indices=_gather_range, index_error=InvalidArgument)
def index_select(x: Array, index: Array, *, axis: int = 0, xp: Namespace = jnp) -> Array:
    return gather(x, index, axis=axis, xp=xp)


def _check_gather_nd(x: Array, index: Array) -> None:
    if not index.ndim or index.shape[-1] > x.ndim:
        raise ValueError(f"an index of shape {list(index.shape)} does not suit a tensor of shape {list(x.shape)}")


def _gather_nd_range(x: Array, index: Array) -> IndexRange:
    sizes = index.__array_namespace__().asarray(x.shape[: index.shape[-1]], index.dtype)
    return IndexRange(index, -sizes, sizes)


@kernel(check=_check_gather_nd, indices=_gather_nd_range)
def gather_nd(x: Array, index: Array, *, xp: Namespace = jnp) -> Array:
    picked = xp.asarray(x)[(*(index[..., column] for column in range(index.shape[-1])), ...)]
    return xp.broadcast_to(picked, index.shape[:-1] + x.shape[index.shape[-1] :])


def _check_repeats(x: Array, repeats: Any, axis: int, **_: object) -> None:
    if getattr(repeats, "shape", ()) not in ((), (1,), (x.shape[resolve_axis(axis, x.ndim)],)):
        raise ValueError(f"repeats of shape {list(repeats.shape)} do not suit axis {axis} of shape {list(x.shape)}")


@kernel(check=_check_repeats)
def repeat_interleave(x: Array, *, repeats: int, axis: int, output_size: Long = -1, xp: Namespace = jnp) -> Array:
    """`output_size` is a hint for the allocation, and does nothing."""
    return xp.repeat(x, repeats, axis)


@kernel(check=_check_repeats, host=True)
def repeat_interleave_with_tensor_index(x: Array, repeats: Array, *, axis: int, output_size: Long = -1) -> Array:
    return np.repeat(x, repeats, axis)
