import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import paddlejax as paddle
from paddlejax import distributed as dist
from paddlejax._formats.pickles import write_pickle
from paddlejax._formats.placeholders import instance


def test_on_eight_devices():
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", str(Path(__file__).with_name("on_eight_devices.py"))]
    variables = os.environ | {"JAX_NUM_CPU_DEVICES": "8", "JAX_PLATFORMS": "cpu"}
    run = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


def test_a_mesh_describes_itself_as_paddles_does():
    mesh = dist.ProcessMesh([[0, 1], [2, 3]], ["x", "y"])
    assert str(mesh.get_mesh_with_dim("y")) == "shape [2, 2], process_ids [0, 2, 1, 3], dim_names ['y', 'x']"
    assert str(mesh[1]) == "shape [2], process_ids [2, 3], dim_names ['y']"
    assert (
        str([dist.Shard(0), dist.Replicate(), dist.Partial()])
        == "[Shard(dim=0), Replicate(), Partial(reduce_type=SUM)]"
    )


def test_a_mesh_that_is_too_large_says_what_there_is():
    with pytest.raises(RuntimeError, match="needs 64 devices, and this process has"):
        dist.shard_tensor([1.0], dist.ProcessMesh(list(range(64))), [dist.Replicate()])


def test_parts_that_several_ranks_saved_are_joined(tmp_path):
    whole, homes = np.arange(6, dtype="float32").reshape(3, 2), {}
    record = functools.partial(instance, "paddle.distributed.checkpoint.metadata")
    for rank, rows in enumerate([slice(0, 2), slice(2, 3)]):
        paddle.save({"w": paddle.to_tensor(whole[rows])}, tmp_path / f"{rank}_0.distcp")
        homes[record("LocalTensorIndex", tensor_key="w", global_offset=(rows.start, 0))] = f"{rank}_0.distcp"
    with open(tmp_path / "0.metadata", "wb") as file:
        write_pickle(file, record("Metadata", storage_metadata=homes), 4)
    state = {"w": paddle.zeros([3, 2])}
    with pytest.raises(ValueError, match="lacks all or part of 'b'"):
        dist.load_state_dict(state | {"b": paddle.zeros([1])}, tmp_path)
    assert not state["w"].any()
    dist.load_state_dict(state, tmp_path)
    assert state["w"].tolist() == whole.tolist()
    with pytest.raises(ValueError, match="another shape"):
        dist.load_state_dict({"w": paddle.zeros([2, 2])}, tmp_path)


def test_the_local_file_system_never_overwrites_unasked(tmp_path):
    files = dist.fleet.utils.LocalFS()
    files.mkdirs(tmp_path / "a" / "b")
    files.touch(tmp_path / "c")
    assert files.ls_dir(tmp_path) == (["a"], ["c"])
    with pytest.raises(FileExistsError):
        files.mv(tmp_path / "c", tmp_path / "a")
    files.mv(tmp_path / "c", tmp_path / "a", overwrite=True)
    assert files.ls_dir(tmp_path) == ([], ["a"])
