"""Convolutions."""

from __future__ import annotations

from typing import Any

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.dispatch import call
from paddlejax._eager.tensor import Tensor
from paddlejax.nn.functional._arguments import check_format, padding_of, per_axis

__all__ = ["conv1d", "conv1d_transpose", "conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose"]


def _convolve(
    op: str,
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    data_format: str,
    **more: Any,
) -> Tensor:
    last = check_format(data_format, rank)
    paddings, algorithm = padding_of(padding, rank, last)
    strides, dilations = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
    y = call(
        op,
        x,
        weight,
        strides=strides,
        paddings=paddings,
        padding_algorithm=algorithm,
        dilations=dilations,
        groups=groups,
        data_format=data_format,
        **more,
    )
    if bias is None:
        return y
    return y + (bias if last else call("reshape", bias, shape=(-1,) + (1,) * rank))


def _transposed(
    rank: int,
    output_padding: Any,
    output_size: Any,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Any,
    *rest: Any,
) -> Tensor:
    extra = per_axis(output_padding, rank, "output_padding", 0)
    if output_size is not None and any(extra):
        raise InvalidArgument("give output_padding or output_size, not both")
    if isinstance(output_size, Tensor) and output_size.size == 1:
        output_size = int(output_size)
    size = () if output_size is None else per_axis(output_size, rank, "output_size")
    return _convolve("conv2d_transpose", rank, x, weight, bias, stride, *rest, output_padding=extra, output_size=size)


def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """Convolve signals [batch, in, length] with a `weight` of [out, in / groups, window], as `conv2d` does."""
    return _convolve("conv2d", 1, x, weight, bias, stride, padding, dilation, groups, data_format)


def conv1d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
    output_size: Any = None,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """The transpose of `conv1d`, with a `weight` of shape [in, out / groups, *window]."""
    return _transposed(1, output_padding, output_size, x, weight, bias, stride, padding, dilation, groups, data_format)


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Convolve images [batch, in, height, width] with a `weight` of shape [out, in / groups, *window].

    `padding` is a number, one for each axis, a (before, after) for each in a flat list, "SAME" or "VALID". The result
    has `out` channels, and a size n becomes `(n + 2 * padding - dilation * (window - 1) - 1) // stride + 1`.

    >>> F.conv2d(paddle.ones([1, 3, 8, 8]), paddle.ones([16, 3, 3, 3]), stride=2, padding=1).shape
    paddle.Size([1, 16, 4, 4])
    """
    return _convolve("conv2d", 2, x, weight, bias, stride, padding, dilation, groups, data_format)


def conv2d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    output_size: Any = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """The transpose of `conv2d`, with a `weight` of shape [in, out / groups, *window].

    A size n becomes `(n - 1) * stride - 2 * padding + dilation * (window - 1) + 1 + output_padding`. Instead of
    `output_padding`, `output_size` may name the sizes that it would give.
    """
    return _transposed(2, output_padding, output_size, x, weight, bias, stride, padding, dilation, groups, data_format)


def conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """`conv2d` for volumes [batch, in, depth, height, width], with a `weight` of [out, in / groups, *window]."""
    return _convolve("conv3d", 3, x, weight, bias, stride, padding, dilation, groups, data_format)


def conv3d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
    output_size: Any = None,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """The transpose of `conv3d`, with a `weight` of shape [in, out / groups, *window]."""
    return _transposed(3, output_padding, output_size, x, weight, bias, stride, padding, dilation, groups, data_format)
