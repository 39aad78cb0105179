"""What a Tensor holds. `paddlejax.tensor` gives the class its operators and most of its methods."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from paddlejax._core import flags
from paddlejax._eager import dtypes
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.modes import modes
from paddlejax._eager.recording import overwrite
from paddlejax._engine.arrays import Array

if TYPE_CHECKING:
    from paddlejax._eager.meshes import Layout
    from paddlejax._eager.rows import Rows
    from paddlejax._eager.views import View

_serial = itertools.count()


class Size(list[int]):
    """A tensor's shape: a list of its sizes."""

    def __repr__(self) -> str:
        return f"paddle.Size({list(self)})"

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return Size(item) if isinstance(index, slice) else item

    def numel(self) -> int:
        """The number of elements."""
        return int(np.prod(self, dtype=np.int64))


class Tensor:
    """An array that follows Paddle's rules and tracks gradients. Make one with `paddle.to_tensor`.

    Most functions of `paddle` are its methods too. Set `stop_gradient = False` to have `backward` fill in `grad`.

    >>> x = paddle.to_tensor([[1.0, 2.0], [3.0, 4.0]])
    >>> x.shape, x.dtype, (x[0] * 2).tolist()
    (paddle.Size([2, 2]), paddle.float32, [2.0, 4.0])
    """

    stop_gradient = True
    persistable = is_parameter = False
    inplace_version = 0  # How many in-place ops have written to it.
    _lazy: LazyArray  # Read it through `_value()`, which brings a view up to date.
    _view: View | None = None  # Set once it shares its storage; see `views.py`.
    _origin: Any = None  # The tape node that made it and which output it is, or the leaf that it is a copy of.
    _grad: Tensor | None = None
    _accumulates = False  # A backward pass has added to the gradient of an earlier one.
    _grad_dtype: np.dtype | None = None  # Where that is not its own.
    _rows: Rows | None = None  # If it is a row gradient; see `rows.py`.
    _hooks: dict[int, Callable[..., Any]] | None = None
    _name: str | None = None
    _distribution: tuple[str, *tuple[float, ...]] | None = None  # What it was first drawn from, for a port to repeat.
    _layout: Layout | None = None  # If it was sharded, what lays out each new value that it is given.

    def _value(self) -> LazyArray:
        if modes.builder is not None:
            return modes.builder.read(self)
        return self._lazy if self._view is None else self._view.refresh(self)

    def _store(self, lazy: LazyArray) -> None:
        """Replace the value, for every tensor that shares the storage. The tape knows nothing of it."""
        if modes.builder is not None:
            modes.builder.write(self, lazy)
            return
        if self._layout is not None:
            lazy = self._layout.place(lazy)
        if self.persistable and not lazy.is_weight:
            lazy.as_weight()
        if self._view is None:
            overwrite(self, lazy)
        else:
            self._view.write(self, lazy)

    @property
    def _shape(self) -> tuple[int, ...]:
        """While a graph is built it may hold Dims; see `symbols.py`."""
        return self._lazy.type[0]

    @property
    def _dtype(self) -> np.dtype:
        return self._lazy.type[1]

    @property
    def shape(self) -> Size:
        """The size of each axis."""
        return Size(self._lazy.sizes())

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._lazy.type[0])

    @property
    def dtype(self) -> dtypes.dtype:
        """The element type."""
        return dtypes.DTYPES[self._lazy.type[1]]

    @property
    def name(self) -> str:
        """A name that is unique unless one was assigned."""
        if self._name is None:
            self._name = self._lazy.name or f"generated_tensor_{next(_serial)}"
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    @property
    def is_leaf(self) -> bool:
        """Whether no op on the tape made it."""
        return self._origin is None

    def numpy(self) -> np.ndarray:
        """A copy of the elements. As in Paddle, bfloat16 comes as its bits, in uint16.

        >>> paddle.to_tensor([1, 2]).numpy()
        array([1, 2])
        """
        array = np.array(self._value().numpy(), order="C")
        if not array.ndim and flags.value("set_to_1d"):  # For code from before Paddle had 0-D tensors.
            array = array[None]
        return array.view(np.uint16) if array.dtype.kind == "V" and array.dtype.name == "bfloat16" else array

    if TYPE_CHECKING:  # The rest is attached at import.

        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, index: Any) -> Tensor: ...
        def __setitem__(self, index: Any, value: Any) -> None: ...
        def __len__(self) -> int: ...
        def __iter__(self) -> Any: ...
        def __float__(self) -> float: ...
        def __int__(self) -> int: ...
        def __neg__(self) -> Tensor: ...
        def __invert__(self) -> Tensor: ...
        def _binary(self, other: Any) -> Tensor: ...

        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _binary
        __floordiv__ = __mod__ = __pow__ = __rpow__ = __matmul__ = __and__ = __or__ = __xor__ = _binary
        __lt__ = __le__ = __gt__ = __ge__ = _binary
        __eq__ = __ne__ = _binary  # type: ignore[assignment]


def wrap(lazy: LazyArray) -> Tensor:
    """A new tensor that holds `lazy`."""
    tensor = _new(Tensor)
    tensor._lazy = lazy
    return tensor


def from_array(array: Array, subnormal: bool | None = False) -> Tensor:
    """A tensor that takes over a NumPy or JAX array, which nobody may change from now on."""
    return wrap(LazyArray.of(array, subnormal) if modes.builder is None else modes.builder.constant(array))


@np.errstate(all="ignore")
def from_number(number: Any, dtype: np.dtype, subnormal: bool = False) -> Tensor:
    """A Python number as a 0-D operand. Its value is an input of compiled code, so changing it compiles nothing."""
    try:
        array = np.array(number, dtype)
    except OverflowError:  # It wraps, as in C.
        array = np.array(number).astype(dtype)
    return wrap(
        LazyArray(array, ((), dtype), True, subnormal) if modes.builder is None else modes.builder.constant(array)
    )


_new = object.__new__
