"""A scope's variable as text, spelt as a C++ stream would."""

from __future__ import annotations

import logging
import math
import sys
from typing import Any, TextIO

import numpy as np

from paddlejax._eager.graph_mode import building
from paddlejax.static._scope import Scope

_log = logging.getLogger("paddlejax")


def _number(value: Any) -> str:
    if isinstance(value, complex):
        return f"({_number(value.real)},{_number(value.imag)})"
    if isinstance(value, float):
        return "-nan" if math.isnan(value) and math.copysign(1, value) < 0 else f"{value:g}"
    return str(int(value))


def spelt(array: np.ndarray) -> str:
    """The elements in order, with spaces between them."""
    is_narrow_float = array.dtype.kind not in "biuc" and array.dtype.itemsize < 4
    return " ".join(map(_number, (array.astype(np.float32) if is_narrow_float else array).ravel().tolist()))


def print_var(scope: Scope, name: str, info: str = "", stream: TextIO | None = None) -> None:
    """Write `info` and `[count]:[v0 v1 ...]` to `stream`, or else to standard output, with no newline.

    If `scope` and its parents have no such tensor, or it has no elements yet, that is logged and nothing is written.
    """
    if (variable := scope.find_var(name)) is None:
        _log.warning("print_var: there is no variable %r in the scope", name)
    elif not variable.is_initialized():
        _log.warning("print_var: the variable %r holds no tensor", name)
    elif not variable.get_tensor()._is_initialized():
        _log.warning("print_var: the tensor of the variable %r is not initialised", name)
    else:
        with building(None):
            array = variable.get_tensor()._held()._value().numpy()
        (sys.stdout if stream is None else stream).write(f"{info}[{array.size}]:[{spelt(array)}]")
