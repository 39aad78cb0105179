"""Maximum and average pooling."""

from __future__ import annotations

import itertools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from paddlejax._core.errors import InvalidArgument
from paddlejax.ops.axes import in_3d, is_inexact, spatial_axes, window_padding
from paddlejax.ops.declaration import Array, IntArray, Ints, Namespace
from paddlejax.ops.registry import IndexRange, kernel


def _check_pool(x: Array, *, kernel_size: IntArray, pooling_type: str, **_: object) -> None:
    if x.ndim != len(kernel_size) + 2:
        raise ValueError(f"the input must have {len(kernel_size) + 2} dimensions, got shape {list(x.shape)}")
    if not is_inexact(x):
        raise ValueError(f"pooling needs floats, got {x.dtype}")
    if pooling_type not in ("max", "avg"):
        raise ValueError(f"pooling_type must be max or avg, got {pooling_type!r}")


@kernel(check=_check_pool)
def pool2d(
    x: Array,
    *,
    kernel_size: IntArray,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    ceil_mode: bool = False,
    exclusive: bool = True,
    data_format: str = "NCHW",
    pooling_type: str = "max",
    global_pooling: bool = False,
    adaptive: bool = False,
    padding_algorithm: str = "EXPLICIT",
) -> Array:
    axes = spatial_axes(x.ndim, data_format)
    reduce = jnp.max if pooling_type == "max" else jnp.mean
    if global_pooling or (adaptive and set(kernel_size) == {1}):
        return reduce(x, tuple(axes), keepdims=True)
    if adaptive:
        for axis, count in zip(axes, kernel_size):
            x = _pool_into(x, axis, count, reduce)
        return x

    sizes = [x.shape[axis] for axis in axes]
    padding = window_padding(sizes, kernel_size, strides, paddings, padding_algorithm)
    overhang = [_overhang(n + sum(pad) - k, s, ceil_mode) for n, pad, k, s in zip(sizes, padding, kernel_size, strides)]
    reach = [(before, after + more) for (before, after), more in zip(padding, overhang)]
    window, steps, edges = [1] * x.ndim, [1] * x.ndim, [(0, 0)] * x.ndim
    for axis, k, s, edge in zip(axes, kernel_size, strides, reach):
        window[axis], steps[axis], edges[axis] = k, s, edge
    if pooling_type == "max":
        largest = lax.reduce_window(x, np.array(-np.inf, x.dtype), lax.max, window, steps, edges)
        may_miss = any(not isinstance(n, int) or n >= k for edge, k in zip(reach, kernel_size) for n in edge)
        return jnp.maximum(largest, jnp.finfo(x.dtype).min) if may_miss else largest  # For a window of only padding.

    total = lax.reduce_window(x, np.zeros((), x.dtype), lax.add, window, steps, edges)
    if all(edge == (0, 0) for edge in reach):
        return total / math.prod(kernel_size)
    for axis, n, (before, _) in zip(axes, sizes, padding):
        first = lax.broadcasted_iota(np.int32, total.shape, axis) * steps[axis] - before
        low, high = (0, n) if exclusive else (-before, n + before)  # Paddle takes the padding to be symmetric.
        total /= (jnp.minimum(first + window[axis], high) - jnp.maximum(first, low)).astype(x.dtype)
    return total


kernel(in_3d(pool2d), names="pool3d", check=_check_pool)


def _overhang(slack: Any, stride: int, ceil_mode: bool) -> Any:
    """How far the last window passes the padded input, which is `slack` longer than one window."""
    if isinstance(slack, int) and slack < 0:  # C++ division rounds towards zero, which leaves one window.
        if slack <= -stride:
            raise ValueError("the input is smaller than the pooling window")
        return -slack
    return -slack % stride if ceil_mode else 0


