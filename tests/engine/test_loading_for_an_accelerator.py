"""What a DataLoader moves, with the CPU standing in for an accelerator."""

import os

import jax
import numpy as np
import pytest
from nets import randn
from test_simulated_accelerator import costs  # noqa: F401

import paddlejax as paddle
from paddlejax._engine import arrays
from paddlejax.io import DataLoader, TensorDataset

LENGTHS = {"fixed": [64] * 8, "short last": [64] * 7 + [20], "varying": [64, 64, 64, 70, 81, 64, 70, 90]}


def train(costs, lengths, **options):  # noqa: F811
    """The losses, the costs, and how many bytes went up with the last launch but one."""
    paddle.seed(0)
    model, before, losses, late = paddle.nn.Linear(300, 4), costs.copy(), [], []
    optimizer = paddle.optimizer.SGD(0.1, model.parameters())
    batches = [(randn(n, 300, seed=n), np.arange(n) % 4) for n in lengths]
    for x, labels in DataLoader(batches, batch_size=None, **options):
        sent = costs["up"]
        (loss := paddle.nn.functional.cross_entropy(model(x), labels)).backward()
        optimizer.step()
        optimizer.clear_grad()
        late.append(costs["up"] - sent)
        losses.append((float(loss), x.numpy().sum()))
    return losses, costs - before, late[-2]


@pytest.mark.parametrize("kind", LENGTHS)
def test_sending_ahead_costs_nothing_more(costs, kind):  # noqa: F811
    train(costs, LENGTHS[kind], use_buffer_reader=False)
    expected, plain, plain_late = train(costs, LENGTHS[kind], use_buffer_reader=False)
    losses, ahead, late = train(costs, LENGTHS[kind])
    np.testing.assert_allclose(losses, expected, 1e-5)
    assert ahead == plain
    assert plain_late > 70_000 and (late == plain_late if kind == "varying" else late < 2000)


def test_an_error_comes_after_the_batches_before_it(costs):  # noqa: F811
    seen, weight = [], paddle.ones([300, 300])
    loader = DataLoader([5, 4, 2, 1, 0], batch_size=None, collate_fn=lambda n: np.full((64, 300), 20 // n, "float32"))
    with pytest.raises(ZeroDivisionError):
        for x in loader:
            seen.append(float((x @ weight).max()))
    assert seen == [1200, 1500, 3000, 6000]


def test_a_host_data_set_stays_on_the_host(costs):  # noqa: F811
    data = TensorDataset([paddle.to_tensor(randn(40, 300)), paddle.arange(40)])
    for _ in range(3):
        seen = [n for _, rows in DataLoader(data, batch_size=8, shuffle=True) for n in rows.tolist()]
        assert sorted(seen) == list(range(40))
    assert not +costs


def test_workers_ask_for_what_lies_on_a_device(costs, monkeypatch):  # noqa: F811
    def in_this_process_only(function):
        def guarded(*args, **kwargs):
            assert os.getpid() == main
            return function(*args, **kwargs)

        return guarded

    def transform(samples):
        paddle.set_device("gpu")
        with paddle.device.device_guard("gpu"):
            x = paddle.stack([row for (row,) in samples]).cuda() + offset
        return x[x > -99].reshape(x.shape), str(x.place)

    main, values = os.getpid(), randn(8, 300)
    rows, offset = paddle.to_tensor(values) * 2, paddle.ones([300]) * 3
    paddle.device.synchronize()
    assert isinstance(rows._lazy.data, jax.Array)
    for owner, name in (arrays, "download"), (jax, "device_put"), (jax.extend.backend, "backends"):
        monkeypatch.setattr(owner, name, in_this_process_only(getattr(owner, name)))
    batches, places = zip(*DataLoader(TensorDataset([rows]), batch_size=2, collate_fn=transform, num_workers=2))
    np.testing.assert_array_equal(np.concatenate(batches), values * 2 + 3)
    assert set(places) == {"Place(cpu)"}
