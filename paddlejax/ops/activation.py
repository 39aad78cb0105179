"""Activation functions."""

from __future__ import annotations

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from paddlejax.ops.axes import number_like, per_channel, resolve_axis
from paddlejax.ops.declaration import Array, Namespace, Scalar
from paddlejax.ops.registry import kernel


def _differentiated(function: Callable[..., Array], tangent: Callable[..., Array], x: Array, xp: Namespace) -> Array:
    """`function(x)`, whose derivative along `dx` is `tangent(result, dx)`."""
    if xp is np:
        return function(x)
    wrapped = jax.custom_jvp(function)
    wrapped.defjvp(lambda xs, dxs: (y := wrapped(*xs), tangent(y, *dxs)))
    return wrapped(x)


def _clamp(x: Array, low: float, high: float, xp: Namespace) -> Array:
    """Its slope at both bounds is 0, where JAX's would be a half."""
    return _differentiated(
        lambda x: xp.clip(x, low, high), lambda y, dx: jnp.where((y > low) & (y < high), dx, 0), x, xp
    )


@kernel(elementwise=True)
def relu(x: Array, *, xp: Namespace = jnp) -> Array:
    return _differentiated(lambda x: xp.maximum(x, 0), lambda y, dx: jnp.where(y > 0, dx, 0), x, xp)


@kernel(elementwise=True)
def relu6(x: Array, *, xp: Namespace = jnp) -> Array:
    return _clamp(x, 0, 6, xp)


@kernel(elementwise=True)
def hardtanh(x: Array, *, t_min: float = 0.0, t_max: float = 24.0, xp: Namespace = jnp) -> Array:
    return _clamp(x, t_min, t_max, xp)


@kernel(elementwise=True)
def leaky_relu(x: Array, *, negative_slope: float = 0.02, xp: Namespace = jnp) -> Array:
    return xp.where(x >= 0, x, x * negative_slope)


@kernel
def prelu(x: Array, alpha: Array, *, data_format: str = "NCHW", mode: str = "all", xp: Namespace = jnp) -> Array:
    if mode == "channel":
        alpha = per_channel(alpha, x.ndim, data_format)
    else:
        alpha = alpha.reshape(x.shape[1:] if mode == "element" else ())
    return xp.where(x > 0, x, x * alpha)


@kernel(elementwise=True)
def elu(x: Array, *, alpha: float = 1.0, xp: Namespace = jnp) -> Array:
    return xp.where(x > 0, x, alpha * xp.expm1(xp.where(x > 0, 0, x)))


@kernel(elementwise=True)
def celu(x: Array, *, alpha: float = 1.0, xp: Namespace = jnp) -> Array:
    return xp.where(x > 0, x, alpha * xp.expm1(xp.where(x > 0, 0, x) / alpha))


@kernel(elementwise=True)
def selu(
    x: Array, *, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772, xp: Namespace = jnp
) -> Array:
    return scale * elu(x, alpha=alpha, xp=xp)


@kernel(elementwise=True)
def thresholded_relu(x: Array, *, threshold: float = 1.0, value: float = 0.0, xp: Namespace = jnp) -> Array:
    return xp.where(x > threshold, x, value)


@kernel(elementwise=True)
def hardshrink(x: Array, *, threshold: float = 0.5, xp: Namespace = jnp) -> Array:
    return xp.where(xp.abs(x) < threshold, 0, x)


@kernel(elementwise=True)
def softshrink(x: Array, *, threshold: float = 0.5, xp: Namespace = jnp) -> Array:
    return xp.where(xp.abs(x) <= threshold, 0, x - xp.sign(x) * threshold)


@kernel(elementwise=True)
def tanh_shrink(x: Array, *, xp: Namespace = jnp) -> Array:
    return x - xp.tanh(x)


@kernel(elementwise=True)
def softsign(x: Array, *, xp: Namespace = jnp) -> Array:
    return x / (1 + xp.abs(x))


@kernel(elementwise=True)
def logsigmoid(x: Array, *, xp: Namespace = jnp) -> Array:
    return -xp.logaddexp(-x, 0)


