"""Functions of single elements. Those with two operands broadcast them, and take a number for either."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from paddlejax._core.docstrings import document
from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._eager.dispatch import call
from paddlejax._eager.tensor import Tensor
from paddlejax._eager.views import view
from paddlejax.tensor._exports import export, named
from paddlejax.tensor._operands import as_float, as_tensor, cast, new_tensor, promote
from paddlejax.tensor.logic import equal, isinf, isnan

# Exponents that become multiplications or roots. Any other is a run-time value, so that changing it compiles nothing.
_CONSTANT_EXPONENTS = frozenset({*range(-4, 9), 0.5, -0.5})


def _unary(name: str, op: str = "", exact: bool = False, **attributes: Any) -> Callable[..., Tensor]:
    """Integers become float32 first, unless the function is `exact`."""
    op = op or name

    def function(x: Tensor, name: str | None = None) -> Tensor:
        x = as_tensor(x)
        return call(op, x if exact else as_float(x), **attributes)

    return named(function, name, f"`{name}` of each element.{'' if exact else ' Integers give float32.'}")


def _part(op: str) -> Callable[..., Tensor]:
    def function(x: Tensor, name: str | None = None) -> Tensor:
        x = as_tensor(x)
        return view(op, x) if x._dtype.kind == "c" else call(op, x)

    return named(function, op, f"A view of the `{op}` part of each element.")


def _binary(name: str, op: str = "", exact: bool = True, **attributes: Any) -> Callable[..., Tensor]:
    op = op or name

    def function(x: Tensor, y: Any, name: str | None = None) -> Tensor:
        return call(op, *(promote(x, y) if exact else map(as_float, promote(x, y))), **attributes)

    return named(function, name, f"`{name}` of each pair of elements. They broadcast, and `y` may be a number.")


sin, cos, tan, asin, acos, atan = map(_unary, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh, asinh, acosh, atanh = map(_unary, ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"))
exp, expm1, log, log2, log10, log1p = map(_unary, ("exp", "expm1", "log", "log2", "log10", "log1p"))
sqrt, rsqrt, reciprocal, erf, sigmoid = map(_unary, ("sqrt", "rsqrt", "reciprocal", "erf", "sigmoid"))
abs, ceil, floor, sign, square = (_unary(each, exact=True) for each in ("abs", "ceil", "floor", "sign", "square"))
conj, real, imag = _unary("conj", exact=True), _part("real"), _part("imag")
sgn = _unary("sgn", "sign", True)
angle, erfinv, digamma, i0, i0e, i1, i1e = map(_unary, ("angle", "erfinv", "digamma", "i0", "i0e", "i1", "i1e"))
lgamma, gammaln = _unary("lgamma"), _unary("gammaln", "lgamma")

multiply, maximum, minimum = map(_binary, ("multiply", "maximum", "minimum"))
fmax, fmin, heaviside = map(_binary, ("fmax", "fmin", "heaviside"))
gcd = _binary("gcd", "_gcd")
nextafter, gammaincc = (_binary(each, exact=False) for each in ("nextafter", "gammaincc"))
gammainc, logaddexp = (_binary(each, f"_{each}", False) for each in ("gammainc", "logaddexp"))


def _where(condition: Tensor, x: Any, y: Any) -> Tensor:
    return call("where", condition, *promote(x, y))


def neg(x: Tensor, name: str | None = None) -> Tensor:
    """`-x`."""
    if (x := as_tensor(x))._dtype.kind == "b":
        raise InvalidArgument("a bool tensor has no unary -")
    return complex(neg(real(x)), neg(imag(x))) if x._dtype.kind == "c" else call("scale", x, scale=-1)


negative = neg


def signbit(x: Tensor, name: str | None = None) -> Tensor:
    """Which elements have a minus sign, as -0.0 does."""
    return copysign(call("full_like", x := as_float(as_tensor(x)), value=1), x) < 0


def sinc(x: Tensor, name: str | None = None) -> Tensor:
    """`sin(pi * x) / (pi * x)`, and 1 at 0."""
    turn = as_float(as_tensor(x)) * math.pi
    safe = _where(is_zero := equal(turn, 0), 1, turn)
    return _where(is_zero, 1 - turn * turn / 6, sin(safe) / safe)  # The series gives the curvature at 0.


def lcm(x: Tensor, y: Any, name: str | None = None) -> Tensor:
    """The least common multiple of each pair of integers."""
    x, y = promote(x, y)
    return abs(x * call("floor_divide", y, maximum(gcd(x, y), 1)))


def hypot(x: Tensor, y: Any, name: str | None = None) -> Tensor:
    """`sqrt(x ** 2 + y ** 2)`, without overflow."""
    x, y = (abs(as_float(each)) for each in promote(x, y))
    long, short = maximum(x, y), minimum(x, y)
    length = long * sqrt(1 + square(short / _where(equal(long, 0), 1, long)))
    return _where(isinf(x) | isinf(y), math.inf, length)


def add(x: Tensor, y: Any, name: str | None = None, *, alpha: Any = 1) -> Tensor:
    """`x + alpha * y`. The two broadcast, and `y` may be a number.

    >>> paddle.add(paddle.to_tensor([[10], [20]]), paddle.to_tensor([1, 2])).tolist()
    [[11, 12], [21, 22]]
    """
    return call("add", *promote(x, y if alpha == 1 else y * alpha))


def subtract(x: Tensor, y: Any, name: str | None = None, *, alpha: Any = 1) -> Tensor:
    """`x - alpha * y`."""
    x, y = promote(x, y if alpha == 1 else y * alpha)
    return call("logical_xor" if x._lazy.type[1].kind == "b" else "subtract", x, y)


def divide(x: Tensor, y: Any, name: str | None = None, *, rounding_mode: str | None = None) -> Tensor:
    """`x / y`, which is float32 for integers, unless `rounding_mode` is "floor" or "trunc".

    >>> x = paddle.to_tensor([7, -7])
    >>> paddle.divide(x, 2).tolist(), paddle.divide(x, 2, rounding_mode="trunc").tolist()
    ([3.5, -3.5], [3, -3])
    """
    if rounding_mode is None:
        x = as_float(x) if isinstance(x, Tensor) and type(y) is int else x
        return call("divide", *map(as_float, promote(x, y)))
    if rounding_mode == "floor":
        return floor_divide(x, y)
    if rounding_mode != "trunc":
        raise InvalidArgument(f'rounding_mode must be None, "floor" or "trunc", got {rounding_mode!r}')
    return call("trunc_divide", *promote(x, y))


def true_divide(input: Tensor, other: Any) -> Tensor:
    """`input / other`."""
    return divide(input, other)


def floor_divide(x: Tensor, y: Any, name: str | None = None) -> Tensor:
    """`x / y`, rounded down.

    >>> paddle.floor_divide(paddle.to_tensor([7, -7]), 2).tolist()
    [3, -4]
    """
    return call("floor_divide", *promote(x, y))


def remainder(x: Tensor, y: Any, name: str | None = None) -> Tensor:
    """`x % y`, with the sign of `y`."""
    return call("remainder", *promote(x, y))


sub, mul, div, mod, floor_mod = subtract, multiply, divide, remainder, remainder


def pow(x: Tensor, y: Any, name: str | None = None) -> Tensor:
    """`x ** y`. An integer to a negative power is rounded towards zero.

    >>> paddle.pow(paddle.to_tensor([2.0, 3.0]), 2).tolist()
    [4.0, 9.0]
    """
    base, exponent = promote(x, y)
    if base._dtype.kind in "fV":
        if type(y) in (int, float) and y in _CONSTANT_EXPONENTS:
            return call("pow", base, y=float(y))
    elif base._dtype.kind == "i" and not (type(y) is int and y >= 0):
        power = call("elementwise_pow", base, abs(exponent))
        return power * ((exponent >= 0) | (abs(base) == 1))
    return call("elementwise_pow", base, exponent)


def scale(
    x: Tensor,
    scale: Any = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Tensor:
    """`scale * x + bias`, or `scale * (x + bias)`, in the dtype of `x`; then the activation named `act`."""
    x = as_tensor(x)
    bias = int(bias) if x._dtype.kind in "iu" else bias
    x = call("scale", add(x, bias) if bias and not bias_after_scale else x, scale=scale)
    x = add(x, bias) if bias and bias_after_scale else x
    if act not in (None, "relu", "tanh", "sigmoid", "softmax", "gelu", "leaky_relu", "softplus", "swish"):
        raise InvalidArgument(f"scale: unknown activation {act!r}")
    return call(act, x) if act else x


def clip(x: Tensor, min: Any = None, max: Any = None, name: str | None = None) -> Tensor:
    """`x`, held between the bounds that are given. They may be tensors that broadcast against it.

    >>> paddle.clip(paddle.to_tensor([-2, 1, 5]), min=0, max=3).tolist()
    [0, 1, 3]
    """
    if any(isinstance(bound, Tensor) and math.prod(bound._shape) != 1 for bound in (min, max)):
        x = x if min is None else call("where", x < min, *promote(min, x))
        return x if max is None else call("where", x > max, *promote(max, x))
    if isinstance(min, (int, float)) and isinstance(max, (int, float)) and min > max:
        raise InvalidArgument(f"clip: min must not exceed max, got {min} and {max}")
    x = as_float(x) if isinstance(min, float) or isinstance(max, float) else as_tensor(x)
    low, high = -math.inf, math.inf
    if x._dtype.kind in "iu":
        low, high = np.iinfo(x._dtype).min, np.iinfo(x._dtype).max
        min, max = (sorted([low, bound, high])[1] if type(bound) is int else bound for bound in (min, max))
    return call("clip", x, min=low if min is None else min, max=high if max is None else max)


clamp = clip


def round(x: Tensor, decimals: int = 0, name: str | None = None) -> Tensor:
    """Round to a number of decimals, with halves going to the even neighbour."""
    return call("round", x, decimals=decimals)


def trunc(input: Tensor, name: str | None = None) -> Tensor:
    """Round towards zero."""
    return call("trunc", input)


def frac(x: Tensor, name: str | None = None) -> Tensor:
    """What `trunc` drops."""
    return x - trunc(x)


def positive(x: Tensor, name: str | None = None) -> Tensor:
    """`x` itself, which must not be bool."""
    if x._dtype.kind == "b":
        raise InvalidType("a bool tensor has no unary +")
    return x


def increment(x: Tensor, value: float = 1.0, name: str | None = None) -> Tensor:
    """Add `value` to a tensor of one element, in place."""
    if math.prod(x._shape) != 1:
        raise InvalidArgument(f"increment needs one element, got shape {list(x._shape)}")
    x._store(scale(x, bias=value)._value())
    return x


def add_n(inputs: Tensor | Sequence[Tensor], name: str | None = None) -> Tensor:
    """The sum of tensors of one shape. A 0-D one may join those of shape [1].

    >>> paddle.add_n([paddle.to_tensor([1, 2]), paddle.to_tensor([10, 20])]).tolist()
    [11, 22]
    """
    inputs = [inputs] if isinstance(inputs, Tensor) else inputs
    if {each._shape for each in inputs} == {(), (1,)}:
        inputs = [call("reshape", each, shape=(1,)) for each in inputs]
    if len({each._lazy.type for each in inputs}) != 1:
        raise InvalidArgument("add_n needs one or more tensors of one shape and dtype")
    return call("add_n", inputs)


def atan2(x: Tensor, y: Any, name: str | None = None) -> Tensor:
    """The angle of the point whose height is `x`. Integers give float64."""
    x, y = (cast(each, np.dtype(float)) if each._dtype.kind in "biu" else each for each in promote(x, y))
    return call("atan2", x, y)


def copysign(x: Tensor, y: Any, name: str | None = None) -> Tensor:
    """The size of `x` with the sign of `y`, in the dtype of `x`."""
    return cast(call("copysign", *map(as_float, promote(x, y))), x._dtype)


def ldexp(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """`x * 2 ** y`."""
    x, y = map(as_float, promote(x, y))
    return x * 2**y


def frexp(x: Tensor, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The mantissas and the exponents, both in the dtype of `x`."""
    if x._dtype.kind != "f":
        raise InvalidType(f"frexp needs floats, got {x._dtype}")
    return call("_frexp", x)


