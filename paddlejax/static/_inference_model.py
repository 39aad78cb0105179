"""Saves the part of a Program that serving needs, and loads such files as Programs."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from paddlejax._builder.exporting import chosen_format, exported, files_of
from paddlejax._builder.importing import Imported, locate
from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._core.files import replacing, write_together
from paddlejax._core.graph import Value
from paddlejax._eager.graph_mode import building
from paddlejax._eager.parameter import Parameter
from paddlejax._eager.tensor import Tensor, from_array, wrap
from paddlejax._engine.passes.simplify import free_values, prune
from paddlejax._formats import loading, saving
from paddlejax._formats.opening import opened
from paddlejax._formats.saved import ParameterInfo, SavedProgram
from paddlejax._formats.tensor_stream import read_tensors
from paddlejax.inference._loaded import LoDArray
from paddlejax.static._program import Program, default_main_program
from paddlejax.static._scope import Scope, global_scope
from paddlejax.tensor._dense import DenseTensor

_HINTS = ("clip_extra", "legacy_format", "skip_prune_program")  # They change how a file is spelt, not what it computes.


def _variables(given: Any, name: str) -> list[Tensor]:
    variables = list(given) if isinstance(given, (list, tuple)) else [given]
    if not all(isinstance(each, Tensor) for each in variables):
        raise InvalidArgument(f"{name} must be a Variable or a list of them")
    return variables


def _refuse_others(options: Mapping[str, Any]) -> None:
    if unknown := sorted(options.keys() - _HINTS):
        raise InvalidType(f"there is no option {', '.join(unknown)}")


def saved_program(feed_vars: Any, fetch_vars: Any, program: Any, format: str, scope: Scope | None) -> SavedProgram:
    """What lies between the variables, in test mode. Without a `scope`, the parameters are zeros."""
    feeds, fetches = _variables(feed_vars, "feed_vars"), _variables(fetch_vars, "fetch_vars")
    if not fetches:
        raise InvalidArgument("fetch_vars is empty")
    program = default_main_program()._block.home(fetches[0]).program if program is None else program
    block = getattr(program, "_program", program).clone(for_test=True)._block
    graph = block.graph(*([block.exported(each) for each in group] for group in (feeds, fetches)))
    read, stored = free_values(prune(graph)), {}
    with building(None):
        for variable, value in [each for each in block.captures.values() if each[1] in read]:
            array = scope._read(value.name)._value().numpy() if scope else np.zeros(*variable._lazy.type)
            is_parameter = isinstance(variable, Parameter)
            stored[value] = value.name, array, ParameterInfo("", is_parameter, is_parameter and variable.trainable)
    return exported(graph, stored, [value for values in block.sources for value in values], format)


def save_inference_model(
    path_prefix: str | os.PathLike[str],
    feed_vars: Any,
    fetch_vars: Any,
    executor: Any,
    *,
    program: Program | None = None,
    format: str | None = None,
    separate_parameters: bool = False,
    **hints: Any,
) -> None:
    """Write `path_prefix.json`, or `.pdmodel` if that is the `format`, and `.pdiparams`, for any Paddle to serve."""
    _refuse_others(hints)
    saved = saved_program(feed_vars, fetch_vars, program, format := chosen_format(format), global_scope())
    write_together(files_of(saved, path_prefix, format, separate_parameters))


def serialize_program(
    feed_vars: Any, fetch_vars: Any, *, program: Program | None = None, format: str | None = None, **hints: Any
) -> bytes:
    """The content of the program file that `save_inference_model` would write."""
    _refuse_others(hints)
    format = chosen_format(format)
    return saving.serialize(saved_program(feed_vars, fetch_vars, program, format, None), format).program


def serialize_persistables(
    feed_vars: Any, fetch_vars: Any, executor: Any, *, program: Program | None = None, format: str | None = None
) -> bytes:
    """The content of the `.pdiparams` file that `save_inference_model` would write."""
    format = chosen_format(format)
    saved = saved_program(feed_vars, fetch_vars, program, format, global_scope())
    return saving.serialize(saved, format).parameter_bytes()


def normalize_program(program: Program, feed_vars: Any, fetch_vars: Any, **hints: Any) -> Program:
    """A copy in test mode, with only the ops that `fetch_vars` need."""
    _refuse_others(hints)
    _variables(feed_vars, "feed_vars")
    block = program.clone(for_test=True)._block
    outputs = [block.exported(each) for each in _variables(fetch_vars, "fetch_vars")]
    block.nodes = list(prune(block.graph((), outputs), keeps_effects=True).nodes)
    block.written.clear()
    return block.program


def load_inference_model(
    path_prefix: str | os.PathLike[str] | None,
    executor: Any,
    *,
    model_filename: str | bytes | None = None,
    params_filename: str | bytes | None = None,
) -> list[Any]:
    """A saved program of any age, the names of its inputs, and its outputs. Its parameters go into the global scope.

    With file names, `path_prefix` is their folder; without a `path_prefix`, the two are the files' contents.

    >>> paddle.jit.save(nn.Linear(3, 4), "net", input_spec=[paddle.static.InputSpec([None, 3], name="x")])
    >>> executor = paddle.static.Executor()
    >>> with paddle.static.scope_guard(paddle.static.Scope()):
    ...     program, names, outputs = paddle.static.load_inference_model("net", executor)
    ...     executor.run(program, {names[0]: np.ones((5, 3), "float32")}, outputs)[0].shape
    (5, 4)
    """
    model, params = locate(path_prefix, model_filename, params_filename)
    saved = loading.load(model, params)
    program, outputs = Program._of(imported := Imported(saved, "program" if path_prefix is None else str(path_prefix)))
    for name, lazy in imported.lazy_arrays.items():
        global_scope()._holder(name)._tensor = wrap(lazy)
    program._loaded = _Unchanged(imported, [each._lazy.value for each in outputs], len(program._block.nodes))
    return [program, [feed.name for feed in saved.feeds], outputs]


class _Unchanged:
    """Runs a loaded program as the Predictor does, until an op is added or a parameter changed."""

    def __init__(self, imported: Imported, outputs: Sequence[Value], size: int) -> None:
        self._imported, self._places, self._size = imported, {value: n for n, value in enumerate(outputs)}, size

    def __call__(self, block: Any, fetched: Sequence[Value], feed: Mapping[str, Any], scope: Scope) -> Any:
        imported, feeds = self._imported, self._imported.saved.feeds
        if len(block.nodes) != self._size or not all(each in self._places for each in fetched):
            return None
        if not all(each.name in feed for each in feeds):
            return None
        if not imported.is_unchanged({name: scope._read(name) for name in imported.lazy_arrays}):
            return None
        results = imported.tuned._run([_as_input(feed[each.name], each) for each in feeds])
        chosen = [results[self._places[value]] for value in fetched]
        return [DenseTensor(from_array(np.array(array)), lod) for array, lod in chosen]


def _as_input(given: Any, feed: Any) -> Any:
    if isinstance(given, DenseTensor):
        return LoDArray(np.asarray(given), given.lod())
    return np.asarray(given, None if hasattr(given, "dtype") else feed.type.dtype)


def deserialize_program(data: bytes) -> Program:
    """The Program of a program file's content. Its parameters have no values until `deserialize_persistables`."""
    return Program.parse_from_string(data)


def deserialize_persistables(program: Program, data: bytes, executor: Any) -> Program:
    """Put the content of a `.pdiparams` file into the global scope, as the values of `program`'s parameters."""
    values = [each._lazy.value for _, each in sorted(program._block.persistables().items())]
    with opened(data, "parameter") as file:
        program.set_state_dict({value.name: array for value, array in read_tensors(file, values, values).items()})
    return program


def save_to_file(path: str | os.PathLike[str], content: bytes) -> None:
    """Replace a file with these bytes, in one step."""
    if not isinstance(content, bytes):
        raise InvalidArgument(f"content must be bytes, got {type(content).__name__}")
    with replacing(Path(path)) as file:
        file.write(content)


def load_from_file(path: str | os.PathLike[str]) -> bytes:
    """A file's bytes."""
    return Path(path).read_bytes()
