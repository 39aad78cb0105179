"""Tensor arrays: lists of tensors that a loop can fill. In dynamic mode they are Python lists."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from paddlejax._builder.block import active_block, is_array
from paddlejax._builder.merging import common_type
from paddlejax._core.errors import InvalidArgument, InvalidType, OutOfRange
from paddlejax._core.graph import TensorType
from paddlejax._eager.dispatch import call
from paddlejax._eager.dtypes import numpy_dtype
from paddlejax._eager.modes import modes
from paddlejax._eager.symbols import ArraySymbol, Symbol
from paddlejax._eager.tensor import Tensor
from paddlejax.ops.axes import resolve_axis
from paddlejax.tensor._operands import as_tensor, cast, new_tensor

__all__ = ["array_length", "array_read", "array_write", "create_array", "tensor_array_to_tensor"]

_INT64 = np.dtype("int64")


def _append(op: str, args: dict[str, Any], *types: TensorType | None, kind: type[Symbol] = Symbol) -> list[Tensor]:
    block = active_block()
    read = {name: block.operand(each) for name, each in args.items() if isinstance(each, Tensor)}
    results = [block.fresh(op, each, kind) for each in types]
    block.append(op, args | {name: each.value for name, each in read.items()}, [each.value for each in results])
    return [block.tensor(each, any(operand.carries_gradient for operand in read.values())) for each in results]


def _position(i: Any) -> Tensor:
    i = as_tensor(i)
    if i._dtype.kind != "i" or i._shape not in ((), (1,)):
        raise InvalidType(f"an index into a tensor array is one integer, got {i._dtype}{list(i._shape)}")
    return call("reshape", cast(i, _INT64), shape=[1])


def _element_type(array: Tensor) -> TensorType:
    if (kind := active_block().read(array).value.type) is None:
        raise InvalidArgument("nothing has been written to this tensor array")
    return kind


def _in_graph(array: Any) -> bool:
    if not is_array(array) and not isinstance(array, list):
        raise InvalidType(f"expected a tensor array or a list, got {type(array).__name__}")
    return is_array(array)


def create_array(dtype: Any, initialized_list: Sequence[Tensor] | None = None) -> Any:
    """A new tensor array, which starts with `initialized_list`."""
    items = [] if initialized_list is None else initialized_list
    if not isinstance(items, (list, tuple)) or not all(isinstance(each, Tensor) for each in items):
        raise InvalidType("initialized_list must be a list or tuple of Tensors")
    if modes.builder is None:
        return list(items)
    (array,) = _append("create_array", {"dtype": numpy_dtype(dtype)}, None, kind=ArraySymbol)
    for position, item in enumerate(items):
        array_write(item, position, array)
    return array


def array_write(x: Tensor, i: Any, array: Any = None) -> Any:
    """Put `x` at position `i` of `array`, or of a new one, and return the array."""
    array = create_array(x._dtype) if array is None else array
    if _in_graph(array):
        kind = common_type(array._value().value.type, x._value().value.type, "the elements of a tensor array")
        (result,) = _append("array_write", {"array": array, "x": x, "i": _position(i)}, kind, kind=ArraySymbol)
        array._store(result._lazy)
        array.stop_gradient = array.stop_gradient and result.stop_gradient
    elif not 0 <= (position := operator.index(i)) <= len(array):
        raise OutOfRange(f"index {position} leaves a gap in a tensor array of length {len(array)}")
    else:
        array[position : position + 1] = [x]
    return array


def array_read(array: Any, i: Any) -> Tensor:
    """The tensor at position `i`."""
    if not _in_graph(array):
        return array[operator.index(i)]
    return _append("array_read", {"array": array, "i": _position(i)}, _element_type(array))[0]


def array_length(array: Any) -> Any:
    """The number of tensors: an int, or in a graph an int64 tensor of shape [1]."""
    return _append("array_length", {"x": array}, TensorType(_INT64, (1,)))[0] if _in_graph(array) else len(array)


def tensor_array_to_tensor(
    input: Any, axis: int = 1, use_stack: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The tensors concatenated or stacked, and the size of each along `axis`."""
    if not _in_graph(input):
        lengths = [each._shape[axis] if axis < each.ndim else 1 for each in input]
        return call("stack" if use_stack else "concat", input, axis=axis), new_tensor(lengths, "int32")
    kind = _element_type(input)
    at = resolve_axis(axis, len(kind.shape) + use_stack)
    joined = TensorType(kind.dtype, (*kind.shape[:at], -1, *kind.shape[at + (not use_stack) :]))
    args = {"x": input, "axis": at, "use_stack": bool(use_stack)}
    result, sizes = _append("array_to_tensor", args, joined, TensorType(np.dtype("int32"), (-1,)))
    return result, sizes
