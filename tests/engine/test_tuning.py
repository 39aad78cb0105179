"""The clock is replaced, so that each test says which candidate is the fastest."""

import numpy as np
import pytest
from nets import Net, randn

import paddlejax as paddle
from paddlejax._core import settings
from paddlejax._engine import background, tuning
from paddlejax._engine.xla import cpu_choices
from paddlejax._engine.xla.executable import Executable

X = randn(1, 64, 9, 9)
RULE, FASTEST = "winograd 2", "winograd 4"


def program(*shape):
    net = Net()
    return net.program(net.conv(net.input(*shape or X.shape), 64, 64, 3, 1))


@pytest.fixture(autouse=True)
def timed(monkeypatch):
    """The candidates that have been timed."""

    def ratio(self, challenger, between):
        found.append(challenger)
        return 0.5 if [name for _, name in challenger.compiled.prepared] == [FASTEST] else 1

    found = []
    monkeypatch.setattr(tuning, "FEWEST_WEIGHTS", 1)
    monkeypatch.setattr(tuning, "PATIENCE", (0, 2))
    monkeypatch.setattr(tuning._Contest, "_ratio", ratio)
    monkeypatch.setattr(cpu_choices, "SWITCHES", cpu_choices.SWITCHES[:1])
    return found


@pytest.fixture
def spelling(monkeypatch, compiles):
    """`spelling(run)` is what the convolution has come to, after a few calls with the first one's answer."""
    calls, call = [], Executable.__call__
    monkeypatch.setattr(Executable, "__call__", lambda self, *args: calls.append(self.compiled) or call(self, *args))

    def last(run):
        want = run()
        for _ in range(5):
            background.wait()
            np.testing.assert_allclose(run(), want, atol=3e-5)
        ((_, name),) = calls[-1].prepared
        return name

    return last


def test_a_program_that_keeps_running_is_tuned_once_and_the_winner_is_kept(on, spelling, compiles, timed):
    model, again = on("xla", program()), on("xla", program())
    assert spelling(lambda: model(X)) == FASTEST
    timed.clear()
    assert (spelling(lambda: again(X)), timed, len(compiles)) == (FASTEST, [], 1)
    (segment,) = model._prepared()._driver._segments.values()
    assert list(segment._runner.weights._uploaded) == [((0, FASTEST),)]


def test_a_bucket_is_tuned(on, spelling, compiles):
    model = on("xla", program(1, 64, -1, 9))
    model(randn(1, 64, 10, 9))
    assert (spelling(lambda: model(X)), len(compiles[-1])) == (FASTEST, 1)


@pytest.mark.parametrize("is_seeded, want", [(False, FASTEST), (True, RULE)])
def test_a_layer_is_tuned_unless_the_script_is_seeded(spelling, monkeypatch, is_seeded, want):
    monkeypatch.setenv("PADDLEJAX_ENGINE", "xla")
    monkeypatch.setattr(settings, "_is_seeded", False)
    if is_seeded:
        paddle.seed(1)
    layer = paddle.nn.Conv2D(64, 64, 3, padding=1)
    layer.weight.numpy()
    assert spelling(lambda: layer(paddle.to_tensor(X)).numpy()) == want


@pytest.mark.parametrize("setting, want", [("", FASTEST), ("0", RULE)])
def test_compile_tunes_up_front_and_nothing_compiles_later(spelling, timed, monkeypatch, setting, want):
    monkeypatch.setenv("PADDLEJAX_TUNE", setting)
    (model := program()).compile(X)
    timed.clear()
    assert (spelling(lambda: model(X)), timed) == (want, [])


def test_a_candidate_with_another_answer_never_wins(spelling, monkeypatch):
    apply, prepare, _ = cpu_choices.SPELLINGS[FASTEST]
    monkeypatch.setitem(cpu_choices.SPELLINGS, FASTEST, cpu_choices.Spelling(apply, lambda w: prepare(w) * 1.01))
    (model := program()).compile(X)
    assert spelling(lambda: model(X)) == RULE
