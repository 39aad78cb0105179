"""The ops that quantisation-aware training leaves in a program. Scales that it tracked are read, never updated."""

from __future__ import annotations

import math

import jax.numpy as jnp
from jax import lax

from paddlejax.ops.declaration import Array, Arrays, Ints
from paddlejax.ops.quantization import along, to_levels
from paddlejax.ops.registry import kernel


def _check_inference(*, is_test: bool, **_: object) -> None:
    if not is_test:
        raise NotImplementedError("quantisation in training mode")


def _largest(x: Array, axis: int = -1) -> Array:
    """The largest magnitude in each channel, or in all of `x`."""
    return abs(lax.stop_gradient(x)).max([each for each in range(x.ndim) if each != axis]).reshape(-1)


def _levels(x: Array, scale: Array, bits: int, round_type: int, axis: int = -1) -> Array:
    return to_levels(x, along(scale, x, axis), 2 ** (bits - 1) - 1, round_type, jnp)


def _round_trip(x: Array, scale: Array, bits: int, round_type: int, axis: int = -1) -> Array:
    """The gradient passes straight through."""
    rounded = _levels(x, scale, bits, round_type, axis) * along(scale, x, axis) / (2 ** (bits - 1) - 1)
    return lax.stop_gradient(rounded) + (x - lax.stop_gradient(x))


@kernel
def fake_quantize_abs_max(x: Array, *, bit_length: int = 8, round_type: int = 1) -> tuple[Array, Array]:
    return _levels(x, scale := _largest(x), bit_length, round_type), scale


@kernel
def fake_quantize_dequantize_abs_max(x: Array, *, bit_length: int = 8, round_type: int = 1) -> tuple[Array, Array]:
    return _round_trip(x, scale := _largest(x), bit_length, round_type), scale


@kernel
def fake_channel_wise_quantize_abs_max(
    x: Array, *, bit_length: int = 8, round_type: int = 1, quant_axis: int = 0, is_test: bool = False
) -> tuple[Array, Array]:
    return _levels(x, scale := _largest(x, quant_axis), bit_length, round_type, quant_axis), scale


@kernel
def fake_channel_wise_quantize_dequantize_abs_max(
    x: Array, *, bit_length: int = 8, round_type: int = 1, quant_axis: int = 0
) -> tuple[Array, Array]:
    return _round_trip(x, scale := _largest(x, quant_axis), bit_length, round_type, quant_axis), scale


@kernel(check=_check_inference, no_grad="in_scale")
def fake_quantize_range_abs_max(
    x: Array,
    in_scale: Array,
    iter: Array | None = None,
    *,
    window_size: int = 10000,
    bit_length: int = 8,
    is_test: bool = False,
    round_type: int = 1,
) -> tuple[Array, Array, None]:
    return _levels(x, in_scale, bit_length, round_type), in_scale, None


@kernel(check=_check_inference, no_grad="in_scale in_accum in_state")
def fake_quantize_moving_average_abs_max(
    x: Array,
    in_scale: Array,
    in_accum: Array | None = None,
    in_state: Array | None = None,
    *,
    moving_rate: float = 0.9,
    bit_length: int = 8,
    is_test: bool = False,
    round_type: int = 1,
) -> tuple[Array, Array, None, None]:
    return _levels(x, in_scale, bit_length, round_type), in_scale, None, None


@kernel(check=_check_inference, no_grad="in_scale in_accum in_state")
def fake_quantize_dequantize_moving_average_abs_max(
    x: Array,
    in_scale: Array,
    in_accum: Array | None = None,
    in_state: Array | None = None,
    *,
    moving_rate: float = 0.9,
    bit_length: int = 8,
    is_test: bool = False,
    round_type: int = 1,
) -> tuple[Array, Array, None, None]:
    return _round_trip(x, in_scale, bit_length, round_type), in_scale, None, None


@kernel(check=_check_inference, no_grad="in_accum in_state")
def moving_average_abs_max_scale(
    x: Array,
    in_accum: Array | None = None,
    in_state: Array | None = None,
    *,
    moving_rate: float = 0.9,
    is_test: bool = False,
) -> tuple[Array, None, None, None]:
    return x, None, None, None


@kernel(names="fake_dequantize_max_abs dequantize_abs_max", no_grad="scale")
def _dequantize(x: Array, scale: Array, *, max_range: float) -> Array:
    return x.astype(scale.dtype) * scale.reshape(()) / max_range


@kernel(no_grad="scales")
def fake_channel_wise_dequantize_max_abs(
    x: Array, scales: Arrays, *, quant_bits: Ints = (8,), quant_axis: int = 0, x_num_col_dims: int = 1
) -> Array:
    """With two scales, `x` is the product of quantised weights and activations."""
    scale = along(scales[0], x, quant_axis) if len(scales) == 1 else along(scales[0], x, x_num_col_dims) * scales[1]
    return x * scale / float(math.prod(2 ** (bits - 1) - 1 for bits in quant_bits[: len(scales)]))


@kernel(no_grad=True)
def dequantize_log(x: Array, dict: Array) -> Array:
    """The top bit is the sign, and the rest picks a magnitude."""
    return jnp.where(x < 0, -1, 1) * dict[x.astype("int32") & 127]
