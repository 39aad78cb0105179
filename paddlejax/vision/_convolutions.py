"""Deformable convolution, and the usual block of a convolution, a norm and an activation."""

from __future__ import annotations

import math
from typing import Any

from paddlejax import nn
from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.dispatch import call
from paddlejax._eager.tensor import Tensor
from paddlejax.nn.functional._arguments import per_axis
from paddlejax.nn.initializer import Normal

__all__ = ["ConvNormActivation", "DeformConv2D", "deform_conv2d"]


def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    deformable_groups: int = 1,
    groups: int = 1,
    mask: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """A convolution whose taps are moved by `offset`, a [y, x] for each tap and place, and weighted by any `mask`."""
    given = {"stride": stride, "padding": padding, "dilation": dilation}
    window = {f"{key}s": per_axis(value, 2, key, int(key != "padding")) for key, value in given.items()}
    options = {"deformable_groups": deformable_groups, "groups": groups, "im2col_step": 1}
    y = call("deformable_conv", x, offset, weight, mask, **window, **options)
    return y if bias is None else y + bias.reshape([-1, 1, 1])


class DeformConv2D(nn.Layer):
    """`deform_conv2d` with its own weight and bias."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        deformable_groups: int = 1,
        groups: int = 1,
        weight_attr: Any = None,
        bias_attr: Any = None,
    ) -> None:
        super().__init__()
        if weight_attr is False:
            raise AssertionError("DeformConv2D needs a weight, so weight_attr cannot be False")
        if in_channels % groups:
            raise InvalidArgument(f"{in_channels} channels cannot form {groups} groups")
        self._stride, self._padding, self._dilation = stride, padding, dilation
        self._deformable_groups, self._groups, window = (
            deformable_groups,
            groups,
            per_axis(kernel_size, 2, "kernel_size"),
        )
        shape, spread = [out_channels, in_channels // groups, *window], (2 / in_channels / math.prod(window)) ** 0.5
        self.weight = self.create_parameter(shape, weight_attr, default_initializer=Normal(0.0, spread))
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        settings = self._stride, self._padding, self._dilation, self._deformable_groups, self._groups
        return deform_conv2d(x, offset, self.weight, self.bias, *settings, mask)


class ConvNormActivation(nn.Sequential):
    """By default the padding keeps the size, and there is a bias only without a norm."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        padding: Any = None,
        groups: int = 1,
        norm_layer: Any = nn.BatchNorm2D,
        activation_layer: Any = nn.ReLU,
        dilation: int = 1,
        bias: Any = None,
    ) -> None:
        if padding is None:
            padding = [(size - 1) // 2 * dilation for size in per_axis(kernel_size, 2, "kernel_size")]
        bias = norm_layer is None if bias is None else bias
        conv = nn.Conv2D(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias_attr=bias)
        norm = [norm_layer(out_channels)] if norm_layer else []
        super().__init__(conv, *norm, *([activation_layer()] if activation_layer else []))
