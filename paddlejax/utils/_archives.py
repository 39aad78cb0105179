"""Unpacks tar and zip files. Nothing in one can be written, or can link, outside its folder."""

from __future__ import annotations

import os
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path

from paddlejax._core.errors import InvalidArgument
from paddlejax._core.locks import locked
from paddlejax._core.staging import scratch_in


def unpack(archive: Path) -> Path:
    """Unpack beside the archive: its one file or folder, or else a folder that is named after it."""
    with locked(archive), scratch_in(archive.parent) as staged:
        # The content is one level down, so that no name in it can pass for one of the stage's own.
        (content := staged / "content").mkdir(parents=True)
        try:
            _extract_tar(archive, content) if tarfile.is_tarfile(archive) else _extract_zip(archive, content)
            tops = list(content.iterdir())
            source, name = (tops[0], tops[0].name) if len(tops) == 1 else (content, archive.stem)
            _check_links(content, source)
        except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, KeyError, FileExistsError) as error:
            raise InvalidArgument(f"cannot unpack {archive}: {error}") from None
        target = archive.with_name(f"{name}_unpacked" if name == archive.name else name)
        _merge(source, target)
    return target


def _inside(name: str | Path) -> Path:
    if (path := Path(name)).anchor or ".." in path.parts:
        raise tarfile.TarError(f"{os.fspath(name)!r} is outside its folder")
    return path


def _extract_zip(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as zipped:
        for name in zipped.namelist():
            _inside(name)
        zipped.extractall(folder)


def _extract_tar(archive: Path, folder: Path) -> None:
    """Symbolic links come last, so nothing is written through one. `tarfile`'s own filters need Python 3.11.4."""
    links = {}
    with tarfile.open(archive) as tar:
        for member in tar:
            path = folder / _inside(member.name)
            (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if member.issym():
                _inside(os.path.normpath(Path(member.name).parent / member.linkname))
                links[path] = member.linkname
            elif member.islnk():
                if (original := folder / _inside(member.linkname)) in links:
                    links[path] = links[original]
                elif original != path:
                    path.unlink(missing_ok=True)
                    os.link(original, path)
            elif member.isfile() and (data := tar.extractfile(member)):
                path.unlink(missing_ok=True)
                path.touch(0o777 if member.mode & 0o100 else 0o666)
                with path.open("wb") as file:
                    shutil.copyfileobj(data, file)
                os.utime(path, (member.mtime, member.mtime))
            elif not member.isdir():
                raise tarfile.TarError(f"{member.name!r} is no file, folder or link")
    for path, target in links.items():
        path.symlink_to(target)


def _check_links(content: Path, kept: Path) -> None:
    """None may lead out of what is kept, even to a place that was beside it in the archive."""
    for link in filter(Path.is_symlink, content.rglob("*")):
        if not Path(os.path.realpath(link)).is_relative_to(kept.parent.resolve() / kept.name):
            raise tarfile.TarError(f"{link.name!r} links outside its folder")


def _merge(source: Path, target: Path) -> None:
    """Move into place, keeping the other files of a folder that exists and following no link."""
    if source.is_dir() and not source.is_symlink():
        if target.is_symlink():
            target.unlink()
        if target.is_dir():
            for each in list(source.iterdir()):
                _merge(each, target / each.name)
            return
    os.replace(source, target)
