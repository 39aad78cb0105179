"""`paddlejax port`, and what `interop.export` takes and refuses for a port."""

import runpy
import sys

import numpy as np
import pytest
from flax import nnx

import paddlejax as paddle
from paddlejax import nn
from paddlejax._cli import layers, main
from paddlejax.interop import export
from paddlejax.static import InputSpec

X = np.linspace(-1, 1, 12, dtype="float32").reshape(3, 4)
ROWS = [InputSpec([None, 4], "float32", "x")]
SOURCE = """
import paddle
from paddle import nn


class Net(nn.Layer):
    def __init__(self, width=2):
        super().__init__()
        self.fc = nn.Linear(4, width)

    def forward(self, x, ids=None):
        return self.fc(x) if ids is None else self.fc(x) + ids.sum(1, keepdim=True).astype("float32")


class Sparse(Net):
    def forward(self, x):
        return self.fc(x).to_sparse_coo(2).to_dense()


def make():
    return Net()


def sized(width):
    return Net(width)


net, number = Net(), 3
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working folder, with `mine.py`. The alias is set by hand, since `install_as_paddle` cannot be undone."""
    (tmp_path / "mine.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(layers, "install_as_paddle", lambda: monkeypatch.setitem(sys.modules, "paddle", paddle))
    yield tmp_path
    for name in [name for name in sys.modules if name.startswith("mine")]:
        del sys.modules[name]


def ported(folder):
    module = runpy.run_path(str(folder / "model.py"))["load"]()
    module.eval()
    return module


def assert_close(got, want):
    np.testing.assert_allclose(got, want, 1e-5, 1e-6)


def test_a_class_is_ported_with_its_weights(project, capsys):
    fc = nn.Linear(4, 2)
    paddle.save(fc.state_dict(structured_name_prefix="fc."), "net.pdparams")
    inputs = ["--input", "-1,4", "--input", "-1,-1:int64"]
    assert main(["port", "mine.py:Net", "out", *inputs, "--weights", "net.pdparams"]) == 0
    assert "model.py" in capsys.readouterr().out
    assert_close(ported(project / "out")(X, np.ones((3, 5), "int32")), fc(paddle.to_tensor(X)).numpy() + 5)


def test_a_port_with_holes_is_written_and_fails(project, capsys):
    assert main(["export", "mine:Sparse", "out", "--to", "flax", "--input", "-1,4"]) == 3
    out = capsys.readouterr().out
    assert "mine.py" in out and "match" not in out
    assert (project / "out/model.py").is_file()


@pytest.mark.parametrize("model", ["mine.py:net", "mine:make", "mine_package/inner.py:make"])
def test_an_instance_or_a_factory_is_exported_on_an_example(project, model):
    (project / "mine_package").mkdir()
    for name, text in {"__init__": "", "base": SOURCE, "inner": "from .base import make"}.items():
        (project / f"mine_package/{name}.py").write_text(text)
    np.save("x.npy", X)
    assert main(["export", model, "out", "--example", "x.npy"]) == 0
    assert (project / "out/weights.npz").is_file()


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("mine.py out", "as in mine.py:Net"),
        ("mine.py:Net out", "needs its inputs"),
        ("gone.py:Net out --input 1,4", "no such file"),
        ("mine_gone:Net out --input 1,4", "no module 'mine_gone'"),
        ("mine:Gone out --input 1,4", "has no 'Gone'"),
        ("mine:number out --input 1,4", "got int"),
        ("mine:sized out --input 1,4", "without arguments"),
        ("mine:Net out --input 1 --input 1 --input 1", "too many"),
        ("mine:Net out --input 1,5", "refuses random inputs"),
        ("mine:Net out --example ids=x.npy", "the first of the inputs"),
        ("mine:Net out --input 1,4 --shape 1,4", "for a saved program"),
        ("mine:Net out --input 1,4 --outputs 0", "neither shapes nor outputs"),
        ("saved out --input 1,4", "for a Layer"),
    ],
)
def test_a_mistake_is_one_line(project, capsys, arguments, message):
    np.save("x.npy", X)
    assert main(["port", *arguments.split()]) == 1
    assert message in capsys.readouterr().err
    assert not (project / "out").exists()


