"""Tensor's methods that give its elements in another form, replace them, or describe it."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from paddlejax._core import unique_name
from paddlejax._core.docstrings import document
from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._eager import foreign, sharding, views
from paddlejax._eager.dispatch import call
from paddlejax._eager.dtypes import float_dtype, numpy_dtype
from paddlejax._eager.graph_mode import is_symbolic
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.modes import no_grad
from paddlejax._eager.tensor import Tensor, from_array, wrap
from paddlejax.device._current import Device
from paddlejax.device._moving import copy_into, created, move, moved, whereabouts
from paddlejax.device._place import CUDAPlace, Place, current_place
from paddlejax.tensor import _operands
from paddlejax.tensor._exports import in_place, method
from paddlejax.tensor._operands import as_tensor, new_tensor

__all__ = [
    "cast", "cast_", "is_complex", "is_empty", "is_floating_point", "is_integer", "is_tensor", "numel", "rank",
    "shape", "tolist",
]  # fmt: skip

_NOT_COPIED = ("_lazy", "_view", "_origin", "_grad", "_hooks", "_blank", "inplace_version")


def _attach(name: str, function: Any, doc: str | None = None) -> None:
    function.__name__, function.__qualname__, function.__doc__ = name, f"Tensor.{name}", doc
    method(function)


@method
def __init__(
    self: Tensor,
    value: Any = (),
    place: Any = None,
    persistable: bool = False,
    zero_copy: bool = False,
    *,
    name: str | None = None,
    stop_gradient: bool = True,
    dtype: Any = None,
) -> None:
    """A copy of an array, or of a list in the default float. It shares a Tensor, and with `zero_copy` an array."""
    if isinstance(value, (int, float)):
        raise InvalidType("Tensor takes an array, a list or a Tensor; use paddle.to_tensor or paddle.empty")
    self._lazy = new_tensor(value, float_dtype(dtype) if isinstance(value, (list, tuple)) else dtype)._lazy
    if isinstance(value, Tensor) and value._dtype == self._dtype:
        views.start_as(self, value)
    elif zero_copy and isinstance(value, np.ndarray) and value.dtype == self._dtype:
        views.start_as(self, foreign.borrow(value))
    self.persistable, self._name, self.stop_gradient = persistable, name, stop_gradient
    created(self) if place is None else move(self, place)


# Dtypes and devices


def cast(x: Tensor, dtype: Any) -> Tensor:
    """A copy of `x` in this dtype, such as `"int32"` or `paddle.int32`. Floats become integers by rounding towards 0.

    >>> paddle.cast(paddle.to_tensor([1.9, -1.9]), "int32").tolist()
    [1, -1]
    """
    result = _operands.cast(x, numpy_dtype(dtype))
    return _operands.copied(x) if result is x else result


cast_ = in_place(cast)
_attach("astype", lambda self, dtype: _operands.cast(self, numpy_dtype(dtype)), "`cast`, or itself in its own dtype.")
_attach("type_as", lambda self, other: _operands.cast(self, other._dtype), "This tensor in `other`'s dtype.")

_SHORTHANDS = {"half": "float16", "float": "float32", "double": "float64", "byte": "uint8", "char": "int8"}
_SHORTHANDS |= {"short": "int16", "int": "int32", "long": "int64", "cfloat": "complex64", "cdouble": "complex128"}
for _name, _dtype in [*_SHORTHANDS.items(), *[(each, each) for each in (*_SHORTHANDS.values(), "bool", "bfloat16")]]:
    _attach(
        _name,
        (lambda dtype: lambda self: _operands.cast(self, dtype))(numpy_dtype(_dtype)),
        f"This tensor in {_dtype}.",
    )


@method  # type: ignore[misc, prop-decorator]
@property
def place(self: Tensor) -> Place:
    """Where it lies."""
    return whereabouts(self)


@method
def to(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """This tensor in a `dtype`, on a `device`, or like an `other` tensor.

    It is a copy with `copy=True` and, as in Paddle, whenever the dtype is given as a string.
    """
    if unknown := kwargs.keys() - {"device", "dtype", "other", "blocking", "non_blocking", "copy"}:
        raise InvalidType(f"to got an unexpected keyword argument {min(unknown)!r}")
    result = call("assign", self) if kwargs.get("copy") else self
    device = None
    for target in (*args, *map(kwargs.get, ("device", "dtype", "other"))):
        if isinstance(target, Tensor):
            result, device = result.astype(target._dtype), target.place
        elif target is not None and not isinstance(target, bool):  # A bool says whether to block, which is a hint.
            try:
                result = cast(result, target) if isinstance(target, str) else result.astype(target)
            except InvalidType:
                device = target
    return moved(result, device)


@method
def cpu(self: Tensor) -> Tensor:
    """This tensor on the CPU."""
    return moved(self, "cpu")


@method
def cuda(self: Tensor, device_id: Any = None, blocking: bool = True) -> Tensor:
    """This tensor on a GPU, by default the current one. Whether to block is only a hint."""
    device = current_place().get_device_id() if device_id is None else device_id
    return moved(self, CUDAPlace(device) if isinstance(device, int) else device)


@method
def pin_memory(self: Tensor, blocking: bool = True) -> Tensor:
    """This tensor on the host. JAX pins the memory of a transfer itself."""
    return cpu(self)


@method
def _copy_to(self: Tensor, place: Any, blocking: bool = True) -> Tensor:
    return move(wrap(self._value()), place)


@method
def get_device(self: Tensor) -> int:
    """The number of its device, or -1 on the host."""
    return -1 if self.place.is_cpu_place() else self.place.get_device_id()


Tensor.device = property(lambda self: Device(self.place), doc="`place`, as a name.")  # type: ignore[attr-defined]


# Python's and NumPy's values


def tolist(x: Tensor) -> Any:
    """The elements as nested lists of Python numbers.

    >>> paddle.eye(2).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    array = x._value().numpy()
    return (array.astype(np.float32) if array.dtype.kind == "V" else array).tolist()


