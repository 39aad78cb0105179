"""Functions that make tensors."""

from __future__ import annotations

import math
from typing import Any

import jax
import numpy as np

from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._eager.dispatch import call
from paddlejax._eager.dtypes import float_dtype, numpy_dtype
from paddlejax._eager.graph_mode import is_symbolic
from paddlejax._eager.symbols import is_open
from paddlejax._eager.tensor import Tensor, from_array, wrap
from paddlejax.device._moving import created, move
from paddlejax.tensor._arguments import creates, integers, number, spread
from paddlejax.tensor._exports import method, write_out
from paddlejax.tensor._operands import cast, copied, new_tensor, number_dtype

__all__ = [
    "arange", "as_tensor", "asarray", "assign", "clone", "create_tensor", "empty", "empty_like", "eye",
    "from_numpy", "full", "full_like", "linspace", "logspace", "meshgrid", "ones", "ones_like", "to_tensor",
    "tril_indices", "triu_indices", "zeros", "zeros_like",
]  # fmt: skip


def to_tensor(data: Any, dtype: Any = None, place: Any = None, stop_gradient: bool = True) -> Tensor:
    """A tensor with a copy of `data`. Python ints give int64, Python floats the default dtype, and arrays their own.

    `data` is a number, nested lists, an array or a Tensor. With `stop_gradient=False`, `backward` fills in its `grad`.

    >>> x = paddle.to_tensor([[1, 2, 3]])
    >>> x.shape, x.dtype
    (paddle.Size([1, 3]), paddle.int64)
    """
    if isinstance(data, jax.core.Tracer):  # It would silently stop JAX's gradients.
        raise InvalidType("JAX is tracing this array; use paddle.interop.from_jax")
    tensor = new_tensor(data, dtype)
    tensor.stop_gradient = stop_gradient
    return created(tensor) if place is None else move(tensor, place)


def as_tensor(
    data: Any, dtype: Any = None, device: Any = None, requires_grad: bool = False, pin_memory: bool = False
) -> Tensor:
    """`to_tensor`, with PyTorch's parameters. `pin_memory` is a tuning hint, and does nothing."""
    return to_tensor(data, dtype, device, not requires_grad)


@creates
def asarray(obj: Any, *, dtype: Any = None, copy: bool | None = None) -> Tensor:
    """A copy, as in Paddle. With `copy=False` it is `obj` itself, which must be a Tensor of that dtype."""
    if copy is not False:
        return new_tensor(obj, dtype)
    if not isinstance(obj, Tensor) or (dtype is not None and numpy_dtype(dtype) != obj._dtype):
        raise InvalidArgument(f"copy is False, but this {type(obj).__name__} cannot be used without a copy")
    return obj


def create_tensor(dtype: Any, name: str | None = None, persistable: bool = False) -> Tensor:
    """An empty tensor, for `assign` to write into."""
    tensor = new_tensor([], dtype)
    tensor._name, tensor.persistable = name, persistable
    return tensor


def from_numpy(ndarray: np.ndarray) -> Tensor:
    """A tensor with a copy of the array."""
    if not isinstance(ndarray, np.ndarray):
        raise InvalidType(f"from_numpy takes a NumPy array, got {type(ndarray).__name__}")
    return created(new_tensor(ndarray))


def assign(x: Any, output: Tensor | None = None) -> Tensor:
    """A copy of a tensor, array, list or number, which gradients pass through. It goes into `output` if given.

    >>> target = paddle.zeros([2])
    >>> _ = paddle.assign(paddle.to_tensor([1.0, 2.0]), target)
    >>> target.tolist()
    [1.0, 2.0]
    """
    if isinstance(x, (list, tuple)) and x and all(isinstance(each, Tensor) for each in x):
        x = call("stack", x)
    source = x if isinstance(x, Tensor) else new_tensor(np.asarray([x] if np.isscalar(x) else x))
    if output is not None and source.stop_gradient:  # A parameter stays one.
        output._store(source._value())
        return output
    return write_out(call("assign", source), output)


def clone(x: Tensor, name: str | None = None) -> Tensor:
    """A copy that gradients pass through.

    >>> x = paddle.zeros([2])
    >>> x.clone().fill_(1).tolist(), x.tolist()
    ([1.0, 1.0], [0.0, 0.0])
    """
    return copied(x)


def _fill_value(value: Any) -> Any:
    return wrap(value._value()) if isinstance(value, Tensor) else float(value) if isinstance(value, str) else value


