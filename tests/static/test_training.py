"""A program trains just as the same code does in dynamic mode."""

import numpy as np
import pytest

import paddlejax as paddle
from paddlejax import nn, optimizer, static
from paddlejax._eager import running

F = nn.functional
X = np.random.RandomState(0).randn(6, 1, 4, 4).astype("float32")
LABELS = np.array([0, 1, 2, 0, 1, 2])


def network():
    return nn.Sequential(
        nn.Conv2D(1, 2, 3), nn.BatchNorm2D(2), nn.ReLU(), nn.Flatten(), nn.Dropout(0.3), nn.Linear(8, 3)
    )


def built():
    logits = network()(static.data("x", [None, 1, 4, 4]))
    return logits, F.cross_entropy(logits, static.data("y", [None], "int64"))


@pytest.mark.parametrize(
    "make",
    [
        lambda rate, p: optimizer.Momentum(rate, parameters=p, weight_decay=0.1),
        lambda rate, p: optimizer.AdamW(rate, parameters=p, epsilon=1e-3, grad_clip=nn.ClipGradByGlobalNorm(0.5)),
        lambda rate, p: optimizer.RMSProp(rate, parameters=p, epsilon=1e-2),
    ],
)
def test_losses_follow_dynamic_mode_with_its_random_numbers(run, make):
    def losses(step, schedule):
        return [(step(), schedule.step())[0] for _ in range(5)]

    loss, schedule = built()[1], optimizer.lr.StepDecay(0.05, 2)
    make(schedule, None).minimize(loss)
    paddle.seed(3)
    got = losses(lambda: run(loss, x=X, y=LABELS)[0], schedule)

    paddle.disable_static()
    paddle.seed(3)
    net, schedule = network(), optimizer.lr.StepDecay(0.05, 2)
    rule = make(schedule, net.parameters())

    def step():
        loss = F.cross_entropy(net(paddle.to_tensor(X)), paddle.to_tensor(LABELS))
        loss.backward()
        rule.step()
        rule.clear_grad()
        return float(loss)

    np.testing.assert_allclose(got, losses(step, schedule), 1e-4)


def test_a_step_is_one_executable_whose_state_stays_on_the_device(run, monkeypatch):
    monkeypatch.setenv("PADDLEJAX_ENGINE", "xla")
    loss = nn.Linear(256, 256)(static.data("x", [2, 256])).square().mean()
    optimizer.Adam(0.01).minimize(loss)
    run(loss, x=np.ones((2, 256), "float32"))
    runs, run_recorded = [], running._Recorded.run
    monkeypatch.setattr(running._Recorded, "run", lambda self, *args: runs.append(self) or run_recorded(self, *args))
    for _ in range(3):
        run(loss, x=np.ones((2, 256), "float32"))
    assert runs == runs[:1] * 3
    assert len(runs[0]._executable.signature.donated) == 3
    assert not isinstance(static.global_scope()._read("linear_0.w_0")._lazy.data, np.ndarray)


@pytest.mark.parametrize("late", [False, True])
def test_a_clone_for_testing_changes_nothing_and_drops_nothing(run, late):
    (logits, loss), main = built(), static.default_main_program()
    test = main.clone(for_test=True)
    optimizer.SGD(0.1).minimize(loss)
    best = logits.argmax(1)
    test = main.clone(for_test=True) if late else test
    run(loss, x=X, y=LABELS)
    state = {name: np.array(each) for name, each in main.state_dict().items()}
    first, alone = run(logits, program=test, x=X)[0], run(logits, program=test, x=X[:1])[0]
    np.testing.assert_allclose(first[:1], alone, atol=1e-6)
    np.testing.assert_equal({name: np.array(each) for name, each in main.state_dict().items()}, state)
    if late:
        np.testing.assert_array_equal(run(best, program=test, x=X)[0], first.argmax(1))


def test_programs_share_parameters_by_name(run):
    def build():
        with paddle.utils.unique_name.guard():
            return nn.Linear(2, 1)(static.data("x", [1, 2]))

    y, other = build(), static.Program()
    optimizer.SGD(1.0).minimize(y.sum())
    with static.program_guard(other):
        again = build()
    x = np.ones((1, 2), "float32")
    np.testing.assert_allclose(run(y, x=x)[0] - 3, run(again, program=other, x=x)[0], 1e-5)


def test_gradients_of_gradients_and_where_they_stop(run):
    x, unused = static.data("x", [None]), static.data("unused", [1])
    x.stop_gradient = unused.stop_gradient = False
    first, nothing = static.gradients(x**3 + x.detach() * x, [x, unused])
    assert nothing is None
    np.testing.assert_allclose(run(first, *static.gradients(first, x), x=np.float32([1, 2])), [[4, 14], [6, 12]])


def test_the_startup_program_must_run_and_takes_a_seed(run):
    weight, startup = static.create_parameter([3], "float32"), static.default_startup_program()
    with pytest.raises(RuntimeError, match="run the startup program"):
        static.Executor().run(fetch_list=[weight])
    draws = []
    for startup.random_seed in (1, 1, 2):
        static.Executor().run(startup)
        draws.append(np.array(weight.get_value()).tolist())
    assert draws[0] == draws[1] != draws[2]


def test_an_initializer_and_set_value_reach_the_scope(run):
    layer = nn.Linear(1, 1)
    nn.initializer.Constant(2.0)(layer.weight)
    y = layer(static.data("x", [1]))
    assert run(y, x=[3.0]) == [6]
    layer.bias.set_value(np.float32([1]))
    assert run(y, x=[3.0]) == [7]


def test_a_global_variable_counts_runs(run):
    count = static.create_global_var([1], 0, "int64", persistable=True)
    paddle.increment(count)
    assert [run(count)[0].item() for _ in range(4)] == [1, 2, 3, 4]


def test_training_resumes_from_a_checkpoint(run, tmp_path):
    loss = nn.Linear(16, 1)(static.data("x", [None, 16])).square().mean()
    optimizer.Adam(0.1).minimize(loss)
    main, x = static.default_main_program(), X.reshape(6, 16)
    run(loss, x=x)
    static.save(main, tmp_path / "step")
    expected = [run(loss, x=x) for _ in range(2)]
    with static.scope_guard(static.Scope()):
        static.load(main, tmp_path / "step")
        np.testing.assert_allclose([run(loss, x=x) for _ in range(2)], expected, 1e-6)
    with pytest.raises(ValueError, match=r"linear_0.b_0 is float32\[1\], but the new value is float32\[2\]"):
        static.set_program_state(main, {"linear_0.b_0": np.ones(2, "float32")})


def test_an_optimizer_that_was_given_parameters_updates_those(run):
    first, second = (
        static.create_parameter([1], "float32", default_initializer=nn.initializer.Constant(1)) for _ in "ab"
    )
    loss = (first * second * static.data("x", [1])).sum()
    optimizer.SGD(0.25, parameters=[first]).minimize(loss)
    assert [run(loss, x=np.float32([2]))[0] for _ in range(3)] == [2, 1, 0]
