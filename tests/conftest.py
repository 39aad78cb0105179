import os
import subprocess
import sys
from collections import defaultdict
from functools import partial

import jax
import pytest
from hypothesis import is_hypothesis_test, settings
from modes import ENGINES, GRAPHS, run_in

import paddlejax
from paddlejax._engine.jax_compat import OLDER_EMITTERS
from paddlejax._engine.xla import cpu_choices

# For the workers and the jobs that tests start. Idle BLAS threads spin on the cores that the others need.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

QUICK_STRIDE = 13  # A prime, so that the cases which are kept fall in different modes.


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run a sample of every area, in under two minutes")


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        cases = defaultdict(list)
        for item in items:
            if not (item.get_closest_marker("slow") or is_hypothesis_test(item.function) or "xla" in item.name):
                cases[item.function].append(item)
        kept = {item for each in cases.values() for item in each[::QUICK_STRIDE]}
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]


@pytest.fixture(scope="session", autouse=True)
def no_other_python_when_quick(pytestconfig):
    start = subprocess.Popen.__init__

    def skipping(process, args, *more, **options):
        if args[0] == sys.executable:
            pytest.skip("another Python takes seconds to start")
        start(process, args, *more, **options)

    with pytest.MonkeyPatch.context() as patch:
        if pytestconfig.getoption("quick"):
            patch.setattr(subprocess.Popen, "__init__", skipping)
        yield


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PADDLEJAX_CACHE_DIR", str(tmp_path_factory.mktemp("compiled")))
        patch.delenv("PADDLEJAX_ENGINE", raising=False)
        yield


@pytest.fixture(autouse=True)
def quick_compiles(request, monkeypatch):
    """Machine code is optimised only where it is what is tested. That halves the time of the other compiles."""
    if request.path.parent.name not in ("engine", "ops", "devices"):
        for name, value in {**OLDER_EMITTERS, "xla_backend_optimization_level": 0}.items():
            monkeypatch.setitem(cpu_choices.COMPILER_OPTIONS, name, value)


@pytest.fixture(autouse=True)
def same_random_numbers():
    paddlejax.seed(0)


@pytest.fixture(autouse=True)
def jax_settings_stay_the_users():
    yield
    assert not jax.config.jax_enable_x64


@pytest.fixture(params=["host", "xla"])
def engine(request, monkeypatch):
    """Runs a test on each path, since small inputs alone would never reach XLA."""
    if request.param != "default":
        monkeypatch.setenv("PADDLEJAX_ENGINE", request.param)
        monkeypatch.setattr("paddlejax._eager.dispatch._Streak._MOST_CALLS", 0)  # A second call is recorded.
    return request.param


@pytest.fixture(params=[*ENGINES, *GRAPHS])
def run(request, monkeypatch):
    """Runs a test in every mode: `run(function, *inputs)` gives `function(*inputs)`, computed that way."""
    if request.param in ("host", "xla"):
        monkeypatch.setenv("PADDLEJAX_ENGINE", request.param)
    return partial(run_in, request.param)