@creates
def full(shape: Any, fill_value: Any, dtype: Any = None, name: str | None = None) -> Tensor:
    """A tensor of one value. Without a `dtype`, even an integer gives the default float.

    >>> paddle.full([2], 7).tolist(), paddle.full([2], 7, "int64").tolist()
    ([7.0, 7.0], [7, 7])
    """
    if dtype is None and isinstance(fill_value, (bool, complex)):
        dtype = bool if isinstance(fill_value, bool) else complex
    return call("full", shape=shape, value=_fill_value(fill_value), dtype=float_dtype(dtype))


@spread(0)
@creates
def zeros(shape: Any, dtype: Any = None, name: str | None = None) -> Tensor:
    """A tensor of zeros, by default float32. `shape` is a list, a Tensor or separate integers; [] gives a 0-D tensor.

    >>> paddle.zeros([2, 3], "int32").tolist()
    [[0, 0, 0], [0, 0, 0]]
    """
    return call("full", shape=shape, value=0, dtype=float_dtype(dtype))


@spread(0)
@creates
def ones(shape: Any, dtype: Any = None, name: str | None = None) -> Tensor:
    """A tensor of ones, by default float32. `shape` is a list, a Tensor or separate integers; [] gives a 0-D tensor.

    >>> paddle.ones([2, 1]).tolist()
    [[1.0], [1.0]]
    """
    return call("full", shape=shape, value=1, dtype=float_dtype(dtype))


@spread(0)
@creates
def empty(shape: Any, dtype: Any = None, name: str | None = None) -> Tensor:
    """A tensor to be filled in later. It holds zeros.

    >>> paddle.empty([2, 3]).shape
    paddle.Size([2, 3])
    """
    return zeros(shape, dtype)


@creates
def full_like(x: Tensor, fill_value: Any, dtype: Any = None, name: str | None = None) -> Tensor:
    """One value, in `x`'s shape and by default its dtype.

    >>> paddle.full_like(paddle.to_tensor([1, 2]), 7).tolist()
    [7, 7]
    """
    value, dtype = _fill_value(fill_value), x._dtype if dtype is None else dtype
    if is_symbolic(x) and not isinstance(value, Tensor):
        return call("full_like", wrap(x._value()), value=value, dtype=dtype)
    return call("full", shape=x._shape, value=value, dtype=dtype)


@creates
def zeros_like(x: Tensor, dtype: Any = None, name: str | None = None) -> Tensor:
    """Zeros, in `x`'s shape and by default its dtype.

    >>> paddle.zeros_like(paddle.to_tensor([1, 2])).tolist()
    [0, 0]
    """
    return full_like(x, 0, dtype)


@creates
def ones_like(x: Tensor, dtype: Any = None, name: str | None = None) -> Tensor:
    """Ones, in `x`'s shape and by default its dtype.

    >>> paddle.ones_like(paddle.to_tensor([5, 6]), "float32").tolist()
    [1.0, 1.0]
    """
    return full_like(x, 1, dtype)


@creates
def empty_like(x: Tensor, dtype: Any = None, name: str | None = None) -> Tensor:
    """`empty`, in `x`'s shape and by default its dtype."""
    return full_like(x, 0, dtype)


@method
@creates
def new_full(self: Tensor, size: Any, fill_value: Any, *, dtype: Any = None) -> Tensor:
    """`full`, by default in this tensor's dtype."""
    return full(size, fill_value, self._dtype if dtype is None else dtype)


def _new_filled(name: str, value: int) -> None:
    def new(self: Tensor, size: Any, *, dtype: Any = None) -> Tensor:
        return new_full(self, size, value, dtype=dtype)

    new.__name__, new.__doc__ = f"new_{name}", f"`{name}`, by default in this tensor's dtype."
    method(spread(1)(creates(new)))


_new_filled("zeros", 0)
_new_filled("ones", 1)
_new_filled("empty", 0)


@creates
def eye(num_rows: Any, num_columns: Any = None, dtype: Any = None, name: str | None = None) -> Tensor:
    """A [num_rows, num_columns] matrix with ones on its diagonal. It is square by default.

    >>> paddle.eye(2, 3).tolist()
    [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]
    """
    rows, columns = integers([num_rows, num_rows if num_columns is None else num_columns])
    if any(type(size) is int and size < 0 for size in (rows, columns)):
        raise InvalidType(f"eye takes sizes that are not negative, got {rows} and {columns}")
    return call("eye", num_rows=rows, num_columns=columns, dtype=float_dtype(dtype))


