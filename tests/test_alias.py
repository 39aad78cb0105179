"""`paddle` as a name for paddlejax. It changes a whole process, so each test starts one."""

import os
import sys
import types
from pathlib import Path

import pytest
from small_programs import python

import paddlejax

REPORT = """
import sys
names = globals()
print(sys.argv, sys.path[0], __name__, names.get("__file__"), __spec__ and __spec__.name, __package__)
print(vars(sys.modules["__main__"]) is names, repr(sys.stdin.read()))
"""
SCRIPT = """
import importlib.util, multiprocessing, subprocess, sys

def imported():
    import paddle.device.cuda
    return paddle.device.cuda.__name__

if __name__ == "__main__":
    import paddle.inference, paddle.static.attributes as attributes, paddlejax
    assert importlib.util.find_spec("paddle") and importlib.util.find_spec("paddle.nn.functional")
    assert paddle is paddlejax and attributes is sys.modules["paddlejax.static.attributes"]
    assert attributes.__name__ == attributes.__spec__.name == "paddlejax.static.attributes"
    assert importlib.util.find_spec("paddle.absent") is None
    try:
        import paddle.static.absent
    except ModuleNotFoundError as error:
        print(error.name)

    finders = list(sys.meta_path)
    paddlejax.install_as_paddle()
    assert sys.meta_path == finders

    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(imported))
    for flags, code in [
        ([], "import sys; print('jax' in sys.modules); from paddle.inference import Config; print(Config.__module__)"),
        (["-S"], "import paddle; print(paddle.REAL)"),  # Without site-packages, it is a Python that lacks paddlejax.
    ]:
        print(subprocess.check_output([sys.executable, *flags, "-c", code], text=True), end="")
"""


@pytest.fixture(autouse=True)
def beside_a_real_paddle(tmp_path, monkeypatch):
    (tmp_path / "site/paddle").mkdir(parents=True)
    (tmp_path / "site/paddle/__init__.py").write_text("REAL = 'the real one'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "args, ending",
    [
        (["app/__main__.py", "-m", "--version"], "def fail():\n    raise KeyError(1)\nfail()"),
        (["app/__main__.py"], "def broken(:"),
        (["app", "a"], "raise SystemExit('stopped')"),
        (["-m", "app", "-c", "a b"], "sys.exit(3)"),
        (["-c", REPORT, "a"], ""),
        (["-", "a"], ""),
    ],
    ids=["script", "syntax error", "folder", "module", "code", "stdin"],
)
def test_it_behaves_as_python_does(args, ending):
    Path("app").mkdir()
    Path("app/__main__.py").write_text(REPORT + ending)
    ours, plain = (python(*launcher, *args, input=REPORT) for launcher in (["-m", "paddlejax"], []))
    assert plain.stdout or plain.stderr
    assert (ours.returncode, ours.stdout, ours.stderr) == (plain.returncode, plain.stdout, plain.stderr)


def test_paddle_is_us_here_and_in_children():
    Path("script.py").write_text(SCRIPT)
    done = python("-m", "paddlejax", "script.py")
    expected = ["paddle.static.absent", "paddlejax.device.cuda", "False", "paddlejax.inference._config", "the real one"]
    assert done.stdout.splitlines() == expected, done.stderr


@pytest.mark.skipif(os.name == "nt", reason="needs a #! line")
def test_run_hands_over_to_a_command():
    Path("tool").write_text(
        f"#!{sys.executable}\nimport sys, paddle\nprint(paddle.__name__, sys.argv[1:])\nsys.exit(4)"
    )
    Path("tool").chmod(0o755)
    done = python("-m", "paddlejax", "run", "./tool", "--help", "-o", "--", "x")
    assert (done.returncode, done.stdout) == (4, "paddlejax ['--help', '-o', '--', 'x']\n"), done.stderr


def test_importing_us_changes_nothing():
    code = """
import os, jax, jax._src.xla_bridge as bridge
before = dict(jax.config.values), dict(os.environ)
import paddlejax, paddlejax.inference, paddlejax._cli, paddle
assert all(jax.config.values[name] == value for name, value in before[0].items()) and os.environ == before[1]
print(bridge.backends_are_initialized(), paddle.REAL)
"""
    done = python("-c", code)
    assert done.stdout == "False the real one\n", done.stderr


def test_it_is_too_late_once_a_real_paddle_is_imported(monkeypatch):
    monkeypatch.setitem(sys.modules, "paddle", types.ModuleType("paddle"))
    with pytest.raises(RuntimeError, match="another paddle is already imported"):
        paddlejax.install_as_paddle()
