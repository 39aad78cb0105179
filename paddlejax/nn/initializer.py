"""Rules that fill a parameter. They draw on the host, so building a model compiles nothing."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._eager.graph_mode import in_static_mode, persist
from paddlejax._eager.random import fixed_seed, next_key
from paddlejax._eager.tensor import Tensor, from_array
from paddlejax.tensor._operands import new_tensor

__all__ = [
    "Assign", "Bilinear", "Constant", "Dirac", "Initializer", "KaimingNormal", "KaimingUniform", "LazyGuard",
    "Normal", "Orthogonal", "TruncatedNormal", "Uniform", "XavierNormal", "XavierUniform", "calculate_gain",
    "set_global_initializer",
]  # fmt: skip

Shape = tuple[int, ...]
Distribution = tuple[str, *tuple[float, ...]]
_global: list[Any] = [None, None]  # For weights, and for biases.
_LINEAR = ("linear", "sigmoid", *(f"conv{rank}d{kind}" for rank in "123" for kind in ("", "_transpose")))
_GAINS = {**dict.fromkeys(_LINEAR, 1), "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}


def set_global_initializer(weight_init: Initializer | None, bias_init: Initializer | None = None) -> None:
    """Replace the defaults of every layer made from now on. None restores them."""
    if not all(each is None or isinstance(each, Initializer) for each in (weight_init, bias_init)):
        raise InvalidType("weight_init and bias_init must each be an Initializer or None")
    _global[:] = weight_init, bias_init


class LazyGuard:
    """Parameters that are made inside stay blank, and take no memory, until they are set or `initialize` is called."""

    depth = 0

    def __enter__(self) -> None:
        LazyGuard.depth += 1

    def __exit__(self, *exception: object) -> None:
        LazyGuard.depth -= 1


def __dir__() -> list[str]:
    return __all__


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor for a weight's deviation that suits an activation. `param` is the slope of `leaky_relu`."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise InvalidArgument(f"no gain is known for {nonlinearity!r}")
    return _GAINS[nonlinearity]


def _generator() -> np.random.Generator:
    return np.random.default_rng([int(word._value().numpy()) for word in next_key()])


def _uniform(shape: Shape, dtype: Any, low: float, high: float) -> Any:
    return _generator().random(shape, dtype) * float(high - low) + float(low)


def _normal(shape: Shape, dtype: Any, mean: float, std: float) -> Any:
    return _generator().standard_normal(shape, dtype) * float(std) + float(mean)


def _fans(shape: Shape) -> tuple[int, int]:
    """A matrix is [in, out], but a filter is [out, in, ...]."""
    if len(shape) <= 2:
        return (shape[0], shape[-1]) if shape else (1, 1)
    return shape[1] * math.prod(shape[2:]), shape[0] * math.prod(shape[2:])


class Initializer:
    """Call one on a tensor to fill it in place."""

    _seed: int | None = 0  # fluid's take one of their own.

    def __call__(self, param: Tensor, block: Any = None) -> None:
        def filled(tensor: Tensor) -> Tensor:
            with fixed_seed(self._seed), np.errstate(all="ignore"):
                self.forward(tensor, block)
            return tensor

        if in_static_mode():  # It is the startup program's work.
            persist(param, lambda read: filled(from_array(np.zeros(*param._lazy.type))))
        else:
            filled(param)._distribution = self._distribution(param._shape) or param._distribution

    def forward(self, var: Tensor, block: Any = None) -> None:
        """Fill `var`."""
        values = self._values(var._shape, np.float64 if var._dtype == np.float64 else np.float32)
        var._store(new_tensor(np.asarray(values), var._dtype)._value())

    def _values(self, shape: Shape, dtype: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def _distribution(self, shape: Shape) -> Distribution | None:
        return None

    def _compute_fans(self, var: Tensor) -> tuple[int, int]:
        return _fans(var._shape)


class Constant(Initializer):
    """One value everywhere.

    >>> nn.Linear(1, 2, weight_attr=nn.initializer.Constant(0.5)).weight.tolist()
    [[0.5, 0.5]]
    """

    def __init__(self, value: float = 0.0) -> None:
        if value is None:
            raise InvalidArgument("value must not be None")
        self._value = value

    def _values(self, shape: Shape, dtype: Any) -> Any:
        return np.broadcast_to(np.asarray(self._value).reshape(()), shape)

    def _distribution(self, shape: Shape) -> Distribution:
        return "constant", np.asarray(self._value).item()


class Assign(Initializer):
    """A copy of an array, list or Tensor, whose shape the parameter takes.

    >>> nn.Linear(1, 2, weight_attr=nn.initializer.Assign([[1.0, 2.0]])).weight.tolist()
    [[1.0, 2.0]]
    """

    def __init__(self, value: Any, name: str | None = None) -> None:
        if not isinstance(value, (np.ndarray, list, tuple, Tensor)):
            raise InvalidType(f"value must be an array, list or Tensor; got {type(value).__name__}")
        self._value = value._value().numpy() if isinstance(value, Tensor) else np.array(value)

    def _values(self, shape: Shape, dtype: Any) -> Any:
        return self._value


class Uniform(Initializer):
    """Uniform between `low` and `high`.

    >>> weight = nn.Linear(3, 4, weight_attr=nn.initializer.Uniform(2.0, 3.0)).weight
    >>> bool(weight.min() >= 2)
    True
    """

    def __init__(self, low: float = -1.0, high: float = 1.0, name: str | None = None) -> None:
        if high < low:
            raise AssertionError(f"high must be at least low, got {low} and {high}")
        self._low, self._high = low, high

    def _values(self, shape: Shape, dtype: Any) -> Any:
        return _uniform(shape, dtype, self._low, self._high)

    def _distribution(self, shape: Shape) -> Distribution:
        return "uniform", self._low, self._high


class Normal(Initializer):
    """Normally distributed.

    >>> layer = nn.Linear(3, 4, weight_attr=nn.initializer.Normal(std=0.02))
    """

    def __init__(self, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> None:
        self._mean, self._std_dev = mean, std

    def _values(self, shape: Shape, dtype: Any) -> Any:
        return _normal(shape, dtype, self._mean, self._std_dev)

    def _distribution(self, shape: Shape) -> Distribution:
        return "normal", self._mean, self._std_dev


class TruncatedNormal(Initializer):
    """Normally distributed, but only between the values `a` and `b`.

    >>> weight = nn.Linear(3, 4, weight_attr=nn.initializer.TruncatedNormal(a=-0.5, b=0.5)).weight
    >>> bool(weight.abs().max() <= 0.5)
    True
    """

    def __init__(
        self, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0, name: str | None = None
    ) -> None:
        self._mean, self._std_dev, self._a, self._b = mean, std, a, b

    def _values(self, shape: Shape, dtype: Any) -> Any:
        from scipy import special  # It takes longer to import than all of paddlejax.

        with np.errstate(divide="ignore"):
            low, high = special.ndtr((np.array([self._a, self._b]) - self._mean) / self._std_dev)
        values = special.ndtri(_uniform(shape, np.float64, low, high)) * self._std_dev + self._mean
        return np.clip(values, self._a, self._b)

    def _distribution(self, shape: Shape) -> Distribution:
        return "normal", self._mean, self._std_dev, self._a, self._b


class _Scaled(Initializer):
    """Zero mean, and a deviation that depends on the shape."""

    _is_uniform = False

    def _deviation(self, fan_in: int, fan_out: int) -> float:
        raise NotImplementedError

    def _distribution(self, shape: Shape) -> Distribution:
        std = self._deviation(*_fans(shape)) if all(shape) else 0
        return ("uniform", -std * 3**0.5, std * 3**0.5) if self._is_uniform else ("normal", 0, std)

    def _values(self, shape: Shape, dtype: Any) -> Any:
        first, second = map(float, self._distribution(shape)[1:])
        return (_uniform if self._is_uniform else _normal)(shape, dtype, first, second)


class XavierNormal(_Scaled):
    """Normal, with variance `gain**2 * 2 / (fan_in + fan_out)`.

    >>> layer = nn.Linear(3, 4, weight_attr=nn.initializer.XavierNormal())
    """

    def __init__(
        self, fan_in: float | None = None, fan_out: float | None = None, gain: float = 1.0, name: str | None = None
    ) -> None:
        self._fan_in, self._fan_out, self._gain = fan_in, fan_out, gain

    def _deviation(self, fan_in: int, fan_out: int) -> float:
        return self._gain * math.sqrt(2 / ((self._fan_in or fan_in) + (self._fan_out or fan_out)))


class XavierUniform(XavierNormal):
    """Uniform, with the variance of `XavierNormal`.

    >>> weight = nn.Linear(3, 3, weight_attr=nn.initializer.XavierUniform()).weight
    >>> bool(weight.abs().max() <= 1)
    True
    """

    _is_uniform = True


class KaimingNormal(_Scaled):
    """Normal, with variance `gain**2 / fan`, where `nonlinearity` gives the gain and `mode` picks the fan.

    >>> layer = nn.Conv2D(3, 8, 3, weight_attr=nn.initializer.KaimingNormal())
    """

    def __init__(
        self, fan_in: float | None = None, negative_slope: float = 0.0, nonlinearity: str = "relu", mode: str = "fan_in"
    ) -> None:
        if mode not in ("fan_in", "fan_out") or (mode == "fan_out" and fan_in is not None):
            raise InvalidArgument(f"mode must be fan_in or, when no fan_in is given, fan_out; got {mode!r}")
        self._fan_in, self._gain, self._mode = fan_in, calculate_gain(nonlinearity, negative_slope), mode

    def _deviation(self, fan_in: int, fan_out: int) -> float:
        return self._gain / math.sqrt(self._fan_in or (fan_in if self._mode == "fan_in" else fan_out))


class KaimingUniform(KaimingNormal):
    """Uniform, with the variance of `KaimingNormal`.

    >>> layer = nn.Conv2D(3, 8, 3)
    >>> _ = nn.initializer.KaimingUniform()(layer.weight)  # A call fills a parameter anew.
    """

    _is_uniform = True


class Orthogonal(Initializer):
    """Orthonormal rows or columns, times `gain`. The axes after the first count as one."""

    def __init__(self, gain: float = 1.0, name: str | None = None) -> None:
        self._gain = gain

    def _values(self, shape: Shape, dtype: Any) -> Any:
        if len(shape) < 2:
            raise AssertionError(f"Orthogonal needs at least 2 dimensions, got shape {list(shape)}")
        rows, columns = shape[0], math.prod(shape[1:])
        q, r = np.linalg.qr(_normal((max(rows, columns), min(rows, columns)), np.float64, 0, 1))
        q = q * np.sign(np.diagonal(r)) * self._gain  # The signs make every orientation equally likely.
        return (q.T if rows < columns else q).reshape(shape)

    def _distribution(self, shape: Shape) -> Distribution:
        return "orthogonal", self._gain


class Dirac(Initializer):
    """A filter that passes its input channels through, once for each of `groups`."""

    def __init__(self, groups: int = 1, name: str | None = None) -> None:
        self._groups = groups

    def _values(self, shape: Shape, dtype: Any) -> Any:
        if len(shape) not in (3, 4, 5) or self._groups < 1 or shape[0] % self._groups:
            raise AssertionError(f"Dirac needs a filter whose outputs divide by {self._groups}, got {list(shape)}")
        values = np.zeros(shape, dtype)
        identity = np.eye(shape[0] // self._groups, shape[1])
        centre: Any = (..., *(size // 2 for size in shape[2:]))
        values[centre] = np.tile(identity, (self._groups, 1))
        return values


class Bilinear(Initializer):
    """A filter with which a transposed convolution enlarges an image smoothly."""

    def _values(self, shape: Shape, dtype: Any) -> Any:
        if len(shape) != 4 or shape[2] != shape[3]:
            raise InvalidArgument(f"Bilinear needs a square 2-D filter, got shape {list(shape)}")
        size, half = shape[3], math.ceil(shape[3] / 2)
        centre, places = (2 * half - 1 - half % 2) / (2 * half), np.arange(size * size).reshape(size, size)
        # Paddle leaves the row number unrounded, which tilts the filter.
        return np.broadcast_to(
            (1 - abs(places % size / half - centre)) * (1 - abs(places / size / half - centre)), shape
        )
