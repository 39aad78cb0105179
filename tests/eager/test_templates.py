"""Gradients at sizes that keep changing come from one trace."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import paddlejax as paddle
from paddlejax.core.lru import Lru
from paddlejax.eager import dispatch
from paddlejax.engine import templates

F = paddle.nn.functional
FUNCTIONS = {
    "norm": lambda x: F.layer_norm(F.relu(x), 600).mean(0) * x.var(0),
    "attention": lambda x: F.softmax(x @ x.T / 50) @ x,
    "slices": lambda x: paddle.concat([x[1:6], x[::2].flip(0), x[-3:]]).cumsum(0),
    "largest": lambda x: x.topk(2, 0)[0] * x.max(0) + x.roll(7, 0)[0],
    "pieces": lambda x: x.reshape([-1, 3]).split([2, -1])[1].tile([2, 1]),
}


def gradients(monkeypatch, function, sightings):
    monkeypatch.setattr(templates, "_SIGHTINGS", sightings)
    monkeypatch.setattr(templates, "_templates", Lru(99))
    monkeypatch.setattr(dispatch, "_forms", [{}, {}])
    for rows in 9, 11, 3, 7, 6, 2, 12:
        x = paddle.to_tensor(np.random.default_rng(0).normal(size=(rows, 600)), stop_gradient=False)
        yield paddle.grad(function(x).sin().sum(), x)[0].numpy()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_template_gives_what_tracing_each_size_gives(monkeypatch, name):
    monkeypatch.setenv("PADDLEJAX_ENGINE", "host")
    expected = list(gradients(monkeypatch, FUNCTIONS[name], 99))
    for ours, theirs in zip(gradients(monkeypatch, FUNCTIONS[name], 2), expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)


def test_a_new_size_is_not_traced_again(monkeypatch):
    monkeypatch.setenv("PADDLEJAX_ENGINE", "host")
    found = gradients(monkeypatch, FUNCTIONS["attention"], 2)
    assert [len(next(found)) for _ in range(2)] == [9, 11]
    monkeypatch.setattr(jax, "make_jaxpr", None)
    assert list(map(len, found)) == [3, 7, 6, 2, 12]


def test_a_masked_gradient_is_zero_even_where_the_incoming_one_is_not_finite(monkeypatch):
    monkeypatch.setenv("PADDLEJAX_ENGINE", "host")
    x = paddle.to_tensor(np.float32([-1, 2] * 3000), stop_gradient=False)
    assert paddle.grad(F.relu(x), x, paddle.to_tensor([np.nan, -3] * 3000))[0].tolist() == [0, -3] * 3000
