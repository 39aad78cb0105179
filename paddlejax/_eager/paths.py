"""The ops that lead from a storage to a view of it: reading along them, writing back, and the strides they imply."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from paddlejax._eager.dispatch import call
from paddlejax._eager.modes import casting
from paddlejax._eager.tensor import Tensor
from paddlejax._engine.arrays import ArrayType
from paddlejax.ops import OPS

ViewOp = tuple[str, tuple[tuple[str, Any], ...], int | None]  # An op, its attributes, and which of a list it took.
Path = tuple[ViewOp, ...]
Ints = Sequence[int]

RETYPING = frozenset({"_reinterpret", "as_complex", "as_real", "real", "imag"})
BY_STRIDES = frozenset({"as_strided", "diagonal", "tensor_unfold"})  # No op undoes these.
_KEEP_ORDER = frozenset({"reshape", "flatten", "squeeze", "unsqueeze"})


def keeps_order(path: Path) -> bool:
    """Whether the view has all of the storage's elements, in their order."""
    return all(op in _KEEP_ORDER for op, _, _ in path)


def may_overlap(path: Path) -> bool:
    """Whether the view may hold one element of the storage twice."""
    return any(op in ("as_strided", "tensor_unfold") for op, _, _ in path)


def _take(x: Tensor, step: ViewOp) -> Tensor:
    op, attributes, item = step
    result = call(op, x, **dict(attributes))
    return result if item is None else result[item]


def follow(storage: Tensor, path: Path) -> Tensor:
    """The elements of the view."""
    with casting(None):
        return functools.reduce(_take, path, storage)


def write_back(storage: Tensor, path: Path, values: Tensor) -> Tensor:
    """A copy of the storage in which the view has these values."""
    with casting(None):
        sources = list(itertools.accumulate(path[:-1], _take, initial=storage))
        for source, step in zip(reversed(sources), reversed(path)):
            values = _undo(source, step, values)
        return values


def _undo(source: Tensor, step: ViewOp, values: Tensor) -> Tensor:
    op, attributes, item = step
    args = dict(attributes)
    match op:
        case "slice" | "strided_slice":
            steps = args.get("strides", (1,) * len(args["axes"]))
            return _set(source, values, args["axes"], args["starts"], args["ends"], steps, args.get("decrease_axis"))
        case "unstack" if item is not None:
            axes = (args["axis"] % source.ndim,)
            return _set(source, values, axes, (item,), (item + 1,), (1,), axes)
        case "transpose":
            return call("transpose", values, perm=np.argsort([axis % source.ndim for axis in args["perm"]]).tolist())
        case _ if op in _KEEP_ORDER:
            return call("reshape", values, shape=source._shape)
        case "_reinterpret":
            return call("_reinterpret", values, dtype=source._dtype)
        case "as_real" | "as_complex":
            return call("as_complex" if op == "as_real" else "as_real", values)
        case "real":
            return call("complex", values, call("imag", source))
        case "imag":
            return call("complex", call("real", source), values)
    place = layout(source._lazy.type, (step,))
    return call("_write_strided", source, values, strides=place.strides, offset=place.offset)


def _set(x: Tensor, values: Tensor, axes: Ints, starts: Ints, ends: Ints, steps: Ints, dropped: Ints | None) -> Tensor:
    position = {"axes": axes, "starts": starts, "ends": ends, "steps": steps, "decrease_axes": dropped or ()}
    return call("set_value_with_tensor", x, values, **position)


class Strides(NamedTuple):
    """Where a view's elements lie in its storage, counted in elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @property
    def is_contiguous(self) -> bool:
        return self.strides == row_major(self.shape)

    def can_become(self, shape: tuple[int, ...]) -> bool:
        """Whether strides can describe that shape too: none of its axes may span a gap between two of these."""
        axes = [axis for axis in zip(self.shape, self.strides) if axis[0] != 1]
        counts = itertools.accumulate([size for size, _ in axes], operator.mul)
        gaps = {n for n, (_, outer), (size, inner) in zip(counts, axes, axes[1:]) if outer != size * inner}
        return 0 in shape or gaps.issubset(itertools.accumulate(shape, operator.mul))


def row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The strides of a contiguous tensor."""
    return tuple(itertools.accumulate(shape[:0:-1], operator.mul, initial=1))[::-1] if shape else ()


# Their kernels copy, even on NumPy.
_RETYPED: dict[str, Callable[..., np.ndarray]] = {
    "_reinterpret": lambda x, dtype: x.view(dtype),
    "as_complex": lambda x: x.view(np.result_type(x, np.complex64))[..., 0],
    "as_real": lambda x: x[..., None].view(x.real.dtype),
    "real": np.real,
    "imag": np.imag,
}


def of_array(x: np.ndarray, path: Path) -> np.ndarray:
    """NumPy's own view along the path, or a copy where no strides describe it."""
    x = x[...]
    for name, attributes, item in path:
        op = OPS[name]
        args = {key: op.normalise(key, value) for key, value in attributes}
        if name in RETYPING:
            try:
                x = _RETYPED[name](x, **args)
            except ValueError:
                x = _RETYPED[name](x.copy(), **args)
        else:
            x = op.function(x, **args, xp=np)
            x = x if item is None else x[item]
    return x


@functools.lru_cache(maxsize=1024)
def layout(storage: ArrayType, path: Path) -> Strides:
    """NumPy works it out, over memory that is never touched."""
    x = of_array(memory := np.empty(*storage), path)
    if not x.size:
        return Strides(x.shape, row_major(x.shape), 0)
    if not np.may_share_memory(x, memory):  # Paddle refuses a view that no strides describe. Here it has zeros.
        return Strides(x.shape, (0,) * x.ndim, 0)
    offset = x.ctypes.data - memory.ctypes.data
    return Strides(x.shape, tuple([step // x.itemsize for step in x.strides]), offset // x.itemsize)
