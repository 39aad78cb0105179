"""Loads a saved program of any format, and names the file and the cause when it cannot."""

from __future__ import annotations

import contextlib
import gc
import io
import os
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from paddlejax._core.dtypes import BY_NAME
from paddlejax._core.errors import (
    InvalidArgument,
    PaddleError,
    Unimplemented,
)
from paddlejax._core.graph import TensorType, Value, values_in
from paddlejax._formats import locate, quantised
from paddlejax._formats.limits import MAX_PROGRAM_BYTES, check_shape
from paddlejax._formats.opening import JSON_START, File, blaming, opened, title_of
from paddlejax._formats.pickles import read_pickle
from paddlejax._formats.pir import read_pir
from paddlejax._formats.program_desc import read_program_desc
from paddlejax._formats.saved import ParameterInfo, SavedProgram
from paddlejax._formats.tensor_stream import read_tensors
from paddlejax._formats.training import TrainingProgram, read_training_graph
from paddlejax._formats.training_desc import read_training_desc


def load(model: File, params: File | None = None, outputs: Sequence[str] | None = None) -> SavedProgram:
    """A program that can run, with its parameters. Given `params`, `model` must be the program file itself.

    Given `outputs`, it is only the ops, inputs and parameters that those variables need.
    """
    if not isinstance(model, bytes):
        with blaming(os.fspath(model), OSError):
            model = locate.find_model(Path(model)) if params is None else Path(model)
    saved = read_program(model, outputs)
    if saved.unsupported:
        listed = ", ".join(sorted(saved.unsupported))
        raise Unimplemented(f"{title_of(model, 'program')}: unsupported ops: {listed}. {_advice(listed)}")
    used = set(values_in([saved.graph.outputs, *(node.inputs for node in saved.graph.nodes)]))
    kept = {name: value for name, value in saved.parameters.items() if outputs is None or value in used}
    if params is None and not isinstance(model, bytes):
        params = locate.find_parameters(Path(model), sorted(kept))
    arrays = quantised.as_floats(saved, _read_parameters(params, saved, kept, used))
    constants = {value: arrays[value] for _, value in sorted(kept.items())}
    info_file = None if params is None or isinstance(params, bytes) else Path(f"{os.fspath(params)}.info").absolute()
    return replace(saved, parameters=kept, graph=replace(saved.graph, constants=constants), info_file=info_file)


def _advice(unsupported: str) -> str:
    if "_grad" in unsupported:
        return "It is a training program: give load_program the `outputs` to fetch, and it loads only what they need"
    return "paddlejax.register_op can supply one as a JAX function"


def _read_parameters(
    params: File | None, saved: SavedProgram, kept: Mapping[str, Value], used: Container[Value]
) -> dict[Value, np.ndarray]:
    path, arrays = None if params is None or isinstance(params, bytes) else Path(params), dict[Value, np.ndarray]()
    stored, integers = saved.parameters, quantised.may_be_integers(saved)
    if not kept and (stored or not params or (path and _absent_or_empty(path))):
        return arrays
    if params is None:
        raise InvalidArgument(f"the program has {len(kept)} parameters, but no bytes or file for them were given")
    if path and path.is_dir():
        for name, value in kept.items():
            with opened(locate.variable_file(path, name), "parameter") as file:
                arrays |= read_tensors(file, [value], used, integers)
        return arrays
    if path and path.suffix == ".pdparams":  # As `paddle.static.save` writes beside a training program.
        with opened(path, "checkpoint") as file:
            file.seek(0)
            state = read_pickle(file)
            return {value: _entry(state, value) for value in kept.values()}
    with opened(params, "parameter") as file:
        return read_tensors(file, [stored[name] for name in sorted(stored)], used, integers)


def _entry(state: Any, value: Value) -> np.ndarray:
    if not isinstance(state, dict) or not isinstance(array := state.get(value.name), np.ndarray):
        raise InvalidArgument(f"it has no parameter {value.name!r}; it may be of another model")
    array = array.view(BY_NAME["bfloat16"]) if array.dtype == np.uint16 else array
    if (found := TensorType(array.dtype, array.shape)) != value.type:
        raise InvalidArgument(f"parameter {value.name!r} is {value.type}, but the file has {found}")
    array.flags.writeable = False
    return array


def load_with_info(model: str | os.PathLike[str], params: str | os.PathLike[str] | None = None) -> SavedProgram:
    """`load`, with the structured names and flags of the `.pdiparams.info` file if there is one."""
    return with_info(load(model, params))


def with_info(saved: SavedProgram) -> SavedProgram:
    if not (path := saved.info_file) or not os.path.isfile(path):
        return saved
    with blaming(os.fspath(path), OSError, PaddleError), path.open("rb") as file:
        entries = read_pickle(file)
        if not isinstance(entries, dict) or not all(isinstance(each, dict) for each in entries.values()):
            raise InvalidArgument("it does not describe parameters: it is not a dict of dicts")
    found = {name: ParameterInfo.from_entry(entries[name]) for name in saved.parameters if name in entries}
    return replace(saved, info=saved.info | found)


def read_variables(folder: Path, names: Container[str] | None = None) -> dict[str, np.ndarray]:
    """The tensors of a folder that has a file for each, by its path: all, or those of `names` that are there."""
    arrays = {}
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        name = path.relative_to(folder)
        is_hidden = any(part.startswith(".") for part in name.parts)
        if not (is_hidden or locate.is_program(path)) if names is None else name.as_posix() in names:
            with opened(path, "parameter") as file:
                arrays[name.as_posix()] = array = read_tensors(file, [value := Value(path.name)], ())[value]
                array.flags.writeable = True
    if not arrays and names is None:
        raise InvalidArgument(f"{folder}: the folder holds no saved program and no parameters")
    return arrays


def read_program(model: File, outputs: Sequence[str] | None = None) -> SavedProgram:
    """A program file alone, told apart by its content. Unsupported ops are listed in the result, not refused."""
    with opened(model, "program") as file:
        if (data := _content(file)).startswith(locate.TRAINING_GRAPH):
            advice = "Program.parse_from_string reads it, and save_inference_model writes a program to serve"
            raise InvalidArgument(f"it is the training program of paddlejax's static.save; {advice}")
        with _collector_paused():
            saved = (read_pir if JSON_START.match(data) else read_program_desc)(data, outputs)
        _check_ends(saved)
        return saved


def read_training_program(model: File) -> TrainingProgram | None:
    """The program that `static.save` wrote, ours or Paddle 2's. None for a file of another kind."""
    with opened(model, "program") as file:
        if (data := _content(file)).startswith(locate.TRAINING_GRAPH):
            return read_training_graph(data)
        return None if JSON_START.match(data) else read_training_desc(data)


def _content(file: BinaryIO) -> bytes:
    if (size := file.seek(0, io.SEEK_END)) > MAX_PROGRAM_BYTES:
        raise InvalidArgument(f"it has {size} bytes, and a program may have {MAX_PROGRAM_BYTES}")
    file.seek(0)
    return file.read()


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
