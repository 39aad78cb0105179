"""`x[index]` and `x[index] = value`. Integers, slices and None apply first and give a view; index arrays come next."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from paddlejax._core.errors import InvalidArgument, OutOfRange
from paddlejax._eager import bounded
from paddlejax._eager.dispatch import call
from paddlejax._eager.symbols import Dim, element, is_open, sizes_differ
from paddlejax._eager.tensor import Tensor, from_array, from_number
from paddlejax._eager.views import assign_in_place, view
from paddlejax.tensor._arguments import integers
from paddlejax.tensor._exports import method
from paddlejax.tensor._operands import cast, new_tensor
from paddlejax.tensor._positions import coordinates, masked, picked, put

_FAR = 2**31 - 1  # An open end, as the narrowest format spells it.


def _item(item: Any) -> Any:
    """One part of an index as None, `...`, a slice, an int, a bool, or a Tensor with at least one axis."""
    if item is None or item is Ellipsis or type(item) in (int, slice, bool, Dim):
        return item
    if isinstance(item, (list, tuple, range, np.ndarray, np.generic)):
        item = new_tensor(item, None if is_open(item) or np.size(item) or isinstance(item, np.ndarray) else "int64")
    if isinstance(item, Tensor) and item._dtype.kind in "biu":
        return item if item._shape else element(item, 0) if is_open(item) and item._dtype.kind != "b" else item.item()
    if not isinstance(item, Tensor) and hasattr(item, "__index__"):
        return operator.index(item)
    got = f"{item._dtype} elements" if isinstance(item, Tensor) else type(item).__name__
    raise InvalidArgument(
        f"an index is made of integers, bools, slices, None, ... and arrays of integers or bools; got {got}"
    )


def _width(item: Any) -> int:
    """How many axes it uses up."""
    if isinstance(item, Tensor):
        return item.ndim if item._dtype.kind == "b" else 1
    return int(type(item) in (int, slice, Dim))


class _Index:
    """An index for a shape: the ranges to cut, the axes to drop and to add, and the arrays for the axes that result."""

    def __init__(self, shape: tuple[int, ...], index: Any) -> None:
        items = list(map(_item, index)) if isinstance(index, tuple) else [_item(index)]
        spare = len(shape) - sum(map(_width, items))
        if spare < 0 or sum([item is Ellipsis for item in items]) > 1:
            raise (OutOfRange if spare < 0 else InvalidArgument)(
                f"too many indices, or more than one ..., for a tensor of shape {list(shape)}"
            )
        self.ranges: list[tuple[int, Any, Any, Any]] = []  # Axis, start, end and step.
        self.dropped: list[int] = []
        self.added: list[int] = []
        self.arrays: dict[int, Tensor] = {}
        axis = place = 0  # In the tensor, and in the view.
        for item in items:
            if type(item) in (int, Dim) and Dim in (type(item), type(shape[axis])):
                self.ranges.append((axis, item, _FAR if item == -1 else item + 1, 1))
                self.dropped.append(axis)
                axis += 1
            elif type(item) is int:
                if not -shape[axis] <= item < shape[axis]:
                    raise OutOfRange(f"index {item} is out of range for axis {axis}, of size {shape[axis]}")
                self.ranges.append((axis, item % shape[axis], item % shape[axis] + 1, 1))
                self.dropped.append(axis)
                axis += 1
            elif item is None or type(item) is bool:
                self.added.append(place)
                if item is not None:
                    self.arrays[place] = from_array(np.array([item]))
                place += 1
            else:
                width = spare if item is Ellipsis else _width(item)
                if type(item) is slice:
                    self._cut(axis, shape[axis], item)
                elif item is not Ellipsis:
                    if item._dtype.kind == "b" and sizes_differ(item._shape, shape[axis : axis + width]):
                        raise OutOfRange(
                            f"a mask of shape {list(item._shape)} does not fit {list(shape)} at axis {axis}"
                        )
                    self.arrays[place] = item
                axis, place = axis + width, place + width

    def _cut(self, axis: int, size: int, part: slice) -> None:
        if part.start is None and part.stop is None and part.step is None:
            return
        if is_open(size, part.start, part.stop, part.step):
            (step,) = integers(1 if part.step is None else part.step)
            first, last = (-1, -_FAR) if type(step) is int and step < 0 else (0, _FAR)
            bounds = integers([first if part.start is None else part.start, last if part.stop is None else part.stop])
            self.ranges.append((axis, bounds[0], bounds[1], step))
            return
        try:
            taken = range(size)[part]
        except (TypeError, ValueError) as error:
            raise InvalidArgument(str(error)) from None
        if not taken:
            self.ranges.append((axis, 0, 0, 1))
        elif taken != range(size):
            self.ranges.append((axis, taken.start, taken.stop if taken.stop >= 0 else -size - 1, taken.step))

    def cut(self, x: Tensor, apply: Any) -> Tensor:
        if self.ranges:
            axes, starts, ends, steps = zip(*self.ranges)
            if set(steps) == {1}:
                return apply("slice", x, axes=axes, starts=starts, ends=ends, decrease_axis=self.dropped)
            x = apply("strided_slice", x, axes=axes, starts=starts, ends=ends, strides=steps)
            return apply("squeeze", x, axis=self.dropped) if self.dropped else x
        return x

    def widen(self, x: Tensor, apply: Any) -> Tensor:
        return apply("unsqueeze", x, axis=self.added) if self.added else x

    def positions(self) -> tuple[list[int], list[Tensor]]:
        """The axes that have arrays, and integers for each."""
        found: dict[int, Tensor] = {}
        for place, array in self.arrays.items():
            if array._dtype.kind == "b":
                found |= enumerate(coordinates(array), place)
            else:
                found[place] = array
        return list(found), list(found.values())


@method
def __getitem__(self: Tensor, item: Any) -> Tensor:
    if isinstance(item, Tensor) and item._lazy.type == (self._shape, bool) and item.ndim:
        return masked(self, item)
    parsed = _Index(self._shape, item)
    if not parsed.arrays:
        result = parsed.widen(parsed.cut(self, view), view)
        return view("unsqueeze", self, axis=()) if result is self else result
    part, ((place, first), *others) = parsed.widen(parsed.cut(self, call), call), parsed.arrays.items()
    return masked(part, first, place) if not others and first._dtype.kind == "b" else picked(part, *parsed.positions())


def value_like(value: Any, x: Tensor) -> Tensor:
    """A number, list, array or Tensor in `x`'s dtype."""
    if isinstance(value, (int, float, complex)):
        return from_number(value, x._dtype)
    return cast(value, x._dtype) if isinstance(value, Tensor) else new_tensor(value, x._dtype)


