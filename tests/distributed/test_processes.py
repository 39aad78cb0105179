import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import job_of_two
import numpy as np
import pytest

import paddlejax as paddle
from paddlejax import distributed as dist
from paddlejax.distributed import _objects, fleet

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
LAUNCH = ["-m", "paddlejax.distributed.launch"]


def start(folder, *args, prefix=()):
    variables = os.environ | {"JAX_PLATFORMS": "cpu"}
    if variables.pop("PYTHONDONTWRITEBYTECODE", None):  # Or each process would spend seconds compiling JAX's source.
        variables["PYTHONPYCACHEPREFIX"] = str(folder.parent / "bytecode")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*prefix, sys.executable, *map(str, args)], cwd=folder, env=variables, text=True, **pipes)


def finish(process):
    try:
        out, err = process.communicate(timeout=180)
    finally:
        process.terminate()
    return process.returncode, out, err


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    status, out, err = finish(start(folder, *LAUNCH, "--gpus", "3,5", job_of_two.__file__, folder))
    assert status == 0, err
    assert "finished 0" in out and "finished 1" in (folder / "log/workerlog.1").read_text()
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


def test_two_processes_train_as_one_does(job):
    assert job[0]["trained"] == job[1]["trained"]
    for name, expected in job_of_two.train().items():
        np.testing.assert_allclose(job[0]["trained"][name], expected, rtol=1e-4, atol=1e-5, err_msg=name)


def test_one_node_listens_on_loopback_only(job):
    assert [len(each["listens"]) for each in job] == [2, 1]  # Gloo's, and rank 0's coordinator.
    assert {*job[0]["listens"], *job[1]["listens"]} <= {"0100007F", "0000000000000000FFFF00000100007F"}


def test_each_worker_sees_its_own_gpu(job):
    assert [each["gpu"] for each in job] == ["3", "5"]


@pytest.fixture
def two_nodes():
    """The first node's address, and what puts a command on each: in network namespaces, if we may make those."""
    linking = "ip link add a type veth peer name b netns {} && ip address add 10.9.0.1/24 dev a && ip link set a up"
    commands = [linking, "ip address add 10.9.0.2/24 dev b && ip link set b up"]
    if subprocess.run("unshare -n ip link add a type veth", shell=True, capture_output=True).returncode:
        with socket.create_server(("127.0.0.1", 0)) as server:
            master = f"127.0.0.1:{server.getsockname()[1]}"
        yield master, [(), ()]
        return
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    holders = [subprocess.Popen(["unshare", "-n", "sh", "-c", "echo; cat"], **pipes) for _ in commands]
    prefixes = [["nsenter", "-n", "-t", str(each.pid)] for each in holders if each.stdout.readline()]
    for prefix, command in zip(prefixes, commands):
        subprocess.run([*prefix, "sh", "-c", f"ip link set lo up && {command.format(holders[1].pid)}"], check=True)
    yield "10.9.0.1:8090", prefixes
    for each in holders:
        each.communicate()


def test_a_killed_worker_ends_both_nodes_and_leaves_no_process(tmp_path, two_nodes):
    (tmp_path / "dies.py").write_text("""
import os, subprocess, time, paddle, paddle.distributed as dist
with open("pids", "a") as file:
    print(os.getpid(), subprocess.Popen(["sleep", "600"]).pid, file=file)
x, pair = paddle.to_tensor([10 ** dist.get_rank()]), dist.new_group([1, 2])
if pair.is_member():
    dist.all_reduce(x, group=pair)
dist.all_gather(parts := [], x)
print([int(each) for each in parts])
ring = [dist.irecv(x, (dist.get_rank() - 1) % 4), dist.isend(x + 0, (dist.get_rank() + 1) % 4)]
assert ring[1].wait() and ring[0].wait() and x == parts[dist.get_rank() - 1]
dist.barrier()
if dist.get_rank() == 3:
    os.kill(os.getpid(), 9)
time.sleep(600) if dist.get_rank() == 2 else dist.all_reduce(x)
""")
    master, prefixes = two_nodes
    flags = [*LAUNCH, "--master", master, "--nnodes=2", "--nproc_per_node=2"]
    nodes = [start(tmp_path, *flags, f"--rank={n}", f"--log_dir={n}", "dies.py", prefix=prefixes[n]) for n in range(2)]
    (other_status, out, _), (status, _, err) = map(finish, nodes)
    assert status == 137 and "worker 3 was killed by signal 9" in err and other_status != 0
    assert "[1, 110, 110, 1000]" in out and "[1, 110, 110, 1000]" in err
    states = [Path("/proc", pid, "stat") for pid in (tmp_path / "pids").read_text().split()]
    assert len(states) == 8 and all(not each.exists() or ") Z " in each.read_text() for each in states)


