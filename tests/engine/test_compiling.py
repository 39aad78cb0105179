import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
from nets import Net, detector, randn

from paddlejax._engine import background, policy, runner
from paddlejax._engine.xla import disk_cache
from paddlejax.errors import InvalidArgument

X = randn(2, 8)


def dense(bias=1.0, seed=0):
    net = Net()
    x = net.matmul(x=net.input(-1, 8), y=randn(8, 8, seed=seed))
    return net.program(net.reshape(x=net.relu(x=net.add(x=net.tanh(x=x), y=np.float32([bias]))), shape=(-1,)))


def assert_right(program, bias=1.0, seed=0, x=X):
    np.testing.assert_allclose(program(x), np.tanh(x @ randn(8, 8, seed=seed)).ravel() + bias, atol=1e-5)


def cached():
    return sorted(Path(os.environ["PADDLEJAX_CACHE_DIR"]).iterdir())


def test_a_shape_starts_on_the_host_and_is_compiled_once_it_repeats(compiles):
    program = dense()
    assert_right(program)
    background.wait()
    assert not compiles
    for _ in range(400):
        assert_right(program)
    background.wait()
    assert len(compiles) == 1
    assert isinstance(program._run([X])[0][0], jax.Array)


def test_a_size_that_keeps_repeating_earns_an_exact_executable(compiles, monkeypatch):
    monkeypatch.setattr(policy, "host_time", lambda steps, written: 2000 * steps)
    net = Net()
    program = net.program(net.softmax(x=net.sin(x=net.cos(x=net.exp(x=net.input(-1))))))
    for size in [3, 5] + [33_000] * 300:
        assert program(randn(size)).sum() == pytest.approx(1, 1e-5)
        background.wait()
    assert compiles[0] == (49152,)
    assert compiles[-1] == ()
    assert len(compiles) <= 3


def test_a_program_compiles_one_bucket_for_all_the_sizes_that_it_has_met(compiles, monkeypatch):
    monkeypatch.setattr(policy, "host_time", lambda steps, written: 2000 * steps)
    net = Net()
    program = net.program(net.softmax(x=net.sin(x=net.cos(x=net.exp(x=net.input(-1))))))
    for size in [900, 330, 700, 500, 400, 1000, 600, 350]:
        assert program(randn(size)).sum() == pytest.approx(1, 1e-5)
        background.wait()
    assert compiles == [(1024,)]


def test_executables_are_bounded(on, compiles, monkeypatch):
    monkeypatch.setattr(runner, "MAX_EXECUTABLES", 2)
    monkeypatch.setattr(runner.Buckets, "find", lambda *_: None)
    net = Net()
    x = net.input(-1)
    program = on("xla", net.program(net.argsort(x=net.concat(x=(x, x)))))
    assert [program(randn(size)).size for size in range(1, 6)] == [2, 4, 6, 8, 10]
    assert len(compiles) == 5
    assert [program(randn(size)).size for size in (5, 4)] == [10, 8]
    os.environ["PADDLEJAX_CACHE_DIR"] = ""
    assert (program(randn(1)).size, len(compiles)) == (2, 6)


def test_compiled_code_is_reused_for_other_weights_but_not_for_other_constants(on, compiles):
    assert_right(on("xla", dense()))
    assert_right(on("xla", dense(seed=1)), seed=1)
    assert len(compiles) == 1
    assert_right(on("xla", dense(bias=2.0)), bias=2.0)
    assert len(compiles) == 2
    assert {path.stat().st_mode & 0o777 for path in cached()} == {0o600}


def test_another_process_starts_from_the_cache(on, compiles):
    assert_right(on("xla", dense()))
    script = """
import jax, test_compiling as t
program = t.dense()
assert isinstance(program._run([t.X])[0][0], jax.Array)
t.assert_right(program)
"""
    environment = os.environ | {"PADDLEJAX_ENGINE": "auto", "PYTHONPATH": str(Path(__file__).parent)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        lambda path: path.write_bytes(path.read_bytes().replace(b"ELF", b"elf")),
        lambda path: path.chmod(0o666),
        lambda path: (path.unlink(), path.mkdir()),
    ],
    ids=["empty", "truncated", "changed", "writable by others", "a folder"],
)
def test_a_cache_file_that_cannot_be_trusted_is_compiled_again(on, compiles, damage):
    assert_right(on("xla", dense()))
    damage(*cached())
    assert_right(on("xla", dense()))
    assert len(compiles) == 2
    assert len(cached()) == 1


@pytest.mark.parametrize("folder", ["", f"{__file__}/below-a-file"])
def test_a_cache_that_is_off_or_cannot_be_written_never_breaks_a_run(on, compiles, monkeypatch, folder):
    monkeypatch.setenv("PADDLEJAX_CACHE_DIR", folder)
    assert_right(on("xla", dense()))
    assert_right(on("xla", dense()))
    assert len(compiles) == 2


def test_the_oldest_cache_files_make_room(on, compiles, monkeypatch):
    assert_right(on("xla", dense()))
    (first,) = cached()
    os.utime(first, (0, 0))
    monkeypatch.setattr(disk_cache, "MAX_BYTES", first.stat().st_size * 1.5)
    assert_right(on("xla", dense(bias=2.0)), bias=2.0)
    assert len(cached()) == 1
    assert not first.exists()


def test_threads_share_a_program_while_it_compiles(on, compiles):
    shared, reference = on("auto", detector()), on("host", detector())
    pages = [randn(1 + n % 2, 3, 32 * (1 + n % 3), 32, seed=n) for n in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for got, page in zip(pool.map(shared, pages), pages):
            np.testing.assert_allclose(got, reference(page), atol=2e-5)


def test_a_failure_to_compile_leaves_the_program_on_the_host(monkeypatch, compiles, caplog):
    monkeypatch.setattr(runner, "compile_trace", lambda *args: 1 / 0)
    program = dense()
    for _ in range(2000):
        assert_right(program)
        background.wait()
    assert caplog.text.count("compiling failed") == 1


def test_an_unknown_engine_is_refused(on):
    with pytest.raises(InvalidArgument, match="PADDLEJAX_ENGINE must be auto, xla or host"):
        on("fast", dense())


def test_a_forked_child_compiles_only_if_its_parent_had_no_backend():
    script = """
import os, jax, test_compiling as t
def in_child(program, compiled):
    if not os.fork():
        t.assert_right(program)
        os._exit(isinstance(program._run([t.X])[0][0], jax.Array) != compiled)
    assert os.wait()[1] == 0
in_child(t.dense(), True)
t.assert_right(program := t.dense())
in_child(program, False)
"""
    environment = os.environ | {"PADDLEJAX_ENGINE": "xla", "PYTHONPATH": str(Path(__file__).parent)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
