"""The layers of `paddle.sparse.nn`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from paddlejax import nn
from paddlejax._core.errors import InvalidArgument, Unimplemented
from paddlejax._eager.tensor import Tensor
from paddlejax.nn.layer._applies import Applies
from paddlejax.sparse.nn import functional as F
from paddlejax.tensor._sparse import sparse

__all__ = [
    "BatchNorm", "Conv2D", "Conv3D", "LeakyReLU", "MaxPool3D", "ReLU", "ReLU6", "Softmax", "SubmConv2D", "SubmConv3D",
    "SyncBatchNorm",
]  # fmt: skip


# fmt: off
class ReLU(Applies, function=F.relu): ...
class ReLU6(Applies, function=F.relu6): ...
class LeakyReLU(Applies, function=F.leaky_relu): ...
class Softmax(Applies, function=F.softmax): ...
# fmt: on


class MaxPool3D(nn.Layer):
    """`max_pool3d` as a layer."""

    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NDHWC",
        name: str | None = None,
    ) -> None:
        super().__init__()
        if return_mask:
            raise Unimplemented("sparse MaxPool3D with return_mask")
        self._options = kernel_size, stride, padding, ceil_mode, data_format

    def forward(self, x: Tensor) -> Tensor:
        return F.max_pool3d(x, *self._options)


def _convolutions(rank: int, layout: str) -> tuple[type, type]:
    class Conv(nn.Layer):
        """A convolution wherever the window meets a stored value."""

        _function = staticmethod(getattr(F, f"conv{rank}d"))

        def __init__(
            self,
            in_channels: int,
            out_channels: int,
            kernel_size: Any,
            stride: Any = 1,
            padding: Any = 0,
            dilation: Any = 1,
            groups: int = 1,
            padding_mode: str = "zeros",
            weight_attr: Any = None,
            bias_attr: Any = None,
            data_format: str = layout,
        ) -> None:
            super().__init__()
            if padding_mode != "zeros":
                raise InvalidArgument(f"a sparse convolution pads only with zeros, got {padding_mode!r}")
            shape = [*np.broadcast_to(kernel_size, rank).tolist(), in_channels, out_channels]
            spread = nn.initializer.Normal(0.0, math.sqrt(2 / math.prod(shape[:-1])))
            self.weight = self.create_parameter(shape, weight_attr, default_initializer=spread)
            self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)
            self._options = stride, padding, dilation, groups, data_format

        def forward(self, x: Tensor) -> Tensor:
            return self._function(x, self.weight, self.bias, *self._options)

    class SubmConv(Conv):
        """A convolution only at the input's places. `key` and `backend` are tuning hints, and do nothing."""

        _function = staticmethod(getattr(F, f"subm_conv{rank}d"))

        def __init__(
            self,
            in_channels: int,
            out_channels: int,
            kernel_size: Any,
            stride: Any = 1,
            padding: Any = 0,
            dilation: Any = 1,
            groups: int = 1,
            padding_mode: str = "zeros",
            key: str | None = None,
            weight_attr: Any = None,
            bias_attr: Any = None,
            data_format: str = layout,
            backend: str | None = None,
        ) -> None:
            geometry = kernel_size, stride, padding, dilation, groups, padding_mode
            super().__init__(in_channels, out_channels, *geometry, weight_attr, bias_attr, data_format)

    for kind in Conv, SubmConv:
        kind.__name__ = kind.__qualname__ = f"{kind.__name__}{rank}D"
    return Conv, SubmConv


(Conv2D, SubmConv2D), (Conv3D, SubmConv3D) = _convolutions(2, "NHWC"), _convolutions(3, "NDHWC")


class BatchNorm(nn.BatchNorm1D):
    """Batch norm of the stored values, whose last axis is the channels."""

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-05,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NDHWC",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        if data_format not in ("NDHWC", "NHWC"):
            raise InvalidArgument(f"data_format must be NDHWC or NHWC, got {data_format!r}")
        super().__init__(num_features, momentum, epsilon, weight_attr, bias_attr, "NC", use_global_stats, name)

    def forward(self, input: Tensor) -> Tensor:
        return sparse(input)._with(super().forward(input.values()))


class SyncBatchNorm(nn.SyncBatchNorm):
    """`BatchNorm` over the values of all processes."""

    def forward(self, x: Tensor) -> Tensor:
        return sparse(x)._with(super().forward(x.values()))
