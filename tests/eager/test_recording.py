"""Recording must be invisible: the same values and errors however and wherever the ops run."""

import gc
import subprocess
import sys
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import paddlejax as paddle
from paddlejax import nn
from paddlejax._core.graph import Graph, Node
from paddlejax._core.lru import Lru
from paddlejax._eager import dispatch, recording, running
from paddlejax._engine import policy
from paddlejax._engine.xla import report

F = nn.functional


@pytest.fixture(autouse=True)
def fresh_caches(monkeypatch):
    recording.flush()
    for module, cache in (running, "_by_recording"), (running, "_by_graph"), (policy, "_variants"):
        monkeypatch.setattr(module, cache, Lru(64))
    report._history.clear()


def written(target, source, write):
    if target.stop_gradient or not target.is_leaf:
        write(target, source)
    return target


def backward(x, _):
    (x * x).sum().backward(retain_graph=True)
    return x


def slope(x, y):
    (found,) = [None] if x.stop_gradient else paddle.grad(x.sin() * y, x, create_graph=True)
    return x if found is None else found


MOVES = {
    "add": lambda x, y: x + y,
    "scale": lambda x, y: 0.5 * x - 1,
    "product": lambda x, y: (x @ y).tanh(),
    "softmax": lambda x, y: F.softmax(x * y, 0),
    "dropout": lambda x, y: F.dropout(x, 0.3) + paddle.randn([3, 3]),
    "gather": lambda x, y: x[(y[0] * 0).astype("int64") + paddle.to_tensor([2, 0, 0])],
    "read": lambda x, y: x + float(y.mean()),
    "transpose": lambda x, y: x.T,
    "reshape": lambda x, y: x.reshape([9]).reshape([3, 3]),
    "detach": lambda x, y: x.detach(),
    "add in place": lambda x, y: written(x, y, lambda a, b: a.add_(b.cos())),
    "assign a row": lambda x, y: written(x, y, lambda a, b: a.__setitem__(1, b[:, 0])),
    "clear through a view": lambda x, y: written(x.detach()[:, 1:], y, lambda a, b: a.zero_()) is None or x,
    "backward": backward,
    "slope": slope,
}


def play(moves, **environment):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(f"PADDLEJAX_{name}", value)
        recording.flush()
        paddle.seed(1)
        values = np.random.default_rng(0).standard_normal((3, 3, 3), "float32")
        tensors = [paddle.to_tensor(each, stop_gradient=number == 2) for number, each in enumerate(values)]
        for name, first, second in moves:
            tensors.append(MOVES[name](tensors[first % len(tensors)], tensors[second % len(tensors)]))
        return [each.numpy() for each in [*tensors, *(leaf.grad for leaf in tensors[:2] if leaf.grad is not None)]]


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from(sorted(MOVES)), st.integers(0, 11), st.integers(0, 11)), max_size=10))
def test_any_sequence_gives_the_same_values_on_every_path(moves):
    want = play(moves, ENGINE="host", OP_BY_OP="1")
    np.testing.assert_equal(play(moves, ENGINE="host"), want)
    np.testing.assert_allclose(play(moves, ENGINE="xla"), want, rtol=1e-4, atol=1e-4)


def trainer(width=8):
    paddle.seed(0)
    net = nn.Sequential(nn.Linear(4, width), nn.ReLU(), nn.Dropout(0.1), nn.Linear(width, width))
    schedule = paddle.optimizer.lr.CosineAnnealingDecay(0.01, 50)
    optimizer = paddle.optimizer.AdamW(schedule, parameters=net.parameters(), grad_clip=nn.ClipGradByGlobalNorm(1.0))

    def step(number, rows=5):
        loss = (net(paddle.randn([rows, 4])) - 1 / (1 + number)).square().mean() * float(number % 3)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        schedule.step()
        return loss

    return net, step


def test_changing_numbers_and_learning_rates_compile_once():
    _, step = trainer()
    for number in range(150):
        step(number)
    (entry,) = paddle.compile_report()
    assert "_adam" in entry.what
    assert "since it keeps running, on float32[4, 8]" in str(entry)


def policy_for(ops):
    return policy.CompilePolicy(Graph((), tuple(Node("relu", {}, ()) for _ in range(ops)), ()))


