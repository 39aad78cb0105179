"""`paddle.save` and `paddle.load`."""

from __future__ import annotations

import collections
import io
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import jax.numpy as jnp
import numpy as np

from paddlejax._core.errors import InvalidArgument, NotFound
from paddlejax._core.files import write_together
from paddlejax._core.graph import Value
from paddlejax._eager import dtypes
from paddlejax._eager.graph_mode import building, in_static_mode
from paddlejax._eager.tensor import Tensor, from_array
from paddlejax._formats import loading, pickles, placeholders, tensor_stream
from paddlejax._formats.opening import TENSOR_RECORD, opened
from paddlejax.device._moving import made

File = str | os.PathLike[str] | io.BytesIO

_DICTS = (dict, collections.OrderedDict, collections.defaultdict)
# Releases number their dtypes differently, but all have these names.
_DTYPE_GLOBALS = {repr(each): each for each in dtypes.DTYPES.values()}
program_class: Any = None  # `static.Program`, which registers itself.


def save(obj: Any, path: File, protocol: int = 4, **configs: Any) -> None:
    """Write a state dict, a Tensor, or any object that holds some, in Paddle's format. Folders are made as needed.

    A failure leaves the old file whole. With `use_binary_format=True`, one Tensor is written as a bare record instead
    of a pickle.

    >>> paddle.save(nn.Linear(3, 4).state_dict(), "net.pdparams")
    """
    protocol, binary = configs.pop("pickle_protocol", protocol), configs.pop("use_binary_format", False)
    _refuse_others("save", configs)
    if protocol not in (2, 3, 4):
        raise InvalidArgument(f"protocol must be 2, 3 or 4, got {protocol!r}")
    if binary and not isinstance(obj, Tensor):
        raise NotImplementedError(f"use_binary_format saves one Tensor, not a {type(obj).__name__}")
    if not isinstance(path, (str, os.PathLike, io.BytesIO)):
        raise InvalidArgument(f"save takes a path or a BytesIO, got {type(path).__name__}")
    if not isinstance(path, io.BytesIO) and (not os.path.basename(path) or os.path.isdir(path)):
        raise InvalidArgument(f"{os.fspath(path)!r} is a folder; save needs the name of a file")
    is_program = type(obj) is program_class
    write = _record_writer(obj) if binary else _program_writer(obj) if is_program else writer(obj, protocol)
    write(path) if isinstance(path, io.BytesIO) else write_together({Path(path): write})


