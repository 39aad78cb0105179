"""Python lists whose length only the graph knows.

Such a list stays the same object, so that every reference to it stays good, and holds an `Items` in place of any
number of tensors. `append`, `extend` and `+` then work as they are.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from paddlejax._builder import arrays
from paddlejax._builder.block import active_block, is_array
from paddlejax._builder.control import while_loop
from paddlejax._core.errors import Unimplemented, Unreadable
from paddlejax._core.graph import TensorType
from paddlejax._eager.graph_mode import is_symbolic
from paddlejax._eager.symbols import ArraySymbol
from paddlejax._eager.tensor import Tensor
from paddlejax.jit._slots import Slot, as_tensor, common_slot, fitted

_NEED_NO_POSITIONS = ("append", "extend", "copy", "clear")


class Items:
    """The tensors of a tensor array, which is never changed."""

    def __init__(self, array: Tensor) -> None:
        self.array = array

    def _refuse(self, *args: Any) -> Any:
        raise Unreadable("this list's length depends on a tensor: index it, or use `for`, `len`, `concat` or `stack`")

    def __getattr__(self, name: str) -> Any:
        return object.__getattribute__(self, name) if name.startswith("__") else self._refuse()

    __add__ = __radd__ = __mul__ = __rmul__ = __getitem__ = __bool__ = _refuse


def has_items(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and any(type(each) is Items for each in value)


def slot_for(items: Sequence[Any]) -> Slot:
    return common_slot([each.array if type(each) is Items else each for each in items])._replace(is_list=True)


def packed(items: Sequence[Any], slot: Slot | None = None) -> Tensor:
    """A tensor array of `items`."""
    slot = slot or slot_for(items)
    if items and type(items[0]) is Items and items[0].array._dtype == slot.dtype:
        array, items = items[0].array, items[1:]
    else:
        kind = TensorType(slot.dtype, slot.shape)
        (array,) = arrays._append("create_array", {"dtype": slot.dtype}, kind, kind=ArraySymbol)
    for item in items:
        if type(item) is Items:
            array = _extended(array, item.array, 0, length(item.array), 1)
        else:
            array = _written(array, length(array), fitted(item, slot))
    return array


def as_operand(value: Any) -> Any:
    """What Paddle's functions take for `value`."""
    return packed(value) if has_items(value) else value


def stacked(value: Any) -> Any:
    return arrays.tensor_array_to_tensor(array, 0, True)[0] if is_array(array := as_operand(value)) else value


def length(array: Tensor) -> Tensor:
    return arrays.array_length(array).reshape([])


def _written(array: Tensor, position: Any, x: Tensor) -> Tensor:
    twin = active_block().tensor(active_block().read(array), not array.stop_gradient)
    return arrays.array_write(x, position, twin)


def _extended(array: Tensor, source: Tensor, start: Any, stop: Any, step: int) -> Tensor:
    def copy_one(i: Tensor, array: Tensor) -> tuple[Tensor, Tensor]:
        return i + step, _written(array, length(array), arrays.array_read(source, i).astype(array.dtype))

    return while_loop(lambda i, _: i < stop if step > 0 else i > stop, copy_one, [as_tensor(start), array])[1]


def _position(array: Tensor, index: Any) -> Any:
    if not is_symbolic(index):
        return index if index >= 0 else length(array) + index
    index = index.reshape([]).astype("int64")
    return index + length(array) * (index < 0).astype("int64")


def _slice(array: Tensor, part: slice) -> list[Any]:
    step = 1 if part.step is None else int(part.step)
    low, high = (as_tensor(0), length(array)) if step > 0 else (as_tensor(-1), length(array) - 1)
    start, stop = (
        default if limit is None else as_tensor(_position(array, limit)).maximum(low).minimum(high)
        for limit, default in zip((part.start, part.stop), (low, high) if step > 0 else (high, low))
    )
    return [Items(_extended(packed([], slot_for([Items(array)])), array, start, stop, step))]


class _Subscripts:
    """`items[...]`, for an index or a length that may be a tensor."""

    def __init__(self, items: Any) -> None:
        self._items = items

    def _is_plain(self, index: Any) -> bool:
        if is_symbolic(index) and index._value().data is None:
            return False
        if type(index) is int:
            return not has_items(self._items[: index + 1] if index >= 0 else self._items[index:])
        return not has_items(self._items)

    def __getitem__(self, index: Any) -> Any:
        if self._is_plain(index):
            return self._items[index]
        array = packed(self._items)
        return _slice(array, index) if isinstance(index, slice) else arrays.array_read(array, _position(array, index))

    def __setitem__(self, index: Any, value: Any) -> None:
        if self._is_plain(index):
            self._items[index] = value
        elif isinstance(index, slice):
            raise Unimplemented("assigning to a slice of a list whose length depends on a tensor")
        else:
            array = packed(self._items, slot := slot_for([*self._items, value]))
            self._items[:] = [Items(_written(array, _position(array, index), fitted(value, slot)))]

    def __delitem__(self, index: Any) -> None:
        if self._is_plain(index):
            del self._items[index]
        elif isinstance(index, slice):
            raise Unimplemented("deleting a slice of a list whose length depends on a tensor")
        else:
            position = _position(array := packed(self._items), index)
            self._items[:] = _slice(array, slice(position)) + _slice(array, slice(position + 1, None))

    def pop(self, index: Any = -1) -> Any:
        item = self[index]
        del self[index]
        return item

    def insert(self, index: Any, value: Any) -> None:
        self._items[:] = [*self[:index], value, *self[index:]] if index != 0 else [value, *self._items]

    def reverse(self) -> None:
        self._items[:] = self[::-1]


class _ArrayAsList:
    def __init__(self, array: Tensor) -> None:
        self._array = array

    def __getitem__(self, index: Any) -> Any:
        return _Subscripts([Items(self._array)])[index]

    def __setitem__(self, index: Any, value: Tensor) -> None:
        arrays.array_write(value, _position(self._array, index), self._array)

    def append(self, value: Tensor) -> None:
        self[length(self._array)] = value


def appended(value: Any) -> Any:
    return _ArrayAsList(value) if is_array(value) else value


def array_write(x: Tensor, i: Any, array: Any = None) -> Any:
    """`paddle.tensor.array_write`, to which dygraph code gives a list."""
    if not isinstance(array, list):
        return arrays.array_write(x, i, array)
    array[:] = [Items(_written(packed(array, slot_for([*array, x])), i, x))]
    return array


def subscripted(value: Any) -> Any:
    if is_array(value):
        return _ArrayAsList(value)
    return _Subscripts(value) if type(value) in (list, tuple) else value


def method(bound: Any) -> Callable[..., Any]:
    """What to call for a method of a list."""
    if bound.__name__ in _NEED_NO_POSITIONS or not has_items(bound.__self__):
        return bound
    if not hasattr(_Subscripts, bound.__name__):
        raise Unimplemented(f"list.{bound.__name__}, for a list whose length depends on a tensor")
    return getattr(_Subscripts(bound.__self__), bound.__name__)
