"""Opens a user's file, recognises what downloads and mix-ups leave in its place, and names it in every error."""

from __future__ import annotations

import contextlib
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias

from paddlejax._core.errors import InvalidArgument, PaddleError, PermissionDenied, Unavailable, as_paddle_error
from paddlejax._formats import locate

File: TypeAlias = "str | os.PathLike[str] | bytes"

JSON_START = re.compile(rb'[\s\0\xef\xbb\xbf\xff\xfe]*\{[\s\0]*["}]')
TENSOR_RECORD = re.compile(rb"\0{16}[\x02-\x7f]\0{3}\x08")
_STRANGERS = {
    rb"\Z": "the file is empty",
    rb"version https://git-lfs": "it is a Git LFS pointer; run `git lfs pull` to fetch the real file",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml)": "it is an HTML or XML page, as a failed download leaves",
    rb"(?s)\x1f\x8b|PK\x03\x04|\xfd7zXZ|BZh|.{257}ustar[\0 ]": "it is a compressed file or an archive; unpack it first",
}


def title_of(source: File, role: str) -> str:
    return f"the {role} bytes" if isinstance(source, bytes) else os.fspath(source)


@contextlib.contextmanager
def opened(source: File, role: str) -> Iterator[BinaryIO]:
    """The source as a file that is no stranger. Errors from reading it come out with its name."""
    if not isinstance(source, bytes) and not os.path.exists(source):
        raise locate.missing(Path(source))
    with blaming(title_of(source, role), OSError, PaddleError, LookupError, MemoryError, TypeError, ValueError):
        if not isinstance(source, bytes) and not os.path.isfile(source):
            raise InvalidArgument("it is a directory, not a file" if os.path.isdir(source) else "it is no regular file")
        with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
            _refuse_strangers(file.read(512), role)
            yield file


@contextlib.contextmanager
def blaming(title: str, *kinds: type[Exception]) -> Iterator[None]:
    """Errors of these kinds come out as Paddle's, with the file's name."""
    try:
        yield
    except kinds as error:
        if isinstance(error, OSError):
            kind = PermissionDenied if isinstance(error, PermissionError) else Unavailable
            raise kind(f"{title}: {error.strerror or error}") from None
        raise as_paddle_error(error).within(title) from None


def _refuse_strangers(head: bytes, role: str) -> None:
    for pattern, cause in _STRANGERS.items():
        if re.match(pattern, head):
            raise InvalidArgument(cause)
    if role == "program" and TENSOR_RECORD.match(head):
        raise InvalidArgument("it holds parameters, not a program; are the two files swapped?")
    if role == "parameter" and (head.startswith(b"\n") or JSON_START.match(head)):
        raise InvalidArgument("it looks like a program, not parameters; are the two files swapped?")
    if role != "checkpoint" and re.match(rb"\x80[\x02-\x05]", head):
        raise InvalidArgument("it is a pickle, as `paddle.save` writes, and not part of a program saved for inference")
