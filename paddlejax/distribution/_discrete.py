"""Distributions over counts and classes."""

from __future__ import annotations

import math

from paddlejax import tensor as T
from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.limits import finfo
from paddlejax._eager.tensor import Tensor
from paddlejax.distribution._base import Distribution, ExponentialFamily, Parameter, Shape, broadcast, tensors, xlogy
from paddlejax.nn import functional as F
from paddlejax.tensor._checks import seen_anywhere

__all__ = ["Bernoulli", "Binomial", "Categorical", "Geometric", "Multinomial", "Poisson"]


class _WithProbs(Distribution):
    probs: Tensor  # type: ignore[assignment]  # As in Paddle, the parameter hides the method.


def _support(largest: Tensor) -> Tensor:
    """The counts from 0 on, along a new first axis."""
    return T.arange(largest.max().astype("int64") + 1, dtype=largest.dtype).reshape([-1, *[1] * largest.ndim])


class Bernoulli(_WithProbs, ExponentialFamily):
    """1 with the probability `probs`, and otherwise 0."""

    mean = property(lambda self: self.probs)
    variance = property(lambda self: self.probs * (1 - self.probs))

    def __init__(self, probs: Parameter, name: str | None = None) -> None:
        (given,), self.name = tensors(probs), name or "Bernoulli"
        self.probs = given.clip(eps := finfo(given.dtype).eps, 1 - eps)
        self.logits = self.probs.logit()
        super().__init__(given.shape)

    def sample(self, shape: Shape = ()) -> Tensor:
        """Draws that stop gradients."""
        return T.bernoulli(self._expanded(self.probs.detach(), shape))

    def rsample(self, shape: Shape = (), temperature: float = 1.0) -> Tensor:
        """The logits of relaxed draws: their sigmoid tends to 0 or 1 as `temperature` falls."""
        return (self.logits + self._uniform(shape, self.probs).logit()) / temperature

    def log_prob(self, value: Tensor) -> Tensor:
        """The log of the mass at `value`."""
        return value * self.probs.log() + (1 - value) * (-self.probs).log1p()

    def cdf(self, value: Tensor) -> Tensor:
        """The mass up to `value`."""
        return T.where(value < 0, 0.0, T.where(value < 1, 1 - self.probs, 1.0))

    def entropy(self) -> Tensor:
        """The expected value of `-log_prob`."""
        return -self.log_prob(self.probs)


