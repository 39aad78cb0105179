"""Fetching files into Paddle's cache folders. A file appears whole and checked, or not at all."""

from __future__ import annotations

import hashlib
import os
import re
import sys
import tarfile
import zipfile
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from paddlejax._core.errors import InvalidArgument, Unavailable
from paddlejax._core.files import replacing
from paddlejax._core.locks import locked
from paddlejax.utils._archives import unpack

__all__ = ["get_weights_path_from_url"]

DATA_HOME = os.path.expanduser("~/.cache/paddle/dataset")
WEIGHTS_HOME = os.path.expanduser("~/.cache/paddle/hapi/weights")
DOWNLOAD_RETRY_LIMIT = 3
_SILENCE_SECONDS = 60
_LONGEST_NAME = 255
_NOT_IN_NAMES = r'[/\\:*?"<>|]' if os.name == "nt" else "/"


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
    _ensure(url, Path(path), md5sum, check_exist)
    return _decompress(path) if decompress and (tarfile.is_tarfile(path) or zipfile.is_zipfile(path)) else path


def _dataset_file(given: Any, url: str, md5sum: str, folder: str, download: bool = True) -> str:
    """The file that the user gave, or else the one in this folder of `DATA_HOME`."""
    if given is not None:
        return os.fspath(given)
    path = Path(DATA_HOME, folder, _file_name(url))
    if download:
        _ensure(url, path, md5sum)
    elif not _is_there(path, md5sum):
        raise AssertionError(f"no file was given, {path} is missing or damaged, and download is False")
    return str(path)


def _file_name(url: str) -> str:
    """As in Paddle, it ends with the query, which may be all that tells two files apart."""
    if not is_url(url):
        raise AssertionError(f"{url!r} is not an http:// or https:// address")
    parts = urlsplit(url)
    name = parts.path.rpartition("/")[2] + (f"?{parts.query}" if parts.query else "")
    if name in ("", ".", ".."):
        raise InvalidArgument(f"{url} names no file")
    name = re.sub(_NOT_IN_NAMES, lambda match: quote(match[0], safe=""), name)
    if len(encoded := name.encode()) > _LONGEST_NAME:  # As with a signed address.
        return f"{encoded[:100].decode(errors='ignore')}-{hashlib.sha256(encoded).hexdigest()[:32]}"
    return name


def _escaped(url: str) -> str:
    """Spaces and the like are escaped, and what is escaped already stays."""
    parts = urlsplit(url)
    path, query = (re.sub(r"[^!-~]|[\"<>`]|%(?![0-9a-fA-F]{2})", lambda m: quote(m[0]), each) for each in parts[2:4])
    return parts._replace(path=path, query=query).geturl()


def _is_there(path: Path, md5sum: str | None) -> bool:
    return path.is_file() and _md5check(path, md5sum)


def _md5check(fullname: str | Path, md5sum: str | None = None) -> bool:
    if md5sum is None:
        return True
    with open(fullname, "rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest() == md5sum.lower()


def _ensure(url: str, path: Path, md5sum: str | None = None, check_exist: bool = True) -> None:
    """Of several processes that need the file, one fetches it and the others wait."""
    if check_exist and _is_there(path, md5sum):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with locked(path):
        if not (check_exist and _is_there(path, md5sum)):
            _fetch(url, path, md5sum)


def _fetch(url: str, path: Path, md5sum: str | None) -> None:
    from http.client import HTTPException

    failure: Exception | None = None
    for _ in range(DOWNLOAD_RETRY_LIMIT):
        try:
            return _fetch_once(url, path, md5sum)
        except (OSError, HTTPException) as error:
            failure = error
    raise Unavailable(f"cannot download {url}: {failure}. You can fetch it yourself and save it as {path}")


def _fetch_once(url: str, path: Path, md5sum: str | None) -> None:
    from urllib.request import urlopen

    with urlopen(_escaped(url), timeout=_SILENCE_SECONDS) as response, replacing(path, 0o666) as file:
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
    """Libraries import this."""
    return str(unpack(Path(fname)))


def _get_unique_endpoints(trainer_endpoints: list[str]) -> set[str]:
    """One worker's address for each machine. Libraries import this to unpack a file once on each."""
    return set({each.rpartition(":")[0]: each for each in sorted(trainer_endpoints, reverse=True)}.values())
