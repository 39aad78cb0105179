"""Layers for quantisation-aware training. They round values as integers would, and pass gradients straight through."""

from __future__ import annotations

import copy
from typing import Any

from paddlejax import tensor as T
from paddlejax._core.errors import InvalidArgument, Unimplemented
from paddlejax._eager.dispatch import call
from paddlejax._eager.tensor import Tensor
from paddlejax.nn._param_attr import ParamAttr
from paddlejax.nn.initializer import Constant
from paddlejax.nn.layer.layers import Layer

__all__ = [
    "FakeQuantAbsMax", "FakeQuantChannelWiseAbsMax", "FakeQuantMAOutputScaleLayer", "FakeQuantMovingAverageAbsMax",
    "MAOutputScaleLayer", "MovingAverageAbsMaxScale", "QuantStub", "QuantizedConv2D", "QuantizedConv2DTranspose",
    "QuantizedLinear", "QuantizedMatmul",
]  # fmt: skip


class _Scaled(Layer):
    def __init__(self, reduce_type: str | None) -> None:
        super().__init__()
        if reduce_type is not None:
            raise Unimplemented(f"{type(self).__name__} with reduce_type={reduce_type!r}")

    def _statistic(self, start: float, dtype: Any, size: int = 1) -> Tensor:
        return self.create_parameter([size], ParamAttr(initializer=Constant(start), trainable=False), dtype)


class FakeQuantAbsMax(_Scaled):
    """Rounds to levels whose highest is the input's largest magnitude. With `quant_on_weight`, it keeps that scale."""

    def __init__(
        self,
        name: Any = None,
        quant_bits: int = 8,
        dtype: Any = "float32",
        quant_on_weight: bool = False,
        reduce_type: Any = None,
    ) -> None:
        super().__init__(reduce_type)
        self._op, self._options = "fake_quantize_dequantize_abs_max", {"bit_length": quant_bits}
        self._scale = self._statistic(0.001, dtype) if quant_on_weight else None

    def forward(self, input: Tensor) -> Tensor:
        rounded, scale = call(self._op, input, **self._options)
        if self._scale is not None:
            self._scale._store(scale._value())
        return rounded


class FakeQuantChannelWiseAbsMax(FakeQuantAbsMax):
    """`FakeQuantAbsMax` for a weight, with a scale for each of the `channel_num` slices along `quant_axis`."""

    def __init__(
        self,
        name: Any = None,
        channel_num: int | None = None,
        quant_bits: int = 8,
        quant_axis: int = 0,
        dtype: Any = "float32",
        quant_on_weight: bool = False,
        reduce_type: Any = None,
    ) -> None:
        if not quant_on_weight or channel_num is None:
            raise AssertionError("only a weight is quantised by channel: give quant_on_weight and channel_num")
        super().__init__(name, quant_bits, dtype, False, reduce_type)
        self._op, self._options["quant_axis"] = "fake_channel_wise_quantize_dequantize_abs_max", quant_axis
        self._scale = self._statistic(0.0, dtype, channel_num)


class MovingAverageAbsMaxScale(_Scaled):
    """Passes its input on, and in training keeps a moving average of its largest magnitude."""

    _STARTS = 0.0, 0.0, 0.0  # Of the scale, and of the weight and the sum behind it.

    def __init__(
        self, name: Any = None, moving_rate: float = 0.9, dtype: Any = "float32", reduce_type: Any = None
    ) -> None:
        super().__init__(reduce_type)
        self._moving_rate = moving_rate
        self._quant_bits: int | None = None  # With bits, it also rounds.
        self._scale, self._state, self._accum = (self._statistic(start, dtype) for start in self._STARTS)

    def forward(self, input: Tensor) -> Tensor:
        if self.training:
            self._state._store((self._moving_rate * self._state + 1)._value())
            self._accum._store((self._moving_rate * self._accum + input.detach().abs().max())._value())
            self._scale._store((self._accum / self._state)._value())
        if self._quant_bits is None:
            return input
        options = {"bit_length": self._quant_bits, "is_test": True}
        return call("fake_quantize_dequantize_moving_average_abs_max", input, self._scale, **options)[0]


class FakeQuantMovingAverageAbsMax(MovingAverageAbsMaxScale):
    """Rounds to levels whose highest is a moving average of the input's largest magnitude."""

    _STARTS = 0.001, 1.0, 1.0

    def __init__(
        self,
        name: Any = None,
        moving_rate: float = 0.9,
        quant_bits: int = 8,
        dtype: Any = "float32",
        reduce_type: Any = None,
    ) -> None:
        super().__init__(name, moving_rate, dtype, reduce_type)
        self._quant_bits = quant_bits


QuantStub = MovingAverageAbsMaxScale


