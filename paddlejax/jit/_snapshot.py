"""Remembers the Python state that code can reach, in order to see what changed and to undo it."""

from __future__ import annotations

import collections
import enum
import functools
import itertools
import operator
import sys
from collections.abc import Iterable, Iterator
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from paddlejax._eager.tensor import Tensor
from paddlejax.jit._source import nested_codes

UNBOUND: Any = type("Unbound", (), {"__repr__": lambda self: "unbound"})()
CONSTANTS = (type(None), int, float, complex, str, bytes, range, np.generic, np.dtype, enum.Enum, type(...))
_LARGEST, _MOST_OBJECTS = 20_000, 200_000  # Past these it is looking at a data set, not at a model's state.
_PLAIN_DATA = ("paddlejax", "types", "argparse")
_MUTABLE = (list, set, np.ndarray)


def is_library(module: str | None) -> bool:
    """Whether a module is ours, Python's own, or one of the array libraries under us."""
    root = str(module).partition(".")[0]
    if root in sys.stdlib_module_names:  # A user's script may be named `test.py`, or `code.py`.
        return (getattr(sys.modules.get(root), "__file__", None) or sys.base_prefix).startswith(sys.base_prefix)
    return root in ("paddlejax", "numpy", "scipy", "jax")


class Location(NamedTuple):
    """Where a value is kept: an entry of a dict or a class, a variable's cell, or a whole list, set or array."""

    holder: Any
    key: Any

    def get(self) -> Any:
        holder = self.holder
        if isinstance(holder, _MUTABLE):
            return holder.copy()
        if isinstance(holder, CellType):
            return _contents(holder)
        return (vars(holder) if isinstance(holder, type) else holder).get(self.key, UNBOUND)

    def set(self, value: Any) -> None:
        holder = self.holder
        if isinstance(holder, set):
            holder ^= holder ^ value
        elif isinstance(holder, np.ndarray):
            holder[...] = value
        elif isinstance(holder, list):
            holder[:] = value
        elif isinstance(holder, dict):
            holder.pop(self.key, None) if value is UNBOUND else holder.__setitem__(self.key, value)
        else:
            name = "cell_contents" if isinstance(holder, CellType) else self.key
            setattr(holder, name, value)
            if value is UNBOUND:
                delattr(holder, name)

    def holds(self, value: Any) -> bool:
        holder = self.holder
        if isinstance(holder, np.ndarray):
            return holder.tobytes() == value.tobytes()
        if isinstance(holder, list):
            return len(holder) == len(value) and all(map(operator.is_, holder, value))
        return holder == value if isinstance(holder, set) else self.get() is value

    def __hash__(self) -> int:
        return hash((id(self.holder), self.key))

    def __eq__(self, other: Any) -> bool:
        return self.holder is other.holder and (self.key is other.key or self.key == other.key)

    def __str__(self) -> str:
        return f"a {type(self.holder).__name__}" if self.key is None else str(self.key)


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


