"""What each of two workers checks. `test_processes.py` launches it."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import paddlejax as paddle
from paddlejax import distributed as dist
from paddlejax import nn
from paddlejax._core.lru import Lru
from paddlejax._eager import running
from paddlejax.distributed import fleet
from paddlejax.distributed.fleet.utils.hybrid_parallel_util import fused_allreduce_gradients


def train():
    """Losses and final state, for a global batch of 8. Ranks start from different weights."""
    rank, size = dist.get_rank(), dist.get_world_size()
    fleet.init(is_collective=True)
    paddle.seed(rank)
    net = nn.Sequential(nn.Conv2D(2, 3, 1), nn.BatchNorm2D(3), nn.Tanh(), nn.Flatten(), nn.Linear(12, 1))
    model = fleet.distributed_model(nn.SyncBatchNorm.convert_sync_batchnorm(net))
    optimizer = fleet.distributed_optimizer(paddle.optimizer.Momentum(0.05, parameters=model.parameters()))
    random = np.random.default_rng(0)
    x, y = random.normal(3, 1, (32, 2, 2, 2)).astype("float32"), random.normal(size=(32, 1)).astype("float32")
    losses = []
    for batch in paddle.io.DistributedBatchSampler(x, 8 // size, shuffle=True):
        loss = nn.functional.mse_loss(model(paddle.to_tensor(x[batch])), paddle.to_tensor(y[batch]))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        dist.all_reduce(loss, dist.ReduceOp.AVG)
        losses.append(float(loss))
    return {"losses": losses, **{name: value.tolist() for name, value in model.state_dict().items()}}


def check_collectives(rank):
    def mine(dtype="float32"):
        return paddle.to_tensor([[1, 5], [3, 2]][rank], dtype)

    def values(tensors):
        return [each.tolist() for each in tensors]

    for op, expected in zip(range(dist.ReduceOp.AVG + 1), [[4, 7], [3, 5], [1, 2], [3, 10], [2, 3.5]]):
        dist.all_reduce(x := mine(), op).wait()
        assert x.tolist() == expected
    for dtype in ("bfloat16", "float64", "bool"):
        dist.stream.all_reduce(x := mine(dtype), use_calc_stream=True)
        assert x.dtype == mine(dtype).dtype and x.astype("int64").tolist() == ([1, 1] if dtype == "bool" else [4, 7])
    dist.broadcast(x := paddle.to_tensor(2**60 + rank), 1)
    assert x.tolist() == 2**60 + 1
    dist.reduce(x := mine(), 1)
    assert x.tolist() == [[1, 5], [4, 7]][rank]
    dist.all_gather(parts := [], mine())
    assert values(parts) == [[1, 5], [3, 2]]
    dist.stream.all_gather(tensor_or_tensor_list=(x := paddle.zeros([4])), tensor=mine())
    assert x.tolist() == [1, 5, 3, 2]
    dist.gather(mine(), parts := [], 1)
    assert values(parts) == [[], [[1, 5], [3, 2]]][rank]
    dist.scatter(x := mine(), [mine(), -mine()] if rank else None, 1)
    assert x.tolist() == [[3, 2], [-3, -2]][rank]
    dist.reduce_scatter(x := mine(), [mine(), -mine()], dist.ReduceOp.MAX)
    assert x.tolist() == [[3, 5], [-1, -2]][rank]
    dist.alltoall(parts := [], [mine(), -mine()])
    assert values(parts) == [[[1, 5], [3, 2]], [[-1, -5], [-3, -2]]][rank]
    dist.alltoall_single(x := paddle.zeros([[3, 1][rank]]), mine(), [[1, 1], [2, 0]][rank], [[1, 2], [1, 0]][rank])
    assert x.tolist() == [[1, 3, 2], [5]][rank]

    dist.all_gather_object(objects := [], {"rank": "x" * 3000 * rank})
    assert objects == [{"rank": ""}, {"rank": "x" * 3000}]
    dist.broadcast_object_list(objects := [rank, None], 1)
    assert objects == [1, None]
    dist.scatter_object_list(objects, None if rank else ["a", "b"])
    assert objects == ["ab"[rank]]

    x = paddle.zeros([2], "bfloat16")
    calls = [dist.P2POp(dist.irecv, x, 1 - rank), dist.P2POp(dist.isend, mine("bfloat16"), 1 - rank)]
    assert all(task.wait() for task in dist.batch_isend_irecv(calls))
    assert x.astype("int64").tolist() == [[3, 2], [1, 5]][rank]
    dist.send(mine(), 1 - rank)
    with pytest.raises(ValueError, match="2 elements do not fill"):
        dist.recv(paddle.zeros([3]), 1 - rank)
    if rank:
        dist.send_object_list([Path("a")], 0)
        dist.isend(paddle.to_tensor([True, False]), 0)  # It goes before the barrier.
    else:
        dist.recv(x := paddle.zeros([2], "bool"), 1)
        dist.recv_object_list(objects := [], 1)
        assert (x.tolist(), objects) == ([True, False], [Path("a")])
    dist.barrier()

    group = dist.new_group([1])
    assert (group.rank, group.nranks) == [(-1, -1), (0, 1)][rank]
    if group.is_member():
        dist.all_reduce(x := mine(), group=group)
        assert x.tolist() == [3, 2]
    dist.barrier()


def check_accumulation(rank):
    net = nn.Linear(1, 1)
    net.rare, net.unused = net.create_parameter([1]), net.create_parameter([1])
    model, x = paddle.DataParallel(net), paddle.to_tensor([[1.0 + 2 * rank]])
    with model.no_sync():
        model(x).sum().backward()
    assert net.weight.grad.item() == 1 + 2 * rank
    (model(x) + (net.rare if rank else 0)).sum().backward()
    assert (net.weight.grad.item(), net.rare.grad.item(), net.unused.grad) == (4, 0.5, None)
    model.clear_gradients()
    with model.no_sync():
        model(x).sum().backward()
    fused_allreduce_gradients(model.parameters(), fleet.get_hybrid_communicate_group())
    assert net.weight.grad.item() == 2


def check_uneven_batches(rank):
    whole = np.array([[1000], [1001], [1005]], "float32")
    y = nn.SyncBatchNorm(1)(paddle.to_tensor(np.split(whole, [1])[rank]))
    np.testing.assert_allclose(y.numpy(), np.split((whole - whole.mean()) / whole.std(), [1])[rank], atol=1e-4)


def check_graphs(rank):
    def collect(x):
        dist.all_reduce(total := x * 2)
        dist.all_gather(parts := [], x)
        dist.barrier()
        return total + paddle.concat(parts).max()

    rows = np.full((2, 3), rank + 1, "float32")
    traced = paddle.jit.to_static(collect, full_graph=True)
    assert [traced(paddle.to_tensor(rows * n)).unique().item() for n in (1, 2, 3)] == [8, 16, 24]
    paddle.enable_static()
    with paddle.static.program_guard(program := paddle.static.Program()):
        result = collect(x := paddle.static.data("x", [None, 3]))
        weight = paddle.static.create_parameter([1], "float32", default_initializer=nn.initializer.Constant(5 + rank))
        fleet.distributed_optimizer(paddle.optimizer.SGD(1.0)).minimize((x * weight).mean())
    (executor := paddle.static.Executor()).run(paddle.static.default_startup_program())
    found, weight = executor.run(program, {"x": rows}, [result, weight])
    paddle.disable_static()
    assert found.tolist() == [[8] * 3] * 2 and weight == pytest.approx(3.5)

    x = paddle.to_tensor(rows + np.eye(2, 3, dtype="float32"), stop_gradient=False)
    eager, traced = nn.SyncBatchNorm(3), paddle.jit.to_static(nn.SyncBatchNorm(3), full_graph=True)
    grads = [paddle.grad((each(x) ** 3).sum(), x)[0].numpy() for each in (eager, traced)]
    np.testing.assert_allclose(*grads, atol=1e-5)
    np.testing.assert_allclose(eager._mean.numpy(), traced._mean.numpy(), atol=1e-6)


def check_steps(rank, wrap):
    """Ranks differ in their batch sizes, in where they read, and in whether they compile."""

    def train(model, rows, scale, look=lambda step, loss: None):
        optimizer = paddle.optimizer.SGD(0.1, model.parameters())
        for step, x in enumerate(np.random.default_rng(0).normal(size=(7, 8, 4)).astype("float32")):
            loss = model(paddle.to_tensor(x[rows])).square().sum() * scale
            loss.backward()
            look(step, loss)
            optimizer.step()
            optimizer.clear_grad()
        return np.concatenate([each.numpy().ravel() for each in model.parameters()])

    def net():
        paddle.seed(0)
        return nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 2))

    def look(step, loss):
        if (step, rank) in [(3, 0), (5, 1)]:
            float(loss)
        os.environ["PADDLEJAX_ENGINE"] = "host" if (step, rank) == (4, 1) else "xla"

    want = train(net(), slice(None), 0.05)
    model = paddle.DataParallel(wrap(net()), comm_buffer_size=0.0005)
    np.testing.assert_allclose(train(model, [slice(3), slice(3, 8)][rank], 0.1, look), want, atol=1e-5)
    del os.environ["PADDLEJAX_ENGINE"]
    compiled = [each._live.values() for _, each in running._by_recording.items() if each._executable]
    assert any({"tanh", "tanh_grad", "collective", "_sgd"} <= {typed.name for typed, _ in x} for x in compiled)
    running._by_recording = Lru(64)


def check_a_step_that_is_not_read(rank):
    """Only rank 1 needs the average, and then waits for a barrier."""
    model = paddle.DataParallel(net := nn.Linear(1, 1))
    for _ in range(4):
        net.clear_gradients(False)
        model(paddle.full([1, 1], 1.0 + rank)).sum().backward()
        assert not rank or net.weight.grad.item() == 1.5
        dist.barrier()


def own_addresses():
    """The local address of each TCP socket that this process listens on, in the kernel's hexadecimal."""
    links = {os.path.realpath(each).rpartition("/")[2] for each in Path("/proc/self/fd").iterdir()}
    rows = [line.split() for table in Path("/proc/self/net").glob("tcp*") for line in table.read_text().splitlines()]
    return [row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in links]


if __name__ == "__main__":
    paddle.ones([2]).sum().item()  # Scripts often compute before they join.
    rank, folder = dist.init_parallel_env().rank, Path(sys.argv[1])
    check_collectives(rank)
    check_graphs(rank)
    check_accumulation(rank)
    check_uneven_batches(rank)
    check_steps(rank, lambda net: net)
    check_steps(rank, paddle.jit.to_static)
    check_a_step_that_is_not_read(rank)
    dist.save_state_dict({"w": paddle.full([2], 7.0)}, folder / "checkpoint")
    dist.load_state_dict(state := {"w": paddle.zeros([2])}, folder / "checkpoint")
    assert state["w"].tolist() == [7, 7]
    found = {"trained": train(), "listens": own_addresses(), "gpu": os.environ["CUDA_VISIBLE_DEVICES"]}
    (folder / f"{rank}.json").write_text(json.dumps(found))
    print("finished", rank)
