"""Padding layers."""

# ruff: noqa: E701

from __future__ import annotations

from numbers import Integral
from typing import Any

from paddlejax._core.docstrings import document
from paddlejax._eager.tensor import Tensor
from paddlejax.nn import functional as F
from paddlejax.nn.functional._arguments import FORMATS
from paddlejax.nn.layer._applies import in_format
from paddlejax.nn.layer.layers import Layer

__all__ = [
    "CircularPad1D", "CircularPad2D", "CircularPad3D", "ConstantPad1D", "ConstantPad2D", "ConstantPad3D", "Pad1D",
    "Pad2D", "Pad3D", "ReflectionPad1D", "ReflectionPad2D", "ReflectionPad3D", "ReplicationPad1D", "ReplicationPad2D",
    "ReplicationPad3D", "ZeroPad1D", "ZeroPad2D", "ZeroPad3D",
]  # fmt: skip


class _Pad(Layer):
    """Pads the spatial axes by one number, or by a pair for each from the last. The channels come first by default."""

    _rank: int

    def __init__(
        self,
        padding: Any,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str | None = None,
        name: str | None = None,
    ) -> None:
        Layer.__init__(self)
        self.padding = [int(padding)] * 2 * self._rank if isinstance(padding, Integral) else padding
        self._mode, self.value, self._name = mode, value, name
        self._data_format = data_format or FORMATS[self._rank][0]

    def forward(self, x: Tensor) -> Tensor:
        return F.pad(x, self.padding, self._mode, self.value, self._data_format)

    def extra_repr(self) -> str:
        return self._describe(
            padding=self.padding, mode=self._mode, value=self.value, data_format=self._data_format, name=self._name
        )


class _InOneMode(_Pad):
    """Pads the spatial axes as its name says: by one number, or by a pair for each from the last, as [left, right]."""

    _mode: str

    def __init__(self, padding: Any, data_format: str | None = None, name: str | None = None) -> None:
        super().__init__(padding, self._mode, 0.0, data_format, name)


class _WithValue(_Pad):
    """Pads the spatial axes with `value`: by one number, or by a pair for each from the last, as [left, right]."""

    def __init__(self, padding: Any, value: float, data_format: str | None = None, name: str | None = None) -> None:
        super().__init__(padding, "constant", value, data_format, name)


# fmt: off
class Pad1D(_Pad): _rank = 1
class Pad2D(_Pad): _rank = 2
class Pad3D(_Pad): _rank = 3
class ConstantPad1D(_WithValue, Pad1D): ...
class ConstantPad2D(_WithValue, Pad2D): ...
class ConstantPad3D(_WithValue, Pad3D): ...
class ZeroPad1D(_InOneMode, Pad1D): _mode = "constant"
class ZeroPad2D(_InOneMode, Pad2D): _mode = "constant"
class ZeroPad3D(_InOneMode, Pad3D): _mode = "constant"
class ReflectionPad1D(_InOneMode, Pad1D): _mode = "reflect"
class ReflectionPad2D(_InOneMode, Pad2D): _mode = "reflect"
class ReflectionPad3D(_InOneMode, Pad3D): _mode = "reflect"
class ReplicationPad1D(_InOneMode, Pad1D): _mode = "replicate"
class ReplicationPad2D(_InOneMode, Pad2D): _mode = "replicate"
class ReplicationPad3D(_InOneMode, Pad3D): _mode = "replicate"
class CircularPad1D(_InOneMode, Pad1D): _mode = "circular"
class CircularPad2D(_InOneMode, Pad2D): _mode = "circular"
class CircularPad3D(_InOneMode, Pad3D): _mode = "circular"
# fmt: on

for _class in map(globals().__getitem__, __all__):
    in_format(FORMATS[_class._rank][0])(_class)

document(
    globals(),
    """
    Pad2D: A list is [left, right, top, bottom]. `mode` is constant, reflect, replicate or circular.
    >>> nn.Pad2D([1, 2, 0, 0])(paddle.ones([1, 3, 4, 4])).shape
    paddle.Size([1, 3, 4, 7])
    """,
)
