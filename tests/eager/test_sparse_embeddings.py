"""Row gradients: Paddle's answers, in a table's own buffer."""

import numpy as np
import pytest

import paddlejax as paddle
from paddlejax import nn, static
from paddlejax._core import flags
from paddlejax.nn import functional as F
from paddlejax.optimizer import SGD, Adagrad, Adam, Momentum

START = np.arange(12, dtype="float32").reshape(6, 2) / 4 + 1
BATCHES = [([1, 1, 2], [2, 0]), ([3, 3, 0], [3, 4]), ([1, 4, 4], [1, 1])]
# The first column after these batches: in dygraph and in Paddle 2's programs.
UPDATES = {
    "sgd": (SGD, {}, [0.9, 0.52, 1.5, 1.4, 1.74, 3.5]),
    "momentum": (Momentum, {}, [0.729, -0.398, 0.645, 0.41, 1.65, 3.5]),
    "adagrad": (Adagrad, {}, [0.9, 1.33753, 1.9, 2.4, 2.80037, 3.5]),
    "adam": (Adam, {}, [0.82095, 1.29507, 1.82095, 2.38379, 2.87378, 3.5]),
    "lazy": (Adam, {"lazy_mode": True}, [0.86806, 1.34836, 1.92559, 2.43612, 2.87378, 3.5]),
    "decay": (SGD, {"weight_decay": 0.1}, [0.87229, 0.49216, 1.45055, 1.34665, 1.67578, 3.39605]),
    "clip": (SGD, {"grad_clip": nn.ClipGradByNorm(3.0)}, [0.97485, 1.27458, 1.87423, 2.29804, 2.79252, 3.5]),
}


def table_of(start=START):
    return paddle.nn.Parameter(paddle.to_tensor(start))


def look_up(table, ids, **options):
    return F.embedding(paddle.to_tensor(ids), table, sparse=True, **options)


def trained_program(optimizer):
    paddle.enable_static()
    try:
        with static.program_guard(main := static.Program(), startup := static.Program()):
            table = nn.Embedding(6, 2, padding_idx=0, sparse=True, weight_attr=nn.initializer.Assign(START))
            a, b = (static.data(name, [None], "int64") for name in "ab")
            optimizer().minimize(table(a).square().sum() + table(b).sum())
        executor, scope = static.Executor(), static.Scope()
        executor.run(startup, scope=scope)
        for a, b in BATCHES:
            executor.run(main, {"a": a, "b": b}, scope=scope)
        return np.array(scope.find_var(table.weight.name).get_tensor())[:, 0]
    finally:
        paddle.disable_static()


@pytest.mark.parametrize("case", UPDATES)
def test_updates_with_repeated_ids_two_lookups_and_padding(case):
    (kind, options, expected), table = UPDATES[case], table_of()
    optimizer = kind(0.1, parameters=[table], **options)
    for a, b in BATCHES:
        (look_up(table, a, padding_idx=0).square().sum() + look_up(table, b, padding_idx=0).sum()).backward()
        optimizer.step()
        optimizer.clear_grad()
    np.testing.assert_allclose(table.numpy()[:, 0], expected, atol=2e-5)


@pytest.mark.parametrize("case", ["sgd", "adam", "lazy", "clip"])
def test_updates_in_a_program_of_paddle_2(case, monkeypatch):
    monkeypatch.setitem(flags._given, "enable_pir_api", False)
    kind, options, expected = UPDATES[case]
    np.testing.assert_allclose(trained_program(lambda: kind(0.1, **options)), expected, atol=2e-5)


def test_a_program_of_paddle_3_gets_the_dense_answer():
    expected = [1.0, 1.25288, 1.7812, 2.36806, 2.85704, 3.5]
    np.testing.assert_allclose(trained_program(lambda: Adam(0.1)), expected, atol=2e-5)


def test_adam_leaves_epsilon_uncorrected_in_other_rows():
    optimizer = Adam(0.1, epsilon=0.1, parameters=[table := table_of(np.ones((3, 1), "float32"))])
    for ids in [0, 2], [1, 2], [1, 2]:
        look_up(table, ids).sum().backward()
        optimizer.step()
        optimizer.clear_grad()
    np.testing.assert_allclose(table.numpy()[:, 0], [0.909678, 0.877123, 0.776768], atol=2e-6)


def test_grad_holds_the_rows_looked_up():
    look_up(table := table_of(), [1, 1, 0, 3]).sum().backward()
    assert (table.grad.is_selected_rows(), table.grad.rows(), table.grad.shape) == (True, [1, 1, 0, 3], [4, 2])
    look_up(table, [1, 1, 0, 3]).sum().backward()
    values, rows = table.gradient()
    assert (values[:, 0].tolist(), rows.tolist()) == ([2, 4, 2], [0, 1, 3])
    table.sum().backward()
    assert not table.grad.is_selected_rows()
    assert table.grad.numpy()[:, 0].tolist() == [3, 5, 1, 3, 1, 1]


def test_a_gradient_that_is_never_cleared_stays_bounded():
    table = table_of()
    for _ in range(5):
        look_up(table, [1, 4, 1]).sum().backward()
    assert table._grad.shape[0] <= 6
    assert (table.grad.rows(), table.grad.numpy()[:, 0].tolist()) == ([1, 4], [10, 5])


def test_code_that_knows_no_rows_gets_the_tables_shape():
    class Halving(nn.ClipGradByValue):
        def _dygraph_clip(self, params_grads):
            return [(p, grad * 0.5 + 0 * p) for p, grad in params_grads]

    table = table_of()
    assert paddle.grad(look_up(table, [2, 2]).sum(), table)[0].numpy()[:, 0].tolist() == [0, 0, 2, 0, 0, 0]
    look_up(table, [2, 2]).sum().backward()
    assert nn.utils.clip_grad_norm_([table], 9.0).item() == pytest.approx(8**0.5)
    SGD(1.0, [table], grad_clip=Halving(1.0)).step()
    assert (START - table.numpy())[:, 0].tolist() == [0, 0, 1, 0, 0, 0]


@pytest.mark.parametrize("engine", ["xla"], indirect=True)
def test_rows_are_written_in_place_at_any_batch_size_and_put_back_on_failure(engine):
    expected = np.zeros((40_000, 1), "float32")
    optimizer = SGD(1.0, [table := table_of(expected)])

    def step(ids, position=0.0):
        # An index that comes from a float is checked only while the step runs.
        unchecked = paddle.gather(paddle.ones([1]), (paddle.to_tensor([position]) * 1.0).int())
        (look_up(table, ids) * unchecked).sum().backward()
        del unchecked
        optimizer.step()
        optimizer.clear_grad()

    places = []
    for ids in [7, 7, 1], [7, 3, 3, 3, 9], [0] * 7, [5, 7, 5, 2, 2], [1, 2, 3, 4, 4], [9, 9, 8, 8, 1]:
        step(ids)
        np.subtract.at(expected, ids, 1)
        places.append(table._lazy.data.unsafe_buffer_pointer())
    assert places[-1] == places[-2]
    with pytest.raises(IndexError):
        step([1, 2, 3, 4, 4], position=1.0)
    np.testing.assert_array_equal(table.numpy(), expected)
