"""The folder that a port writes, and the checks that come before it."""

import runpy
import subprocess
import sys

import jax
import numpy as np
import pytest
from flax import nnx
from port_models import IMAGES, ROWS, Classifier

import paddlejax as paddle
import paddlejax.nn.functional as F
from paddlejax import nn
from paddlejax.errors import InvalidArgument, Unimplemented
from paddlejax.interop import export
from paddlejax.interop._export import ExportNote, Unfinished
from paddlejax.interop._port import spellings
from paddlejax.interop._port.sites import Spelling

X = np.linspace(-1, 1, 12, dtype="float32").reshape(3, 4)
PICTURES = np.random.default_rng(0).normal(size=(4, 3, 9, 7)).astype("float32")
ALONE = """
import sys
sys.modules["paddlejax"] = sys.modules["paddle"] = None
import numpy as np
from flax import nnx
from model import load

model = load()
model.eval()
np.save("outputs.npy", nnx.jit(lambda model, x: model(x))(model, np.load("inputs.npy")))
"""


def loaded(folder):
    return runpy.run_path(str(folder / "model.py"))["load"]()


def ported(layer, folder, **options):
    export(layer, folder, to="flax", example=[X], **options)
    return loaded(folder)


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        return self.second(F.relu(self.first(x)))


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    layer, folder = Classifier(), tmp_path_factory.mktemp("port")
    layer(paddle.to_tensor(PICTURES))  # So the running statistics are no longer a fresh model's.
    before = {name: each.numpy() for name, each in layer.state_dict().items()}
    export(layer, folder, to="flax", input_spec=[IMAGES])
    return layer, folder, before


def test_a_port_runs_at_other_sizes_where_paddlejax_cannot_be_imported(classifier):
    layer, folder, _ = classifier
    np.save(folder / "inputs.npy", PICTURES)
    subprocess.run([sys.executable, "-c", ALONE], cwd=folder, check=True)
    layer.eval()
    np.testing.assert_allclose(np.load(folder / "outputs.npy"), layer(paddle.to_tensor(PICTURES)).numpy(), atol=1e-5)


def test_porting_leaves_the_layer_as_it_was(classifier):
    layer, _, before = classifier
    for name, each in layer.state_dict().items():
        np.testing.assert_array_equal(each.numpy(), before[name])


def test_the_source_has_the_users_classes_names_comments_and_loops(classifier):
    text = (classifier[1] / "model.py").read_text()
    assert text.count("class Block") == 1
    for part in [
        '"""A convolution with its norm."""',
        "def __init__(self, in_channels, width, *, rngs: nnx.Rngs):",
        "# The norm stands in for a bias.\n        normed = self.norm(self.conv(x))",
        "nnx.List([Block(3, 4, rngs=rngs), Block(4, 6, rngs=rngs)])",
        "for block in self.blocks:",
    ]:
        assert part in text
    assert text.count("moveaxis") == 1


def test_only_training_drops_out_and_moves_the_statistics(classifier):
    model, run = loaded(classifier[1]), nnx.jit(lambda model: model(PICTURES))
    for switch, is_training in (model.eval, False), (model.train, True):
        switch()
        mean = np.array(model.blocks[0].norm.mean[...])
        assert (run(model) != run(model)).any() == is_training
        assert (model.blocks[0].norm.mean[...] != mean).any() == is_training


def test_frozen_weights_are_no_params_and_tied_ones_count_once(tmp_path):
    layer = Net()
    layer.second.weight, layer.first.bias.stop_gradient = layer.first.weight, True
    model = ported(layer, tmp_path)
    assert model.second.kernel is model.first.kernel
    assert sorted(each.shape for each in jax.tree.leaves(nnx.state(model, nnx.Param))) == [(4,), (4, 4)]


def test_training_resumes_on_the_same_curve(tmp_path):
    layer = Net()
    schedule = paddle.optimizer.lr.ExponentialDecay(0.05, 0.9)
    optimizer = paddle.optimizer.AdamW(schedule, parameters=layer.parameters(), grad_clip=nn.ClipGradByGlobalNorm(0.1))

    def step():
        (loss := (layer(paddle.to_tensor(X)) - 1).square().mean()).backward()
        optimizer.step()
        optimizer.clear_grad()
        schedule.step()
        return loss.item()

    def loss_of(model, x):
        return ((model(x) - 1) ** 2).mean()

    step(), step()
    model, train = ported(layer, tmp_path, optimizer=optimizer), runpy.run_path(str(tmp_path / "train.py"))
    resumed = train["load_optimizer"](model)
    losses = [train["train_step"](model, resumed, loss_of, X) for _ in range(5)]
    np.testing.assert_allclose(losses, [step() for _ in range(5)], rtol=1e-4)


