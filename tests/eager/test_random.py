import numpy as np
import pytest
from scipy import stats

import paddlejax as paddle

N = 20_000
DRAWS = {
    "uniform": (lambda: paddle.uniform([N], min=-1, max=3), stats.uniform(-1, 4)),
    "uniform in float64": (lambda: paddle.rand([N], "float64"), stats.uniform()),
    "normal": (lambda: paddle.normal(1, 2, [N]), stats.norm(1, 2)),
    "log_normal_": (lambda: paddle.empty([N]).log_normal_(0, 1), stats.lognorm(1)),
    "exponential_": (lambda: paddle.empty([N]).exponential_(2), stats.expon(scale=0.5)),
    "cauchy_": (lambda: paddle.empty([N]).cauchy_(1, 2), stats.cauchy(1, 2)),
    "standard_gamma": (lambda: paddle.standard_gamma(paddle.full([N], 3)), stats.gamma(3)),
}
MEANS = {
    "randint": (lambda: paddle.randint(-2, 5, [N]), 1),
    "random_": (lambda: paddle.empty([N]).random_(0, 3), 1),
    "bernoulli_": (lambda: paddle.empty([N]).bernoulli_(0.3), 0.3),
    "geometric_": (lambda: paddle.empty([N]).geometric_(0.5), 2),
    "multinomial": (lambda: paddle.multinomial(paddle.to_tensor([1.0, 3.0]), N, True), 0.75),
    "multinomial without replacement": (lambda: paddle.to_tensor([1.0, 3.0]).tile([N, 1]).multinomial(), 0.75),
}


@pytest.mark.parametrize("name", DRAWS)
def test_draws_follow_their_distribution(run, name):
    draw, distribution = DRAWS[name]
    assert stats.kstest(run(draw).numpy(), distribution.cdf).pvalue > 1e-3


@pytest.mark.parametrize("name", MEANS)
def test_counts_have_their_mean(run, name):
    draw, mean = MEANS[name]
    assert run(draw).numpy().mean() == pytest.approx(mean, rel=0.04)


def test_neighbouring_elements_draws_and_seeds_are_unrelated():
    draws = []
    for seed in range(3):
        paddle.seed(seed)
        draws += [paddle.rand([N]).numpy() for _ in range(3)]
    draws.append(np.roll(draws[0], 1))
    assert np.abs(np.corrcoef(draws) - np.eye(len(draws))).max() < 0.03


def test_a_state_repeats_the_numbers_under_any_engine(engine, monkeypatch):
    def draw():
        return [paddle.rand([40_000]).tolist(), paddle.randint(0, 2**40, [3]).tolist(), paddle.randperm(9).tolist()]

    state = paddle.get_rng_state()
    first = draw()
    assert draw() != first
    monkeypatch.setenv("PADDLEJAX_ENGINE", "host")
    paddle.set_rng_state(state)
    assert draw() == first


def test_a_seed_decides_the_draws(run):
    def draw(seed):
        paddle.seed(seed)
        return run(lambda: paddle.rand([4])).tolist()

    assert draw(1) == draw(1) != draw(2)