def test_a_job_resumes_after_a_kill_and_a_timeout_names_the_missing_rank(tmp_path):
    (tmp_path / "resumes.py").write_text("""
import datetime, os, time, paddle, paddle.distributed as dist
state = {"steps": paddle.zeros([1])}
time.sleep(dist.get_rank())  # The first rank must not make the folder before this one has looked.
if os.path.exists("saved"):
    dist.load_state_dict(state, "saved")
while (step := int(state["steps"])) < 4:
    state["steps"] += 1
    dist.save_state_dict(state, "saved")
    print("step", step)
    dist.barrier()
    if step == 1 and dist.get_rank():
        os.kill(os.getpid(), 9)
    dist.barrier()
dist.all_reduce(x := paddle.ones([1]))
hasty = dist.new_group(timeout=datetime.timedelta(seconds=1))
time.sleep(600) if dist.get_rank() else dist.all_reduce(x, group=hasty)
""")
    status, out, err = finish(start(tmp_path, *LAUNCH, "--nproc_per_node=2", "--max_restart=1", "resumes.py"))
    assert re.findall(r"^step (.)", out, re.M) == list("0123") and "restart 1 of 1" in err
    assert status == 1 and "gave up after 1 s: rank 1 did not come" in err


def test_only_a_signed_object_is_unpickled(monkeypatch):
    monkeypatch.setenv(_objects.SECRET, "one")
    message = _objects.encoded(Path("a"))
    assert _objects.decoded(message, 1) == Path("a")
    monkeypatch.setenv(_objects.SECRET, "another")
    with pytest.raises(RuntimeError, match="rank 1 is not signed"):
        _objects.decoded(message, 1)
    monkeypatch.delenv(_objects.SECRET)
    assert _objects.decoded(_objects.encoded({"a": [1.0, None]}), 1) == {"a": [1.0, None]}
    with pytest.raises(RuntimeError, match=f"pathlib.*set {_objects.SECRET}"):
        _objects.decoded(_objects.encoded(Path("a")), 1)


def test_spawn_returns_results_and_raises_a_workers_error(tmp_path):
    (tmp_path / "spawns.py").write_text("""
import paddlejax as paddle, paddlejax.distributed as dist
paddle.set_device("cpu")
one = paddle.ones([1])
def work(fails):
    if fails and dist.get_rank():
        raise KeyError("no such sample")
    dist.all_reduce(x := one + dist.get_rank())
    return x.item()
if __name__ == "__main__":
    print([each.get() for each in dist.spawn(work, [False], 2).return_queues])
    dist.spawn(work, [True], 2)
""")
    status, out, err = finish(start(tmp_path, "spawns.py"))
    assert status == 1 and "[3.0, 3.0]" in out, err
    assert "worker 1 exited with 1" in err and "KeyError: 'no such sample'" in err


def test_one_process_needs_no_cluster():
    dist.init_parallel_env()
    assert (dist.get_rank(), dist.get_world_size(), dist.is_initialized()) == (0, 1, False)
    dist.all_gather(parts := [], paddle.to_tensor([[1, 2]]))
    dist.all_gather(empty := [], paddle.zeros([0, 3]))
    dist.all_gather_object(objects := [], "x")
    assert ([each.tolist() for each in parts], empty[0].shape, objects) == ([[[1, 2]]], [0, 3], ["x"])
    assert list(paddle.DataParallel(paddle.nn.Linear(1, 1)).state_dict()) == ["weight", "bias"]


@pytest.mark.parametrize(
    "name, value, named", [("dgc", True, "dgc"), ("hybrid_configs", {"sep_degree": 2}, "sep_degree")]
)
def test_a_strategy_that_is_lacking_names_itself(name, value, named):
    setattr(strategy := fleet.DistributedStrategy(), name, value)
    with pytest.raises(NotImplementedError, match=named):
        fleet.init(is_collective=True, strategy=strategy)


def test_ranks_take_batches_in_turn_and_share_the_last():
    def batches(rank, **options):
        return list(paddle.io.DistributedBatchSampler(range(9), 2, 2, rank, **options))

    assert [batches(0), batches(1)] == [[[0, 1], [4, 5], [8]], [[2, 3], [6, 7], [0]]]
    assert batches(1, drop_last=True) == [[2, 3], [6, 7]]
