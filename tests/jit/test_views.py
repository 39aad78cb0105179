"""A converted function treats views as eager code does, or refuses."""

import numpy as np
import pytest
from converted import assert_same, define

import paddlejax as paddle
from paddlejax.jit import to_static
from paddlejax.static import InputSpec

KEPT = [
    "y[0].scale_(2.0)",
    "y[1][::2] = x[0, 1]",
    "v = y.T; y[0, 0] = 9; y = v * 1",
    "y.reshape([-1, 1])[1] = 9; y.unbind(1)[2].zero_()",
    "y.detach()[0] = 9",
    "v = y.T.contiguous(); v[0] = 9; y = y + v.T",
    "v = y[0]; y.transpose_([1, 0]); y[0] = 9; y = y + v.unsqueeze(1)",
    "v = y[0]\n if x.sum() > 0: v.scale_(3.0)\n else: y[0] = 1\n y = y + v",
    "v = y[0]\n while y.sum() < 99: y[:] = y + v",
]


def grid(rows=2):
    return paddle.to_tensor(np.arange(rows * 3, dtype="float32").reshape(rows, 3), stop_gradient=False)


def function(body, **names):
    return define(f"def f(x):\n y = x + 1\n {body}\n return y", **names)["f"]


def outcomes(f):
    results = []
    for _ in range(3):
        (y := f(x := grid())).square().sum().backward()
        results += y, x.grad
    return results


@pytest.mark.parametrize("full_graph", [False, True])
@pytest.mark.parametrize("body", KEPT)
def test_a_write_through_a_view_has_the_eager_result_and_gradient(body, full_graph):
    assert_same(outcomes(to_static(function(body), full_graph=full_graph)), outcomes(function(body)))


@pytest.mark.parametrize("body", [body for body in KEPT if "contiguous" not in body])
def test_a_saved_model_keeps_a_write_through_a_view(body, tmp_path):
    paddle.jit.save(function(body), tmp_path / "f", [InputSpec([None, 3])])
    assert_same(paddle.jit.load(tmp_path / "f")(grid(4)), function(body)(grid(4)))


@pytest.mark.parametrize(
    "body",
    [
        "v = y[0] if x.sum() > 0 else y[1]; v.zero_()",
        "v = y[0]\n while v.sum() < 99: v[0] = 9; v = v * 2",
        "y[:, :2].reshape([-1])[0] = 9",
    ],
)
def test_a_write_is_refused_if_only_a_run_shows_what_it_reaches(body, tmp_path):
    with pytest.raises(ValueError, match="share storage"):
        paddle.jit.save(function(body), tmp_path / "f", [InputSpec([None, 3])])


@pytest.mark.parametrize("full_graph", [False, True])
@pytest.mark.parametrize("body", ["w.data.scale_(0.5)", "with paddle.no_grad(): w.scale_(0.5)", "w.set_value(w / 2)"])
def test_a_weight_that_is_changed_off_the_tape_still_gets_its_gradient(body, full_graph, engine):
    w = paddle.nn.Parameter(paddle.full([3], 8.0))
    outcomes(to_static(function(f"{body}\n y = y * w", w=w), full_graph=full_graph))
    assert w.tolist() == [1, 1, 1]
    assert w.grad.tolist() == [238, 406, 630]


@pytest.mark.parametrize("result", ["x", "x[0]", "x.detach()"])
def test_by_default_a_result_shares_what_it_does_in_eager_code(result):
    static = to_static(define(f"def f(x): return {result}")["f"])
    for _ in range(3):
        static(x := paddle.ones([1, 2])).zero_()
        assert x.tolist() == [[0, 0]]


def test_arguments_that_share_storage_run_eagerly_or_are_refused():
    f = define("def f(x, row):\n x.scale_(2.0)\n return row + 0")["f"]
    static = to_static(f)
    for _ in range(3):
        x = paddle.ones([2, 1])
        assert static(x, x[0]).item() == 2
    with pytest.raises(ValueError, match="shares storage"):
        to_static(f, full_graph=True)(x, x[0])
