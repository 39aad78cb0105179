"""The layers with which a quantised model is exported. Values are rounded to integer levels but stay floats."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from paddlejax._core import unique_name
from paddlejax._core.errors import Unimplemented
from paddlejax._eager.dispatch import call
from paddlejax._eager.tensor import Tensor
from paddlejax.nn._param_attr import ParamAttr
from paddlejax.nn.initializer import Assign
from paddlejax.nn.layer.layers import Layer

__all__ = ["ConvertibleQuantedLayer", "LinearDequanter", "LinearQuanter", "LinearQuanterDequanter"]


class _Levels(Layer):
    _op: str

    def __init__(
        self,
        scales: Any,
        zero_point: Any = None,
        quant_axis: int | None = None,
        bit_length: int = 8,
        group_size: int = 128,
    ) -> None:
        super().__init__()
        if not isinstance(bit_length, int):
            raise Unimplemented(f"{type(self).__name__} for 8-bit floats, which bit_length={bit_length} asks for")
        if np.ndim(scales) > 1:
            raise Unimplemented(f"{type(self).__name__} with a scale for each group of {group_size} rows")
        self._scales = self._frozen("scale", scales)
        self._zero_point = self._frozen("zero_point", 0 if zero_point is None else zero_point)
        self._quant_axis, self._bit_length = -1 if quant_axis is None else quant_axis, bit_length

    def _frozen(self, name: str, values: Any) -> Tensor:
        array = np.asarray(values, "float32")
        attr = ParamAttr(unique_name.generate(f"quant_dequant.{name}"), Assign(array), trainable=False)
        return self.create_parameter(list(array.shape), attr, "float32")

    @classmethod
    def from_quanter(cls, quanter: Any) -> Any:
        """The layer for the scales that an observer has found."""
        return cls(quanter.scales(), quanter.zero_points(), quanter.quant_axis(), quanter.bit_length())

    def forward(self, input: Tensor) -> Tensor:
        top = 2 ** (self._bit_length - 1)
        levels = {"quant_axis": self._quant_axis, "bit_length": self._bit_length, "qmin": -top, "qmax": top - 1}
        return call(self._op, input.astype("float32"), self._scales, self._zero_point, **levels)[0].astype(input.dtype)


class LinearQuanter(_Levels):
    """Rounds to signed levels, of which the highest stands for `scales`: one, or one for each slice of `quant_axis`.

    As in Paddle, `zero_point` is stored but not applied.
    """

    _op = "quantize_linear"


class LinearDequanter(_Levels):
    """The values that the levels of `LinearQuanter` stand for."""

    _op = "dequantize_linear"


class LinearQuanterDequanter(Layer):
    """Applies one and then the other. Either may be None."""

    def __init__(self, quanter: Layer | None, dequanter: Layer | None) -> None:
        super().__init__()
        self._quanter, self._dequanter = quanter, dequanter

    @classmethod
    def from_quanter(cls, quanter: Any) -> LinearQuanterDequanter:
        """The pair for the scales that an observer has found."""
        return cls(LinearQuanter.from_quanter(quanter), LinearDequanter.from_quanter(quanter))

    def forward(self, input: Tensor) -> Tensor:
        levels = input if self._quanter is None else self._quanter(input)
        return levels if self._dequanter is None else self._dequanter(levels)


class ConvertibleQuantedLayer(Layer):
    """The base of a layer that holds quanters, and names them so that `convert` can fix their scales."""

    def __init__(self) -> None:
        super().__init__()
        self.converted = False

    def weights_to_quanters(self) -> Sequence[tuple[str, str]]:
        """The attribute that holds each weight, with the one that holds its quanter."""
        raise NotImplementedError(f"{type(self).__name__} must define weights_to_quanters")

    def activation_quanters(self) -> Sequence[str]:
        """The attributes that hold the other quanters."""
        raise NotImplementedError(f"{type(self).__name__} must define activation_quanters")

    def _convert_quanters(self, remain_weight: bool) -> None:
        weights = {quanter: weight for weight, quanter in self.weights_to_quanters()}
        for name in [*weights, *self.activation_quanters()]:
            if (quanter := getattr(self, name, None)) is None:
                continue
            setattr(self, name, fixed := LinearQuanterDequanter.from_quanter(quanter))
            if name in weights and not remain_weight and fixed._quanter is not None:
                weight = getattr(self, weights[name])
                weight.set_value(fixed._quanter(weight.detach()))
                fixed._quanter = None
        self.converted = True
