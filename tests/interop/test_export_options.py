"""Exports of programs whose sizes depend on data, and the options that steer an export."""

import runpy

import jax
import numpy as np
import pytest

import paddlejax as paddle
from paddlejax import nn
from paddlejax._cli import main
from paddlejax.interop import export
from paddlejax.interop._export import targets
from paddlejax.interop._export.writing import model_source
from paddlejax.static import InputSpec

ROWS = [InputSpec([None, 4], "float32", "x")]
X = np.float32([[3, -1, 0, 5], [-2, 4, 1, -7]])
BOTH = pytest.mark.parametrize("to", ["jax", "stablehlo"])


def artifact(folder):
    return jax.export.deserialize(bytearray((folder / "model.stablehlo").read_bytes()))


def opened(folder):
    if not (folder / "model.py").exists():
        return artifact(folder).call
    module = runpy.run_path(str(folder / "model.py"))
    return jax.jit(lambda *inputs: module["apply"](module["load_params"](), *inputs))


def unpadded(pair):
    assert type(pair) is tuple
    return np.asarray(pair[0])[tuple(map(slice, pair[1].tolist()))]


class Detector(nn.Layer):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 2)

    def forward(self, lax):
        scores = nn.functional.sigmoid(self.head(lax)).transpose([0, 2, 1])
        boxes = paddle.concat([lax[..., :2], lax[..., :2] + lax[..., 2:]], -1)
        return paddle.vision.ops.matrix_nms(boxes, scores, 0.5, 0.2, 6, 9, background_label=-1)


@BOTH
def test_a_detector_gives_pairs_at_the_examples_shape(tmp_path, to):
    paddle.seed(0)
    net, (first, second) = Detector(), np.random.default_rng(0).random((2, 2, 6, 4), "float32")
    with pytest.warns(UserWarning, match=r"fixed, to 'lax' \[2, 6, 4\]"):
        export(net, tmp_path, to, [InputSpec([None, None, 4], "float32", "lax")], example=[first])
    (boxes, counts), want = opened(tmp_path)(second), net(paddle.to_tensor(second))
    assert len(want[0]) and counts.tolist() == want[1].tolist()
    np.testing.assert_allclose(unpadded(boxes), want[0].numpy(), atol=1e-5)
    with pytest.raises(ValueError, match=r"(?i)shape"):
        opened(tmp_path)(second[:1])
    if to == "jax":
        source = (tmp_path / "model.py").read_text()
        assert "= sigmoid(" in source and "params['head.weight']" in source and "paddlejax" not in source


def doubling(x):
    rows = x[:1]
    while rows[-1].sum() < 100:
        rows = paddle.concat([rows, rows[-1:] * 2])
    return rows


@BOTH
def test_a_loop_needs_a_bound_and_reports_going_past_it(tmp_path, to):
    ones = np.ones((1, 4), "float32")
    with pytest.raises(NotImplementedError, match="bound"):
        export(doubling, tmp_path, to, ROWS, example=[ones])
    with pytest.raises(IndexError, match="past its bound"):
        export(doubling, tmp_path, to, ROWS, example=[ones], bound=2)
    assert not list(tmp_path.iterdir())
    export(doubling, tmp_path, to, ROWS, example=[ones], shapes={"x": [1, 4]}, bound=6)
    run = opened(tmp_path)
    assert unpadded(run(ones * 7))[:, 0].tolist() == [7, 14, 28]
    assert run(ones / 100)[1].tolist() == [-1, -1]


def test_inspect_takes_a_bound(tmp_path, capsys):
    paddle.jit.save(paddle.jit.to_static(doubling, input_spec=ROWS), str(tmp_path / "model"))
    for options, verdict in [([], "no: it is cut by"), (["--bound", "9"], "yes, as one function")]:
        assert main(["inspect", str(tmp_path), *options]) == 0
        assert verdict in capsys.readouterr().out


def test_padded_source_works_under_vmap_grad_and_x64(tmp_path):
    export(lambda x: (x * 2)[x > 0], tmp_path, input_spec=ROWS, shapes={"x": [1, 4]})
    run = opened(tmp_path)
    with jax.enable_x64(True):
        arrays, sizes = jax.vmap(run)(X[:, None])
    assert arrays.tolist() == [[6, 10, 0, 0], [8, 2, 0, 0]] and sizes.tolist() == [[2], [2]]
    assert jax.grad(lambda x: run(x)[0].sum())(X[:1]).tolist() == [[2, 0, 0, 2]]


