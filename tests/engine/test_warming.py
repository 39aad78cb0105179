import os
import threading

import numpy as np
import pytest
from nets import Net, randn
from small_programs import WEIGHT, save_linear
from test_simulated_accelerator import costs  # noqa: F401

import paddlejax as paddle
from paddlejax._cli import main
from paddlejax._core import processor
from paddlejax._engine import policy, runner
from paddlejax._engine.xla import disk_cache
from paddlejax.errors import InvalidArgument, Unimplemented

SHIFT = np.zeros(2, "float32")


@pytest.fixture
def host_runs(monkeypatch):
    runs, on_host = [], runner.Runner.on_host
    monkeypatch.setattr(runner.Runner, "on_host", lambda *args: runs.append(1) or on_host(*args))
    return runs


@pytest.fixture
def compiled(compiles):
    """How many executables have been compiled, and not loaded."""
    runner.report._history.clear()
    return lambda: sum(not each.from_disk for each in runner.report.compile_report())


def test_every_shape_in_the_ranges_is_ready(compiled, host_runs):
    net = Net()
    x, mask = net.input(-1, -1), net.input(-1, -1)
    model = net.program(net.softmax(x=net.add(x=x, y=mask), axis=1))
    model.compile(*[(range(2, 4), range(5, 11))] * 2)
    count = compiled()
    host_runs.clear()
    for shape in [(batch, length) for batch in (2, 3) for length in range(5, 11)]:
        weights = np.exp(2 * (x := randn(*shape)))
        np.testing.assert_allclose(model(x, x), weights / weights.sum(1, keepdims=True), rtol=1e-4)
    assert (compiled(), host_runs) == (count, []) and count <= 4
    assert model(*[randn(1, 30)] * 2).shape == (1, 30)


def test_what_follows_a_cut_is_ready_too(compiled, host_runs):
    net = Net()
    x = net.input(-1)
    model = net.program(net.exp(x=net.masked_select(x=net.tanh(x=x), mask=net.equal(x=x, y=x))))
    model.compile(x := randn(3))
    count = compiled()
    host_runs.clear()
    np.testing.assert_allclose(model(x), np.exp(np.tanh(x)), rtol=1e-5)
    assert (compiled(), host_runs) == (count, [])


def test_sizes_that_cannot_be_padded_are_compiled_singly_or_refused(compiled, host_runs):
    net = Net()
    model = net.program(net.fft_r2c(x=net.input(-1), axes=(0,), normalization="backward", forward=True, onesided=True))
    with pytest.raises(Unimplemented, match="999 shapes are too many"):
        model.compile((range(1, 1000),))
    model.compile((range(3, 8),))
    np.testing.assert_allclose(model(x := randn(6)), np.fft.rfft(x), atol=1e-5)
    assert (compiled(), host_runs) == (5, [])


@pytest.mark.parametrize(
    "shapes, cause",
    [({"x": (-1, 3)}, "positive number"), ({"x": (2, 4)}, "must have shape"), ({"z": (2,)}, "no input 'z'")],
)
def test_bad_shapes_are_refused(tmp_path, shapes, cause):
    with pytest.raises(InvalidArgument, match=cause):
        paddle.load_program(save_linear(tmp_path / "model")).compile(**shapes)


def test_a_warmed_cache_serves_a_new_predictor(tmp_path, compiled, host_runs, monkeypatch, caplog):
    file = str(save_linear(tmp_path / "model"))
    assert main(["warm", file, "--shape", "x=4-9,3", "--shape", "x=40,3", "--cache", str(tmp_path / "image")]) == 0
    assert {each.stat().st_mode & 0o777 for each in (tmp_path / "image").iterdir()} == {0o644}
    count, predictor = compiled(), paddle.inference.create_predictor(paddle.inference.Config(file))
    for x in map(randn, (4, 7, 9, 40), [3] * 4):
        np.testing.assert_allclose(predictor.run([x, SHIFT])[0], x @ WEIGHT, atol=1e-5)
    assert (compiled(), host_runs, caplog.text) == (count, [], "")

    monkeypatch.setattr(processor, "cores", lambda: 1000)
    paddle.load_program(file)(randn(5, 3), SHIFT)
    assert not host_runs and "warmed with another number of cores" in caplog.text


@pytest.mark.parametrize(
    "owner, mode, folder_mode, is_trusted",
    [
        (7, 0o600, 0o777, True),
        (0, 0o644, 0o755, True),
        (0, 0o644, 0o777, False),
        (0, 0o664, 0o755, False),
        (8, 0o644, 0o755, False),
    ],
)
def test_only_the_users_and_roots_code_is_loaded(monkeypatch, owner, mode, folder_mode, is_trusted):
    monkeypatch.setattr(os, "getuid", lambda: 7)
    file, folder = (os.stat_result((bits, 0, 0, 1, owner, 0, 0, 0, 0, 0)) for bits in (mode, folder_mode))
    assert disk_cache._is_trusted(file, folder) == is_trusted


def test_no_request_waits_for_the_compiler_however_slow_the_host(tmp_path, monkeypatch, compiles, host_runs):
    release, compile = threading.Event(), runner.compile_trace
    monkeypatch.setattr(policy, "host_time", lambda steps, written: steps * 1e7)
    monkeypatch.setattr(runner, "compile_trace", lambda *args: release.wait(30) and compile(*args))
    model = paddle.load_program(save_linear(tmp_path / "model"))
    for _ in range(10):
        model(randn(2, 3), SHIFT)
    assert (len(host_runs), compiles) == (10, [])
    release.set()
    runner.report.compile_report()
    model(randn(2, 3), SHIFT)
    assert len(host_runs) == 10


def test_an_accelerator_compiles_nothing_after_warming(tmp_path, costs, compiled):  # noqa: F811
    model = paddle.load_program(save_linear(tmp_path / "model"))
    model.compile((range(1, 100), 3))
    count, before = compiled(), costs["launches"]
    for x in map(randn, (1, 50, 99), [3] * 3):
        np.testing.assert_allclose(model(x, SHIFT)[0], x @ WEIGHT, atol=1e-5)
    assert (compiled(), costs["launches"] - before) == (count, 3)
