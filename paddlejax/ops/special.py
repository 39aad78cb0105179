"""The rarer functions of single elements."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.scipy import special

from paddlejax.core.errors import PreconditionNotMet
from paddlejax.ops.axes import is_inexact, number_like
from paddlejax.ops.declaration import Array, Double, Namespace, Scalar
from paddlejax.ops.elementwise import _binary, _unary
from paddlejax.ops.registry import kernel

for _row in ["_negative", "_conj", "_real", "_imag", "_angle", "_signbit", "_sinc"]:
    kernel(_unary(_row[1:]), names=_row, elementwise=True)
for _row in ["_arctan2", "_copysign", "_hypot", "_logaddexp", "_nextafter", "_gcd", "_lcm"]:
    kernel(_binary(_row[1:]), names=_row, elementwise=True)


@kernel(elementwise=True)
def _special(x: Array, y: Array | None = None, *, function: str) -> Array:
    """A function of `jax.scipy.special`, which computes in 32 bits at least."""
    operands = [each.astype(jnp.promote_types(x.dtype, "float32")) for each in (x, y) if each is not None]
    return getattr(special, function)(*operands).astype(x.dtype)


@kernel(elementwise=True)
def _polygamma(x: Array, *, n: int) -> Array:
    return lax.polygamma(jnp.full_like(x, n), x)


@kernel(elementwise=True)
def _round(x: Array, *, decimals: int = 0, xp: Namespace = jnp) -> Array:
    return xp.round(x, decimals) if is_inexact(x) else x


@kernel(elementwise=True)
def _fmax(x: Array, y: Array, *, smaller: bool = False, xp: Namespace = jnp) -> Array:
    return xp.where((x <= y if smaller else x >= y) | xp.isnan(y), x, y)


@kernel(elementwise=True)
def _heaviside(x: Array, y: Array, *, xp: Namespace = jnp) -> Array:
    return xp.where(x == 0, y, (x > 0).astype(x.dtype))


@kernel(elementwise=True)
def _logit(x: Array, *, eps: float = 0.0, xp: Namespace = jnp) -> Array:
    x = xp.where(x < eps, eps, xp.where(x > 1 - eps, 1 - eps, x)) if eps else x
    return xp.log(x / (1 - x))


@kernel(elementwise=True)
def _nan_to_num(x: Array, *, nan: Scalar, posinf: Scalar, neginf: Scalar, xp: Namespace = jnp) -> Array:
    for found, number in (xp.isnan(x), nan), (x == xp.inf, posinf), (x == -xp.inf, neginf):
        x = xp.where(found, number_like(number, x), x)
    return x


@kernel(elementwise=True)
def _shift(x: Array, y: Array, *, left: bool, arithmetic: bool, xp: Namespace = jnp) -> Array:
    if left or arithmetic:
        return x << y if left else x >> y
    unsigned = f"uint{8 * x.dtype.itemsize}"
    return (x.astype(unsigned) >> y.astype(unsigned)).astype(x.dtype)


@kernel(elementwise=True)
def _complex(real: Array, imag: Array) -> Array:
    return lax.complex(*jnp.broadcast_arrays(real, imag))


@kernel
def _frexp(x: Array, *, xp: Namespace = jnp) -> tuple[Array, Array]:
    mantissa, exponent = xp.frexp(x)
    return mantissa, exponent.astype(x.dtype)


def _check_isclose(x: Array, y: Array, **_: Any) -> None:
    if x.dtype != y.dtype:
        raise ValueError(f"x and y must have one dtype, got {x.dtype} and {y.dtype}")
    if x.shape != y.shape:
        raise PreconditionNotMet(f"x and y must have one shape, got {list(x.shape)} and {list(y.shape)}")


@kernel(check=_check_isclose, elementwise=True)
def _isclose(x: Array, y: Array, *, rtol: Double, atol: Double, equal_nan: bool, xp: Namespace = jnp) -> Array:
    x, y = (each.astype(complex if x.dtype.kind == "c" else float) for each in (x, y))
    close = (x == y) | (xp.isfinite(y) & (xp.abs(x - y) <= atol + rtol * xp.abs(y)))
    return close | (xp.isnan(x) & xp.isnan(y)) if equal_nan else close
