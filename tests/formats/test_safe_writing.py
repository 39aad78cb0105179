"""A save changes a file's content and nothing else, and one that is cut short leaves the old files or the new."""

import errno
import itertools
import os
import resource
import shutil
import stat
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import paddlejax as paddle

SPEC = [paddle.static.InputSpec([None, 2])]
pytestmark = pytest.mark.filterwarnings(r"ignore:.*fork\(\)")


def in_child(function):
    """The exit status of a process that calls it."""
    if not (pid := os.fork()):
        status = 1
        try:
            function()
            status = 0
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def contents(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir() if each.is_file() and each.name[0] != "."}


def test_mode_owner_and_links_are_kept(tmp_path):
    paddle.save(0, file := tmp_path / ("m" * 255))
    file.chmod(0o664)
    if not os.getuid():
        os.chown(file, 1234, 4321)
    (link := tmp_path / "link").symlink_to(file.name)
    before = file.stat()
    with file.open("rb") as reader:
        content = file.read_bytes()
        paddle.save(1, link)
        assert reader.read() == content
    assert (paddle.load(file), link.is_symlink(), file.stat()[4:6]) == (1, True, before[4:6])
    os.link(file, twin := tmp_path / "twin")
    paddle.save(2, link)
    assert (paddle.load(twin), twin.samefile(file), file.stat().st_mode) == (2, True, before.st_mode)
    assert (len(os.listdir(tmp_path)), file.is_symlink()) == (3, False)


def test_pipes_and_open_files_are_written_into(tmp_path):
    paddle.save("x", tmp_path / "plain")
    expected = (tmp_path / "plain").read_bytes()
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        paddle.save("x", pipe)
        assert (reader.read(), stat.S_ISFIFO(pipe.stat().st_mode)) == (expected, True)
    with tempfile.NamedTemporaryFile(dir=tmp_path) as named, tempfile.TemporaryFile(dir=tmp_path) as unnamed:
        paddle.save("a longer one" * 9, named.name)
        paddle.save("x", named.name)
        paddle.save("x", f"/dev/fd/{unnamed.fileno()}")
        assert named.read() == unnamed.read() == expected
    assert sorted(os.listdir(tmp_path)) == ["pipe", "plain"]


def test_only_the_file_needs_to_be_writable():
    def save():
        if not os.getuid():
            os.setuid(1234)
        paddle.save("new", folder / "open")
        for name in ("protected", "absent"):
            with pytest.raises(PermissionError, match=name):
                paddle.save("new", folder / name)

    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        for name, mode in ("open", 0o666), ("protected", 0o444):
            paddle.save("old", folder / name)
            (folder / name).chmod(mode)
        folder.chmod(0o555)
        assert in_child(save) == 0
        assert (paddle.load(folder / "open"), paddle.load(folder / "protected")) == ("new", "old")


def test_a_full_disk_spares_a_file_with_hard_links(tmp_path):
    def save():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        paddle.save(bytes(5000), file)

    paddle.save("old", file := tmp_path / "m")
    os.link(file, tmp_path / "twin")
    assert (in_child(save), paddle.load(file), sorted(os.listdir(tmp_path))) == (1, "old", ["m", "twin"])


class Hook:
    def __init__(self, function):
        self.function = function

    def __reduce__(self):
        self.function()
        return int, ()


def test_what_a_killed_save_left_is_cleared_but_not_what_a_live_one_needs(tmp_path):
    assert in_child(lambda: paddle.save(Hook(lambda: os._exit(9)), tmp_path / "killed")) == 9
    assert os.listdir(tmp_path)
    paddle.save([1, Hook(lambda: paddle.save(2, tmp_path / "inner"))], tmp_path / "outer")
    assert (sorted(os.listdir(tmp_path)), paddle.load(tmp_path / "outer")[0]) == (["inner", "outer"], 1)


def stopping_at(patch, step, stop):
    """Calls `stop` in place of the change to the file system that has this number."""
    counter = itertools.count()
    for name in ("replace", "link", "symlink", "truncate", "fsync"):
        real = getattr(os, name)
        patch.setattr(os, name, lambda *args, real=real: stop() if next(counter) == step else real(*args))


