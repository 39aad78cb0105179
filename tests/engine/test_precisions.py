"""Quantised programs, and products in int8 and half precision."""

import jax
import numpy as np
import pytest
from formats.program_files import Legacy, record
from hypothesis import example, given, settings
from hypothesis import strategies as st
from nets import randn
from test_simulated_accelerator import costs  # noqa: F401

import paddlejax as paddle
from paddlejax import inference, nn, quantization
from paddlejax.inference import Config, PlaceType, PrecisionType, create_predictor

LEVELS = np.array([[127, -3], [-64, 90], [5, 17]], np.int8)
SCALES = np.array([2, 0.5], np.float32)
X = np.array([[0.3, -1.9, 7], [1.1, 0.6, -0.4]], np.float32)
WEIGHT = LEVELS * SCALES / 127
EXPECTED = np.rint(X.clip(-2, 2) * 127 / 2) * 2 / 127 @ WEIGHT


def integer_weights(program):
    return sum(each.dtype == np.int8 for each in program._prepared()._graph.constants.values())


def onnx_style(program):
    program.op("quantize_linear", "Y", X="x", Scale="a", Y="q", quant_axis=-1)
    program.op("dequantize_linear", "Y", X="q", Scale="a", Y="d", quant_axis=-1)
    program.op("dequantize_linear", "Y", X="w", Scale="s", Y="v", quant_axis=1)
    program.op("matmul_v2", X="d", Y="v", Out="y")


def frozen(program):
    program.op("fake_quantize_range_abs_max", X="x", InScale="a", Out="q")
    program.op("mul", X="q", Y="w", Out="p")
    program.op("fake_channel_wise_dequantize_max_abs", X="p", Scales="s a", Out="y", quant_bits=[8, 8], quant_axis=1)


def weight_only(program):
    program.op("mul", X="x", Y="w", Out="y", w_quant_scale=("FLOATS", (SCALES / 127).tolist()))


def files(build, stored="int8", declared="float32", scales=SCALES):
    program = Legacy()
    program.feed("x", (-1, 3))
    program.var("q", (-1, 3))
    program.var("p", (-1, 2))
    for name, shape, dtype in ("a", (1,), "float32"), ("s", (2,), "float32"), ("w", (3, 2), declared):
        program.var(name, shape, dtype, persistable=True)
    build(program)
    return program.fetch("y"), b"".join(map(record, [np.float32([2]), scales, LEVELS.astype(stored)]))


@pytest.mark.parametrize(("stored", "declared"), [("int8", "float32"), ("int8", "int8"), ("float32", "float32")])
@pytest.mark.parametrize("build", [onnx_style, frozen])
def test_each_way_of_storing_levels_gives_the_same_answer(build, stored, declared, engine):
    x, content = X, files(build, stored, declared, SCALES[None])
    for precision, count in ("float32", 0), ("int8", 1):
        program = paddle.load_program(*content, precision=precision)
        np.testing.assert_allclose(program(x), EXPECTED, rtol=1e-5)
        assert integer_weights(program) == count
    np.testing.assert_allclose(jax.jit(program.apply)(program.params, x), EXPECTED, rtol=1e-5)


def test_weights_alone_may_be_quantised():
    for stored in "int8", "int16":
        np.testing.assert_allclose(paddle.load_program(*files(weight_only, stored))(X), X @ WEIGHT, rtol=1e-5)


def test_integers_in_a_program_that_is_not_quantised_are_refused():
    with pytest.raises(ValueError, match=r"'w' is float32\[3, 2\], but the file has int8"):
        paddle.load_program(*files(lambda program: program.op("mul", X="x", Y="w", Out="y")))


def test_a_precision_that_cannot_be_had_is_named(caplog):
    model, params = files(weight_only)
    with pytest.raises(ValueError, match="int8 needs a product whose activations"):
        paddle.load_program(model, params, precision="int8")
    with pytest.raises(ValueError, match="precision must be one of"):
        paddle.load_program(model, params, precision="int4")
    (config := Config()).set_model_buffer(model, len(model), params, len(params))
    config.disable_gpu()
    config.enable_mkldnn_int8()
    np.testing.assert_allclose(create_predictor(config).run([X])[0], X @ WEIGHT, rtol=1e-5)
    assert "runs in floating point" in caplog.text


def network():
    paddle.seed(0)
    stem = nn.Conv2D(3, 32, 3, 2, 1), nn.BatchNorm2D(32), nn.ReLU(), nn.Conv2D(32, 32, 3, padding=1, groups=32)
    body = nn.Conv2D(32, 8, 3, padding=2, dilation=2), nn.ReLU(), nn.Conv2D(8, 16, 1, 2)
    return nn.Sequential(*stem, *body, nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(16, 5))


def saved(model, prefix, format="json", shape=(None, 3, None, None)):
    model.eval()
    paddle.jit.save(model, str(prefix), [paddle.static.InputSpec(shape)], format=format)
    return prefix


def quantised(model, x):
    observer, config = quantization.observers.AbsmaxObserver(), quantization.QuantConfig(None, None)
    config.add_type_config([nn.Conv2D, nn.Linear], observer, observer)
    model.eval()
    calibrated = (method := quantization.PTQ(config)).quantize(model)
    calibrated(paddle.to_tensor(x))
    return method.convert(calibrated)


