"""Files that a release wrote open in every later one. `python tests/test_released_files.py` adds this release's."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import paddlejax as paddle
from paddlejax import nn

RELEASED = Path(__file__).with_name("released")
X = np.linspace(-1, 1, 32, dtype="float32").reshape(2, 1, 4, 4)


def network():
    with paddle.utils.unique_name.guard():
        net = nn.Sequential(nn.Conv2D(1, 2, 3), nn.BatchNorm2D(2), nn.ReLU(), nn.Flatten(), nn.Linear(8, 2))
    schedule = paddle.optimizer.lr.StepDecay(0.1, 1, 0.5)
    return net, paddle.optimizer.Adam(schedule, epsilon=1e-3, parameters=net.parameters())


def step(net, optimizer):
    with paddle.utils.unique_name.guard():
        net.train()(paddle.to_tensor(X)).square().mean().backward()
        optimizer.step()
    optimizer.clear_grad()
    optimizer._learning_rate.step()
    return net.eval()(paddle.to_tensor(X)).numpy()


def write(folder):
    net, optimizer = network()
    first = step(net, optimizer)
    paddle.save(net.state_dict(), folder / "net.pdparams")
    paddle.save(optimizer.state_dict(), folder / "net.pdopt")
    paddle.distributed.save_state_dict(net.state_dict(), folder / "sharded")
    for format in "json", "pdmodel":
        paddle.jit.save(net, folder / format / "net", [paddle.static.InputSpec([None, 1, 4, 4])], format=format)
    (folder / "weight.pickle").write_bytes(pickle.dumps(net[4].weight))
    np.save(folder / "outputs.npy", [first, step(net, optimizer)])


@pytest.mark.parametrize("folder", sorted(RELEASED.iterdir()), ids=lambda folder: folder.name)
def test_a_releases_files_open_whole(folder):
    (first, second), (net, optimizer) = np.load(folder / "outputs.npy"), network()
    paddle.distributed.load_state_dict(net.state_dict(), folder / "sharded")
    for model in net.eval(), paddle.jit.load(folder / "json"), paddle.jit.load(folder / "pdmodel"):
        assert_allclose(model(paddle.to_tensor(X)).numpy(), first, rtol=1e-4, atol=1e-6)
    assert pickle.loads((folder / "weight.pickle").read_bytes()).tolist() == net[4].weight.tolist()
    net, optimizer = network()
    net.set_state_dict(paddle.load(folder / "net.pdparams"))
    optimizer.set_state_dict(paddle.load(folder / "net.pdopt"))
    assert_allclose(step(net, optimizer), second, rtol=1e-3, atol=1e-4)


if __name__ == "__main__":
    (target := RELEASED / paddle._release.RELEASE).mkdir()
    write(target)
