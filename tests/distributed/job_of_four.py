"""Trains one small transformer under each kind of parallelism. `test_fleet.py` runs `train` alone, and compares."""

import gc
import json
import os
import sys
import zlib
from pathlib import Path

import jax
import numpy as np

import paddlejax as paddle
from paddlejax import distributed as dist
from paddlejax import nn
from paddlejax._eager.lazy import LazyArray
from paddlejax.distributed import fleet
from paddlejax.distributed.fleet import meta_parallel as parallel
from paddlejax.distributed.fleet.utils import sequence_parallel_utils as sequence
from paddlejax.distributed.sharding import group_sharded_parallel, save_group_sharded_model

VOCABULARY, WIDTH, HEAD, LENGTH, BATCH, STEPS = 12, 6, 3, 4, 8, 2
CASES = {
    "data": {},
    "os": {"level": "os"},
    "os_g": {"level": "os_g"},
    "p_g_os": {"level": "p_g_os"},
    "pipeline": {"pp_degree": 4},
    "tensor and data": {"mp_degree": 2},
    "sequence and sharding": {"mp_degree": 2, "sharding_degree": 2, "splits_sequence": True},
    "tensor and pipeline": {"mp_degree": 2, "pp_degree": 2, "order": ["mp", "pp"]},
}


class Block(nn.Layer):
    """Its input is [length, batch, width]."""

    def __init__(self, splits_sequence):
        super().__init__()
        columns = sequence.ColumnSequenceParallelLinear if splits_sequence else parallel.ColumnParallelLinear
        rows = sequence.RowSequenceParallelLinear if splits_sequence else parallel.RowParallelLinear
        self.norm, self.splits_sequence = nn.LayerNorm(WIDTH), splits_sequence
        self.qkv, self.out = columns(WIDTH, 3 * WIDTH, gather_output=False), rows(WIDTH, WIDTH, input_is_parallel=True)
        self.up, self.down = (
            parallel.ColumnParallelLinear(WIDTH, 10, has_bias=True),
            parallel.RowParallelLinear(10, WIDTH),
        )
        for each in self.norm.parameters() if splits_sequence else ():
            sequence.mark_as_sequence_parallel_parameter(each)

    def forward(self, x):
        own = self.norm(sequence.ScatterOp.apply(x) if self.splits_sequence else x)
        q, k, v = self.qkv(own).reshape([0, 0, -1, 3 * HEAD]).transpose([1, 2, 0, 3]).split(3, -1)
        attended = nn.functional.softmax(q.matmul(k, transpose_y=True)) @ v
        y = self.out(attended.transpose([2, 0, 1, 3]).flatten(2))
        x = x + (sequence.GatherOp.apply(y) if self.splits_sequence else y)
        return x + self.down(self.up(x).tanh())


def logits(table, x):
    return dist.collective._c_identity(x, table.model_parallel_group).matmul(table.weight, transpose_y=True)


def cross_entropy(output, labels):
    return parallel.ParallelCrossEntropy()(output, labels.T).mean()


def build(splits_sequence=False):
    """The model, with weights that depend only on their names, and its optimizer."""
    paddle.utils.unique_name.switch()
    table = "table", parallel.VocabParallelEmbedding
    layers = [
        parallel.SharedLayerDesc(*table, lambda layer, ids: layer(ids.T), "weight", VOCABULARY, WIDTH),
        *[parallel.LayerDesc(Block, splits_sequence)] * 2,
        parallel.SharedLayerDesc(*table, logits, "weight", VOCABULARY, WIDTH),
    ]
    net = parallel.PipelineLayer(layers, loss_fn=cross_entropy)
    group = fleet.get_hybrid_communicate_group().get_model_parallel_group()
    for name, weight in net.state_dict().items():
        parts, axis = (group.nranks, weight.split_axis) if weight.is_distributed else (1, 0)
        shape = [size * parts if each == axis else size for each, size in enumerate(weight.shape)]
        whole = np.random.default_rng(zlib.crc32(name.encode())).normal(0, 0.4, shape).astype("float32")
        weight.set_value(np.split(whole, parts, axis)[group.rank % parts])
    # With this epsilon, the losses depend on the gradients' scale, and the clip binds in some steps only.
    clip, decays = nn.ClipGradByGlobalNorm(1.9), lambda name: ".w_" in name
    options = {"epsilon": 0.1, "weight_decay": 0.1, "apply_decay_param_fun": decays, "grad_clip": clip}
    return net, paddle.optimizer.AdamW(0.1, parameters=net.parameters(), **options)


def batch(step):
    """This rank's share, as inputs and labels."""
    hcg = fleet.get_hybrid_communicate_group()
    data, sharding = hcg.get_data_parallel_group(), hcg.get_sharding_parallel_group()
    ids, labels = np.random.default_rng(step).integers(VOCABULARY, size=(2, BATCH, LENGTH))
    labels[::3, 0] = -100
    index = data.rank * sharding.nranks + sharding.rank
    return [paddle.to_tensor(np.split(each, data.nranks * sharding.nranks)[index]) for each in (ids, labels)]


def step(model, optimizer, number, scaler=None):
    """The loss over all data. The gradients of two micro-batches add up."""
    ids, labels = batch(number)
    if fleet.get_hybrid_communicate_group().get_pipe_parallel_world_size() > 1:
        return model.train_batch([ids, labels], optimizer, scaler=scaler).item()
    total = paddle.zeros([])
    for x, y in zip(ids.split(2), labels.split(2)):
        (scaler.scale(loss := cross_entropy(model(x), y) / 2)).backward()
        total += loss.detach()
    scaler.minimize(optimizer, total)
    optimizer.clear_grad()
    dist.all_reduce(total, dist.ReduceOp.AVG)
    return total.item()


