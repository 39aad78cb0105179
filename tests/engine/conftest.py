import pytest

from paddlejax._engine import background
from paddlejax._engine.xla import lowering


@pytest.fixture
def compiles(monkeypatch, tmp_path):
    """The symbols' values for each executable that is compiled, starting from an empty disk cache."""
    calls, compile = [], lowering.Traced.compile
    monkeypatch.setenv("PADDLEJAX_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(lowering.Traced, "compile", lambda *args: calls.append(args[2]) or compile(*args))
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
