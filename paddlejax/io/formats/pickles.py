"""The pickles of `paddle.save`. Reading one builds containers, numbers and arrays, and never calls anything else."""

from __future__ import annotations

import collections
import math
import pickle
import warnings
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np

from paddlejax.core import dtypes
from paddlejax.core.errors import InvalidArgument, PaddleError

NAME_TABLE, _SLICE_TABLE = "StructuredToParameterName@@", "UnpackBigParamInfor@@"
_OLD_PROTOCOL_BYTES = 2**30 - 1  # Paddle slices larger arrays for protocols 2 and 3.
_DTYPES_IN_3 = {1: "bool", 2: "uint8", 3: "int8", 5: "int16", 7: "int32", 9: "int64", 10: "float32", 11: "float64"}
_DTYPES_IN_3 |= {12: "complex64", 13: "complex128", 15: "float16", 16: "bfloat16"}


class _Built:
    """Takes the place of an object whose own `__setstate__` would trust the file. `value` is the checked result."""

    value: Any = None


class _DType(_Built):
    def __init__(self, code: str, *_: Any) -> None:
        self.value = np.dtype(str(code))

    def __setstate__(self, state: Any) -> None:
        if self.value.kind in "VmM":
            raise InvalidArgument(f"it holds an array of dtype {self.value}, which no checkpoint needs")
        self.value = self.value.newbyteorder(state[1]) if state[1] in "<>" else self.value


class _Array(_Built):
    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        shape, dtype, fortran, data = state[-4:]
        if dtype.value.hasobject:
            flat = np.fromiter(map(_finished, data), object, len(data))
        else:
            flat = np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, dtype.value)
        self.value = flat.reshape(shape, order="F" if fortran else "C").copy()


class _PaddleDType(_Built):
    def __setstate__(self, number: int) -> None:
        meanings = {dtypes.BY_NAME.get(_DTYPES_IN_3.get(number, "")), dtypes.BY_CODE.get(number)} - {None}
        if len(meanings) != 1:
            raise InvalidArgument(f"it holds paddle.dtype number {number}, whose meaning differs between releases")
        self.value = SavedDType(meanings.pop())


class SavedDType:
    """A `paddle.dtype` from a file."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype


class Record:
    """One of the plain classes in the metadata of a sharded checkpoint. Its fields are its attributes."""

    def __init__(self, kind: str, **fields: Any) -> None:
        vars(self).update(fields, _kind=kind)


_RECORD_KINDS = ("Metadata", "LocalTensorMetadata", "LocalTensorIndex")
_RECORD_MODULES = ("paddle.distributed.flex_checkpoint.dcp.metadata", "paddle.distributed.checkpoint.metadata")


def _from_buffer(data: Any, dtype: _DType, shape: Any, order: str) -> _Array:
    array = _Array()
    array.__setstate__((shape, dtype, order == "F", data))
    return array


def _scalar(dtype: _DType, data: Any) -> Any:
    return _from_buffer(data, dtype, (), "C").value[()]


def _lookup(expression: Any, names: Any) -> Any:
    """Paddle saves a static-graph tensor as the call `eval("data", {"data": array})`."""
    if expression != "data":
        raise InvalidArgument("it asks to call eval on code of its own; loading never runs code from a file")
    return names["data"]


_GLOBALS: dict[str, Callable[..., Any]] = {
    **{f"builtins.{kind.__name__}": kind for kind in (tuple, list, dict, set, frozenset, complex, slice, int, float)},
    "builtins.bytes": lambda: b"",
    "builtins.eval": _lookup,
    "_codecs.encode": lambda text, encoding: str.encode(text, "latin1"),
    "collections.OrderedDict": collections.OrderedDict,
    "collections.defaultdict": collections.defaultdict,
    "numpy.dtype": _DType,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "paddle.dtype": _PaddleDType,
    **{f"{module}.{name}": Record for module in _RECORD_MODULES for name in _RECORD_KINDS},
}


def _usual_name(module: str, name: str) -> str:
    return f"{module}.{name}".replace("__builtin__.", "builtins.").replace("numpy._core.", "numpy.core.")


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (found := _GLOBALS.get(_usual_name(module, name))) is None:
            raise InvalidArgument(f"it asks for {module}.{name}; loading never runs code from a file")
        # A function of ours goes out in a wrapper, since a pickle may set attributes on what it is given.
        return found if isinstance(found, type) and not issubclass(found, (_Built, Record)) else _disposable(found)


def _disposable(found: Any) -> Any:
    return type(found.__name__, (found,), {}) if isinstance(found, type) else lambda *args: found(*args)


def transform(item: Any, leaf: Callable[[Any], Any], done: dict[int, Any] | None = None) -> Any:
    """A copy of nested dicts, lists and tuples. `leaf` gives an item's replacement, or NotImplemented to go in."""
    done = {} if done is None else done
    if id(item) in done:  # What is shared stays shared, and is walked once.
        return done[id(item)]
    if (result := leaf(item)) is NotImplemented:
        result = item
        if isinstance(item, dict):
            result = item.copy() if type(item) in (collections.OrderedDict, collections.defaultdict) else {}
            result.update({key: transform(value, leaf, done) for key, value in item.items()})
        elif isinstance(item, (list, tuple)):
            result = (list if isinstance(item, list) else tuple)(transform(each, leaf, done) for each in item)
    done[id(item)] = result
    return result


