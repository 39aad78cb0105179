"""Run by `test_ranks.py`, as a job of four ranks and then one of two. It never calls `init_parallel_env`."""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import paddlejax as paddle
from paddlejax import distributed as dist
from paddlejax import nn
from paddlejax._core.lru import Lru
from paddlejax._eager import running
from paddlejax.distributed import Partial, Replicate, Shard
from paddlejax.distributed.auto_parallel import _checkpoints
from paddlejax.distributed.auto_parallel._locals import dtensor_from_local, dtensor_to_local

TOKENS, LABELS = np.random.default_rng(0).integers(32, size=(16, 4)), np.arange(16) % 3
PLAN = {r".*\.([qkv]_proj|linear1)": dist.ColWiseParallel(), r".*\.(out_proj|linear2)": dist.RowWiseParallel()}


def transformer():
    paddle.seed(0)
    with paddle.utils.unique_name.guard():
        block = nn.TransformerEncoderLayer(16, 4, 32, dropout=0.0)
        model = nn.Sequential(nn.Embedding(32, 16), block, nn.Flatten(), nn.Linear(64, 3))
    return model, paddle.optimizer.Momentum(0.05, parameters=model.parameters())


def batches(rows=slice(None), size=8):
    data = paddle.io.TensorDataset([paddle.to_tensor(TOKENS[rows]), paddle.to_tensor(LABELS[rows])])
    return paddle.io.DataLoader(data, batch_size=size)


def train(model, optimizer, loader, look=lambda loss: None):
    losses = []
    for tokens, labels in loader:
        loss = nn.functional.cross_entropy(model(tokens), labels)
        look(loss)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(loss)
    return [each.item() for each in losses]


def parallel(shape, level=0, plan=PLAN, **options):
    mesh = dist.ProcessMesh(np.arange(np.prod(shape)).reshape(shape), ["dp", "mp"])
    config = {"dp_config": {"sharding_level": level}, "mp_config": {"parallelize_plan": plan}}
    loader = dist.shard_dataloader(options.pop("loader", None) or batches(), mesh, shard_dims="dp", **options)
    return *dist.parallelize(*transformer(), mesh, config), loader


def static(model, optimizer, loader, strategy=None):
    whole = dist.to_static(model, loader, nn.CrossEntropyLoss(), optimizer, strategy)
    with paddle.utils.unique_name.guard():
        return whole, whole.state_dict()


def on_four(folder, rank):
    found = {"data": train(*parallel([4, 1], plan={})), "tensor": train(*parallel([1, 4]))}
    found["2x2"] = train(*parallel([2, 2], level=1))

    model, optimizer, loader = parallel([4, 1], plan={})
    whole, state = static(model, optimizer, loader, dist.Strategy({"sharding": {"enable": True, "stage": 3}}))
    found["stage 3"] = [float(whole(*batch)) for batch in loader]
    parts = [part.data.size for each in state.values() for part in each._value().array().addressable_shards]
    found["share"] = sum(parts) / sum(each.numpy().size for each in state.values())
    dist.save_state_dict(state, folder / "saved")

    if rank == 3:  # It dies with its file half written, once the others have written theirs.
        _checkpoints.writer = lambda tensors: lambda file: die(file, folder / "saved")
    (folder / f"4-{rank}.json").write_text(json.dumps(found))
    dist.save_state_dict({key: paddle.zeros(each.shape) for key, each in state.items()}, folder / "saved")


def die(file, folder):
    file.write(b"half")
    file.flush()
    while len(list(folder.glob(".*/*.distcp"))) < 4:
        time.sleep(0.01)
    os.kill(os.getpid(), 9)


def on_two(folder, rank):
    found, line = {}, dist.ProcessMesh([0, 1])
    own_rows = np.arange(16).reshape(2, 2, 4)[:, rank].ravel()
    model, optimizer, loader = parallel([2, 1], 3, {}, loader=batches(own_rows, 4), is_dataset_splitted=True)
    _, state = static(model, optimizer, loader)
    opened, load = [], _checkpoints.load
    _checkpoints.load = lambda path, **options: opened.append(path.name) or load(path, **options)
    dist.load_state_dict(state, folder / "saved")
    seen = []  # Rank 0 alone reads each loss in the middle of its step, and then computes with it.
    found["resumed"] = train(
        model, optimizer, loader, lambda loss: rank or seen.append((loss.item(), (loss * 2).item()))
    )
    found |= {"seen": seen, "opened": opened}
    if rank == 0:
        found["weight"] = model[3].weight.numpy().tolist()
    dist.barrier()  # Rank 1 hands over its part while it waits.

    for tokens, _ in loader:  # Rank 1 runs ahead, and drops each result.
        logits = model(tokens)
        assert rank or (logits.numpy().shape, tokens.numpy().shape) == ((8, 3), (8, 4))

    own = paddle.full([1, 2], rank + 1.0)
    own.stop_gradient = False
    rows, total = dtensor_from_local(own, line, [Shard(0)]), dtensor_from_local(own, line, [Partial()])
    assert rows.tolist() == [[1, 1], [2, 2]] and dist.reshard(total, line, [Replicate()]).tolist() == [[3, 3]]
    assert total._local_value().tolist() == [[3 - 3 * rank] * 2] and rows._local_shape == [1, 2]
    columns = dtensor_to_local(rows * rows, line, [Shard(1)])
    columns.sum().backward()
    assert columns.tolist() == [[1], [4]] and own.grad.tolist() == [[2 * (rank + 1)] * 2]
    assert (rows + 1).process_mesh == line and (rows + 1).placements == [Shard(0)]

    x, y = (dist.shard_tensor(np.full(4, value), line, [Shard(0)]) for value in (1.0, 2.0))
    assert [x, y][rank].tolist() == [rank + 1] * 4
    for differing in lambda: x.max() if rank else x.sum(), lambda: [x, y][rank].sum():
        with pytest.raises(RuntimeError, match=r"they differ. rank 0: a step .* rank 1: a step"):
            differing().item()
    with pytest.raises(ValueError, match="embedding"):
        nn.functional.embedding(dist.shard_tensor([0, 1, 2, 9], line, [Shard(0)]), paddle.ones([4, 2])).numpy()
    ids = dist.shard_tensor([3, 3, 0, 0], line, [Shard(0)])
    with pytest.raises(ValueError, match="embedding"):  # Neither rank's rows alone lead to the index 6.
        nn.functional.embedding((ids[:2] - ids[2:]) * 2, paddle.ones([4, 2])).numpy()
    for _ in range(2):
        running._by_recording, running._by_graph = Lru(8), Lru(8)
        assert (x * y).sum().item() == 8
    found["from disk"] = paddle.compile_report()[-1].from_disk
    if rank == 0:
        found["last"] = y.tolist()
        with pytest.raises(RuntimeError, match="rank 1: exiting"):
            (x * 5).sum().item()
    (folder / f"2-{rank}.json").write_text(json.dumps(found))
    return y


if __name__ == "__main__":
    kept = {4: on_four, 2: on_two}[dist.get_world_size()](Path(sys.argv[1]), dist.get_rank())
