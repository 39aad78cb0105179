"""A hidden folder in which new files wait, and from which several take their places in one step.

No system call renames two files at once. So each name first becomes a symbolic link to `current/N`, where `current`
points at `old`, which holds the same files as before. Pointing `current` at `new` changes them all, and then each link
gives way to the file that it shows. Wherever this is killed, any reader finds the old set or the new one, and the next
save into that folder tidies up.

A name that cannot be linked is emptied before any other changes. A kill may then leave a set that does not load, with
its old files in `old`, but never a mix. The stage's `paths` lists the names, `unlinked` says that there is such a one,
and `torn` exists while files are being emptied and filled.
"""

from __future__ import annotations

import contextlib
import errno
import json
import os
import platform
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from paddlejax._core import locks

_NAME = re.compile(r"\..+\.[0-9a-f]{8,}\.partial")
_THIS_HOST = f".{zlib.crc32(platform.node().encode()):08x}."
_ABANDONED_SECONDS = 24 * 3600  # For another host's, whose locks we may not see.
_NAMES_PER_SAVE = 2000  # A larger folder is searched only now and then, or filling it would take quadratic time.
_saves_to_skip: dict[Path, int] = {}


@contextlib.contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """A hidden name for a temporary file or folder. Those that killed processes left beside it are removed."""
    with contextlib.suppress(OSError):
        _sweep(folder)
    with locks.locked(path := folder / f"{_THIS_HOST}{secrets.token_hex(6)}.partial"):
        try:
            yield path
        finally:
            _remove(path)


def _sweep(folder: Path) -> None:
    if skips := _saves_to_skip.pop(folder, 0):
        _saves_to_skip[folder] = skips - 1
        return
    names = os.listdir(folder)
    if skips := len(names) // _NAMES_PER_SAVE:
        _saves_to_skip[folder] = skips
    for name in filter(_NAME.fullmatch, names):
        with contextlib.suppress(OSError, ValueError, TypeError), locks.locked(folder / name, wait=False) as is_held:
            status = os.lstat(path := folder / name)
            is_dead = is_held and name.startswith(_THIS_HOST)
            is_trusted = not hasattr(os, "geteuid") or status.st_uid in (os.geteuid(), folder.stat().st_uid)
            if is_trusted and (is_dead or time.time() - status.st_mtime > _ABANDONED_SECONDS):
                _remove(path)


def _remove(stage: Path) -> None:
    """Put files back in place of the links into `stage`, and delete it unless it holds the only whole copies."""
    if not os.path.isdir(stage) or stage.is_symlink():
        with contextlib.suppress(OSError):
            stage.unlink()
        return
    paths = json.loads((stage / "paths").read_bytes()) if os.path.isfile(stage / "paths") else []
    is_torn = os.path.exists(stage / "torn")
    paths = [Path(os.path.normpath(stage / each)) for each in paths]
    linked = {str(number): path for number, path in enumerate(paths) if linked_stage(path) == stage.name}
    for slot, path in linked.items():
        original = stage / "original" / slot
        if (file := original if original.exists() and not is_torn else stage / "current" / slot).exists():
            os.replace(file, path)
        else:
            path.unlink()
    if not (is_torn and os.path.exists(stage / "unlinked")):
        shutil.rmtree(stage, ignore_errors=True)


def linked_stage(path: Path) -> str | None:
    """The name of the stage that `path` is a link into, if it is one."""
    with contextlib.suppress(OSError):
        return name if _NAME.fullmatch(name := Path(os.readlink(path)).parent.parent.name) else None
    return None


def copy_attributes(source: Path, target: Path) -> bool:
    """Give `target` the owner, mode and extended attributes of `source`. Returns whether that was allowed."""
    old, new = source.stat(), target.stat()
    with contextlib.suppress(OSError):
        if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
            os.chown(target, old.st_uid, old.st_gid)
        shutil.copystat(source, target)
        os.utime(target)
    new = target.stat()
    return (old.st_uid, old.st_gid, old.st_mode) == (new.st_uid, new.st_gid, new.st_mode)


