"""What a tensor holds while a graph is being built: a Value instead of elements, and sizes that may be unknown."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from paddlejax._core.errors import Unreadable
from paddlejax._core.graph import TensorType, Value
from paddlejax._eager.dispatch import call
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.modes import modes
from paddlejax._eager.tensor import Tensor, from_number, wrap

_INT64 = np.dtype("int64")


class Dim:
    """An integer that is known only when the graph runs, such as a batch size.

    `Tensor._shape` holds these where users see -1. Arithmetic gives another, and an op takes one as an attribute, so
    most public functions need not know of them. Any two compare equal: the op checks them again when it runs.
    """

    __slots__ = ("is_size", "tensor")
    __array_priority__ = 1

    def __init__(self, tensor: Callable[[], Tensor], is_size: bool = False) -> None:
        self.tensor, self.is_size = tensor, is_size  # The function appends the ops that give it, as 0-D int64.

    def __repr__(self) -> str:
        return "-1"

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return type(other) is Dim

    def __index__(self) -> int:
        raise Unreadable("this needs a size or an index that is not known while the graph is built")

    def __bool__(self) -> bool:
        return self.is_size or bool(self.__index__())

    def __neg__(self) -> Dim | Tensor | int:
        return _arithmetic("subtract", 0, self)

    def __truediv__(self, other: float | Tensor) -> Tensor:
        return self.tensor() / other

    def __rtruediv__(self, other: float | Tensor) -> Tensor:
        return other / self.tensor()


def _arithmetic(op: str, x: Any, y: Any) -> Any:
    if isinstance(x, (float, Tensor)) or isinstance(y, (float, Tensor)):
        x, y = (each.tensor() if type(each) is Dim else each for each in (x, y))
        return getattr(operator, _OPERATORS[op])(x, y)
    if op == "multiply" and 0 in (x, y):
        return 0
    neutral = 0 if op in ("add", "subtract") else None if op == "remainder" else 1
    if y == neutral or (x == neutral and op in ("add", "multiply")):
        return x if y == neutral else y
    is_size = op in ("add", "multiply") and all(each.is_size if type(each) is Dim else each > 0 for each in (x, y))
    return Dim(lambda: call(op, as_index(x), as_index(y)), is_size)


def _attach(name: str, op: str) -> None:
    setattr(Dim, f"__{name}__", lambda self, other: _arithmetic(op, self, other))
    setattr(Dim, f"__r{name}__", lambda self, other: _arithmetic(op, other, self))


def _attach_comparison(name: str) -> None:
    settled_up_to = 1 if name in ("lt", "ge") else 0  # Every size compares with such a number as 1 does.

    def compare(self: Dim, other: int | Dim) -> bool:
        is_settled = self.is_size and not isinstance(other, Dim) and other <= settled_up_to
        return getattr(operator, name)(1 if is_settled else operator.index(self), other)

    setattr(Dim, f"__{name}__", compare)


_OPERATORS = {"add": "add", "subtract": "sub", "multiply": "mul", "floor_divide": "floordiv", "remainder": "mod"}
for _op, _name in _OPERATORS.items():
    _attach(_name, _op)
for _name in ("lt", "le", "gt", "ge"):
    _attach_comparison(_name)


def as_index(number: int | Dim) -> Tensor:
    """An int or a Dim as a 0-D int64 tensor."""
    return number.tensor() if isinstance(number, Dim) else from_number(number, _INT64)


def element(x: Tensor, position: int, is_size: bool = False) -> Dim:
    """One element of an integer tensor of rank 0 or 1, as it is now."""
    held = wrap(x._value())

    def tensor() -> Tensor:
        one = held
        if held._shape not in ((), (1,)):
            one = call("slice", held, axes=[0], starts=[position], ends=[position + 1], decrease_axis=[0])
        one = call("reshape", one, shape=()) if one._shape else one
        return one if one._dtype == _INT64 else call("cast", one, dtype=_INT64)

    return Dim(tensor, is_size)


class Symbol(LazyArray):
    """A Value of a graph. `data` is set if its elements are known, and `partly` if some are, with None for the rest."""

    __slots__ = ("carries_gradient", "owner", "partly", "value")

    def __init__(self, value: Value, owner: object = None, data: np.ndarray | None = None) -> None:
        declared = value.type or TensorType(np.dtype("float32"), ())
        sizes: list[Any] = [self._size(axis) if size < 0 else size for axis, size in enumerate(declared.shape)]
        super().__init__(data, (tuple(sizes), declared.dtype))
        self.home = None
        self.value: Any = value
        self.owner, self.carries_gradient = owner, False
        self.partly: np.ndarray | None = None

    def _size(self, axis: int) -> Dim:
        return Dim(lambda: element(call("shape64", wrap(self)), axis).tensor(), is_size=True)

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.value.name

    @property
    def recording(self) -> NoReturn:  # type: ignore[override]
        """Asked for when elements are needed."""
        raise Unreadable(
            f"{self.name} ({self.value.type}) is a variable of a graph, and has no elements until that runs. "
            "For control flow use paddle.static.nn.cond or while_loop; to see it, fetch it"
        )

    def sizes(self) -> list[int | Tensor]:
        as_tensors = modes.builder is not None and modes.builder.is_tracing
        return [size if type(size) is not Dim else size.tensor() if as_tensors else -1 for size in self.type[0]]


class StateSymbol(Symbol):
    """A persistable variable. Programs know it by its name, under which a Scope keeps its elements."""

    __slots__ = ()


class ArraySymbol(Symbol):
    """A tensor array. Its type is that of its elements, or None until one is written."""

    __slots__ = ()


def is_open(*numbers: object) -> bool:
    """Whether any of these numbers, tensors or lists of them is known only when the graph runs."""
    return modes.builder is not None and any(
        is_open(*x)
        if isinstance(x, (list, tuple))
        else x._value().data is None
        if isinstance(x, Tensor)
        else type(x) is Dim
        for x in numbers
    )


def sizes_differ(first: Sequence[int | Dim], second: Sequence[int | Dim]) -> bool:
    """Whether two shapes are known to differ."""
    return len(first) != len(second) or any(a != b and Dim not in (type(a), type(b)) for a, b in zip(first, second))


def elements_of(x: Tensor) -> list[Any]:
    """The elements of an integer tensor, with a Dim for each that is not known yet."""
    lazy = x._value()
    if not isinstance(lazy, Symbol) or lazy.data is not None:
        return np.ravel(lazy.numpy()).tolist()
    known = [None] * operator.index(x.size) if lazy.partly is None else lazy.partly.ravel().tolist()
    flat = call("reshape", x, shape=[-1]) if x.ndim > 1 else x
    return [element(flat, position) if each is None else each for position, each in enumerate(known)]
