"""Private: saves a program in either format, for Paddle's loaders or ours."""

from __future__ import annotations

import io
import os
import pickle
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax._core.files import Files, write_together
from paddlejax._formats import locate
from paddlejax._formats.outline import outline
from paddlejax._formats.pir_writer import write_pir
from paddlejax._formats.program_desc_writer import write_program_desc
from paddlejax._formats.saved import ParameterInfo, SavedProgram
from paddlejax._formats.tensor_stream import write_tensor

_WRITERS = {"pdmodel": write_program_desc, "json": write_pir}


@dataclass
class Serialized:
    """A program's file, and the parameters that it uses, under its names for them and in the order of their file."""

    program: bytes
    parameters: dict[str, np.ndarray]
    info: dict[str, ParameterInfo]

    def parameter_bytes(self) -> bytes:
        """The content of a `.pdiparams` file."""
        records(self.parameters.values())(file := io.BytesIO())
        return file.getvalue()


def serialize(saved: SavedProgram, format: str = "pdmodel") -> Serialized:
    """What `save` would write."""
    if format not in _WRITERS:
        raise InvalidArgument(f"format must be one of {list(_WRITERS)}, got {format!r}")
    program = outline(saved, format)
    arrays = {name: program.block.constants[value] for name, value in program.parameters.items()}
    return Serialized(_WRITERS[format](program), arrays, program.info)


def records(arrays: Collection[np.ndarray]) -> Callable[[BinaryIO], None]:
    """What writes a parameter file."""

    def write(file: BinaryIO) -> None:
        for array in arrays:
            write_tensor(file, array)

    return write


def destination(path: str | os.PathLike[str], format: str | None, default: str) -> tuple[Path, str]:
    """The prefix and the format that a path stands for. A folder gets the prefix `model`."""
    prefix = Path(path)
    if not os.path.basename(path) or prefix.is_dir():
        return prefix / "model", format or default
    if (named := prefix.suffix[1:]) not in _WRITERS:
        return prefix, format or default
    if format not in (None, named):
        raise InvalidArgument(f"format {format} contradicts the suffix of {os.fspath(path)}")
    return prefix.with_suffix(""), named


def save(saved: SavedProgram, prefix: str | os.PathLike[str], format: str = "pdmodel") -> Path:
    """Write `prefixed_files`, and return the program's."""
    write_together(files := prefixed_files(saved, prefix, format))
    return next(iter(files))


def save_folder(
    saved: SavedProgram,
    folder: str | os.PathLike[str],
    model_filename: str | None = None,
    params_filename: str | None = None,
    format: str = "pdmodel",
) -> Path:
    """Write `folder_files`, and return the program's."""
    write_together(files := folder_files(saved, Path(folder), format, model_filename, params_filename))
    return next(iter(files))


def prefixed_files(saved: SavedProgram, prefix: str | os.PathLike[str], format: str) -> Files:
    """`prefix.pdmodel` or `prefix.json`, `prefix.pdiparams` if there are parameters, and `prefix.pdiparams.info` for
    structured names. What else an older save left, in either format, is removed.
    """
    content = serialize(saved, format)
    entries = {name: each.entry(name) for name, each in content.info.items()}
    has_info = any(each.structured_name or (each.frozen and format == "pdmodel") for each in content.info.values())
    paths = {suffix: Path(f"{os.fspath(prefix)}.{suffix}") for suffix in (*_WRITERS, "pdiparams", "pdiparams.info")}
    return {
        paths[format]: content.program,
        **{paths[other]: None for other in _WRITERS if other != format and (other != "json" or _is_pir(paths[other]))},
        paths["pdiparams"]: records(content.parameters.values()) if content.parameters else None,
        paths["pdiparams.info"]: pickle.dumps(entries, protocol=2) if has_info else None,
    }


def folder_files(
    saved: SavedProgram,
    folder: Path,
    format: str,
    model_filename: str | None = None,
    params_filename: str | None = None,
) -> Files:
    """Fluid's layout: `__model__`, and a file for each parameter or one for all."""
    content = serialize(saved, format)
    defaults = {"pdmodel": folder / "__model__", "json": folder / "__model__.json"}
    model = folder / model_filename if model_filename else defaults[format]
    if params_filename:
        files = {folder / params_filename: records(content.parameters.values())}
    else:
        files = {locate.variable_file(folder, name): records([array]) for name, array in content.parameters.items()}
    if model in files:
        raise InvalidArgument(f"{model} cannot hold both the program and a parameter")
    stale = [] if model_filename else list(defaults.values())
    if not params_filename and any(each.is_file() for each in (model, *stale)):  # A loader would prefer this file.
        stale.append(locate.find_parameters(model, list(content.parameters)))
    return {model: content.program, **{path: None for path in stale if path != model}, **files}


def _is_pir(path: Path) -> bool:
    """A user's own `model.json` may lie beside `model.pdmodel`."""
    return os.path.isfile(path) and b'"base_code"' in path.read_bytes()