class Binomial(_WithProbs):
    """The successes in `total_count` trials, each of probability `probs`."""

    mean = property(lambda self: self.total_count * self.probs)
    variance = property(lambda self: self.mean * (1 - self.probs))

    def __init__(self, total_count: Parameter, probs: Parameter) -> None:
        self.total_count, self.probs = broadcast(total_count, probs)
        super().__init__(self.probs.shape)

    def sample(self, shape: Shape = ()) -> Tensor:
        """Draws that stop gradients."""
        count, probs = (self._expanded(each.detach(), shape) for each in (self.total_count, self.probs))
        return T.binomial(count, probs).astype(probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        """The log of the mass at `value`."""
        count, hits = tensors(self.total_count, value)
        ways = (count + 1).lgamma() - (hits + 1).lgamma() - (count - hits + 1).lgamma()
        return ways + xlogy(hits, self.probs) + xlogy(count - hits, 1 - self.probs)

    def entropy(self) -> Tensor:
        """The expected value of `-log_prob`."""
        counts = _support(self.total_count)
        masses = T.where(counts <= self.total_count, self.prob(counts.minimum(self.total_count)), 0.0)
        return -xlogy(masses, masses).sum(0)


class Poisson(Distribution):
    """The number of events that come independently, `rate` of them on average."""

    mean = variance = property(lambda self: self.rate)

    def __init__(self, rate: Parameter) -> None:
        (self.rate,) = tensors([rate] if isinstance(rate, (int, float)) else rate)
        super().__init__(self.rate.shape)

    def sample(self, shape: Shape = ()) -> Tensor:
        """Draws that stop gradients."""
        return T.poisson(self._expanded(self.rate.detach(), shape))

    def log_prob(self, value: Tensor) -> Tensor:
        """The log of the mass at `value`."""
        rate, value = tensors(self.rate, value)
        return xlogy(value, rate) - rate - (value + 1).lgamma()

    def entropy(self) -> Tensor:
        """The expected value of `-log_prob`, summed to 30 standard deviations."""
        masses = self.prob(_support(self.rate + 30 * self.rate.clip(min=1).sqrt()))
        return -xlogy(masses, masses).sum(0)


class Geometric(_WithProbs):
    """The failures before the first success of probability `probs`."""

    mean = property(lambda self: 1 / self.probs - 1)
    variance = property(lambda self: self.mean / self.probs)

    def __init__(self, probs: Parameter) -> None:
        (self.probs,) = tensors(probs)
        if seen_anywhere((self.probs <= 0) | (self.probs > 1)):
            raise InvalidArgument("probs must be above 0 and at most 1")
        super().__init__(self.probs.shape)

    def rsample(self, shape: Shape = ()) -> Tensor:
        """Draws, whose gradient is zero."""
        return (self._uniform(shape, self.probs).log() / (-self.probs).log1p()).floor()

    def log_pmf(self, k: Parameter) -> Tensor:
        """The log of the mass at `k`."""
        return xlogy(tensors(k, self.probs)[0], 1 - self.probs) + self.probs.log()

    def pmf(self, k: Parameter) -> Tensor:
        """The mass at `k`."""
        return self.log_pmf(k).exp()

    def log_prob(self, value: Tensor) -> Tensor:
        """Another name for `log_pmf`."""
        return self.log_pmf(value)

    def cdf(self, k: Parameter) -> Tensor:
        """The mass up to `k`."""
        return 1 - (1 - self.probs) ** (tensors(k, self.probs)[0] + 1)

    def entropy(self) -> Tensor:
        """The expected value of `-log_prob`."""
        return -self.log_pmf(self.mean)


class Categorical(Distribution):
    """A class along the last axis of `logits`.

    As in Paddle, `probs` and `log_prob` take `logits` as weights to divide by their sum, and the other methods take
    their softmax.
    """

    def __init__(self, logits: Parameter, name: str | None = None) -> None:
        (self.logits,), self.name = tensors(logits), name or "Categorical"
        super().__init__(self.logits.shape[:-1])

    def sample(self, shape: Shape = ()) -> Tensor:
        """Draws, as int64."""
        noise = T.rand([*self._extend_shape(shape), self.logits.shape[-1]], self.logits.dtype)
        return (self.logits.detach() - (-noise.log()).log()).argmax(-1)

    def prob(self, value: Tensor) -> Tensor:
        """The weights of the classes `value`. Several distributions share a 1-D `value`."""
        shares = self.logits / self.logits.sum(-1, keepdim=True)
        if shares.ndim == 1 or value.ndim == 1:
            return shares.index_select(value.flatten(), -1).reshape([*self.batch_shape, *value.shape])
        return shares.take_along_axis(value, -1)

    def log_prob(self, value: Tensor) -> Tensor:
        """The log of `probs`."""
        return self.prob(value).log()

    def entropy(self) -> Tensor:
        """The expected surprise."""
        masses = F.softmax(self.logits)
        return -xlogy(masses, masses).sum(-1)


class Multinomial(_WithProbs):
    """How often each class comes in `total_count` draws, with weights along the last axis of `probs`."""

    mean = property(lambda self: self.total_count * self.probs)
    variance = property(lambda self: self.mean * (1 - self.probs))

    def __init__(self, total_count: int, probs: Tensor) -> None:
        if not isinstance(total_count, int) or total_count < 1 or not probs.ndim:
            raise InvalidArgument(
                f"expected a count above 0 and probs with an axis, got {total_count} and {probs.shape}"
            )
        self.total_count, self.probs = total_count, probs / probs.sum(-1, keepdim=True)
        super().__init__(probs.shape[:-1], probs.shape[-1:])

    def sample(self, shape: Shape = ()) -> Tensor:
        """Draws that stop gradients."""
        classes = Categorical(self.probs.log()).sample([self.total_count, *shape])
        return F.one_hot(classes, self.event_shape[0]).sum(0).astype(self.probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        """The log of the mass at the counts `value`."""
        value = value.astype(self.probs.dtype)
        return (value.sum(-1) + 1).lgamma() + (xlogy(value, self.probs) - (value + 1).lgamma()).sum(-1)

    def entropy(self) -> Tensor:
        """The expected value of `-log_prob`."""
        marginals = Binomial(self.total_count, self.probs)
        counts = _support(marginals.total_count)
        repeats = (marginals.prob(counts) * (counts + 1).lgamma()).sum(0)
        return (repeats - xlogy(self.mean, self.probs)).sum(-1) - math.lgamma(self.total_count + 1)