def test_a_port_is_replaced_only_until_it_is_edited(tmp_path):
    for _ in range(2):
        export(nn.Tanh(), tmp_path, to="flax", example=[X])
    (tmp_path / "model.py").write_text("# Mine.\n")
    with pytest.raises(InvalidArgument, match="holds work that a new port would replace"):
        export(nn.Tanh(), tmp_path, to="flax", example=[X])
    assert (tmp_path / "model.py").read_text() == "# Mine.\n"


class Straight(paddle.autograd.PyLayer):
    forward = staticmethod(lambda context, x: x.round())
    backward = staticmethod(lambda context, gradient: gradient)


class Rounded(nn.Layer):
    def __init__(self):
        super().__init__()
        self.net = Net()

    def forward(self, x):
        x = self.net(x)
        return Straight.apply(x) if self.training else x


def test_a_hole_names_its_line_and_the_rest_is_written(tmp_path):
    layer, line = Rounded(), Rounded.forward.__code__.co_firstlineno + 2
    with pytest.warns(Unfinished, match=rf"test_port.py:{line}: Rounded.__call__: `Straight.apply` .*custom_vjp"):
        model = ported(layer, tmp_path)
    np.testing.assert_allclose(model.net(X), layer.net(paddle.to_tensor(X)).numpy(), atol=1e-6)
    with pytest.raises(NotImplementedError, match=f"test_port.py:{line}"):
        model(X)


@pytest.mark.parametrize(
    "rule, cause", [("nnx.elu({x})", "its translation is wrong"), (lambda site: 1 / 0, "ZeroDivisionError")]
)
def test_a_faulty_rule_leaves_a_hole(tmp_path, monkeypatch, rule, cause):
    monkeypatch.setitem(spellings.SPELLINGS, "relu", Spelling(rule))
    with pytest.warns(Unfinished, match=f"Net.__call__: .*{cause}"):
        model = ported(Net(), tmp_path)
    with pytest.raises(NotImplementedError):
        model(X)


@pytest.mark.parametrize("rule", ["lax.stop_gradient(nnx.relu({x}))", "jnp.where({x} > 0, jnp.sqrt({x}) ** 2, 0)"])
def test_nothing_is_written_if_only_the_gradients_are_wrong(tmp_path, monkeypatch, rule):
    monkeypatch.setitem(spellings.SPELLINGS, "relu", Spelling(rule))
    with pytest.raises(Unimplemented, match="the gradient of first"):
        ported(Net(), tmp_path)
    assert not list(tmp_path.iterdir())


class Averaging(Net):
    def __init__(self):
        super().__init__()
        self.register_buffer("average", paddle.zeros([4]))

    def forward(self, x):
        x = self.first(x)
        if self.training:
            self.average = 0.5 * self.average + x.mean(0).detach()
        return x - self.average


def test_a_buffer_that_forward_replaces_is_followed(tmp_path):
    model = ported(Averaging(), tmp_path)
    model(X)
    np.testing.assert_allclose(model.average[...], model.first(X).mean(0), atol=1e-6)


def without_source(result):
    scope = {"Net": Net}
    exec(f"class Typed(Net):\n  def forward(self, x): return {result}", scope)
    return scope["Typed"]()


def test_a_class_without_source_is_ported_from_a_trace(tmp_path):
    layer = without_source("self.second(self.first(x).tanh())")
    with pytest.warns(ExportNote, match="made from a trace"):
        export(layer, tmp_path, to="flax", input_spec=[ROWS])
    np.testing.assert_allclose(loaded(tmp_path)(X), layer(paddle.to_tensor(X)).numpy(), atol=1e-6)


def test_a_trace_is_not_used_if_training_does_more(tmp_path):
    with pytest.warns(Unfinished, match="its source cannot be found"):
        ported(without_source("self.first(x) * (2 if self.training else 1)"), tmp_path)
