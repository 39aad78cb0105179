"""Compiled code kept on disk. It is disposable: whatever goes wrong with it, we compile instead."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import logging
import os
import pickle
import platform
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import jaxlib

from paddlejax._core import processor, settings
from paddlejax._core.files import replacing
from paddlejax._core.graph import Graph, Value, substitute
from paddlejax._engine import devices

MAX_BYTES = 2 << 30
_SUFFIX = ".executable"
_log = logging.getLogger("paddlejax")
Prepared = tuple[int, str]  # The number of a weight, and a name in `cpu_rewrites.PREPARED_REWRITES`.


class Compiled(NamedTuple):
    """Machine code, and the further layouts of weights that it reads."""

    code: jax.stages.Compiled
    prepared: tuple[Prepared, ...] = ()


def fingerprint(graph: Graph, device: jax.Device) -> str:
    """Everything but the input types that decides a graph's code."""
    hardware = devices.locate(device)[0], device.device_kind, device.id, device.client.platform_version
    options = os.environ.get("XLA_FLAGS"), os.environ.get("LIBTPU_INIT_ARGS")
    digest = hashlib.sha256(f"{_installation()} {hardware} {options}".encode())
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
def _installation() -> str:
    """Our source, JAX's release and the processor, whose features and number of cores are compiled in."""
    digest = hashlib.sha256()
    package = Path(__file__).parents[2]
    for folder in ("_core", "ops", "_engine", "_eager"):
        digest.update(b"".join(map(Path.read_bytes, sorted((package / folder).rglob("*.py")))))
    machine = platform.machine(), processor.features(), processor.cores()
    return f"{digest.hexdigest()} {jax.__version__} {jaxlib.__version__} {machine}"


def _path(key: str) -> Path | None:
    folder = settings.cache_folder()
    return folder and folder / (hashlib.sha256(key.encode()).hexdigest()[:40] + _SUFFIX)


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def load(key: str, device: jax.Device) -> Compiled | None:
    """The executable stored under `key`, or None."""
    try:
        from jax.experimental import serialize_executable

        if not (path := _path(key)) or not path.is_file():
            return None
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            # The file is machine code in a pickle, so nobody else may have had a hand in it.
            if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
                return None
            checksum, payload = file.read(32), file.read()
        if checksum != _checksum(key, payload):
            return None
        with contextlib.suppress(OSError):
            path.touch()  # Eviction goes by age.
        code, arguments, results, layouts = pickle.loads(payload)
        code = serialize_executable.deserialize_and_load(code, arguments, results, device.client, [device])
        return Compiled(code, layouts)
    except Exception as error:
        _log.debug("cannot read the compile cache: %s", error)
        return None


def store(key: str, executable: Compiled) -> None:
    """Keep `executable` for later processes, and drop the oldest ones past `MAX_BYTES`."""
    try:
        from jax.experimental import serialize_executable

        if not (path := _path(key)):
            return
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        payload = pickle.dumps((*serialize_executable.serialize(executable.code), executable.prepared))
        with replacing(path, 0o600) as file:
            file.write(_checksum(key, payload) + payload)
        files = {each: each.stat() for each in path.parent.glob(f"*{_SUFFIX}")}
        total = 0
        for each in sorted(files, key=lambda each: -files[each].st_mtime):
            if (total := total + files[each].st_size) > MAX_BYTES:
                each.unlink()
    except Exception as error:
        _log.debug("cannot write the compile cache: %s", error)
