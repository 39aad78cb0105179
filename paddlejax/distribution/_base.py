"""What all distributions share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from paddlejax import tensor as T
from paddlejax._core.errors import InvalidType
from paddlejax._eager.dtypes import float_dtype
from paddlejax._eager.tensor import Tensor
from paddlejax.autograd import enable_grad, grad, no_grad
from paddlejax.tensor._operands import as_float, as_tensor, cast, new_tensor

Shape = Sequence[int]
Parameter = Tensor | float | Sequence[float] | np.ndarray

KL_RULES: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}  # `kl.py` fills it.


def tensors(*parameters: Any) -> list[Tensor]:
    """Numbers and lists take the dtype of the tensors and arrays among them."""
    given = [as_float(as_tensor(x)) if isinstance(x, (Tensor, np.ndarray, complex)) else None for x in parameters]
    dtype = functools.reduce(jnp.promote_types, [x._dtype for x in given if x is not None] or [float_dtype()])
    return [new_tensor(raw, dtype) if x is None else cast(x, dtype) for raw, x in zip(parameters, given)]


def broadcast(*parameters: Any) -> list[Tensor]:
    found = tensors(*parameters)
    return found if len({each._shape for each in found}) == 1 else T.broadcast_tensors(found)


def xlogy(x: Tensor, y: Tensor) -> Tensor:
    """`x * log(y)`, which is 0 wherever `x` is."""
    return x * T.where((x == 0) & (y == 0), T.ones_like(y), y).log()


def summed(x: Tensor, count: int) -> Tensor:
    """The sum over the last `count` axes."""
    return x.sum(list(range(-count, 0))) if count else x


class Distribution:
    """The base of all distributions. A sample has the shape that is asked for, then `batch_shape` and `event_shape`."""

    def __init__(self, batch_shape: Shape = (), event_shape: Shape = ()) -> None:
        self._batch_shape, self._event_shape = tuple(batch_shape), tuple(event_shape)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the array of independent distributions."""
        return self._batch_shape

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of one draw from one of them."""
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise self._lacks("mean")

    @property
    def variance(self) -> Tensor:
        """The expected squared distance from the mean."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The square root of the variance."""
        return self.variance.sqrt()

    def sample(self, shape: Shape = ()) -> Tensor:
        """Draws that stop gradients."""
        with no_grad():
            return self.rsample(shape)

    def rsample(self, shape: Shape = ()) -> Tensor:
        """Draws that have gradients with respect to the parameters."""
        raise self._lacks("rsample")

    def entropy(self) -> Tensor:
        """The expected value of `-log_prob`."""
        raise self._lacks("entropy")

    def log_prob(self, value: Tensor) -> Tensor:
        """The log of the density, or of the mass, at `value`."""
        raise self._lacks("log_prob")

    def prob(self, value: Tensor) -> Tensor:
        """The density, or the mass, at `value`."""
        return self.log_prob(value).exp()

    def probs(self, value: Tensor) -> Tensor:
        """Another name for `prob`."""
        return self.prob(value)

    def kl_divergence(self, other: Distribution) -> Tensor:
        """The Kullback-Leibler divergence of `other` from this distribution."""
        return kl_divergence(self, other)

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {name}")

    def _extend_shape(self, shape: Shape) -> list[int]:
        if not isinstance(shape, (Sequence, Tensor)):
            raise InvalidType(f"a sample's shape must be a list of sizes, got {shape!r}")
        return [*shape, *self._batch_shape, *self._event_shape]

    def _uniform(self, shape: Shape, like: Tensor) -> Tensor:
        """Strictly between 0 and 1."""
        return T.rand(self._extend_shape(shape), like.dtype).clip(min=float(jnp.finfo(like._dtype).eps) / 4)

    def _expanded(self, parameter: Tensor, shape: Shape) -> Tensor:
        full = self._extend_shape(shape)
        return parameter.expand(full) if full else parameter


class ExponentialFamily(Distribution):
    """A subclass that gives `_natural_parameters`, `_log_normalizer` and `_mean_carrier_measure` gets its entropy."""

    _natural_parameters: Any
    _mean_carrier_measure: Any
    _log_normalizer: Any

    def entropy(self) -> Tensor:
        """The expected value of `-log_prob`."""
        normaliser, pairs = self._normaliser_and_slopes()
        return normaliser - self._mean_carrier_measure - sum(point * slope for point, slope in pairs)

    def _normaliser_and_slopes(self) -> tuple[Tensor, list[tuple[Tensor, Any]]]:
        if not hasattr(self, "_natural_parameters"):
            raise self._lacks("_natural_parameters")
        with enable_grad():
            points = [
                each.detach().requires_grad_() if each.stop_gradient else each for each in self._natural_parameters
            ]
            normaliser = self._log_normalizer(*points)
            return normaliser, list(zip(points, grad(normaliser.sum(), points, create_graph=True)))


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The expected value, under `p`, of `p.log_prob - q.log_prob`."""
    for pair in ((first, second) for first in type(p).__mro__ for second in type(q).__mro__):
        if pair in KL_RULES:
            return KL_RULES[pair](p, q)
    raise NotImplementedError(f"the divergence of a {type(q).__name__} from a {type(p).__name__}; see register_kl")
