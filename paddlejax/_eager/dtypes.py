"""Paddle's dtype objects, and the default one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from paddlejax._core.dtypes import BY_NAME
from paddlejax._core.errors import InvalidType


class dtype:
    """An element type, such as `paddle.float32`. There is one object for each."""

    def __init__(self, numpy: np.dtype) -> None:
        self._numpy, self.name, self.itemsize = numpy, numpy.name.upper(), numpy.itemsize

    def __repr__(self) -> str:
        return f"paddle.{self._numpy.name}"

    def __reduce__(self) -> tuple[Callable[[str], dtype], tuple[str]]:
        return paddle_dtype, (self._numpy.name,)


DTypeLike = dtype | np.dtype | type | str
DTYPES = {numpy: dtype(numpy) for numpy in BY_NAME.values()}
_SPELLINGS: dict[Any, np.dtype] = {
    **BY_NAME,
    **{each: numpy for numpy, each in DTYPES.items()},
    **{numpy.type: numpy for numpy in DTYPES},
    **{numpy: numpy for numpy in DTYPES},
    **{float: BY_NAME["float64"], int: BY_NAME["int64"], bool: BY_NAME["bool"], complex: BY_NAME["complex128"]},
    **{alias: BY_NAME[name] for alias, name in [("float", "float64"), ("double", "float64"), ("half", "float16")]},
    **{alias: BY_NAME["int64"] for alias in ("int", "long")},
    # NumPy has no bfloat16, so Paddle spells it uint16.
    **dict.fromkeys(["uint16", np.uint16, np.dtype("uint16")], BY_NAME["bfloat16"]),
}
_default = [BY_NAME["float32"]]


def numpy_dtype(spelling: object) -> np.dtype:
    """NumPy's dtype for any spelling that Paddle accepts."""
    try:
        return _SPELLINGS[spelling]
    except (KeyError, TypeError):
        raise InvalidType(f"{spelling!r} is not a dtype") from None


def paddle_dtype(spelling: object) -> dtype:
    """The dtype object for any spelling."""
    return DTYPES[numpy_dtype(spelling)]


def float_dtype(spelling: object = None) -> np.dtype:
    """NumPy's dtype for `spelling`, or the default one for None."""
    return _default[0] if spelling is None else numpy_dtype(spelling)


def get_default_dtype() -> str:
    """The name of the dtype that Python floats and new parameters get.

    >>> paddle.get_default_dtype()
    'float32'
    """
    return _default[0].name


def set_default_dtype(d: DTypeLike) -> None:
    """Choose the dtype that Python floats and new parameters get: float16, bfloat16, float32 or float64."""
    if numpy_dtype(d).name not in ("float16", "bfloat16", "float32", "float64"):
        raise InvalidType(f"the default dtype must be float16, bfloat16, float32 or float64, got {d!r}")
    _default[0] = numpy_dtype(d)
