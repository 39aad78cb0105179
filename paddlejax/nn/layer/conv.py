"""Convolution layers."""

from __future__ import annotations

import math
from typing import Any

from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._eager.dtypes import float_dtype
from paddlejax._eager.tensor import Tensor
from paddlejax.nn import functional as F
from paddlejax.nn.functional._arguments import FORMATS, check_format, padding_of, per_axis
from paddlejax.nn.initializer import Normal
from paddlejax.nn.layer._applies import in_format
from paddlejax.nn.layer.layers import Layer

__all__ = ["Conv1D", "Conv1DTranspose", "Conv2D", "Conv2DTranspose", "Conv3D", "Conv3DTranspose"]


class _ConvNd(Layer):
    _rank: int
    _transposed = False
    _function: Any

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        *,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str | None = None,
    ) -> None:
        super().__init__(dtype=float_dtype(dtype).name)
        rank = self._rank
        if weight_attr is False:
            raise AssertionError("a convolution needs a weight, so weight_attr cannot be False")
        if padding_mode not in ("zeros", "reflect", "replicate", "circular"):
            raise InvalidArgument(f"padding_mode must be zeros, reflect, replicate or circular; got {padding_mode!r}")
        if groups < 1 or in_channels % groups:
            raise InvalidArgument(f"groups must divide the {in_channels} input channels, got {groups}")
        self._in_channels, self._out_channels, self._groups = in_channels, out_channels, groups
        self._kernel_size = per_axis(kernel_size, rank, "kernel_size")
        self._stride, self._dilation = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
        self._padding, self._padding_mode, self.output_padding = padding, padding_mode, 0
        self._data_format = data_format or FORMATS[rank][0]
        self._param_attr, self._bias_attr = weight_attr, bias_attr if bias else False
        edges, algorithm = padding_of(padding, rank, check_format(self._data_format, rank))
        if padding_mode != "zeros" and algorithm == "SAME":
            raise InvalidType(f"padding_mode {padding_mode} needs a padding in numbers")
        pairs = list(zip(edges, edges) if len(edges) == rank else zip(edges[::2], edges[1::2]))
        self._reversed_padding_repeated_twice = [n for pair in reversed(pairs) for n in pair]

        if self._transposed:
            channels, fill = [in_channels, out_channels // groups], None
        else:
            channels = [out_channels, in_channels // groups]
            fill = Normal(0, math.sqrt(2 / max(in_channels * math.prod(self._kernel_size), 1)))
        self.weight = self.create_parameter(channels + self._kernel_size, weight_attr, dtype, False, fill, device)
        self.bias = self.create_parameter([out_channels], self._bias_attr, dtype, is_bias=True)

    def forward(self, x: Tensor) -> Tensor:
        padding = self._padding
        if self._padding_mode != "zeros":
            x = F.pad(x, self._reversed_padding_repeated_twice, self._padding_mode, data_format=self._data_format)
            padding = 0
        return self._function(
            x, self.weight, self.bias, self._stride, padding, self._dilation, self._groups, self._data_format
        )

    def extra_repr(self) -> str:
        ones = [1] * self._rank
        usual = {
            "_stride": ones,
            "_padding": 0,
            "_padding_mode": "zeros",
            "output_padding": 0,
            "_dilation": ones,
            "_groups": 1,
        }
        unusual = {key.lstrip("_"): getattr(self, key) for key, value in usual.items() if getattr(self, key) != value}
        return self._describe(
            self._in_channels,
            self._out_channels,
            kernel_size=self._kernel_size,
            **unusual,
            data_format=self._data_format,
        )


class _ConvTransposeNd(_ConvNd):
    _transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str | None = None,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding,
            dilation,
            groups,
            weight_attr=weight_attr,
            bias_attr=bias_attr,
            data_format=data_format,
        )
        self.output_padding = output_padding

    def forward(self, x: Tensor, output_size: Any = None) -> Tensor:
        extra = self.output_padding if output_size is None else 0
        return self._function(
            x,
            self.weight,
            self.bias,
            self._stride,
            self._padding,
            extra,
            dilation=self._dilation,
            groups=self._groups,
            output_size=output_size,
            data_format=self._data_format,
        )


@in_format("NCL")
class Conv1D(_ConvNd):
    """`conv1d` with a learnt weight and bias: [batch, in, length] gives [batch, out, new length].

    `weight` is [out, in / groups, kernel_size]. The options and the new length are as in `Conv2D`.

    >>> nn.Conv1D(3, 8, kernel_size=3)(paddle.ones([2, 3, 10])).shape
    paddle.Size([2, 8, 8])
    """

    _rank, _function = 1, staticmethod(F.conv1d)


@in_format("NCHW")
class Conv2D(_ConvNd):
    """`conv2d` with a learnt weight and bias: [batch, in, height, width] gives [batch, out, new height, new width].

    `padding` is a number, one for each axis, [top, bottom, left, right], "SAME" or "VALID". A size n becomes
    `(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`. `weight` is [out, in / groups, *kernel_size],
    so `groups=in_channels` is a depthwise convolution. `bias_attr=False` leaves the bias out.

    >>> nn.Conv2D(3, 16, kernel_size=3, stride=2, padding=1)(paddle.ones([2, 3, 8, 8])).shape
    paddle.Size([2, 16, 4, 4])
    """

    _rank, _function = 2, staticmethod(F.conv2d)


@in_format("NCDHW")
class Conv3D(_ConvNd):
    """`conv3d` with a learnt weight and bias, on [batch, in, depth, height, width].

    `weight` is [out, in / groups, *kernel_size]. The options and the new sizes are as in `Conv2D`.

    >>> nn.Conv3D(3, 8, kernel_size=3)(paddle.ones([2, 3, 4, 6, 6])).shape
    paddle.Size([2, 8, 2, 4, 4])
    """

    _rank, _function = 3, staticmethod(F.conv3d)


class Conv1DTranspose(_ConvTransposeNd):
    """`conv1d_transpose` with a learnt weight and bias. Unlike its siblings, it takes `groups` before `dilation`."""

    _rank, _function = 1, staticmethod(F.conv1d_transpose)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        dilation: Any = 1,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCL",
    ) -> None:
        geometry = kernel_size, stride, padding, output_padding, dilation, groups
        super().__init__(in_channels, out_channels, *geometry, weight_attr, bias_attr, data_format)


@in_format("NCHW")
class Conv2DTranspose(_ConvTransposeNd):
    """`conv2d_transpose` with a learnt weight of [in, out / groups, *kernel_size], and a bias.

    It takes [batch, in, height, width]. A size n becomes
    `(n - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + 1 + output_padding`, unless the call gives an
    `output_size`.

    >>> nn.Conv2DTranspose(8, 3, kernel_size=2, stride=2)(paddle.ones([1, 8, 4, 4])).shape
    paddle.Size([1, 3, 8, 8])
    """

    _rank, _function = 2, staticmethod(F.conv2d_transpose)


@in_format("NCDHW")
class Conv3DTranspose(_ConvTransposeNd):
    """`conv3d_transpose` with a learnt weight and bias. The options and the new sizes are as in `Conv2DTranspose`."""

    _rank, _function = 3, staticmethod(F.conv3d_transpose)
