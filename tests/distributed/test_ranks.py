import json
import sys

import job_on_a_mesh as script
import numpy as np
import pytest
from numpy.testing import assert_allclose
from test_processes import LAUNCH, finish, start

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="jobs are tested on Linux")


def run(folder, ranks, devices):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_NUM_CPU_DEVICES", str(devices))
        patch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=0")  # Every rank compiles each step.
        status, _, err = finish(start(folder, *LAUNCH, "--nproc_per_node", ranks, script.__file__, folder))
    results = sorted(folder.glob(f"{ranks}-*.json"))
    assert len(results) == ranks, err
    return status, [json.loads(each.read_text()) for each in results]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ranks")


@pytest.fixture(scope="module")
def four(folder):
    status, results = run(folder, 4, 1)
    assert status == 137  # A rank is killed during the second save.
    return results


@pytest.fixture(scope="module")
def two(folder, four):
    status, results = run(folder, 2, 2)
    assert status == 0
    return results


@pytest.fixture(scope="module")
def alone():
    model, optimizer = script.transformer()
    return [script.train(model, optimizer, script.batches()) for _ in range(2)], model[3].weight.numpy()


@pytest.mark.parametrize("kind", ["data", "tensor", "2x2", "stage 3"])
def test_four_ranks_give_the_losses_of_one_process(four, alone, kind):
    assert_allclose([each[kind] for each in four], [alone[0][0]] * 4, rtol=1e-4)


def test_with_stage_3_each_rank_holds_a_quarter(four):
    assert max(each["share"] for each in four) < 0.26


def test_the_last_whole_checkpoint_of_four_ranks_resumes_on_two(two, alone):
    assert_allclose([each["resumed"] for each in two], [alone[0][1]] * 2, rtol=1e-4)


def test_a_rank_opens_only_the_files_that_it_needs(two):
    assert [[int(name[0]) for name in each["opened"]] for each in two] == [[0, 1], [0, 2, 3]]  # 0 has what is whole.


def test_one_rank_reads_a_loss_within_a_step_and_a_sharded_weight(two, alone):
    assert_allclose(two[0]["seen"], np.outer(alone[0][1], [1, 2]), rtol=1e-4)
    assert_allclose(two[0]["weight"], alone[1], atol=1e-5)
    assert two[0]["last"] == [2] * 4  # The other rank had come to the end of its script.


def test_a_step_of_several_ranks_is_loaded_from_disk(two):
    assert [each["from disk"] for each in two] == [True, True]
