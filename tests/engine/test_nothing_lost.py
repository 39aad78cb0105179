"""Weights survive a step that fails, a signal, another thread and a fork."""

import contextlib
import io
import itertools
import linecache
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest

import paddlejax as paddle
from paddlejax import nn, static
from paddlejax._eager import tape

F = nn.functional
WIDTH = 192  # Weights this large are overwritten in place.


def computed(indices):
    """Indices that come out of float arithmetic, and so are not known until the step runs."""
    return (paddle.to_tensor(indices, "float32") * 1).astype("int64")


class Tagger(nn.Layer):
    def __init__(self):
        super().__init__()
        self.table, self.norm, self.head = nn.Embedding(4, WIDTH), nn.BatchNorm1D(WIDTH), nn.Linear(WIDTH, WIDTH)
        self.sometimes = self.create_parameter([1])

    def forward(self, ids, labels):
        return F.cross_entropy(self.head(self.norm(self.table(ids))), labels) + self.head.bias.square().sum()


def snapshot(*owners):
    return [each.numpy() for owner in owners for each in owner.state_dict().values()]


@pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
@pytest.mark.parametrize("indices", [computed, lambda each: paddle.to_tensor(each, "int32").astype("int64")[:] + 0])
@pytest.mark.parametrize("read_early", [False, True])
def test_skipping_a_batch_that_fails_leaves_no_trace_of_it(engine, graph, indices, read_early):
    def train(batches):
        paddle.seed(0)
        net, errors = Tagger(), 0
        optimizer = paddle.optimizer.AdamW(0.1, parameters=net.parameters())
        forward = paddle.jit.to_static(net, full_graph=True) if graph else net
        net.sometimes.sum().backward()  # From now on its gradient is zero, and it moves by momentum alone.
        for ids in batches:
            try:
                loss = forward(indices(ids), indices([1, 2]))
                if read_early:
                    float(loss)
                loss.backward()
                optimizer.step()
                optimizer.clear_grad()
            except ValueError as error:
                errors += "embedding" in str(error)
        return errors, snapshot(net, optimizer)

    good = [[0, 1], [2, 3], [1, 3]]
    errors, state = train([*good, [0, 4], *good, [-1, 0]])
    assert errors == 2
    for got, want in zip(state, train(good * 2)[1], strict=True):
        np.testing.assert_allclose(got, want, atol=1e-4)


def test_a_static_run_that_fails_leaves_the_scope_as_it_was(engine):
    paddle.enable_static()
    try:
        with (
            static.program_guard(main := static.Program(), startup := static.Program()),
            static.scope_guard(static.Scope()),
        ):
            labels, net = static.data("labels", [2]), Tagger()
            loss = net(paddle.to_tensor([0, 1]), (labels * 1).astype("int64"))
            paddle.optimizer.Adam(0.1).minimize(loss)
            (executor := static.Executor()).run(startup)
            for _ in range(3):
                executor.run(main, {"labels": np.float32([0, 1])}, [loss])
            before = {name: np.array(each) for name, each in main.state_dict().items()}
            with pytest.raises(IndexError, match="cross_entropy"):
                executor.run(main, {"labels": np.float32([0, WIDTH])}, [loss])
            np.testing.assert_equal({name: np.array(each) for name, each in main.state_dict().items()}, before)
    finally:
        paddle.disable_static()


def test_an_index_from_host_data_raises_on_its_line(engine):
    table = paddle.arange(4.0)
    lookup = paddle.jit.to_static(lambda ids: paddle.gather(table, ids - 1), full_graph=True)
    for function in lambda ids: paddle.gather(table, ids - 1), lookup:
        for _ in range(3):
            assert function(paddle.to_tensor([[2]], "int32").squeeze(0).astype("int64") * 2).tolist() == [3]
        with pytest.raises(IndexError, match=r"gather.*index 5 is outside"):
            function(paddle.to_tensor([[3]], "int32").squeeze(0).astype("int64") * 2)


def failing(table):
    assert paddle.gather(table * 2, computed([0])).tolist() == [0]
    return paddle.gather(table * 2, computed([9]))


def test_a_failed_result_raises_whenever_and_wherever_it_is_needed(engine, tmp_path):
    table = paddle.arange(3.0)
    failed, innocent = failing(table), table * 2
    with ThreadPoolExecutor(1) as pool, pytest.raises(IndexError, match="gather"):
        pool.submit(failed.numpy).result()
    uses = failed.item, failed.numpy, lambda: failed + 1, lambda: table[:1].set_value(failed)
    for use in *uses, lambda: paddle.save({"x": failed}, str(tmp_path / "x")):
        with pytest.raises(IndexError, match="gather"):
            use()
    assert (innocent.tolist(), table.tolist(), os.listdir(tmp_path)) == ([0, 2, 4], [0, 1, 2], [])


def test_a_failure_that_nothing_reads_is_raised_once(engine):
    table = paddle.arange(3.0)
    failing(table)
    innocent = table * 2
    with pytest.raises(IndexError, match="gather"):
        innocent.numpy()
    assert innocent.tolist() == [0, 2, 4]


@pytest.mark.parametrize("target_of", [lambda x: x, lambda x: x.reshape([-1])], ids=["itself", "a view"])
def test_a_write_that_fails_keeps_the_writes_before_it(engine, target_of):
    for position in 0, 9:
        rows = paddle.to_tensor([0.0, 0, 0])
        with contextlib.suppress(IndexError):
            target_of(rows).add_(paddle.ones([3]))
            target_of(rows).scatter_(computed([position]), paddle.to_tensor([5.0]))
            rows.numpy()
    assert rows.tolist() == [1, 1, 1]