def _pool_into(x: Array, axis: int, count: int, reduce: Any) -> Array:
    """Adaptive pooling of one axis into `count` bins, which overlap where they don't divide it."""
    size = x.shape[axis]
    if not count:
        return lax.slice_in_dim(x, 0, 0, axis=axis)
    if size % count == 0:
        return reduce(x.reshape(*x.shape[:axis], count, size // count, *x.shape[axis + 1 :]), axis + 1)
    bins = [lax.slice_in_dim(x, i * size // count, -(-(i + 1) * size // count), axis=axis) for i in range(count)]
    return jnp.stack([reduce(each, axis) for each in bins], axis)


@kernel(
    names="max_pool2d_with_index max_pool3d_with_index", check=lambda **args: _check_pool(**args, pooling_type="max")
)
def max_pool_with_index(
    x: Array,
    *,
    kernel_size: Ints,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
    xp: Namespace = jnp,
) -> tuple[Array, Array]:
    if global_pooling or (adaptive and set(kernel_size) == {1}):  # Spelt so that it holds for symbolic sizes.
        rows = x.reshape(*x.shape[:2], *[1] * (x.ndim - 3), math.prod(x.shape[2:]))
        best = xp.argmax(rows, -1, keepdims=True)
        return xp.take_along_axis(rows, best, -1), best.astype("int32")
    windows = []
    for axis, (n, k) in enumerate(zip(x.shape[2:], kernel_size)):
        if adaptive:
            windows.append([(i * n // k, -(-(i + 1) * n // k)) for i in range(k)])
        else:
            slack = n + 2 * paddings[axis] - k
            last = slack + _overhang(slack, strides[axis], ceil_mode) - paddings[axis]
            windows.append([(first, first + k) for first in range(-paddings[axis], last + 1, strides[axis])])
    return _largest_in(x, windows, xp)


def _fractional_spans(size: int, count: int, width: int, u: float) -> list[tuple[int, int]]:
    if not 0 < count + max(width - 1, 0) <= size:
        raise ValueError(f"{count} windows do not fit an axis of {size}")
    step = np.float32(size - width) / np.float32(max(count - (width > 0), 1))
    if not width:  # This keeps the first and the last window near the others' size.
        u *= float(min((size // count + 2) / step - 1, (size + 1 - size // count) / step - (count - 1)))
    starts = [int((np.float32(u) + index) * step) - int(np.float32(u) * step) for index in range(count + 1)]
    return [(first, min(first + width if width else after, size)) for first, after in itertools.pairwise(starts)]


@kernel(names="fractional_max_pool2d fractional_max_pool3d")
def fractional_max_pool(
    x: Array,
    *,
    output_size: Ints,
    kernel_size: Ints = (0, 0, 0),
    random_u: float = 0.0,
    return_mask: bool = True,
    xp: Namespace = jnp,
) -> tuple[Array, Array]:
    if not random_u:
        raise NotImplementedError("fractional pooling that draws its own random_u")
    return _largest_in(
        x, [_fractional_spans(*each, random_u) for each in zip(x.shape[2:], output_size, kernel_size)], xp
    )


def _largest_in(x: Array, windows: Any, xp: Namespace) -> tuple[Array, Array]:
    """The first maximum of each window, and its flat place in the image. `windows` lists the spans on each axis."""
    sizes = x.shape[2:]
    if not all(windows):
        shape = (*x.shape[:2], *map(len, windows))
        return xp.zeros(shape, x.dtype), xp.zeros(shape, "int32")
    places = xp.broadcast_to(xp.arange(math.prod(sizes), dtype="int32").reshape(sizes), x.shape)
    for axis, spans in reversed(list(enumerate(windows, 2))):
        first, end = np.array(spans).T[..., None]
        # Short windows repeat an element, which changes neither the maximum nor where it first appears.
        taps = np.minimum(first + np.arange((end - first).max()), end - 1).clip(0, x.shape[axis] - 1)
        x, places = xp.take(x, taps, axis, mode="clip"), xp.take(places, taps, axis, mode="clip")
        best = xp.argmax(x, axis + 1, keepdims=True)
        x, places = (xp.take_along_axis(each, best, axis + 1).squeeze(axis + 1) for each in (x, places))
    meets = [[first < n and end > 0 for first, end in spans] for spans, n in zip(windows, sizes)]
    if not (inside := np.all(np.meshgrid(*meets, indexing="ij"), 0)).all():  # A window of only padding.
        return xp.where(inside, x, xp.asarray(jnp.finfo(x.dtype).min, x.dtype)), xp.where(inside, places, -1)
    return x, places


def _unpool_range(indices: Array, output_size: Ints, **_: object) -> IndexRange:
    return IndexRange(indices, 0, math.prod(output_size))


@kernel(indices=_unpool_range, index_error=InvalidArgument)
def unpool(
    x: Array,
    indices: Array,
    *,
    ksize: Ints,
    strides: Ints = (1, 1),
    padding: Ints = (0, 0),
    output_size: IntArray,
    data_format: str = "NCHW",
) -> Array:
    return unpool3d(
        x, indices, ksize=ksize, strides=strides, paddings=padding, output_size=output_size, data_format=data_format
    )


@kernel(indices=_unpool_range, index_error=InvalidArgument)
def unpool3d(
    x: Array,
    indices: Array,
    *,
    ksize: Ints,
    strides: Ints = (1, 1, 1),
    paddings: Ints = (0, 0, 0),
    output_size: Ints,
    data_format: str = "NCDHW",
) -> Array:
    """The window served only to work out `output_size`."""
    if x.shape != indices.shape or indices.dtype.kind != "i":
        raise ValueError(f"expected integer indices of shape {list(x.shape)}, got {indices.dtype}{list(indices.shape)}")
    if data_format.endswith("C"):
        raise ValueError(f"the channels must come first, got {data_format}")
    planes = x.shape[0] * x.shape[1]
    canvas = jnp.zeros((planes, math.prod(output_size)), x.dtype)
    canvas = canvas.at[jnp.arange(planes)[:, None], indices.reshape(planes, -1)].set(x.reshape(planes, -1))
    return canvas.reshape(*x.shape[:2], *output_size)
