import copy

import jax
import numpy as np
import pytest
from flax import nnx

import paddlejax as paddle
from paddlejax import interop, nn

X = np.random.default_rng(0).normal(size=(2, 4, 4, 4)).astype("float32")


@pytest.fixture
def layer():
    paddle.seed(0)
    return nn.Sequential(nn.Conv2D(4, 4, 3, padding=1), nn.BatchNorm2D(4), nn.ReLU(), nn.Conv2D(4, 2, 1))


@pytest.mark.parametrize("epsilon, first", [(1e-5, None), (1e-2, "1")])
def test_a_channels_last_port_parts_at_its_fault(layer, epsilon, first):
    rngs = nnx.Rngs(0)
    norm = nnx.BatchNorm(4, epsilon=epsilon, rngs=rngs)
    port = nnx.Sequential(nnx.Conv(4, 4, (3, 3), rngs=rngs), norm, nnx.relu, nnx.Conv(4, 2, (1, 1), rngs=rngs))
    interop.copy_weights(layer, port)
    report = interop.compare(layer, port, X, channels_last=True)
    assert (report.first and report.first.path) == first
    assert [row.path for row in report.rows] == ["0", "1", "3", ""] and report.unpaired == ["2"]
    assert ("differs <- first" in str(report)) == bool(first)
    assert layer[1].training and not layer[1]._forward_post_hooks and not layer[1]._mean.numpy().any()
    assert type(norm) is nnx.BatchNorm and not norm.use_running_average


def test_two_layers_part_at_a_nan(layer):
    other = copy.deepcopy(layer)
    assert interop.compare(layer, other, X).first is None
    other[3].bias.set_value(np.array([0, np.nan], "float32"))
    first = interop.compare(layer, other, X).first
    assert (first.path, first.error) == ("3", np.inf)


def test_recorded_activations_keep_repeated_calls_apart(tmp_path):
    class Twice(nn.Layer):
        def __init__(self):
            super().__init__()
            self.act = nn.Tanh()

        def forward(self, x):
            return self.act(self.act(x))

    np.savez(file := tmp_path / "saved.npz", **{"0:act": np.tanh(X), "1:act": np.tanh(X), "2:": X[0]})
    assert [row.agrees for row in interop.compare(Twice(), file, X).rows] == [True, False, False]
    np.savez(file, unrelated=X)
    with pytest.raises(ValueError, match="could be paired"):
        interop.compare(Twice(), file, X)
    file.write_text("text")
    with pytest.raises(ValueError, match=r"saved\.npz is not an \.npz"):
        interop.compare(Twice(), file, X)
    with pytest.raises(ValueError, match="no gradients"):
        interop.compare(Twice(), file, X, gradients=True)


@pytest.mark.parametrize("act, first", [(nnx.relu, None), (lambda x: jax.lax.stop_gradient(nnx.relu(x)), "1.bias")])
def test_gradients_part_nearest_the_loss(layer, act, first):
    rngs = nnx.Rngs(0)
    convs = nnx.Conv(4, 4, (3, 3), rngs=rngs), nnx.Conv(4, 2, (1, 1), rngs=rngs)
    port = nnx.Sequential(convs[0], nnx.BatchNorm(4, rngs=rngs), act, convs[1])
    interop.copy_weights(layer, port)
    layer[0].bias.stop_gradient = True
    report = interop.compare(layer, port, X, channels_last=True, gradients=True)
    paths = [row.path for row in report.rows if row.is_gradient]
    assert paths == ["3.bias", "3.weight", "1.bias", "1.weight", "0.weight", "input 0"]
    assert (report.first and report.first.path) == first
    assert ("The first difference is at gradient of 1.bias" in str(report)) == bool(first)
    assert layer[0].weight.grad is None and layer.training
    np.testing.assert_array_equal(port.layers[1].scale[...], 1)


def test_gradients_of_another_layer_and_of_a_wrapped_one(layer):
    other = copy.deepcopy(layer)
    other[3].bias.stop_gradient = True
    for each in other, interop.to_nnx(other):
        report = interop.compare(layer, each, X, gradients=True)
        assert report.first is None and "3.bias" in report.unpaired and report.rows[-1].path == "input 0"
