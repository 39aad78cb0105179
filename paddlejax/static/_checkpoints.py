"""A Program's state in `.pdparams` and `.pdopt` files, to resume training from."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from paddlejax._core.errors import InvalidArgument, InvalidType, NotFound
from paddlejax._core.files import write_together
from paddlejax._eager.dtypes import DTYPES
from paddlejax._eager.graph_mode import building
from paddlejax._eager.parameter import Parameter
from paddlejax._eager.tensor import Tensor
from paddlejax._formats import loading, pickles
from paddlejax._formats.opening import opened
from paddlejax._formats.tensor_stream import read_tensors
from paddlejax.io import _checkpoints
from paddlejax.static._program import Program

_SUFFIXES = {"param": ".pdparams", "opt": ".pdopt"}


def _prefix(path: Any) -> str:
    prefix = os.fspath(path)
    if not os.path.basename(prefix):
        raise InvalidArgument(f"the path must be a prefix such as 'folder/model', got {prefix!r}")
    return os.path.splitext(prefix)[0] if prefix.endswith((*_SUFFIXES.values(), ".pdmodel", ".json")) else prefix


def save(program: Program, model_path: str | os.PathLike[str], protocol: int = 4, **configs: Any) -> None:
    """Write the parameters to `model_path.pdparams` and the optimizer's state to `.pdopt`.

    The ops go to `.pdmodel`, in a form that only paddlejax reads, unless a model for inference has that name.
    """
    protocol = configs.pop("pickle_protocol", protocol)
    if configs or protocol not in (2, 3, 4):
        raise InvalidArgument(f"save takes only a protocol of 2, 3 or 4, got {configs or protocol!r}")
    prefix, program, files = _prefix(model_path), getattr(program, "_program", program), dict[Path, Any]()
    for mode, suffix in _SUFFIXES.items():
        state = {name: _checkpoints.stored_array(value._held()) for name, value in program.state_dict(mode).items()}
        files[Path(prefix + suffix)] = functools.partial(pickles.write_pickle, saved=state, protocol=protocol)
    if not ((ops := Path(f"{prefix}.pdmodel")).exists() and os.path.exists(f"{prefix}.pdiparams")):
        files[ops] = program.serialize_to_string()
    write_together(files)


def load_program_state(
    model_path: str | os.PathLike[str], var_list: Sequence[Tensor] | None = None
) -> dict[str, np.ndarray]:
    """What `save` wrote, by name: everything, or what belongs to `var_list`.

    It also reads fluid's folder with a file for each variable, and its one file for all of `var_list`.
    """
    path = Path(model_path)
    if os.path.basename(model_path) and os.path.isfile(f"{_prefix(model_path)}.pdparams"):
        state = _pickled_state(_prefix(model_path))
    elif path.is_dir():
        names = None if var_list is None else [each.name for each in var_list]
        state = loading.read_variables(path, names)
    elif path.is_file():
        if var_list is None:
            raise InvalidArgument(f"{path}: a file of all variables does not name them, so it needs a var_list")
        values = [each._lazy.value for each in sorted(var_list, key=lambda each: each.name)]
        with opened(path, "parameter") as file:
            state = {value.name: np.array(array) for value, array in read_tensors(file, values, values).items()}
    else:
        raise NotFound(f"{_prefix(model_path)}.pdparams: the file does not exist")
    return state if var_list is None else {each.name: state[each.name] for each in var_list if each.name in state}


def _pickled_state(prefix: str) -> dict[str, np.ndarray]:
    state: dict[str, Any] = {}
    for path in filter(Path.is_file, [Path(prefix + suffix) for suffix in _SUFFIXES.values()]):
        if not isinstance(part := _checkpoints.load(path, return_numpy=True, keep_name_table=True), dict):
            raise InvalidArgument(f"{path}: it holds a {type(part).__name__}, and not a dict of arrays")
        names = part.pop(pickles.NAME_TABLE, {})  # Dynamic mode's files are keyed by attribute.
        state |= {names.get(key, key): value for key, value in part.items()}
    return state


def set_program_state(program: Program, state_dict: Mapping[str, Any]) -> None:
    """Give the persistable variables that `state_dict` names those values, in the global scope."""
    getattr(program, "_program", program).set_state_dict(state_dict)


def load(
    program: Program, model_path: str | os.PathLike[str], executor: Any = None, var_list: Sequence[Tensor] | None = None
) -> None:
    """Restore what `save` wrote. Every parameter of `program`, or of `var_list`, must be there."""
    if not isinstance(program := getattr(program, "_program", program), Program):
        raise InvalidType(f"expected a Program, got {type(program).__name__}")
    wanted = list(program._block.persistables().values() if var_list is None else var_list)
    state = load_program_state(model_path, wanted)
    if missing := [each.name for each in wanted if isinstance(each, Parameter) and each.name not in state]:
        raise AssertionError(f"{os.fspath(model_path)} has no {', '.join(missing)}")
    with building(None):
        tensors = {name: _checkpoints.taken_over(each) for name, each in state.items() if _fits_a_tensor(each)}
    program.set_state_dict(state | tensors)


def _fits_a_tensor(item: object) -> bool:
    return type(item) is np.ndarray and item.dtype in DTYPES


_checkpoints.program_class = Program
