"""Private: saves a program in either format, for Paddle's loaders or ours."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from paddlejax.core.errors import InvalidArgument
from paddlejax.core.files import replacing
from paddlejax.io.formats import locate
from paddlejax.io.formats.outline import outline
from paddlejax.io.formats.pir_writer import write_pir
from paddlejax.io.formats.program_desc_writer import write_program_desc
from paddlejax.io.formats.saved import ParameterInfo, SavedProgram
from paddlejax.io.formats.tensor_stream import write_tensor

_WRITERS = {"pdmodel": write_program_desc, "json": write_pir}


@dataclass
class Serialized:
    """A program's file, and the parameters that it uses, under its names for them and in the order of their file."""

    program: bytes
    parameters: dict[str, np.ndarray]
    info: dict[str, ParameterInfo]

    def parameter_bytes(self) -> bytes:
        """The content of a `.pdiparams` file."""
        file = io.BytesIO()
        for array in self.parameters.values():
            write_tensor(file, array)
        return file.getvalue()


def serialize(saved: SavedProgram, format: str = "pdmodel") -> Serialized:
    """What `save` would write."""
    if format not in _WRITERS:
        raise InvalidArgument(f"format must be one of {list(_WRITERS)}, got {format!r}")
    program = outline(saved, format)
    arrays = {name: program.block.constants[value] for name, value in program.parameters.items()}
    return Serialized(_WRITERS[format](program), arrays, program.info)


def save(saved: SavedProgram, prefix: str | os.PathLike[str], format: str = "pdmodel") -> Path:
    """Write `prefix.pdmodel` or `prefix.json`, which is returned, and `prefix.pdiparams` if there are parameters.

    Structured names go into `prefix.pdiparams.info`. The files of an older save, in either format, are replaced or
    removed only once all new ones are complete.
    """
    content = serialize(saved, format)
    paths = {suffix: Path(f"{os.fspath(prefix)}.{suffix}") for suffix in (*_WRITERS, "pdiparams", "pdiparams.info")}
    files: dict[Path, bytes | Sequence[np.ndarray]] = {paths[format]: content.program}
    if content.parameters:
        files[paths["pdiparams"]] = list(content.parameters.values())
    if any(each.structured_name or (each.frozen and format == "pdmodel") for each in content.info.values()):
        entries = {name: each.entry(name) for name, each in content.info.items()}
        files[paths["pdiparams.info"]] = pickle.dumps(entries, protocol=2)
    _write(files, [path for suffix, path in paths.items() if suffix != "json" or _is_pir(path)])
    return paths[format]


def save_folder(
    saved: SavedProgram,
    folder: str | os.PathLike[str],
    model_filename: str | None = None,
    params_filename: str | None = None,
    format: str = "pdmodel",
) -> Path:
    """Write fluid's layout: `__model__`, which is returned, and a file for each parameter or one for all."""
    content, folder = serialize(saved, format), Path(folder)
    defaults = {"pdmodel": folder / "__model__", "json": folder / "__model__.json"}
    model = folder / model_filename if model_filename else defaults[format]
    files: dict[Path, bytes | Sequence[np.ndarray]]
    if params_filename:
        files = {folder / params_filename: list(content.parameters.values())}
    else:
        files = {locate.variable_file(folder, name): [array] for name, array in content.parameters.items()}
    if model in files:
        raise InvalidArgument(f"{model} cannot hold both the program and a parameter")
    stale = [] if model_filename else list(defaults.values())
    if not params_filename and any(each.is_file() for each in (model, *stale)):  # A loader would prefer this file.
        stale.append(locate.find_parameters(model, list(content.parameters)))
    _write({model: content.program} | files, stale)
    return model


def _write(files: Mapping[Path, bytes | Sequence[np.ndarray]], stale: Iterable[Path]) -> None:
    """The first of `files` takes its place last."""
    with contextlib.ExitStack() as pending:
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            file = pending.enter_context(replacing(path))
            if isinstance(content, bytes):
                file.write(content)
            else:
                for array in content:
                    write_tensor(file, array)
            file.flush()  # A full disk must show before any file takes its place.
            os.fsync(file.fileno())
            file.close()  # A model may have more parameters than a process may have open files.
        for path in stale:
            if path not in files and path.is_file():
                path.unlink()


def _is_pir(path: Path) -> bool:
    """A user's own `model.json` may lie beside `model.pdmodel`."""
    return path.is_file() and b'"base_code"' in path.read_bytes()
