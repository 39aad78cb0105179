"""Simulated quantisation: values are rounded to integer levels but stay floats. Paddle ignores the zero point."""

from __future__ import annotations

import jax.numpy as jnp

from paddlejax.ops.axes import resolve_axis
from paddlejax.ops.declaration import Array, Namespace
from paddlejax.ops.registry import kernel


def _check_levels(x: Array, scale: Array, *, quant_axis: int, qmin: int, qmax: int, is_test: bool, **_: object) -> None:
    if not is_test:
        raise NotImplementedError("quantisation in training mode")
    if qmax & (qmax + 1) or qmin not in (-qmax, -qmax - 1):
        raise NotImplementedError(f"levels from {qmin} to {qmax}; only those of a signed integer are supported")
    if scale.size != (1 if quant_axis < 0 else x.shape[resolve_axis(quant_axis, x.ndim)]):
        raise ValueError(f"{scale.size} scales do not suit shape {list(x.shape)} with quant_axis {quant_axis}")


def to_levels(x: Array, scale: Array, qmax: int, round_type: int, xp: Namespace) -> Array:
    """Whole numbers, of which `qmax` stands for `scale`."""
    scale = scale.astype(x.dtype)
    per_unit = qmax * (1 / xp.where(scale <= 1e-30, scale + 1e-6, scale))
    if round_type == 0:  # Ties go to even, and the lowest level is in use.
        return xp.clip(xp.round(per_unit * x), -qmax - 1, qmax)
    levels = per_unit * xp.clip(x, -scale, scale)
    return xp.sign(levels) * xp.floor(xp.abs(levels) + 0.5)


def along(scale: Array, x: Array, axis: int) -> Array:
    """Scales shaped to multiply `x` along `axis`; for a negative one, the only scale."""
    return scale.reshape(() if axis < 0 else (-1,) + (1,) * (x.ndim - axis - 1))


@kernel(check=_check_levels, no_grad="scale zero_point in_accum in_state")
def quantize_linear(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    in_accum: Array | None = None,
    in_state: Array | None = None,
    *,
    quant_axis: int = 0,
    bit_length: int = 8,
    qmin: int = -128,
    qmax: int = 127,
    round_type: int = 0,
    is_test: bool = True,
    only_observer: bool = False,
    xp: Namespace = jnp,
) -> tuple[Array, None, None, None]:
    if only_observer:
        return x, None, None, None
    return to_levels(x, along(scale, x, quant_axis), qmax, round_type, xp), None, None, None


@kernel(check=_check_levels, no_grad="scale zero_point in_accum in_state")
def dequantize_linear(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    in_accum: Array | None = None,
    in_state: Array | None = None,
    *,
    quant_axis: int = 0,
    bit_length: int = 8,
    qmin: int = -128,
    qmax: int = 127,
    round_type: int = 0,
    is_test: bool = True,
    only_observer: bool = False,
    xp: Namespace = jnp,
) -> tuple[Array, None, None, None]:
    x = x.astype(scale.dtype)
    return x if only_observer else x * along(scale, x, quant_axis) / qmax, None, None, None
