"""Files that a release wrote open in every later one. `python tests/test_released_files.py NAME` adds a folder."""

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import paddlejax as paddle
from paddlejax import nn, static
from paddlejax.quantization import PTQ, QuantConfig
from paddlejax.quantization.observers import AbsmaxObserver

RELEASED = Path(__file__).with_name("released")
X = np.linspace(-1, 1, 32, dtype="float32").reshape(2, 1, 4, 4)
SPEC = [static.InputSpec([None, 1, 4, 4])]
TWO_RANKS = """
import sys
import paddle
import paddle.distributed as dist

mesh, table = dist.ProcessMesh([0, 1]), paddle.arange(24.0).reshape([4, 6])
layouts = {"rows": dist.Shard(0), "columns": dist.Shard(1), "whole": dist.Replicate()}
dist.save_state_dict({name: dist.shard_tensor(table, mesh, [each]) for name, each in layouts.items()}, sys.argv[1])
"""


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
        paddle.jit.save(net, folder / format / "net", SPEC, format=format)
    (folder / "weight.pickle").write_bytes(pickle.dumps(net[4].weight))
    np.save(folder / "outputs.npy", [first, step(net, optimizer)])
    write_quantised(folder / "int8", net.eval())
    write_training_program(folder / "training")
    (script := folder / "job.py").write_text(TWO_RANKS)
    launch = sys.executable, "-m", "paddlejax.distributed.launch", "--nproc_per_node", "2", "--log_dir", "log"
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([*launch, script, folder / "ranks"], check=True, cwd=scratch)
    script.unlink()


def write_quantised(folder, net):
    ptq = PTQ(QuantConfig(activation=AbsmaxObserver(), weight=AbsmaxObserver()))
    (net := ptq.quantize(net))(paddle.to_tensor(X))
    paddle.jit.save(net := ptq.convert(net), folder / "net", SPEC, format="pdmodel")
    np.save(folder / "outputs.npy", net(paddle.to_tensor(X)).numpy())


def write_training_program(folder):
    paddle.enable_static()
    with static.program_guard(main := static.Program(), startup := static.Program()):
        loss = static.nn.fc(static.data("x", [None, 1, 4, 4]), 3, activation="tanh").square().mean()
        paddle.optimizer.Adam(0.05).minimize(loss)
    (executor := static.Executor()).run(startup)
    executor.run(main, {"x": X}, [loss])
    static.save(main, str(folder / "last"))
    np.savez(folder / "losses.npz", **{loss.name: [executor.run(main, {"x": X}, [loss])[0] for _ in range(3)]})
    paddle.disable_static()


def each_folder(pattern):
    return pytest.mark.parametrize("folder", sorted(RELEASED.glob(pattern)), ids=lambda x: str(x.relative_to(RELEASED)))


@each_folder("*")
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


@each_folder("*/int8")
def test_a_quantised_program_gives_its_answers(folder):
    assert_allclose(paddle.load_program(folder, precision="float32")(X), np.load(folder / "outputs.npy"), atol=1e-4)


@each_folder("*/training")
def test_a_training_program_goes_on_as_it_would_have(folder):
    ((name, want),) = np.load(folder / "losses.npz").items()
    paddle.enable_static()
    try:
        program, executor = paddle.load(folder / "last.pdmodel"), static.Executor()
        static.load(program, str(folder / "last"), executor)
        assert_allclose([executor.run(program, {"x": X}, [name])[0] for _ in want], want, rtol=1e-4)
    finally:
        paddle.disable_static()


def test_a_training_program_names_its_script_but_not_the_folder(tmp_path):
    write_training_program(tmp_path)
    assert f" at {Path(__file__).name}:" in (text := (tmp_path / "last.pdmodel").read_text())
    assert str(Path(__file__).parent) not in text


@each_folder("*/ranks")
def test_a_checkpoint_of_several_ranks_opens_in_one(folder):
    state = {name: paddle.zeros([4, 6]) for name in ("rows", "columns", "whole")}
    paddle.distributed.load_state_dict(state, folder)
    assert [each.flatten().tolist() for each in state.values()] == [list(range(24))] * 3


if __name__ == "__main__":
    (target := RELEASED.resolve() / sys.argv[1]).mkdir()
    write(target)
