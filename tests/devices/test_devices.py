import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import paddlejax as paddle
from paddlejax._cli import main
from paddlejax._core import flags
from paddlejax.inference import Config, PrecisionType, create_predictor


def test_with_plugins():
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", str(Path(__file__).with_name("with_plugins.py"))]
    run = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PADDLEJAX_DEVICE": ""})
    assert run.returncode == 0, run.stdout + run.stderr


def test_an_absent_device_says_what_there_is(monkeypatch):
    with pytest.raises(ValueError, match=r"no acme:0: JAX has .*cpu.*PJRT plug-in"):
        paddle.ones([1]).to("acme")
    with pytest.raises(ValueError, match="no gpu:99"):
        paddle.device.cuda.max_memory_allocated(99)
    monkeypatch.setenv("PADDLEJAX_DEVICE", "acme:2")
    with pytest.raises(ValueError, match="no acme:2, which PADDLEJAX_DEVICE names"):
        paddle.set_device("cpu")


def test_flags_come_from_the_call_or_the_environment(monkeypatch):
    monkeypatch.setattr(flags, "_given", {})
    monkeypatch.setenv("FLAGS_conv_workspace_size_limit", "4000")
    names = ["FLAGS_conv_workspace_size_limit", "FLAGS_cudnn_allow_tf32", "FLAGS_cublas_allow_tf32"]
    assert list(paddle.get_flags(names).values()) == [4000, True, False]
    paddle.set_flags({names[0]: 7})
    assert paddle.get_flags(names[0]) == {names[0]: 7}
    for wrong, kind in [("FLAGS_nothing", ValueError), ("FLAGS_check_nan_inf", NotImplementedError)]:
        with pytest.raises(kind, match=wrong):
            paddle.set_flags({names[0]: 8, wrong: True})
    assert paddle.get_flags(names[0]) == {names[0]: 7}


def test_events_run_the_work_before_them():
    start, end, stream = paddle.cuda.Event(True), paddle.cuda.Event(True), paddle.device.Stream()
    start.record()
    with pytest.raises(RuntimeError, match="two recorded events"):
        start.elapsed_time(end)
    with paddle.device.stream_guard(stream):
        x = paddle.ones([3]) + 1 + 1
        assert paddle.device.current_stream() is stream and stream.record_event(end) is end
    assert x._lazy.data is not None and start.elapsed_time(end) >= 0 and paddle.device.current_stream() is not stream


@pytest.mark.parametrize(("release", "is_untested"), [((0, 10, 2), False), ((0, 99, 0), True)])
def test_doctor(capsys, monkeypatch, release, is_untested):
    monkeypatch.setattr(jax, "__version_info__", release)
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert "cpu:0 (cpu): a step took the loss from 1 to 0.25" in report
    assert ("this JAX is newer than" in report) == is_untested


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 5e-3), ("bfloat16", 4e-2)])
def test_half_precision_inference(tmp_path, engine, dtype, tolerance):
    paddle.seed(0)
    nn, x = paddle.nn, np.random.default_rng(0).standard_normal((2, 3, 6, 6)).astype(np.float32)
    convolutions = nn.Conv2D(3, 8, 3), nn.BatchNorm2D(8), nn.Conv2D(8, 8, 3, groups=8), nn.Conv2DTranspose(8, 8, 2, 2)
    model = nn.Sequential(*convolutions, nn.ReLU(), nn.Flatten(), nn.Linear(128, 5))
    model.eval()
    paddle.jit.save(model, str(tmp_path / "model"), [paddle.static.InputSpec(x.shape)])
    exact, config = model(paddle.to_tensor(x)).numpy(), Config(tmp_path / "model")
    config.disable_gpu()
    config.enable_mkldnn_bfloat16() if dtype == "bfloat16" else config.enable_custom_device(
        "cpu", 0, PrecisionType.Half
    )
    predictor = create_predictor(config)
    (result,) = predictor.run([x])
    assert result.dtype == np.float32 and 1e-5 < abs(result - exact).max() < tolerance * abs(exact).max()
    weights = [each for each in predictor._program._prepared()._graph.constants.values() if each.size > 32]
    assert sorted(each.dtype.name for each in weights) == sorted([dtype] * 3 + ["float32"])  # One is depthwise.
    config.exp_disable_mixed_precision_ops({"conv2d", "conv2d_transpose", "matmul", "fc"})
    np.testing.assert_allclose(create_predictor(config).run([x])[0], exact, atol=1e-5)
