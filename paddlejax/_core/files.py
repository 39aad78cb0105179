"""Writing files so that a failure never leaves half of one, or some of a set.

A file is written aside, and renamed over the old one with that one's owner and mode. Where a rename would cut a tie, as
with a hard link or an open handle, the finished content is copied into the old file instead. Pipes and devices are
written to directly.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import re
import stat
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from paddlejax._core import staging

Files = Mapping[Path, bytes | Callable[[BinaryIO], object] | None]
_DESCRIPTOR_FOLDER = re.compile(r"/dev/fd|/proc/.+/fd")


@contextlib.contextmanager
def replacing(path: Path, mode: int | None = None) -> Iterator[BinaryIO]:
    """A file whose content becomes that of `path` in one step, once the block has ended without error.

    With a `mode`, it is a new file that takes nothing from the old one, and no link is followed.
    """
    with _saving() as save, save.open(path, mode) as file:
        yield file


def write_together(files: Files) -> None:
    """Give each path its bytes, or what its function writes, or remove it for None: all in one step.

    The first is the one without which the others are not read. Folders are made as needed.
    """
    with _saving() as save:
        for path, content in files.items():
            if content is not None:
                path.parent.mkdir(parents=True, exist_ok=True)
                with save.open(path) as file:
                    file.write(content) if isinstance(content, bytes) else content(file)
            elif os.path.isfile(path):
                save.changes.append(staging.Change(path.parent.resolve() / path.name))


@contextlib.contextmanager
def _saving() -> Iterator[_Save]:
    with contextlib.ExitStack() as stack:
        yield (save := _Save(stack))
        save.commit()


class _Save:
    _is_elsewhere = False  # The folder takes no new files, so they wait in the temporary one.

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack, self.changes = stack, list[staging.Change]()

    def _scratch(self, folder: Path) -> Path:
        return self._stack.enter_context(staging.scratch_in(folder))

    @functools.cached_property
    def _stage(self) -> Path:
        """Only a set of files, or one that is written over, needs a folder."""
        first = self.changes[0]
        (stage := self._scratch((first.new or first.path).parent)).mkdir(0o700 if self._is_elsewhere else 0o777)
        return stage

    def _create(self, home: Path, mode: int) -> BinaryIO:
        def create(path: Path) -> BinaryIO:
            return open(str(path), "xb", opener=lambda name, flags: os.open(name, flags, mode))

        if self.changes:
            return create(self._stage / str(len(self.changes)))
        try:
            return create(self._scratch(home.parent))
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT) or not home.exists():
                raise OSError(error.errno, error.strerror, os.fspath(home)) from None
        self._is_elsewhere = True
        return create(self._scratch(Path(tempfile.gettempdir()).resolve()))

    @contextlib.contextmanager
    def open(self, path: Path, mode: int | None = None) -> Iterator[BinaryIO]:
        try:
            old = os.stat(path) if mode is None else None
        except FileNotFoundError:
            old = None
        if old and not stat.S_ISREG(old.st_mode):
            with open(path, "wb") as file:
                yield file
            return
        if old and not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
        home = _home(path) if mode is None else path.parent.resolve() / path.name
        with self._create(home, 0o600 if old else 0o666 if mode is None else mode) as file:
            self.changes.append(change := staging.Change(home, new := Path(file.name)))
            yield file
            file.flush()
            os.fsync(file.fileno())
        if home.parent != new.parent:
            is_movable = home.parent.stat().st_dev == new.parent.stat().st_dev and os.access(home.parent, os.W_OK)
            change.in_place = self._is_elsewhere or not is_movable
        with contextlib.suppress(FileNotFoundError):  # It was removed meanwhile.
            if old and (not staging.copy_attributes(path, new) or old.st_nlink > 1 or _is_open(old)):
                change.in_place = True

    def commit(self) -> None:
        if len(self.changes) == 1 and (only := self.changes[0]).new and not only.in_place:
            try:
                return os.replace(only.new, only.path)
            except OSError as error:
                if error.errno not in (errno.EBUSY, errno.EXDEV):  # It is mounted by itself.
                    raise
        if self.changes:
            staging.switch(self._stage, self.changes)


def _home(path: Path) -> Path:
    """Where the user's symbolic links lead. Those of another save, and `/proc/self/fd/N`, are no such links."""
    path = path.parent.resolve() / path.name
    if not path.is_symlink() or staging.linked_stage(path) or _DESCRIPTOR_FOLDER.fullmatch(str(path.parent)):
        return path
    return _home(path.parent / path.readlink())


def _is_open(file: os.stat_result) -> bool:
    """Whether this process or its parent has it open for writing, as with a temporary file. Readers don't count."""
    for folder in ("/dev/fd", f"/proc/{os.getppid()}/fd"):
        with contextlib.suppress(OSError):
            for name in os.listdir(folder):
                with contextlib.suppress(OSError):
                    found = os.fstat(int(name)) if folder == "/dev/fd" else os.stat(f"{folder}/{name}")
                    if os.path.samestat(found, file) and os.lstat(f"{folder}/{name}").st_mode & stat.S_IWUSR:
                        return True
    return False
