"""Fluid's files: a folder with one file for each variable, or with one for all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from paddlejax import static
from paddlejax._core.files import write_together
from paddlejax._eager.parameter import Parameter
from paddlejax._formats import locate, saving
from paddlejax._formats.opening import opened
from paddlejax._formats.tensor_stream import read_tensors
from paddlejax.fluid._adapting import advice
from paddlejax.fluid._feeding import DataLoader as DataLoader
from paddlejax.fluid.framework import _static
from paddlejax.reader import *  # noqa: F403
from paddlejax.reader import batch as batch
from paddlejax.static._inference_model import saved_program
from paddlejax.static._program import checked_value

__getattr__ = advice(__name__)

save, load = static.save, static.load
load_program_state, set_program_state = static.load_program_state, static.set_program_state


def is_parameter(var: Any) -> bool:
    """Whether `var` is a parameter."""
    return isinstance(var, Parameter)


def is_persistable(var: Any) -> bool:
    """Whether `var` keeps its value between runs."""
    return var.persistable


def _block(program: Any) -> Any:
    return (getattr(program, "_program", program) or static.default_main_program()).global_block()


def _files(dirname: Any, program: Any, chosen: Any, predicate: Any, filename: str | None) -> dict[Path, list[Any]]:
    block = _block(program)
    chosen = filter(predicate or is_persistable, block.persistables().values()) if chosen is None else chosen
    variables = sorted(map(block.resolve, chosen), key=lambda each: each.name)
    if filename:
        return {Path(dirname, filename): variables}
    return {locate.variable_file(Path(dirname), each.name): [each] for each in variables}


def save_vars(
    executor: Any, dirname: Any, main_program: Any = None, vars: Any = None, predicate: Any = None, filename: Any = None
) -> None:
    """Write `vars`, or else the program's persistable variables that `predicate` accepts."""
    files = _files(dirname, main_program, vars, predicate, filename)
    arrays = {path: [np.asarray(each.get_value()) for each in group] for path, group in files.items()}
    write_together({path: saving.records(group) for path, group in arrays.items()})


def load_vars(
    executor: Any, dirname: Any, main_program: Any = None, vars: Any = None, predicate: Any = None, filename: Any = None
) -> None:
    """Read what `save_vars` wrote into the global scope. A bad file leaves every variable as it was."""
    loaded = []
    for path, group in _files(dirname, main_program, vars, predicate, filename).items():
        values = [each._lazy.value for each in group]
        with opened(path, "parameter") as file:
            arrays = read_tensors(file, values, values)
        loaded += [(each, checked_value(each, arrays[value])) for each, value in zip(group, values)]
    for variable, value in loaded:
        variable.set_value(value)


def _for_all(function: Callable[..., None], predicate: Callable[[Any], bool]) -> Callable[..., None]:
    def transfer(executor: Any, dirname: Any, main_program: Any = None, filename: str | None = None) -> None:
        """Save or load all of a program's parameters, or all of its persistable variables."""
        function(executor, dirname, main_program, None, predicate, filename)

    return transfer


save_params, save_persistables = _for_all(save_vars, is_parameter), _for_all(save_vars, is_persistable)
load_params, load_persistables = _for_all(load_vars, is_parameter), _for_all(load_vars, is_persistable)


def save_inference_model(
    dirname: Any,
    feeded_var_names: str | Sequence[str],
    target_vars: Any,
    executor: Any,
    main_program: Any = None,
    model_filename: str | None = None,
    params_filename: str | None = None,
    export_for_deployment: bool = True,
) -> list[str]:
    """Write `__model__` and its parameters, and return the outputs' names. `export_for_deployment` is a hint."""
    block = _block(main_program)
    feeds = list(map(block.var, [feeded_var_names] if isinstance(feeded_var_names, str) else feeded_var_names))
    saved = saved_program(feeds, target_vars, block.program, "pdmodel", static.global_scope())
    saving.save_folder(saved, dirname, model_filename, params_filename)
    return list(saved.output_names)


@_static
def load_inference_model(
    dirname: Any, executor: Any, model_filename: str | None = None, params_filename: str | None = None
) -> list[Any]:
    """The program in a folder, the names of its inputs, and its outputs."""
    return static.load_inference_model(
        dirname, executor, model_filename=model_filename, params_filename=params_filename
    )