@dataclass
class Change:
    """`path` gets the content of the file `new`, or is removed if there is none."""

    path: Path
    new: Path | None = None
    in_place: bool = False  # The file itself must stay, and is written over.


class _Slot:
    """A change while it is made. Its files are `old/N`, `new/N` and, if it is written over, the link `original/N`."""

    def __init__(self, stage: Path, number: int, change: Change) -> None:
        self._stage, self._name, self.path, self.in_place = stage, str(number), change.path, change.in_place
        self._existed, self.is_linked = change.path.exists(), False
        if change.new:
            os.replace(change.new, self.file("new"))
        if self._existed:
            self._keep_old()

    def file(self, version: str) -> Path:
        return self._stage / version / self._name

    def _keep_old(self) -> None:
        try:
            os.link(self.path.resolve(), self.file("original" if self.in_place else "old"))
        except OSError as error:
            self.in_place |= error.errno == errno.EXDEV and self.file("new").exists()  # It is mounted by itself.
        if self.in_place:
            self.file("old").touch(0o600)
            _copy(self.path, self.file("old"))
            copy_attributes(self.path, self.file("old"))

    def link(self) -> None:
        if self._existed and not self.file("original" if self.in_place else "old").exists():
            return
        os.symlink(os.path.relpath(self.file("current"), self.path.parent), link := self.file("links"))
        with contextlib.suppress(OSError) if self.in_place else contextlib.nullcontext():
            os.replace(link, self.path)
            self.is_linked = True

    @property
    def _inode(self) -> Path:
        return self.file("original") if self.is_linked else self.path

    def empty(self) -> None:
        if self.in_place and self._existed:
            os.truncate(self._inode, 0)
        elif not self.is_linked and os.path.lexists(self.path):
            is_only_copy = self._existed and not os.path.lexists(self.file("old"))
            os.replace(self.path, self.file("old")) if is_only_copy else self.path.unlink()

    def fill(self, version: str) -> None:
        if not os.path.lexists(file := self.file(version)):
            return
        if self.in_place:
            _copy(file, self._inode)
        elif not self.is_linked:
            os.replace(file, self.path)


def _copy(source: Path, target: Path) -> None:
    with source.open("rb") as reader, target.open("r+b" if target.exists() else "wb") as writer:
        shutil.copyfileobj(reader, writer, 1 << 20)
        writer.flush()
        os.fsync(writer.fileno())


def switch(stage: Path, changes: Sequence[Change]) -> None:
    """Make all the changes, or none. Readers must have no use for the other files without the first."""

    def point(version: str) -> None:
        os.symlink(version, link := stage / "links" / version)
        os.replace(link, stage / "current")

    def show(version: str) -> None:
        (stage / "torn").touch()
        for slot in slots:
            slot.empty()
        if has_links:
            point(version)
        for slot in reversed(slots):
            slot.fill(version)
        (stage / "torn").unlink()

    for name in ("old", "new", "original", "links"):
        (stage / name).mkdir()
    with locks.locked(changes[0].path):
        slots = [_Slot(stage, number, change) for number, change in enumerate(changes)]
        (stage / "listing").write_text(json.dumps([os.path.relpath(each.path, stage) for each in changes]))
        os.replace(stage / "listing", stage / "paths")
        with contextlib.suppress(OSError):
            if os.name == "posix":  # Windows cannot replace a link to a folder.
                os.symlink("old", stage / "current")
        try:
            for slot in slots if (has_links := (stage / "current").exists()) else ():
                slot.link()
            if not all(slot.is_linked for slot in slots):
                (stage / "unlinked").touch()
            try:
                show("new")
            except BaseException:
                show("old")
                raise
        finally:
            _remove(stage)
