"""Draws follow their distributions. The snippets compare the formulas with Paddle's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import paddlejax as paddle
from paddlejax import distribution as D

t = paddle.to_tensor


@pytest.mark.parametrize(
    "ours, reference",
    [
        (D.Normal(1.0, 2.0), stats.norm(1, 2)),
        (D.Laplace(1.0, 2.0), stats.laplace(1, 2)),
        (D.Cauchy(1.0, 2.0), stats.cauchy(1, 2)),
        (D.Gumbel(1.0, 2.0), stats.gumbel_r(1, 2)),
        (D.StudentT(3.0, 1.0, 2.0), stats.t(3, 1, 2)),
        (D.LogNormal(0.0, 2.0), stats.lognorm(2)),
        (D.Uniform(1, 3), stats.uniform(1, 2)),
        (D.Gamma(0.5, 2.0), stats.gamma(0.5, 0, 0.5)),
        (D.Exponential(2.0), stats.expon(0, 0.5)),
        (D.Beta(0.5, 2.0), stats.beta(0.5, 2)),
        (D.ContinuousBernoulli(0.2), stats.truncexpon(np.log(4), 0, 1 / np.log(4))),
    ],
    ids=lambda each: type(each).__name__,
)
def test_continuous_draws(run, ours, reference):
    assert stats.kstest(run(lambda: ours.sample([4000])).numpy().ravel(), reference.cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    "ours",
    [
        D.Bernoulli(0.3),
        D.Binomial(5, 0.3),
        D.Poisson(2.0),
        D.Geometric(0.6),
        D.Multinomial(3, t([1.0, 2, 1])),
        D.MultivariateNormal(t([1.0, 2]), t([[2.0, 1], [1, 1]])),
    ],
    ids=lambda each: type(each).__name__,
)
def test_draws_have_the_mean_and_the_variance(run, ours):
    draws = run(lambda: ours.sample([20000])).numpy()
    assert_allclose([draws.mean(0), draws.var(0)], [ours.mean.numpy(), ours.variance.numpy()], rtol=0.06)


def test_lkj_correlations_are_beta_distributed():
    paddle.seed(0)
    factors = D.LKJCholesky(4, 2.0).sample([3000]).numpy()
    for correlations in (factors @ factors.mT)[:, [1, 3], [0, 2]].T:
        assert stats.kstest(correlations, stats.beta(3, 3, -1, 2).cdf).pvalue > 1e-3


def test_a_users_exponential_family_gets_entropy_and_divergence():
    class Wait(D.ExponentialFamily):
        _mean_carrier_measure = 0

        def __init__(self, rate):
            super().__init__()
            self._natural_parameters = [t(-rate)]

        def _log_normalizer(self, x):
            return -(-x).log()

    assert Wait(2.0).entropy().item() == pytest.approx(stats.expon(0, 0.5).entropy())
    assert D.kl_divergence(Wait(2.0), Wait(3.0)).item() == pytest.approx(np.log(2 / 3) + 0.5, rel=1e-5)