def interrupt():
    raise KeyboardInterrupt


def refuse(*args):
    raise OSError(errno.EPERM, "this file system has no links")


@pytest.mark.parametrize("links", ["none", "hard", "unsupported"])
@pytest.mark.parametrize("killed", [False, True])
def test_a_model_is_old_or_new_wherever_its_save_stops(tmp_path, monkeypatch, links, killed):
    paddle.jit.save(paddle.nn.Linear(2, 2), tmp_path / "old" / "m", SPEC, format="pdmodel")
    paddle.jit.save(paddle.nn.Linear(2, 2), tmp_path / "source", SPEC)
    net = paddle.jit.load(tmp_path / "source")
    paddle.jit.save(net, tmp_path / "new" / "m")
    old, new, outcomes = contents(tmp_path / "old"), contents(tmp_path / "new"), []
    if links == "unsupported":
        monkeypatch.setattr(os, "link", refuse)
        monkeypatch.setattr(os, "symlink", refuse)

    def save():
        with monkeypatch.context() as patch:
            stopping_at(patch, step, (lambda: os._exit(9)) if killed else interrupt)
            paddle.jit.save(net, folder / "m")

    for step in itertools.count():
        shutil.copytree(tmp_path / "old", folder := tmp_path / str(step))
        if links == "hard":
            os.link(folder / "m.pdiparams", twin := tmp_path / f"twin{step}")
        try:
            stopped = in_child(save) if killed else save()
        except KeyboardInterrupt:
            stopped = True
        outcomes.append(found := contents(folder))
        if killed and links == "unsupported" and found not in (old, new):
            assert not found.keys() & {"m.json", "m.pdmodel"}
            continue
        assert found in (old, new)
        assert killed or links != "hard" or twin.samefile(folder / "m.pdiparams")
        if killed:
            paddle.save(0, folder / "other")
            (folder / "other").unlink()
        assert contents(folder) == found and not any(each.is_symlink() for each in folder.iterdir())
        assert set(os.listdir(folder)) == set(found) or (killed and links == "unsupported")
        if not stopped:
            break
    assert (outcomes[0], outcomes[-1], len(outcomes) > 5) == (old, new, True)


def trained_model():
    net = paddle.nn.Linear(2, 2)
    model = paddle.Model(net)
    model.prepare(paddle.optimizer.Adam(parameters=net.parameters()), paddle.nn.MSELoss())
    model.train_batch(paddle.ones([1, 2]), paddle.ones([1, 2]))
    return model


@pytest.mark.parametrize(
    "save",
    [
        lambda model, folder: model.save(f"{folder}/m"),
        lambda model, folder: paddle.distributed.save_state_dict(model.network.state_dict(), folder),
    ],
)
def test_checkpoints_of_several_files_change_together(tmp_path, monkeypatch, save):
    save(trained_model(), tmp_path)
    old, model = contents(tmp_path), trained_model()
    stopping_at(monkeypatch, 1, interrupt)
    with pytest.raises(KeyboardInterrupt):
        save(model, tmp_path)
    assert (contents(tmp_path), len(old)) == (old, 2)


def test_saves_of_one_model_at_once_leave_one_of_them(tmp_path):
    models, start = [trained_model() for _ in range(4)], threading.Barrier(4)
    for number, model in enumerate(models):
        model.save(f"{tmp_path}/{number}/m")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda model: [(start.wait(20), model.save(f"{tmp_path}/all/m")) for _ in range(5)], models))
    assert contents(tmp_path / "all") in [contents(tmp_path / str(number)) for number in range(4)]
    assert sorted(os.listdir(tmp_path / "all")) == ["m.pdopt", "m.pdparams"]


def test_a_child_saves_into_its_parents_file_and_to_its_own_output(tmp_path):
    code = "import sys, paddlejax; paddlejax.save(1, sys.argv[1]); paddlejax.save(1, '/dev/stdout')"
    with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
        output = subprocess.check_output([sys.executable, "-c", code, file.name])
        assert file.read() == output != b""
