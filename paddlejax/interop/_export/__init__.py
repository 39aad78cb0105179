"""A model as files that need no paddlejax. See docs/export.md."""

from __future__ import annotations

import contextlib
import importlib
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from paddlejax._builder.spec import InputSpec
from paddlejax._core.errors import InvalidArgument, InvalidType, Unavailable
from paddlejax._core.files import write_together
from paddlejax._core.graph import TensorType
from paddlejax._eager.graph_mode import building
from paddlejax._eager.modes import no_grad
from paddlejax._eager.tensor import Tensor
from paddlejax._formats import loading
from paddlejax._formats.saved import SavedProgram
from paddlejax.inference._loaded import LoadedProgram
from paddlejax.interop._export import choices, trial
from paddlejax.interop._export.job import Job, Run
from paddlejax.interop._recover import layer_of
from paddlejax.jit._layers import evaluating
from paddlejax.jit._loading import TranslatedLayer
from paddlejax.jit._saving import _traced
from paddlejax.nn import Layer
from paddlejax.ops.draws import DRAWS
from paddlejax.optimizer import Optimizer
from paddlejax.tensor import to_tensor

TARGETS = ("flax", "jax", "stablehlo")
_HOLES = "These raise until they are filled in"  # How a port's note on its holes begins.


class ExportNote(UserWarning):
    """Something that the user should know of an export that was written."""