@kernel
def maxout(x: Array, *, groups: int, axis: int = 1, xp: Namespace = jnp) -> Array:
    if x.ndim != 4 or axis not in (1, 3, -1) or groups < 1 or x.shape[axis] % groups:
        raise ValueError(f"expected images whose channels, on axis 1 or 3, divide by {groups}; got {list(x.shape)}")
    axis %= 4
    x = x.reshape(*x.shape[:axis], x.shape[axis] // groups, groups, *x.shape[axis + 1 :])
    return xp.take_along_axis(x, xp.argmax(x, axis + 1, keepdims=True), axis + 1).squeeze(axis + 1)


@kernel(elementwise=True)
def sigmoid(x: Array) -> Array:
    return jax.nn.sigmoid(x)


@kernel(names="silu swish", elementwise=True)
def silu(x: Array) -> Array:
    return x * jax.nn.sigmoid(x)


@kernel(elementwise=True)
def hardsigmoid(x: Array, *, slope: float = 0.2, offset: float = 0.5, xp: Namespace = jnp) -> Array:
    return _clamp(x * slope + offset, 0, 1, xp)


@kernel(elementwise=True)
def hardswish(x: Array, *, xp: Namespace = jnp) -> Array:
    return x * _clamp(x * (1 / 6) + 0.5, 0, 1, xp)


@kernel(elementwise=True)
def gelu(x: Array, *, approximate: bool = False) -> Array:
    if approximate:
        return jax.nn.gelu(x, approximate=True)
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))  # XLA's erf is much cheaper than the erfc of jax.nn.gelu.


@kernel(elementwise=True)
def softplus(x: Array, *, beta: float = 1.0, threshold: float = 20.0, xp: Namespace = jnp) -> Array:
    return xp.where(x * beta > threshold, x, xp.logaddexp(x * beta, 0) / beta)


@kernel(elementwise=True)
def mish(x: Array, *, lambda_: float = 20.0, xp: Namespace = jnp) -> Array:
    return x * xp.tanh(softplus(x, threshold=lambda_, xp=xp))


def below_largest(x: Array, axes: tuple[int, ...], xp: Namespace) -> Array:
    """Logits less their maximum. Paddle stops at -64, so that no share is zero and every logarithm is finite."""
    return xp.maximum(x - xp.max(x, axes, keepdims=True, initial=-xp.inf), -64)


@kernel
def softmax(x: Array, *, axis: int = -1, xp: Namespace = jnp) -> Array:
    axes = (resolve_axis(axis, x.ndim),)[: x.ndim]

    def shares(x: Array) -> Array:
        powers = xp.exp(below_largest(x, axes, xp))
        return powers * (1 / xp.sum(powers, axes, keepdims=True))

    return _differentiated(shares, lambda y, dx: y * (dx - jnp.sum(y * dx, axes, keepdims=True)), x, xp)


@kernel
def log_softmax(x: Array, *, axis: int = -1, xp: Namespace = jnp) -> Array:
    axes = (resolve_axis(axis, x.ndim),)[: x.ndim]

    def logs(x: Array) -> Array:
        shifted = below_largest(x, axes, xp)
        return shifted - xp.log(xp.sum(xp.exp(shifted), axes, keepdims=True))

    return _differentiated(logs, lambda y, dx: dx - jnp.sum(jnp.exp(y) * dx, axes, keepdims=True), x, xp)


def _check_dropout(*, is_test: bool, **_: object) -> None:
    if not is_test:
        raise NotImplementedError("dropout in training mode; save the model after calling eval()")


@kernel(check=_check_dropout, elementwise=True)
def dropout(
    x: Array,
    seed_tensor: Array | None = None,
    *,
    p: Scalar = 0.5,
    is_test: bool = False,
    mode: str = "downgrade_in_infer",
    seed: int = 0,
    fix_seed: bool = False,
    xp: Namespace = jnp,
) -> tuple[Array, None]:
    return x if mode == "upscale_in_train" else x * number_like(1 - p, x), None