def _fitted(value: Tensor, shape: tuple[int, ...]) -> Tensor:
    """`value` ready to broadcast to `shape`: it may have more axes, if they have size 1."""
    extra = max(value.ndim - len(shape), 0)
    own = value._shape[extra:]
    pairs = zip(value._shape[::-1], (*shape[::-1], *[1] * extra))
    if any(size != 1 and sizes_differ([size], [to]) for size, to in pairs):
        raise InvalidArgument(f"a value of shape {list(value._shape)} cannot be assigned to shape {list(shape)}")
    return call("reshape", value, shape=own) if extra else value


def _through_arrays(part: Tensor, parsed: _Index, value: Tensor) -> Tensor:
    (place, first), *others = parsed.arrays.items()
    if not others and first._dtype.kind == "b" and value.size == 1:  # The mask need not be read.
        mask = call("reshape", first, shape=first._shape + (1,) * (part.ndim - place - first.ndim))
        return call("where", mask, _fitted(value, ()), part)
    if not others and first._dtype.kind == "b" and not place and bounded.applies(part, first, value):
        shape = bounded.rows_under(call, first)._shape[0], *part._shape[first.ndim :]
        return call("index_put", part, [first], _fitted(value, shape))
    return put(part, *parsed.positions(), value)


def updated(x: Tensor, index: Any, value: Any) -> Tensor:
    """A copy of `x` after `x[index] = value`."""
    parsed, value = _Index(x._shape, index), value_like(value, x)
    if is_open(x._shape, parsed.ranges):
        shape = parsed.cut(x, call)._shape
    else:
        sizes = {axis: len(range(x._shape[axis])[start:end:step]) for axis, start, end, step in parsed.ranges}
        shape = tuple([sizes.get(axis, size) for axis, size in enumerate(x._shape) if axis not in parsed.dropped])
    if parsed.arrays:
        value = _through_arrays(parsed.widen(parsed.cut(x, call), call), parsed, value)
    elif parsed.added:
        wide = list(shape)
        for place in parsed.added:
            wide.insert(place, 1)
        value = call("expand", _fitted(value, tuple(wide)), shape=wide)
    value = call("squeeze", value, axis=parsed.added) if parsed.added else _fitted(value, shape)
    if parsed.arrays and not parsed.ranges:
        return value
    axes, starts, ends, steps = zip(*parsed.ranges) if parsed.ranges else ((), (), (), ())
    position = {"starts": starts, "ends": ends, "steps": steps, "axes": axes, "decrease_axes": parsed.dropped}
    return call("set_value_with_tensor", x, value, **position)


@method
def __setitem__(self: Tensor, item: Any, value: Any) -> None:
    assign_in_place(self, updated(self, item, value))
