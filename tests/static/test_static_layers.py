import zlib

import numpy as np
import pytest

import paddlejax as paddle
from paddlejax import static
from paddlejax.static import nn


def numbers(key, shape):
    return np.random.RandomState(zlib.crc32(key.encode())).rand(*shape).astype("float32")


def labels(x):
    return (x[:, :1] > 0.5).astype("int64")


def third_run(run, y, shape):
    """A checksum of `y` after three runs, with parameters that follow from their names."""
    run(program=static.Program())
    for parameter in static.default_main_program().all_parameters():
        parameter.set_value(numbers(parameter.name, parameter.shape))
    result = [run(y, x=numbers(key, shape))[0] for key in "abc"][-1]
    return (result * numbers("r", result.shape or [1])).sum()


# The names and the checksums are Paddle 2.6.2's.
LAYERS = [
    (lambda x: nn.fc([x, x], 3, activation="relu"), [2, 3, 4], "fc_0: b_0 w_0 w_1", 12.6587),
    (lambda x: nn.fc(x, 3, 2, name="a", bias_attr=False), [2, 3, 4], "a: w_0", 7.1683),
    (lambda x: nn.fc(x, 3, 1, static.WeightNormParamAttr(1)), [2, 4], "fc_0: b_0 w_0_g w_0_v", 1.1337),
    (
        lambda x: nn.conv2d(x, 4, 3, groups=4, use_cudnn=False, act="hard_sigmoid"),
        [2, 4, 5, 5],
        "depthwise_conv2d_0: b_0 w_0",
        34.889,
    ),
    (lambda x: nn.conv3d(x, 2, 2, padding="SAME", data_format="NDHWC"), [2, 3, 3, 3, 2], "conv3d_0: b_0 w_0", 159.4745),
    (
        lambda x: nn.conv2d_transpose(x, 2, 9, stride=2, padding=1),
        [2, 2, 4, 4],
        "conv2d_transpose_0: b_0 w_0",
        400.0994,
    ),
    (lambda x: nn.conv3d_transpose(x, 2, filter_size=2), [1, 2, 2, 2, 2], "conv3d_transpose_0: b_0 w_0", 40.0126),
    (lambda x: nn.batch_norm(x, data_layout="NHWC"), [2, 3, 3, 2], "batch_norm_0: b_0 w_0 w_1 w_2", 12.7258),
    (lambda x: nn.batch_norm(x, is_test=True), [4, 2], "batch_norm_0: b_0 w_0 w_1 w_2", 2.1524),
    (lambda x: nn.embedding(labels(x), [3, 2], padding_idx=1), [4, 2], "embedding_0: w_0", 2.1394),
    (lambda x: nn.layer_norm(x, shift=False), [2, 3, 4], "layer_norm_0: w_0", -0.1957),
    (lambda x: nn.group_norm(x, 2), [2, 4, 3, 3], ":", -0.2269),
    (lambda x: nn.instance_norm(x), [2, 4, 3, 3], ":", -0.4229),
    (lambda x: nn.prelu(x - 0.5, "channel"), [2, 4, 3, 3], "prelu_0: w_0", -0.7111),
    (lambda x: nn.prelu(x - 0.5, "element"), [2, 4, 3], "prelu_0: w_0", 0.1708),
    (lambda x: nn.bilinear_tensor_product(x, x, 3), [2, 4], "bilinear_tensor_product_0: b_0 w_0", 1.7195),
    (lambda x: nn.spectral_norm(x, 1, 2), [2, 4, 3], "spectral_norm_0: w_0 w_1", 1.8005),
    (lambda x: nn.row_conv(x, 2), [2, 4, 3], "row_conv_0: w_0", 4.4971),
    (lambda x: static.accuracy(x, labels(x), 2), [9, 4], ":", 0.0508),
    (lambda x: static.auc(x, labels(x))[0], [19, 2], ":", 0.07),
    (lambda x: static.auc(x, labels(x), slide_steps=2)[1], [19, 2], ":", 0.0709),
]


@pytest.mark.parametrize(("build", "shape", "names", "checksum"), LAYERS)
def test_a_layer_has_paddles_names_and_values(run, build, shape, names, checksum):
    y = build(static.data("x", shape if "spectral" in names else [None, *shape[1:]]))
    owner, parts = names.split(":")
    found = sorted(each.name for each in static.default_main_program().all_parameters())
    assert found == [f"{owner}.{part}" for part in parts.split()]
    assert third_run(run, y, shape) == pytest.approx(checksum, rel=1e-5, abs=2e-4)


@pytest.mark.parametrize(("sampler", "paddles"), [("uniform", [12.59, 11.49]), ("log_uniform", [11.84, 10.64])])
def test_nce_with_many_samples_nears_paddles_loss(run, sampler, paddles):
    paddle.seed(0)
    weight = paddle.nn.initializer.Assign(np.arange(10, dtype="float32").reshape(5, 2) / 9)
    x, label = static.data("x", [None, 2]), static.data("label", [None, 1], "int64")
    loss = nn.nce(x, label, 5, param_attr=weight, num_neg_samples=20000, sampler=sampler) * 20001
    np.testing.assert_allclose(run(loss, x=[[1, 2], [-1, 0]], label=[[1], [4]])[0].ravel(), paddles, atol=0.1)


def test_a_parameter_cannot_follow_an_unknown_size(run):
    with pytest.raises(ValueError, match="declare the input's sizes"):
        nn.fc(static.data("x", [None, None]), 2)


def test_a_normalised_weight_starts_as_its_direction(run):
    layer = paddle.nn.Linear(3, 2, static.WeightNormParamAttr(0, "w"))
    np.testing.assert_allclose(*run(layer.weight, "w_v"), rtol=1e-5)


def test_averages_replace_the_parameters_for_a_while(run):
    y = nn.fc(nn.batch_norm(static.data("x", [4, 3])), 2)
    paddle.optimizer.SGD(0.1).minimize(y.mean())
    average = static.ExponentialMovingAverage(0.5)
    average.update()
    third_run(run, y, [4, 3])
    weight = static.default_main_program().global_block().var("fc_0.w_0")
    trained = np.array(weight.get_value())
    with average.apply(static.Executor()):
        assert np.array(weight.get_value()).sum() == pytest.approx(3.3666, abs=1e-4)
    np.testing.assert_array_equal(weight.get_value(), trained)


def test_a_loader_gives_feeds(run):
    x, y = static.data("x", [None, 2]), static.data("y", [None, 1])
    samples, total = [(np.full(2, n, "float32"), np.ones(1, "float32")) for n in range(4)], (x + y).sum()
    loader = paddle.io.DataLoader(samples, [x, y], return_list=False, batch_size=2)
    assert [static.Executor().run(feed=batch, fetch_list=[total])[0] for batch in loader] == [6, 14]
    with pytest.raises(ValueError, match="2 fields"):
        next(iter(paddle.io.DataLoader(samples, [x], return_list=False)))


def test_load_gives_an_inference_models_state(tmp_path):
    layer = paddle.nn.Linear(2, 3)
    paddle.jit.save(layer, str(tmp_path / "m"), [static.InputSpec([None, 2])], format="pdmodel")
    names = {"model_filename": "m.pdmodel", "params_filename": "m.pdiparams"}
    for state in (paddle.load(tmp_path / "m"), paddle.load(tmp_path), paddle.load(tmp_path, **names)):
        assert state.keys() == {"weight", "bias"}
        np.testing.assert_array_equal(state["weight"], layer.weight.numpy())
    with pytest.raises(ValueError, match="does not exist"):
        paddle.load(tmp_path / "other")
