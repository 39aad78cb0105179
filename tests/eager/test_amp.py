"""Mixed precision, turned on for the CPU."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import paddlejax as paddle
from paddlejax import amp, nn
from paddlejax._eager import running

F = nn.functional
IMAGES = np.random.default_rng(0).normal(size=(4, 2, 6, 6)).astype("float32")


@pytest.fixture(scope="module", autouse=True)
def on_the_cpu():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PADDLEJAX_CPU_AMP", "1")
        yield


def test_without_our_flag_a_cpu_ignores_it(monkeypatch):
    monkeypatch.delenv("PADDLEJAX_CPU_AMP")
    with amp.auto_cast(), pytest.warns(UserWarning, match="no effect"):
        assert nn.Linear(6, 1)(paddle.to_tensor(IMAGES)).dtype == paddle.float32
        assert amp.GradScaler().state_dict() == {}


@pytest.mark.parametrize(
    "options, expected",
    [
        ({}, "half half full full full full"),
        ({"level": "O2"}, "half half half half full full"),
        ({"level": "O2", "use_promote": False}, "half half half half half half"),
        ({"level": "OD"}, "half full full full full full"),
        ({"custom_white_list": {"elementwise_add", "softmax"}}, "half half half full half full"),
        ({"custom_black_list": ["matmul_v2"]}, "full full full full full full"),
        ({"enable": False}, "full full full full full full"),
    ],
)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_lists_decide_each_ops_dtype(options, expected, dtype):
    x = paddle.ones([2, 2])
    with amp.auto_cast(dtype=dtype, **options):
        y = x @ x
        results = y, F.relu(y), F.softmax(y), y.sum(), y + x, x.tanh()
        assert (x.astype("float64") @ x.astype("float64")).dtype == paddle.float64
    assert (
        " ".join({paddle.float32: "full", getattr(paddle, dtype): "half"}[each.dtype] for each in results) == expected
    )


class Mixed(nn.Layer):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2D(2, 4, 3), nn.BatchNorm2D(4), nn.PReLU(), nn.Conv2DTranspose(4, 4, 1))
        self.encoder, self.rnn = nn.TransformerEncoderLayer(16, 2, 16, 0.0), nn.GRU(16, 3)

    def forward(self, x):
        return self.rnn(self.encoder(self.stem(x).flatten(2), paddle.full([4, 4], -1e9).triu(1)))[0].mean(1)


def losses(level, dtype, wrap=lambda model: model):
    paddle.seed(0)
    model, scaler, found = Mixed(), amp.GradScaler(level != "O0", 256), []
    optimizer = paddle.optimizer.Momentum(0.05, parameters=model.parameters())
    amp.decorate(model, optimizer, "O2" if level == "O2" else "O1", dtype, master_grad=True)
    forward = wrap(model)
    for _ in range(3):
        with amp.auto_cast(level=level, dtype=dtype):
            loss = F.cross_entropy(forward(paddle.to_tensor(IMAGES)), paddle.to_tensor([0, 1, 2, 0]))
        scaler.scale(loss).backward()
        scaler.minimize(optimizer, loss)
        assert model.stem[0].weight.grad.dtype == paddle.float32
        optimizer.clear_grad()
        found.append(loss.item())
    return found


@pytest.mark.parametrize("level, dtype", [("O1", "float16"), ("O2", "float16"), ("O2", "bfloat16")])
def test_training_is_close_to_float32_but_not_the_same(level, dtype):
    exact, mixed = losses("O0", dtype), losses(level, dtype)
    assert_allclose(mixed, exact, rtol=3e-3 if dtype == "float16" else 3e-2)
    assert mixed != exact


def test_a_graph_keeps_the_casts_that_it_was_traced_with():
    layer = paddle.jit.to_static(nn.Linear(6, 1), full_graph=True)
    with amp.auto_cast():
        assert layer(paddle.to_tensor(IMAGES)).dtype == paddle.float16
    assert layer(paddle.to_tensor(IMAGES)).dtype == paddle.float32


def test_decorate_spares_norms_and_master_weights_keep_small_updates():
    model = nn.Sequential(nn.Linear(1, 1, nn.initializer.Constant(1)), nn.LayerNorm(1), nn.Linear(1, 1))
    optimizer = paddle.optimizer.SGD(1e-4, model.parameters())
    amp.decorate(model, optimizer, "O2", save_dtype="float32", excluded_layers=model[2])
    assert [each.weight.dtype for each in model] == [paddle.float16, paddle.float32, paddle.float32]
    for _ in range(10):
        model[0].weight.sum().backward()
        optimizer.step()
        optimizer.clear_grad()
    assert model.state_dict()["0.weight"].numpy().tolist() == [[np.float32(np.float16(0.999))]]


def adam_run(factors, scaler):
    weight = paddle.create_parameter([2], "float32", default_initializer=nn.initializer.Constant(1))
    optimizer = paddle.optimizer.Adam(0.1, parameters=[weight])
    for factor in factors:
        scaler.scale((weight * weight * factor).astype("float16").sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()
    return [weight, *optimizer.state_dict().values()]


def test_a_step_that_overflows_changes_nothing_but_the_scale(engine):
    scaler = amp.GradScaler(init_loss_scaling=2.0**16)  # The gradient of the cast is beyond float16 at first.
    for got, expected in zip(adam_run([1, 1, 1], scaler), adam_run([1, 1], amp.GradScaler(False)), strict=True):
        assert_allclose(got.numpy(), expected.numpy(), rtol=1e-5)
    assert scaler.state_dict()["scale"] == 2**15


def test_a_step_is_one_executable_and_reads_nothing(monkeypatch):
    monkeypatch.setenv("PADDLEJAX_ENGINE", "xla")
    runs, run = [], running.run
    monkeypatch.setattr(running, "run", lambda *args: runs.append(1) or run(*args))
    monkeypatch.setattr(paddle._eager.lazy.LazyArray, "numpy", None)
    adam_run([1, 1, 1], amp.GradScaler())
    assert len(runs) == 3


@given(st.lists(st.booleans(), max_size=12), st.integers(1, 3), st.integers(1, 3))
def test_the_scale_follows_runs_of_good_and_bad_steps(overflows, up, down):
    scaler, expected, run = amp.GradScaler(True, 4, 2, 0.5, up, down), 4, []
    for bad in overflows:
        run = [*run, bad] if bad in run else [bad]
        if len(run) == (down if bad else up):
            expected, run = expected * (0.5 if bad else 2), []
    half = len(overflows) // 2
    adam_run([np.inf if bad else 1 for bad in overflows[:half]], scaler)
    (resumed := amp.GradScaler()).load_state_dict(scaler.state_dict())
    adam_run([np.inf if bad else 1 for bad in overflows[half:]], resumed)
    assert resumed.state_dict()["scale"] == expected


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_linear_layer_gives_what_its_casts_would(dtype, engine):
    layer, x = nn.Linear(6, 3), paddle.to_tensor(IMAGES, stop_gradient=False)
    operands = [x, *layer.parameters()]
    with amp.auto_cast(dtype=dtype):
        got = layer(x)
        with pytest.raises(ValueError, match="does not suit a weight"):
            layer(x[..., :5])
    want = F.linear(*[each.astype(dtype) for each in operands])
    for ours, plain in zip(*[[y, *paddle.grad(y.astype("float32").square().sum(), operands)] for y in (got, want)]):
        assert ours.dtype == plain.dtype
        assert_allclose(ours.astype("float32"), plain.astype("float32"), rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_adam_without_master_weights_keeps_its_state_in_float32(dtype):
    weight = paddle.create_parameter([2], dtype, default_initializer=nn.initializer.Constant(1.0))
    optimizer = paddle.optimizer.Adam(0.1, parameters=[weight])
    for _ in range(3):
        (weight * weight).sum().backward()
        optimizer.step()
        optimizer.clear_grad()
    assert_allclose(weight.astype("float32").numpy(), 0.702, atol=0.005)
    assert {each.dtype for each in optimizer.state_dict().values()} == {paddle.float32}
