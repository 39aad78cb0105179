"""Public functions are saved with unknown sizes. `tools/check_writers.py --builder` has real Paddle run them."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from unknown_sizes import LINES, Line, inputs

import paddlejax as paddle
from paddlejax._formats import loading
from paddlejax.static import InputSpec

SPECS = [
    InputSpec([None, 4, None, None]),
    InputSpec([None, None, 6]),
    InputSpec([None, 6]),
    InputSpec([None] * 2, "int64"),
]


@pytest.mark.parametrize("line", LINES, ids=range(len(LINES)))
def test_a_saved_line_gives_what_dynamic_mode_gives(tmp_path, line):
    layer, arrays = Line(line), inputs(np.random.RandomState(0), 0).values()
    layer.eval()
    expected = [each.numpy() for each in jax.tree.leaves(layer(*map(paddle.to_tensor, arrays)))]
    for format in ("json", "pdmodel"):
        paddle.jit.save(layer, tmp_path / format, SPECS, format=format)
        answers = paddle.load_program(tmp_path / f"{format}.{format}")(*arrays)
        for got, want in zip(answers if type(answers) is tuple else [answers], expected, strict=True):
            assert_allclose(got, want, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("format", ["json", "pdmodel"])
def test_a_file_keeps_to_what_paddle_insists_on(tmp_path, format):
    line = "*x.unbind(1), F.pad(x, [0, n, 0, n]), v.repeat_interleave(n, 2)"
    paddle.jit.save(Line(line), tmp_path / "m", SPECS, format=format)
    nodes = loading.load(tmp_path / f"m.{format}").graph.nodes
    assert [node.args["num"] for node in nodes if node.op == "unstack"] == [4]
    assert max(len(value.type.shape) for node in nodes for value in node.results if value.type) <= 6
    assert all(node.args["repeats"].type.shape != (1,) for node in nodes if node.op.endswith("with_tensor_index"))


def test_a_cell_is_trained_over_an_unknown_number_of_steps():
    layer = paddle.nn.RNN(paddle.nn.GRUCell(6, 3), is_reverse=True)
    x, gradients = paddle.to_tensor(inputs(np.random.RandomState(0), 0)["v"]), []
    for run in (layer, paddle.jit.to_static(lambda x: layer(x), SPECS[1:2], full_graph=True)):
        gradients += paddle.grad(run(x)[0].square().sum(), layer.cell.weight_hh)
    assert_allclose(gradients[1].numpy(), gradients[0].numpy(), atol=1e-5)
