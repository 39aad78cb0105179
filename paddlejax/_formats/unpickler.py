"""Reads a pickle without importing or calling anything that it names: see `plain_data` for what is built instead."""

from __future__ import annotations

import _compat_pickle
import collections
import contextlib
import dataclasses
import io
import itertools
import pickle
import re
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, BinaryIO, ClassVar

import numpy as np

from paddlejax._core import dtypes
from paddlejax._core.errors import InvalidArgument, PaddleError, printable
from paddlejax._core.memory import aligned_empty
from paddlejax._formats import placeholders, plain_data
from paddlejax._formats.placeholders import Pickled, Placeholder, placeholder
from paddlejax._formats.plain_data import name_of

_GROWTH = 64  # How much may be built for each byte of the file, which can use one argument many times.
_BULK = 1024  # So many bytes or characters are taken for an array's elements, which a file uses once.
_CHUNK = 1 << 20
_NAMES_IN_3 = "- bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float32 float64 complex64 complex128 - float16"
_NAMES_IN_3 += " bfloat16 float8_e4m3fn float8_e5m2"
_NUMBERINGS = (  # Of `paddle.dtype`, in Paddle 2 and 3.
    {code: dtype.name for code, dtype in dtypes.BY_CODE.items()},
    {code: name for code, name in enumerate(_NAMES_IN_3.split()) if name != "-"},
)
# No object is saved as a call of one of these. It is not what keeps them from running: nothing is ever called.
_ATTACK = re.compile(
    r"(os|posix|nt|sys|shutil|subprocess|runpy|pty|importlib)\.(Popen|[a-z_]+(?<!_result)(?<!_size))"
    r"|(builtins|_?io)\.(eval|exec|compile|open|__import__)"
)


def unpickle(file: BinaryIO, constants: Mapping[str, object], builders: Mapping[str, plain_data.Builder]) -> object:
    """The next object in `file`. `constants` and `builders` add to those of `plain_data`."""
    start = file.tell()
    size = file.seek(0, io.SEEK_END) - start
    hindsight = _Hindsight()

    def read() -> tuple[_Unpickler, object]:
        file.seek(start)
        reader = _Unpickler(file, size, hindsight, constants, builders)
        with contextlib.suppress(_Forgotten):
            return reader, reader.load()
        reader.forget()
        hindsight.reuses_bulk = True
        return read()

    reader, result = read()
    if reader.could_do_better():
        del result
        reader, result = read()
    reader.forget()
    if reader.attack:
        cause = f"it asks to call {reader.attack}; loading never runs code from a file"
        if not reader.has_arrays:
            raise InvalidArgument(cause)
        warnings.warn(f"Do not trust this checkpoint: {printable(cause)}", stacklevel=4)
    return result


@dataclasses.dataclass
class _Hindsight:
    """What a file shows only after it was first needed."""

    kinds: dict[int, type[Placeholder]] = dataclasses.field(default_factory=dict)  # The dicts and lists, by number.
    numberings: Sequence[dict[int, str]] = _NUMBERINGS
    reuses_bulk: bool = False


class _Forgotten(Exception):
    """The file refers back to something that the memo did not keep."""


class _Memo(dict[int, object]):
    """Knows where each object is, so that a finished one can take the place of its placeholder.

    Bulk data, and the tuples that hand it to an array, would stay until the end and double the memory that is needed.
    """

    def __init__(self, keeps_bulk: bool) -> None:
        self.places: dict[int, int] = {}
        self._keeps_bulk = keeps_bulk

    def __setitem__(self, place: int, item: object) -> None:
        if not self._keeps_bulk and any(map(_is_bulk, item[:5] if type(item) is tuple else [item])):
            item = _Forgotten
        self.places[id(item)] = place
        super().__setitem__(place, item)

    def __getitem__(self, place: int) -> object:
        if (item := super().__getitem__(place)) is _Forgotten:
            raise _Forgotten
        return item


def _is_bulk(item: object) -> bool:
    return isinstance(item, (str, bytes, bytearray, memoryview)) and len(item) >= _BULK


