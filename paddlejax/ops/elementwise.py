"""Arithmetic, comparisons and logic, one element at a time."""

from __future__ import annotations

import functools
from typing import Any

import jax.numpy as jnp
from jax import lax

from paddlejax.ops.axes import is_inexact, number_like
from paddlejax.ops.declaration import Array, Arrays, DType, Namespace, Scalar
from paddlejax.ops.registry import Requirement, kernel

# A row gives an op's name, and after a colon that of the array function if it differs.
_UNARY_ROWS = """acos acosh asin asinh atan atanh ceil cos cosh exp expm1 floor log log10 log1p log2 reciprocal sign
    sin sinh sqrt square tan tanh trunc isfinite isinf isnan logical_not bitwise_not:invert"""
_BINARY_ROWS = """add subtract multiply maximum minimum elementwise_pow:power equal not_equal
    less_than:less less_equal greater_than:greater greater_equal logical_and logical_or logical_xor bitwise_and
    bitwise_or bitwise_xor"""


def _unary(function: str) -> Any:
    def row(x: Array, *, xp: Namespace = jnp) -> Array:
        return getattr(xp, function)(x)

    return row


def _binary(function: str) -> Any:
    def row(x: Array, y: Array, *, xp: Namespace = jnp) -> Array:
        x, y = _promote(x, y)
        return getattr(xp, function)(x, y)

    return row


def _promote(x: Array, y: Array) -> tuple[Array, Array]:
    # NumPy would make float32 with int64 a float64; Paddle lets the float decide, and a 0-D tensor yield.
    if x.dtype == y.dtype or x.dtype.kind == "O" or y.dtype.kind == "O":
        return x, y
    if is_inexact(x) == is_inexact(y) and (x.ndim == 0) != (y.ndim == 0) and x.dtype.kind == y.dtype.kind:
        dtype = x.dtype if x.ndim else y.dtype
    else:
        dtype = jnp.promote_types(x.dtype, y.dtype)
    return x.astype(dtype), y.astype(dtype)


for _rows, _family in ((_UNARY_ROWS, _unary), (_BINARY_ROWS, _binary)):
    for _row in _rows.split():
        kernel(_family(_row.split(":")[-1]), names=_row.split(":")[0], elementwise=True)

NONZERO_DIVISOR = Requirement(
    lambda _, x, y: y.all() if {x.dtype.kind, y.dtype.kind} <= {*"biu"} else None, "integer division by zero"
)
kernel(_binary("floor_divide"), names="floor_divide", elementwise=True, requires=NONZERO_DIVISOR, no_grad=True)
kernel(_binary("remainder"), names="remainder", elementwise=True, requires=NONZERO_DIVISOR)


@kernel(elementwise=True, requires=NONZERO_DIVISOR)
def divide(x: Array, y: Array, *, xp: Namespace = jnp) -> Array:
    x, y = _promote(x, y)
    if is_inexact(x):
        # XLA would multiply by the reciprocal of a broadcast number, also in the user's own `jit`.
        return x / (jnp.where(x != x, jnp.nan, y) if xp is jnp and x.shape != y.shape else y)
    # The op rounds integers towards zero, as C does. Sizes are never negative, and may be symbolic.
    return x // y if "O" in (x.dtype.kind, y.dtype.kind) else (x - xp.fmod(x, y)) // y


@kernel(elementwise=True)
def abs(x: Array, *, xp: Namespace = jnp) -> Array:
    # JAX's slope at 0 is 1, and Paddle's is 0.
    return x * jnp.sign(x) if xp is jnp and x.dtype.kind in "fV" else xp.abs(x)


@kernel(elementwise=True)
def erf(x: Array) -> Array:
    return lax.erf(x)


@kernel(elementwise=True)
def rsqrt(x: Array) -> Array:
    return lax.rsqrt(x)


@kernel(elementwise=True)
def pow(x: Array, *, y: float = 1.0, xp: Namespace = jnp) -> Array:
    return (x ** (int(y) if y.is_integer() else y)).astype(x.dtype)


@kernel(elementwise=True)
def scale(
    x: Array, *, scale: Scalar = 1.0, bias: float = 0.0, bias_after_scale: bool = True, xp: Namespace = jnp
) -> Array:
    scale, bias = number_like(scale, x), number_like(bias, x)
    if not bias:
        return x * scale
    return x * scale + bias if bias_after_scale else (x + bias) * scale


@kernel(elementwise=True)
def increment(x: Array, *, value: float = 1.0, xp: Namespace = jnp) -> Array:
    return x + number_like(value, x)


@kernel(elementwise=True)
def clip(x: Array, *, min: Scalar, max: Scalar, xp: Namespace = jnp) -> Array:
    if not is_inexact(x):  # An absent bound is saved as the largest float.
        limits = jnp.iinfo(x.dtype)
        min, max = (sorted([limits.min, n, limits.max])[1] if isinstance(n, float) else n for n in (min, max))
    min, max = number_like(min, x), number_like(max, x)
    if xp is not jnp:
        return xp.minimum(xp.maximum(x, min), max)
    x = jnp.where(x < min, min, x)  # This way the slope is 1 at both bounds.
    return jnp.where(x > max, max, x)


@kernel(elementwise=True)
def cast(x: Array, *, dtype: DType, xp: Namespace = jnp) -> Array:
    if x.dtype.kind == "O" and dtype.kind == "i":  # Symbolic sizes are integers already.
        return x
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        x = x.real
    if x.dtype.kind in "fV" and dtype.kind in "iu" and dtype != "uint64":
        # As on x86: through a whole register, whose least value stands for NaN and for all that it cannot hold.
        register = jnp.iinfo("int64" if dtype in ("int64", "uint32") else "int32")
        x = x.astype(jnp.promote_types(x.dtype, "float32"))
        fits = xp.abs(x) < 2.0 ** (register.bits - 1)
        x = xp.where(fits, x, 0).astype(register.dtype) | (~fits).astype(register.dtype) << (register.bits - 1)
    return x.astype(dtype)


@kernel(elementwise=True)
def where(condition: Array, x: Array, y: Array, *, xp: Namespace = jnp) -> Array:
    return xp.where(condition, *_promote(x, y))


@kernel(elementwise=True)
def add_n(inputs: Arrays, *, xp: Namespace = jnp) -> Array:
    return functools.reduce(xp.add, inputs)


@kernel(names="share_data", elementwise=True, no_grad=True)
@kernel(elementwise=True)
def assign(x: Array, *, xp: Namespace = jnp) -> Array:
    return x


@kernel
def assign_out(x: Array, output: Array | None, *, xp: Namespace = jnp) -> Array:
    return x
