"""What ordinary code costs on an accelerator, with the CPU standing in for one: compiles, and bytes that are moved."""

from collections import Counter

import jax
import numpy as np
import pytest
from nets import randn

import paddlejax as paddle
from paddlejax import nn
from paddlejax._core.lru import Lru
from paddlejax._eager import dispatch, recording, running, varying
from paddlejax._engine import devices, policy
from paddlejax._engine.arrays import Cropped
from paddlejax._engine.xla import lowering, report

F = nn.functional


@pytest.fixture
def costs(monkeypatch, compiles):
    """Counts compiles, launches, and the bytes that go `up` and come `down`. All work counts as large."""
    counts = Counter()

    def counting(owner, name, count):
        inner = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, **kwargs: counts.update(count(*args)) or inner(*args, **kwargs))

    def sent(*args):
        return {"up": sum(each.nbytes for each in jax.tree.leaves(args) if isinstance(each, np.ndarray))}

    recording.flush()
    for module, cache in (running, "_by_recording"), (running, "_by_graph"), (varying, "_seen"):
        monkeypatch.setattr(module, cache, Lru(64))
    monkeypatch.setattr(dispatch, "_typed_ops", [{}, {}])
    monkeypatch.setattr(devices, "platform", lambda device: "gpu")
    monkeypatch.setattr(policy, "_LARGE_WORK", 1000)
    monkeypatch.setattr(policy, "LARGE_READ", 500)
    counting(lowering, "compile_for", lambda *_: {"compiles": 1})
    counting(jax.stages.Compiled, "__call__", lambda _, *args: {"launches": 1, **sent(args)})
    counting(jax, "device_put", sent)
    counting(devices, "to_host", lambda x: {"down": x.nbytes * isinstance(x, jax.Array)})
    counting(Cropped, "__array__", lambda x, *_: {"down": x.buffer.nbytes})
    return counts


def last_costs(costs, step, count):
    """The results of so many steps, and the costs of the last one, with all compiles."""
    results = [step(number) for number in range(count - 1)]
    before = costs.copy()
    results.append(step(count - 1))
    return results, costs - before + Counter(compiles=before["compiles"])


def on_host(monkeypatch, function):
    with monkeypatch.context() as patch:
        patch.setenv("PADDLEJAX_ENGINE", "host")
        return function()


def test_decoding_keeps_its_cache_and_weights_on_the_device(costs, monkeypatch):
    def decoder():
        paddle.seed(0)
        layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0)
        caches = [layer.gen_cache(paddle.zeros([1, 1, 16]))]

        @paddle.no_grad()
        def step(number):
            y, caches[0] = layer(paddle.to_tensor(randn(1, 1, 16, seed=number)), cache=caches[0])
            return float(y.max()) if number != 20 else float(caches[0].k.numpy().sum())

        return step

    got, cost = last_costs(costs, decoder(), 70)
    np.testing.assert_allclose(got, on_host(monkeypatch, lambda: list(map(decoder(), range(70)))), 1e-4, 1e-4)
    assert cost["launches"] == 1 and cost["compiles"] <= 7 and cost["up"] < 200 and cost["down"] == 4


def test_a_mask_leaves_its_elements_on_the_device(costs):
    values = randn(100, 50)
    x = paddle.to_tensor(values)
    got, cost = last_costs(costs, lambda n: float((x * 2)[x > n / 10].mean()), 8)
    np.testing.assert_allclose(got, [2 * values[values > np.float32(n / 10)].mean() for n in range(8)], 1e-5)
    assert cost["compiles"] <= 5 and cost["up"] < 100 and cost["down"] < 100


@pytest.mark.parametrize("bound", [-9, 1, 9])
def test_results_of_any_length_are_whole_tensors(costs, bound):
    values = randn(40, 30)
    x = paddle.to_tensor(values, stop_gradient=False)
    np.testing.assert_array_equal(paddle.nonzero(x > bound), np.argwhere(values > bound), strict=True)
    chosen = paddle.masked_select(x * 2, x > bound)
    np.testing.assert_array_equal(chosen, 2 * values[values > bound], strict=True)
    np.testing.assert_array_equal(paddle.grad(chosen.sum(), x)[0], 2 * (values > bound))


@pytest.mark.parametrize("replacement", [False, True])
def test_sampling_reads_only_the_samples(costs, monkeypatch, replacement):
    scores = paddle.to_tensor(abs(randn(4, 500)))

    def draw(number):
        paddle.seed(number)
        return paddle.multinomial(scores * 2, 3, replacement).tolist()

    got, cost = last_costs(costs, draw, 4)
    assert got == on_host(monkeypatch, lambda: list(map(draw, range(4))))
    assert cost["compiles"] == 1 and cost["down"] < 200
    with pytest.raises(ValueError, match="cannot be negative"):
        paddle.multinomial(scores - 1)


def test_a_data_set_stays_on_the_host_and_weights_on_the_device(costs):
    net, data = nn.Linear(30, 30), paddle.to_tensor(randn(1000, 30))
    optimizer = paddle.optimizer.SGD(0.1, net.parameters())

    def step(number):
        net(data[10 * number : 10 * number + 10]).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
        return float(net.weight.norm())

    got, cost = last_costs(costs, step, 6)
    assert got[-1] == pytest.approx(np.linalg.norm(net.weight.numpy()))
    assert cost["compiles"] <= 3 and cost["up"] < 1300 and cost["down"] == 4


def test_the_report_names_the_size_and_the_line_and_a_loop_of_compiles_says_so_once(costs, monkeypatch, caplog):
    monkeypatch.setattr(report, "_MANY", 3)
    for size in range(600, 605):
        paddle.fft.rfft(paddle.to_tensor(randn(2, size))).numpy()
    last = paddle.compile_report()[-1]
    assert "on float32[2, 604] after float32[2, 603]" in last.why
    assert last.line.startswith(f"{__file__}:")
    assert caplog.text.count(f"{last.line} has compiled 3 times") == 1


def test_float64_and_its_gradient_stay_on_the_host_of_a_tpu(costs, monkeypatch):
    monkeypatch.setattr(devices, "locate", lambda device: ("tpu", 0))
    values = randn(40, 40).astype("float64") / 3
    for _ in range(3):
        x = paddle.to_tensor(values, stop_gradient=False)
        (y := x * x).astype("float32").tanh().sum().backward()
        np.testing.assert_array_equal(y, values * values)
        np.testing.assert_allclose(x.grad, 2 * values / np.cosh(values * values) ** 2, 1e-5)
    assert costs["launches"] and not any(
        "multiply" in each.what for each in paddle.compile_report()[-costs["compiles"] :]
    )
