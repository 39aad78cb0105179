"""What is recorded and not yet run stays small, and a Layer that only infers is run as a saved program is."""

import gc
import weakref
from unittest import mock

import numpy as np
import pytest
from nets import randn

import paddlejax as paddle
from paddlejax import nn
from paddlejax._core.lru import Lru
from paddlejax._eager import recording, running
from paddlejax._engine import background, devices, policy
from paddlejax._engine.xla.buckets import Buckets


@pytest.fixture(autouse=True)
def runs(monkeypatch):
    """The names of the ops of each piece of work that is run."""
    recording.flush()
    for module, cache in (running, "_by_recording"), (running, "_by_graph"), (policy, "_variants"):
        monkeypatch.setattr(module, cache, Lru(64))
    found, run = [], running.run
    monkeypatch.setattr(running, "run", lambda work, *rest: found.append(names(work)) or run(work, *rest))
    return found


def names(work):
    return [typed.name for typed, _ in work.live().values()]


def test_each_micro_batch_runs_by_itself(runs):
    weight = paddle.ones([4]).requires_grad_()
    optimizer = paddle.optimizer.SGD(0.5, [weight])
    for _ in range(3):
        runs.clear()
        for number in range(5):
            (weight * paddle.full([4], number)).sin().sum().backward()
        want = weight.numpy() - 0.5 * sum(n * np.cos(n * weight.numpy()) for n in range(5))
        optimizer.step()
        optimizer.clear_grad()
        np.testing.assert_allclose(weight, want, atol=1e-4)
    assert [each.count("sin_grad") for each in runs if "sin_grad" in each] == [1] * 5


@pytest.mark.parametrize(("platform", "count", "launches"), [("gpu", 64, 2), ("gpu", 63, 1), ("cpu", 64, 1)])
def test_an_accelerator_starts_on_many_gradients_before_their_update(runs, monkeypatch, platform, count, launches):
    monkeypatch.setattr(devices, "platform", lambda device: platform)
    weights = [paddle.to_tensor([1.0, 2.0], stop_gradient=False) for _ in range(count)]
    optimizer = paddle.optimizer.SGD(0.25, weights)
    for _ in range(2):
        runs.clear()
        paddle.stack(weights).square().sum().backward()
        optimizer.step()
        optimizer.clear_grad()
    assert len(runs) == launches and weights[-1].tolist() == [0.25, 0.5]


def test_cycles_are_collected_after_a_long_step_and_not_during_it():
    usual, weights = gc.get_threshold(), [paddle.ones([2]).requires_grad_() for _ in range(300)]
    for _ in range(2):
        total = sum(each.sin() for each in weights)
        during = gc.get_threshold()
        total.numpy()
    assert during[0] > 10 * usual[0] and gc.get_threshold() == usual


def test_an_evaluation_loop_lets_go_of_its_batches(monkeypatch):
    monkeypatch.setattr(recording, "_MAX_HELD_BYTES", 1 << 16)
    total, batches = paddle.zeros([]), []
    for _ in range(100):
        batch = paddle.to_tensor(np.ones(4096, "float32"))
        batches.append(weakref.ref(batch._lazy))
        total += batch.mean()
    gc.collect()
    assert sum(each() is not None for each in batches) <= 6
    assert float(total) == 100


def test_a_loop_that_reads_nothing_runs_as_its_body(runs):
    x, want = paddle.zeros([256, 256]), np.float32(0)
    for _ in range(300):
        x, want = (x.cos() + x) * 0.5, (np.cos(want) + want) / 2
    np.testing.assert_allclose(x, want, 1e-5)
    assert max(map(len, runs)) < 50
    assert len({tuple(each) for each in runs}) <= 4


def test_synchronize_runs_even_what_was_dropped(runs):
    x = paddle.ones([300, 300])
    for _ in range(3):
        runs.clear()
        (x @ x).tanh()
        paddle.device.synchronize()
    assert {"matmul", "tanh"} <= set(*runs)