def halves(x):
    return x[: x.shape[0] // 2 + 1] if x.shape[0] > 1 else x


def test_the_command_fixes_a_batch_that_cannot_be_symbolic_and_says_so(tmp_path, capsys):
    paddle.jit.save(paddle.jit.to_static(halves, input_spec=ROWS), str(tmp_path / "model"))
    np.save(tmp_path / "x.npy", np.ones((3, 4), "float32"))
    for options, batch in [([], 1), (["--example", str(tmp_path / "x.npy")], 3)]:
        assert main(["export", str(tmp_path / "model"), str(tmp_path), "--to", "stablehlo", *options]) == 0
        assert f"fixed, to 'x' [{batch}, 4]" in capsys.readouterr().out
        assert artifact(tmp_path).in_avals[0].shape == (batch, 4)


def test_the_command_takes_shapes_and_outputs(tmp_path):
    spec = [InputSpec([None, None], "float32", "x"), InputSpec([None, 1], "float32", "y")]
    paddle.jit.save(paddle.jit.to_static(lambda x, y: (x + y, -x, x * y), input_spec=spec), str(tmp_path / "model"))
    command = ["export", str(tmp_path / "model"), str(tmp_path), "--to", "stablehlo"]
    assert main([*command, "--shape", "x=2,4", "--outputs", "2,0"]) == 0
    assert [each.shape for each in artifact(tmp_path).in_avals] == [(2, 4), (2, 1)]
    np.testing.assert_array_equal(artifact(tmp_path).call(X, X[:, :1]), [X * X[:, :1], X + X[:, :1]])
    name = paddle.load_program(tmp_path / "model").outputs[1].name
    assert main([*command, "--shape", "x=-1,4", "--outputs", name]) == 0
    assert [str(each.shape) for each in artifact(tmp_path).in_avals] == ["(batch, 4)"]
    np.testing.assert_array_equal(artifact(tmp_path).call(X), -X)


@pytest.mark.filterwarnings("error")
def test_arithmetic_on_sizes_keeps_the_batch_symbolic(tmp_path):
    def function(x):
        batch, width = paddle.unstack(paddle.shape(x).astype("int64"))
        two = paddle.full([], 2, "int64")
        return x.reshape(paddle.flip(paddle.stack([two, width // 2, batch]), 0))

    export(function, tmp_path, "stablehlo", [InputSpec([None, None], "float32")], example=[X])
    np.testing.assert_array_equal(artifact(tmp_path).call(X[:1]), X[:1].reshape(1, 2, 2))


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_float64_placeholder_narrows_without_failing_the_check(tmp_path):
    export(lambda x: (x, paddle.full([1], 1.77113e279, "float64")), tmp_path, "stablehlo", ROWS)
    assert artifact(tmp_path).call(X)[1].tolist() == [np.inf]


def off_by(monkeypatch, error):
    """Exported source then scales its input, as other rounding would."""
    changed = f"asarray(x) * np.float32({error})"
    monkeypatch.setattr(targets, "model_source", lambda *given: model_source(*given).replace("asarray(x)", changed, 1))


def test_the_tolerance_decides_what_passes(tmp_path, monkeypatch):
    off_by(monkeypatch, 1.001)
    with pytest.raises(RuntimeError, match=r"by up to 0\.007"):
        export(paddle.abs, tmp_path, input_spec=ROWS, example=[X], tolerance=1e-4)
    assert export(paddle.abs, tmp_path, input_spec=ROWS, example=[X], tolerance=1e-2)


def test_ties_pass_the_check_and_other_differences_do_not(tmp_path, monkeypatch):
    def best(x):
        return paddle.topk(x, 2)[1]

    off_by(monkeypatch, [1, 1, 1 + 1e-6, 1])
    with pytest.warns(UserWarning, match="ties"):
        export(best, tmp_path, input_spec=ROWS, example=[np.float32([[9, 5, 5, 1], [1, 2, 3, 4]])])
    off_by(monkeypatch, [1, 1, 2, 1])
    with pytest.raises(RuntimeError, match="output 0 of the export differs"):
        export(best, tmp_path, input_spec=ROWS, example=[np.float32([[9, 5, 5, 1], [1, 2, 3, 4]])])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": {"y": [1, 4]}}, "no input 'y'"),
        ({"shapes": {"x": [4]}}, "cannot have shape"),
        ({"shapes": {"x": [1, 5]}}, "must have shape"),
        ({"shapes": {"x": [0, 4]}}, "positive sizes"),
        ({"shapes": {"x": [1, 4]}, "example": [X]}, "its example is"),
        ({"outputs": [1]}, "no output 1"),
        ({"tolerance": -1}, "tolerance"),
        ({"bound": 0}, "bound"),
    ],
)
def test_bad_options_are_named(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        export(paddle.abs, tmp_path, input_spec=ROWS, **options)
