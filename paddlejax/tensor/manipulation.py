"""Functions that change a tensor's shape or the order of its axes, join tensors, or split one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from paddlejax._core import flags
from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._eager.dispatch import call
from paddlejax._eager.modes import modes
from paddlejax._eager.symbols import ArraySymbol, is_open
from paddlejax._eager.tensor import Tensor
from paddlejax._eager.views import assign_in_place, reshaped, view
from paddlejax.tensor._arguments import axis_of, integers, spread
from paddlejax.tensor._exports import in_place, method
from paddlejax.tensor._operands import as_tensor

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_shape", "broadcast_tensors", "broadcast_to", "cat", "chunk",
    "column_stack", "concat", "concatenate", "dsplit", "dstack", "expand", "expand_as", "flatten", "flatten_", "flip",
    "hsplit", "hstack", "moveaxis", "permute", "ravel", "reshape", "reshape_", "reverse", "roll", "rot90", "row_stack",
    "split", "squeeze", "squeeze_", "stack", "swapaxes", "swapdims", "t", "t_", "tensor_split", "tile", "transpose",
    "transpose_", "unbind", "unflatten", "unsqueeze", "unsqueeze_", "unstack", "vsplit", "vstack",
]  # fmt: skip

# Shapes


@spread(1)
def reshape(x: Tensor, shape: Any, name: str | None = None) -> Tensor:
    """`x` in another shape, where -1 takes what is left and 0 copies that axis. A view, if strides allow.

    >>> paddle.reshape(paddle.ones([2, 3, 4]), [0, -1]).shape
    paddle.Size([2, 12])
    """
    if isinstance(shape, (list, tuple)):
        is_plain = modes.builder is None or (modes.builder.is_tracing and all(type(size) is int for size in shape))
        if is_plain and tuple(shape) == x._lazy.type[0]:  # Paddle gives the tensor itself, except in static mode.
            return x
    return reshaped("reshape", x, shape=shape)


def flatten(x: Tensor, start_axis: int = 0, stop_axis: int = -1, name: str | None = None) -> Tensor:
    """`x` with the axes from `start_axis` to `stop_axis`, both included, merged into one.

    >>> paddle.flatten(paddle.ones([2, 3, 4]), start_axis=1).shape
    paddle.Size([2, 12])
    """
    return reshaped("flatten", x, start_axis=start_axis, stop_axis=stop_axis)


def ravel(input: Tensor) -> Tensor:
    """`input` as a vector."""
    return flatten(input)


def unflatten(x: Tensor, axis: int, shape: Any, name: str | None = None) -> Tensor:
    """`x` with one axis divided into several."""
    axis = axis_of(x, axis)
    return reshape(x, [*x._shape[:axis], *integers(shape), *x._shape[axis + 1 :]])


def squeeze(x: Tensor, axis: Any = None, name: str | None = None) -> Tensor:
    """A view without the given axes, or without any, of size 1. An axis of another size stays.

    >>> x = paddle.ones([1, 3, 1])
    >>> paddle.squeeze(x).shape, paddle.squeeze(x, axis=0).shape
    (paddle.Size([3]), paddle.Size([3, 1]))
    """
    return view("squeeze", x, axis=() if axis is None else axis)


def unsqueeze(x: Tensor, axis: Any, name: str | None = None) -> Tensor:
    """A view with new axes of size 1, inserted one after another.

    >>> paddle.unsqueeze(paddle.ones([2, 3]), [0, -1]).shape
    paddle.Size([1, 2, 3, 1])
    """
    return view("unsqueeze", x, axis=axis)


def _at_least(inputs: Sequence[Any], new_axes: list[list[int]]) -> Any:
    def widened(x: Tensor) -> Tensor:
        if x.ndim >= len(new_axes):
            return x
        return unsqueeze(x, new_axes[x.ndim]) if x.ndim else reshape(x, [1] * len(new_axes))

    if len(inputs) == 1 and isinstance(inputs[0], (list, tuple)) and any(isinstance(x, Tensor) for x in inputs[0]):
        inputs = inputs[0]
    results = [widened(as_tensor(each)) for each in inputs]
    return results[0] if len(results) == 1 else results


def atleast_1d(*inputs: Any, name: str | None = None) -> Any:
    """Each input, with a number made a vector."""
    return _at_least(inputs, [[0]])


def atleast_2d(*inputs: Any, name: str | None = None) -> Any:
    """Each input, with a number or a vector made a row."""
    return _at_least(inputs, [[0, 1], [0]])


def atleast_3d(*inputs: Any, name: str | None = None) -> Any:
    """Each input with 3 axes or more: [n] becomes [1, n, 1], and [m, n] becomes [m, n, 1]."""
    return _at_least(inputs, [[0, 1, 2], [0, 2], [2]])


# The order of axes and elements


def transpose(x: Tensor, perm: Any = None, name: Any = None, *, dim0: Any = None, dim1: Any = None) -> Tensor:
    """A view with the axes in the order `perm`. Given two integers instead, it swaps those axes.

    >>> paddle.transpose(paddle.ones([2, 3, 4]), [2, 0, 1]).shape
    paddle.Size([4, 2, 3])
    """
    if isinstance(perm, Integral) or dim0 is not None:
        return _swapped(x, perm if dim0 is None else dim0, name if dim1 is None else dim1)
    if perm is None:
        raise InvalidType("transpose needs perm, or two axes to swap")
    return view("transpose", x, perm=perm)


@spread(1)
def permute(input: Tensor, dims: Any) -> Tensor:
    """A view with the axes in the order `dims`."""
    return view("transpose", input, perm=dims)


def _swapped(x: Tensor, axis0: int, axis1: int) -> Tensor:
    """A view with two axes exchanged."""
    swap = {axis_of(x, axis0): axis_of(x, axis1), axis_of(x, axis1): axis_of(x, axis0)}
    return view("transpose", x, perm=[swap.get(axis, axis) for axis in range(x.ndim)])


def moveaxis(x: Tensor, source: Any, destination: Any, name: str | None = None) -> Tensor:
    """A view with the `source` axes at `destination`, and the others in their order."""
    sources, places = integers(source), integers(destination)
    if len(sources) != len(places) or not all(-x.ndim <= axis < x.ndim for axis in sources + places):
        raise AssertionError(f"cannot move axes {sources} to {places} in a tensor of rank {x.ndim}")
    moved = {place % x.ndim: axis % x.ndim for axis, place in zip(sources, places)}
    if len(set(moved.values())) != len(sources):
        raise InvalidArgument(f"source {sources} and destination {places} cannot repeat an axis")
    rest = (axis for axis in range(x.ndim) if axis not in moved.values())
    return view("transpose", x, perm=[moved[place] if place in moved else next(rest) for place in range(x.ndim)])


def t(input: Tensor, name: str | None = None) -> Tensor:
    """The transpose of a matrix. A vector or a number stays as it is."""
    if input.ndim > 2:
        raise InvalidArgument(f"t takes at most 2 axes, got shape {list(input._shape)}; use transpose")
    return input.T


@method  # type: ignore[misc, prop-decorator]
@property
def T(self: Tensor) -> Tensor:
    """A view with all axes reversed."""
    return self if self.ndim < 2 else view("transpose", self, perm=range(self.ndim)[::-1])


@method  # type: ignore[misc, prop-decorator]
@property
def mT(self: Tensor) -> Tensor:
    """A view with the last two axes exchanged."""
    return _swapped(self, -2, -1)


def flip(x: Tensor, axis: Any, name: str | None = None) -> Tensor:
    """A copy, reversed along the given axes.

    >>> paddle.flip(paddle.to_tensor([[1, 2], [3, 4]]), axis=1).tolist()
    [[2, 1], [4, 3]]
    """
    return call("flip", x, axis=axis)


def roll(x: Tensor, shifts: Any, axis: Any = None, name: str | None = None) -> Tensor:
    """`x` shifted in a circle along each `axis`, or as if it were flat. A positive shift moves towards the end.

    >>> paddle.roll(paddle.to_tensor([1, 2, 3]), 1).tolist()
    [3, 1, 2]
    """
    return call("roll", x, shifts=shifts, axis=() if axis is None else axis)


def rot90(x: Tensor, k: int = 1, axes: Sequence[int] = (0, 1), name: str | None = None) -> Tensor:
    """`x` turned `k` quarters, from the first of `axes` towards the second."""
    if len(axes) != 2 or x.ndim < 2 or axis_of(x, axes[0]) == axis_of(x, axes[1]):
        raise InvalidArgument(f"rot90 needs two different axes, got {list(axes)} for shape {list(x._shape)}")
    if k % 4 == 0:
        return x
    flipped = flip(x, (axes[1], axes, axes[0])[k % 4 - 1])
    return _swapped(flipped, *axes) if k % 2 else flipped


# Repeating


@spread(1)
def expand(x: Tensor, shape: Any, name: str | None = None) -> Tensor:
    """A copy broadcast to `shape`, where -1 keeps that axis.

    >>> paddle.expand(paddle.ones([3, 1]), [2, -1, 4]).shape
    paddle.Size([2, 3, 4])
    """
    return call("expand", x, shape=shape)


def expand_as(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """A copy broadcast to `y`'s shape.

    >>> paddle.expand_as(paddle.to_tensor([1, 2]), paddle.ones([2, 2])).tolist()
    [[1, 2], [1, 2]]
    """
    if is_open(y._shape):
        return call("expand", x, shape=y._shape)
    result: Tensor = call("expand_as", x, target_shape=y._shape)
    if not x.stop_gradient and x._dtype.kind in "biu":
        result.stop_gradient = False
    return result


def broadcast_shape(x_shape: Sequence[int], y_shape: Sequence[int]) -> list[int]:
    """The shape that two shapes broadcast to."""
    return list(np.broadcast_shapes(tuple(x_shape), tuple(y_shape)))


def broadcast_tensors(input: Sequence[Tensor], name: str | None = None) -> list[Tensor]:
    """The tensors, broadcast to one shape."""
    if is_open([each._shape for each in input]):
        return call("broadcast_tensors", input)
    shape = np.broadcast_shapes(*[each._shape for each in input])
    return [call("expand", each, shape=shape) for each in input]


@spread(1)
def tile(x: Tensor, repeat_times: Any, name: str | None = None) -> Tensor:
    """`x` repeated whole along each axis; the counts line up with the last axes.

    >>> paddle.tile(paddle.to_tensor([1, 2]), [2, 2]).tolist()
    [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
    return call("tile", x, repeat_times=repeat_times)


@method
@spread(1)
def repeat(self: Tensor, repeats: Any) -> Tensor:
    """PyTorch's name for `tile`."""
    return tile(self, repeats)


# Joining


tensor_array_to_tensor: Any = None  # `static` supplies it.


def _is_tensor_array(x: Any) -> bool:
    return isinstance(x, Tensor) and type(x._lazy) is ArraySymbol


def _several(x: Any) -> Sequence[Tensor]:
    if not (parts := list(x) if isinstance(x, Tensor) else x):
        raise InvalidArgument("there must be at least one tensor to join")
    return parts


def concat(x: Sequence[Tensor], axis: Any = 0, name: str | None = None) -> Tensor:
    """Tensors joined along an axis that they have. Their other sizes must agree.

    >>> paddle.concat([paddle.ones([2, 3]), paddle.ones([2, 1])], axis=1).shape
    paddle.Size([2, 4])
    """
    if _is_tensor_array(x):
        return tensor_array_to_tensor(x, int(axis))[0]
    parts = _several(x)
    if parts and isinstance(parts[0], Tensor) and not parts[0].ndim and flags.value("set_to_1d"):
        parts = [each if each.ndim else reshape(each, [1]) for each in parts]
    return call("concat", parts, axis=axis)


def stack(x: Sequence[Tensor], axis: int = 0, name: str | None = None) -> Tensor:
    """Tensors of one shape joined along a new axis, which is at `axis` in the result.

    >>> paddle.stack([paddle.ones([3, 4]), paddle.ones([3, 4])], axis=1).shape
    paddle.Size([3, 2, 4])
    """
    if _is_tensor_array(x):
        return tensor_array_to_tensor(x, axis, use_stack=True)[0]
    return call("stack", _several(x), axis=axis)


def hstack(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """Tensors joined along the second axis, or vectors end to end."""
    parts = [atleast_1d(each) for each in _several(x)]
    return concat(parts, 0 if parts[0].ndim == 1 else 1)


def vstack(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """Tensors joined along the first axis, with vectors as rows."""
    return concat([atleast_2d(each) for each in x])


def dstack(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """Tensors joined along the third axis."""
    return concat([atleast_3d(each) for each in x], 2)


def column_stack(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """Tensors joined along the second axis, with vectors as columns."""
    return concat([reshape(each, [each.size, 1]) if each.ndim < 2 else each for each in x], 1)


# Splitting


def split(x: Tensor, num_or_sections: Any, axis: Any = 0, name: str | None = None) -> list[Tensor]:
    """Copies of that many equal parts, or of parts with the listed sizes, one of which may be -1.

    A number is how many parts there are, not their size, and must divide the axis.

    >>> [part.tolist() for part in paddle.split(paddle.arange(5), [2, -1])]
    [[0, 1], [2, 3, 4]]
    """
    if isinstance(num_or_sections, (int, np.integer)):
        if num_or_sections < 1:
            raise InvalidArgument(f"split needs 1 part or more, got {num_or_sections}")
        return call("split_with_num", x, num=num_or_sections, axis=axis)
    return call("split", x, sections=num_or_sections, axis=axis)


def chunk(x: Tensor, chunks: int, axis: Any = 0, name: str | None = None) -> list[Tensor]:
    """Copies of `chunks` equal parts, which must divide the axis. `tensor_split` allows unequal ones.

    >>> [part.tolist() for part in paddle.chunk(paddle.arange(4), 2)]
    [[0, 1], [2, 3]]
    """
    return split(x, chunks, axis)


def tensor_split(x: Tensor, num_or_indices: Any, axis: int = 0, name: str | None = None) -> list[Tensor]:
    """Copies of that many parts, as equal as can be, or views of the parts between the listed positions."""
    if not x.ndim or (isinstance(num_or_indices, int) and num_or_indices < 1):
        raise InvalidArgument(f"cannot split shape {list(x._shape)} into {num_or_indices}")
    size = x._shape[axis := axis_of(x, axis)]
    cut = call if isinstance(num_or_indices, int) else view
    if isinstance(num_or_indices, int):
        each, longer = divmod(size, num_or_indices)
        num_or_indices = [part * each + min(part, longer) for part in range(1, num_or_indices)]
    bounds = itertools.pairwise([0, *integers(num_or_indices), size])
    return [cut("slice", x, axes=[axis], starts=[start], ends=[end]) for start, end in bounds]


def hsplit(x: Tensor, num_or_indices: Any, name: str | None = None) -> list[Tensor]:
    """`tensor_split` along the second axis, or along a vector."""
    return tensor_split(x, num_or_indices, 1 if x.ndim > 1 else 0)


def vsplit(x: Tensor, num_or_indices: Any, name: str | None = None) -> list[Tensor]:
    """`tensor_split` along the first of 2 axes or more."""
    if x.ndim < 2:
        raise InvalidArgument(f"vsplit needs 2 axes or more, got shape {list(x._shape)}")
    return tensor_split(x, num_or_indices)


def dsplit(x: Tensor, num_or_indices: Any, name: str | None = None) -> list[Tensor]:
    """`tensor_split` along the third axis."""
    return tensor_split(x, num_or_indices, 2)


def unbind(input: Tensor, axis: int = 0) -> list[Tensor]:
    """A view of each position along an axis, without that axis."""
    return view("unstack", input, axis=axis) if input._shape[axis_of(input, axis)] else []


def unstack(x: Tensor, axis: int = 0, num: int | None = None) -> list[Tensor]:
    """Like `unbind`, but with copies. `num`, if given, must be the size of the axis."""
    return call("unstack", x, axis=axis, num=num or 0) if x._shape[axis_of(x, axis)] else []


def _viewing_in_place(function: Any) -> Any:
    """The twin that turns its argument into the view. The storage does not change, so other views keep their values."""

    @functools.wraps(in_place(function))
    def twin(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        result = function(x, *args, **kwargs)
        return x if result is x else assign_in_place(x, result, rebinds=True)

    return twin


cat = concatenate = concat
broadcast_to, reverse, row_stack, swapaxes, swapdims = expand, flip, vstack, transpose, transpose
reshape_, flatten_, squeeze_, unsqueeze_, transpose_, t_ = map(
    _viewing_in_place, (reshape, flatten, squeeze, unsqueeze, transpose, t)
)