class _Unpickler(pickle._Unpickler):
    """Python's own, with every opcode replaced that would call something."""

    stack: list[Any]
    metastack: list[list[Any]]
    proto: int
    pop_mark: Callable[[], list[Any]]
    read: Callable[[int], bytes]

    def __init__(
        self,
        file: BinaryIO,
        size: int,
        hindsight: _Hindsight,
        constants: Mapping[str, object],
        builders: Mapping[str, plain_data.Builder],
    ) -> None:
        super().__init__(file, encoding="latin1")
        self._file_read = lambda count: file.read(min(count, size))
        self.memo, self.attack, self.has_arrays = _Memo(hindsight.reuses_bulk), "", False
        self._size = size
        self._constants, self._builders = {**plain_data.CONSTANTS, **constants}, {**plain_data.BUILDERS, **builders}
        self._finishers = plain_data.FINISHERS | {"paddle.dtype": self._paddle_dtype}
        self._hindsight, self._budget, self._was_unsure = hindsight, _GROWTH * size + (1 << 20), False
        self._counter, self._numbers = itertools.count(), weakref.WeakKeyDictionary[Pickled, int]()
        self._replaced: list[weakref.ref[Placeholder]] = []

    def forget(self) -> None:
        """Let go of what was read. The reader is in a cycle, so it would hold that until the next collection."""
        self.memo = _Memo(False)
        for each in (self.stack, self.metastack):
            each.clear()

    def could_do_better(self) -> bool:
        """Whether a dtype's number is clear by now, or something holds a container from before it was known for one."""
        self.forget()
        is_clear = self._was_unsure and len(self._hindsight.numberings) == 1
        return is_clear or any(each() is not None for each in self._replaced)

    def find_class(self, module: str, name: str) -> object:
        if self.proto < 3:
            renamed = _compat_pickle.IMPORT_MAPPING.get(module, module), name
            module, name = _compat_pickle.NAME_MAPPING.get((module, name), renamed)
        self._spend(module, name)
        return self._constants.get(plain_data.usual_name(module, name), placeholders.named(module, name))

    def _paddle_dtype(self, args: tuple[object, ...], number: int) -> object:
        numberings = [each for each in self._hindsight.numberings if number in each]
        self._hindsight.numberings = numberings or self._hindsight.numberings
        self._was_unsure |= len(numberings) > 1
        (numbering,) = numberings
        return self._constants[f"paddle.{numbering[number]}"]

    def _spend(self, *items: object) -> None:
        """Count what copying these would take."""
        for item in items:
            if isinstance(item, (str, bytes, bytearray, memoryview, tuple, list, dict)):
                self._budget -= len(item) * (8 if isinstance(item, (tuple, list, dict)) else 1)
            elif isinstance(item, int):
                self._budget -= item.bit_length() // 8
        if self._budget < 0:
            raise InvalidArgument("it would take far more memory than its size explains")

    def _attempt(self, builder: plain_data.Builder | None, *args: object) -> object:
        """What it builds, or NotImplemented if these are not its usual arguments."""
        if builder:
            self._spend(*args)
            for each in args:  # A state holds its data one level down.
                self._spend(*(each if type(each) is tuple else each.values() if type(each) is dict else ()))
            try:
                self.has_arrays |= isinstance(result := builder(*args), np.ndarray)
                return result
            except PaddleError:
                raise
            except (ArithmeticError, AttributeError, LookupError, OSError, TypeError, ValueError):
                pass
        return NotImplemented

    def _call(self, maker: object, args: object, kwargs: object = None, is_new: bool = False) -> None:
        if not (name := name_of(maker)) or type(args) is not tuple or type(kwargs := kwargs or {}) is not dict:
            raise pickle.UnpicklingError("it calls something that is no class or function")
        self._spend(name, args)
        name = plain_data.usual_name(*name.rsplit(".", 1))
        if (result := self._attempt(None if kwargs else self._builders.get(name), *args)) is NotImplemented:
            self.attack = name if _ATTACK.fullmatch(name) else self.attack
            if name == "builtins.getattr" and len(args) == 2 and name_of(args[0]) and type(args[1]) is str:
                self._spend(name := f"{name_of(args[0])}.{args[1]}")  # A member of a class, such as an enum's.
            module, _, last = name.rpartition(".")
            result = placeholder(
                pickled := Pickled(module, last, maker, args, kwargs, is_new),
                self._hindsight.kinds.get(number := next(self._counter), placeholders.Object),
            )
            self._numbers[pickled] = number
        self.stack.append(result)

    def _instantiate(self, maker: object, args: list[object]) -> None:
        self._call(maker, tuple(args))

    def _take(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _replace_top(self, item: object) -> None:
        old, self.stack[-1] = self.stack[-1], item
        if (place := self.memo.places.get(id(old))) is not None and self.memo[place] is old:
            self.memo[place] = item

    def _build(self) -> None:
        state, item = self.stack.pop(), self.stack[-1]
        if isinstance(item, Placeholder) and item.pickled.maker is not None:
            finished = self._attempt(self._finishers.get(name_of(item)), item.pickled.args, state)
            placeholders.set_state(item, state) if finished is NotImplemented else self._replace_top(finished)
        elif type(item) in plain_data.WITH_ATTRIBUTES and type(state) is dict:
            self._spend(state)
            vars(item).update({key: value for key, value in state.items() if not hasattr(type(item), key)})
        else:
            raise pickle.UnpicklingError(f"it sets the state of a {type(item).__name__}")

    def _container(self, kind: type[Placeholder], *others: type) -> Any:
        """The top of the stack, which is about to be filled. That is how a subclass of dict or list shows."""
        if type(item := self.stack[-1]) in (placeholders.Object, placeholders.Tuple) and item.pickled.maker is not None:
            self._hindsight.kinds[self._numbers[item.pickled]] = kind
            self._replaced += [weakref.ref(item)] if type(item) is placeholders.Object else []
            self._replace_top(item := placeholder(item.pickled, kind))
        if type(item) not in (kind, *others):
            raise pickle.UnpicklingError(f"it puts items into a {type(item).__name__}")
        return item

    def _extend(self, items: list[object]) -> None:
        target = self._container(placeholders.List, list, collections.deque)
        type(target).extend(target, items)

    def _update(self, items: list[object]) -> None:
        target = self._container(placeholders.Dict, dict, collections.OrderedDict, collections.defaultdict)
        type(target).update(target, zip(items[::2], items[1::2], strict=True))

    def _add(self, items: list[object]) -> None:
        set.update(self.stack[-1], items)

    def _load_bytes(self, width: int) -> None:
        """An array's elements go straight to the memory that it keeps."""
        count = int.from_bytes(self.read(width), "little")
        if not _BULK <= count <= self._size or self._hindsight.reuses_bulk or not self._awaits_elements():
            return self.stack.append(self.read(count))
        elements = aligned_empty([count], np.dtype(np.uint8)).data
        for start in range(0, count, _CHUNK):
            elements[start : start + _CHUNK] = self.read(min(_CHUNK, count - start))
        self.stack.append(elements)

    def _awaits_elements(self) -> bool:
        """Whether all of an array's state is there but its last part: a version, the shape, the dtype and the order."""
        match self.metastack[-1][-1:] if self.metastack else (), self.stack:
            case [Placeholder() as array], [1, tuple(), np.dtype(), bool()]:
                return name_of(array) == "numpy.core.multiarray._reconstruct" and array.pickled.args[0] is np.ndarray
        return False

    def _refuse(self) -> None:
        raise pickle.UnpicklingError("it refers to an extension code")

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = pickle._Unpickler.dispatch | {
        pickle.REDUCE[0]: lambda self: self._call(*self._take(2)),
        pickle.NEWOBJ[0]: lambda self: self._call(*self._take(2), is_new=True),
        pickle.NEWOBJ_EX[0]: lambda self: self._call(*self._take(3), is_new=True),
        pickle.BUILD[0]: _build,
        pickle.APPEND[0]: lambda self: self._extend(self._take(1)),
        pickle.APPENDS[0]: lambda self: self._extend(self.pop_mark()),
        pickle.SETITEM[0]: lambda self: self._update(self._take(2)),
        pickle.SETITEMS[0]: lambda self: self._update(self.pop_mark()),
        pickle.ADDITEMS[0]: lambda self: self._add(self.pop_mark()),
        pickle.BINBYTES[0]: lambda self: self._load_bytes(4),
        pickle.BINBYTES8[0]: lambda self: self._load_bytes(8),
        pickle.BYTEARRAY8[0]: lambda self: self.append(bytearray(self.read(int.from_bytes(self.read(8), "little")))),
        **dict.fromkeys([pickle.EXT1[0], pickle.EXT2[0], pickle.EXT4[0]], _refuse),
    }
