import sys

import pytest

import paddlejax
from paddlejax._core import progress


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_terminal_is_told_of_a_long_wait_for_the_compiler(monkeypatch, capsys, compiles, is_terminal):
    monkeypatch.setenv("PADDLEJAX_ENGINE", "xla")
    monkeypatch.setattr(progress, "display", None)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    progress.use_terminal()
    progress.display = progress.display and progress.display._replace(patience=0)
    (paddlejax.ones([7, 3 + is_terminal]).erf().cumsum(1) * 3).numpy()
    lines = capsys.readouterr().err.split("\r\x1b[K")
    assert [line[:9] for line in lines] == (["", "Compiling", ""] if is_terminal else [""])
