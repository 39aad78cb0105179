"""The Kullback-Leibler divergence, from a table of pairs of classes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from paddlejax import tensor as T
from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._eager.tensor import Tensor
from paddlejax.distribution._base import KL_RULES, Distribution, ExponentialFamily, kl_divergence, summed, xlogy
from paddlejax.distribution._bounded import Beta, ContinuousBernoulli, Gamma, Uniform
from paddlejax.distribution._derived import Independent, LogNormal
from paddlejax.distribution._discrete import Bernoulli, Binomial, Categorical, Geometric, Poisson
from paddlejax.distribution._multivariate import Dirichlet, MultivariateNormal, log_beta
from paddlejax.distribution._real import Cauchy, Laplace, Normal
from paddlejax.nn import functional as F
from paddlejax.tensor._checks import seen_anywhere

__all__ = ["kl_divergence", "register_kl"]


def register_kl(cls_p: type, cls_q: type) -> Callable[[Any], Any]:
    """A decorator that makes a function `kl_divergence` for these classes and their subclasses."""
    if not issubclass(cls_p, Distribution) or not issubclass(cls_q, Distribution):
        raise InvalidType("cls_p and cls_q must be subclasses of Distribution")

    def register(rule: Any) -> Any:
        KL_RULES[cls_p, cls_q] = rule
        return rule

    return register


def _coins(p: Any, q: Any) -> Tensor:
    return sum(xlogy(a, a) - xlogy(a, b) for a, b in [(p.probs, q.probs), (1 - p.probs, 1 - q.probs)])  # type: ignore[return-value]


def _binomial(p: Binomial, q: Binomial) -> Tensor:
    if seen_anywhere(p.total_count != q.total_count):
        raise InvalidArgument("the divergence of binomial distributions needs equal values of total_count")
    return p.total_count * _coins(p, q)


def _categorical(p: Categorical, q: Categorical) -> Tensor:
    masses = F.softmax(p.logits)
    return (xlogy(masses, masses) - T.where(masses > 0, F.log_softmax(q.logits), 0.0) * masses).sum(-1, keepdim=True)


def _normal(p: Normal, q: Normal) -> Tensor:
    ratio, gap = (p.scale / q.scale).square(), p.loc - q.loc
    return (1 if p._complex else 0.5) * (ratio + (gap.abs() / q.scale).square() - 1 - ratio.log())


def _laplace(p: Laplace, q: Laplace) -> Tensor:
    gap = (p.loc - q.loc).abs()
    return (p.scale * (-gap / p.scale).exp() + gap) / q.scale + (q.scale / p.scale).log() - 1


def _gamma(p: Gamma, q: Gamma) -> Tensor:
    a, b = p.concentration, q.concentration
    return (a - b) * a.digamma() - a.lgamma() + b.lgamma() + b * (p.rate / q.rate).log() + a * (q.rate / p.rate - 1)


def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    a, b = p.concentration, q.concentration
    return log_beta(b) - log_beta(a) + ((a - b) * p._mean_log).sum(-1)


def _multivariate_normal(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    return q._whitened_squares(p.scale_tril) / 2 - q.log_prob(p.loc) - p.entropy()


def _independent(p: Independent, q: Independent) -> Tensor:
    if p._rank != q._rank:
        raise NotImplementedError("the divergence of Independent distributions of different ranks")
    return summed(kl_divergence(p._base, q._base), p._rank)


def _exponential_family(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    """The Bregman divergence of the log normaliser."""
    if type(p) is not type(q):
        raise NotImplementedError(f"the divergence of a {type(q).__name__} from a {type(p).__name__}")
    normaliser, pairs = p._normaliser_and_slopes()
    steps = (
        summed((end - start) * slope, len(q.event_shape)) for end, (start, slope) in zip(q._natural_parameters, pairs)
    )
    return q._log_normalizer(*q._natural_parameters) - normaliser - sum(steps)


_WITHIN_A_CLASS: dict[type, Callable[[Any, Any], Tensor]] = {
    Bernoulli: _coins,
    Beta: lambda p, q: _dirichlet(p._dirichlet, q._dirichlet),
    Binomial: _binomial,
    Categorical: _categorical,
    Cauchy: lambda p, q: (((p.scale + q.scale).square() + (p.loc - q.loc).square()) / (4 * p.scale * q.scale)).log(),
    ContinuousBernoulli: lambda p, q: -q.log_prob(p.mean) - p.entropy(),
    Dirichlet: _dirichlet,
    ExponentialFamily: _exponential_family,
    Gamma: _gamma,
    Geometric: _coins,  # As in Paddle, that of one trial. The whole distribution's is this over `p.probs`.
    Independent: _independent,
    Laplace: _laplace,
    LogNormal: lambda p, q: _normal(p._base, q._base),
    MultivariateNormal: _multivariate_normal,
    Normal: _normal,
    Poisson: lambda p, q: xlogy(p.rate, p.rate) - xlogy(p.rate, q.rate) + q.rate - p.rate,
    Uniform: lambda p, q: T.where((q.low <= p.low) & (p.high <= q.high), q.entropy() - p.entropy(), math.inf),
}
KL_RULES.update({(kind, kind): rule for kind, rule in _WITHIN_A_CLASS.items()})
