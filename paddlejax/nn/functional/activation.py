"""Activation functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from paddlejax import tensor as T
from paddlejax._core.docstrings import document
from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._eager.dispatch import call
from paddlejax._eager.dtypes import numpy_dtype
from paddlejax._eager.tensor import Tensor
from paddlejax._eager.views import assign_in_place
from paddlejax.tensor._exports import in_place
from paddlejax.tensor._operands import as_float, cast

__all__ = [
    "celu", "elu", "elu_", "gelu", "glu", "gumbel_softmax", "hardshrink", "hardsigmoid", "hardswish", "hardtanh",
    "hardtanh_", "leaky_relu", "leaky_relu_", "log_sigmoid", "log_softmax", "logsigmoid", "maxout", "mish", "prelu",
    "relu", "relu6", "relu_", "rrelu", "selu", "sigmoid", "silu", "softmax", "softmax_", "softplus", "softshrink",
    "softsign", "swiglu", "swish", "tanh", "tanh_", "tanhshrink", "thresholded_relu", "thresholded_relu_",
]  # fmt: skip


def _unary(public: str, doc: str, op: str = "") -> Callable[..., Tensor]:
    op = op or public

    def function(x: Tensor, name: str | None = None) -> Tensor:
        return call(op, as_float(x) if op != "relu" and isinstance(x, Tensor) else x)

    function.__name__, function.__qualname__, function.__doc__ = public, public, doc
    return function


relu = _unary("relu", "`max(x, 0)`.")
relu6 = _unary("relu6", "`x` clipped to [0, 6].")
sigmoid = _unary("sigmoid", "`1 / (1 + exp(-x))`.")
tanh = _unary("tanh", "The hyperbolic tangent.")
swish = _unary("swish", "`x * sigmoid(x)`.")
hardswish = _unary("hardswish", "`x * relu6(x + 3) / 6`.")
mish = _unary("mish", "`x * tanh(softplus(x))`.")
softsign = _unary("softsign", "`x / (1 + abs(x))`.")
tanhshrink = _unary("tanhshrink", "`x - tanh(x)`.", "tanh_shrink")
log_sigmoid = logsigmoid = _unary("log_sigmoid", "`log(sigmoid(x))`.", "logsigmoid")


def silu(x: Tensor, inplace: bool = False, name: str | None = None) -> Tensor:
    """`x * sigmoid(x)`.

    >>> F.silu(paddle.to_tensor([0.0, 1.0])).numpy().round(3)
    array([0.   , 0.731], dtype=float32)
    """
    return assign_in_place(x, call("silu", x)) if inplace else call("silu", x)


def gelu(x: Tensor, approximate: bool | str = False, name: str | None = None) -> Tensor:
    """`x` times the normal distribution function at `x`, or the tanh approximation of that.

    >>> F.gelu(paddle.to_tensor([-1.0, 1.0])).numpy().round(3)
    array([-0.159,  0.841], dtype=float32)
    """
    if approximate not in (True, False, "tanh", "none"):
        raise InvalidType(f"approximate must be a bool, 'tanh' or 'none'; got {approximate!r}")
    return call("gelu", x, approximate=approximate in (True, "tanh"))


def leaky_relu(x: Tensor, negative_slope: float = 0.01, name: str | None = None) -> Tensor:
    """`x`, times `negative_slope` where it is negative.

    >>> F.leaky_relu(paddle.to_tensor([-2.0, 3.0]), 0.25).tolist()
    [-0.5, 3.0]
    """
    return call("leaky_relu", x, negative_slope=negative_slope)


def prelu(x: Tensor, weight: Tensor, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """`leaky_relu` with a learnt slope: one in all, or one for each channel."""
    if data_format not in ("NC", "NCL", "NCHW", "NCDHW", "NLC", "NHWC", "NDHWC"):
        raise InvalidArgument(f"unknown data_format {data_format!r}")
    count, first = math.prod(weight._shape), data_format[1] == "C"
    if weight.ndim > 1 or (count > 1 and (x.ndim < 2 or count != x._shape[1 if first else -1])):
        raise AssertionError(f"a weight of shape {list(weight._shape)} does not suit an input of {list(x._shape)}")
    return call("prelu", x, weight, data_format="NCHW" if first else "NHWC", mode="channel" if count > 1 else "all")


def rrelu(
    x: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = True, name: str | None = None
) -> Tensor:
    """`leaky_relu` with slopes drawn between `lower` and `upper`, or with their mean when not training."""
    if not 0 <= lower <= upper <= 1:
        raise InvalidArgument(f"0 <= lower <= upper <= 1 must hold, got {lower} and {upper}")
    if not training:
        return leaky_relu(x, (lower + upper) / 2)
    return call("where", x >= 0, x, x * T.uniform(x.shape, x.dtype, lower, upper))


def elu(x: Tensor, alpha: float = 1.0, name: str | None = None) -> Tensor:
    """`x` where it is positive, else `alpha * (exp(x) - 1)`."""
    return call("elu", x, alpha=alpha)


def celu(x: Tensor, alpha: float = 1.0, name: str | None = None) -> Tensor:
    """`x` where it is positive, else `alpha * (exp(x / alpha) - 1)`."""
    if alpha == 0:
        raise ZeroDivisionError("celu's alpha cannot be 0")
    return call("celu", x, alpha=alpha)


def selu(
    x: Tensor, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772, name: str | None = None
) -> Tensor:
    """`scale * elu(x, alpha)`."""
    if scale <= 1 or alpha < 0:
        raise InvalidArgument(f"scale must exceed 1 and alpha cannot be negative, got {scale} and {alpha}")
    return call("selu", x, scale=scale, alpha=alpha)


def hardtanh(x: Tensor, min: float = -1.0, max: float = 1.0, name: str | None = None) -> Tensor:
    """`x` clipped to [min, max], with slope 0 at the bounds."""
    return call("hardtanh", x, t_min=min, t_max=max)


def hardsigmoid(x: Tensor, slope: float = 0.1666667, offset: float = 0.5, name: str | None = None) -> Tensor:
    """`slope * x + offset`, clipped to [0, 1].

    >>> F.hardsigmoid(paddle.to_tensor([-4.0, 0.0, 4.0])).tolist()
    [0.0, 0.5, 1.0]
    """
    return call("hardsigmoid", x, slope=slope, offset=offset)


def hardshrink(x: Tensor, threshold: float = 0.5, name: str | None = None) -> Tensor:
    """`x`, but 0 within `threshold` of 0."""
    return call("hardshrink", x, threshold=threshold)


def softshrink(x: Tensor, threshold: float = 0.5, name: str | None = None) -> Tensor:
    """`x` moved towards 0 by at most `threshold`."""
    if threshold < 0:
        raise InvalidArgument(f"threshold cannot be negative, got {threshold}")
    return call("softshrink", x, threshold=threshold)


def thresholded_relu(x: Tensor, threshold: float = 1.0, value: float = 0.0, name: str | None = None) -> Tensor:
    """`x` where it exceeds `threshold`, else `value`."""
    return call("thresholded_relu", x, threshold=threshold, value=value)


def softplus(x: Tensor, beta: float = 1, threshold: float = 20, name: str | None = None) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or `x` itself where `beta * x` exceeds `threshold`.

    >>> F.softplus(paddle.to_tensor([0.0, 30.0])).numpy().round(3)
    array([ 0.693, 30.   ], dtype=float32)
    """
    return call("softplus", x, beta=beta, threshold=threshold)


