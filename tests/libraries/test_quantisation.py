"""Quantisation and pruning as paddleslim drives them. The numbers are Paddle 2.6's."""

import importlib

import numpy as np
import pytest

import paddlejax as paddle
from paddlejax import nn
from paddlejax import quantization as Q
from paddlejax.static.quantization import PostTrainingQuantization

X = (np.random.RandomState(1).randn(4, 8, 2, 5, 5) * np.reshape([1, 1.5, 1.2, 2], (4, 1, 1, 1, 1))).astype("float32")
SPEC = [paddle.static.InputSpec([None, 2, 5, 5], "float32", "x")]


def net():
    model = nn.Sequential(nn.Conv2D(2, 4, 3), nn.BatchNorm2D(4), nn.ReLU(), nn.Flatten(), nn.Linear(36, 3))
    random = np.random.RandomState(0)
    for name, each in model.state_dict().items():
        each.set_value((random.randn(*each.shape) * 0.2 + (name in ("1.weight", "1._variance"))).astype("float32"))
    return model


def served(path):
    """The first row that a saved program gives, once both its products have been seen to run in int8."""
    program = paddle.load_program(path, precision="int8")
    assert sum(node.op.startswith("_narrow") for node in program._prepared()._graph.nodes) == 2
    return program(X[0])[0]


def near(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5)


def trained(onnx_format, path):
    qat = Q.ImperativeQuantAware(weight_quantize_type="channel_wise_abs_max", onnx_format=onnx_format)
    model = qat.quantize(net())
    optimizer, losses = paddle.optimizer.SGD(0.05, model.parameters()), []
    for x in X:
        (loss := model(paddle.to_tensor(x)).square().mean()).backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(float(loss))
    model.eval()
    model(paddle.to_tensor(X[0]))
    qat.save_quantized_model(model, path, SPEC)
    return losses


def calibrated(quantizer, path):
    ptq = Q.ImperativePTQ(Q.PTQConfig(getattr(Q, quantizer)(), Q.PerChannelAbsmaxQuantizer()))
    model = ptq.quantize(net(), fuse=True, fuse_list=[["0", "1"]])
    for x in X:
        model(paddle.to_tensor(x))
    ptq.save_quantized_model(model, path, SPEC)
    return [model[place]._fake_quant_input._scale.item() for place in (0, 4)]


def converted(factory):
    ptq, model = Q.PTQ(Q.QuantConfig(factory, factory)), net()
    model.eval()
    model = ptq.quantize(model)
    for x in X:
        model(paddle.to_tensor(x))
    return ptq.convert(model, inplace=True)


@pytest.mark.parametrize(
    "onnx_format, expected", [(False, [-0.169714, -0.064484, -0.263572]), (True, [-0.173409, -0.078822, -0.267996])]
)
def test_training_follows_paddle_and_saves_int8(tmp_path, onnx_format, expected):
    near(trained(onnx_format, tmp_path / "model"), [0.776368, 0.898978, 0.503464, 0.693778])
    near(served(tmp_path), expected)


@pytest.mark.parametrize(
    "quantizer, scales, expected",
    [
        ("KLQuantizer", [5.432905, 3.085281], [-0.350363, 0.190542, -0.289929]),
        ("HistQuantizer", [6.299694, 4.974129], [-0.34816, 0.187015, -0.280565]),
        ("AbsmaxQuantizer", [6.306715, 4.979896], [-0.348478, 0.187288, -0.281145]),
    ],
)
def test_calibration_finds_paddles_scales(tmp_path, quantizer, scales, expected):
    near(calibrated(quantizer, tmp_path / "model"), scales)
    near(served(tmp_path), expected)


@pytest.mark.parametrize(
    "algo, onnx_format, expected",
    [
        ("KL", True, [-0.353758, 0.190138, -0.301613]),
        ("hist", False, [-0.351815, 0.199272, -0.301051]),
        ("avg", True, [-0.347263, 0.190004, -0.296309]),
        ("abs_max", False, [-0.348477, 0.187288, -0.281145]),
        ("mse", True, [-0.349924, 0.196968, -0.30905]),
        ("emd", True, [-0.350767, 0.192069, -0.301937]),
    ],
)
def test_a_saved_program_is_quantised(tmp_path, algo, onnx_format, expected):
    paddle.jit.save(net(), tmp_path / "float/model", SPEC)
    options = {"algo": algo, "hist_percent": 0.99, "onnx_format": onnx_format}
    ptq = PostTrainingQuantization(None, tmp_path / "float", paddle.static.Scope(), data_loader=list(X), **options)
    assert isinstance(ptq.quantize(), paddle.static.Program)
    ptq.save_quantized_model(tmp_path / "int8")
    near(served(tmp_path / "int8"), expected)


