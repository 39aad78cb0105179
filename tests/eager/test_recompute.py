"""`recompute` gives a plain call's results, in less memory."""

import functools
import tracemalloc

import numpy as np
import pytest

import paddlejax as paddle
from paddlejax import nn
from paddlejax._engine.xla import lowering
from paddlejax.distributed.fleet.utils import recompute


def plainly(function, *args, **kwargs):
    return function(*args, **kwargs)


def normal(*shape):
    return paddle.to_tensor(np.random.default_rng(0).standard_normal(shape, "float32"), stop_gradient=False)


def assert_makes_no_difference(scenario):
    results = []
    for apply in plainly, recompute:
        paddle.seed(0)
        results.append([each.numpy() for each in scenario(apply)])
    for want, got in zip(*results, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def test_gradients_masks_and_running_statistics_stay_the_same(engine):
    def scenario(apply):
        model, x = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1D(3), nn.Dropout(), nn.Tanh()), normal(8, 3)
        apply(model, apply(model, x)).square().sum().backward()
        return x.grad, model[0].weight.grad, model[1]._mean, model[1]._variance, paddle.rand([2])

    assert_makes_no_difference(scenario)


def test_it_serves_every_mode(run):
    run(lambda x: recompute(lambda x: x.square().square(), x), x := normal(3)).sum().backward()
    np.testing.assert_allclose(x.grad, 4 * x.numpy() ** 3, rtol=1e-5)


class Cube(paddle.autograd.PyLayer):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(context, gradient):
        return 3 * context.saved_tensor()[0] ** 2 * gradient


def changed_behind_the_tape(x):
    y = x.exp()
    y.set_value(paddle.full_like(y, 2))
    return y * x.sin()


def written_through_a_view(x):
    y = x.exp()
    y[0].scale_(3)
    return (y * y)[1:]


FUNCTIONS = [
    changed_behind_the_tape,
    written_through_a_view,
    lambda x: x,
    lambda x: x.exp().detach() * x.sin(),
    lambda x: x.exp()[x > 0].square(),
    lambda x: x.gather(x[:, 0].argsort()).topk(2)[0].exp(),
    lambda x: Cube.apply(x.sin()).exp(),
    lambda x: recompute(paddle.sin, x.exp()).exp(),
    lambda x: paddle.grad(x.sin().exp().sum(), x, create_graph=True)[0].exp(),
    lambda x: paddle.jit.to_static(paddle.tanh, full_graph=True)(x.exp()).exp(),
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_any_function_has_its_own_first_and_second_derivatives(function):
    def scenario(apply):
        y = apply(function, x := normal(4, 3) / 2)
        (slope,) = paddle.grad(y.square().sum(), x, create_graph=True)
        return y, slope, *paddle.grad((slope * y.sum()).sum(), x)

    assert_makes_no_difference(scenario)


def test_gradients_come_by_way_of_nested_results_and_of_what_is_not_returned(engine):
    def scenario(apply):
        def function(x, *, factor):
            aside.append((y := x.exp() * factor).sin())
            return {"twice": (y, y), "unused": y.cos(), "given": x, "nothing": None}

        aside, x = [], normal(3)
        apply(function, x, factor=2)
        (apply(function, x * 1, factor=3)["twice"][1] * aside[0] * aside[1]).sum().backward()
        return [x.grad]

    assert_makes_no_difference(scenario)


def test_saving_hooks_get_only_what_is_kept():
    packed, x = [], normal(3)
    with paddle.autograd.saved_tensors_hooks(lambda x: packed.append(x) or x.numpy(), paddle.to_tensor):
        y = recompute(lambda x: x.exp().log().square(), x)
    y.sum().backward()
    assert len(packed) == 1
    np.testing.assert_allclose(x.grad, 2 * x.numpy(), rtol=1e-5)


def loss_of_layers(apply, count):
    def layer(x):
        return x + functools.reduce(lambda x, weight: (x @ weight).tanh(), weights, x)

    weights = [normal(32, 32) for _ in range(4)]
    return weights, functools.reduce(lambda x, _: apply(layer, x), range(count), normal(1024, 32)).square().mean()


@pytest.mark.slow
def test_the_host_keeps_no_activations(monkeypatch):
    def peak(apply):
        tracemalloc.start()
        try:
            weights, loss = loss_of_layers(apply, 12)
            loss.item()
            loss.backward()
            weights[0].grad.numpy()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    monkeypatch.setenv("PADDLEJAX_ENGINE", "host")
    assert peak(recompute) < peak(plainly) / 2


def test_a_compiled_step_needs_less_than_half_the_scratch_memory(monkeypatch):
    def scratch(apply):
        weights, loss = loss_of_layers(apply, 12)
        loss.backward()
        weights[0].grad.numpy()
        return executables[-1].memory_analysis().temp_size_in_bytes

    executables, compile_for = [], lowering.compile_for
    monkeypatch.setenv("PADDLEJAX_ENGINE", "xla")
    monkeypatch.setenv("PADDLEJAX_CACHE_DIR", "")
    monkeypatch.setattr(lowering, "compile_for", lambda *args: executables.append(x := compile_for(*args)) or x)
    assert scratch(recompute) < scratch(plainly) / 2
