"""Distributions over all real numbers."""

from __future__ import annotations

import math

import numpy as np

from paddlejax import tensor as T
from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.tensor import Tensor
from paddlejax.distribution._base import Distribution, Parameter, Shape, broadcast, tensors
from paddlejax.tensor._checks import seen_anywhere

__all__ = ["Cauchy", "Gumbel", "Laplace", "Normal", "StudentT"]


class _Shifted(Distribution):
    """A standard distribution, times `scale` and plus `loc`."""

    _ENTROPY: float

    def __init__(self, loc: Parameter, scale: Parameter) -> None:
        self.loc, self.scale = broadcast(loc, scale)
        super().__init__(self.loc.shape)

    def _standard(self, value: Tensor) -> Tensor:
        return (value - self.loc) / self.scale

    def _log_density(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def log_prob(self, value: Tensor) -> Tensor:
        """The log of the density at `value`."""
        return self._log_density(self._standard(value)) - self.scale.log()

    def entropy(self) -> Tensor:
        """The expected value of `-log_prob`."""
        return self.scale.log() + self._ENTROPY

    def icdf(self, value: Tensor) -> Tensor:
        """The point below which that share of the mass lies."""
        return self.loc + self.scale * self._quantile(value)

    def _quantile(self, share: Tensor) -> Tensor:
        raise self._lacks("icdf")

    def rsample(self, shape: Shape = ()) -> Tensor:
        """Draws that have gradients with respect to the parameters."""
        return self.icdf(self._uniform(shape, self.loc))


class Normal(_Shifted):
    """The Gaussian with mean `loc` and standard deviation `scale`. With a complex `loc`, it is circularly symmetric.

    >>> round(paddle.distribution.Normal(0.0, 1.0).log_prob(paddle.to_tensor(0.0)).item(), 3)
    -0.919
    """

    _ENTROPY = 0.5 * math.log(2 * math.pi * math.e)
    mean = property(lambda self: self.loc)
    variance = property(lambda self: self.scale.square())

    def __init__(self, loc: Parameter, scale: Parameter, name: str | None = None) -> None:
        super().__init__(loc, scale)
        self.name, self._complex = name or "Normal", self.loc.is_complex()
        self.scale = self.scale.real() if self._complex else self.scale

    def sample(self, shape: Shape = (), seed: int = 0) -> Tensor:
        """Draws that stop gradients. A `seed` other than 0 gives the same ones each time."""
        if not seed:
            return super().sample(shape)
        noise = np.random.default_rng(seed).standard_normal(self._extend_shape(shape))
        return (self.loc + self.scale * tensors(noise.tolist(), self.scale)[0]).detach()

    def rsample(self, shape: Shape = ()) -> Tensor:
        """Draws that have gradients with respect to the parameters."""
        return self.loc + self.scale * T.randn(self._extend_shape(shape), self.loc.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        """The log of the density at `value`."""
        if self._complex:
            return -self._standard(value).abs().square() - (math.pi * self.variance).log()
        return super().log_prob(value)

    def entropy(self) -> Tensor:
        """The expected value of `-log_prob`."""
        return (math.pi * self.variance).log() + 1 if self._complex else super().entropy()

    def _log_density(self, z: Tensor) -> Tensor:
        return -0.5 * (z * z + math.log(2 * math.pi))

    def cdf(self, value: Tensor) -> Tensor:
        """The mass up to `value`."""
        return 0.5 + 0.5 * (self._standard(value) / math.sqrt(2)).erf()


class Laplace(_Shifted):
    """Two exponential tails around `loc`."""

    _ENTROPY = 1 + math.log(2)
    mean = property(lambda self: self.loc)
    variance = property(lambda self: 2 * self.scale.square())

    def _log_density(self, z: Tensor) -> Tensor:
        return -z.abs() - math.log(2)

    def _quantile(self, share: Tensor) -> Tensor:
        return (0.5 - share).sign() * (-2 * (share - 0.5).abs()).log1p()

    def cdf(self, value: Tensor) -> Tensor:
        """The mass up to `value`."""
        z = self._standard(value)
        return 0.5 - 0.5 * z.sign() * (-z.abs()).expm1()


class Cauchy(_Shifted):
    """A bell around `loc` whose tails are so heavy that it has no mean."""

    _ENTROPY = math.log(4 * math.pi)

    def __init__(self, loc: Parameter, scale: Parameter, name: str | None = None) -> None:
        super().__init__(loc, scale)
        self.name = name or "Cauchy"

    def _lacks(self, name: str) -> Exception:  # type: ignore[override]
        return InvalidArgument(f"a Cauchy distribution has no {name}")

    def sample(self, shape: Shape = (), name: str | None = None) -> Tensor:
        """Draws that stop gradients."""
        return super().sample(shape)

    def rsample(self, shape: Shape = (), name: str | None = None) -> Tensor:
        """Draws that have gradients with respect to the parameters."""
        return super().rsample(shape)

    def _log_density(self, z: Tensor) -> Tensor:
        return -(z * z).log1p() - math.log(math.pi)

    def _quantile(self, share: Tensor) -> Tensor:
        return (math.pi * (share - 0.5)).tan()

    def cdf(self, value: Tensor) -> Tensor:
        """The mass up to `value`."""
        return 0.5 + self._standard(value).atan() / math.pi


class Gumbel(_Shifted):
    """The limit of a maximum of many draws."""

    _ENTROPY = 1 + np.euler_gamma
    mean = property(lambda self: self.loc + self.scale * np.euler_gamma)
    variance = property(lambda self: (math.pi * self.scale).square() / 6)

    def _log_density(self, z: Tensor) -> Tensor:
        return -z - (-z).exp()

    def _quantile(self, share: Tensor) -> Tensor:
        return -(-share.log()).log()

    def cdf(self, value: Tensor) -> Tensor:
        """The mass up to `value`."""
        return (-(-self._standard(value)).exp()).exp()


class StudentT(_Shifted):
    """Student's t with `df` degrees of freedom."""

    mean = property(lambda self: T.where(self.df > 1, self.loc, math.nan))

    def __init__(self, df: Parameter, loc: Parameter, scale: Parameter, name: str | None = None) -> None:
        self.df, *rest = broadcast(df, loc, scale)
        super().__init__(*rest)
        self.name = name or "StudentT"
        if seen_anywhere((self.df <= 0) | (self.scale <= 0)):
            raise InvalidArgument("df and scale must be positive")

    @property
    def variance(self) -> Tensor:
        """Infinite up to 2 degrees of freedom, and NaN up to 1."""
        finite = self.scale.square() * self.df / (self.df - 2)
        return T.where(self.df > 1, T.where(self.df > 2, finite, math.inf), math.nan)

    def rsample(self, shape: Shape = ()) -> Tensor:
        """Draws that have gradients with respect to `loc` and `scale`."""
        half = self._expanded(self.df.detach() / 2, shape)
        return self.loc + self.scale * T.randn_like(half) * (half / T.standard_gamma(half)).sqrt()

    def _log_normaliser(self) -> Tensor:
        return 0.5 * (math.pi * self.df).log() + (self.df / 2).lgamma() - ((self.df + 1) / 2).lgamma()

    def _log_density(self, z: Tensor) -> Tensor:
        return -(self.df + 1) / 2 * (z * z / self.df).log1p() - self._log_normaliser()

    def entropy(self) -> Tensor:
        """The expected value of `-log_prob`."""
        power = (self.df + 1) / 2
        return self.scale.log() + self._log_normaliser() + power * (power.digamma() - (self.df / 2).digamma())
