"""`paddle.save` and `paddle.load`."""

from __future__ import annotations

import contextlib
import io
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import jax.numpy as jnp
import numpy as np

from paddlejax.core.errors import InvalidArgument, InvalidType, NotFound
from paddlejax.core.files import replacing
from paddlejax.core.graph import Value
from paddlejax.eager import dtypes
from paddlejax.eager.graph_mode import building, in_static_mode
from paddlejax.eager.tensor import Tensor, from_array
from paddlejax.io.formats import loading, pickles, tensor_stream
from paddlejax.io.formats.opening import TENSOR_RECORD, opened

Place = str | os.PathLike[str] | io.BytesIO


def save(obj: Any, path: Place, protocol: int = 4, **configs: Any) -> None:
    """Write a state dict, a Tensor, or containers that hold some, in Paddle's format. Folders are made as needed.

    The file is replaced in one step, so a failure leaves the old one whole. With `use_binary_format=True`, one Tensor
    is written as a bare record instead of a pickle.
    """
    protocol, binary = configs.pop("pickle_protocol", protocol), configs.pop("use_binary_format", False)
    _refuse_others("save", configs)
    if protocol not in (2, 3, 4):
        raise InvalidArgument(f"protocol must be 2, 3 or 4, got {protocol!r}")
    if binary and not isinstance(obj, Tensor):
        raise NotImplementedError(f"use_binary_format saves one Tensor, not a {type(obj).__name__}")
    with building(None):
        saved = obj._value().numpy() if binary else _without_tensors(obj)
    with _output(path) as file:
        tensor_stream.write_tensor(file, saved) if binary else pickles.write_pickle(file, saved, protocol)


def load(path: Place, **configs: Any) -> Any:
    """Read what `paddle.save` wrote, in any release. Nothing in the file is ever run.

    `return_numpy=True` gives arrays in place of Tensors, as static mode always does, and `keep_name_table=True`
    keeps a state dict's table of parameter names. The prefix or folder of an inference model gives its parameters as
    arrays; `model_filename` and `params_filename` name the files in such a folder.
    """
    as_arrays = configs.pop("return_numpy", False) or in_static_mode()
    keep_names = configs.pop("keep_name_table", False)
    file_names = configs.pop("model_filename", None), configs.pop("params_filename", None)
    _refuse_others("load", configs)
    if not isinstance(path, (str, os.PathLike, io.BytesIO)):
        raise InvalidArgument(f"load takes a path or a BytesIO, got {type(path).__name__}")
    if not isinstance(path, io.BytesIO) and (os.path.isdir(path) or not os.path.exists(path)):
        return _inference_state(Path(path), *file_names)
    if any(file_names):
        raise InvalidArgument("model_filename and params_filename are for the folder of an inference model")
    start = path.tell() if isinstance(path, io.BytesIO) else 0
    with opened(path.read() if isinstance(path, io.BytesIO) else path, "checkpoint") as file:
        file.seek(0)
        is_record = TENSOR_RECORD.match(file.read(32))
        file.seek(0)
        saved = (
            tensor_stream.read_tensors(file, [value := Value()], ())[value] if is_record else pickles.read_pickle(file)
        )
        if isinstance(path, io.BytesIO):  # It may hold further objects.
            path.seek(start + file.tell())
        return _with_tensors(saved, as_arrays, keep_names)


def _inference_state(path: Path, model: str | None, params: str | None) -> dict[str, np.ndarray]:
    """A saved program's parameters, under their keys in the layer's state dict if those were saved too."""
    try:
        found = loading.locate.find_model(path / model if model else path)
    except NotFound as error:
        raise InvalidArgument(error.cause if path.is_dir() else f"{path}: the file does not exist") from None
    saved = loading.load_with_info(found, params and found.parent / params)
    keys = {name: info.structured_name for name, info in saved.info.items()}
    return {keys.get(name) or name: np.array(saved.graph.constants[value]) for name, value in saved.parameters.items()}


def _refuse_others(function: str, configs: dict[str, Any]) -> None:
    if configs:
        raise InvalidArgument(f"{function} has no option {', '.join(configs)}")


@contextlib.contextmanager
def _output(path: Place) -> Iterator[BinaryIO]:
    if isinstance(path, io.BytesIO):
        yield path
        return
    if not isinstance(path, (str, os.PathLike)):
        raise InvalidArgument(f"save takes a path or a BytesIO, got {type(path).__name__}")
    if not os.path.basename(path) or os.path.isdir(path):
        raise InvalidArgument(f"{os.fspath(path)!r} is a folder; save needs the name of a file")
    target = Path(path).resolve()  # A link stays a link.
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(target, stat.S_IMODE(target.stat().st_mode) if target.exists() else 0o666) as file:
        yield file


def _array_of(tensor: Tensor) -> np.ndarray:
    array = tensor._value().numpy()
    return tensor.numpy() if array.dtype.kind == "V" or not array.flags.c_contiguous else array


def _without_tensors(obj: Any) -> Any:
    found: list[Tensor] = []

    def named(item: Any) -> Any:
        if isinstance(item, Tensor):
            found.append(item)
            return item.name, _array_of(item)
        if hasattr(item, "recursive_sequence_lengths"):  # A scope's tensor.
            return np.asarray(item)
        if hasattr(item, "named_sublayers"):
            raise InvalidArgument("a Layer cannot be saved; save its state_dict()")
        if isinstance(item, dtypes.dtype):
            raise InvalidType(
                f"{item} cannot be saved, since Paddle's releases number dtypes differently; save its name"
            )
        return NotImplemented

    if not isinstance(obj, dict) or not all(isinstance(value, (Tensor, dict)) for value in obj.values()):
        return pickles.transform(obj, named)
    pickles.transform([value for value in obj.values() if isinstance(value, dict)], named)
    if found:
        return pickles.transform(obj, named)
    state = {key: _array_of(value) if isinstance(value, Tensor) else value for key, value in obj.items()}
    return state | {pickles.NAME_TABLE: {key: value.name for key, value in obj.items() if isinstance(value, Tensor)}}


def _with_tensors(saved: Any, as_arrays: bool, keep_names: bool) -> Any:
    def tensor(array: np.ndarray, name: str | None = None) -> Any:
        if as_arrays or array.dtype.newbyteorder("=") not in dtypes.DTYPES:
            return array
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        result = from_array(array.view(jnp.bfloat16) if array.dtype == np.uint16 else array)
        result._name = name
        return result

    if isinstance(saved, dict) and pickles.NAME_TABLE in saved:
        names = saved[pickles.NAME_TABLE] if keep_names else saved.pop(pickles.NAME_TABLE)
        return saved | {k: tensor(saved[k], name) for k, name in names.items() if isinstance(saved.get(k), np.ndarray)}
    pairs: list[Any] = []

    def from_pair(item: Any) -> Any:
        if isinstance(item, tuple) and list(map(type, item)) == [str, np.ndarray]:
            pairs.append(item)
            return tensor(item[1], item[0])
        return dtypes.DTYPES[item.dtype] if isinstance(item, pickles.SavedDType) else NotImplemented

    saved = pickles.transform(saved, from_pair)
    # A file without any named tensor is from static mode or an early release, where every array was one.
    return (
        saved if pairs else pickles.transform(saved, lambda x: tensor(x) if type(x) is np.ndarray else NotImplemented)
    )
