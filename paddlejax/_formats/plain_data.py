"""All that a pickle may build, by the names that it uses.

A builder takes the arguments of a call, and a finisher takes them with the state that follows. Each raises for what
`pickle.dump` would not have written, so none makes much from little, as `bytearray(10**12)` would.
"""

from __future__ import annotations

import argparse
import array
import collections
import datetime
import decimal
import fractions
import ipaddress
import os
import pathlib
import re
import time
import types
import uuid
import zoneinfo
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from paddlejax._core import dtypes
from paddlejax._core.errors import InvalidArgument
from paddlejax._core.memory import aligned, aligned_copy
from paddlejax._formats.placeholders import Placeholder

Builder = Callable[..., object]


def _taking(builder: Builder, *kinds: type | None) -> Builder:
    def checked(*args: object) -> object:
        if not all((None if each is None else type(each)) in kinds for each in args):
            raise TypeError("an argument is of another type")
        return builder(*args)

    return checked


def _ordered(pairs: Iterable[tuple[object, object]] = ()) -> object:
    return collections.OrderedDict((key, value) for key, value in pairs)


def _bytearray(data: str | bytes = b"", encoding: object = None) -> bytearray:
    return bytearray(data.encode("latin1") if isinstance(data, str) else data)


def _fraction(*parts: str | int) -> object:
    if isinstance(parts[0], str) and "e" in parts[0].lower():
        raise ValueError("it has an exponent")
    return fractions.Fraction(*parts)


def _dtype(code: object, *flags: object) -> np.dtype:
    if not (re.fullmatch(r"[biufcOSUVmM]\d+", code) if isinstance(code, str) else code in _NUMPY_TYPES):
        raise TypeError("it names no dtype")
    return np.dtype(code)  # type: ignore[call-overload]


def _finished_dtype(args: tuple[object, ...], state: tuple[Any, ...]) -> np.dtype:
    dtype, (order, subarray, names, fields, itemsize) = _dtype(*args), state[1:6]
    if subarray or names:
        if not all(isinstance(each[0], np.dtype) for each in [*(fields or {}).values(), *filter(None, [subarray])]):
            raise TypeError("a field has no dtype")
        formats, offsets = ([fields[name][n] for name in names or ()] for n in (0, 1))
        layout: Any = subarray or {"names": names, "formats": formats, "offsets": offsets, "itemsize": itemsize}
        dtype = np.dtype(layout)
        if dtype.hasobject:
            raise TypeError("a field holds objects")
    elif dtype.kind in "mM":
        unit, count = state[8][1][:2]
        dtype = dtype if unit == b"generic" else np.dtype(f"{dtype.kind}8[{count:d}{unit.decode()}]")
    return dtype.newbyteorder(order) if order in ("<", ">") and dtype.isbuiltin != 2 else dtype


def _array(data: Any, dtype: object, shape: object, order: str = "C") -> np.ndarray:
    if not isinstance(dtype, np.dtype) or type(shape) is not tuple:
        raise TypeError("it has no dtype or no shape")
    try:
        if dtype.hasobject:
            flat = np.fromiter(list.copy(data), object, len(data))
        else:
            raw = data.encode("latin1") if isinstance(data, str) else data
            flat = np.frombuffer(raw if type(raw) in (bytes, bytearray, memoryview) else b"", dtype)
        shaped = flat.reshape(shape, order="F" if order == "F" else "C")
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"it is damaged: an array's data do not fit its type: {error}") from None
    if dtype.isnative and dtype in dtypes.SPELLING_OF:  # A memoryview was read for this array alone.
        return aligned(shaped) if type(data) is memoryview else aligned_copy(shaped)
    return shaped.astype(dtype if dtype.isnative else dtype.newbyteorder("="), order="C")


def _finished_array(args: tuple[object, ...], state: tuple[Any, ...]) -> np.ndarray:
    if args[0] is not np.ndarray and name_of(args[0]) not in ("numpy.memmap", "numpy.matrix"):
        raise TypeError("it is of a subclass")
    shape, dtype, fortran, data = state[-4:]
    return _array(data, dtype, shape, "F" if fortran else "C")


def _scalar(dtype: np.dtype, data: object) -> object:
    return _array(data, dtype, ())[()] if dtype.itemsize else dtype.type()


def _static_tensor(expression: object, names: dict[str, object]) -> object:
    """Paddle saves one as the call `eval("data", {"data": array})`."""
    if type(expression) is not str or expression != "data" or type(names) is not dict:
        raise TypeError("it is code")
    return names["data"]


