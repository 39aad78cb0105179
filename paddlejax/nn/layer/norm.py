"""Normalisation layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.dispatch import call
from paddlejax._eager.dtypes import float_dtype, get_default_dtype
from paddlejax._eager.modes import casting, no_grad
from paddlejax._eager.tensor import Tensor
from paddlejax.nn import functional as F
from paddlejax.nn._param_attr import ParamAttr
from paddlejax.nn.functional._arguments import integers
from paddlejax.nn.functional.norm import _layout
from paddlejax.nn.initializer import Constant, Normal
from paddlejax.nn.layer._applies import Applies, in_format
from paddlejax.nn.layer.layers import Layer

__all__ = [
    "BatchNorm", "BatchNorm1D", "BatchNorm2D", "BatchNorm3D", "GroupNorm", "InstanceNorm1D", "InstanceNorm2D",
    "InstanceNorm3D", "LayerNorm", "LocalResponseNorm", "SpectralNorm", "SyncBatchNorm",
]  # fmt: skip


def _scale_and_bias(layer: Layer, size: int, weight_attr: Any, bias_attr: Any) -> tuple[Any, Any]:
    """Ones and zeros. A learning rate of 0 freezes either."""
    scale = layer.create_parameter([size], weight_attr, layer._dtype, default_initializer=Constant(1.0))
    bias = layer.create_parameter([size], bias_attr, layer._dtype, is_bias=True)
    for each in (scale, bias):
        if each is not None and each.optimize_attr["learning_rate"] == 0:
            each.stop_gradient = True
    return scale, bias


def _check_rank(x: Tensor, ranks: Sequence[int]) -> None:
    if x.ndim not in ranks:
        raise InvalidArgument(f"the input must have {' or '.join(map(str, ranks))} dimensions, got {list(x._shape)}")


class _RunningNorm(Layer):
    """Its statistics are parameters that are not trained. They stay in float32 in a half-precision model."""

    def __init__(
        self, size: int, momentum: float, epsilon: float, attrs: Any, dtype: Any, names: Any = (None, None)
    ) -> None:
        super().__init__(dtype="float64" if float_dtype(dtype) == np.float64 else "float32")
        self._momentum, self._epsilon = momentum, epsilon
        self.weight, self.bias = _scale_and_bias(self, size, *attrs)
        self._mean, self._variance = (
            self.create_parameter([size], ParamAttr(name, Constant(value), trainable=False), self._dtype)
            for value, name in enumerate(names)
        )

    def _normalise(self, x: Tensor, data_format: str, use_global_stats: bool | None) -> Tensor:
        tensors = x, self._mean, self._variance, self.weight, self.bias
        return F.batch_norm(*tensors, self.training, self._momentum, self._epsilon, data_format, use_global_stats)


class _BatchNormBase(_RunningNorm):
    _ranks: Sequence[int] = (2, 3, 4, 5)
    _formats: Sequence[str] = ("NCHW", "NHWC", "NC", "NCL", "NLC", "NCDHW", "NDHWC")  # The default comes first.

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-05,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str | None = None,
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, momentum, epsilon, (weight_attr, bias_attr), None)
        self._num_features, self._weight_attr, self._bias_attr = num_features, weight_attr, bias_attr
        self._data_format, self._use_global_stats, self._name = data_format or self._formats[0], use_global_stats, name

    def forward(self, input: Tensor) -> Tensor:
        if self._data_format not in self._formats:
            raise InvalidArgument(f"data_format must be one of {', '.join(self._formats)}; got {self._data_format!r}")
        _check_rank(input, self._ranks)
        return self._normalise(input, self._data_format, self._use_global_stats)

    def extra_repr(self) -> str:
        layout: dict[str, Any] = {} if self._data_format == "NCHW" else {"data_format": self._data_format}
        return self._describe(
            num_features=self._num_features, momentum=self._momentum, epsilon=self._epsilon, **layout, name=self._name
        )


@in_format("NCL")
class BatchNorm1D(_BatchNormBase):
    """`batch_norm` of [batch, channels] or [batch, channels, length], with the options of `BatchNorm2D`.

    >>> nn.BatchNorm1D(1)(paddle.to_tensor([[1.0], [3.0]])).flatten().numpy().round(3)
    array([-1.,  1.], dtype=float32)
    """

    _ranks, _formats = (2, 3), ("NCL", "NLC", "NC", "NCHW", "NHWC")


@in_format("NCHW")
class BatchNorm2D(_BatchNormBase):
    """`batch_norm` of [batch, num_features, height, width], with a learnt scale and bias for each channel.

    It uses the batch's statistics while training, and the running `_mean` and `_variance` after `eval()` or with
    `use_global_stats=True`. `momentum` is the share of those that each batch keeps, so PyTorch's 0.1 is 0.9 here.

    >>> norm = nn.BatchNorm2D(1, momentum=0.75)
    >>> norm(paddle.full([2, 1, 4, 4], 8.0)).shape, norm._mean.tolist()
    (paddle.Size([2, 1, 4, 4]), [2.0])
    """

    _ranks, _formats = (4,), ("NCHW", "NHWC")


@in_format("NCDHW")
class BatchNorm3D(_BatchNormBase):
    """`batch_norm` of [batch, channels, depth, height, width], with the options of `BatchNorm2D`."""

    _ranks, _formats = (5,), ("NCDHW", "NDHWC", "NCHW", "NHWC")


class SyncBatchNorm(_BatchNormBase):
    """Batch norm that trains on the batches of all processes, once `init_parallel_env` has joined them.

    In a process that is alone it is plain batch norm. The options are those of `BatchNorm2D`.

    >>> nn.SyncBatchNorm(3)(paddle.ones([2, 3, 4, 4])).shape
    paddle.Size([2, 3, 4, 4])
    """

    # `paddle.distributed` sets it. It is given the channel axis, and gives None while this process is alone.
    _across_processes: ClassVar[Callable[[SyncBatchNorm, Tensor, int], Tensor | None] | None] = None

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-05,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, momentum, epsilon, weight_attr, bias_attr, data_format, None, name)

    def _normalise(self, x: Tensor, data_format: str, use_global_stats: bool | None) -> Tensor:
        if self.training and not use_global_stats and (synchronised := SyncBatchNorm._across_processes):
            with casting(None):
                if (y := synchronised(self, x, 1 if _layout(data_format) == "NCHW" else x.ndim - 1)) is not None:
                    return y
        return super()._normalise(x, data_format, use_global_stats)

    @classmethod
    def convert_sync_batchnorm(cls, layer: Layer) -> Layer:
        """`layer`, with each BatchNorm1D, 2D or 3D replaced by a SyncBatchNorm that shares its tensors.

        >>> net = nn.SyncBatchNorm.convert_sync_batchnorm(nn.Sequential(nn.BatchNorm2D(3)))
        >>> type(net[0]).__name__
        'SyncBatchNorm'
        """
        if isinstance(layer, _BatchNormBase):
            old, layer = layer, cls(layer._num_features)
            layer.__setstate__(old.__getstate__() | {"_full_name": layer._full_name})
        for name, child in list(layer.named_children()):
            layer.add_sublayer(name, cls.convert_sync_batchnorm(child))
        return layer


class BatchNorm(_RunningNorm):
    """Batch norm of any rank, followed by the activation named `act`. `in_place` is a hint, and does nothing.

    `param_attr` is the scale's, and `is_test` starts it in eval mode. `momentum` is as in `BatchNorm2D`.

    >>> nn.BatchNorm(1, act="relu")(paddle.to_tensor([[1.0], [3.0]])).flatten().numpy().round(3)
    array([0., 1.], dtype=float32)
    """

    def __init__(
        self,
        num_channels: int,
        act: str | None = None,
        is_test: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-05,
        param_attr: Any = None,
        bias_attr: Any = None,
        dtype: Any = "float32",
        data_layout: str = "NCHW",
        in_place: bool = False,
        moving_mean_name: str | None = None,
        moving_variance_name: str | None = None,
        do_model_average_for_mean_and_var: bool = True,
        use_global_stats: bool = False,
        trainable_statistics: bool = False,
    ) -> None:
        names = moving_mean_name, moving_variance_name
        super().__init__(num_channels, momentum, epsilon, (param_attr, bias_attr), dtype, names)
        self._act, self._data_layout, self._is_test, self.training = act, data_layout, is_test, not is_test
        self._use_global_stats, self._trainable_statistics = use_global_stats, trainable_statistics

    def forward(self, input: Tensor) -> Tensor:
        frozen = self._use_global_stats or not (self.training or self._trainable_statistics)
        y = self._normalise(input, self._data_layout, frozen)
        return getattr(F, self._act)(y) if self._act else y


class LayerNorm(Layer):
    """`layer_norm` with a learnt scale and bias, which are flat. `eps` is another name for `epsilon`.

    It standardises over the last axes, whose sizes `normalized_shape` gives, and keeps the input's shape.

    >>> nn.LayerNorm(2)(paddle.to_tensor([[1.0, 3.0]])).numpy().round(3)
    array([[-1.,  1.]], dtype=float32)
    """

    def __init__(
        self,
        normalized_shape: Any,
        epsilon: float = 1e-05,
        *,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
        eps: float | None = None,
    ) -> None:
        super().__init__(dtype=float_dtype(dtype).name)
        self._normalized_shape, self._epsilon = integers(normalized_shape), epsilon if eps is None else eps
        self._weight_attr = weight_attr if elementwise_affine else False
        self._bias_attr = bias_attr if elementwise_affine and bias else False
        size = math.prod(self._normalized_shape)
        self.weight = self.create_parameter([size], self._weight_attr, dtype, default_initializer=Constant(1.0))
        self.bias = self.create_parameter([size], self._bias_attr, dtype, is_bias=True)
        self.to(device)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self._normalized_shape, self.weight, self.bias, self._epsilon)

    def extra_repr(self) -> str:
        return self._describe(normalized_shape=self._normalized_shape, epsilon=self._epsilon)


class GroupNorm(Layer):
    """`group_norm` with a learnt scale and bias for each channel. `eps` is another name for `epsilon`.

    It standardises each of a sample's `num_groups` runs of channels in [batch, num_channels, ...].

    >>> nn.GroupNorm(num_groups=2, num_channels=6)(paddle.ones([1, 6, 4, 4])).shape
    paddle.Size([1, 6, 4, 4])
    """

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        epsilon: float = 1e-05,
        *,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
        eps: float | None = None,
    ) -> None:
        super().__init__(dtype=float_dtype(dtype).name)
        self._num_groups, self._num_channels, self._data_format = num_groups, num_channels, _layout(data_format)
        self._epsilon = epsilon if eps is None else eps
        attrs = (weight_attr, bias_attr) if affine else (False, False)
        self.weight, self.bias = _scale_and_bias(self, num_channels, *attrs)
        self.to(device)

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self._num_groups, self._epsilon, self.weight, self.bias, self._data_format)

    def extra_repr(self) -> str:
        return self._describe(num_groups=self._num_groups, num_channels=self._num_channels, epsilon=self._epsilon)


class _InstanceNormBase(Layer):
    """It keeps no running statistics, so `momentum` has nothing to move."""

    _ranks: Sequence[int]

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-05,
        momentum: float = 0.9,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        if (weight_attr is False) != (bias_attr is False):
            raise AssertionError("weight_attr and bias_attr must both be False, or neither")
        self._num_features, self._epsilon, self._momentum, self._data_format = (
            num_features,
            epsilon,
            momentum,
            data_format,
        )
        self.scale, self.bias = _scale_and_bias(self, num_features, weight_attr, bias_attr)

    def forward(self, input: Tensor) -> Tensor:
        _check_rank(input, self._ranks)
        return F.instance_norm(
            input, weight=self.scale, bias=self.bias, eps=self._epsilon, data_format=self._data_format
        )

    def extra_repr(self) -> str:
        return self._describe(num_features=self._num_features, epsilon=self._epsilon)


@in_format("NCL")
class InstanceNorm1D(_InstanceNormBase):
    """`instance_norm` of signals, with a learnt scale and bias."""

    _ranks = (2, 3)


class InstanceNorm2D(_InstanceNormBase):
    """`instance_norm` of [batch, channels, height, width], with a learnt `scale` and `bias` for each channel.

    Each channel of each image is standardised alone, in eval mode too. `momentum` does nothing.

    >>> nn.InstanceNorm2D(1)(paddle.to_tensor([[[[1.0, 3.0]]]])).numpy().round(3)
    array([[[[-1.,  1.]]]], dtype=float32)
    """

    _ranks = (4,)


@in_format("NCDHW")
class InstanceNorm3D(_InstanceNormBase):
    """`instance_norm` of volumes, with a learnt scale and bias."""

    _ranks = (5,)


class LocalResponseNorm(Applies, function=F.local_response_norm, shows="size alpha beta k"): ...


def spectrally_normalised(weight: Tensor, u: Tensor, v: Tensor, dim: int, steps: int, eps: float) -> tuple[Tensor, ...]:
    """`weight` over its largest singular value, and the singular vectors after `steps` of power iteration."""
    matrix = weight.moveaxis(dim, 0).reshape([weight._shape[dim], -1])
    with no_grad():
        for _ in range(steps):
            v = F.normalize(u @ matrix, axis=0, epsilon=eps)
            u = F.normalize(matrix @ v, axis=0, epsilon=eps)
    return weight / (u @ (matrix @ v)), u, v


class SpectralNorm(Layer):
    """Divides a weight by an estimate of its largest singular value, with `dim` as the rows."""

    def __init__(
        self,
        weight_shape: Sequence[int],
        dim: int = 0,
        power_iters: int = 1,
        eps: float = 1e-12,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._dim, self._power_iters, self._eps = dim, power_iters, eps
        self.weight_u, self.weight_v = (
            self.create_parameter([size], ParamAttr(trainable=False), dtype, default_initializer=Normal())
            for size in (weight_shape[dim], math.prod(weight_shape) // weight_shape[dim])
        )

    def forward(self, x: Tensor) -> Tensor:
        vectors = self.weight_u, self.weight_v
        return call("spectral_norm", x, *vectors, dim=self._dim, power_iters=self._power_iters, eps=self._eps)
