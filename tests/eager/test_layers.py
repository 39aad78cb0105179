"""What the recorded cases cannot cover: randomness, and features that fail in Paddle."""

import inspect
import pickle
import weakref

import numpy as np
import pytest

import paddlejax as paddle
from paddlejax import nn
from paddlejax.nn import functional as F


def test_a_seed_decides_the_initial_weights():
    def weights(seed):
        paddle.seed(seed)
        return nn.Linear(3, 3).weight.numpy()

    assert (weights(1) == weights(1)).all()
    assert (weights(1) != weights(2)).all()


def test_dropout_keeps_the_mean_and_its_gradient_has_the_same_mask(engine):
    x = paddle.ones([100, 100])
    x.stop_gradient = False
    y = nn.Dropout(0.2)(x)
    y.sum().backward()
    assert set(np.unique(y.numpy())) == {0, 1.25}
    assert y.numpy().mean() == pytest.approx(1, abs=0.05)
    np.testing.assert_array_equal(x.grad.numpy(), y.numpy())


def test_dropout2d_drops_whole_channels(run):
    y = run(F.dropout2d, paddle.ones([8, 8, 2, 2])).numpy()
    assert (y == y[..., :1, :1]).all()
    assert 0 < (y == 0).mean() < 1


def test_alpha_dropout_keeps_the_mean_and_the_variance(run):
    y = run(lambda x: F.alpha_dropout(x, 0.3), paddle.randn([50_000])).numpy()
    assert (y.mean(), y.std()) == pytest.approx((0, 1), abs=0.05)


def test_a_stack_run_layer_by_layer_for_dropout_agrees_with_one_sweep(run):
    lstm, x = nn.LSTM(2, 3, 2, "bidirect", dropout=1e-9), paddle.randn([2, 4, 2])
    (y, (_, memory)), (want, (_, wanted_memory)) = run(lstm, x), lstm.eval()(x)
    np.testing.assert_allclose(y.numpy(), want.numpy(), atol=1e-6)
    np.testing.assert_allclose(memory.numpy(), wanted_memory.numpy(), atol=1e-6)


def test_a_projected_lstm_agrees_with_its_cell(run):
    lstm, x = nn.LSTM(2, 3, proj_size=1), paddle.randn([2, 2, 2])
    cell = lstm[0].cell
    want, _ = cell(x[:, 1], cell(x[:, 0])[1])
    np.testing.assert_allclose(run(lstm, x)[0][:, 1].numpy(), want.numpy(), atol=1e-6)


def test_rms_norm_divides_by_the_root_mean_square(run):
    y = run(lambda x, weight: F.rms_norm(x, [2], weight), [[1.0, 7.0]], [5.0, 10.0])
    np.testing.assert_allclose(y.numpy(), [[1, 14]], rtol=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Sequential(nn.Conv1D(2, 2, 2), nn.BatchNorm1D(2), nn.MaxPool1D(2, 1), nn.GELU()),
        lambda: nn.TransformerEncoderLayer(4, 2, 4, 0.0),
        lambda: lambda x, gru=nn.GRU(4, 2): gru(x)[0],  # noqa: B008
    ],
)
def test_second_derivatives_match_differences_of_the_first(make):
    paddle.seed(0)
    paddle.set_default_dtype("float64")
    try:
        layer, x, step = make(), paddle.randn([2, 2, 4]), paddle.randn([2, 2, 4])
    finally:
        paddle.set_default_dtype("float32")

    def slope(x):
        x.stop_gradient = False
        return (paddle.grad((layer(x) ** 3).sum(), x, create_graph=True)[0] * step).sum()

    difference = float(slope(x + 1e-6 * step) - slope(x - 1e-6 * step)) / 2e-6
    assert float((paddle.grad(slope(x), x)[0] * step).sum()) == pytest.approx(difference, rel=1e-4)


def test_astype_converts_parameters_but_not_integer_buffers():
    layer = nn.Linear(1, 1)
    layer.register_buffer("ids", paddle.to_tensor([1]))
    assert (layer.astype("float64").weight.dtype, layer.ids.dtype) == (paddle.float64, paddle.int64)


def test_a_model_survives_pickling():
    model, x = (
        nn.Sequential(nn.Linear(2, 2), nn.ELU(0.5), nn.TransformerEncoderLayer(2, 1, 2, 0.0)),
        paddle.randn([1, 2, 2]),
    )
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model))(x).numpy(), model(x).numpy(), atol=1e-5)


def test_a_dropped_model_is_freed_without_the_cycle_collector():
    weight = weakref.ref(nn.Sequential(nn.Linear(1, 1))[0].weight)
    assert weight() is None


def test_a_layer_derived_from_a_function_has_a_real_signature():
    assert list(inspect.signature(nn.LeakyReLU).parameters) == ["negative_slope", "name"]
    with pytest.raises(TypeError, match="slope"):
        nn.LeakyReLU(slope=1)