@pytest.mark.parametrize(
    "state, message",
    [
        ({"fc.weight": X.T[:, :2]}, "1 missing, such as 'fc.bias'"),
        ({"fc.weight": X.T, "fc.bias": X[0, :2], "more": X}, "1 of another shape, such as 'fc.weight'; 1 unknown"),
        ({"fc.weight": X.T[:, :2].astype("float64")}, "float64"),
        ([X], "not a state dict"),
    ],
)
def test_weights_that_do_not_fit_are_refused(project, capsys, state, message):
    paddle.save(state, "net.pdparams")
    assert main(["port", "mine:Net", "out", "--input", "1,4", "--weights", "net.pdparams"]) == 1
    assert message in capsys.readouterr().err


def test_the_models_own_source_is_not_replaced(project, capsys, monkeypatch):
    (project / "model.py").write_text(SOURCE)
    monkeypatch.setitem(sys.modules, "model", None)  # So that it is forgotten afterwards.
    del sys.modules["model"]
    assert main(["export", "model.py:Net", ".", "--input", "1,4"]) == 1
    assert "own source" in capsys.readouterr().err
    assert (project / "model.py").read_text() == SOURCE


def test_part_of_a_saved_program_is_ported(tmp_path):
    fc = nn.Linear(4, 2)
    paddle.jit.save(paddle.jit.to_static(lambda x: (x + 1, fc(x)), input_spec=ROWS), str(tmp_path / "model"))
    assert main(["port", str(tmp_path / "model"), str(tmp_path / "out"), "--outputs", "1", "--shape", "2,4"]) == 0
    assert_close(ported(tmp_path / "out")(X), fc(paddle.to_tensor(X)).numpy())


def test_a_loaded_layer_is_ported_as_it_is_now(tmp_path):
    paddle.jit.save(nn.Linear(4, 2), tmp_path / "model", ROWS)
    layer = paddle.jit.load(tmp_path / "model")
    bias, _ = sorted(layer.parameters(), key=lambda each: each.ndim)
    bias.set_value(np.float32([5, 7]))
    bias.stop_gradient = True
    export(layer, tmp_path / "out", "flax")
    module = ported(tmp_path / "out")
    assert_close(module(X), layer(paddle.to_tensor(X)).numpy())
    assert len(nnx.to_flat_state(nnx.state(module, nnx.Param))) == 1


def test_a_layer_around_a_loaded_one_is_ported_as_a_function(tmp_path):
    paddle.jit.save(nn.Linear(4, 2), tmp_path / "model", ROWS)
    net = nn.Sequential(paddle.jit.load(tmp_path / "model"), nn.Linear(2, 2), nn.Tanh())
    with pytest.raises(ValueError, match="as a function"):
        export(net, tmp_path / "out", "flax", ROWS)
    export(net.forward, tmp_path / "out", "flax", ROWS)
    assert_close(ported(tmp_path / "out")(X), net(paddle.to_tensor(X)).numpy())


def test_an_argument_that_the_target_cannot_honour_is_refused(tmp_path):
    layer = nn.Linear(4, 2)
    optimizer = paddle.optimizer.SGD(0.1, layer.parameters())
    for model, to, options in [
        (layer, "flax", {"shapes": {"x": [1, 4]}}),
        (layer, "flax", {"bound": 8}),
        (layer, "flax", {"steps_per_epoch": 5}),
        (layer, "flax", {"steps_per_epoch": 0, "optimizer": optimizer}),
        (layer, "jax", {"optimizer": optimizer}),
        (layer, "stablehlo", {"steps_per_epoch": 5}),
        (layer.forward, "flax", {"optimizer": optimizer}),
    ]:
        with pytest.raises(ValueError, match=next(iter(options))):
            export(model, tmp_path, to, ROWS, **options)


def test_a_missing_package_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "orbax.checkpoint", None)
    with pytest.raises(RuntimeError, match="pip install orbax-checkpoint"):
        export(nn.Linear(4, 2), tmp_path, "flax", ROWS)
