"""The rarer functions of single elements."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.scipy import special

from paddlejax._core.errors import PreconditionNotMet
from paddlejax.ops.axes import is_inexact
from paddlejax.ops.declaration import Array, Namespace, Scalar
from paddlejax.ops.elementwise import _binary, _promote, _unary
from paddlejax.ops.registry import kernel

for _name in "conj", "real", "imag", "angle":
    kernel(_unary(_name), names=_name, elementwise=True)
for _name in "atan2", "copysign", "_logaddexp":
    kernel(_binary(_name.lstrip("_").replace("atan", "arctan")), names=_name, elementwise=True)
kernel(_binary("nextafter"), names="nextafter", elementwise=True, no_grad=True)


@kernel(elementwise=True)
def _gcd(x: Array, y: Array, *, xp: Namespace = jnp) -> Array:
    # The least integer has no opposite, and Euclid's algorithm would never end on it.
    x, y = _promote(x, y)
    return xp.gcd(*[xp.abs(each).astype(f"u{each.dtype.itemsize}") for each in (x, y)]).astype(x.dtype)


def _in_32_bits(function: Any, *operands: Array) -> Array:
    dtype = operands[0].dtype
    return function(*[each.astype(jnp.promote_types(dtype, "float32")) for each in operands]).astype(dtype)


def _special(name: str) -> Any:
    def row(x: Array) -> Array:
        return _in_32_bits(getattr(special, name), x)

    return row


@kernel(elementwise=True)
def digamma(x: Array) -> Array:
    return jnp.where(x == 0, jnp.copysign(jnp.inf, -x), _in_32_bits(special.digamma, x))  # JAX gives NaN at 0.


for _name in "erfinv", "i0", "i0e", "i1", "i1e":
    kernel(_special(_name), names=_name, elementwise=True)
kernel(_special("gammaln"), names="lgamma gammaln", elementwise=True)


@kernel(elementwise=True, no_grad="x")
def gammaincc(x: Array, y: Array) -> Array:
    return _in_32_bits(special.gammaincc, x, y)


@kernel(elementwise=True, no_grad="x")
def _gammainc(x: Array, y: Array) -> Array:
    """Small values would be lost in `1 - gammaincc`."""
    return _in_32_bits(special.gammainc, x, y)


@kernel(elementwise=True)
def polygamma(x: Array, *, n: int) -> Array:
    return lax.polygamma(jnp.full_like(x, n), x)


@kernel(elementwise=True)
def round(x: Array, *, decimals: int = 0, xp: Namespace = jnp) -> Array:
    return xp.round(x, decimals) if is_inexact(x) else x


@kernel(elementwise=True)
def fmax(x: Array, y: Array, *, xp: Namespace = jnp) -> Array:
    return xp.where((x >= y) | xp.isnan(y), x, y)


@kernel(elementwise=True)
def fmin(x: Array, y: Array, *, xp: Namespace = jnp) -> Array:
    return xp.where((x <= y) | xp.isnan(y), x, y)


@kernel(elementwise=True)
def heaviside(x: Array, y: Array, *, xp: Namespace = jnp) -> Array:
    return xp.where(x == 0, y, (x > 0).astype(x.dtype))


@kernel(elementwise=True)
def logit(x: Array, *, eps: float = 1e-6, xp: Namespace = jnp) -> Array:
    x = xp.where(x < eps, eps, xp.where(x > 1 - eps, 1 - eps, x)) if eps else x
    return xp.log(x / (1 - x))


@kernel(elementwise=True)
def bitwise_left_shift(x: Array, y: Array, *, is_arithmetic: bool = True, xp: Namespace = jnp) -> Array:
    return x << y


@kernel(elementwise=True)
def bitwise_right_shift(x: Array, y: Array, *, is_arithmetic: bool = True, xp: Namespace = jnp) -> Array:
    if is_arithmetic:
        return x >> y
    unsigned = f"uint{8 * x.dtype.itemsize}"
    return (x.astype(unsigned) >> y.astype(unsigned)).astype(x.dtype)


@kernel(elementwise=True)
def complex(real: Array, imag: Array) -> Array:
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
def isclose(
    x: Array, y: Array, *, rtol: Scalar = 1e-5, atol: Scalar = 1e-8, equal_nan: bool = False, xp: Namespace = jnp
) -> Array:
    x, y = (each.astype(jnp.promote_types(x.dtype, jnp.float32) if is_inexact(x) else float) for each in (x, y))
    distance = xp.abs(x - y)
    rtol, atol = (xp.asarray(each).astype(distance.dtype) for each in (rtol, atol))
    close = (x == y) | (xp.isfinite(y) & (distance <= atol + rtol * xp.abs(y)))
    return close | (xp.isnan(x) & xp.isnan(y)) if equal_nan else close


@kernel(check=_check_isclose)
def allclose(
    x: Array, y: Array, *, rtol: Scalar = 1e-5, atol: Scalar = 1e-8, equal_nan: bool = False, xp: Namespace = jnp
) -> Array:
    return xp.all(isclose(x, y, rtol=rtol, atol=atol, equal_nan=equal_nan, xp=xp))


@kernel
def equal_all(x: Array, y: Array, *, xp: Namespace = jnp) -> Array:
    return xp.all(x == y) if x.shape == y.shape else xp.zeros((), bool)
