"""Fluid's old names, defaults and files, against values worked out with NumPy."""

import inspect
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import paddlejax as paddle
from paddlejax import fluid, reader
from paddlejax.fluid import dygraph, layers

X = np.array([[0.2, 0.8], [0.6, 0.4]], "float32")
LABEL = np.array([[1], [0]])


@pytest.fixture(autouse=True)
def fresh_programs():
    with (
        fluid.program_guard(fluid.Program(), fluid.Program()),
        fluid.scope_guard(fluid.Scope()),
        fluid.unique_name.guard(),
    ):
        yield
    paddle.disable_static()


def started():
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    return executor


def regression():
    x, y = layers.data("x", [2]), layers.data("y", [1])
    prediction = layers.fc(x, 1, param_attr=fluid.initializer.Constant(0.0))
    return x, y, prediction, layers.mean(layers.square_error_cost(prediction, y))


def test_every_row_fits_its_function():
    for name, (function, _) in layers._RENAMED.items():
        new = set(getattr(layers, name)._old.names.values()) - {"_", "!", "act_", "seed_"}
        assert inspect.signature(function).bind(**dict.fromkeys(new)), name


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("reduce_sum(x)", [2.0]),
        ("elementwise_sub(x, reduce_max(x, dim=1), axis=0, act='abs')", [[0.6, 0], [0, 0.2]]),
        ("cross_entropy(x, label)", -np.log([[0.8], [0.6]])),
        ("cross_entropy(x, label, ignore_index=0)", -np.log([[0.8], [1]])),
        ("sigmoid_cross_entropy_with_logits(x, ones_like(x))", np.log1p(np.exp(-X))),
        ("smooth_l1(x, zeros_like(x), sigma=2.0)", [[0.755], [0.75]]),
        ("dropout(x, 0.25, is_test=True)", X * 0.75),
        ("leaky_relu(-x)", X * -0.02),
        ("one_hot(label, 2)", [[0.0, 1], [1, 0]]),
        ("flatten(x, 0)", X.reshape(1, 4)),
        ("mul(x, x)", X @ X),
        ("expand(x, [1, 2])", np.tile(X, 2)),
        ("fill_constant_batch_size_like(x, [-1, 1], 'float32', 3)", [[3.0], [3]]),
        ("resize_nearest(reshape(x, [1, 1, 2, 2]), [2, 3])[0, 0]", X[:, [0, 1, 1]]),
        ("pad2d(reshape(x, [1, 1, 2, 2]), [1, 0, 0, 0])[0, 0]", np.pad(X, [(1, 0), (0, 0)])),
    ],
)
def test_old_meanings(source, expected):
    names = {"x": layers.data("x", [2]), "label": layers.data("label", [1], dtype="int64")}
    (result,) = started().run(feed={"x": X, "label": LABEL}, fetch_list=[eval(source, dict(vars(layers)), names)])
    assert result.shape == np.shape(expected)
    assert_allclose(result, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("exponential_decay(1.0, 2, 0.5, staircase=True)", [1, 1, 0.5, 0.5]),
        ("natural_exp_decay(1.0, 1, 1.0)", np.exp(-np.arange(4))),
        ("inverse_time_decay(1.0, 1, 1.0)", [1, 1 / 2, 1 / 3, 1 / 4]),
        ("polynomial_decay(1.0, 2, 0.0, cycle=True)", [1, 0.5, 0, 0.25]),
        ("cosine_decay(1.0, 2, 2)", [1, 1, 0.5, 0.5]),
        ("noam_decay(1, 4)", [0.125, 0.25, 0.375, 0.5]),
        ("linear_lr_warmup(piecewise_decay([3], [1.0, 0.1]), 2, 0.0, 1.0)", [0, 0.5, 1, 0.1]),
    ],
)
def test_decay_counts_training_steps(source, expected):
    rate = eval(source, dict(vars(layers)))
    executor, test, rates = started(), fluid.default_main_program().clone(for_test=True), []
    for _ in expected:
        rates += executor.run(fetch_list=[rate])[0].tolist()
        executor.run(test, fetch_list=[rate])
    assert_allclose(rates, expected, atol=1e-6)
    with dygraph.guard():
        decay = eval(source, dict(vars(layers)))
        assert_allclose([decay.at(decay.step_num + n) for n in range(4)], expected, atol=1e-6)


@pytest.mark.parametrize("filename", [None, "all"])
def test_persistables_resume_training(tmp_path, filename):
    x, y, prediction, loss = regression()
    fluid.optimizer.Adam(layers.exponential_decay(0.1, 1, 0.5)).minimize(loss)
    executor, feed = started(), fluid.DataFeeder([x, y], fluid.CPUPlace()).feed(zip(X, [1, 2]))
    executor.run(feed=feed)
    fluid.io.save_persistables(executor, tmp_path / "state", filename=filename)
    first = [executor.run(feed=feed, fetch_list=[loss]) for _ in range(2)]
    fluid.io.load_persistables(executor, tmp_path / "state", filename=filename)
    assert_allclose([executor.run(feed=feed, fetch_list=[loss]) for _ in range(2)], first)

    fluid.io.save_inference_model(tmp_path / "model", ["x"], [prediction], executor, params_filename=filename)
    program, names, outputs = fluid.io.load_inference_model(tmp_path / "model", executor, params_filename=filename)
    assert_allclose(executor.run(program, {names[0]: X}, outputs), executor.run(None, feed, [prediction]), 1e-6)