def train(folder=None, level=None, splits_sequence=False, **degrees):
    strategy = fleet.DistributedStrategy()
    strategy.hybrid_configs, strategy.pipeline_configs = degrees, {"accumulate_steps": 4, "micro_batch_size": 2}
    fleet.init(is_collective=True, strategy=strategy)
    (net, optimizer), scaler = build(splits_sequence), paddle.amp.GradScaler(bool(folder), init_loss_scaling=8)
    if level:
        sizes = {"buffer_max_size": 300, "segment_size": 300}
        model, optimizer, scaler = group_sharded_parallel(net, optimizer, level, scaler, **sizes)
    else:
        model, optimizer = fleet.distributed_model(net), fleet.distributed_optimizer(optimizer)
        scaler = fleet.distributed_scaler(scaler)
    losses = [step(model, optimizer, number, scaler) for number in range(STEPS)]
    if level == "p_g_os":
        save_group_sharded_model(model, f"{folder}/saved", optimizer)
        net, optimizer = build()
        model, optimizer, scaler = group_sharded_parallel(net, optimizer, level, scaler, **sizes)
        resume(model, optimizer, folder)
    evaluated = model.eval_batch(batch(STEPS), compute_loss=True).item() if "pp_degree" in degrees else None
    losses += [step(model, optimizer, number, scaler) for number in (STEPS, STEPS + 1)]
    assert evaluated is None or np.isclose(evaluated, losses[STEPS])
    if level or degrees:
        check_overflow(optimizer, scaler)
    return losses


def check_overflow(optimizer, scaler):
    """One rank's overflow stops the step on all."""
    weight = optimizer._parameters()[-1]
    weight.grad = paddle.full(weight.shape, np.inf if dist.get_rank() == 1 else 1.0)
    before = weight.tolist()
    scaler.minimize(optimizer)
    assert weight.tolist() == before and scaler.state_dict()["scale"] == 4


def resume(model, optimizer, folder):
    model.set_state_dict(paddle.load(f"{folder}/saved/model.pdmodel"))
    optimizer.set_state_dict(paddle.load(f"{folder}/saved/model.pdopt"))


def train_mixed(rank=None):
    """Weights after two steps with what the transformer lacks. `rank` has a sample of its own, and None has all."""
    paddle.seed(0)
    net = nn.LayerList([nn.Linear(3, 3) for _ in range(4)])
    frozen, always, sometimes, unused = net
    frozen.weight.stop_gradient = True
    groups = [{"params": net[:2].parameters()}, {"params": net[2:].parameters(), "learning_rate": 0.5}]
    optimizer = paddle.optimizer.Momentum(0.1, parameters=groups, weight_decay=0.1, grad_clip=nn.ClipGradByNorm(0.7))
    if rank is not None:
        ranks = [[0, 1], [2, 3], [0, 2], [1, 3]]
        group, dp_group = [each for each in map(dist.new_group, ranks) if each.is_member()]
        _, optimizer, _ = group_sharded_parallel(net, optimizer, "os_g", group=group, dp_group=dp_group)
    for _ in range(2):
        for sample in range(4) if rank is None else [rank]:
            y = always(frozen(paddle.full([3], sample + 1.0)))
            ((sometimes(y) if sample == 1 else y).square().mean() / (4 if rank is None else 1)).backward()
        optimizer.step()
        optimizer.clear_grad()
    return [each for layer in (frozen, always, sometimes, unused) for each in layer.weight.flatten().tolist()]


def live_bytes():
    """Of all arrays that tensors and the tape hold on the host, and of all on the device."""
    gc.collect()
    buffers = {}
    for each in gc.get_objects():
        if isinstance(each, LazyArray) and isinstance(array := each.data, np.ndarray):
            while isinstance(array.base, np.ndarray):
                array = array.base
            buffers[array.ctypes.data] = array.nbytes
    parts = [part.data for each in jax.live_arrays() for part in each.addressable_shards]
    return sum((buffers | {part.unsafe_buffer_pointer(): part.nbytes for part in parts}).values())


def share_held():
    """At the last level, of the bytes of the weights and Adam's moments: after a forward pass, and between steps."""
    before = live_bytes()
    net = nn.Sequential(*[nn.Linear(127, 127) for _ in range(4)])
    whole = 3 * 4 * sum(each.size for each in net.parameters())
    optimizer = paddle.optimizer.Adam(parameters=net.parameters())
    model, optimizer, _ = group_sharded_parallel(net, optimizer, "p_g_os", segment_size=128 * 127)
    for _ in range(2):
        loss = model(paddle.ones([1, 127])).mean()
        loss.item()
        after_forward = live_bytes()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
    return [(each - before) / whole for each in (after_forward, live_bytes())]


if __name__ == "__main__":
    os.environ["PADDLEJAX_CPU_AMP"] = "1"  # Or the scaler would do nothing.
    dist.init_parallel_env()
    results = {"share": share_held(), "mixed": train_mixed(dist.get_rank())}
    results |= {name: train(sys.argv[1], **options) for name, options in CASES.items()}
    Path(sys.argv[1], f"{dist.get_rank()}.json").write_text(json.dumps(results))