def complex(real: Tensor, imag: Tensor, name: str | None = None) -> Tensor:
    """Complex numbers from their parts."""
    return call("complex", *promote(real, imag))


def polar(abs: Tensor, angle: Tensor, name: str | None = None) -> Tensor:
    """Complex numbers from their sizes and angles."""
    return complex(abs * cos(angle), abs * sin(angle))


def as_complex(x: Tensor, name: str | None = None) -> Tensor:
    """A view of complex numbers, from pairs along the last axis."""
    return view("as_complex", x)


def as_real(x: Tensor, name: str | None = None) -> Tensor:
    """A view of the parts of complex numbers, along a new last axis."""
    return view("as_real", x)


def broadcast_shapes(*shapes: Sequence[int]) -> list[int]:
    """The shape that all of these broadcast to."""
    return list(np.broadcast_shapes(*map(tuple, shapes)))


def lerp(x: Tensor, y: Tensor, weight: Any, name: str | None = None) -> Tensor:
    """The point at `weight` on the way from `x` to `y`."""
    x, y = promote(x, y)
    if x._dtype.kind not in "fV":
        return x + (y - x) * weight
    return call("lerp", x, y, weight if isinstance(weight, Tensor) else new_tensor(weight, x._dtype))


def stanh(x: Tensor, scale_a: float = 0.67, scale_b: float = 1.7159, name: str | None = None) -> Tensor:
    """`scale_b * tanh(scale_a * x)`."""
    return call("stanh", as_float(x), scale_a=scale_a, scale_b=scale_b)


