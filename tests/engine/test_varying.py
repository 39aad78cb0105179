"""Sizes and numbers that change from step to step cost an accelerator a few compiles, and change no result."""

import numpy as np
import pytest
from nets import randn
from test_simulated_accelerator import costs, last_costs, on_host  # noqa: F401

import paddlejax as paddle
from paddlejax._engine.xla import buckets, report

F = paddle.nn.functional


def written(x, index, value):
    x = x * 1
    x[index] = value
    return x


def beside_its_features(x, n):
    """The ramp's length follows from the image's only through the pooling."""
    y = F.avg_pool2d(x[None, None, :, : 16 + n], 3, 2, 1)
    return y * paddle.arange(y.shape[-1], dtype="float32")


@paddle.jit.to_static(input_spec=[paddle.static.InputSpec([None, None])], full_graph=True)
def captured(x):
    y = x + paddle.arange(x.shape[1]).astype("float32")
    return y.sin() if y.mean() > 8 else y.cos()


def cache(x, n):
    x = written(x, np.s_[:, n], x[:, 0].sin())
    return written(x, np.s_[n : n + 2, 3], x[:2, 0] * 3)[: n + 2]


def windows(x, n):
    x = written(x, np.s_[n : 2 * n + 1, 1:], x[: n + 1, :1] * 3)
    return written(x, np.s_[3 * n :: -3], x[: 2 * n + 1 : 2] * 2)


def tags(x, n):
    return paddle.text.viterbi_decode(x.reshape([2, 40, 16]), x[:16, :16], paddle.to_tensor([n, n + 2]))[1] * x[0, 0]


STEPS = {
    "cache": cache,
    "windows": windows,
    "diagonals": lambda x, n: (x.tril(n) + x.triu(-n) + x.roll(n, 1))[:, : n + 2] @ paddle.eye(n + 2),
    "floats": lambda x, n: F.label_smooth(F.leaky_relu(x, n / 10), epsilon=n / 20),
    "resize": lambda x, n: F.interpolate(F.pad(x[None, None], [0, n % 3, 0, 0]), [33 + n, 47 - n], mode="bilinear"),
    "whole window": lambda x, n: F.max_pool1d(y := x[None, :, : n + 2], n + 2) + F.adaptive_max_pool1d(y, 1),
    "nodes": lambda x, n: paddle.geometric.send_u_recv(x, paddle.arange(n + 2), paddle.arange(n + 2), "sum", n + 3),
    "derived size": beside_its_features,
    "captured": lambda x, n: captured(x[:, : n + 12]),
    "tags": tags,
}


@pytest.mark.parametrize("name", STEPS)
def test_a_step_that_changes_every_time_settles_on_one_executable(costs, monkeypatch, name):  # noqa: F811
    monkeypatch.setattr(buckets, "PADDING", np.nan)

    def step(n):
        x = paddle.to_tensor(randn(32, 40), stop_gradient=False)
        y = STEPS[name](x, n + 1)
        return [each.numpy() for each in (*paddle.grad(y.square().sum(), x), y)]

    got, cost = last_costs(costs, step, 7)
    for mine, want in zip(got, on_host(monkeypatch, lambda: list(map(step, range(7)))), strict=True):
        for pair in zip(mine, want, strict=True):
            np.testing.assert_allclose(*pair, 1e-4, 1e-4)
    assert cost["launches"] == 1 and cost["compiles"] <= (4 if name == "captured" else 3)


def test_a_table_that_is_cut_within_a_step_stays_on_the_device(costs):  # noqa: F811
    values, weights = randn(20, 500), paddle.to_tensor(randn(1, 500))
    table = paddle.to_tensor(values)
    got, cost = last_costs(costs, lambda n: float((weights.abs() * table[: n + 1]).sum()), 12)
    np.testing.assert_allclose(got, (abs(weights.numpy()) * values).sum(1).cumsum()[:12], 1e-3)
    assert cost["compiles"] <= 3 and cost["up"] < 2100


def test_the_report_and_the_warning_name_the_attribute_that_changed(costs, monkeypatch, caplog):  # noqa: F811
    monkeypatch.setattr(report, "_MANY", 3)
    x = paddle.to_tensor(randn(40, 50))
    for count in 3, 4, 5:
        largest = x.topk(count)[0]
        largest.numpy()
    last = paddle.compile_report()[-1]
    file, line = last.line.rsplit(":", 1)
    change = f"op `topk` at {file}:{int(line) - 1}: k was 4, now 5"
    assert file == __file__ and change in str(last) and change in caplog.text