def assert_close(actual, expected, share):
    np.testing.assert_allclose(actual, expected, atol=share * abs(expected).max(), strict=True)


@pytest.mark.parametrize("format", ["json", "pdmodel"])
def test_a_quantised_network_runs_on_integers_at_any_size(tmp_path, format):
    model = quantised(network(), randn(2, 3, 12, 12))
    program = paddle.load_program(saved(model, tmp_path / "model", format), precision="int8")
    assert integer_weights(program) == 4
    program.compile((2, 3, 12, range(9, 15)))
    for x in randn(2, 3, 12, 9), randn(2, 3, 12, 14), randn(1, 3, 5, 5):
        assert_close(program(x), model(paddle.to_tensor(x)).numpy(), 5e-3)  # A value may round to the next level.


@pytest.mark.parametrize("precision", ["int8", "bfloat16", "float16"])
def test_an_accelerator_gives_the_same_answers(tmp_path, precision, costs):  # noqa: F811
    x = randn(2, 3, 16, 16)
    prefix = saved(quantised(network(), x) if precision == "int8" else network(), tmp_path / "model")
    exact = paddle.load_program(prefix, precision="float32")(x)
    costs.clear()
    assert_close(paddle.load_program(prefix, precision=precision)(x), exact, 2e-2)
    assert costs["launches"] == 1


@settings(max_examples=5, deadline=None, derandomize=True)
@example(inputs=8, outputs=5, size=3, stride=1, padding=4, dilation=1)
@example(inputs=33, outputs=32, size=3, stride=1, padding=1, dilation=1)
@given(*(st.sampled_from(each) for each in ([3, 8, 33], [5, 32], [1, 2, 3], [1, 2], [0, 1, 4], [1, 2])))
def test_narrow_convolutions_of_any_geometry(tmp_path_factory, inputs, outputs, size, stride, padding, dilation):
    paddle.seed(0)
    model, x = nn.Sequential(nn.Conv2D(inputs, outputs, size, stride, padding, dilation)), randn(2, inputs, 15, 9)
    for precision, layer, share in ("bfloat16", model, 1e-2), ("int8", quantised(model, x), 1e-5):
        prefix = saved(layer, tmp_path_factory.mktemp("conv") / "model", shape=x.shape)
        program = paddle.load_program(prefix, precision=precision)
        program.compile(x)
        assert_close(program(x), layer(paddle.to_tensor(x)).numpy(), share)


def test_a_transformer_in_bfloat16(tmp_path):
    paddle.seed(0)
    model, x = nn.TransformerEncoderLayer(32, 2, 64), randn(4, 32, 32)
    program = paddle.load_program(saved(model, tmp_path / "model", shape=x.shape), precision="bfloat16")
    program.compile(x)
    x[0, 0, 0] = np.nan  # It spreads through its own sequence only.
    result, exact = program(x), model(paddle.to_tensor(x)).numpy()
    assert np.isnan(result[0]).all()
    assert_close(result[1:], exact[1:], 1e-2)


def test_a_config_limits_the_ops(tmp_path):
    config = Config(saved(quantised(network(), randn(1, 3, 8, 8)), tmp_path / "model"))
    config.disable_gpu()
    config.enable_onednn_int8({"conv2d"})
    config.enable_onednn_bfloat16()
    config.set_bfloat16_op({"fc", "matmul_v2"})
    assert config.mkldnn_int8_enabled() and "int8 and bfloat16" in config.summary()
    dtypes = [each.dtype.name for each in create_predictor(config)._program._prepared()._graph.constants.values()]
    assert (dtypes.count("int8"), dtypes.count("bfloat16")) == (3, 1)


def test_apply_follows_the_precision(tmp_path):
    prefix, x = saved(network(), tmp_path / "model"), randn(1, 3, 8, 8)
    program, exact = paddle.load_program(prefix, precision="bfloat16"), paddle.load_program(prefix)(x)
    result = np.asarray(jax.jit(program.apply)(program.params, x))
    assert result.dtype == np.float32 and 1e-4 < abs(result - exact).max() / abs(exact).max() < 2e-2


@pytest.mark.parametrize(("format", "keeps_io"), [("json", True), ("pdmodel", False)])
def test_convert_to_mixed_precision(tmp_path, format, keeps_io):
    prefix, x = saved(network(), tmp_path / "model", format), randn(1, 3, 8, 8)
    paths = [f"{tmp_path}/{name}.{suffix}" for name in ("model", "new/half") for suffix in (format, "pdiparams")]
    inference.convert_to_mixed_precision(*paths, PrecisionType.Half, PlaceType.GPU, keeps_io, {"fc", "matmul_v2"})
    program, dtype = paddle.load_program(tmp_path / "new"), "float32" if keeps_io else "float16"
    kinds = {(each.ndim, each.dtype.name) for each in program.params.values()}
    assert kinds == {(4, "float16"), (2, "float32"), (1, "float32")}
    assert_close(program(x.astype(dtype)), paddle.load_program(prefix)(x).astype(dtype), 5e-3)
    with pytest.raises(ValueError, match="Half or Bfloat16"):
        inference.convert_to_mixed_precision(*paths, PrecisionType.Int8, PlaceType.GPU)
    with pytest.raises(NotImplementedError, match="softmax"):
        inference.convert_to_mixed_precision(*paths, PrecisionType.Half, PlaceType.GPU, white_list={"softmax"})