def logit(x: Tensor, eps: float | None = None, name: str | None = None) -> Tensor:
    """The inverse of `sigmoid`, of `x` held `eps` away from 0 and 1."""
    return call("logit", as_float(x), eps=eps or 0.0)


def polygamma(x: Tensor, n: int, name: str | None = None) -> Tensor:
    """The `n`th derivative of `digamma`."""
    if not isinstance(n, int):
        raise InvalidType(f"polygamma: n must be an int, got {type(n).__name__}")
    if n < 0:
        raise InvalidArgument(f"polygamma: n must not be negative, got {n}")
    return call("polygamma", as_float(x), n=n) if n else digamma(x)


def multigammaln(x: Tensor, p: int, name: str | None = None) -> Tensor:
    """The log of the gamma function of dimension `p`."""
    if p < 1:
        raise AssertionError(f"multigammaln: p must be at least 1, got {p}")
    return add_n([lgamma(x - step / 2) for step in range(p)]) + p * (p - 1) / 4 * math.log(math.pi)


def rad2deg(x: Tensor, name: str | None = None) -> Tensor:
    """Radians as degrees."""
    return x * math.degrees(1)


def deg2rad(x: Tensor, name: str | None = None) -> Tensor:
    """Degrees as radians."""
    return x * math.radians(1)