class Snapshot:
    """Shallow copies of the containers that `watch` has reached."""

    def __init__(self, for_block: bool = False) -> None:
        self._for_block = for_block  # It takes in each function's globals, and leaves out methods and libraries' state.
        self._waiting: collections.deque[Any] = collections.deque()
        self.saved: dict[Location, Any] = {}
        self.tensors: list[tuple[Tensor, bool, Any]] = []  # With its `stop_gradient` and its place on the tape.
        self.blind_spot: str | None = None  # Something that was reached and whose changes would go unseen.
        self._seen: dict[int, Any] = {}
        self._whole: list[Any] = []  # The dicts in which a new key is a change too.

    def watch(self, value: Any) -> None:
        """Everything that can be reached from `value`."""
        self._waiting.append(value)
        while self._waiting:  # The nearest first, in case there is too much.
            if not isinstance(value := self._waiting.popleft(), CONSTANTS) and id(value) not in self._seen:
                self._seen[id(value)] = value
                self._waiting += self._open(value)

    def watch_globals(self, function: FunctionType) -> None:
        """The globals that a function names, and what it may name in the modules among them."""
        self.watch(tuple(self._globals(function)))

    def _globals(self, function: FunctionType) -> Iterator[Any]:
        if id(function.__code__) in self._seen:
            return
        self._seen[id(function.__code__)] = function.__code__
        names = {name for code in nested_codes(function.__code__) for name in code.co_names}
        spaces = [function.__globals__]
        for space in spaces:
            for name in names if space is spaces[0] else names & space.keys():
                if not isinstance(value := self.watch_place(space, name), ModuleType):
                    yield value
                elif not value.__name__.startswith("paddlejax") and all(vars(value) is not each for each in spaces):
                    spaces.append(vars(value))

    def watch_place(self, holder: Any, key: Any = None) -> Any:
        return self.saved.setdefault(place := Location(holder, key), place.get())

    def _open(self, value: Any) -> Iterable[Any]:
        """Saves what `value` itself holds, and gives what to look at next."""
        if isinstance(value, Tensor):
            self.tensors.append((value, value.stop_gradient, value._origin))
            return ()
        if isinstance(value, (dict, tuple, frozenset, *_MUTABLE)):
            return self._open_container(value)
        if isinstance(value, FunctionType):
            if is_library(module := value.__globals__.get("__name__")) and not str(module).startswith("paddlejax.jit"):
                return [getattr(value, "__wrapped__", None)]
            if self._for_block and not is_library(module):
                self._waiting += self._globals(value)
            cells = zip(value.__closure__ or (), value.__code__.co_freevars)
            return [*itertools.starmap(self.watch_place, cells), value.__defaults__, value.__kwdefaults__, vars(value)]
        if isinstance(value, (MethodType, BuiltinMethodType)):
            return getattr(value, "__func__", None), value.__self__
        if isinstance(value, functools.partial):
            return value.func, value.args, value.keywords
        if isinstance(value, type):
            return () if is_library(value.__module__) else self._open_class(value)
        if isinstance(value, ModuleType):
            return () if is_library(value.__name__) else [vars(value)]
        if hasattr(type(value), "dygraph_function"):  # A converted function, whose cache is nobody's state.
            return [value.dygraph_function]
        if self._for_block and is_library(module := type(value).__module__) and not module.startswith(_PLAIN_DATA):
            return ()
        if isinstance(value, Iterator) or not (hasattr(value, "__dict__") or callable(value) or _is_inert(value)):
            self.blind_spot = f"a {type(value).__name__}"
        return type(value), getattr(value, "__dict__", None)

    def _open_container(self, value: Any) -> Iterable[Any]:
        if (value.size if isinstance(value, np.ndarray) else len(value)) > _LARGEST or len(self._seen) > _MOST_OBJECTS:
            self.blind_spot = f"a large {type(value).__name__}"
            return ()
        if isinstance(value, dict):
            self._whole.append(value)
            return [self.watch_place(value, key) for key in list(value)]
        if isinstance(value, _MUTABLE):
            self.watch_place(value)
        return () if isinstance(value, np.ndarray) else value

    def _open_class(self, kind: type) -> Iterator[Any]:
        yield kind.__bases__
        for name in list(vars(kind)):
            member = self.watch_place(kind, name)
            if not (hasattr(member, "__get__") or name.startswith(("__", "_abc"))):
                yield member
            elif not self._for_block and isinstance(function := getattr(member, "fget", member), FunctionType):
                yield function
                if function is not member or (name.startswith("__") and name != "__init__"):
                    yield from self._globals(function)  # Python calls it for us, so no rewritten call would see it.

    def changes(self) -> dict[Location, Any]:
        """The places that hold something else by now, with what they hold."""
        added = [
            place for holder in self._whole for key in holder if (place := Location(holder, key)) not in self.saved
        ]
        changed = [place for place, value in self.saved.items() if not place.holds(value)]
        return {place: place.get() for place in changed + added}

    def has(self, value: Any) -> bool:
        return id(value) in self._seen

    def before(self, place: Location) -> Any:
        return self.saved.get(place, UNBOUND)

    def restore(self) -> dict[Location, Any]:
        """Undoes the changes, and returns them."""
        changes = self.changes()
        for place in changes:
            place.set(self.before(place))
        return changes

    def checker(self) -> Check:
        """A quick way to tell whether anything has changed since this moment."""
        containers = [*self._whole, *[place.holder for place in self.saved if isinstance(place.holder, (list, set))]]
        covered = set(map(id, containers))
        places = [place for place in self.saved if id(place.holder) not in covered]
        return Check(places, [each[0] for each in self.tensors], containers)


def _is_inert(value: Any) -> bool:
    return type(value) in (object, slice) or type(value).__module__ == "_thread"


class Check:
    """Calling it tells whether places and containers hold the very same objects, and tensors have the same types.

    It runs before every call of a graph, so its loops are all in C.
    """

    def __init__(self, places: list[Location], tensors: list[Tensor], containers: Iterable[Any] = ()) -> None:
        entries = [place for place in places if isinstance(place.holder, (dict, type))]
        self._getters = [(vars(holder) if isinstance(holder, type) else holder).get for holder, _ in entries]
        self._keys = [place.key for place in entries]
        self._others = [(place, place.get()) for place in places if not isinstance(place.holder, (dict, type))]
        self._containers = list(containers)
        self._views = [each for each in self._containers if each]
        self._views += [each.values() for each in self._views if isinstance(each, dict)]
        self._tensors = tensors
        self._expected = self._measures(), list(self._objects())

    def cost(self) -> int:
        """Roughly how many objects a call compares."""
        return sum(map(len, self._expected)) + 20 * len(self._others)

    def _measures(self) -> list[Any]:
        return [*map(len, self._containers), *map(_type_of, self._tensors)]

    def _objects(self) -> Iterator[Any]:
        return itertools.chain(map(operator.call, self._getters, self._keys), *self._views)

    def __call__(self) -> bool:
        measures, objects = self._expected
        return (
            self._measures() == measures
            and all(map(operator.is_, self._objects(), objects))
            and all(itertools.starmap(Location.holds, self._others))
        )


_type_of = operator.attrgetter("_lazy.type", "stop_gradient")
