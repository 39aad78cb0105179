"""A model as files that need no paddlejax. See docs/export.md."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from paddlejax._builder.spec import InputSpec
from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._core.files import write_together
from paddlejax._eager.graph_mode import building
from paddlejax._eager.modes import no_grad
from paddlejax._eager.tensor import Tensor
from paddlejax._formats import loading
from paddlejax._formats.saved import SavedProgram
from paddlejax.inference._loaded import LoadedProgram
from paddlejax.interop._export import choices
from paddlejax.interop._export.job import Job, Run
from paddlejax.jit._layers import evaluating
from paddlejax.jit._saving import _traced
from paddlejax.optimizer import Optimizer
from paddlejax.tensor import to_tensor

TARGETS = ("flax", "jax", "stablehlo")


class ExportNote(UserWarning):
    """Something that the user should know of an export that was written."""


def export(
    model: Any,
    out: str | os.PathLike[str],
    to: str = "jax",
    input_spec: Sequence[Any] | None = None,
    *,
    example: Sequence[Any] | None = None,
    shapes: choices.Shapes | None = None,
    outputs: Sequence[str | int] | None = None,
    tolerance: float | None = None,
    bound: int | None = None,
    optimizer: Optimizer | None = None,
    steps_per_epoch: int = 1,
) -> list[Path]:
    """Write a saved program, a Layer in eval mode or a function into the folder `out`, and return the new files.

    `to="jax"` writes `model.py` and `weights.npz`, and `"stablehlo"` the `jax.export` artifact `model.stablehlo`.
    Nothing is written unless the export gives the model's outputs on `example`, an array for each input, or on random
    ones, to within `tolerance` of each output's largest value. An artifact keeps the example's sizes on all axes but
    the batch. `shapes` fixes those of inputs by name, and `outputs` chooses some by name or position. `input_spec` is
    as for `jit.save`, and `bound` as for `load_program`.
    """
    if to not in TARGETS:
        raise InvalidArgument(f"to must be one of {TARGETS}, got {to!r}")
    if not isinstance(example, list | tuple | None) or not isinstance(input_spec, list | tuple | None):
        raise InvalidType("input_spec and example must each be a list, with an item for each input")
    if tolerance is not None and not (isinstance(tolerance, int | float) and tolerance >= 0):
        raise InvalidArgument(f"tolerance must be a number that is not negative, got {tolerance!r}")
    if bound is not None and (type(bound) is not int or bound < 1):
        raise InvalidArgument(f"bound must be a positive integer, got {bound!r}")
    if Path(out).exists() and not Path(out).is_dir():
        raise InvalidArgument(f"{out} is a file, and an export needs a folder")
    if to == "flax":
        from paddlejax.interop._port import port
        from paddlejax.interop._recover.checking import checked_layer

        if isinstance(model, str | os.PathLike):
            model, outputs = open_program(model, None, outputs)
        if isinstance(model, LoadedProgram):
            model, input_spec = checked_layer(model, input_spec, example, tolerance)
        paths, notes = port(model, Path(out), input_spec, example, tolerance, optimizer, steps_per_epoch)
        for note in notes:
            warnings.warn(note, ExportNote, stacklevel=2)
        return paths
    if isinstance(model, str | os.PathLike):
        model, outputs = open_program(model, None, outputs)
    given = None if example is None else [np.asarray(each) for each in example]
    with _original(model, input_spec) as (saved, run):
        places = choices.positions(outputs, saved.output_names)
        chosen = replace(saved.graph, outputs=tuple(saved.graph.outputs[place] for place in places))
        saved = replace(saved, graph=chosen, output_names=[saved.output_names[place] for place in places])
        job = Job(saved, to, bound or (model._bound if isinstance(model, LoadedProgram) else None), given)
        types = choices.input_types(saved, shapes, given)
        files, notes = job.checked(types, lambda *arrays: [*map(run(*arrays).__getitem__, places)], tolerance)
    write_together({Path(out, name): files[name] for name in sorted(files)})  # The code comes before its weights.
    for note in notes:
        warnings.warn(note, ExportNote, stacklevel=2)
    return [Path(out, name) for name in files]


def open_program(
    path: str | os.PathLike[str], params: str | None, outputs: Sequence[str | int] | None
) -> tuple[LoadedProgram, Sequence[str | int] | None]:
    """The program, and the outputs that are still to be chosen. Names may be those of inner variables."""
    names = [each for each in outputs if isinstance(each, str)] if isinstance(outputs, list | tuple) else []
    by_name = bool(names) and len(names) == len(outputs or ())
    saved = loading.with_info(loading.load(path, params, names if by_name else None))
    return LoadedProgram(saved, os.fspath(path)), None if by_name else outputs


@contextlib.contextmanager
def _original(model: Any, input_spec: Any) -> Iterator[tuple[SavedProgram, Run]]:
    """The model as a program, and a function that runs the model itself."""
    if isinstance(model, LoadedProgram):
        if input_spec is not None:
            raise InvalidArgument("input_spec is for a Layer or a function; a saved program declares its inputs")
        yield model._saved, _running(model)
        return
    if not callable(model):
        raise InvalidType(f"export takes a path, a loaded program, a Layer or a function, got {type(model).__name__}")

    def run(*arrays: Any) -> list[Any]:
        outputs = jax.tree.leaves(model(*map(to_tensor, arrays)))
        return [each._value().numpy() for each in outputs if isinstance(each, Tensor)]

    with evaluating(model) as owner, building(None), no_grad():
        names = {} if owner is None else {id(x): key for key, x in owner.state_dict().items()}
        saved = _traced(model, input_spec, names, "json")
        is_flat = input_spec is not None and all(isinstance(each, InputSpec | Tensor) for each in input_spec)
        yield saved, run if is_flat else _running(LoadedProgram(saved, "the captured model"))


def _running(program: LoadedProgram) -> Run:
    return lambda *arrays: [array for array, _ in program._run(program._in_order(arrays, {}))]