@creates
@np.errstate(all="ignore")
def arange(start: Any = 0, end: Any = None, step: Any = 1, dtype: Any = None, name: str | None = None) -> Tensor:
    """Every `step` from `start` up to `end`, which is left out: int64, or the default float if any of them is one.

    A single number is the end, and the start is then 0.

    >>> paddle.arange(3).tolist(), paddle.arange(1, 2, 0.5).tolist()
    ([0, 1, 2], [1.0, 1.5])
    """
    bounds = [x if is_open(x) else number(x) for x in ((0, start, step) if end is None else (start, end, step))]
    floats = any(x._dtype.kind == "f" if isinstance(x, Tensor) else isinstance(x, float) for x in bounds)
    dtype = number_dtype(2 if floats else 1) if dtype is None else numpy_dtype(dtype)
    if is_open(*bounds):
        exact = dtype if dtype.kind in "fiu" or not floats else number_dtype(2)
        return cast(call("arange", *[new_tensor(each, exact) for each in bounds], dtype=exact), dtype)
    if floats and dtype.kind in "iu" and all(map(math.isfinite, bounds)):  # The bounds are converted first.
        bounds = list(map(int, bounds))
    start, end, step = bounds
    if step == 0 or not all(map(math.isfinite, (start, end, step))):
        raise InvalidArgument(f"arange takes finite numbers and a step other than 0, got {start}, {end} and {step}")
    count = math.ceil((end - start) / step) if floats else len(range(start, end, step))
    return from_array((np.arange(max(count, 0)) * step + start).astype(dtype, copy=False))


def _evenly(start: Any, stop: Any, num: Any) -> np.ndarray:
    return np.linspace(number(start), number(stop), int(number(num)))


@creates
@np.errstate(all="ignore")
def linspace(start: Any, stop: Any, num: Any, dtype: Any = None, name: str | None = None) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`, both included.

    >>> paddle.linspace(0, 1, 3).tolist()
    [0.0, 0.5, 1.0]
    """
    if is_open(start, stop, num):
        ends = [new_tensor(each, float_dtype(dtype)).reshape([1]) for each in (start, stop)]
        return call("linspace", *ends, new_tensor(num, "int32").reshape([1]), dtype=float_dtype(dtype))
    return from_array(_evenly(start, stop, num).astype(float_dtype(dtype)))


@np.errstate(all="ignore")
def logspace(start: Any, stop: Any, num: Any, base: Any = 10.0, dtype: Any = None, name: str | None = None) -> Tensor:
    """`base` to the powers that `linspace` gives."""
    return from_array((number(base) ** _evenly(start, stop, num)).astype(float_dtype(dtype)))


def meshgrid(*args: Any, indexing: str | None = "ij", name: str | None = None) -> list[Tensor]:
    """Each vector repeated along the axes of the others. With `indexing="xy"` the first two axes are swapped.

    Vectors of sizes m and n give two tensors of [m, n].

    >>> rows, columns = paddle.meshgrid(paddle.arange(2), paddle.arange(3))
    >>> rows.tolist(), columns.tolist()
    ([[0, 0, 0], [1, 1, 1]], [[0, 1, 2], [0, 1, 2]])
    """
    vectors = args[0] if len(args) == 1 and isinstance(args[0], (list, tuple)) else args
    if indexing not in ("ij", "xy", None) or any(each.ndim > 1 for each in vectors):
        raise InvalidArgument(f"meshgrid takes vectors, and indexing 'ij' or 'xy'; got indexing {indexing!r}")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    grids = call("meshgrid", [vectors[axis] for axis in axes])
    return [grids[axis] for axis in axes]


def _triangle(row: int, col: int | None) -> tuple[int, int]:
    if not all(isinstance(size, int) and size >= 0 for size in (row, col or 0)):
        raise InvalidType(f"row and col must be integers that are not negative, got {row!r} and {col!r}")
    return row, row if col is None else col


def tril_indices(row: int, col: int, offset: int = 0, dtype: Any = "int64") -> Tensor:
    """The rows and the columns of a matrix's lower triangle, as [2, n]."""
    row, col = _triangle(row, col)
    return call("tril_indices", rows=row, cols=col, offset=offset, dtype=dtype)


def triu_indices(row: int, col: int | None = None, offset: int = 0, dtype: Any = "int64") -> Tensor:
    """The rows and the columns of a matrix's upper triangle, as [2, n]."""
    row, col = _triangle(row, col)
    return call("triu_indices", row=row, col=col, offset=offset, dtype=dtype)
