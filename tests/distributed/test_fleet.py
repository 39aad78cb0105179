"""Tensor, sharded and pipeline parallelism. One job of four processes runs every case."""

import json
import sys

import job_of_four
import numpy as np
import pytest
from test_processes import LAUNCH, finish, start

import paddlejax as paddle
from paddlejax import nn
from paddlejax.distributed import fleet
from paddlejax.distributed.fleet import meta_parallel as parallel
from paddlejax.distributed.fleet._stages import _boundaries
from paddlejax.distributed.fleet.utils import recompute
from paddlejax.distributed.sharding import group_sharded_parallel


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fleet")


@pytest.fixture(scope="module")
def job(folder):
    if sys.platform != "linux":
        pytest.skip("jobs are tested on Linux")
    status, _, err = finish(start(folder, *LAUNCH, "--nproc_per_node=4", job_of_four.__file__, folder))
    assert status == 0, err
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(4)]


@pytest.fixture(scope="module")
def losses():
    with paddle.utils.unique_name.guard():
        return job_of_four.train()


@pytest.mark.parametrize("case", job_of_four.CASES)
def test_every_rank_has_the_losses_of_one_process(job, losses, case):
    np.testing.assert_allclose([each[case] for each in job], [losses] * 4, rtol=1e-5)


def test_sharding_copes_with_groups_and_with_frozen_and_unused_parameters(job):
    np.testing.assert_allclose([each["mixed"] for each in job], [job_of_four.train_mixed()] * 4, atol=1e-6)


def test_a_fully_sharded_rank_holds_only_its_share(job):
    for after_forward, between_steps in (each["share"] for each in job):
        assert 0.24 < between_steps < 0.35
        assert after_forward < 0.45  # It would be 0.58 if the tape kept the gathered weights.


def test_one_process_resumes_from_a_sharded_job(job, folder, losses):
    with paddle.utils.unique_name.guard():
        net, optimizer = job_of_four.build()
        job_of_four.resume(net, optimizer, folder)
        resumed = [job_of_four.step(net, optimizer, n, paddle.amp.GradScaler(False)) for n in (2, 3)]
    np.testing.assert_allclose(resumed, losses[2:], rtol=1e-5)


def test_fully_sharded_weights_can_be_recomputed_written_and_kept_in_bfloat16(monkeypatch):
    monkeypatch.setenv("PADDLEJAX_CPU_AMP", "1")

    class Net(nn.Sequential):
        def forward(self, x):
            return recompute(super().forward, x)

    def train(shards):
        paddle.seed(0)
        model = net = Net(*[nn.Linear(2, 2) for _ in range(4)]).bfloat16()
        optimizer = paddle.optimizer.AdamW(0.1, parameters=net.parameters(), multi_precision=True)
        if shards:
            model, optimizer, _ = group_sharded_parallel(net, optimizer, "p_g_os", segment_size=4)
        net[0].weight.set_value(paddle.eye(2).astype("bfloat16"))
        net[1].bias.data = paddle.ones([2], "bfloat16")
        for _ in range(2):
            model(paddle.ones([1, 2], "bfloat16")).sum().backward()
            optimizer.step()
            model.clear_gradients()
        return [each.astype("float32").tolist() for each in model.parameters()]

    assert train(True) == train(False)


def test_sharding_refuses_what_it_would_get_wrong():
    net = nn.Linear(2, 2)
    with pytest.raises(NotImplementedError, match="Lamb"):
        group_sharded_parallel(net, paddle.optimizer.Lamb(parameters=net.parameters()), "os")
    with pytest.raises(NotImplementedError, match="offload"):
        group_sharded_parallel(net, paddle.optimizer.SGD(parameters=net.parameters()), "os", offload=True)


def test_degrees_must_fit_the_job():
    (strategy := fleet.DistributedStrategy()).hybrid_configs = {"mp_degree": 2}
    with pytest.raises(ValueError, match="multiply to the job's 1 "):
        fleet.init(is_collective=True, strategy=strategy)


def test_split_lookups_refuse_an_id_that_no_rank_has():
    ops, ids = paddle.distributed.collective, paddle.to_tensor([3])
    assert ops._c_lookup_table(paddle.ones([2, 1]), ids, 0, 4).tolist() == [[0]]
    with pytest.raises((ValueError, IndexError)):
        ops._c_lookup_table(paddle.ones([2, 1]), ids, 0, 3).tolist()
    with pytest.raises((ValueError, IndexError)):
        ops._c_softmax_with_cross_entropy(paddle.ones([1, 3]), ids).tolist()


@pytest.mark.parametrize(
    "method, expected",
    [("uniform", [0, 2, 4, 7]), ("layer:linear", [0, 2, 4, 7]), ([0, 1, 6], [0, 1, 6, 7]), ("layer:tanh", None)],
)
def test_layers_are_shared_among_stages(method, expected):
    layers = [nn.Tanh(), *[parallel.LayerDesc(nn.Linear, 1, 1), nn.Tanh()] * 3]
    if expected:
        assert _boundaries(layers, 3, method) == expected
    else:
        with pytest.raises(ValueError, match="matches 4 layers"):
            _boundaries(layers, 3, method)