def test_equal_layers_at_a_new_size_make_no_graph_until_they_loop(runs, monkeypatch):
    monkeypatch.setenv("PADDLEJAX_ENGINE", "auto")
    x, want = paddle.to_tensor(values := randn(7, 193)), values
    for turn in range(100):
        x, want = x.cos().tanh(), np.tanh(np.cos(want))
        np.testing.assert_allclose(x, want, atol=1e-6)
        assert bool(runs) == (turn > 32)


def test_a_decoder_that_mostly_reads_its_weights_is_not_padded(monkeypatch):
    monkeypatch.setenv("PADDLEJAX_ENGINE", "auto")
    monkeypatch.setattr(policy, "_TRUST", 1000)
    monkeypatch.setattr("paddlejax._eager.dispatch._Streak._MOST_CALLS", 0)
    weight = paddle.to_tensor(np.eye(1024, dtype="float32"))
    token = paddle.ones([1, 1024])
    caches = [token * 2] * 4
    with mock.patch.object(Buckets, "find", return_value=None) as find:
        for _ in range(40):
            caches = [paddle.concat([each, token @ weight @ weight]) for each in caches]
            total = float(sum([each.sum() for each in caches]))
        background.wait()
    assert total == 4 * 42 * 1024 and not find.called


def small_cnn():
    net = nn.Sequential(nn.Conv2D(8, 40, 3, padding=1), nn.BatchNorm2D(40), nn.ReLU(), nn.Conv2D(40, 8, 1))
    net[1]._mean.set_value(randn(40))
    net.eval()
    return net


def results_on(engine, monkeypatch, function):
    monkeypatch.setenv("PADDLEJAX_ENGINE", engine)
    paddle.seed(0)
    return function()


@pytest.mark.parametrize("with_grad", [False, True])
def test_a_layer_at_varying_sizes_shares_a_few_executables(monkeypatch, compiles, with_grad):
    def serve():
        net = small_cnn()
        with paddle.set_grad_enabled(with_grad):
            return [net(paddle.to_tensor(randn(1, 8, 9, width))).numpy() for width in range(33, 49)]

    for got, want in zip(results_on("xla", monkeypatch, serve), results_on("host", monkeypatch, serve)):
        np.testing.assert_allclose(got, want, atol=1e-4)
    assert len(compiles) <= 4
    assert any(compiles)  # A bucket.


def test_folded_weights_follow_every_change(monkeypatch):
    def serve():
        net, x, results = small_cnn(), paddle.to_tensor(randn(1, 8, 9, 9), stop_gradient=False), []
        for changed in (net[0].weight, net[1]._mean, net[1].bias, net[3].weight):
            with paddle.no_grad():
                results += [net(x).numpy() for _ in range(3)]
                changed[1:].add_(paddle.to_tensor(0.5))
        (y := net(x)).numpy()
        return [*results, paddle.grad(y, x)[0].numpy()]

    np.testing.assert_allclose(
        results_on("xla", monkeypatch, serve), results_on("host", monkeypatch, serve), 1e-4, 1e-3
    )


def test_a_loss_of_changing_sizes_leaves_the_models_backward_pass_one_graph(monkeypatch):
    layer, x, runs = paddle.nn.Linear(1, 40, paddle.nn.initializer.Constant(1.0)), paddle.ones([1, 1]), []
    optimizer, run = paddle.optimizer.SGD(1.0, layer.parameters()), running._Recorded.run
    monkeypatch.setattr(running._Recorded, "run", lambda self, *args: runs.append(self) or run(self, *args))
    updates = []
    for count in 1, 2, 1, 2:
        loss = (y := layer(x))[0, :count]
        y.sum().item()
        for _ in range(20):
            loss = loss * 1.0
        loss.sum().backward()
        optimizer.step()
        optimizer.clear_grad()
        updates.append(runs[-1])
    assert updates[2] is updates[3] and layer.weight[0, :3].tolist() == [-3, -1, 1]
