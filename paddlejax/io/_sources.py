"""What the published data sets share."""

from __future__ import annotations

import re
import tarfile
from collections.abc import Collection

from paddlejax._core.errors import InvalidArgument


def choice(name: str, value: str, allowed: Collection[str]) -> str:
    if value.lower() not in allowed:
        raise AssertionError(f"{name} must be one of {list(allowed)}, got {value!r}")
    return value.lower()


def members(archive: str, pattern: str) -> dict[str, bytes]:
    """The files of a tar archive whose names match, read in one pass and in its order."""
    found = {}
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                name = member.name.removeprefix("./")
                if member.isfile() and re.fullmatch(pattern, name) and (file := tar.extractfile(member)):
                    found[name] = file.read()
    except (tarfile.TarError, EOFError) as error:
        raise InvalidArgument(f"{archive} is not a whole tar archive: {error}") from None
    if not found:
        raise InvalidArgument(f"{archive} holds no file like {pattern}")
    return found