def load(path: File, **configs: Any) -> Any:
    """Read what `paddle.save` wrote, in any release. Nothing in the file is ever run.

    Tensors, arrays, dtypes and the plain data types of the standard library come back whole. Any other object comes
    back as a `paddle.io.Placeholder`.

    `return_numpy=True` gives arrays in place of Tensors, as static mode always does, and `keep_name_table=True`
    keeps a state dict's table of parameter names. The prefix or folder of an inference model gives its parameters as
    arrays; `model_filename` and `params_filename` name the files in such a folder. So does a folder with one file
    for each parameter and no program. A program's file gives its Program.

    >>> paddle.save({"epoch": 3, "w": paddle.ones([2])}, "last.pdparams")
    >>> paddle.load("last.pdparams")["w"].tolist()
    [1.0, 1.0]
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
    if not isinstance(path, io.BytesIO) and loading.locate.holds_program(Path(path)):
        return program_class._read(path)
    start = path.tell() if isinstance(path, io.BytesIO) else 0
    with opened(path.getvalue()[start:] if isinstance(path, io.BytesIO) else path, "checkpoint") as file:
        file.seek(0)
        is_record = TENSOR_RECORD.match(file.read(32))
        file.seek(0)
        loader = _Loader(as_arrays)
        if is_record:
            saved = tensor_stream.read_tensors(file, [value := Value()], ())[value]
        else:
            saved = pickles.read_pickle(file, _DTYPE_GLOBALS, {"builtins.tuple": loader.from_call})
        if isinstance(path, io.BytesIO):  # It may hold further objects.
            path.seek(start + file.tell())
        try:
            return loader.with_tensors(saved, keep_names)
        except RecursionError:
            raise InvalidArgument("its containers are nested too deeply") from None


def _inference_state(path: Path, model: str | None, params: str | None) -> dict[str, np.ndarray]:
    """A saved program's parameters, under their keys in the layer's state dict if those were saved too."""
    try:
        found = loading.locate.find_model(path / model if model else path)
    except NotFound as error:
        if path.is_dir() and not (model or params):
            return loading.read_variables(path)
        raise InvalidArgument(error.cause if path.is_dir() else f"{path}: the file does not exist") from None
    saved = loading.load_with_info(found, params and found.parent / params)
    keys = {name: info.structured_name for name, info in saved.info.items()}
    arrays = {keys.get(name) or name: saved.graph.constants[value] for name, value in saved.parameters.items()}
    for array in arrays.values():
        array.flags.writeable = True  # The program is dropped.
    return arrays


def _refuse_others(function: str, configs: dict[str, Any]) -> None:
    if configs:
        raise InvalidArgument(f"{function} has no option {', '.join(configs)}")


def _program_writer(program: Any) -> Callable[[BinaryIO], None]:
    content = program.serialize_to_string()
    return lambda file: file.writelines([content])


def _record_writer(tensor: Tensor) -> Callable[[BinaryIO], None]:
    with building(None):
        array = tensor._value().numpy()
    return lambda file: tensor_stream.write_tensor(file, array)


def writer(obj: Any, protocol: int = 4) -> Callable[[BinaryIO], None]:
    """What writes `obj` as `save` does. The tensors in its containers are read now."""
    arrays = {id(each): (each, stored_array(each)) for each in _tensors_in(obj)}

    def array(tensor: Tensor) -> np.ndarray:
        return arrays[id(tensor)][1] if id(tensor) in arrays else stored_array(tensor)

    def convert(item: Any) -> object:
        if isinstance(item, Tensor):
            pair = item.name, array(item)
            return placeholders.placeholder(placeholders.Pickled("builtins", "tuple", tuple, (pair,)))
        if isinstance(item, dtypes.dtype):
            return placeholders.named(*repr(item).split("."))
        if hasattr(kind := type(item), "named_sublayers"):
            raise InvalidArgument("a Layer cannot be saved; save its state_dict()")
        if hasattr(kind, "recursive_sequence_lengths"):  # A scope's tensor.
            return np.asarray(item)
        if isinstance(item, (dict, list, tuple)) and not isinstance(item, placeholders.Placeholder):
            is_foreign = kind.__module__.startswith("paddlejax.") or "<locals>" in kind.__qualname__  # To Paddle.
            return next(plain(item) for plain in (dict, list, tuple) if isinstance(item, plain)) if is_foreign else item
        return item

    if _is_state_dict(obj):
        names = {key: value.name for key, value in obj.items() if isinstance(value, Tensor)}
        obj = {key: array(value) if key in names else value for key, value in obj.items()} | {pickles.NAME_TABLE: names}
    return lambda file: pickles.write_pickle(file, obj, protocol, convert)


def _is_state_dict(obj: object) -> bool:
    return isinstance(obj, dict) and all(
        isinstance(each, Tensor) or (isinstance(each, dict) and next(_tensors_in(each), None) is None)
        for each in dict.values(obj)
    )


def _tensors_in(obj: object) -> Iterator[Tensor]:
    waiting, seen = [obj], set[int]()
    while waiting:
        if isinstance(item := waiting.pop(), (Tensor, dict, list, tuple)) and id(item) not in seen:
            seen.add(id(item))
            if isinstance(item, Tensor):
                yield item
            else:
                waiting += dict.values(item) if isinstance(item, dict) else item


def stored_array(tensor: Tensor) -> np.ndarray:
    """The elements as a checkpoint has them, if possible without a copy. They must not be changed."""
    with building(None):
        array = np.asarray(tensor._value().numpy(), order="C")
    return array.view(np.uint16) if array.dtype == jnp.bfloat16 else array


def taken_over(array: np.ndarray) -> Tensor:
    """A tensor in the memory of an array from a checkpoint, which nobody may change from now on."""
    return made(from_array(array.view(jnp.bfloat16) if array.dtype == np.uint16 else array))


class _Loader:
    """Makes Tensors of the arrays that were ones, by Paddle's rules."""

    def __init__(self, as_arrays: bool) -> None:
        self._as_arrays, self._has_pairs = as_arrays, False

    def _tensor(self, array: np.ndarray, name: str | None = None) -> Tensor | np.ndarray:
        if self._as_arrays or array.dtype not in dtypes.DTYPES:
            return array
        result = taken_over(array)
        result._name = name
        return result

    def _from_pair(self, item: Any) -> object:
        if type(item) is tuple and len(item) == 2 and type(item[0]) is str and type(item[1]) is np.ndarray:
            self._has_pairs = True
            return self._tensor(item[1], item[0])
        return item

    def from_call(self, items: tuple[object, ...]) -> object:
        """A tensor is pickled as the call `tuple((name, array))`, inside any object."""
        if type(items) is not tuple:
            raise TypeError("it is not made from a tuple")
        return self._from_pair(items)

    def with_tensors(self, saved: Any, keep_names: bool) -> object:
        if type(saved) in _DICTS and pickles.NAME_TABLE in saved:
            names = saved[pickles.NAME_TABLE] if keep_names else saved.pop(pickles.NAME_TABLE)
            arrays = {key: name for key, name in dict.items(names) if isinstance(saved.get(key), np.ndarray)}
            return saved | {key: self._tensor(saved[key], name) for key, name in arrays.items()}
        saved = _changed(saved, self._from_pair, {})
        if self._has_pairs:
            return saved
        # A file without any named tensor is from static mode or an early release, where every array was one.
        return _changed(saved, lambda item: self._tensor(item) if type(item) is np.ndarray else item, {})


def _changed(item: Any, change: Callable[[Any], object], done: dict[int, tuple[object, object]]) -> object:
    """Apply `change` throughout plain containers, in place. What is shared stays shared, and is walked once."""
    if type(item) not in (*_DICTS, list, tuple, np.ndarray):
        return item
    if id(item) not in done:
        done[id(item)] = item, (result := change(item))
        if type(result) is tuple:
            done[id(item)] = item, tuple(_changed(each, change, done) for each in item)
        elif type(result) is list:
            item[:] = [_changed(each, change, done) for each in item]
        elif type(result) in _DICTS:
            item.update({key: _changed(each, change, done) for key, each in item.items()})
    return done[id(item)][1]
