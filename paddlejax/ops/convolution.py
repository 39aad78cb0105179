"""Convolutions and their transposes."""

from __future__ import annotations

import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike

from paddlejax.ops.axes import channels_last, in_3d, spatial_axes, window_padding
from paddlejax.ops.declaration import Array, IntArray, Ints
from paddlejax.ops.registry import kernel

_PRECISION = lax.Precision.HIGH  # TF32 on a GPU, which Paddle allows for convolutions; float32 on a CPU.


def _numbers(rank: int, data_format: str, filter_axes: Ints) -> lax.ConvDimensionNumbers:
    activation = (0, rank - 1 if channels_last(data_format) else 1, *spatial_axes(rank, data_format))
    return lax.ConvDimensionNumbers(activation, tuple(filter_axes), activation)


def _check_operands(input: Array, filter: Array, channels: int, strides: Ints, data_format: str) -> None:
    if input.ndim != filter.ndim or input.ndim != len(strides) + 2:
        raise ValueError(f"the input must have {len(strides) + 2} dimensions, got shape {list(input.shape)}")
    if input.shape[-1 if channels_last(data_format) else 1] != channels:
        raise ValueError(f"the filter expects {channels} channels, got shape {list(input.shape)} as {data_format}")
    if input.dtype != filter.dtype:
        raise ValueError(f"the input is {input.dtype} but the filter is {filter.dtype}")


def _check_conv(input: Array, filter: Array, *, groups: int, strides: Ints, data_format: str, **_: object) -> None:
    if groups < 1 or filter.ndim < 3 or filter.shape[0] % groups:
        raise ValueError(f"a filter of shape {list(filter.shape)} does not suit {groups} groups")
    _check_operands(input, filter, filter.shape[1] * groups, strides, data_format)


def convolve(
    input: Array,
    filter: Array,
    filter_axes: Ints,
    strides: Ints,
    paddings: Ints,
    padding_algorithm: str,
    dilations: Ints,
    groups: int,
    data_format: str,
    sums: DTypeLike | None = None,
) -> Array:
    """A convolution of any rank. `filter_axes` locates the filter's output, input and spatial axes."""
    if padding_algorithm == "SAME":
        dilations = [1] * len(dilations)  # Paddle drops them.
    sizes = [input.shape[axis] for axis in spatial_axes(input.ndim, data_format)]
    window = [(filter.shape[axis] - 1) * dilation + 1 for axis, dilation in zip(filter_axes[2:], dilations)]
    padding = window_padding(sizes, window, strides, paddings, padding_algorithm)
    if any(isinstance(n, int) and n + sum(pad) < k for n, pad, k in zip(sizes, padding, window)):
        raise ValueError(f"the input's size {sizes} is smaller than the filter's {window}")
    numbers = _numbers(input.ndim, data_format, filter_axes)
    return lax.conv_general_dilated(
        input, filter, strides, padding, None, dilations, numbers, groups, 1, _PRECISION, sums
    )


@kernel(names="conv2d depthwise_conv2d", check=_check_conv)
def conv2d(
    input: Array,
    filter: Array,
    *,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    padding_algorithm: str = "EXPLICIT",
    dilations: Ints = (1, 1),
    groups: int = 1,
    data_format: str = "NCHW",
) -> Array:
    axes = range(filter.ndim)
    return convolve(input, filter, axes, strides, paddings, padding_algorithm, dilations, groups, data_format)


def _check_transposed(x: Array, filter: Array, *, strides: Ints, data_format: str, **_: object) -> None:
    _check_operands(x, filter, filter.shape[0], strides, data_format)


@kernel(names="conv2d_transpose depthwise_conv2d_transpose", check=_check_transposed)
def conv2d_transpose(
    x: Array,
    filter: Array,
    *,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    output_padding: Ints = (),
    output_size: IntArray = (),
    padding_algorithm: str = "EXPLICIT",
    groups: int = 1,
    dilations: Ints = (1, 1),
    data_format: str = "NCHW",
) -> Array:
    if padding_algorithm == "SAME":
        dilations = [1] * len(dilations)
    channels, per_group, *taps = filter.shape
    sizes = [x.shape[axis] for axis in spatial_axes(x.ndim, data_format)]
    window = [(k - 1) * dilation + 1 for k, dilation in zip(taps, dilations)]
    crop = window_padding(sizes, window, strides, paddings, padding_algorithm)
    extra = output_padding or [0] * len(sizes)
    if output_size:
        natural = [(n - 1) * s + k - sum(cut) for n, s, k, cut in zip(sizes, strides, window, crop)]
        extra = [wanted - size for wanted, size in zip(output_size, natural)]
        if any(isinstance(more, int) and not 0 <= more < s for more, s in zip(extra, strides)):
            raise ValueError(f"output_size {list(output_size)} must be {natural}, or larger by less than the strides")
    padding = [(k - 1 - before, k - 1 - after + more) for k, (before, after), more in zip(window, crop, extra)]
    # It equals a plain convolution of the spread-out input, with the filter mirrored and its channel axes swapped.
    filter = filter.reshape(groups, channels // groups, per_group, *taps).swapaxes(1, 2)
    filter = jnp.flip(filter.reshape(groups * per_group, channels // groups, *taps), tuple(range(2, x.ndim)))
    numbers = _numbers(x.ndim, data_format, range(x.ndim))
    ones = [1] * len(sizes)
    return lax.conv_general_dilated(x, filter, ones, padding, strides, dilations, numbers, groups, 1, _PRECISION)


@kernel(check=_check_conv)
def conv3d(
    input: Array,
    filter: Array,
    *,
    strides: Ints = (1, 1, 1),
    paddings: Ints = (0, 0, 0),
    padding_algorithm: str = "EXPLICIT",
    groups: int = 1,
    dilations: Ints = (1, 1, 1),
    data_format: str = "NCDHW",
) -> Array:
    return convolve(input, filter, range(5), strides, paddings, padding_algorithm, dilations, groups, data_format)


kernel(in_3d(conv2d_transpose), names="conv3d_transpose", check=_check_transposed)