def nan_to_num(
    x: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None, name: str | None = None
) -> Tensor:
    """Replace NaN and the infinities, the latter by default with the dtype's limits."""
    if x._dtype.kind in "biu":
        return call("assign", x)
    largest = float(jnp.finfo(x._dtype).max)
    posinf, neginf = largest if posinf is None else posinf, -largest if neginf is None else neginf
    return _where(isnan(x), nan, _where(equal(x, math.inf), posinf, _where(equal(x, -math.inf), neginf, x)))


__all__ = export(
    globals(),
    """abs acos acosh add asin asinh atan atanh ceil clamp clip copysign cos cosh digamma div divide erf erfinv exp
    expm1 floor floor_divide floor_mod frac gammainc gammaincc gammaln gcd hypot i0 lcm ldexp lerp lgamma log log10
    log1p log2 logit mod mul multigammaln multiply nan_to_num neg polygamma pow reciprocal remainder round rsqrt scale
    sigmoid sin sinc sinh sqrt square sub subtract tan tanh trunc""",
)

document(
    globals(),
    """
    sqrt:
    >>> paddle.sqrt(paddle.to_tensor([4, 9])).tolist()
    [2.0, 3.0]

    rsqrt: That is `1 / sqrt(x)`.
    >>> paddle.rsqrt(paddle.to_tensor([4.0, 16.0])).tolist()
    [0.5, 0.25]

    square:
    >>> paddle.square(paddle.to_tensor([-2, 3])).tolist()
    [4, 9]

    abs: Complex numbers give real ones.
    >>> paddle.abs(paddle.to_tensor([-2, 3])).tolist()
    [2, 3]

    exp:
    >>> paddle.exp(paddle.to_tensor([0.0, 1.0])).numpy().round(3)
    array([1.   , 2.718], dtype=float32)

    log: The base is e.
    >>> paddle.log(paddle.to_tensor([1.0, 10.0])).numpy().round(3)
    array([0.   , 2.303], dtype=float32)

    sin: `x` is in radians.
    >>> paddle.sin(paddle.to_tensor([0.0, np.pi / 6])).numpy().round(3)
    array([0. , 0.5], dtype=float32)

    cos: `x` is in radians.
    >>> paddle.cos(paddle.to_tensor([0.0, np.pi / 3])).numpy().round(3)
    array([1. , 0.5], dtype=float32)

    tanh:
    >>> paddle.tanh(paddle.to_tensor([0.0, 1.0])).numpy().round(3)
    array([0.   , 0.762], dtype=float32)

    erf: That is Gauss's error function.
    >>> paddle.erf(paddle.to_tensor([0.0, 1.0])).numpy().round(3)
    array([0.   , 0.843], dtype=float32)

    floor:
    >>> paddle.floor(paddle.to_tensor([-1.5, 1.5])).tolist()
    [-2.0, 1.0]

    ceil:
    >>> paddle.ceil(paddle.to_tensor([-1.5, 1.5])).tolist()
    [-1.0, 2.0]

    sign:
    >>> paddle.sign(paddle.to_tensor([-5, 0, 5])).tolist()
    [-1, 0, 1]

    multiply:
    >>> paddle.multiply(paddle.to_tensor([[1], [10]]), paddle.to_tensor([2, 3])).tolist()
    [[2, 3], [20, 30]]

    maximum: NaN wins; `fmax` passes over it.
    >>> paddle.maximum(paddle.to_tensor([1, 5]), paddle.to_tensor([3, 3])).tolist()
    [3, 5]

    minimum: NaN wins; `fmin` passes over it.
    >>> paddle.minimum(paddle.to_tensor([1, 5]), paddle.to_tensor([3, 3])).tolist()
    [1, 3]
    """,
)
