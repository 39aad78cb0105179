"""The clock is replaced, so that each test says which candidate is the fastest."""

import numpy as np
import pytest
from nets import Net, randn

from paddlejax._engine import background, runner, tuning
from paddlejax._engine.xla import cpu_rewrites

X = randn(1, 64, 8, 8)
CHOICES = cpu_rewrites.choices(["winograd"])


def program():
    net = Net()
    return net.program(net.conv(net.input(*X.shape), 64, 64, 3, 1))


def layouts(model):
    (segment,) = model._prepared()._driver._segments.values()
    launch = segment._ready.find([X]) or segment._runner.find([X], True)
    return [name for _, name in launch.compiled.prepared]


@pytest.fixture(autouse=True)
def plain_filters_are_faster(monkeypatch):
    def ratio(self, challenger, champion):
        return 0.5 if len(challenger.compiled.prepared) < len(champion.compiled.prepared) else 1

    monkeypatch.setattr(tuning, "FEWEST_WEIGHTS", 1)
    monkeypatch.setattr(tuning._Contest, "_ratio", ratio)


def test_a_program_that_keeps_running_is_tuned_once_and_the_winner_is_kept(on, compiles, monkeypatch):
    monkeypatch.setattr(tuning, "PATIENCE", (0, 2))
    model = on("xla", program())
    want, _ = model(X), model(X)
    assert (layouts(model), len(compiles)) == (["winograd"], 1)
    for _ in range(4):
        np.testing.assert_allclose(model(X), want, atol=2e-5)
        background.wait()
    assert (layouts(model), len(compiles)) == ([], 1 + len(CHOICES))
    again = on("xla", program())
    for _ in range(4):
        again(X)
        background.wait()
    assert (layouts(again), len(compiles)) == ([], 1 + len(CHOICES))


@pytest.mark.parametrize("setting, want", [("", []), ("0", ["winograd"])])
def test_compile_tunes_up_front_and_nothing_compiles_later(compiles, monkeypatch, setting, want):
    monkeypatch.setattr(tuning, "PATIENCE", (0, 0))
    monkeypatch.setenv("PADDLEJAX_TUNE", setting)
    (model := program()).compile(X)
    count = len(compiles)
    model(X)
    background.wait()
    assert (layouts(model), len(compiles)) == (want, count)


def test_a_candidate_with_another_answer_never_wins(compiles, monkeypatch):
    compile_at, function = runner.Code.compile_at, runner.Code._function

    def wrong_if_changed(self, signature, changed=()):
        with monkeypatch.context() as patch:
            if changed:
                patch.setattr(runner.Code, "_function", lambda self, *xs: function(self, *xs[:-1], xs[-1] * 1.01))
            return compile_at(self, signature, changed)

    monkeypatch.setattr(runner.Code, "compile_at", wrong_if_changed)
    (model := program()).compile(X)
    assert (layouts(model), len(compiles)) == (["winograd"], 1 + len(CHOICES))