def softmax(x: Tensor, axis: int = -1, dtype: Any = None, name: str | None = None) -> Tensor:
    """`exp(x)` scaled to sum to 1 along `axis`, after a cast to `dtype`.

    >>> F.softmax(paddle.ones([2, 4]), axis=0)[0].tolist()
    [0.5, 0.5, 0.5, 0.5]
    """
    return call("softmax", as_float(x) if dtype is None else cast(x, numpy_dtype(dtype)), axis=axis)


def log_softmax(x: Tensor, axis: int = -1, dtype: Any = None, name: str | None = None) -> Tensor:
    """The logarithm of `softmax`, without its underflow. As on Paddle's CPU, logits stop 64 below the largest.

    >>> F.log_softmax(paddle.to_tensor([0.0, 50.0])).tolist()
    [-50.0, 0.0]
    """
    return call("log_softmax", as_float(x) if dtype is None else cast(x, numpy_dtype(dtype)), axis=axis)


def gumbel_softmax(
    x: Tensor, temperature: float = 1.0, hard: bool = False, axis: int = -1, name: str | None = None
) -> Tensor:
    """A relaxed draw from the logits `x`. With `hard` it is one-hot, but keeps the relaxed draw's gradient."""
    if temperature <= 0:
        raise InvalidArgument(f"temperature must be positive, got {temperature}")
    noise = -call("log", -call("log", T.uniform(x.shape, "float32", 1e-10, 1 - 1e-7)))
    soft = softmax((x + cast(noise, x._dtype)) / temperature, axis)
    if not hard:
        return soft
    chosen = call("one_hot", soft.argmax(axis), num_classes=x._shape[axis]).moveaxis(-1, axis)
    return cast(chosen, x._dtype) + (soft - soft.detach())


def _halves(x: Tensor, axis: int) -> list[Tensor]:
    return call("split_with_num", x, num=2, axis=axis)


def glu(x: Tensor, axis: int = -1, name: str | None = None) -> Tensor:
    """The first half of `x` along `axis`, times the sigmoid of the second."""
    value, gate = _halves(x, axis)
    return value * sigmoid(gate)


def swiglu(x: Tensor, y: Tensor | None = None, name: str | None = None) -> Tensor:
    """`silu(x) * y`. Without `y`, they are the halves of `x`'s last axis."""
    gate, value = _halves(x, -1) if y is None else (x, y)
    return silu(gate) * value


def maxout(x: Tensor, groups: int, axis: int = 1, name: str | None = None) -> Tensor:
    """The largest of every `groups` neighbouring channels of images, which leaves `channels / groups` of them."""
    return call("maxout", x, groups=groups, axis=axis)


relu_, elu_, tanh_, softmax_ = in_place(relu), in_place(elu), in_place(tanh), in_place(softmax)
hardtanh_, leaky_relu_, thresholded_relu_ = in_place(hardtanh), in_place(leaky_relu), in_place(thresholded_relu)

document(
    globals(),
    """
    relu:
    >>> F.relu(paddle.to_tensor([-1.0, 2.0])).tolist()
    [0.0, 2.0]

    relu6:
    >>> F.relu6(paddle.to_tensor([-1.0, 2.0, 9.0])).tolist()
    [0.0, 2.0, 6.0]

    sigmoid:
    >>> F.sigmoid(paddle.to_tensor([0.0])).tolist()
    [0.5]

    tanh:
    >>> F.tanh(paddle.to_tensor([0.0, 1.0])).numpy().round(3)
    array([0.   , 0.762], dtype=float32)

    swish:
    >>> F.swish(paddle.to_tensor([0.0, 1.0])).numpy().round(3)
    array([0.   , 0.731], dtype=float32)
    """,
)
