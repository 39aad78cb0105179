"""The rarer norms, order statistics, scores and short formulas."""

from __future__ import annotations

import math

import jax.numpy as jnp

from paddlejax.ops.axes import resolve_axis, spatial_axes, window_padding
from paddlejax.ops.declaration import Array, Ints, Longs, Namespace, Shape
from paddlejax.ops.elementwise import NONZERO_DIVISOR, divide
from paddlejax.ops.pooling import _overhang, pool2d
from paddlejax.ops.reduction import _axes, argsort, p_norm
from paddlejax.ops.registry import kernel
from paddlejax.ops.statistics import _median


@kernel
def amax(x: Array, *, axis: Longs = (), keepdim: bool = False, xp: Namespace = jnp) -> Array:
    return xp.max(x, _axes(x, axis), keepdims=keepdim)


@kernel
def amin(x: Array, *, axis: Longs = (), keepdim: bool = False, xp: Namespace = jnp) -> Array:
    return xp.min(x, _axes(x, axis), keepdims=keepdim)


@kernel
def mean_all(x: Array, *, xp: Namespace = jnp) -> Array:
    return xp.mean(x)


@kernel(no_grad="target")
def reduce_as(x: Array, target: Array, *, xp: Namespace = jnp) -> Array:
    sizes = (1,) * (x.ndim - target.ndim) + target.shape
    axes = tuple(axis for axis, size in enumerate(sizes) if size == 1)
    return xp.sum(x, axes, dtype=x.dtype).reshape(target.shape)


@kernel
def kthvalue(x: Array, *, k: int = 1, axis: int = -1, keepdim: bool = False) -> tuple[Array, Array]:
    axis = resolve_axis(axis, x.ndim)
    if not 1 <= k <= (x.shape or (1,))[axis]:
        raise ValueError(f"k must lie between 1 and the size of axis {axis} of {list(x.shape)}, got {k}")
    place = (*[slice(None)] * axis, slice(k - 1, k) if keepdim else k - 1) if x.ndim else ()
    values, positions = argsort(x, axis=axis)
    return values[place], positions[place]


def _middle(x: Array, axis: Shape, keepdim: bool, mode: str, skip_nan: bool, xp: Namespace) -> tuple[Array, Array]:
    """An average comes with the positions of both middle elements, along a new last axis."""
    values, low = _median(x, axis=axis, keepdim=keepdim, average=mode == "avg", skip_nan=skip_nan, xp=xp)
    if mode == "avg":
        low = xp.stack([low, _median(-x, axis=axis, keepdim=keepdim, average=False, skip_nan=skip_nan, xp=xp)[1]], -1)
    return values.astype(x.dtype), low


@kernel
def median(
    x: Array, *, axis: Shape = (), keepdim: bool = True, mode: str = "avg", xp: Namespace = jnp
) -> tuple[Array, Array]:
    return _middle(x, axis, keepdim, mode, False, xp)


@kernel
def nanmedian(
    x: Array, *, axis: Shape = (), keepdim: bool = True, mode: str = "avg", xp: Namespace = jnp
) -> tuple[Array, Array]:
    return _middle(x, axis, keepdim, mode, True, xp)


# Norms


@kernel
def dist(x: Array, y: Array, *, p: float = 2.0, xp: Namespace = jnp) -> Array:
    return p_norm(x - y, porder=p, asvector=True, xp=xp)


@kernel
def l1_norm(x: Array, *, xp: Namespace = jnp) -> Array:
    return p_norm(x, porder=1.0, asvector=True, xp=xp)


@kernel
def squared_l2_norm(x: Array, *, xp: Namespace = jnp) -> Array:
    return xp.sum(x * x).reshape(1)


@kernel
def norm(
    x: Array, *, axis: int, epsilon: float = 1e-10, is_test: bool = False, xp: Namespace = jnp
) -> tuple[Array, Array]:
    lengths = xp.sqrt(xp.sum(x * x, resolve_axis(axis, x.ndim), keepdims=True) + epsilon)
    return x / lengths, lengths


@kernel(no_grad=True)
def clip_by_norm(x: Array, *, max_norm: float, xp: Namespace = jnp) -> Array:
    return x * (max_norm / xp.maximum(p_norm(x, asvector=True, xp=xp), max_norm))