def _uuid(args: tuple[object, ...], state: dict[str, Any]) -> uuid.UUID:
    return uuid.UUID(int=int.__index__(state["int"]), is_safe=uuid.SafeUUID(state.get("is_safe")))


def _finishing(kind: type, field: str, content: type) -> Builder:
    return lambda args, state: _taking(kind, content)(state[field])


_FOREIGN_PATH = {"PosixPath": pathlib.PurePosixPath} if os.name == "nt" else {"WindowsPath": pathlib.PureWindowsPath}
_PATHS = (pathlib.PurePosixPath, pathlib.PureWindowsPath, pathlib.PosixPath, pathlib.WindowsPath)
_ADDRESSES = [getattr(ipaddress, f"IPv{n}{kind}") for n in (4, 6) for kind in ("Address", "Network", "Interface")]
_MOMENTS = (datetime.date, datetime.time, datetime.datetime)
_NUMPY_TYPES = [*{*np.sctypeDict.values(), *[each.type for each in dtypes.BY_NAME.values()]}]

# Their instances take a state, as attributes.
WITH_ATTRIBUTES = (argparse.Namespace, types.SimpleNamespace, collections.OrderedDict)

_CONSTRUCTORS: dict[type, Builder] = {
    **{kind: _taking(kind, list, tuple) for kind in (tuple, list, set, frozenset)},
    **{kind: _taking(kind, dict) for kind in (dict, collections.Counter)},
    **{kind: _taking(kind) for kind in (bytes, object, argparse.Namespace, types.SimpleNamespace)},
    **{kind: _taking(kind, int, float) for kind in (complex, range, datetime.timedelta)},
    **{kind: _taking(_FOREIGN_PATH.get(kind.__name__, kind), str) for kind in _PATHS},
    **{kind: _taking(kind, int, str) for kind in _ADDRESSES},
    **{kind: _taking(kind, bytes, str, datetime.timezone, zoneinfo.ZoneInfo) for kind in _MOMENTS},
    slice: slice,
    bytearray: _taking(_bytearray, bytes, str),
    array.array: _taking(array.array, str, list),
    collections.OrderedDict: _taking(_ordered, list),
    collections.defaultdict: _taking(collections.defaultdict, type, None),
    collections.deque: _taking(collections.deque, list, tuple, int, None),
    datetime.timezone: _taking(datetime.timezone, datetime.timedelta, str),
    decimal.Decimal: _taking(decimal.Decimal, str),
    fractions.Fraction: _taking(_fraction, int, str),
    time.struct_time: _taking(time.struct_time, tuple, dict),
}


def name_of(item: object) -> str:
    """The full name of a class, or of what a placeholder refers to; otherwise nothing."""
    if isinstance(item, Placeholder):
        return str(item.pickled)
    return usual_name(item.__module__, item.__qualname__) if isinstance(item, type) else ""


def usual_name(module: str, name: str) -> str:
    """The same in every release of Python and NumPy."""
    return f"{module}.{name}".replace("numpy._core.", "numpy.core.").replace("pathlib._local.", "pathlib.")


_TYPES = (*_CONSTRUCTORS, *_NUMPY_TYPES, bool, int, float, str, pathlib.Path, zoneinfo.ZoneInfo, np.ndarray)
CONSTANTS: dict[str, object] = {
    **{name_of(kind): kind for kind in _TYPES},
    "builtins.Ellipsis": ...,
}
BUILDERS: dict[str, Builder] = {
    **{name_of(kind): builder for kind, builder in _CONSTRUCTORS.items()},
    "builtins.eval": _static_tensor,
    "builtins.type": _taking(type, None),
    "_codecs.encode": lambda text, encoding: str.encode(text, "latin1"),
    "array._array_reconstructor": _taking(array._array_reconstructor, type, str, int, bytes),  # type: ignore[attr-defined]
    "zoneinfo.ZoneInfo._unpickle": _taking(lambda key, is_cached: zoneinfo.ZoneInfo(key), str, int, bool),
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _array,
    "jax._src.array._reconstruct_array": lambda maker, args, state, details: _finished_array(args, state),
    "paddle.base.libpaddle.Size": _taking(list, tuple),
}
FINISHERS: dict[str, Builder] = {
    "numpy.dtype": _finished_dtype,
    "numpy.core.multiarray._reconstruct": _finished_array,
    "uuid.UUID": _uuid,
    "collections.UserDict": _finishing(collections.UserDict, "data", dict),
    "collections.UserList": _finishing(collections.UserList, "data", list),
    "collections.UserString": _finishing(collections.UserString, "data", str),
    "collections.ChainMap": lambda args, state: _taking(collections.ChainMap, dict)(*list.copy(state["maps"])),
}
