"""Which convolutions and matrix products leave float32, and for what."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from paddlejax._core.dtypes import BY_NAME
from paddlejax._core.errors import InvalidArgument

NAMES = ("float32", "float16", "bfloat16", "int8")
# With the other names by which a user may know each.
_PRODUCTS = {
    "_conv_channels_last": ("conv2d", "depthwise_conv2d"),
    "linear_v2": ("fc", "linear"),
    "matmul": ("matmul_v2",),
    "matmul_with_flatten": ("mul", "fc"),
    **dict.fromkeys(("bmm", "conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose", "depthwise_conv2d"), ()),
}


def products(only: Collection[str] = (), excluded: Collection[str] = ()) -> tuple[str, ...]:
    """The ops that these lists of Paddle's names leave. An empty `only` leaves all."""
    names = {op: {op, *others} for op, others in _PRODUCTS.items()}
    return tuple(op for op in names if names[op].isdisjoint(excluded) and not (only and names[op].isdisjoint(only)))


class Precision(NamedTuple):
    half: np.dtype | None = None
    half_ops: tuple[str, ...] = products()
    integer_ops: tuple[str, ...] | None = None  # None leaves the choice to the device.

    @classmethod
    def named(cls, name: str | None) -> Precision:
        if name is None:
            return cls()
        if name not in NAMES:
            raise InvalidArgument(f"precision must be one of {list(NAMES)}, got {name!r}")
        if name in ("float32", "int8"):
            return cls(integer_ops=products() if name == "int8" else ())
        return cls(BY_NAME[name])

    def __str__(self) -> str:
        return " and ".join(["int8"] * bool(self.integer_ops) + ([self.half.name] if self.half else []))