def test_no_gradient_comes_from_a_failed_result(engine):
    for position in 0, 9:
        table, other = (paddle.to_tensor([1.0, 2], stop_gradient=False) for _ in range(2))
        other.sum().backward()
        loss = paddle.gather(table, computed([position])).sum() + other.sum()
        for _ in range(2):
            with contextlib.suppress(IndexError):
                loss.backward(retain_graph=True)
                loss.item()
    assert other.grad.tolist() == [1, 1]


def test_weights_stay_when_memory_runs_out(monkeypatch):
    monkeypatch.setenv("PADDLEJAX_ENGINE", "host")
    net, step = trainer()
    for _ in range(2):
        step()
    before = snapshot(net)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(np, "square", lambda _: np.empty(1 << 60, bool))
        step()
    np.testing.assert_equal(snapshot(net), before)


def trainer():
    net, x = nn.Linear(WIDTH, WIDTH), paddle.ones([2, WIDTH])
    optimizer = paddle.optimizer.Momentum(1e-4, parameters=net.parameters())

    def step():
        optimizer.clear_grad()
        net(x).square().mean().backward()
        optimizer.step()

    return net, step


@contextlib.contextmanager
def signal_at(line, handler):
    """Raises SIGUSR1 before that line of those that run in paddlejax. Yields a list that says whether it did."""
    lines, raised, package = itertools.count(), [], str(Path(paddle.__file__).parent)

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(package):
            return None
        # The end of a `with` block counts as that line again, but no real signal is handled there.
        is_with = linecache.getline(frame.f_code.co_filename, frame.f_lineno).lstrip().startswith("with ")
        if event == "line" and not is_with and next(lines) == line:
            raised.append(True)
            signal.raise_signal(signal.SIGUSR1)
        return trace

    outer = signal.signal(signal.SIGUSR1, lambda *_: handler())
    sys.settrace(trace)
    try:
        yield raised
    finally:
        sys.settrace(None)
        signal.signal(signal.SIGUSR1, outer)


def test_a_handler_may_exit_at_any_line(engine):
    net, step = trainer()
    for line in itertools.count(0, 5):
        with contextlib.suppress(SystemExit), paddle.enable_grad():
            step()
            with signal_at(line, sys.exit) as raised:
                step()
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PADDLEJAX_ENGINE", "host")  # Or each half of a step would be compiled.
            assert all(np.isfinite(each).all() for each in snapshot(net))
            paddle.device.synchronize()
        assert not jax.config.jax_enable_x64
        assert getattr(tape._running, "reached", None) is None  # Or no later pass would average its gradients.
        if not raised:
            break
    assert line > 500


def test_a_handler_may_save_and_compute_at_any_line_without_changing_the_training(engine):
    def handler():
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PADDLEJAX_ENGINE", "host")
            assert (paddle.ones([1]) * 3).tolist() == [3]
            paddle.save(net.state_dict(), io.BytesIO())

    (net, step), (twin, twin_step) = trainer(), trainer()
    twin.set_state_dict(net.state_dict())
    for line in itertools.count(0, 7):
        with signal_at(line, handler) as raised:
            step()
        twin_step()
        if not raised:
            break
    assert line > 500
    np.testing.assert_allclose(net.weight.numpy(), twin.weight.numpy(), atol=1e-5)


def test_threads_may_evaluate_while_another_trains(monkeypatch):
    monkeypatch.setenv("PADDLEJAX_ENGINE", "xla")
    (net, step), x = trainer(), paddle.ones([2, WIDTH])
    for _ in range(3):
        step()
    monkeypatch.setenv("PADDLEJAX_ENGINE", "auto")  # The step stays compiled, and the halves of one are not.
    evaluate = paddle.no_grad()(lambda: [float(net(x).sum()) for _ in range(150)])
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(2) as pool:
            evaluations = [pool.submit(evaluate) for _ in range(2)]
            while not all(each.done() for each in evaluations):
                step()
    finally:
        sys.setswitchinterval(interval)
    assert np.isfinite([each.result() for each in evaluations]).all()


FORKING = """
import os, signal, paddlejax as paddle
x = paddle.to_tensor([[1.0] * 1024] * 1024)
y = x @ x @ x @ x
paddle.device.Event().record()
pending = y / 2**30
if not (child := os.fork()):
    signal.alarm(20)
    os._exit(int(pending.numpy().min() != 1 or paddle.linalg.det(paddle.eye(2) + pending[:2, :2]).item() != 3))
assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_work_is_under_way_can_read_it_and_go_on():
    variables = os.environ | {"PADDLEJAX_ENGINE": "xla", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-W", "ignore", "-c", FORKING], env=variables, check=True)


def test_a_new_thread_starts_in_the_mode_that_was_last_chosen():
    def mode_in_thread():
        seen = []
        thread = threading.Thread(target=lambda: seen.append(paddle.in_dynamic_mode() or static.data("x", [1]).name))
        thread.start()
        thread.join()
        return seen[0]

    paddle.enable_static()
    try:
        with static.program_guard(program := static.Program()):
            assert mode_in_thread() == "x"
        assert "x" in [each.name for each in program.list_vars()]
    finally:
        paddle.disable_static()
    assert mode_in_thread() is True
