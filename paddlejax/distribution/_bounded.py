"""Distributions over an interval, or over the positive numbers."""

from __future__ import annotations

import math

from paddlejax import tensor as T
from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.limits import finfo
from paddlejax._eager.tensor import Tensor
from paddlejax.distribution._base import Distribution, ExponentialFamily, Parameter, Shape, broadcast, tensors, xlogy
from paddlejax.distribution._multivariate import Dirichlet
from paddlejax.tensor._checks import seen_anywhere

__all__ = ["Beta", "Chi2", "ContinuousBernoulli", "Exponential", "Gamma", "Uniform"]


class Uniform(Distribution):
    """Equal density between `low` and `high`."""

    mean = property(lambda self: (self.low + self.high) / 2)
    variance = property(lambda self: (self.high - self.low).square() / 12)

    def __init__(self, low: Parameter, high: Parameter, name: str | None = None) -> None:
        (self.low, self.high), self.name = broadcast(low, high), name or "Uniform"
        super().__init__(self.low.shape)

    def sample(self, shape: Shape = (), seed: int = 0) -> Tensor:
        """Draws. A `seed` other than 0 gives the same ones each time."""
        return self.low + (self.high - self.low) * T.uniform(self._extend_shape(shape), self.low.dtype, 0.0, 1.0, seed)

    def log_prob(self, value: Tensor) -> Tensor:
        """The log of the density at `value`. Both ends lie outside."""
        return T.where((self.low < value) & (value < self.high), -self.entropy(), -math.inf)

    def entropy(self) -> Tensor:
        """The log of the width."""
        return (self.high - self.low).log()


class Gamma(ExponentialFamily):
    """Positive numbers with the shape `concentration` and the inverse scale `rate`."""

    mean = property(lambda self: self.concentration / self.rate)
    variance = property(lambda self: self.concentration / self.rate.square())

    def __init__(self, concentration: Parameter, rate: Parameter) -> None:
        self.concentration, self.rate = broadcast(concentration, rate)
        super().__init__(self.rate.shape)

    def rsample(self, shape: Shape = ()) -> Tensor:
        """Draws that have gradients with respect to `rate`."""
        return T.standard_gamma(self._expanded(self.concentration.detach(), shape)) / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        """The log of the density at `value`."""
        a, value = tensors(self.concentration, value)
        return a * self.rate.log() + xlogy(a - 1, value) - self.rate * value - a.lgamma()

    def entropy(self) -> Tensor:
        """The expected value of `-log_prob`."""
        a = self.concentration
        return a - self.rate.log() + a.lgamma() + (1 - a) * a.digamma()


class Chi2(Gamma):
    """The sum of `df` squared standard normal draws."""

    def __init__(self, df: Parameter) -> None:
        (self.df,) = tensors(df)
        if seen_anywhere(self.df <= 0):
            raise InvalidArgument("df must be positive")
        super().__init__(self.df / 2, 0.5)


class Exponential(Gamma):
    """The wait for an event that comes at a constant `rate`."""

    def __init__(self, rate: Parameter) -> None:
        super().__init__(1.0, rate)

    def rsample(self, shape: Shape = ()) -> Tensor:
        """Draws that have gradients with respect to `rate`."""
        return self.icdf(self._uniform(shape, self.rate))

    def cdf(self, value: Tensor) -> Tensor:
        """The mass up to `value`."""
        return -(-self.rate * value).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        """The point below which that share of the mass lies."""
        return -(-tensors(value, self.rate)[0]).log1p() / self.rate


class Beta(ExponentialFamily):
    """Numbers between 0 and 1, whose mean is `alpha / (alpha + beta)`."""

    mean = property(lambda self: self._dirichlet.mean[..., 0])
    variance = property(lambda self: self._dirichlet.variance[..., 0])

    def __init__(self, alpha: Parameter, beta: Parameter) -> None:
        self.alpha, self.beta = broadcast(alpha, beta)
        self._dirichlet = Dirichlet(T.stack([self.alpha, self.beta], -1))
        super().__init__(self.alpha.shape)

    def sample(self, shape: Shape = ()) -> Tensor:
        """Draws that stop gradients."""
        return self._dirichlet.sample(shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        """The log of the density at `value`."""
        value = tensors(value, self.alpha)[0]
        return self._dirichlet.log_prob(T.stack([value, 1 - value], -1))

    def entropy(self) -> Tensor:
        """The expected value of `-log_prob`."""
        return self._dirichlet.entropy()


class ContinuousBernoulli(Distribution):
    """A density on [0, 1] in proportion to `probs ** x * (1 - probs) ** (1 - x)`. Within `lims`, series are used."""

    def __init__(self, probs: Parameter, lims: tuple[float, float] = (0.499, 0.501)) -> None:
        given = T.atleast_1d(tensors(probs)[0]) if isinstance(probs, float) else tensors(probs)[0]
        eps = finfo(given.dtype).eps
        self.probs, self.lims = given.clip(eps, 1 - eps), lims  # type: ignore[method-assign]
        self._logits = self.probs.logit()
        self._is_flat = (self.probs >= lims[0]) & (self.probs <= lims[1])
        self._slope = T.where(self._is_flat, 1.0, self._logits)  # The density is in proportion to exp(slope * x).
        super().__init__(given.shape)

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        return T.where(self._is_flat, 0.5 + self._logits / 12, -1 / (-self._slope).expm1() - 1 / self._slope)

    @property
    def variance(self) -> Tensor:
        """The expected squared distance from the mean."""
        steep = 1 / self._slope.square() - 0.25 / (self._slope / 2).sinh().square()
        return T.where(self._is_flat, 1 / 12 - self._logits.square() / 240, steep)

    def rsample(self, shape: Shape = ()) -> Tensor:
        """Draws that have gradients with respect to `probs`."""
        return self.icdf(self._uniform(shape, self._logits))

    def log_prob(self, value: Tensor) -> Tensor:
        """The log of the density at `value`."""
        flat = self._logits / 2 + self._logits.square() / 24
        return self._logits * value - T.where(self._is_flat, flat, (self._slope.expm1() / self._slope).log())

    def entropy(self) -> Tensor:
        """The expected value of `-log_prob`."""
        return -self.log_prob(self.mean)

    def cdf(self, value: Tensor) -> Tensor:
        """The mass up to `value`."""
        value = tensors(value, self._slope)[0].clip(0, 1)
        return T.where(self._is_flat, value, (self._slope * value).expm1() / self._slope.expm1())

    def icdf(self, value: Tensor) -> Tensor:
        """The point below which that share of the mass lies."""
        return T.where(self._is_flat, value, (value * self._slope.expm1()).log1p() / self._slope)