@method
def item(self: Tensor, *args: int) -> Any:
    """The only element as a Python number, or the one at a flat position or at an index for each axis.

    >>> paddle.to_tensor([2.5]).item(), paddle.to_tensor([[1, 2], [3, 4]]).item(1, 0)
    (2.5, 3)
    """
    array = self._value().numpy()
    if not args and self.size != 1:
        raise InvalidArgument(f"item needs an index, or a tensor of one element; got shape {list(self._shape)}")
    try:
        value = array.item(*args)
    except IndexError as error:
        raise InvalidArgument(str(error)) from None
    return float(value) if array.dtype.kind == "V" else value


def _only(x: Tensor, kind: str) -> Any:
    if x.size != 1 and not is_symbolic(x):
        raise AssertionError(f"only a tensor of one element converts to {kind}, got shape {list(x._shape)}")
    return item(x)


for _kind in (bool, int, float, complex):
    _attach(f"__{_kind.__name__}__", (lambda kind: lambda self: kind(_only(self, kind.__name__)))(_kind))
_attach("__index__", lambda self: int(_only(self, "an index")))


@method
def __len__(self: Tensor) -> int:
    if not self._shape:
        raise AssertionError("a 0-D tensor has no len()")
    return self._shape[0]


@method
def __iter__(self: Tensor) -> Iterator[Tensor]:
    if not self._shape:
        raise InvalidType("a 0-D tensor cannot be iterated over")
    return (self[position] for position in range(self._shape[0]))


@method
def __format__(self: Tensor, spec: str) -> str:
    return format(item(self), spec) if not self._shape or (spec and self.size == 1) else format(str(self), spec)


