import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import paddlejax as paddle
from paddlejax import interop, nn

R = {"rngs": nnx.Rngs(0)}


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def shuffled(layer):
    rng = np.random.default_rng(0)
    for name, tensor in layer.state_dict().items():
        tensor.set_value(rng.uniform(0.1 if "_variance" in name else -1, 1, tensor.shape).astype("float32"))
    return layer.eval()


class RMSNorm(nn.Layer):
    def __init__(self):
        super().__init__()
        self.weight = self.create_parameter([4])

    def forward(self, x):
        return x * paddle.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6) * self.weight


def transposed(flag):
    return nnx.ConvTranspose(4, 3, (3, 3), 2, padding="VALID", transpose_kernel=flag, **R)


IMAGE, TEXT = normal(2, 4, 5, 5), normal(2, 3, 4)
ROWS = {
    "linear": lambda: (nn.Linear(4, 4), nnx.Linear(4, 4, **R), TEXT),
    "conv1d": lambda: (nn.Conv1D(4, 4, 3, padding=1), nnx.Conv(4, 4, 3, **R), normal(2, 4, 5)),
    "groups": lambda: (
        nn.Conv2D(4, 6, 3, padding=1, groups=2),
        nnx.Conv(4, 6, (3, 3), feature_group_count=2, **R),
        IMAGE,
    ),
    "conv3d": lambda: (nn.Conv3D(2, 2, 3, padding=1), nnx.Conv(2, 2, (3, 3, 3), **R), normal(1, 2, 3, 3, 3)),
    "transpose": lambda: (nn.Conv2DTranspose(4, 3, 3, 2), transposed(False), IMAGE),
    "transpose_kernel": lambda: (nn.Conv2DTranspose(4, 3, 3, 2), transposed(True), IMAGE),
    "embedding": lambda: (nn.Embedding(5, 4), nnx.Embed(5, 4, **R), np.array([4, 0, 2])),
    "batch": lambda: (nn.BatchNorm2D(4), nnx.BatchNorm(4, use_running_average=True, **R), IMAGE),
    "layer": lambda: (nn.LayerNorm(4), nnx.LayerNorm(4, epsilon=1e-5, **R), TEXT),
    "group": lambda: (nn.GroupNorm(2, 4), nnx.GroupNorm(4, 2, epsilon=1e-5, **R), IMAGE),
    "instance": lambda: (nn.InstanceNorm2D(4), nnx.InstanceNorm(4, epsilon=1e-5, **R), IMAGE),
    "rms": lambda: (RMSNorm(), nnx.RMSNorm(4, **R), TEXT),
    "prelu": lambda: (nn.PReLU(), nnx.PReLU(), TEXT),
    "prelu_channels": lambda: (nn.PReLU(4), nnx.PReLU(np.zeros(4)), IMAGE),
    "attention": lambda: (nn.MultiHeadAttention(4, 2), nnx.MultiHeadAttention(2, 4, decode=False, **R), TEXT),
}


@pytest.mark.parametrize("row", ROWS)
def test_the_counterpart_gives_the_same_output(row):
    layer, module, x = ROWS[row]()
    interop.copy_weights(shuffled(layer), module)
    got = module(x) if x is TEXT or x.ndim == 1 else np.moveaxis(module(np.moveaxis(x, 1, -1)), -1, 1)
    np.testing.assert_allclose(got, layer(paddle.to_tensor(x)).numpy(), atol=2e-5)


@pytest.mark.parametrize(
    "ours, theirs",
    [
        (nn.SimpleRNNCell, nnx.SimpleCell),
        (nn.GRUCell, nnx.GRUCell),
        (nn.LSTMCell, nnx.LSTMCell),
        (nn.LSTMCell, nnx.OptimizedLSTMCell),
    ],
)
def test_cells_give_the_same_step(ours, theirs):
    cell, port, (x, h, c) = shuffled(ours(4, 4)), theirs(4, 4, **R), normal(3, 2, 4)
    if ours is nn.GRUCell:
        with pytest.raises(ValueError, match=r"last third of bias_hh.*replace its dense_h"):
            interop.copy_weights(cell, port)
        cell.bias_hh.set_value(cell.bias_hh.numpy() * (np.arange(12) < 8))
    interop.copy_weights(cell, port)
    state, carry = ((h, c), (c, h)) if ours is nn.LSTMCell else (h, h)
    np.testing.assert_allclose(port(carry, x)[1], cell(*interop.from_jax((x, state)))[0].numpy(), atol=1e-5)


def test_a_whole_lstm_pairs_through_names():
    layer, port = nn.LSTM(4, 4), nnx.RNN(nnx.OptimizedLSTMCell(4, 4, **R))
    interop.copy_weights(layer, port, {"0": ""})
    assert interop.compare(layer, port, TEXT).first is None


