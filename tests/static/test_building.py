"""What a program knows while it is built, and what it refuses then or when it runs."""

import inspect

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import paddlejax as paddle
from paddlejax import nn, static

F = nn.functional


def ramp(*shape):
    return np.arange(np.prod(shape), dtype="float32").reshape(shape)


def here():
    return f"test_building.py:{inspect.currentframe().f_back.f_lineno}"


@pytest.mark.parametrize(
    "function, shape",
    [
        (lambda x: x + paddle.ones([5, 6]), [5, 6]),
        (lambda x: paddle.concat([x, paddle.ones([5, 2])], 1), [5, 8]),
        (lambda x: paddle.concat([x, paddle.ones([5, 6])]), [-1, 6]),
        (lambda x: x.reshape([0, 2, -1]), [-1, 2, 3]),
        (lambda x: x.reshape([-1, 2]), [-1, 2]),
        (lambda x: x.T @ paddle.ones([5, 7]), [6, 7]),
        (lambda x: x[:3], [-1, 6]),
        (lambda x: x[5000:], [-1, 6]),
        (lambda x: x[-1], [6]),
        (lambda x: x[::-2, 1:3], [-1, 2]),
        (lambda x: x[paddle.shape(x)[0] // 2], [6]),
        (lambda x: x[: paddle.shape(x)[0] - 1], [-1, 6]),
        (lambda x: x.split([2, 3])[1], [3, 6]),
        (lambda x: x[x > 7], [-1]),
        (lambda x: paddle.zeros(paddle.shape(x)), [-1, 6]),
        (lambda x: paddle.ones([paddle.shape(x)[1], paddle.shape(x)[0]]), [6, -1]),
        (lambda x: paddle.arange(paddle.shape(x)[0]), [-1]),
        (lambda x: paddle.ones([6]).expand_as(x), [-1, 6]),
        (lambda x: paddle.to_tensor([x.sum(), x.max()]), [2]),
        (lambda x: x / paddle.numel(x), [-1, 6]),
    ],
)
def test_unknown_sizes_are_declared_and_give_dynamic_modes_values(run, function, shape):
    y = function(static.data("x", [None, 6]))
    assert y.shape == shape
    got = [run(y, x=ramp(5, 6))[0] for _ in range(2)]
    paddle.disable_static()
    for each in got:
        np.testing.assert_allclose(each, function(paddle.to_tensor(ramp(5, 6))).numpy(), 1e-6, strict=True)


sizes = st.lists(st.sampled_from([1, 3, 4]), min_size=1, max_size=3)


@settings(max_examples=40)
@given(sizes, sizes, st.lists(st.booleans(), min_size=6, max_size=6))
def test_a_declared_size_of_a_broadcast_is_never_wrong(first, second, hidden):
    try:
        true = np.broadcast_shapes(first, second)
    except ValueError:
        return
    paddle.enable_static()
    try:
        with static.program_guard(static.Program()):
            x = static.data("x", [None if hide else size for size, hide in zip(first, hidden)])
            y = static.data("y", [None if hide else size for size, hide in zip(second, hidden[3:])])
            declared = (x + y).shape
    finally:
        paddle.disable_static()
    assert len(declared) == len(true)
    assert all(size in (-1, real) for size, real in zip(declared, true))


def test_a_write_to_part_of_an_unknown_batch(run):
    x = static.data("x", [None, 2])
    y = x * 1
    y[-1], y[:1, 1] = 9.0, x[-1:, 0]
    np.testing.assert_array_equal(run(y, x=ramp(3, 2))[0], [[0, 4], [2, 3], [9, 9]])


def test_a_validator_raises_while_building(run):
    with pytest.raises(ValueError, match=r"add on float32\[-1, 3\], float32\[4\]"):
        static.data("x", [None, 3]) + paddle.ones([4])


def test_a_run_time_error_names_the_op_and_the_line(run):
    y, line = static.data("x", [None]) + static.data("y", [None]), here()
    with pytest.raises(ValueError, match=rf"add at .*{line} on float32\[2\], float32\[3\]"):
        run(y, x=ramp(2), y=ramp(3))


def test_an_index_out_of_range_names_the_line_in_a_compiled_step_too(run):
    y, line = F.embedding(static.data("ids", [2], "int64") + 1, paddle.ones([4, 2])), here()
    for _ in range(3):
        run(y, ids=np.array([0, 2]))
    with pytest.raises(ValueError, match=f"embedding at .*{line}"):
        run(y, ids=np.array([0, 3]))
    assert run(y, ids=np.array([0, 2]))[0].shape == (2, 2)


def test_an_op_in_place_may_not_broadcast_its_target(run):
    with pytest.raises(ValueError, match="its target"):
        static.data("a", [3]).add_(static.data("b", [2, 3]))
    y = static.data("x", [None, 3]).add_(static.data("y", [None, 3]))
    np.testing.assert_array_equal(run(y, x=ramp(2, 3), y=ramp(1, 3))[0], ramp(2, 3) + ramp(1, 3))
    with pytest.raises(ValueError, match=r"in place gives shape \[2, 3\], but its target has \[1, 3\]"):
        run(y, x=ramp(1, 3), y=ramp(2, 3))


@pytest.mark.parametrize("fed", [ramp(2, 4), ramp(2, 3, 2), ramp(2, 3).astype("float64")])
def test_a_feed_of_the_wrong_type_is_refused(run, fed):
    with pytest.raises(ValueError, match="input 'x' must have"):
        run(static.data("x", [None, 3]) * 2, x=fed)


def test_a_missing_feed_is_a_key_error(run):
    with pytest.raises(KeyError, match="'x'"):
        run(static.data("x", [2]) * 2)


def test_a_variable_has_no_elements(run):
    x = static.data("x", [1])
    assert isinstance(x, static.Variable)
    for read in (bool, float, np.asarray, lambda x: x.backward()):
        with pytest.raises(TypeError, match="graph"):
            read(x)


def test_a_variable_of_another_program_is_refused(run):
    x = static.data("x", [1])
    with static.program_guard(static.Program()):
        with pytest.raises(ValueError, match="x belongs to another program"):
            x + 1
        with pytest.raises(ValueError, match="x belongs to another program"):
            run(x)


@pytest.mark.parametrize("out", [None, "wrong"])
def test_compat_refuses_out(run, out):
    x = static.data("x", [3])
    with pytest.raises(RuntimeError, match="only in dynamic mode"):
        paddle.compat.max(x, out=out or x)


def test_a_program_lists_its_ops_and_variables(run):
    y = F.relu(nn.Linear(3, 2)(static.data("x\x1b", [None, 3])))
    program = static.default_main_program()
    assert [op.type for op in program.global_block().ops] == ["linear_v2", "relu"]
    assert [each.name for each in program.all_parameters()] == ["linear_0.w_0", "linear_0.b_0"]
    assert program.global_block().var(y.name) is y
    assert f"{y.name}: float32[-1, 2] = relu(" in str(program)
    assert "data x\\x1b: float32[-1, 3]" in str(program)


def test_a_view_is_a_copy_and_a_write_that_nothing_would_see_is_refused(run):
    x = static.data("x", [2, 2]) + 1
    flat = x.reshape([4])
    flat[0] = 9
    assert [each.sum() for each in run(x, flat, x=ramp(2, 2))] == [10, 18]
    x[0][1] = 9
    with pytest.raises(ValueError, match="goes into a view"):
        run(x, x=ramp(2, 2))


def test_multinomial_knows_how_many_it_draws(run):
    picks = paddle.multinomial(paddle.static.data("weights", [5]), 3)
    assert picks.shape == [3]
    assert sorted(run(picks, weights=np.float32([0, 1, 1, 0, 1]))[0]) == [1, 2, 4]


def test_a_program_leaves_the_tensors_of_dynamic_mode_alone(run):
    with paddle.base.dygraph.guard():
        norm, own = nn.BatchNorm1D(2), paddle.ones([2])
    x = static.data("x", [3, 2])
    with pytest.raises(TypeError, match="only in dynamic mode"):
        norm(x)
    norm.bias.set_value(np.float32([5, 7]))
    paddle.assign(x[1], own)
    assert run(own * 2, x=ramp(3, 2))[0].tolist() == [4, 6]
    with paddle.base.dygraph.guard():
        assert norm._mean.tolist() == [0, 0] and own.tolist() == [1, 1] and norm.bias.tolist() == [5, 7]
