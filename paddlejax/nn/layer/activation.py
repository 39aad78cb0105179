"""Activation layers."""

from __future__ import annotations

from typing import Any

from paddlejax._core.docstrings import document
from paddlejax._eager.dtypes import get_default_dtype
from paddlejax._eager.tensor import Tensor
from paddlejax.nn import functional as F
from paddlejax.nn.initializer import Constant
from paddlejax.nn.layer._applies import Applies
from paddlejax.nn.layer.layers import Layer

__all__ = [
    "CELU", "ELU", "GELU", "GLU", "SELU", "Hardshrink", "Hardsigmoid", "Hardswish", "Hardtanh", "LeakyReLU",
    "LogSigmoid", "LogSoftmax", "Maxout", "Mish", "PReLU", "RReLU", "ReLU", "ReLU6", "SiLU", "Sigmoid", "Silu",
    "Softmax", "Softmax2D", "Softplus", "Softshrink", "Softsign", "Swish", "Tanh", "Tanhshrink", "ThresholdedReLU",
]  # fmt: skip


# fmt: off
class CELU(Applies, function=F.celu, stores="_{}"): ...
class ELU(Applies, function=F.elu, stores="_{}"): ...
class GELU(Applies, function=F.gelu, stores="_{}"): ...
class GLU(Applies, function=F.glu, stores="_{}"): ...
class Hardshrink(Applies, function=F.hardshrink, stores="_{}"): ...
class Hardswish(Applies, function=F.hardswish, stores="_{}"): ...
class Hardtanh(Applies, function=F.hardtanh, stores="_{}"): ...
class LeakyReLU(Applies, function=F.leaky_relu, stores="_{}"): ...
class LogSigmoid(Applies, function=F.log_sigmoid, stores="_{}"): ...
class Maxout(Applies, function=F.maxout, stores="_{}"): ...
class Mish(Applies, function=F.mish, stores="_{}"): ...
class ReLU(Applies, function=F.relu, stores="_{}"): ...
class ReLU6(Applies, function=F.relu6, stores="_{}"): ...
class SELU(Applies, function=F.selu, stores="_{}"): ...
class Sigmoid(Applies, function=F.sigmoid, stores="_{}"): ...
class Silu(Applies, function=F.silu, stores="_{}"): ...
class Softplus(Applies, function=F.softplus, stores="_{}"): ...
class Softshrink(Applies, function=F.softshrink, stores="_{}"): ...
class Softsign(Applies, function=F.softsign, stores="_{}"): ...
class Swish(Applies, function=F.swish, stores="_{}"): ...
class Tanh(Applies, function=F.tanh, stores="_{}"): ...
class Tanhshrink(Applies, function=F.tanhshrink, stores="_{}"): ...
class ThresholdedReLU(Applies, function=F.thresholded_relu, stores="_{}"): ...
class Hardsigmoid(Applies, function=F.hardsigmoid, takes=""): ...
class LogSoftmax(Applies, function=F.log_softmax, takes="axis", stores="_{}"): ...
class Softmax(Applies, function=F.softmax, takes="axis", stores="_{}"): ...
# fmt: on


class RReLU(Applies, function=F.rrelu, stores="_{}"):
    def extra_repr(self) -> str:
        return self._describe(
            lower=self._lower, upper=self._upper, training=self.training, dtype=self._dtype, name=self._name
        )


class Softmax2D(Applies, function=F.softmax, takes="", given={"axis": -3}):
    """Softmax over the channels of images."""


class PReLU(Layer):
    """`leaky_relu` with learnt slopes that start at `init`. `num_parameters` is 1, or the number of channels.

    >>> nn.PReLU()(paddle.to_tensor([-2.0, 3.0])).tolist()
    [-0.5, 3.0]
    """

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        weight_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        self._num_parameters, self._init, self._data_format, self._name = num_parameters, init, data_format, name
        self._weight = self.create_parameter([num_parameters], weight_attr, default_initializer=Constant(init))

    def forward(self, x: Tensor) -> Tensor:
        return F.prelu(x, self._weight, self._data_format)

    def extra_repr(self) -> str:
        return self._describe(
            num_parameters=self._num_parameters,
            data_format=self._data_format,
            init=self._init,
            dtype=self._dtype,
            name=self._name,
        )


SiLU = Silu

document(
    globals(),
    """
    ReLU:
    >>> nn.ReLU()(paddle.to_tensor([-1.0, 2.0])).tolist()
    [0.0, 2.0]

    ReLU6:
    >>> nn.ReLU6()(paddle.to_tensor([-1.0, 2.0, 9.0])).tolist()
    [0.0, 2.0, 6.0]

    LeakyReLU:
    >>> nn.LeakyReLU(0.25)(paddle.to_tensor([-2.0, 3.0])).tolist()
    [-0.5, 3.0]

    GELU:
    >>> nn.GELU()(paddle.to_tensor([-1.0, 1.0])).numpy().round(3)
    array([-0.159,  0.841], dtype=float32)

    Sigmoid:
    >>> nn.Sigmoid()(paddle.to_tensor([0.0])).tolist()
    [0.5]

    Silu:
    >>> nn.Silu()(paddle.to_tensor([0.0, 1.0])).numpy().round(3)
    array([0.   , 0.731], dtype=float32)

    Hardswish:
    >>> nn.Hardswish()(paddle.to_tensor([-4.0, 0.0, 4.0])).tolist()
    [-0.0, 0.0, 4.0]

    Tanh:
    >>> nn.Tanh()(paddle.to_tensor([0.0, 1.0])).numpy().round(3)
    array([0.   , 0.762], dtype=float32)

    Softmax:
    >>> nn.Softmax()(paddle.ones([1, 4])).tolist()
    [[0.25, 0.25, 0.25, 0.25]]
    """,
)
