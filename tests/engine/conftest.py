import pytest

from paddlejax._core.lru import Lru
from paddlejax._engine import background, policy, runner
from paddlejax._engine.xla.buckets import Buckets


@pytest.fixture(autouse=True)
def no_sizes_from_other_tests(monkeypatch):
    monkeypatch.setattr(policy, "_variants", Lru(4096))


@pytest.fixture
def compiles(monkeypatch, tmp_path):
    """For each executable that is compiled, its bucket or else (), starting from an empty disk cache."""
    calls, buckets, compile_trace, traced = [], {}, runner.compile_trace, Buckets.traced

    def noting(self, bucket, signature):
        buckets[signature] = bucket
        return traced(self, bucket, signature)

    monkeypatch.setenv("PADDLEJAX_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(runner, "compile_trace", lambda *x: calls.append(buckets.get(x[3], ())) or compile_trace(*x))
    monkeypatch.setattr(Buckets, "traced", noting)
    yield calls
    background.wait()


@pytest.fixture
def on(monkeypatch):
    """`on("host", program)` gives the program, prepared for that engine."""

    def prepare(engine, program):
        monkeypatch.setenv("PADDLEJAX_ENGINE", engine)
        program._prepared()
        return program

    return prepare
