"""Tensors that share storage. Values are immutable, so a view is its base plus the ops that led to it."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from paddlejax.core.errors import InvalidArgument
from paddlejax.eager.dispatch import _plain, call
from paddlejax.eager.graph_mode import in_static_mode
from paddlejax.eager.modes import modes
from paddlejax.eager.recording import Cell
from paddlejax.eager.tensor import Tensor, wrap
from paddlejax.eager.traced import unbroken
from paddlejax.ops import OPS

Path = tuple[tuple[str, dict[str, Any], int | None], ...]  # Each op, its attributes, and which of a list it took.
_KEEP_ORDER = frozenset({"reshape", "flatten", "squeeze", "unsqueeze"})


class Layout(NamedTuple):
    """Where a view's elements lie in its storage, in elements."""

    offset: int
    strides: tuple[int, ...]
    contiguous: bool


class _Storage:
    __slots__ = ("cell",)

    def __init__(self, cell: Cell) -> None:
        self.cell = cell


class View:
    """One tensor's share of a storage. The tensor that came first has an empty path."""

    __slots__ = ("path", "seen", "storage")

    def __init__(self, storage: _Storage, path: Path) -> None:
        self.storage, self.path, self.seen = storage, path, storage.cell

    def refresh(self, tensor: Tensor) -> Cell:
        if self.seen is not self.storage.cell:
            self.seen = self.storage.cell
            x = unbroken(self.seen)
            for op, attributes, item in self.path:
                x = call(op, x, **attributes) if item is None else call(op, x, **attributes)[item]
            tensor._cell = x._cell
        return tensor._cell

    def write(self, tensor: Tensor, cell: Cell) -> None:
        if cell.type != tensor._cell.type:  # As `cast_` and `reshape_` do: it stops sharing.
            tensor._view, tensor._cell = None, cell
            return
        base, new = unbroken(self.storage.cell), unbroken(cell)
        if all(op in _KEEP_ORDER for op, _, _ in self.path):
            base = call("reshape", new, shape=base._shape) if self.path else new
        else:
            offset, strides, _ = self.layout()
            base = call("_write_strided", base, new, strides=strides, offset=offset)
        self.seen = self.storage.cell = base._cell
        tensor._cell = cell

    def layout(self) -> Layout:
        return _layout(self.seen.type[0], tuple((op, _plain(list(args.items())), item) for op, args, item in self.path))


@functools.lru_cache(maxsize=1024)
def _layout(shape: tuple[int, ...], path: Any) -> Layout:
    """NumPy's own views work it out, over memory that is never touched."""
    x = storage = np.empty(shape, np.uint8)
    for name, attributes, item in path:
        op = OPS[name]
        args = {key: op.normalise(key, value) for key, value in attributes}
        x = op.function(x, **args, xp=np)
        x = x if item is None else x[item]
    return Layout(x.ctypes.data - storage.ctypes.data if x.size else 0, x.strides, x.flags.c_contiguous)


def layout_of(x: Tensor) -> Layout:
    return x._view.layout() if x._view else _layout(x._shape, ())


def _shared(x: Tensor) -> View:
    if x._view is None:
        x._view = View(_Storage(x._cell), ())
    return x._view


def view(op: str, x: Tensor, /, **attributes: Any) -> Any:
    """Like `call`, for an op whose result shares `x`'s storage. On NumPy, its kernel must return a view."""
    if modes.builder is not None:
        return modes.builder.alias(x, call(op, x, **attributes))
    source = _shared(x)
    result = call(op, x, **attributes)
    reordered = op in ("reshape", "flatten", "as_strided") and any(step[0] not in _KEEP_ORDER for step in source.path)
    if reordered and not source.layout().contiguous:
        return result
    attributes = {name: _plain(value) for name, value in attributes.items()}  # The caller's lists may change.
    for item, each in enumerate(result) if type(result) is list else [(None, result)]:
        each._view = View(source.storage, (*source.path, (op, attributes, item)))
    return result


def detach(x: Tensor) -> Tensor:
    """A tensor that shares `x`'s storage and stops gradients."""
    if modes.builder is not None:
        return modes.builder.alias(x, wrap(x._value()))
    result, source = wrap(x._value()), _shared(x)
    result._view = View(source.storage, source.path)
    return result


def assign_in_place(x: Tensor, result: Tensor) -> Tensor:
    """End an in-place op: `x` takes the value of `result`, and its place on the tape."""
    if modes.grad_enabled and not x.stop_gradient and x._origin is None and not in_static_mode():
        raise InvalidArgument("a leaf Tensor that needs a gradient cannot be changed in place; use paddle.no_grad()")
    x._store(result._value())
    x.inplace_version += 1
    if modes.builder is not None and x.persistable:
        return x
    if result._origin is not None:
        x.stop_gradient, x._origin = False, result._origin
    elif modes.grad_enabled:
        x.stop_gradient, x._origin = True, None
    return x
