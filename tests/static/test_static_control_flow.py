import io

import numpy as np
import pytest

import paddlejax as paddle
from paddlejax import static
from paddlejax.static.nn import case, cond, switch_case, while_loop


def variable(name, shape):
    x = static.data(name, shape)
    x.stop_gradient = False
    return x


def test_a_branch_and_its_gradients(run):
    x = variable("x", [None])
    y = cond(x.sum() > 0, lambda: x**3, lambda: -x)
    (slope,) = static.gradients(y, x)
    fetches = y, slope, *static.gradients(slope, x)
    np.testing.assert_allclose(run(*fetches, x=[1.0, 2]), [[1, 8], [3, 12], [6, 12]])
    np.testing.assert_allclose(run(*fetches, x=[1.0, -2]), [[-1, 2], [-1, -1], [0, 0]])


def test_branches_may_differ_in_size_and_write_outer_variables(run):
    x, seen = static.data("x", [3]), paddle.zeros([1])

    def shorter():
        paddle.assign(paddle.ones([1]), seen)
        return x[:1]

    y = cond(x[0] > 0, shorter, lambda: x)
    assert y.shape == [-1]
    assert [each.tolist() for each in run(y, seen, x=[1.0, 2, 3])] == [[1], [1]]
    assert [each.tolist() for each in run(y, seen, x=[0.0, 2, 3])] == [[0, 2, 3], [0]]


@pytest.mark.parametrize("index, chosen", [(0, [1, 10]), (2, [2, 20]), (7, [3, 20])])
def test_case_and_switch_case(run, index, chosen):
    i = static.data("i", [], "int64")
    first = case([(i < 1, lambda: i * 0 + 1), (i < 5, lambda: i * 0 + 2)], lambda: i * 0 + 3)
    assert run(first, switch_case(i, {2: lambda: i * 0 + 20, 0: lambda: i + 10}), i=index) == chosen


def test_a_loop_whose_length_depends_on_data_has_gradients(run):
    x = variable("x", [])
    _, y = while_loop(lambda n, y: y < 100, lambda n, y: (n + 1, y * x), [0, x * 1])
    assert run(y, x=3.0) == [243]
    assert run(y, *static.gradients(y, x), x=3.0) == [243, 405]


def test_a_loop_may_grow_a_variable_and_fill_an_array(run):
    x, rows = static.data("x", [1, 2]), paddle.tensor.create_array("float32")

    def body(i, grown):
        paddle.tensor.array_write(grown.mean(0), i, rows)
        return i + 1, paddle.concat([grown, grown[-1:] * 3])

    _, grown = while_loop(lambda i, grown: i < 2, body, [paddle.zeros([1], "int64"), x])
    means = paddle.tensor.tensor_array_to_tensor(rows, 0, use_stack=True)[0]
    assert grown.shape == means.shape == [-1, 2]
    assert [each.tolist() for each in run(grown, means, x=[[1.0, 2]])] == [[[1, 2], [3, 6], [9, 18]], [[1, 2], [2, 4]]]


def test_each_turn_of_a_loop_draws_other_numbers(run):
    loop = [paddle.zeros([], "int64"), paddle.zeros([4]), paddle.zeros([4])]
    _, last, before = while_loop(lambda i, *_: i < 2, lambda i, last, _: (i + 1, paddle.rand([4]), last), loop)
    assert len(np.unique([run(last, before), run(last, before)])) == 16


def test_py_func_with_a_gradient(run):
    x, y = variable("x", [2]), static.default_main_program().current_block().create_var("y", [2], "float32")
    static.py_func(np.tanh, x, y, lambda y, dy: dy * (1 - y**2), skip_vars_in_backward_input=x)
    fetches = y, *static.gradients(2 * y, x)
    for each in (0.5, 1.0, 2.0):
        np.testing.assert_allclose(
            run(*fetches, x=[each] * 2), [[np.tanh(each)] * 2, [2 / np.cosh(each) ** 2] * 2], 1e-5
        )


def test_print_shows_values_and_gradients_in_the_first_runs(run, capsys):
    x = variable("x", [3])
    (slope,) = static.gradients(static.Print(x, first_n=2, message="look", summarize=2) * 2.5, x)
    for _ in range(3):
        run(slope, x=[1.0, 2, 3])
    out = capsys.readouterr().out
    assert (out.count("data: [1 2]"), out.count("data: [2.5 2.5]"), out.count("message: look")) == (2, 2, 4)


@pytest.mark.parametrize(
    "values, dtype, text",
    [
        ([[1 / 3, 1e10], [-0.0, 123456.7]], "float32", "[4]:[0.333333 1e+10 -0 123457]"),
        ([np.inf, np.nan, 1e-5], "float64", "[3]:[inf nan 1e-05]"),
        ([0.1], "bfloat16", "[1]:[0.100098]"),
        ([0.1], "float16", "[1]:[0.0999756]"),
        ([True, False], "bool", "[2]:[1 0]"),
        ([65, -3], "int8", "[2]:[65 -3]"),
        (2**62, "int64", "[1]:[4611686018427387904]"),
        ([1 - 2.5j], "complex64", "[1]:[(1,-2.5)]"),
        ([], "float32", "[0]:[]"),
    ],
)
def test_print_var_spells_as_a_cpp_stream(values, dtype, text):
    parent, stream = static.Scope(), io.StringIO()
    parent.var("v").get_tensor().set(paddle.to_tensor(values, dtype))
    static.print_var(parent.new_scope(), "v", "v=", stream)
    assert stream.getvalue() == f"v={text}"


def test_print_var_logs_why_it_cannot_print(caplog):
    scope, stream = static.Scope(), io.StringIO()
    scope.var("bare"), scope.var("unset").get_tensor()
    for name in ("absent", "bare", "unset"):
        static.print_var(scope, name, "info", stream)
    assert not stream.getvalue()
    assert [each.rpartition("'")[2] for each in caplog.messages] == [
        " in the scope",
        " holds no tensor",
        " is not initialised",
    ]