@kernel
def lp_pool2d(
    x: Array,
    *,
    kernel_size: Shape,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    ceil_mode: bool = False,
    exclusive: bool = True,  # A sum is the same with and without the padding.
    data_format: str = "NCHW",
    pooling_type: str = "lp",
    global_pooling: bool = False,
    adaptive: bool = False,
    padding_algorithm: str = "EXPLICIT",
    norm_type: float = 2.0,
) -> Array:
    if adaptive or global_pooling:
        raise NotImplementedError("adaptive or global pooling")
    axes, edges, is_max = spatial_axes(x.ndim, data_format), [(0, 0)] * x.ndim, norm_type == math.inf
    padding = window_padding([x.shape[axis] for axis in axes], kernel_size, strides, paddings, padding_algorithm)
    for axis, (before, after), size, stride in zip(axes, padding, kernel_size, strides):
        edges[axis] = before, after + _overhang(x.shape[axis] + before + after - size, stride, ceil_mode)
    padded = jnp.pad(x, edges, constant_values=-math.inf) if is_max else jnp.pad(x**norm_type, edges)
    how = "max" if is_max else "avg"
    pooled = pool2d(padded, kernel_size=kernel_size, strides=strides, data_format=data_format, pooling_type=how)
    return pooled if is_max else (pooled * math.prod(kernel_size)) ** (1 / norm_type)


# Single elements


@kernel(elementwise=True, no_grad="weight")
def lerp(x: Array, y: Array, weight: Array, *, xp: Namespace = jnp) -> Array:
    return x + (y - x) * weight.astype(x.dtype)


@kernel(elementwise=True)
def stanh(x: Array, *, scale_a: float = 0.67, scale_b: float = 1.7159, xp: Namespace = jnp) -> Array:
    return xp.tanh(x * scale_a) * scale_b


@kernel(elementwise=True, requires=NONZERO_DIVISOR, no_grad=True)
def trunc_divide(x: Array, y: Array, *, xp: Namespace = jnp) -> Array:
    return xp.trunc(divide(x, y, xp=xp))


@kernel
def rrelu(
    x: Array, *, lower: float = 1 / 8, upper: float = 1 / 3, is_test: bool = False, xp: Namespace = jnp
) -> tuple[Array, Array]:
    if not is_test:
        raise NotImplementedError("random slopes; save the program with training=False")
    slopes = xp.where(x >= 0, 1, xp.asarray((lower + upper) / 2, x.dtype))
    return x * slopes, slopes


# Labels and scores


@kernel(no_grad="prior_dist")
def label_smooth(label: Array, prior_dist: Array | None = None, *, epsilon: float = 0.0, xp: Namespace = jnp) -> Array:
    prior = 1 / label.shape[-1] if prior_dist is None else prior_dist.reshape(-1)
    return label * (1 - epsilon) + prior * epsilon


@kernel(no_grad="label")
def log_loss(input: Array, label: Array, *, epsilon: float, xp: Namespace = jnp) -> Array:
    return (label - 1) * xp.log(1 - input + epsilon) - label * xp.log(input + epsilon)


@kernel(no_grad="labels")
def hinge_loss(logits: Array, labels: Array, *, xp: Namespace = jnp) -> Array:
    return xp.maximum(1 - logits * (2 * labels - 1), 0)


@kernel(no_grad=True)
def accuracy(x: Array, indices: Array, label: Array, *, xp: Namespace = jnp) -> tuple[Array, Array, Array]:
    hits = (indices == label.reshape(-1, 1)).any(1)
    correct, total = hits.sum(dtype="int32"), xp.asarray(hits.size, "int32")
    return (correct / xp.maximum(total, 1)).astype("float32"), correct, total


@kernel(no_grad="cvm")
def cvm(x: Array, cvm: Array, *, use_cvm: bool = True, xp: Namespace = jnp) -> Array:
    """The first two columns count shows and clicks. Only Paddle's gradient reads `cvm`."""
    shows, clicks = xp.log(x[:, :1] + 1), xp.log(x[:, 1:2] + 1)
    return xp.concatenate([shows, clicks - shows, x[:, 2:]], 1) if use_cvm else x[:, 2:]
