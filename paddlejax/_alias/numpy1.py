"""The names that NumPy has removed. Paddle's libraries pin NumPy 1 to keep them, and JAX needs NumPy 2."""

from __future__ import annotations

import functools

import numpy as np

_RENAMED = {
    "float_": "float64", "complex_": "complex128", "cfloat": "complex128", "longfloat": "longdouble",
    "unicode_": "str_", "string_": "bytes_", "bool8": "bool_", "int0": "intp", "uint0": "uintp",
    "Inf": "inf", "Infinity": "inf", "infty": "inf", "PINF": "inf", "NaN": "nan", "NAN": "nan",
    "product": "prod", "cumproduct": "cumprod", "alltrue": "all", "sometrue": "any", "round_": "round",
    "trapz": "trapezoid", "row_stack": "vstack", "mat": "asmatrix",
}  # fmt: skip
_KINDS = {"int": "bhil", "uint": "BHIL", "float": "efdg", "complex": "FDG", "others": "?OSUV"}
_REMOVED: dict[str, object] = {
    **{old: getattr(np, new) for old, new in _RENAMED.items()},
    **{each.__name__: each for each in (int, float, complex, object, str)},
    **{name: getattr(np.exceptions, name) for name in ("VisibleDeprecationWarning", "ComplexWarning", "AxisError")},
    "NINF": -np.inf,
    "sctypes": {kind: [np.dtype(code).type for code in codes] for kind, codes in _KINDS.items()},
}


@functools.cache
def restore_numpy_names() -> None:
    """They answer only where NumPy would raise, and stay out of `dir` and `import *`."""
    own = vars(np)["__getattr__"]
    vars(np)["__getattr__"] = lambda name: _REMOVED[name] if name in _REMOVED else own(name)
