"""What workers are told on a host that seems to have four TPU chips. No TPU takes part."""

import sys
import types

import jax
import pytest

from paddlejax._core.graph import Graph
from paddlejax._engine import jax_compat
from paddlejax._engine.xla import disk_cache
from paddlejax.distributed import launch


@pytest.fixture
def told(monkeypatch, tmp_path):
    def run(*flags):
        echo = 'echo "$TPU_VISIBLE_CHIPS $TPU_PROCESS_BOUNDS $TPU_CHIPS_PER_PROCESS_BOUNDS $CLOUD_TPU_TASK_ID"'
        monkeypatch.setattr(sys, "argv", ["launch", "--log_dir", str(tmp_path), *flags, "sh", "-c", echo])
        with pytest.raises(SystemExit) as exit:
            launch.launch()
        return exit.value.code or [each.read_text().split() for each in sorted(tmp_path.iterdir())]

    monkeypatch.setitem(sys.modules, "libtpu", types.SimpleNamespace(__spec__=True))
    monkeypatch.setattr(jax_compat, "tpu_chips", lambda: 4)
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    monkeypatch.setattr(launch, "install_as_paddle", lambda: None)
    monkeypatch.setattr(launch.signal, "signal", lambda *_: None)
    return run


def test_workers_share_the_chips(told):
    assert told("--nproc_per_node", "2") == [["0,1", "2,1,1", "1,2,1", "0"], ["2,3", "2,1,1", "1,2,1", "1"]]


def test_each_chosen_chip_gets_a_worker(told):
    assert told("--devices", "4,5,6,7") == [[str(4 + n), "2,2,1", "1,1,1", str(n)] for n in range(4)]


def test_a_lone_worker_and_a_job_on_cpus_are_told_nothing(told, monkeypatch):
    assert told() == [[]]
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    assert told("--nproc_per_node", "3") == [[]] * 3


def test_chips_that_cannot_be_shared_evenly_are_refused(told, capsys):
    assert told("--nproc_per_node", "3") == 2
    assert "cannot start 3 workers on 4 TPU chips" in capsys.readouterr().err


def test_the_chips_of_this_host_can_be_counted():
    assert jax_compat.tpu_chips() >= (jax.default_backend() == "tpu")


def test_libtpus_options_are_part_of_the_cache_key(monkeypatch):
    before = disk_cache.fingerprint(Graph((), (), ()), jax.devices()[0])
    monkeypatch.setenv("LIBTPU_INIT_ARGS", "--xla_tpu_scoped_vmem_limit_kib=65536")
    assert disk_cache.fingerprint(Graph((), (), ()), jax.devices()[0]) != before
