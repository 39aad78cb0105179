"""Loads a saved program of any format, and names the file and the cause when it cannot."""

from __future__ import annotations

import contextlib
import gc
import io
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np

from paddlejax.core.errors import (
    InvalidArgument,
    PaddleError,
    PermissionDenied,
    Unavailable,
    Unimplemented,
    as_paddle_error,
)
from paddlejax.core.graph import Value, values_in
from paddlejax.io.formats import locate
from paddlejax.io.formats.limits import MAX_PROGRAM_BYTES, check_shape
from paddlejax.io.formats.pir import read_pir
from paddlejax.io.formats.program_desc import read_program_desc
from paddlejax.io.formats.saved import SavedProgram
from paddlejax.io.formats.tensor_stream import read_tensors

File: TypeAlias = "str | os.PathLike[str] | bytes"

_JSON = re.compile(rb'[\s\0\xef\xbb\xbf\xff\xfe]*\{[\s\0]*["}]')
_TENSOR_RECORD = re.compile(rb"\0{16}[\x02-\x7f]\0{3}\x08")
_STRANGERS = {
    rb"\Z": "the file is empty",
    rb"version https://git-lfs": "it is a Git LFS pointer; run `git lfs pull` to fetch the real file",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml)": "it is an HTML or XML page, as a failed download leaves",
    rb"(?s)\x1f\x8b|PK\x03\x04|\xfd7zXZ|BZh|.{257}ustar": "it is a compressed file or an archive; unpack it first",
    rb"\x80[\x02-\x05]": "it is a pickle, as `paddle.save` writes, and not part of a program saved for inference",
}


def load(model: File, params: File | None = None) -> SavedProgram:
    """A program that can run, with its parameters. Given `params`, `model` must be the program file itself."""
    if not isinstance(model, bytes):
        with _blaming(os.fspath(model), OSError):
            model = locate.find_model(Path(model)) if params is None else Path(model)
    saved = read_program(model)
    if saved.unsupported:
        raise Unimplemented(f"{_title(model, 'program')}: unsupported ops: {', '.join(sorted(saved.unsupported))}")
    names = sorted(saved.parameters)
    used = set(values_in([saved.graph.outputs, *(node.inputs for node in saved.graph.nodes)]))
    if params is None and not isinstance(model, bytes):
        params = locate.find_parameters(Path(model), names)
        if params.is_dir():
            constants: dict[Value, np.ndarray] = {}
            for name in names:
                with _open(locate.variable_file(params, name), "parameter") as file:
                    constants |= read_tensors(file, [saved.parameters[name]], used)
            return replace(saved, graph=replace(saved.graph, constants=constants))
    if not names and (not params or (not isinstance(params, bytes) and _absent_or_empty(Path(params)))):
        return saved
    if params is None:
        raise InvalidArgument(f"the program has {len(names)} parameters, but no bytes or file for them were given")
    with _open(params, "parameter") as file:
        constants = read_tensors(file, [saved.parameters[name] for name in names], used)
    return replace(saved, graph=replace(saved.graph, constants=constants))


def read_program(model: File) -> SavedProgram:
    """A program file alone, told apart by its content. Unsupported ops are listed in the result, not refused."""
    with _open(model, "program") as file:
        if (size := file.seek(0, io.SEEK_END)) > MAX_PROGRAM_BYTES:
            raise InvalidArgument(f"it has {size} bytes, and a program may have {MAX_PROGRAM_BYTES}")
        file.seek(0)
        data = file.read()
        with _collector_paused():
            saved = read_pir(data) if _JSON.match(data) else read_program_desc(data)
        _check_ends(saved)
        return saved


def _check_ends(saved: SavedProgram) -> None:
    names = [feed.name for feed in saved.feeds]
    for name in (*names, *saved.output_names, *saved.parameters):
        if not isinstance(name, str):  # Protobuf gives bytes for those.
            raise InvalidArgument(f"it is damaged: the name {name!r} is not UTF-8")
    if len(set(names)) < len(names):
        raise InvalidArgument("two inputs have the same name")
    for feed in saved.feeds:
        check_shape(feed.type.shape if feed.type else (), f"input {feed.name!r}")


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Reading makes millions of containers and no cycles; scanning them would take longer than the reading."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _absent_or_empty(path: Path) -> bool:
    return not path.is_file() or not path.stat().st_size


def _title(source: File, role: str) -> str:
    return f"the {role} bytes" if isinstance(source, bytes) else os.fspath(source)


@contextlib.contextmanager
def _open(source: File, role: str) -> Iterator[BinaryIO]:
    """The source as a file that is no stranger. Errors from reading it come out with its name."""
    if not isinstance(source, bytes) and not os.path.exists(source):
        raise locate.missing(Path(source))
    with _blaming(_title(source, role), OSError, PaddleError, LookupError, MemoryError, TypeError, ValueError):
        if not isinstance(source, bytes) and not os.path.isfile(source):
            raise InvalidArgument("it is a directory, not a file" if os.path.isdir(source) else "it is no regular file")
        with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
            _refuse_strangers(file.read(512), role)
            yield file


@contextlib.contextmanager
def _blaming(title: str, *kinds: type[Exception]) -> Iterator[None]:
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
    if role == "program" and _TENSOR_RECORD.match(head):
        raise InvalidArgument("it holds parameters, not a program; are the two files swapped?")
    if role == "parameter" and (head.startswith(b"\n") or _JSON.match(head)):
        raise InvalidArgument("it looks like a program, not parameters; are the two files swapped?")
