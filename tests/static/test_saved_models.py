"""What static mode and `jit.save` write is read back by every way of loading."""

import numpy as np
import pytest

import paddlejax as paddle
from paddlejax import jit, nn, static

X = np.random.RandomState(0).randn(5, 4).astype("float32")
FORMATS = pytest.mark.parametrize("format", ["json", "pdmodel"])


class Gated(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1D(6), nn.Dropout(0.5))
        self.frozen = nn.Linear(6, 6, paddle.ParamAttr(trainable=False), False)

    def forward(self, x):
        y = self.body(x)
        if x.mean() > 0:
            y = self.frozen(y)
        return {"z": y.reshape([x.shape[0], 2, -1]), "a": y.sum()}


@FORMATS
def test_a_program_is_saved_in_test_mode_and_can_be_fine_tuned(run, tmp_path, format):
    x = static.data("x", [None, 4])
    y = Gated().body(x)
    test = static.default_main_program().clone(for_test=True)
    paddle.optimizer.SGD(0.1).minimize((y - static.data("label", [None, 6])).square().mean())
    run(x=X, label=np.ones((5, 6), "float32"))
    (expected,) = run(y, program=test, x=X)
    static.save_inference_model(tmp_path / "m", [x], [y], static.Executor(), format=format)
    assert (tmp_path / f"m.{format}").is_file()

    with static.scope_guard(static.Scope()):
        program, names, (output,) = static.load_inference_model(tmp_path / "m", static.Executor())
        assert (names, output.shape) == (["x"], [-1, 6])
        np.testing.assert_allclose(run(output, program=program, x=X[:2])[0], expected[:2], atol=1e-5)
        with static.program_guard(program):
            loss = output.square().mean()
            paddle.optimizer.SGD(0.1).minimize(loss)
        losses = [run(loss, program=program, x=X)[0] for _ in range(3)]
    assert losses[0] == pytest.approx(np.square(expected).mean(), 1e-5)
    assert losses[2] < losses[1] < losses[0]


def test_a_program_goes_through_bytes(run):
    x = static.data("x", [None, 4])
    y, executor = nn.Linear(4, 2)(x), static.Executor()
    (expected,) = run(y, x=X)
    code, weights = static.serialize_program(x, y), static.serialize_persistables(x, y, executor)
    with static.scope_guard(static.Scope()):
        program = static.deserialize_persistables(static.deserialize_program(code), weights, executor)
        np.testing.assert_allclose(run("fetch_name_0", program=program, x=X)[0], expected, atol=1e-6)
    program, _, outputs = static.load_inference_model(None, executor, model_filename=code, params_filename=weights)
    np.testing.assert_allclose(run(*outputs, program=program, x=X)[0], expected, atol=1e-6)


def test_what_no_file_can_hold_is_refused_by_name(run, tmp_path):
    x, other = static.data("x", [2]), static.data("other", [2])
    x.stop_gradient = False
    with pytest.raises(ValueError, match=r"need \['other'\]"):
        static.save_inference_model(tmp_path / "m", x, x + other, None)
    with pytest.raises(NotImplementedError, match="gradient"):
        static.save_inference_model(tmp_path / "m", x, static.gradients(x * x, x), None)
    assert not list(tmp_path.iterdir())


@FORMATS
def test_a_layer_is_loaded_fine_tuned_and_saved_again(engine, tmp_path, format):
    net = Gated()
    jit.save(net, tmp_path / "m", [static.InputSpec([None, 4])], format=format)
    assert net.training
    loaded = jit.load(tmp_path / "m")
    for x in (paddle.to_tensor(X + 1), paddle.to_tensor(X[:2] - 2)):
        expected = net.eval()(x)
        for context in (paddle.enable_grad, paddle.no_grad):
            with context():
                total, parts = loaded(x)
            np.testing.assert_allclose(total, expected["a"].numpy(), atol=1e-4)
            np.testing.assert_allclose(parts, expected["z"].numpy(), atol=1e-5)
    assert sum(not each.stop_gradient for each in loaded.parameters()) == 4

    rule, before = paddle.optimizer.SGD(0.01, loaded.parameters()), float(loaded(x)[0])
    loaded(x)[0].backward()
    rule.step()
    jit.save(loaded, tmp_path / "again", format=format)
    with paddle.no_grad():
        assert float(jit.load(tmp_path / "again")(x)[0]) == pytest.approx(float(loaded(x)[0]), abs=1e-4)
        assert float(loaded(x)[0]) < before - 0.1


def test_training_a_loaded_pdmodel_uses_dropout_and_the_batchs_statistics(tmp_path):
    jit.save(Gated().body, tmp_path / "m", [static.InputSpec([None, 4])], format="pdmodel")
    loaded, x = jit.load(tmp_path / "m"), paddle.to_tensor(X)
    before = loaded(x).numpy()
    assert (loaded.train()(x).numpy() == 0).any()
    assert before.all()
    assert not np.allclose(loaded.eval()(x).numpy(), before)


def test_other_methods_are_saved_beside_forward(tmp_path):
    class Twofold(nn.Linear):
        @jit.to_static(input_spec=[static.InputSpec([None, 4])])
        def doubled(self, x):
            return self.forward(x) * 2

    jit.save(Twofold(4, 2), tmp_path / "m", [static.InputSpec([None, 4])])
    loaded = jit.load(tmp_path / "m")
    np.testing.assert_allclose(loaded.doubled(X), 2 * loaded(X).numpy(), 1e-6)
    assert len(loaded.parameters()) == 2
