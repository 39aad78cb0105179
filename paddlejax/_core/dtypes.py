"""Element types, and their spelling in each file format."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np


class Spelling(NamedTuple):
    """One element type: NumPy's dtype, its `VarType.Type` number and its PIR type."""

    dtype: np.dtype
    code: int
    pir: str


SPELLINGS = [
    Spelling(jnp.dtype(name), code, pir)
    for name, code, pir in [
        ("bool", 0, "bool"),
        ("int16", 1, "i16"),
        ("int32", 2, "i32"),
        ("int64", 3, "i64"),
        ("float16", 4, "f16"),
        ("float32", 5, "f32"),
        ("float64", 6, "f64"),
        ("uint8", 20, "ui8"),
        ("int8", 21, "i8"),
        ("bfloat16", 22, "bf16"),
        ("complex64", 23, "c64"),
        ("complex128", 24, "c128"),
        ("float8_e4m3fn", 32, "f8e4m3fn"),
        ("float8_e5m2", 33, "f8e5m2"),
        ("uint16", 36, "ui16"),
        ("uint32", 37, "ui32"),
        ("uint64", 38, "ui64"),
    ]
]
BY_CODE = {each.code: each.dtype for each in SPELLINGS}
BY_PIR = {each.pir: each.dtype for each in SPELLINGS}
BY_NAME = {each.dtype.name: each.dtype for each in SPELLINGS}
SPELLING_OF = {each.dtype: each for each in SPELLINGS}
