"""Gradients at sizes that keep changing come from one trace."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import erf
from scipy.stats import norm

import paddlejax as paddle
from paddlejax._core.lru import Lru
from paddlejax._eager import dispatch
from paddlejax._engine.host import pointwise, traces
from paddlejax._engine.xla import report

F = paddle.nn.functional
GRU = paddle.nn.GRU(600, 4).to(dtype="float64")
FUNCTIONS = {
    "norm": lambda x: F.layer_norm(F.relu(x), 600).mean(0) * x.var(0),
    "attention": lambda x: F.softmax(x @ x.T / 50) @ x,
    "slices": lambda x: paddle.concat([x[1:6], x[::2].flip(0), x[-3:]]).cumsum(0),
    "largest": lambda x: x.topk(2, 0)[0] * x.max(0) + x.roll(7, 0)[0],
    "pieces": lambda x: x.reshape([-1, 3]).split([2, -1])[1].tile([2, 1]),
    "lookup": lambda x: F.cross_entropy(F.embedding(paddle.arange(len(x)) // 2, x), paddle.arange(len(x))),
    "recurrent": lambda x: GRU(x[None])[0],
    "pooling": lambda x: F.avg_pool1d(F.gelu(x.T[None]), 2, padding=1),
}


def gradients(monkeypatch, function, sightings):
    monkeypatch.setattr(traces, "_SIGHTINGS", sightings)
    for cache in "_sightings", "_exact", "_functions":
        monkeypatch.setattr(traces, cache, Lru(999))
    monkeypatch.setattr(dispatch, "_typed_ops", [{}, {}])
    for rows in 9, 11, 5, 7, 6, 12, 3, 2:
        x = paddle.to_tensor(np.random.default_rng(0).normal(size=(rows, 600)), stop_gradient=False)
        yield paddle.grad(function(x).sin().sum(), x)[0].numpy()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_symbolic_trace_gives_what_tracing_each_size_gives(monkeypatch, name):
    monkeypatch.setenv("PADDLEJAX_ENGINE", "host")
    expected = list(gradients(monkeypatch, FUNCTIONS[name], 99))
    for ours, theirs in zip(gradients(monkeypatch, FUNCTIONS[name], 2), expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", ["attention", "lookup"])
def test_a_new_size_is_not_traced_again(monkeypatch, name):
    monkeypatch.setenv("PADDLEJAX_ENGINE", "host")
    found = gradients(monkeypatch, FUNCTIONS[name], 2)
    assert [len(next(found)) for _ in range(2)] == [9, 11]
    monkeypatch.setattr(jax, "make_jaxpr", None)
    assert [len(next(found)) for _ in range(4)] == [5, 7, 6, 12]


def test_an_op_with_several_outputs_is_not_traced_for_a_new_length(monkeypatch):
    monkeypatch.setenv("PADDLEJAX_ENGINE", "host")
    lstm, x = paddle.nn.LSTM(3, 4), paddle.randn([2, 30, 3])
    whole = [lstm(x[:, :length])[0].numpy() for length in range(25, 31)][-1]
    monkeypatch.setattr(jax, "make_jaxpr", None)
    outputs, (last, memory) = lstm(x[:, :9])
    assert_allclose(outputs.numpy(), whole[:, :9], atol=1e-6)
    assert_allclose(last.numpy()[0], whole[:, 8], atol=1e-6)
    assert memory.shape == [1, 2, 4]


def test_a_masked_gradient_is_zero_even_where_the_incoming_one_is_not_finite(monkeypatch):
    monkeypatch.setenv("PADDLEJAX_ENGINE", "host")
    x = paddle.to_tensor(np.float32([-1, 2] * 3000), stop_gradient=False)
    assert paddle.grad(F.relu(x), x, paddle.to_tensor([np.nan, -3] * 3000))[0].tolist() == [0, -3] * 3000


def test_the_hosts_own_erf_is_as_good_as_float32_allows(monkeypatch):
    monkeypatch.setenv("PADDLEJAX_ENGINE", "host")
    values = np.float32([*np.linspace(-6, 6, 20_001), 1e-30, np.nan])
    assert_allclose(paddle.erf(paddle.to_tensor(values)).numpy(), erf(values.astype(float)), rtol=4e-7)
    assert paddle.erf(paddle.to_tensor([-np.inf, 0, 9])).tolist() == [-1, 0, 1]
    assert paddle.erf(paddle.to_tensor(0.5)).item() == pytest.approx(0.5204999)


def test_an_activation_is_traced_and_compiled_once_for_all_shapes(monkeypatch):
    monkeypatch.setenv("PADDLEJAX_ENGINE", "auto")
    monkeypatch.setattr(pointwise, "_known", Lru(9))
    monkeypatch.setattr(pointwise, "_WORTH_COMPILING", 0)
    report._history.clear()
    for shape in (3, 5), (2, pointwise.CHUNK), (7, 3, 4001), (pointwise.CHUNK + 1,):
        values = np.random.default_rng(0).normal(size=shape).T
        x = paddle.to_tensor(values, stop_gradient=False)
        y = F.gelu(x)
        assert_allclose(y.numpy(), values * norm.cdf(values), atol=1e-12)
        assert_allclose(paddle.grad(y, x)[0].numpy(), norm.cdf(values) + values * norm.pdf(values), atol=1e-12)
    assert [each.what for each in paddle.compile_report()] == ["gelu for any shape", "gelu_grad for any shape"]
