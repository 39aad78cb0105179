"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Callable

import jax.numpy as jnp

from paddlejax.ops.axes import channels_last, per_channel, resolve_axis, spatial_axes
from paddlejax.ops.declaration import Array, Ints, Namespace
from paddlejax.ops.registry import kernel


def _widened(x: Array) -> Array:
    """Statistics of half-precision input are taken in float32."""
    return x if x.dtype.kind in "fc" and x.dtype.itemsize >= 4 else x.astype("float32")


def _centred(x: Array, average: Callable[[Array], Array]) -> tuple[Array, Array, Array]:
    """`x` less its mean, that mean, and the variance."""
    x = _widened(x)
    centred = x - (mean := average(x))
    return centred, mean, average(centred * centred)


def _over(axes: Ints) -> Callable[[Array], Array]:
    return lambda x: x.mean(tuple(axes), keepdims=True)


def _rescale(y: Array, factor: Array, scale: Array | None, bias: Array | None, data_format: str) -> Array:
    """The factors are multiplied first, which spares the gradient a sum over all of `y`."""
    y = y * (factor if scale is None else factor * per_channel(scale, y.ndim, data_format))
    return y if bias is None else y + per_channel(bias, y.ndim, data_format)


def _check_batch_norm(x: Array, mean: Array, *, data_format: str, **_: object) -> None:
    if x.ndim < 2 or x.shape[-1 if channels_last(data_format) else 1] != mean.size:
        raise ValueError(f"expected {mean.size} channels, got shape {list(x.shape)} as {data_format}")


@kernel(check=_check_batch_norm, no_grad="mean variance")
def batch_norm(
    x: Array,
    mean: Array,
    variance: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    is_test: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
    xp: Namespace = jnp,
) -> tuple[Array, Array, Array, None, None, None]:
    if use_global_stats or (is_test and not trainable_statistics):
        y, spread = _widened(x) - per_channel(mean, x.ndim, data_format), per_channel(variance, x.ndim, data_format)
    elif x.size <= mean.size:  # Such a batch has no statistics, and Paddle passes it through.
        return x, mean, variance, None, None, None
    else:
        y, batch_mean, spread = _centred(x, _over((0, *spatial_axes(x.ndim, data_format))))
        mean = mean * momentum + batch_mean.reshape(-1) * (1 - momentum)
        variance = variance * momentum + spread.reshape(-1) * (1 - momentum)
    y = _rescale(y, 1 / xp.sqrt(spread + epsilon), scale, bias, data_format)
    return y.astype(x.dtype), mean, variance, None, None, None


@kernel
def layer_norm(
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
    xp: Namespace = jnp,
) -> tuple[Array, Array, Array]:
    first = resolve_axis(begin_norm_axis, x.ndim)
    y, mean, variance = _centred(x, _over(range(first, x.ndim)))
    y = y * (1 / xp.sqrt(variance + epsilon))
    y = y if scale is None else y * scale.reshape(x.shape[first:])
    y = y if bias is None else y + bias.reshape(x.shape[first:])
    return y.astype(x.dtype), mean.reshape(x.shape[:first]), variance.reshape(x.shape[:first])


@kernel
def group_norm(
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-5,
    groups: int = -1,
    data_format: str = "NCHW",
    xp: Namespace = jnp,
) -> tuple[Array, Array, Array]:
    axis = x.ndim - 1 if channels_last(data_format) else 1
    if groups < 1 or x.shape[axis] % groups:
        raise ValueError(f"groups must divide the {x.shape[axis]} channels, got {groups}")
    width = x.shape[axis] // groups

    def average(x: Array) -> Array:
        """Each channel's first, so that the images keep their layout."""
        means = _over(spatial_axes(x.ndim, data_format))(x)
        return xp.repeat(means.reshape(x.shape[0], groups, width).mean(2), width, 1).reshape(means.shape)

    y, mean, variance = _centred(x, average)
    y = _rescale(y, 1 / xp.sqrt(variance + epsilon), scale, bias, data_format)
    mean, variance = (each.reshape(x.shape[0], groups, width)[:, :, 0] for each in (mean, variance))
    return y.astype(x.dtype), mean, variance


@kernel
def instance_norm(
    x: Array, scale: Array | None = None, bias: Array | None = None, *, epsilon: float = 1e-5, xp: Namespace = jnp
) -> tuple[Array, None, None]:
    y, _, variance = _centred(x, _over(range(2, x.ndim)))
    return _rescale(y, 1 / xp.sqrt(variance + epsilon), scale, bias, "NCHW").astype(x.dtype), None, None


@kernel
def affine_channel(
    x: Array, scale: Array, bias: Array, *, data_layout: str = "AnyLayout", xp: Namespace = jnp
) -> Array:
    layout = "NCHW" if data_layout == "NCHW" else "NHWC"
    return _rescale(x, per_channel(scale, x.ndim, layout), None, bias, layout)


@kernel
def lrn(
    x: Array,
    *,
    n: int = 5,
    k: float = 2.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
    data_format: str = "AnyLayout",
    xp: Namespace = jnp,
) -> tuple[Array, None]:
    axis = -1 if channels_last(data_format) else 1
    squares = xp.pad(xp.moveaxis(x * x, axis, 0), [((n - 1) // 2, n // 2)] + [(0, 0)] * (x.ndim - 1))
    nearby = sum(squares[first : first + x.shape[axis]] for first in range(n))
    return x * (k + alpha * xp.moveaxis(nearby, 0, axis)) ** -beta, None


@kernel
def _rms_norm(x: Array, scale: Array | None, *, epsilon: float, begin_norm_axis: int, xp: Namespace = jnp) -> Array:
    y = _widened(x)
    y = y * (1 / xp.sqrt(xp.mean(y * y, tuple(range(begin_norm_axis, x.ndim)), keepdims=True) + epsilon))
    return (y if scale is None else y * scale).astype(x.dtype)
