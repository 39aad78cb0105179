"""Turns what users pass into Tensors, with Paddle's rules for dtypes."""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._core.memory import aligned_empty
from paddlejax._core.subnormals import is_subnormal
from paddlejax._eager.dispatch import call
from paddlejax._eager.dtypes import DTYPES, float_dtype, numpy_dtype
from paddlejax._eager.graph_mode import is_symbolic
from paddlejax._eager.modes import modes
from paddlejax._eager.symbols import Dim
from paddlejax._eager.tensor import Tensor, from_array, from_number, wrap
from paddlejax._eager.traced import entering, is_traced
from paddlejax._engine.jax_compat import paddle_semantics

_CATEGORY = {"b": 0, "u": 1, "i": 1, "f": 2, "V": 2, "c": 3}
_NUMBER_CATEGORY = {bool: 0, int: 1, float: 2, complex: 3}
_promote_types = paddle_semantics(jnp.promote_types)


def cast(x: Tensor, dtype: np.dtype) -> Tensor:
    """`x` itself if it has that dtype."""
    return x if x._lazy.type[1] == dtype else call("cast", x, dtype=dtype)


def copied(x: Tensor) -> Tensor:
    """A new tensor that gradients pass through. Values are immutable, so only the tape needs an op for it."""
    return call("assign", x) if modes.grad_enabled and not x.stop_gradient else wrap(x._value())


def as_float(x: Tensor) -> Tensor:
    """Integers and bools become float32, as they do before `sqrt` or `/`."""
    return cast(x, np.dtype("float32")) if x._dtype.kind in "biu" else x


def number_dtype(category: int) -> np.dtype:
    """The dtype of a Python bool (0), int, float or complex (3)."""
    if category == 3:
        return np.dtype("complex128" if float_dtype() == np.float64 else "complex64")
    return (np.dtype(bool), np.dtype(np.int64), float_dtype())[category]


def new_tensor(data: Any, dtype: Any = None) -> Tensor:
    """A new leaf with the elements of a number, nested list, array or Tensor; `data` may change afterwards."""
    wanted = None if dtype is None else numpy_dtype(dtype)
    if isinstance(data, Tensor):
        return wrap(cast(wrap(data._value()), wanted or data._dtype)._lazy)
    if type(data) is Dim:
        return cast(data.tensor(), wanted or np.dtype("int64"))
    if isinstance(data, (list, tuple)) and _holds_unreadable(data):
        parts = list(map(new_tensor, data))  # Its elements cannot be read, so ops must join them.
        dtype = wanted or functools.reduce(_promote_types, [each._dtype for each in parts])
        return call("stack", [cast(each, dtype) for each in parts])
    if isinstance(data, jax.Array):
        return cast(entering(data, data.dtype), wanted or data.dtype)
    if isinstance(data, (np.ndarray, np.generic)):
        array = np.asarray(data)
        array = array.view(jnp.bfloat16) if array.dtype == np.uint16 else array
        natural = array.dtype.newbyteorder("=") if array.dtype.kind != "V" else array.dtype
    elif isinstance(data, (bool, int, float, complex, list, tuple, range)):
        try:
            array = np.asarray(data)
        except ValueError as error:
            raise InvalidArgument(f"the nested lists do not form a tensor: {error}") from None
        natural = number_dtype(_CATEGORY[array.dtype.kind]) if array.dtype.kind in "fc" else array.dtype
        if isinstance(data, (list, tuple)) and data and isinstance(data[0], Tensor):
            return new_tensor(array, wanted)
    else:
        raise InvalidType(f"a Tensor is made from numbers, lists, arrays or Tensors, not from {type(data).__name__}")
    if natural not in DTYPES:
        raise InvalidArgument(f"a Tensor cannot hold elements of dtype {array.dtype}")
    if array.dtype.kind == "c" and (wanted or natural).kind not in "cb":
        array = array.real  # NumPy would warn.
    with np.errstate(all="ignore"):
        if array.size < 4096:
            return from_array(array.astype(wanted or natural, order="C"), subnormal=None)
        copy = aligned_empty(array.shape, wanted or natural)  # XLA can share it.
        np.copyto(copy, array, casting="unsafe")
    return from_array(copy, subnormal=None)


def _holds_unreadable(nest: Any) -> bool:
    # A long list of numbers is not worth searching.
    return any(
        _holds_unreadable(x) if isinstance(x, (list, tuple)) else type(x) is Dim or is_symbolic(x) or is_traced(x)
        for x in (nest if modes.builder is not None else nest[:4])
    )


def as_tensor(x: Any) -> Tensor:
    """`x` itself if it is a Tensor."""
    return x if isinstance(x, Tensor) else new_tensor(x)


def common_dtype(x: Tensor, y: Tensor) -> np.dtype:
    """Within floats or within integers, a 0-D tensor yields to the other, as a Python number does."""
    a, b = x._dtype, y._dtype
    if _CATEGORY[a.kind] == _CATEGORY[b.kind] and (x.ndim == 0) != (y.ndim == 0):
        return a if x.ndim else b
    return _promote_types(a, b)


def promote(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    """The operands of a binary op in one dtype. Either may be a Python number or an array."""
    if isinstance(x, Tensor):
        if isinstance(y, Tensor):
            if x._lazy.type[1] == y._lazy.type[1]:
                return x, y
            dtype = common_dtype(x, y)
            return cast(x, dtype), cast(y, dtype)
        y = y.item() if isinstance(y, np.generic) else y
        if (category := _NUMBER_CATEGORY.get(type(y))) is None:
            return promote(x, new_tensor(y, x._dtype if type(y) is Dim and x._dtype.kind != "b" else None))
        if category > _CATEGORY[x._dtype.kind]:
            x = cast(x, np.dtype("complex128") if x._dtype == np.float64 else number_dtype(category))
        return x, from_number(y, x._lazy.type[1], is_subnormal(y))
    if isinstance(y, Tensor):
        y, x = promote(y, x)
        return x, y
    return promote(new_tensor(x), y)
