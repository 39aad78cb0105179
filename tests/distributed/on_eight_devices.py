"""Run by `test_meshes.py`, in a process that has eight virtual devices."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import paddlejax as paddle
from paddlejax import distributed as dist
from paddlejax import interop, nn
from paddlejax.distributed import Replicate, Shard

LINE, GRID = (
    dist.ProcessMesh(list(range(8)), ["data"]),
    dist.ProcessMesh([[0, 1, 2, 3], [4, 5, 6, 7]], ["data", "model"]),
)
TOKENS, LABELS = np.random.default_rng(0).integers(32, size=(48, 4)), np.arange(48) % 3


def transformer():
    paddle.seed(0)
    return nn.Sequential(nn.Embedding(32, 16), nn.TransformerEncoderLayer(16, 4, 32), nn.Flatten(), nn.Linear(64, 3))


def adam(model):
    return paddle.optimizer.AdamW(
        0.01, epsilon=1e-4, parameters=model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(1)
    )


def batches():
    return paddle.io.DataLoader(paddle.io.TensorDataset(list(map(paddle.to_tensor, (TOKENS, LABELS)))), batch_size=16)


def train(model, optimizer, loader):
    losses = []
    for tokens, labels in loader:
        loss = nn.functional.cross_entropy(model(tokens), labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(loss.item())
    return losses


def megatron(name, layer, mesh):
    if axis := {"q_proj": 1, "k_proj": 1, "v_proj": 1, "linear1": 1, "out_proj": -2, "linear2": -2}.get(
        name.split(".")[-1]
    ):
        layer.weight = dist.shard_tensor(layer.weight, mesh, [Replicate(), Shard(axis)])


def part(tensor):
    return interop.to_jax(tensor).addressable_shards[0].data.shape


@pytest.fixture(scope="module")
def expected():
    return train(model := transformer(), adam(model), batches())


@pytest.mark.parametrize(
    "mesh, shard_fn, stage, weight, moment",
    [
        (LINE, None, None, (16, 32), (16, 32)),
        (GRID, megatron, dist.ShardingStage1("data"), (16, 8), (8, 8)),
        (LINE, None, dist.ShardingStage3("data"), (2, 32), (2, 32)),
    ],
    ids=["data", "tensor", "fully"],
)
def test_sharded_training_gives_the_losses_of_one_device(expected, mesh, shard_fn, stage, weight, moment):
    model = dist.shard_layer(transformer(), mesh, shard_fn)
    optimizer = dist.shard_optimizer(adam(model), stage)
    assert_allclose(
        train(model, optimizer, dist.shard_dataloader(batches(), mesh, shard_dims="data")), expected, rtol=1e-4
    )
    parameter = model[1].linear1.weight
    assert (part(parameter), part(optimizer.state_dict()[f"{parameter.name}_moment1_0"])) == (weight, moment)


def test_placements_follow_ops_and_reshard_has_a_gradient():
    x = dist.shard_tensor(np.ones((4, 8), "float32"), GRID, [Shard(0), Shard(1)], stop_gradient=False)
    y = x * 2
    assert (y.placements, y.process_mesh, y.shape, part(y)) == ([Shard(0), Shard(1)], GRID, [4, 8], (2, 2))
    z = dist.reshard(y * y, GRID, [Replicate(), Shard(0)])
    assert part(z) == (1, 8)
    whole = dist.unshard_dtensor(z)
    assert not whole.is_dist()
    whole.sum().backward()
    assert x.grad.tolist() == [[8] * 8] * 4
    assert dist.shard_tensor([1, 2, 3], LINE, [Shard(0)]).sum().item() == 6


def test_a_checkpoint_loads_under_another_mesh(tmp_path):
    first, second = dist.shard_layer(transformer(), GRID, megatron), transformer()
    dist.shard_optimizer(adam(second), dist.ShardingStage3("data", LINE))
    first[1].linear1.weight.set_value(weight := np.arange(512, dtype="float32").reshape(16, 32))
    dist.save_state_dict({"model": first.state_dict()}, tmp_path)
    dist.load_state_dict({"model": second.state_dict()}, tmp_path)
    assert_allclose(second[1].linear1.weight.numpy(), weight)
    assert (part(first[1].linear1.weight), part(second[1].linear1.weight)) == ((16, 8), (2, 32))


def test_a_pure_function_runs_on_sharded_arrays():
    model = interop.Functional(transformer().eval())
    rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "data"), jax.P("data"))
    logits = jax.jit(model.apply)(model.params, jax.device_put(TOKENS, rows))
    assert logits.addressable_shards[0].data.shape == (6, 3)
    assert_allclose((interop.from_jax(logits) * 1).numpy(), model.layer(paddle.to_tensor(TOKENS)).numpy(), atol=1e-5)
    with jax.set_mesh(rows.mesh):
        mapped = jax.shard_map(
            lambda tokens: model.apply(model.params, tokens), in_specs=rows.spec, out_specs=rows.spec
        )
        assert_allclose(jax.jit(mapped)(jax.device_put(TOKENS, rows)), logits, atol=1e-5)


def test_meshes_of_different_devices_are_refused_and_work_goes_on():
    first, second = (dist.shard_tensor([1.0, 2.0], dist.ProcessMesh(ids), [Shard(0)]) for ids in ([0, 1], [2, 3]))
    with pytest.raises(NotImplementedError, match=r"\[0, 1\] and \[2, 3\]"):
        (first + second).numpy()
    assert (first * 2).tolist() == [2, 4]


def test_a_plan_shards_by_name_and_keeps_the_losses(expected):
    mesh, model, seen = dist.ProcessMesh(GRID.mesh, ["dp", "mp"]), transformer(), []
    watch = dist.PrepareLayerOutput(lambda process_mesh: lambda layer, inputs, output: seen.append(output.placements))
    plan = {
        r".*\.linear1": [dist.ColWiseParallel(gather_output=True), watch],
        "1.linear2.weight": dist.RowWiseParallel(),
    }
    config = {"mp_config": {"parallelize_plan": plan}, "dp_config": {"sharding_level": 1}}
    model, optimizer = dist.parallelize(model, adam(model), mesh, config)
    block = model[1]
    assert list(map(part, (block.linear1.weight, block.linear1.bias, block.linear2.weight))) == [(16, 8), (8,), (8, 16)]
    assert_allclose(
        train(model, optimizer, dist.shard_dataloader(batches(), mesh, shard_dims="dp")), expected, rtol=1e-4
    )
    assert seen[0][1] == Replicate()
    with pytest.raises(NotImplementedError, match="pp_config"):
        dist.parallelize(model, None, mesh, {"pp_config": {"split_spec": "1"}})


def test_sequences_are_split_between_two_layers():
    model, seen = nn.Sequential(nn.Linear(2, 2), nn.LayerNorm(2), nn.Softmax(1), nn.Linear(2, 2)), []
    expected = model(x := paddle.randn([3, 8, 2])).numpy()
    model[1].register_forward_pre_hook(lambda _, inputs: seen.append(part(inputs[0])))
    plan = {"0": dist.SequenceParallelBegin(), "2": dist.SequenceParallelDisable(), "3": dist.SequenceParallelEnd()}
    dist.parallelize(model, None, dist.ProcessMesh(list(range(8)), ["mp"]), {"mp_config": {"parallelize_plan": plan}})
    assert_allclose(model(x).numpy(), expected, atol=1e-5)
    assert seen == [(1, 3, 2)]


def test_to_static_merges_gradients_and_has_three_modes():
    plain, model = nn.Linear(4, 3), dist.shard_layer(nn.Linear(4, 3), LINE)
    model.set_state_dict(plain.state_dict())
    x, labels = paddle.randn([16, 4]), paddle.to_tensor(LABELS[:16])
    nn.functional.cross_entropy(plain(x), labels).backward()
    paddle.optimizer.SGD(0.5, plain.parameters()).step()
    strategy = dist.Strategy({"gradient_merge": {"enable": True, "k_steps": 2}})
    whole = dist.to_static(model, None, nn.CrossEntropyLoss(), paddle.optimizer.SGD(0.5, model.parameters()), strategy)
    whole(x[:8], labels[:8]), whole(x[8:], labels[8:])
    whole.eval()
    assert_allclose(whole(x, labels), nn.functional.cross_entropy(plain(x), labels).numpy(), rtol=1e-5)
    whole.predict()
    assert_allclose(whole(x)[0], plain(x).numpy(), atol=1e-5)
    strategy.pipeline.enable = True
    with pytest.raises(NotImplementedError, match="pipeline"):
        dist.to_static(model, strategy=strategy)


def test_a_blank_parameter_is_sharded_first_and_filled_later():
    with paddle.LazyGuard():
        layer = nn.Linear(8, 2, weight_attr=nn.initializer.Constant(3.0))
    layer.weight = dist.shard_tensor(layer.weight, LINE, [Shard(0)])
    assert not layer.weight._is_initialized()
    layer.weight.initialize()
    assert layer.weight._is_initialized() and layer.weight._local_value().tolist() == [[3, 3]]


def test_a_step_is_compiled_once():
    model = dist.shard_layer(nn.Linear(4, 8), GRID)
    optimizer = dist.shard_optimizer(adam(model), dist.ShardingStage3("data"))
    before = len(paddle.compile_report())
    train(model, optimizer, [(paddle.to_tensor(TOKENS, "float32"), paddle.to_tensor(LABELS))] * 3)
    assert len(paddle.compile_report()) == before + 1
