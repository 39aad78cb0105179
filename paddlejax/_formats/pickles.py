"""The pickles of `paddle.save`. Reading one builds plain data and placeholders, and never runs code."""

from __future__ import annotations

import math
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from paddlejax._core.dtypes import SPELLING_OF
from paddlejax._core.errors import InvalidArgument, PaddleError
from paddlejax._formats.limits import MAX_RANK
from paddlejax._formats.placeholders import Pickled, Placeholder

NAME_TABLE, _SLICE_TABLE = "StructuredToParameterName@@", "UnpackBigParamInfor@@"
_OLD_PROTOCOL_BYTES = 2**30 - 1  # Paddle slices larger arrays for protocols 2 and 3.


def read_pickle(
    file: BinaryIO,
    constants: Mapping[str, object] | None = None,
    builders: Mapping[str, Callable[..., object]] | None = None,
) -> Any:
    """The saved object, with sliced arrays joined. The two tables say what else globals and calls stand for."""
    from paddlejax._formats.unpickler import unpickle  # It imports the module of every type that it builds.

    try:
        saved = unpickle(file, constants or {}, builders or {})
        if type(saved) is dict:
            _join_slices(saved, file.tell())
    except (PaddleError, Warning):
        raise
    except Exception as error:  # A damaged pickle can fail in any way.
        raise InvalidArgument(f"it is truncated or damaged, or not from paddle.save: {error!r:.200}") from None
    return saved


def _join_slices(saved: dict[str, Any], size: int) -> None:
    for key, entry in dict.items(saved.pop(_SLICE_TABLE, {})):
        parts = [saved.pop(part) for part in entry["slices"]]
        if (size := size - sum(part.nbytes for part in parts)) < 0 or len({part.dtype for part in parts}) > 1:
            raise ValueError(f"the slices of {key!r} are not those of one array")
        saved[key] = np.concatenate(parts).reshape(entry["OriginShape"][:MAX_RANK])


def write_pickle(file: BinaryIO, saved: Any, protocol: int, convert: Callable[[Any], object] = lambda x: x) -> None:
    """Write an object, with `convert(item)` in place of each item in it, and each placeholder as its original."""
    if protocol < 4 and isinstance(saved, dict) and NAME_TABLE in saved:
        saved = dict(saved)
        for key, array in list(saved.items()):
            if isinstance(array, np.ndarray) and array.nbytes > _OLD_PROTOCOL_BYTES:
                parts = np.array_split(saved.pop(key).ravel(), math.ceil(array.nbytes / _OLD_PROTOCOL_BYTES) + 1)
                named = {f"{key}@@.{number}": part for number, part in enumerate(parts)}
                saved.setdefault(_SLICE_TABLE, {})[key] = {"OriginShape": array.shape, "slices": list(named)}
                saved.update(named)
    _Pickler(file, protocol, convert).dump(saved)


@dataclass
class _Elements:
    """Pickles as the array's bytes. NumPy would make a copy, which the memo keeps until the whole file is written."""

    array: np.ndarray


class _Pickler(pickle._Pickler):
    """Python's own pickler, since the fast one names only classes that it can import."""

    write: Callable[[bytes], object]
    get: Callable[[int], bytes]
    save_bytes: Callable[[memoryview], None]
    memoize: Callable[[object], None]
    memo: dict[int, tuple[int, object]]

    def __init__(self, file: BinaryIO, protocol: int, convert: Callable[[Any], object]) -> None:
        super().__init__(file, protocol)
        self._convert = convert

    def reducer_override(self, item: object) -> Any:
        if type(item) is not np.ndarray or item.nbytes < 1024 or item.dtype not in SPELLING_OF or item.flags.fnc:
            return NotImplemented
        return *np.empty(0).__reduce__()[:2], (1, item.shape, item.dtype, False, _Elements(item))

    def save(self, item: object, save_persistent_id: bool = True) -> None:
        if type(item) is _Elements:
            self.fast = True  # No memo.
            self.save_bytes(item.array.ravel().view(np.uint8).data)
            self.fast = False
            return
        converted = item if type(item) in (str, int, float) or id(item) in self.memo else self._convert(item)
        if not isinstance(converted, Placeholder) or id(item) in self.memo:
            return super().save(converted)  # type: ignore[misc]
        if (pickled := converted.pickled).maker is None:
            return self._save_global(pickled)
        self.save(pickled.maker)
        self.save(pickled.args)
        if pickled.kwargs:
            self.save(pickled.kwargs)
        self.write(pickle.NEWOBJ_EX if pickled.kwargs else pickle.NEWOBJ if pickled.is_new else pickle.REDUCE)
        if id(item) in self.memo:  # Its arguments held it.
            self.write(pickle.POP + self.get(self.memo[id(item)][0]))
            return
        self.memoize(item)
        self._save_content(converted)

    def _save_global(self, pickled: Pickled) -> None:
        first, *members = pickled.name.split(".")  # Older protocols have no dotted names.
        self.write((pickle.GLOBAL + b"builtins\ngetattr\n") * len(members))
        self.write(pickle.GLOBAL + f"{pickled.module}\n{first}\n".encode())
        for member in members:
            self.save(member)
            self.write(pickle.TUPLE2 + pickle.REDUCE)

    def _save_content(self, item: Placeholder) -> None:
        if isinstance(item, (dict, list)):
            self.write(pickle.MARK)
            for each in [x for pair in dict.items(item) for x in pair] if isinstance(item, dict) else item:
                self.save(each)
            self.write(pickle.SETITEMS if isinstance(item, dict) else pickle.APPENDS)
        state = item.pickled.state
        if state is not None or (not isinstance(item, tuple) and (state := vars(item))):
            self.save(state)
            self.write(pickle.BUILD)