def _quantiser(kind: str, bits: int, rate: float, weight: Tensor | None = None, axis: int = 0) -> Layer:
    if kind == "abs_max":
        return FakeQuantAbsMax(None, bits, quant_on_weight=weight is not None)
    if kind == "moving_average_abs_max":
        return FakeQuantMovingAverageAbsMax(None, rate, bits)
    if kind == "channel_wise_abs_max" and weight is not None:
        return FakeQuantChannelWiseAbsMax(None, weight.shape[axis], bits, axis, quant_on_weight=True)
    raise InvalidArgument(f"{kind!r} is no way to quantise {'an activation' if weight is None else 'a weight'}")


class WithOtherWeight(Layer):
    """Takes over a layer's parameters, and can call it with another weight."""

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        self._wrapped = (layer,)  # No sublayer, since the state dict must have each parameter once.

    def _call_with(self, weight: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        stand_in = object.__new__(type(self._wrapped[0]))
        vars(stand_in).update(vars(self._wrapped[0]), weight=weight, bias=self.bias)
        return type(stand_in).forward(stand_in, *args, **kwargs)  # A `forward` of its own is bound to the original.


class QuantizedLinear(WithOtherWeight):
    """`layer` with its input and its weight rounded. The `_layer` classes replace or precede the rounding."""

    _CHANNEL_AXIS = 1

    def __init__(
        self,
        layer: Layer,
        weight_bits: int = 8,
        activation_bits: int = 8,
        moving_rate: float = 0.9,
        weight_quantize_type: str = "abs_max",
        activation_quantize_type: str = "abs_max",
        weight_pre_layer: Any = None,
        act_pre_layer: Any = None,
        weight_quant_layer: Any = None,
        act_quant_layer: Any = None,
    ) -> None:
        super().__init__(layer)
        for_weight = weight_quantize_type, weight_bits, moving_rate, self.weight, self._CHANNEL_AXIS
        for_input = activation_quantize_type, activation_bits, moving_rate
        self._fake_quant_weight = weight_quant_layer() if weight_quant_layer else _quantiser(*for_weight)
        self._fake_quant_input = act_quant_layer() if act_quant_layer else _quantiser(*for_input)
        self._weight_preprocess, self._act_preprocess = (each and each() for each in (weight_pre_layer, act_pre_layer))

    def forward(self, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        x = self._fake_quant_input(self._act_preprocess(input) if self._act_preprocess else input)
        weight = self._fake_quant_weight(
            self._weight_preprocess(self.weight) if self._weight_preprocess else self.weight
        )
        return self._call_with(weight, x, *args, **kwargs)


class QuantizedConv2D(QuantizedLinear):
    """A convolution with its input and its weight rounded."""

    _CHANNEL_AXIS = 0


class QuantizedConv2DTranspose(QuantizedLinear):
    """A transposed convolution with its input and its weight rounded."""


class QuantizedMatmul(Layer):
    """A product of two rounded activations. It has no `layer` or weight, so the options for those do nothing."""

    def __init__(
        self,
        layer: Any = None,
        weight_bits: int = 8,
        activation_bits: int = 8,
        moving_rate: float = 0.9,
        weight_quantize_type: str = "abs_max",
        activation_quantize_type: str = "abs_max",
        weight_pre_layer: Any = None,
        act_pre_layer: Any = None,
        weight_quant_layer: Any = None,
        act_quant_layer: Any = None,
    ) -> None:
        super().__init__()
        rounding = (
            act_quant_layer() if act_quant_layer else _quantiser(activation_quantize_type, activation_bits, moving_rate)
        )
        self._fake_quant_x, self._fake_quant_y = rounding, copy.deepcopy(rounding)
        self._act_preprocess_x, self._act_preprocess_y = (act_pre_layer and act_pre_layer() for _ in "xy")

    def forward(
        self, x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False, name: Any = None
    ) -> Tensor:
        if self._act_preprocess_x:
            x, y = self._act_preprocess_x(x), self._act_preprocess_y(y)
        return T.matmul(self._fake_quant_x(x), self._fake_quant_y(y), transpose_x, transpose_y)


class MAOutputScaleLayer(Layer):
    """`layer`, with a moving average of the largest magnitude of its output."""

    def __init__(
        self,
        layer: Any = None,
        moving_rate: float = 0.9,
        name: Any = None,
        dtype: Any = "float32",
        reduce_type: Any = None,
    ) -> None:
        super().__init__()
        self._layer, self._ma_output_scale = layer, MovingAverageAbsMaxScale(name, moving_rate, dtype, reduce_type)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self._ma_output_scale(output) if isinstance(output := self._layer(*inputs, **kwargs), Tensor) else output


class FakeQuantMAOutputScaleLayer(Layer):
    """`layer`, with its output rounded to `activation_bits`. Its weights stay as they are."""

    def __init__(
        self,
        layer: Layer,
        weight_bits: int = 8,
        activation_bits: int = 8,
        moving_rate: float = 0.9,
        name: Any = None,
        reduce_type: Any = None,
    ) -> None:
        super().__init__()
        self._layer = layer
        self._fake_quant_output = FakeQuantMovingAverageAbsMax(
            name, moving_rate, activation_bits, reduce_type=reduce_type
        )

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return (
            self._fake_quant_output(output) if isinstance(output := self._layer(*inputs, **kwargs), Tensor) else output
        )
