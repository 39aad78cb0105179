"""A training step in a bucket gives what it gives at its exact sizes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from nets import randn

import paddlejax as paddle
from paddlejax import nn
from paddlejax._core.lru import Lru
from paddlejax._eager import recording, running, varying
from paddlejax._engine.symbolic import Pattern, SymbolicTrace
from paddlejax._engine.xla import buckets, masks
from paddlejax.ops import attention

F = nn.functional


@pytest.fixture(autouse=True)
def poisoned_padding(monkeypatch):
    recording.flush()
    monkeypatch.setattr(buckets, "PADDING", np.nan)
    for module, cache in (running, "_by_recording"), (running, "_by_graph"), (varying, "_seen"):
        monkeypatch.setattr(module, cache, Lru(64))


def tokens(batch, length):
    return paddle.to_tensor(np.random.default_rng(length).integers(20, size=(batch, length)))


class Text(nn.Layer):
    def __init__(self, encoder, width=8):
        super().__init__()
        self.embed, self.encoder, self.head = nn.Embedding(20, 8), encoder, nn.Linear(width, 20)

    def forward(self, batch, length):
        states = self.encoder(self.embed(ids := tokens(batch, length)))
        states = states[0] if isinstance(states, tuple) else states
        return F.cross_entropy(self.head(states.mean(1) + states[:, -1]), ids.max(1))


class LanguageModel(nn.Layer):
    """Written as people do, with sizes read from shapes."""

    def __init__(self):
        super().__init__()
        self.embed, self.places = nn.Embedding(20, 8), self.create_parameter([1, 14, 8])
        self.qkv, self.head = nn.Linear(8, 24), nn.Linear(8, 20)

    def forward(self, batch, length):
        x = self.embed(ids := tokens(batch, length)) + self.places[:, :length]
        q, k, v = self.qkv(x).reshape([batch, length, 3, 2, 4]).transpose([2, 0, 3, 1, 4]).unbind(0)
        future = paddle.full([length, length], -1e4).triu(1)
        weights = F.dropout(F.softmax(q @ k.mT + future), 0.2)
        logits = self.head((weights @ v).transpose([0, 2, 1, 3]).reshape([batch, length, 8]))
        return F.cross_entropy(logits[:, :-1].reshape([batch * (length - 1), 20]), ids[:, 1:].reshape([-1]))


class Images(nn.Sequential):
    def __init__(self):
        stem = nn.Conv2D(3, 6, 3, 2, 1), nn.BatchNorm2D(6), nn.ReLU(), nn.MaxPool2D(3, 2, 1)
        body = nn.Conv2D(6, 6, 3, 1, 1, groups=6), nn.Conv2D(6, 4, 3, 1, 1), nn.Dropout2D(0.3), nn.AvgPool2D(2)
        super().__init__(*stem, *body, nn.AdaptiveAvgPool2D(1), nn.Flatten())

    def forward(self, batch, length):
        return super().forward(paddle.to_tensor(randn(batch, 3, 12, 2 * length - 1))).square().mean()


class Messages(nn.Layer):
    def __init__(self):
        super().__init__()
        self.inner, self.norm = nn.Linear(3, 4), nn.BatchNorm1D(4)

    def forward(self, batch, nodes):
        source, target = paddle.to_tensor(np.random.default_rng(nodes).integers(nodes, size=(2, nodes * 2 + batch)))
        x = self.norm(self.inner(paddle.to_tensor(randn(nodes, 3))))
        return paddle.zeros_like(x).index_add(target, 0, x.gather(source)).sin().mean()


MODELS = {
    "transformer": lambda: Text(nn.TransformerEncoderLayer(8, 2, 16, dropout=0.2)),
    "lstm": lambda: Text(nn.LSTM(8, 8, direction="bidirect"), 16),
    "gru": lambda: Text(nn.GRU(8, 8)),
    "language model": LanguageModel,
    "images": Images,
    "graph": Messages,
}


@pytest.mark.parametrize("name", MODELS)
def test_training_at_varying_sizes_shares_an_executable_and_keeps_its_results(monkeypatch, compiles, name):
    def train(engine):
        monkeypatch.setenv("PADDLEJAX_ENGINE", "host")
        paddle.seed(0)
        model, losses = MODELS[name](), []
        recording.flush()
        monkeypatch.setenv("PADDLEJAX_ENGINE", engine)
        optimizer = paddle.optimizer.SGD(0.05, parameters=model.parameters())
        for sizes in (2, 6), (7, 10), (8, 11), (7, 12):
            losses.append(model(*sizes))
            losses[-1].backward()
            optimizer.step()
            optimizer.clear_grad()
        return [each.numpy() for each in (*losses, *model.state_dict().values())]

    for got, want in zip(train("xla"), train("host"), strict=True):
        np.testing.assert_allclose(got, want, 1e-4, 1e-5)
    assert [bool(each) for each in compiles] in ([False, True], [False, False, True])


def test_long_attention_stays_blocked_in_a_bucket(monkeypatch, compiles):
    monkeypatch.setattr(attention, "_QUERIES_IN_A_BLOCK", 4)
    monkeypatch.setattr(attention, "_MOST_PLAIN_SCORES", 16)
    scans, rule = [], masks._RULES["scan"]
    monkeypatch.setitem(masks._RULES, "scan", lambda *args, **params: scans.append(1) or rule(*args, **params))

    def results(engine, length):
        monkeypatch.setenv("PADDLEJAX_ENGINE", engine)
        x, mask = paddle.to_tensor(randn(1, length, 2, 3), stop_gradient=False), paddle.to_tensor(randn(length, length))
        y = F.scaled_dot_product_attention(x, x.sin(), x.cos(), mask)
        return [each.numpy() for each in (*paddle.grad(y.square().sum(), x), y)]

    for length in 9, 14, 16, 13:
        np.testing.assert_allclose(results("xla", length), results("host", length), 1e-4, 1e-5)
    assert scans and compiles == [(), (16,)]


def test_the_offset_of_a_slice_is_an_input(monkeypatch, compiles):
    monkeypatch.setenv("PADDLEJAX_ENGINE", "xla")
    values = randn(40, 6)
    x = paddle.to_tensor(values, stop_gradient=False)
    for start in range(0, 30, 3):
        (slope,) = paddle.grad((x[start : start + 5, start % 6] ** 2).sum(), x)
        want = np.zeros_like(values)
        want[start : start + 5, start % 6] = 2 * values[start : start + 5, start % 6]
        np.testing.assert_array_equal(slope, want)
    assert len(compiles) == 2


ORDERED = {
    "sort": lambda x: x.sort(1),
    "argsort": lambda x: x.argsort(1),
    "falling": lambda x: x.argsort(1, descending=True),
    "integers": lambda x: (x > 0).astype("int32").argsort(1, descending=True),
    "largest": lambda x: x.topk(9)[1],
    "least": lambda x: x.topk(9, largest=False)[1],
    "cummax": lambda x: x.cummax(1)[1],
    "cumprod": lambda x: paddle.grad((y := x.nan_to_num(1, 2, 3)).cumprod(1).sum() + y.prod(), x)[0],
}


@pytest.mark.parametrize("name", ORDERED)
def test_ordering_along_a_padded_axis_places_ties_nan_and_infinities_as_ever(monkeypatch, compiles, name):
    def result(engine, length):
        monkeypatch.setenv("PADDLEJAX_ENGINE", engine)
        values = randn(2, length).round(1)
        values[:, :7] = 1, np.inf, -np.inf, np.nan, 1, -np.nan, -np.inf
        return ORDERED[name](paddle.to_tensor(values, stop_gradient=False)).numpy()

    for length in 9, 14, 15, 13:
        np.testing.assert_allclose(result("xla", length), result("host", length), 1e-5, 1e-6)
    assert compiles == [(), (16,)]


def indices(x):
    return (abs(x[:, :, 0]) * 5).astype("int32") - 1


MOVES = {
    "flatten": lambda x: x.reshape(x.shape[0], -1),
    "regroup": lambda x: x.reshape(x.shape[1], 3, x.shape[0]),
    "reverse": lambda x: x[::-1, ::-1],
    "concatenate": lambda x: jnp.concatenate([x, x[:, :1], x], 1),
    "split": lambda x: jnp.split(jnp.concatenate([x, x * 2], 1), 2, 1)[1],
    "tail": lambda x: lax.slice_in_dim(x, x.shape[1] - 2, x.shape[1], axis=1),
    "inner": lambda x: x[1:, 1:-1],
    "spread": lambda x: lax.pad(x, 7.0, [(x.shape[1], 1, 0), (x.shape[0], -1, 1), (0, 0, 0)]),
    "window": lambda x: lax.dynamic_slice_in_dim(x, indices(x)[0, 0] + 1, x.shape[1] - 1, 1),
    "overwrite": lambda x: lax.dynamic_update_slice_in_dim(x, x[:, 1:] * 2, 0, 1),
    "take": lambda x: x[0].at[indices(x)].get(mode="fill", fill_value=3, wrap_negative_indices=False),
    "take clipped": lambda x: jnp.take_along_axis(x[:, :, 1], indices(x), 1, mode="clip"),
    "add at": lambda x: x[0].at[indices(x)].add(x, mode="drop"),
    "set at": lambda x: x.at[jnp.arange(x.shape[0] - 1) + 1].set(x[:-1] * 2),
    "largest at": lambda x: x[0].at[indices(x)].max(x, mode="clip"),
    "scan": lambda x: lax.scan(lambda c, row: (c * row.mean(0) + row, c), x[0], x, reverse=True)[1],
    "max pool": lambda x: lax.reduce_window(x, -np.inf, lax.max, (2, 3, 1), (1, 2, 1), [(0, 0), (1, 1), (0, 0)]),
}


@pytest.mark.parametrize("name", MOVES)
def test_a_primitive_and_its_gradient_go_by_the_true_sizes(name):
    def function(x):
        y, pull = jax.vjp(MOVES[name], x)
        return y, *pull(jnp.cos(y))

    trace = SymbolicTrace(
        function, Pattern.covering([((3, 4, 3),), ((4, 6, 3),)], least=lambda _: 3), [np.dtype("float32")]
    )
    x, true = randn(3, 5, 3), trace.values((3, 5))
    bucket = masks.Bucket(trace.values((4, 8)), lambda size: jnp.int32(true[size]))
    padded = jax.jit(lambda x: bucket.run(trace.flat, [x]))(np.pad(x, [(0, 1), (0, 3), (0, 0)], constant_values=np.nan))
    for got, want in zip(padded, jax.jit(function)(x), strict=True):
        np.testing.assert_allclose(np.asarray(got)[tuple(map(slice, want.shape))], want, 1e-5, 1e-6)
