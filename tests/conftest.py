import jax
import pytest
from hypothesis import settings

import paddlejax

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PADDLEJAX_CACHE_DIR", str(tmp_path_factory.mktemp("compiled")))
        patch.delenv("PADDLEJAX_ENGINE", raising=False)
        yield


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
    monkeypatch.setenv("PADDLEJAX_ENGINE", request.param)
    return request.param
