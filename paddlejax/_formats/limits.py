"""What a file may ask for. Each limit is far above what real models need; `docs/formats.md` lists them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from paddlejax._core.errors import InvalidArgument

MAX_PROGRAM_BYTES = 512 << 20
MAX_OPS = 1_000_000
MAX_DEPTH = 16  # Of control flow. Tracing takes some 40 Python frames a level, and real models stay under 6.
MAX_RANK = 32
MAX_ELEMENTS = 1 << 32  # Of a tensor that a file asks for without holding its data.


def check_op_count(count: int) -> None:
    if count > MAX_OPS:
        raise InvalidArgument(f"it has {count} ops, and a program may have {MAX_OPS}")


def check_shape(shape: Sequence[int], what: str) -> None:
    """Refuse a shape that nobody could allocate. A negative size is an unknown one."""
    if len(shape) > MAX_RANK:
        raise InvalidArgument(f"{what} has {len(shape)} dimensions, and a tensor may have {MAX_RANK}")
    if math.prod(size for size in shape if size > 0) > MAX_ELEMENTS:
        raise InvalidArgument(f"{what} is {list(shape)}, and a tensor may have {MAX_ELEMENTS} elements")