class Unfinished(ExportNote):
    """A port was written with methods that raise until they are filled in."""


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
    """Write a Layer, a function or a saved program into the folder `out`, and return what was written.

    `to="flax"` ports it to `nnx.Module` classes that train: `model.py` and `weights/`, and with a Layer's `optimizer`
    also `train.py` and its state. `steps_per_epoch` is the number of steps to each step of that optimizer's schedule.
    `"jax"` writes eval mode as one function, in `model.py` and `weights.npz`, and `"stablehlo"` as the `jax.export`
    artifact `model.stablehlo`, which keeps the example's sizes on all axes but the batch.

    Nothing is written unless the export gives the model's outputs on `example`, an array for each input, or on random
    ones, to within `tolerance` of each output's largest value. `input_spec` is as for `jit.save`, and `bound`, which a
    port does not take, as for `load_program`. `shapes` fixes the sizes of inputs by name, and `outputs` chooses some by
    name or position; the port of a Layer takes neither. What you should know of the result comes as warnings.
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
    if type(steps_per_epoch) is not int or steps_per_epoch < 1:
        raise InvalidArgument(f"steps_per_epoch must be a positive integer, got {steps_per_epoch!r}")
    if not isinstance(optimizer, Optimizer | None):
        raise InvalidType(f"optimizer must be an Optimizer, got {type(optimizer).__name__}")
    has_classes = isinstance(model, Layer) and not isinstance(model, TranslatedLayer)
    if optimizer is not None and not (to == "flax" and has_classes):
        raise InvalidArgument('optimizer goes only with to="flax" and a Layer, not with a function or a saved program')
    if optimizer is None and steps_per_epoch != 1:
        raise InvalidArgument('steps_per_epoch goes only with to="flax" and an optimizer')
    if to == "flax":
        if bound is not None:
            raise InvalidArgument("a port takes no bound, since its loops and sizes stay free")
        if has_classes and (shapes is not None or outputs is not None):
            raise InvalidArgument("the port of a Layer mirrors its forward, so it takes neither shapes nor outputs")
        if has_classes and any(isinstance(each, TranslatedLayer) for each in model.sublayers()):
            raise InvalidArgument("part of it is from jit.load and has no source, so port its `forward` as a function")
        _require_flax()
        from paddlejax.interop._port import port

    if isinstance(model, str | os.PathLike):
        model, outputs = open_program(model, None, outputs)
    elif to == "flax" and isinstance(model, TranslatedLayer):
        model = _program_of(model)
    if to != "flax" or not has_classes:
        example = None if example is None else [np.asarray(each) for each in example]
        with _original(model, input_spec) as whole:
            saved, run = _part(*whole, outputs)
            types = choices.input_types(saved, shapes, example)
            if to == "flax":
                model = _recovered(saved, types, run, example, tolerance)
                input_spec = [InputSpec(kind.shape, kind.dtype) for kind in types]
            else:
                job = Job(saved, to, bound or (model._bound if isinstance(model, LoadedProgram) else None), example)
                files, notes = job.checked(types, run, tolerance)
    if to == "flax":
        paths, notes = port(model, Path(out), input_spec, example, tolerance, optimizer, steps_per_epoch)
    else:
        write_together({Path(out, name): files[name] for name in sorted(files)})  # The code comes before its weights.
        paths = [Path(out, name) for name in files]
    for note in notes:
        warnings.warn(note, Unfinished if note.startswith(_HOLES) else ExportNote, stacklevel=2)
    return paths


def _require_flax() -> None:
    for module, package in ("flax", "flax"), ("optax", "optax"), ("orbax.checkpoint", "orbax-checkpoint"):
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise Unavailable(f"a port needs {module}, so run `pip install {package}`: {error}") from error


def _program_of(layer: TranslatedLayer) -> LoadedProgram:
    """What it runs, with the weights that it has now and under the names that the file gave them."""
    program = layer._programs["forward"]
    saved = program.saved
    tensors = {name: getattr(layer, layer._members[name]) for name in saved.parameters}
    constants = program.tuned._constants({name: x._value().numpy() for name, x in tensors.items()})
    info = {name: replace(saved.info_of(name, x._dtype), trainable=not x.stop_gradient) for name, x in tensors.items()}
    graph = replace(saved.graph, constants=constants)
    return LoadedProgram(replace(saved, graph=graph, info=info, info_file=None), program.title)


def _recovered(
    saved: SavedProgram,
    types: Sequence[TensorType],
    run: Run,
    example: Sequence[np.ndarray] | None,
    tolerance: float | None,
) -> Layer:
    """A port is checked against its Layer, so a Layer that is made from a program is first checked against that."""
    with building(None), no_grad():
        layer = layer_of(saved)
        inputs, expected = trial.sample(types, run) if example is None else (example, run(*example))
        outputs = layer(*[to_tensor(np.asarray(each, kind.dtype)) for each, kind in zip(inputs, types)])
    if not any(node.op in DRAWS for node in saved.graph.walk()):
        arrays = [each._value().numpy() for each in (outputs if isinstance(outputs, tuple) else [outputs])]
        trial.compare(arrays, expected, tolerance, saved.graph, inputs)
    return layer


def _part(saved: SavedProgram, run: Run, outputs: Sequence[str | int] | None) -> tuple[SavedProgram, Run]:
    """Both with only these outputs."""
    places = choices.positions(outputs, saved.output_names)
    graph = replace(saved.graph, outputs=tuple(saved.graph.outputs[place] for place in places))
    part = replace(saved, graph=graph, output_names=[saved.output_names[place] for place in places])
    return part, lambda *arrays: [*map(run(*arrays).__getitem__, places)]


def open_program(
    path: str | os.PathLike[str], params: str | None, outputs: Sequence[str | int] | None
) -> tuple[LoadedProgram, Sequence[str | int] | None]:
    """The program, and the outputs that are still to be chosen. Names may be those of inner variables."""
    names = [each for each in outputs if isinstance(each, str)] if isinstance(outputs, list | tuple) else []
    by_name = bool(names) and len(names) == len(outputs or ())
    saved = loading.load(path, params, names if by_name else None)
    return LoadedProgram(saved, os.fspath(path)), None if by_name else outputs


@contextlib.contextmanager
def _original(model: Any, input_spec: Any) -> Iterator[tuple[SavedProgram, Run]]:
    """The model as a program, and a function that runs the model itself."""
    if isinstance(model, LoadedProgram):
        if input_spec is not None:
            raise InvalidArgument("input_spec is for a Layer or a function; a saved program declares its inputs")
        yield loading.with_info(model._saved), _running(model)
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