def _finished(item: Any) -> Any:
    return transform(item, lambda each: each.value if isinstance(each, _Built) else NotImplemented)


def read_pickle(file: BinaryIO) -> Any:
    """The saved object, with arrays where tensors were, and sliced arrays joined."""
    try:
        saved = _finished(_Unpickler(file, encoding="latin1").load())
        slices = saved.pop(_SLICE_TABLE, {}) if isinstance(saved, dict) else {}
        for key, entry in slices.items():
            saved[key] = np.concatenate([saved.pop(part) for part in entry["slices"]]).reshape(entry["OriginShape"])
    except PaddleError:
        raise
    except RecursionError:
        raise InvalidArgument("its containers are nested too deeply, or hold themselves") from None
    except Exception as error:  # A damaged pickle can fail in any way, a claim of gigabytes included.
        raise InvalidArgument(f"it is truncated or damaged, or not from paddle.save: {error!r}") from None
    return saved


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        name = callable(item) and hasattr(item, "__qualname__") and _usual_name(item.__module__, item.__qualname__)
        if name and name not in _GLOBALS:
            warnings.warn(f"the file holds a {name}, so paddlejax.load will refuse it; save plain data", stacklevel=4)
        return NotImplemented


def write_pickle(file: BinaryIO, saved: Any, protocol: int) -> None:
    """Write an object that holds no tensors."""
    if protocol < 4 and isinstance(saved, dict) and NAME_TABLE in saved:
        for key, array in list(saved.items()):
            if isinstance(array, np.ndarray) and array.nbytes > _OLD_PROTOCOL_BYTES:
                parts = np.array_split(saved.pop(key).ravel(), math.ceil(array.nbytes / _OLD_PROTOCOL_BYTES) + 1)
                named = {f"{key}@@.{number}": part for number, part in enumerate(parts)}
                saved.setdefault(_SLICE_TABLE, {})[key] = {"OriginShape": array.shape, "slices": list(named)}
                saved.update(named)
    _Pickler(file, protocol).dump(saved)


class _RecordPickler(pickle._Pickler):
    """Python's own pickler, since the fast one names only classes that it can import."""

    write: Callable[[bytes], Any]

    def save(self, item: Any, save_persistent_id: bool = True) -> None:
        if not isinstance(item, Record):
            return super().save(item)  # type: ignore[misc]
        fields = dict(vars(item))
        named = f"{_RECORD_MODULES[0]}\n{fields.pop('_kind')}\n".encode()
        self.write(pickle.GLOBAL + named + pickle.EMPTY_TUPLE + pickle.NEWOBJ)
        self.save(fields)
        self.write(pickle.BUILD)


def write_records(file: BinaryIO, saved: Record) -> None:
    """Write nested Records as Paddle's classes."""
    _RecordPickler(file, 4).dump(saved)
