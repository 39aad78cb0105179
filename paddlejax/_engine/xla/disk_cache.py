"""Compiled code kept on disk. It is disposable: whatever goes wrong with it, we compile instead."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import logging
import os
import pickle
import platform
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import jaxlib

from paddlejax._core import processor, settings
from paddlejax._core.errors import Unavailable
from paddlejax._core.files import replacing
from paddlejax._core.graph import Graph, Value, substitute
from paddlejax._engine import devices

MAX_BYTES = 2 << 30
EXECUTABLE = ".executable"
_log = logging.getLogger("paddlejax")
Prepared = tuple[int, str]  # The number of a weight, and a name in `cpu_choices.SPELLINGS`.


class Compiled(NamedTuple):
    """Machine code, and the further layouts of weights that it reads."""

    code: jax.stages.Compiled
    prepared: tuple[Prepared, ...] = ()
    is_tuned: bool = False


def circumstances(device: jax.Device) -> dict[str, str]:
    """What must be the same for code to be reused. The processor's features and number of cores are compiled in."""
    return {
        "release of paddlejax": _source(),
        "release of JAX": f"{jax.__version__} {jaxlib.__version__}",
        "processor": f"{platform.machine()} {processor.features()}",
        "number of cores": str(processor.cores()),
        "device": f"{devices.locate(device)[0]} {device.device_kind} {device.id} {device.client.platform_version}",
        "PADDLEJAX_TUNE": str(settings.tunes()),
        "XLA_FLAGS": f"{os.environ.get('XLA_FLAGS')} {os.environ.get('LIBTPU_INIT_ARGS')}",
    }


def fingerprint(graph: Graph, device: jax.Device) -> str:
    """Everything but the input types that decides a graph's code."""
    digest = hashlib.sha256(repr(circumstances(device)).encode())
    for line in _describe(graph, {}):
        digest.update(repr(line).encode())
    return digest.hexdigest()


def _describe(graph: Graph, numbers: dict[Value, list[int]]) -> Iterator[object]:
    def numbered(values: Iterable[Value]) -> list[list[int]]:
        return [numbers.setdefault(value, [len(numbers)]) for value in values]  # No attribute is a list.

    yield numbered(graph.inputs)
    for value, array in graph.constants.items():
        yield numbered([value]), array.dtype.name, array.shape, array.tobytes()
    for node in graph.nodes:
        numbered(node.results)
        yield node.op, node.is_checked, [(name, substitute(arg, numbers)) for name, arg in node.args.items()]
        yield [substitute(output, numbers) for output in node.outputs]
        for region in node.regions:
            yield from _describe(region, {})
    yield substitute(graph.outputs, numbers)


@functools.cache
def _source() -> str:
    digest = hashlib.sha256()
    package = Path(__file__).parents[2]
    for folder in ("_core", "ops", "_engine", "_eager"):
        digest.update(b"".join(map(Path.read_bytes, sorted((package / folder).rglob("*.py")))))
    return digest.hexdigest()


def _path(key: str, suffix: str) -> Path | None:
    folder = settings.cache_folder()
    return folder and folder / (hashlib.sha256(key.encode()).hexdigest()[:40] + suffix)


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def _is_trusted(file: os.stat_result, folder: os.stat_result) -> bool:
    """A file is machine code in a pickle, so nobody may have had a hand in it but this user, or root in an image."""
    if not hasattr(os, "getuid"):
        return True
    checked = [file] if file.st_uid == os.getuid() else [file, folder]
    return all(each.st_uid in (0, os.getuid()) and not each.st_mode & 0o022 for each in checked)


def read(key: str, suffix: str = EXECUTABLE) -> bytes | None:
    """What `write` left under `key`, if it is whole and can be trusted."""
    try:
        if not (path := _path(key, suffix)) or not path.is_file():
            return None
        with path.open("rb") as file:
            if not _is_trusted(os.fstat(file.fileno()), path.parent.stat()):
                _warn_of_strangers(path.parent)
                return None
            checksum, payload = file.read(32), file.read()
    except OSError as error:
        _log.debug("cannot read the compile cache: %s", error)
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # Eviction goes by age.
    return payload if checksum == _checksum(key, payload) else None


@functools.cache
def _warn_of_strangers(folder: Path) -> None:
    _log.warning("passing over compiled code in %s that is another user's, or that others can change", folder)


def write(key: str, payload: bytes, suffix: str = EXECUTABLE) -> None:
    if path := _path(key, suffix):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with replacing(path, 0o600) as file:
            file.write(_checksum(key, payload) + payload)


def confirm(entries: Iterable[tuple[str, str]], is_shared: bool) -> None:
    """Raise unless each key has its file. With `is_shared`, every user may then read those."""
    for key, suffix in entries:
        if not (path := _path(key, suffix)) or not path.is_file():
            cause = f"is the disk full, or does it need more than {MAX_BYTES >> 30} GiB?"
            raise Unavailable(f"{settings.cache_folder()}: compiled code could not be kept there; {cause}")
        if is_shared:
            path.chmod(0o644)


def load(key: str, used: Sequence[jax.Device]) -> Compiled | None:
    """The executable stored under `key`, or None."""
    try:
        from jax.experimental import serialize_executable

        if not (payload := read(key)):
            return None
        code, arguments, results, *rest = pickle.loads(payload)
        code = serialize_executable.deserialize_and_load(code, arguments, results, used[0].client, used)
        return Compiled(code, *rest)
    except Exception as error:
        _log.debug("cannot read the compile cache: %s", error)
        return None


def store(key: str, executable: Compiled) -> None:
    """Keep `executable` for later processes, and drop the oldest ones past `MAX_BYTES`."""
    try:
        from jax.experimental import serialize_executable

        if not (folder := settings.cache_folder()):
            return
        write(key, pickle.dumps((*serialize_executable.serialize(executable.code), *executable[1:])))
        files = {each: each.stat() for each in folder.glob(f"*{EXECUTABLE}")}
        total = 0
        for each in sorted(files, key=lambda each: -files[each].st_mtime):
            if (total := total + files[each].st_size) > MAX_BYTES:
                each.unlink()
    except Exception as error:
        _log.debug("cannot write the compile cache: %s", error)