@method
def __array__(self: Tensor, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    if copy is False:
        raise InvalidArgument("a Tensor's elements reach NumPy only as a copy")
    return self.numpy().reshape(self._shape) if dtype is None else self._value().numpy().astype(dtype, order="C")


# Copies


def _state(x: Tensor) -> dict[str, Any]:
    return {name: value for name, value in vars(x).items() if name not in _NOT_COPIED}


def _rebuild(kind: type[Tensor], lazy: LazyArray | np.ndarray, state: dict[str, Any]) -> Tensor:
    """Users' pickles name this function and the two classes, so none of them may move."""
    tensor = object.__new__(kind)
    vars(tensor).update(state, _lazy=lazy if isinstance(lazy, LazyArray) else new_tensor(lazy)._lazy)
    if tensor.persistable:
        tensor._lazy.as_weight()
    return tensor


@method
def __reduce_ex__(self: Tensor, protocol: int) -> tuple[Any, ...]:
    state = {name: value for name, value in _state(self).items() if name != "_layout"}
    return _rebuild, (type(self), self._value().numpy(), state)


@method
def __deepcopy__(self: Tensor, memo: dict[int, Any]) -> Tensor:
    result = memo[id(self)] = _rebuild(type(self), self._value(), {})
    vars(result).update(copy.deepcopy(_state(self), memo), _name=self.name + unique_name.generate("_deepcopy"))
    return result


# Writing


@method
def set_value(self: Tensor, value: Any) -> None:
    """Replace the elements with those of an array or Tensor of the same shape and dtype. The tape is not told.

    >>> layer = nn.Linear(2, 2)
    >>> layer.bias.set_value(np.ones(2, "float32"))
    >>> layer.bias.tolist()
    [1.0, 1.0]
    """
    if not isinstance(value, (Tensor, np.ndarray)):
        raise AssertionError(f"set_value takes a Tensor or a NumPy array, got {type(value).__name__}")
    value = as_tensor(value)
    if value._lazy.type != self._lazy.type:
        raise AssertionError(
            f"{self.name} is {self._dtype}{list(self._shape)}, but the new value {value._dtype}{list(value._shape)}"
        )
    self._distribution = value._distribution or self._distribution
    with no_grad():
        copy_into(self, value)


@method
def copy_(self: Tensor, other: Tensor, blocking: bool = True, *, non_blocking: bool = False) -> Tensor:
    """Take the elements and the shape of `other`, in this tensor's dtype. Whether to block is only a hint."""
    source = _operands.cast(wrap(other._value()), self._dtype)
    if source._shape != self._shape:
        views.unshare(self)  # Its views keep the storage, whose shape they rest on.
    with no_grad():
        copy_into(self, source)
    return self


@method
def fill_(x: Tensor, value: Any) -> Tensor:
    """Set every element to `value`."""
    return views.assign_in_place(x, call("full_like", x, value=value))


@method
def zero_(x: Tensor) -> Tensor:
    """Set every element to zero."""
    return fill_(x, 0)


@method
def apply(self: Tensor, func: Callable[[Tensor], Tensor]) -> Tensor:
    """`func` of the whole tensor, which must need no gradient."""
    if not self.stop_gradient:
        raise RuntimeError("apply cannot be used on a tensor that needs a gradient")
    return as_tensor(func(self))


method(in_place(apply, reshapes=True))


def _set_data(self: Tensor, value: Tensor) -> None:
    if not isinstance(value, Tensor):
        raise InvalidArgument(f"data must be a Tensor, got {type(value).__name__}")
    with no_grad():
        views.rebind(self, value)


Tensor.data = property(views.detach, _set_data, doc="The same storage, outside the tape. Assigning shares another's.")  # type: ignore[attr-defined]


# Descriptions

Tensor.size = property(lambda self: math.prod(self._lazy.type[0]), doc="The number of elements.")  # type: ignore[attr-defined]
Tensor.itemsize = property(lambda self: self._dtype.itemsize, doc="The bytes in one element.")  # type: ignore[attr-defined]
Tensor.is_cuda = property(lambda self: self.place.is_gpu_place(), doc="Whether it is on a GPU.")  # type: ignore[attr-defined]
_attach("element_size", lambda self: self._dtype.itemsize, "The bytes in one element.")
_attach("dim", lambda self: self.ndim, "The number of axes.")
_attach("ndimension", lambda self: self.ndim, "The number of axes.")
_attach("is_dist", lambda self: _layout_of(self) is not None, "Whether it lies on a mesh of devices.")
for _name in ("process_mesh", "placements"):
    setattr(Tensor, _name, property(lambda self, name=_name: getattr(_layout_of(self), name, None)))  # type: ignore[misc]


def _layout_of(x: Tensor) -> Any:
    if x._layout is not None or not sharding.in_use or is_symbolic(x):
        return x._layout
    from paddlejax._eager.meshes import Layout  # Only a program with a mesh pays for it.

    return Layout.of(sharding.sharding_of(x._value().array()))


def numel(x: Tensor, name: str | None = None) -> Tensor:
    """The number of elements, as a 0-D int64 tensor.

    >>> paddle.numel(paddle.ones([2, 3])).item()
    6
    """
    return new_tensor(x.size)


def shape(input: Tensor) -> Tensor:
    """The size of each axis, as an int64 tensor. In a graph it has the sizes of each run, where `x.shape` may have -1.

    >>> paddle.shape(paddle.ones([2, 3])).tolist()
    [2, 3]
    """
    return call("shape64", input) if is_symbolic(input) else from_array(np.array(input._shape, np.int64))


def rank(input: Tensor) -> Tensor:
    """The number of axes, as a 0-D tensor."""
    return from_array(np.array(input.ndim, np.int32))


def is_empty(x: Tensor, name: str | None = None) -> Tensor:
    """Whether `x` has no elements, as a 0-D tensor."""
    return new_tensor(x.size).equal(0)


def is_tensor(x: Any) -> bool:
    """Whether `x` is a Tensor.

    >>> paddle.is_tensor(paddle.ones([1])), paddle.is_tensor(np.ones(1))
    (True, False)
    """
    return isinstance(x, Tensor)


def _kind_of(x: Tensor) -> str:
    if not isinstance(x, Tensor):
        raise InvalidType(f"expected a Tensor, got {type(x).__name__}")
    return x._dtype.kind


def is_floating_point(x: Tensor) -> bool:
    """Whether `x` holds real floats.

    >>> paddle.is_floating_point(paddle.to_tensor(1.0)), paddle.is_floating_point(paddle.to_tensor(1))
    (True, False)
    """
    return _kind_of(x) in "fV"


def is_integer(x: Tensor) -> bool:
    """Whether `x` holds integers. Bools are not."""
    return _kind_of(x) in "iu"


def is_complex(x: Tensor) -> bool:
    """Whether `x` holds complex numbers."""
    return _kind_of(x) == "c"


document(
    vars(Tensor),
    """
    astype:
    >>> paddle.to_tensor([0, 2]).astype("bool").tolist()
    [False, True]
    """,
)
