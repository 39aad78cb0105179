"""Tracing and saving leave the process and the model as they found them."""

import pytest

import paddlejax as paddle

SPEC = [paddle.static.InputSpec([None, 2])]


def doubling(monkeypatch):
    """Wraps `Layer.__call__`, and gives the list of the layers that went through the wrapper."""
    plain, calls = paddle.nn.Layer.__call__, []

    def wrapper(self, *args):
        calls.append(type(self).__name__)
        return plain(self, *args) * 2

    monkeypatch.setattr(paddle.nn.Layer, "__call__", wrapper)
    return calls


class Branching(paddle.nn.Layer):
    def forward(self, x):
        return x + 1 if x.sum() > 0 else x


def test_a_wrapper_around_every_layer_stays_and_is_part_of_the_saved_model(tmp_path, monkeypatch):
    calls, wrapper = doubling(monkeypatch), paddle.nn.Layer.__call__
    paddle.jit.save(paddle.nn.Sequential(Branching()), tmp_path / "m", SPEC)
    assert (paddle.nn.Layer.__call__, calls) == (wrapper, ["Sequential", "Branching"])
    assert paddle.jit.load(tmp_path / "m").forward(paddle.ones([1, 2])).tolist() == [[8, 8]]


def test_to_static_runs_a_wrapper_that_came_after_its_trace(monkeypatch):
    net, x = paddle.jit.to_static(paddle.nn.Sequential(paddle.nn.ReLU())), paddle.ones([1])
    assert [net(x).item() for _ in range(3)] == [1, 1, 1] and net.forward.get_traced_count() == 1
    calls = doubling(monkeypatch)
    assert ([net(x).item() for _ in range(3)], len(calls)) == ([4, 4, 4], 6)


class Merging(paddle.nn.Linear):
    merged = False

    def train(self):
        self.merged = False
        super().train()

    def eval(self):
        self.merged = True
        super().eval()


@pytest.mark.parametrize(
    "use",
    [
        lambda net, folder: paddle.jit.save(net, folder / "m", SPEC),
        lambda net, folder: paddle.interop.export(net, folder, input_spec=SPEC),
        lambda net, folder: paddle.summary(net, (1, 2)),
    ],
)
def test_what_a_layers_own_eval_changes_is_not_left_changed(tmp_path, use):
    net = Merging(2, 2)
    net.frozen = paddle.nn.Dropout().eval()
    use(net, tmp_path)
    assert (net.merged, net.training, net.frozen.training) == (False, True, False)