def biased(kind, size):
    """A cell with both of Paddle's biases."""
    cell = kind(size, 4, **R)
    cell.dense_i, cell.dense_h = (nnx.Linear(n, cell.dense_h.out_features, **R) for n in (size, 4))
    return cell


class Encoder(nn.Layer):
    def __init__(self, kind, **options):
        super().__init__()
        self.rnn = kind(8, 4, 2, **options)

    def forward(self, x):
        return self.rnn(x)[0]


class Listed(nnx.Module):
    def __init__(self, cell):
        self.stack = nnx.List(
            [nnx.Bidirectional(nnx.RNN(cell(8)), nnx.RNN(cell(8)), return_carry=True) for _ in range(2)]
        )

    def __call__(self, x):
        for rnn in self.stack:
            _, x = rnn(x)
        return x


class ByDirection(nnx.Module):
    def __init__(self, cell):
        self.lefts = nnx.List([nnx.RNN(cell(8), reverse=True, keep_order=True) for _ in range(2)])
        self.rights = nnx.List([nnx.RNN(cell(8)) for _ in range(2)])

    def __call__(self, x):
        for right, left in zip(self.rights, self.lefts):
            x = jnp.concatenate([right(x), left(x)], -1)
        return x


class Named(nnx.Module):
    def __init__(self, cell):
        self.lower, self.higher = nnx.RNN(cell(8)), nnx.RNN(cell(4))

    def __call__(self, x):
        return self.higher(self.lower(x))


@pytest.mark.parametrize(
    "kind, port, cell, paths",
    [
        (nn.GRU, Listed, lambda size: biased(nnx.GRUCell, size), ["rnn", ""]),
        (nn.SimpleRNN, ByDirection, lambda size: nnx.SimpleCell(size, 4, **R), [""]),
        (nn.LSTM, Named, lambda size: nnx.LSTMCell(size, 4, **R), ["rnn", ""]),
    ],
)
def test_stacked_and_bidirectional_layers_pair_without_names(kind, port, cell, paths):
    layer, port = Encoder(kind, direction="forward" if port is Named else "bidirect"), port(cell)
    interop.copy_weights(layer, port)
    report = interop.compare(layer, port, normal(2, 3, 8), gradients=kind is nn.LSTM)
    assert report.first is None and [row.path for row in report.rows if not row.is_gradient] == paths
    assert set(report.unpaired) <= {"rnn"}


def test_a_cell_with_both_biases_keeps_them_apart():
    layer, port = nn.LSTM(4, 4), nnx.RNN(biased(nnx.OptimizedLSTMCell, 4))
    interop.copy_weights(layer, port)
    np.testing.assert_array_equal(port.cell.dense_i.bias[...], layer.bias_ih_l0.numpy())
    np.testing.assert_array_equal(port.cell.dense_h.bias[...], layer.bias_hh_l0.numpy())


def test_two_recurrent_layers_of_one_kind_need_their_names():
    layer = nn.Sequential(("a", nn.LSTM(4, 4)), ("b", nn.LSTM(4, 4)))
    port = nnx.Dict({name: nnx.RNN(nnx.OptimizedLSTMCell(4, 4, **R)) for name in "yx"})
    with pytest.raises(ValueError, match="has no place"):
        interop.copy_weights(layer, port)
    interop.copy_weights(layer, port, {"a": "x"})
    np.testing.assert_array_equal(port["y"].cell.dense_h.kernel[...], layer.b.weight_hh_l0.numpy().T)


def test_names_and_bare_parameters():
    layer, port = nn.Sequential(("fc", nn.Linear(4, 4))), nnx.Sequential(nnx.relu, nnx.Linear(4, 4, **R))
    layer.token, port.cls = layer.create_parameter([3]), nnx.Param(np.zeros(3, "float32"))
    interop.copy_weights(layer, port, {"fc": "layers.1", "token": "cls"})
    np.testing.assert_array_equal(port.layers[1].kernel[...], layer.fc.weight.numpy())
    np.testing.assert_array_equal(port.cls[...], layer.token.numpy())
    with pytest.raises(ValueError, match="'typo'"):
        interop.copy_weights(layer, port, {"typo": "cls"})


def test_every_problem_is_named_and_nothing_is_written():
    layer = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 3), nn.Linear(4, 4, bias_attr=False), nn.PReLU(), nn.PReLU())
    port = nnx.Sequential(*(nnx.Linear(4, 4, **R) for _ in range(4)))
    before = np.array(port.layers[0].kernel[...])
    with pytest.raises(ValueError) as caught:
        interop.copy_weights(layer, port)
    for text in "1.kernel has shape (4, 4)", "layers.2.bias gets nothing", "3: a PReLU does not", "4._weight has no":
        assert text in str(caught.value)
    np.testing.assert_array_equal(port.layers[0].kernel[...], before)
