"""Exports give the model's answers, stand alone, and keep a model's text as text."""

import ast
import re
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import paddlejax as paddle
from paddlejax import nn
from paddlejax._cli import main
from paddlejax._core.graph import Graph, Node, TensorType, Value
from paddlejax._formats.saved import SavedProgram
from paddlejax.interop import export
from paddlejax.interop._export import targets
from paddlejax.interop._export.plan import ExportPlan
from paddlejax.interop._export.writing import model_source
from paddlejax.static import InputSpec

DIGITS = Path(paddle.__file__).parent / "_cli" / "demo" / "digits.pdmodel"
ROWS = [InputSpec([None, 4], "float32", "x")]


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.conv, self.norm = nn.Embedding(9, 4), nn.Conv1D(4, 6, 3, padding=1), nn.BatchNorm1D(6)
        self.drop, self.head = nn.Dropout(), nn.Linear(3, 2)

    def forward(self, ids):
        hidden = self.drop(self.norm(self.conv(self.words(ids).transpose([0, 2, 1]))))
        hidden = hidden.reshape([ids.shape[0], 2, 3, ids.shape[1]])[:, 0, ..., 1:].sum(-1) / ids.shape[1]
        scores = self.head(hidden)
        return scores, scores.argmax(-1)


def loaded(folder):
    module = runpy.run_path(str(folder / "model.py"))
    return module["apply"], module["load_params"]()


def close(got, want):
    np.testing.assert_allclose(np.asarray(got, "float64"), np.asarray(want, "float64"), rtol=1e-4, atol=1e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("x64", [False, True])
def test_a_layer_works_under_jit_vmap_and_grad_at_any_size(tmp_path, x64):
    net = Net()
    export(net, tmp_path, input_spec=[InputSpec([None, None], "int64", "ids")])
    assert net.training and net.drop.training
    net.eval()
    ids = np.arange(15).reshape(3, 5) % 9
    scores, best = net(paddle.to_tensor(ids))
    scores.sum().backward()
    with jax.enable_x64(x64):
        apply, params = loaded(tmp_path)
        assert params.keys() == net.state_dict().keys()
        got = jax.jit(apply)(params, ids=ids.copy())
        rows = jax.jit(jax.vmap(apply, (None, 0)))(params, ids[:, None])[0][:, 0]
        grads = jax.jit(jax.grad(lambda params: apply(params, ids.copy())[0].sum()))(params)
    assert got[1].dtype == ("int64" if x64 else "int32") and got[1].tolist() == best.tolist()
    close(got[0], scores.numpy())
    close(rows, scores.numpy())
    close(grads["conv.weight"], net.conv.weight.grad.numpy())


def branch(x):
    if x.sum() > 0:
        y = x * 2
        x = y + 1
    return x


def loop(x):
    while x.abs().sum() < 100:
        x = x * 2 + 1 if x.mean() > 0 else x * 3 - 1
    return x


def by_size(x):
    if x.shape[0] > 2:
        x = x[:2]
    return x + 1


@pytest.mark.parametrize(
    ("function", "spelling"), [(branch, "lax.cond"), (loop, "lax.while_loop"), (by_size, "() if ")]
)
def test_control_flow_takes_each_path(tmp_path, function, spelling):
    export(function, tmp_path, input_spec=ROWS)
    assert spelling in (tmp_path / "model.py").read_text()
    apply, params = loaded(tmp_path)
    for x in (np.ones((1, 4), "float32"), -np.ones((3, 4), "float32")):
        close(jax.jit(apply)(params, x), function(paddle.to_tensor(x)).numpy())


def test_the_command_writes_code_that_runs_without_paddlejax(tmp_path, capsys):
    assert main(["export", str(DIGITS), "--to", "jax", str(tmp_path)]) == 0
    assert "match the original's" in capsys.readouterr().out
    program = paddle.load_program(DIGITS)
    x = np.random.default_rng(0).random((3, *program.inputs[0].shape[1:]), "float32")
    np.save(tmp_path / "x.npy", x)
    script = "import sys; sys.modules['paddlejax'] = None; import jax, model, numpy as np\n"
    script += "np.save('y.npy', jax.jit(model.apply)(model.load_params(), np.load('x.npy')))"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    close(np.load(tmp_path / "y.npy"), program(x))


def test_only_the_ops_in_use_are_written_without_their_defaults(tmp_path):
    export(lambda x: nn.functional.softmax(paddle.tile(x, [1, 2])), tmp_path, input_spec=ROWS)
    source = (tmp_path / "model.py").read_text()
    assert re.search(r"= softmax\(\w+\)\n", source) and "tile(x, repeat_times=(1, 2))" in source
    assert "def tile(" in source and "conv" not in source and "paddlejax" not in source


def test_bfloat16_weights_keep_their_bits(tmp_path):
    net = nn.Linear(4, 3).to(dtype="bfloat16")
    export(net, tmp_path, input_spec=[InputSpec([None, 4], "bfloat16")])
    weight = loaded(tmp_path)[1]["weight"]
    assert weight.dtype == "bfloat16"
    np.testing.assert_array_equal(weight.astype("float32"), net.weight.astype("float32").numpy())


def test_stablehlo_has_a_symbolic_batch_and_three_platforms(tmp_path):
    net, ids = Net().eval(), np.arange(35).reshape(7, 5) % 9
    [path] = export(net, tmp_path, "stablehlo", [InputSpec([None, None], "int64")], example=[ids[:2]])
    artifact = jax.export.deserialize(bytearray(path.read_bytes()))
    assert artifact.platforms == ("cpu", "cuda", "tpu") and str(artifact.in_avals[0].shape) == "(batch, 5)"
    close(artifact.call(ids)[0], net(paddle.to_tensor(ids))[0].numpy())


@pytest.mark.parametrize("to", ["jax", "stablehlo"])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: paddle.linalg.eigvals(x[:1, :1]), "eigvals"),
        (lambda x: x + paddle.rand([4]), "uniform.* random"),
    ],
)
def test_what_jax_cannot_run_is_refused_by_name(tmp_path, to, function, message):
    with pytest.raises(NotImplementedError, match=message):
        export(function, tmp_path / "out", to, ROWS)
    assert not list(tmp_path.iterdir())