def test_one_of_many_shapes_is_compiled_much_later_than_a_loops_only_one():
    def runs_until_compiled(ops, shapes):
        accounts = policy_for(ops)
        return next(n // shapes for n in range(10**6) if accounts.earns_exact(n % shapes, 10_000))

    assert [runs_until_compiled(100 + n, shapes) for n, shapes in enumerate([1, 3, 100])] == [13, 13, 107]


def test_one_of_many_shapes_is_not_compiled_for_coming_twice_in_a_row():
    accounts = policy_for(20)
    assert not any(accounts.earns_exact(shape, 60_000) for shape in [*range(40), 39])
    accounts = policy_for(21)
    assert [accounts.earns_exact(0, 60_000) for _ in range(2)] == [False, True]


def test_the_gradients_of_convolutions_are_dear_to_compile_for_many_shapes():
    def runs_until_compiled(op):
        accounts = policy.CompilePolicy(Graph((), (Node(op, {}, ()),) * 5, ()))
        return next(n // 100 for n in range(10**5) if accounts.earns_exact(n % 100, 10_075))

    assert list(map(runs_until_compiled, ["conv2d", "add_grad", "conv2d_grad"])) == [34, 17, 104]


def test_shapes_that_never_repeat_never_compile_and_leave_bounded_caches(monkeypatch):
    monkeypatch.setattr(dispatch, "_GENERATION", 50)
    for size in range(1, 100):
        x = paddle.to_tensor(np.ones((size, 2), "float32"))
        assert float(F.softmax(x @ x.T * 2).sum()) == pytest.approx(size, 1e-4)
    assert paddle.compile_report() == []
    assert len(dispatch._typed_ops[0]) <= 50


def test_a_loop_that_never_reads_keeps_nothing(monkeypatch):
    monkeypatch.setenv("PADDLEJAX_ENGINE", "host")
    monkeypatch.setattr(recording, "_MAX_STEPS", 100)
    x = paddle.zeros([2])
    for _ in range(5000):
        x = x + 1
    gc.collect()
    assert sum(type(each) is recording.LazyArray for each in gc.get_objects()) < 2000
    assert x.tolist() == [5000, 5000]


def test_a_seeded_script_gives_the_same_bits_with_a_cold_and_a_warm_cache():
    script = "import test_recording as t; net, step = t.trainer(); print([float(step(n)).hex() for n in range(30)])"
    command = [sys.executable, "-c", f"import os, sys; sys.path.insert(0, os.path.dirname({__file__!r})); {script}"]
    first, second = (subprocess.check_output(command, text=True) for _ in range(2))
    assert first == second
    assert first.count("0x") == 30


def test_an_error_comes_at_the_call_even_for_a_known_op(engine):
    table = paddle.ones([4, 2])
    for _ in range(2):
        F.embedding(paddle.to_tensor([3]), table)
        with pytest.raises(ValueError, match=r"embedding.*index 4 is outside \[0, 4\)"):
            F.embedding(paddle.to_tensor([4]), table)
        with pytest.raises(ValueError, match=r"matmul on float32\[4, 2\], float32\[4, 2\]"):
            (table * 2) @ table


def test_an_old_value_survives_the_donation_of_its_buffer(monkeypatch):
    monkeypatch.setenv("PADDLEJAX_ENGINE", "xla")
    net, step = trainer(256)
    kept = []
    for number in range(6):
        step(1)
        if number % 2:
            kept.append((net[3].weight.numpy(), paddle.to_tensor(net[3].weight), np.from_dlpack(net[3].weight.clone())))
    assert any(each._executable.signature.donated for _, each in running._by_recording.items())
    for copy, tensor, shared in kept:
        np.testing.assert_array_equal([tensor.numpy(), shared], [copy, copy])


def test_a_pending_tensor_may_cross_threads(engine):
    x, results = paddle.ones([3]), []
    (x + 1).numpy()
    pending = x + 1

    def use():
        with paddle.no_grad():
            results.append(pending + 1)

    threads = [threading.Thread(target=use) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert paddle.is_grad_enabled()
    assert [each.tolist() for each in results] == [[3, 3, 3]] * 4


def test_a_py_layer_has_second_derivatives(engine):
    class Exp(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x, y := (x * x).exp())
            return y

        @staticmethod
        def backward(ctx, grad):
            x, y = ctx.saved_tensor()
            return grad * 2 * x * y

    x = paddle.to_tensor([0.5], stop_gradient=False)
    (first,) = paddle.grad(Exp.apply(x), x, create_graph=True)
    assert float(paddle.grad(first, x)[0]) == pytest.approx(3 * np.exp(0.25))


def test_master_weights_gather_steps_too_small_for_half_precision(engine):
    weight = paddle.create_parameter([1], "float16", default_initializer=nn.initializer.Constant(1))
    optimizer = paddle.optimizer.SGD(1e-4, [weight], multi_precision=True)
    for _ in range(20):
        weight.backward()
        optimizer.step()
        optimizer.clear_grad()
    assert float(weight) == np.float16(0.998)
    assert float(optimizer.state_dict()["master_weights"][weight.name]) == pytest.approx(0.998)


def test_momentum_rescales_gradients_though_paddles_cpu_kernel_does_not():
    weight = paddle.create_parameter([1], "float32", default_initializer=nn.initializer.Constant(1))
    weight.backward()
    paddle.optimizer.Momentum(0.5, parameters=[weight], rescale_grad=0.25).step()
    assert float(weight) == 0.875


def test_a_mask_is_as_wide_as_each_calls_longest_sequence():
    masks = [paddle.nn.functional.sequence_mask(paddle.to_tensor([1, n])) for n in (2, 3)]
    assert [mask.tolist() for mask in masks] == [[[1, 0], [1, 1]], [[1, 0, 0], [1, 1, 1]]]


def test_reading_a_large_table_is_no_reason_to_compile(monkeypatch):
    monkeypatch.setenv("PADDLEJAX_ENGINE", "auto")
    table, before = paddle.to_tensor(np.ones((1 << 20, 8), "float32")), len(report.compile_report())
    rows = [float((F.embedding(paddle.to_tensor([n]), table) * 2 + 1).sum()) for n in range(30)]
    assert rows == [24] * 30 and len(report.compile_report()) == before
