"""Activation functions."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from paddlejax.ops.axes import number_like, per_channel, resolve_axis
from paddlejax.ops.declaration import Array, Namespace, Scalar
from paddlejax.ops.registry import kernel


@kernel(elementwise=True)
def relu(x: Array, *, xp: Namespace = jnp) -> Array:
    return xp.maximum(x, 0)


@kernel(elementwise=True)
def relu6(x: Array, *, xp: Namespace = jnp) -> Array:
    return xp.clip(x, 0, 6)


@kernel(elementwise=True)
def hardtanh(x: Array, *, t_min: float = 0.0, t_max: float = 24.0, xp: Namespace = jnp) -> Array:
    return xp.clip(x, t_min, t_max)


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
    return xp.where(x > 0, x, alpha * xp.expm1(xp.minimum(x, 0)))


@kernel(elementwise=True)
def sigmoid(x: Array) -> Array:
    return jax.nn.sigmoid(x)


@kernel(names="silu swish", elementwise=True)
def silu(x: Array) -> Array:
    return x * jax.nn.sigmoid(x)


@kernel(elementwise=True)
def hardsigmoid(x: Array, *, slope: float = 0.2, offset: float = 0.5, xp: Namespace = jnp) -> Array:
    return xp.clip(x * slope + offset, 0, 1)


@kernel(elementwise=True)
def hardswish(x: Array, *, xp: Namespace = jnp) -> Array:
    return x * xp.clip(x * (1 / 6) + 0.5, 0, 1)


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


@kernel
def softmax(x: Array, *, axis: int = -1, xp: Namespace = jnp) -> Array:
    axes = (resolve_axis(axis, x.ndim),)[: x.ndim]
    powers = xp.exp(x - xp.max(x, axes, keepdims=True, initial=-xp.inf))
    return powers * (1 / xp.sum(powers, axes, keepdims=True))


@kernel
def log_softmax(x: Array, *, axis: int = -1, xp: Namespace = jnp) -> Array:
    axes = (resolve_axis(axis, x.ndim),)[: x.ndim]
    shifted = x - xp.max(x, axes, keepdims=True, initial=-xp.inf)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axes, keepdims=True))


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