def test_a_wrong_export_leaves_the_old_files(tmp_path, monkeypatch):
    export(nn.Linear(4, 2), tmp_path, input_spec=ROWS)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(
        targets, "model_source", lambda *given: model_source(*given).replace("asarray(x)", "asarray(-x)")
    )
    with pytest.raises(RuntimeError, match="output 0 of the export differs"):
        export(nn.Linear(4, 2), tmp_path, input_spec=ROWS)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_bad_arguments_are_named(tmp_path):
    with pytest.raises(ValueError, match="'onnx'"):
        export(DIGITS, tmp_path, "onnx")
    with pytest.raises(ValueError, match="declares its inputs"):
        export(DIGITS, tmp_path, input_spec=ROWS)
    with pytest.raises(ValueError, match="needs a folder"):
        export(DIGITS, DIGITS)


def program_with(feed, weight, result, attribute):
    kind = TensorType(np.dtype("float32"), (-1, 2))
    x, w, total, y = Value(feed, kind), Value(weight), Value(result), Value(result)
    add = Node("add", {"x": x, "y": w}, (total,), origin=result)
    drop = Node("dropout", {"x": total, "p": 0.5, "is_test": True, "mode": f"{attribute}!"}, (y, None), origin=feed)
    return SavedProgram(Graph((x,), (add, drop), (y,), {w: np.float32([1, 3])}), [result], {weight: w})


PIECES = ['"""', "'", "\n", "\r", "\\", "#", "\0", "\ud800", "/", "@", "%41", ".npy", ");1/0;(", "\uff4e\uff50"]
NAMES = ["np", "jnp", "params", "apply", "add", "dropout", "lambda", "None", "float", "_", "file", "users_semantics"]
TEXT = st.sampled_from(NAMES) | st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=4).map("".join)


@settings(max_examples=25)
@given(TEXT, TEXT, TEXT, TEXT)
@example(*["users_semantics"] * 4)
def test_a_models_text_never_becomes_code(feed, weight, result, attribute):
    def structure(*texts):
        return [type(node) for node in ast.walk(ast.parse(model_source(ExportPlan(program_with(*texts)))))]

    assert structure(feed, weight, result, attribute) == structure("x", "w", "y", "mode")
    files, outputs = targets.source(ExportPlan(program_with(feed, weight, result, attribute)), [np.float32([[1, 1]])])
    assert outputs.tolist() == [[1, 2]] and files["model.py"].isascii()
