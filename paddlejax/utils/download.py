"""Fetching files into Paddle's cache folders. A file appears whole and checked, or not at all."""

from __future__ import annotations

import hashlib
import os
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from paddlejax.core.errors import InvalidArgument, Unavailable
from paddlejax.core.files import replacing

__all__ = ["get_weights_path_from_url"]

DATA_HOME = os.path.expanduser("~/.cache/paddle/dataset")
WEIGHTS_HOME = os.path.expanduser("~/.cache/paddle/hapi/weights")
DOWNLOAD_RETRY_LIMIT = 3
_SILENCE_SECONDS = 60


def is_url(path: str) -> bool:
    """Whether this is an HTTP or HTTPS address."""
    return path.startswith(("http://", "https://"))


def get_weights_path_from_url(url: str, md5sum: str | None = None) -> str:
    """The path of this file in `WEIGHTS_HOME`, downloaded if need be."""
    return get_path_from_url(url, WEIGHTS_HOME, md5sum)


def get_path_from_url(
    url: str,
    root_dir: str,
    md5sum: str | None = None,
    check_exist: bool = True,
    decompress: bool = True,
    method: str = "get",
) -> str:
    """The path of this file in `root_dir` or, for an archive to `decompress`, of what it holds.

    With `check_exist`, a copy that is there already and has the right checksum is used.
    """
    if method != "get":
        raise AssertionError(f"method must be 'get', got {method!r}")
    path = os.path.join(root_dir, _file_name(url))
    if not (check_exist and os.path.isfile(path) and _md5check(path, md5sum)):
        _fetch(url, Path(path), md5sum)
    return _decompress(path) if decompress and (tarfile.is_tarfile(path) or zipfile.is_zipfile(path)) else path


def _dataset_file(given: Any, url: str, md5sum: str, folder: str, download: bool = True) -> str:
    """The file that the user gave, or else the one in this folder of `DATA_HOME`."""
    if given is not None:
        return os.fspath(given)
    path = os.path.join(DATA_HOME, folder, _file_name(url))
    if not (os.path.isfile(path) and _md5check(path, md5sum)):
        if not download:
            raise AssertionError(f"no file was given, {path} is missing or damaged, and download is False")
        _fetch(url, Path(path), md5sum)
    return path


def _file_name(url: str) -> str:
    if not is_url(url):
        raise AssertionError(f"{url!r} is not an http:// or https:// address")
    if (name := os.path.basename(urlsplit(url).path)) in ("", ".", ".."):
        raise InvalidArgument(f"{url} names no file")
    return name


def _md5check(fullname: str | Path, md5sum: str | None = None) -> bool:
    if md5sum is None:
        return True
    with open(fullname, "rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest() == md5sum.lower()


def _fetch(url: str, path: Path, md5sum: str | None = None) -> None:
    from http.client import HTTPException

    path.parent.mkdir(parents=True, exist_ok=True)
    failure: Exception | None = None
    for _ in range(DOWNLOAD_RETRY_LIMIT):
        try:
            return _fetch_once(url, path, md5sum)
        except (OSError, HTTPException) as error:
            failure = error
    raise Unavailable(f"cannot download {url}: {failure}. You can fetch it yourself and save it as {path}")


def _fetch_once(url: str, path: Path, md5sum: str | None) -> None:
    from urllib.request import urlopen

    with urlopen(url, timeout=_SILENCE_SECONDS) as response, replacing(path) as file:
        total, digest, live = response.length, hashlib.md5(), sys.stderr.isatty()
        print(f"Downloading {url} to {path}", file=sys.stderr)
        while chunk := response.read(1 << 20):
            file.write(chunk)
            digest.update(chunk)
            if live:
                share = f" ({file.tell() / total:.0%})" if total else ""
                print(f"{file.tell() / 1e6:.1f} MB{share}", end="\r", file=sys.stderr, flush=True)
        if total and file.tell() != total:
            raise OSError(f"only {file.tell()} of {total} bytes came")
        if md5sum and digest.hexdigest() != md5sum.lower():
            raise OSError(f"its MD5 is {digest.hexdigest()}, not {md5sum}")


def _decompress(fname: str) -> str:
    """Unpack beside the archive: its one file or folder, or else a folder that is named after it."""
    archive = Path(fname)
    with tempfile.TemporaryDirectory(prefix=".unpacking", dir=archive.parent) as scratch:
        _unpack(archive, staged := Path(scratch, "content"))
        tops = list(staged.iterdir())
        # Nothing may link out of what is kept, even to a place that was inside the staging folder.
        source, name = (tops[0], tops[0].name) if len(tops) == 1 else (staged, archive.stem)
        for link in filter(Path.is_symlink, staged.rglob("*")):
            if not Path(os.path.realpath(link)).is_relative_to(Path(os.path.realpath(source.parent), source.name)):
                raise InvalidArgument(f"cannot unpack {archive}: {link.name!r} links outside its folder")
        target = archive.with_name(f"{name}_unpacked" if name == archive.name else name)
        _merge(source, target)
    return str(target)


def _unpack(archive: Path, folder: Path) -> None:
    folder.mkdir()
    try:
        if tarfile.is_tarfile(archive):
            with tarfile.open(archive) as tar:
                tar.extractall(folder, filter="data")
            return
        with zipfile.ZipFile(archive) as zipped:
            for name in zipped.namelist():
                if name.startswith("/") or ".." in PurePosixPath(name).parts:
                    raise zipfile.BadZipFile(f"{name!r} is outside its folder")
            zipped.extractall(folder)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise InvalidArgument(f"cannot unpack {archive}: {error}") from None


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


def _get_unique_endpoints(trainer_endpoints: list[str]) -> set[str]:
    """One worker's address for each machine. Libraries import this to unpack a file once on each."""
    return set({each.rpartition(":")[0]: each for each in sorted(trainer_endpoints, reverse=True)}.values())