def test_a_started_loader_feeds_a_clipped_update():
    x, y, _, loss = regression()
    loader = fluid.io.DataLoader.from_generator([x, y], capacity=2, iterable=False)
    loader.set_sample_generator(lambda: zip(X, [1, 2]), 2)
    fluid.clip.set_gradient_clip(fluid.clip.GradientClipByValue(0.01))
    fluid.optimizer.SGD(1).minimize(loss, parameter_list=["fc_0.b_0"])
    executor = started()
    loader.start()
    assert_allclose(executor.run(fetch_list=[loss, "fc_0.b_0"]), [[2.5], [0.01]])
    with pytest.raises(fluid.core.EOFException):
        executor.run()


def test_words_and_image_groups():
    words, image = layers.data("words", [1], dtype="int64"), layers.data("image", [1, 4, 4])
    assert layers.embedding(words, [5, 3], is_sparse=True).shape == [-1, 3]
    assert fluid.embedding(words, [5, 3]).shape == [-1, 1, 3]
    group = fluid.nets.img_conv_group(
        image, [2, 3], 2, conv_act="relu", conv_with_batchnorm=True, conv_batchnorm_drop_rate=[0.3, 0], pool_stride=2
    )
    assert group.shape == [-1, 3, 2, 2]


def test_dygraph_layers_and_checkpoints(tmp_path):
    with dygraph.guard():
        x = dygraph.to_variable(X)
        linear = dygraph.Linear(2, 1, fluid.initializer.Constant(1.0), act="tanh")
        assert_allclose(linear(x).numpy(), np.tanh([[1], [1]]), 1e-6)
        optimizer = fluid.optimizer.Adam(dygraph.PiecewiseDecay([1], [0.5, 0.1], 0), parameter_list=linear.parameters())
        (loss := layers.mean(linear(x))).backward()
        optimizer.minimize(loss)
        assert optimizer.current_step_lr() == 0.1
        for each in (linear, optimizer):
            fluid.save_dygraph(each.state_dict(), tmp_path / "net")
        weights, state = fluid.load_dygraph(tmp_path / "net")
        optimizer.set_dict(state)
        assert_allclose(weights["bias"], [-0.5], 1e-4)

        assert dygraph.Embedding([5, 3])(dygraph.to_variable(LABEL)).shape == [2, 1, 3]
        assert len(dygraph.LayerNorm(2, shift=False).parameters()) == 1
        others = dygraph.Conv2DTranspose(1, 2, 2, stride=2), dygraph.GroupNorm(2, 1), dygraph.InstanceNorm(2)
        net = dygraph.Sequential(*others, dygraph.Dropout(), dygraph.Pool2D(2, "avg", 2))
        assert net(x.reshape([1, 1, 2, 2])).shape == [1, 2, 2, 2]
        assert isinstance(net, dygraph.Layer)
        dygraph.Layer().eval()
        assert_allclose(layers.dropout(x, 0.5).numpy(), X / 2)


def test_what_is_left_out_says_so():
    with pytest.raises(AttributeError, match=r"use paddle\.nn\.LSTM"):
        _ = layers.dynamic_lstm
    with pytest.raises(AttributeError, match=r"use paddle\.tril"):
        _ = layers.tril
    with pytest.raises(NotImplementedError, match="beta"):
        layers.swish(layers.data("x", [2]), beta=2.0)


def test_importing_old_paths_keeps_dynamic_mode():
    code = """import sys, paddlejax; assert "paddlejax.fluid" not in sys.modules; paddlejax.install_as_paddle()
from paddle.fluid.dygraph.nn import Conv2D
from paddle.fluid.param_attr import ParamAttr
from paddle.fluid.layer_helper import LayerHelper
from paddle.fluid.layers.learning_rate_scheduler import noam_decay
assert paddlejax.in_dynamic_mode()"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_readers():
    def five():
        return range(5)

    assert list(paddle.batch(five, 2)()) == [[0, 1], [2, 3], [4]]
    assert list(paddle.batch(five, 2, drop_last=True)()) == [[0, 1], [2, 3]]
    assert sorted(reader.shuffle(five, 3)()) == list(reader.buffered(reader.cache(five), 2)()) == [0, 1, 2, 3, 4]
    assert list(reader.firstn(reader.chain(five, five), 6)()) == [0, 1, 2, 3, 4, 0]
    assert list(reader.xmap_readers(str, five, 2, 2)()) == list(reader.map_readers(str, five)()) == list("01234")
    assert next(reader.compose(reader.compose(five, five), five)()) == (0, 0, 0)
    with pytest.raises(reader.ComposeNotAligned):
        list(reader.compose(five, reader.firstn(five, 2))())


def test_an_ops_own_seed_fixes_its_draws():
    def draws(seed):
        weights = [
            paddle.create_parameter([9], "float32", default_initializer=kind(seed=seed))
            for kind in (fluid.initializer.Normal, fluid.initializer.Xavier)
        ]
        ones = paddle.ones([40])
        others = layers.gaussian_random([9], seed=seed), layers.dropout(ones, 0.5, seed=seed)
        return [each.tolist() for each in (*weights, *others, dygraph.Dropout(seed=seed)(ones))]

    paddle.disable_static()
    assert draws(7) == draws(7)
    assert all(first != second for seed in (0, 8) for first, second in zip(draws(7), draws(seed)))