def test_every_leaf_is_observed_and_quanters_follow_the_samples(tmp_path):
    model = converted(Q.quanters.FakeQuanterWithAbsMaxObserver())
    assert [type(each).__name__ for each in model] == ["QuantedConv2D", *["ObserveWrapper"] * 3, "QuantedLinear"]
    paddle.jit.save(model, tmp_path / "model", SPEC)
    near(served(tmp_path), [-0.348327, 0.191015, -0.293181])


def test_own_observers_and_layers_are_converted_once():
    class Fixed(importlib.import_module("paddlejax.quantization.base_observer").BaseObserver):
        def __init__(self, layer, scale):
            super().__init__()
            self.scales = lambda: scale

    class Factory(Q.factory.ObserverFactory):
        def _get_class(self):
            return Fixed

    class Mine(nn.quant.format.ConvertibleQuantedLayer):
        def __init__(self, layer, config):
            super().__init__()
            self.gain, self.rounding = layer._weight, config.weight._instance(layer)
            self.weights_to_quanters, self.activation_quanters = lambda: [("gain", "rounding")], list

    config = Q.QuantConfig(None, Factory(scale=1.0))
    config.add_qat_layer_mapping(nn.PReLU, Mine)
    qat = Q.QAT(config)
    model = qat.convert(qat.convert(qat.quantize(nn.Sequential(nn.PReLU())), inplace=True), inplace=True)
    assert model[0].gain.tolist() == [32]


def test_a_forward_set_on_the_instance_does_not_skip_the_rounding():
    layer = nn.Linear(2, 1, nn.initializer.Assign([[1.0], [0.3]]))
    layer.forward = layer.forward
    assert nn.quant.quant_layers.QuantizedLinear(layer, weight_bits=2)(paddle.ones([1, 2])).item() == 1


def test_what_cannot_be_done_is_refused(tmp_path):
    with pytest.raises(NotImplementedError, match="a Program cannot be edited"):
        paddle.static.quantization.QuantizationFreezePass(None, None)
    with pytest.raises(NotImplementedError, match="bias_correction"):
        PostTrainingQuantization(None, tmp_path, data_loader=[], bias_correction=True)
    with pytest.raises(AssertionError, match="quantizable_layer_type"):
        Q.ImperativeQuantAware(["ReLU"])


def test_a_legacy_op_writes_the_outputs_that_it_is_given():
    out, scale = paddle.base.framework._create_tensor(dtype="float32"), paddle.zeros([2])
    x = paddle.to_tensor([[1.0, 0.3], [-4, 3]], stop_gradient=False)
    y, _ = paddle._legacy_C_ops.fake_channel_wise_quantize_dequantize_abs_max(x, out, scale, "bit_length", 2)
    assert (y.tolist(), scale.tolist()) == ([[1, 0], [-4, 4]], [1, 4])
    assert paddle.grad(y.sum(), x)[0].tolist() == [[1, 1], [1, 1]]


def test_the_batch_norm_op_gives_and_updates_statistics():
    x, mean, variance = paddle.to_tensor([[1.0], [5.0]]), paddle.zeros([1]), paddle.ones([1])
    results = paddle._C_ops.batch_norm(x, mean, variance, None, None, False, 0.5, 0.0, "NCHW", False, False)
    assert [each.item() for each in (mean, variance, *results[3:5])] == [1.5, 2.5, 3, 0.5]


def test_a_layer_is_shown_as_paddle_2s_ops_and_left_unchanged():
    model = nn.Sequential(nn.Conv2D(2, 2, 3, groups=2), nn.BatchNorm2D(2), nn.Flatten(), nn.Linear(18, 3))
    with paddle.static.program_guard(program := paddle.static.Program()):
        paddle.enable_static()
        try:
            with paddle.base.dygraph.base._to_static_mode_guard_(is_to_static=True):
                model(paddle.to_tensor(X[0]))
        finally:
            paddle.disable_static()
    (block,) = program.blocks
    kinds = "depthwise_conv2d reshape2 elementwise_add batch_norm flatten_contiguous_range matmul_v2 elementwise_add"
    assert [op.type for op in block.ops] == kinds.split()
    assert block.ops[3].input("Mean") == [model[1]._mean.name]
    assert block.var(block.ops[1].output("XShape")[0]).shape == (0, 2)
    assert block.var(block.ops[2].input("Y")[0]).shape == (1, 2, 1, 1)
    assert block.ops[4].attr("stop_axis") == 3
    assert model[1]._mean.tolist() == [0, 0]
