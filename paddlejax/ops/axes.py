"""Helpers for axes, layouts and numbers that kernels of several families share."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import jax.numpy as jnp

from paddlejax.ops.declaration import Array, Ints, Scalar


def resolve_axis(axis: int, rank: int) -> int:
    """`axis` counted from the front. A 0-D tensor accepts 0 and -1."""
    limit = max(rank, 1)
    if not -limit <= axis < limit:
        raise ValueError(f"axis {axis} is out of range for a tensor of rank {rank}")
    return axis % limit


def channels_last(data_format: str) -> bool:
    """Whether a `data_format` such as NHWC puts the channels last."""
    return data_format.endswith("C") and data_format != "NC"


def spatial_axes(rank: int, data_format: str) -> range:
    """The axes that are neither batch nor channels."""
    return range(1, rank - 1) if channels_last(data_format) else range(2, rank)


def per_channel(vector: Array, rank: int, data_format: str) -> Array:
    """`vector` shaped to broadcast along the channels of a tensor of the given rank."""
    return vector.reshape((-1,) if channels_last(data_format) else (-1,) + (1,) * (rank - 2))


def is_inexact(x: Array) -> bool:
    """Whether `x` holds floats (bfloat16 too) or complex numbers."""
    return bool(jnp.issubdtype(x.dtype, jnp.inexact))


def number_like(number: Scalar, x: Array) -> Scalar:
    """`number` converted as Paddle does before it meets `x`, so that it never promotes `x`."""
    if hasattr(number, "astype"):
        return number.astype(x.dtype)
    return int(number) if isinstance(number, float) and not is_inexact(x) else number


def window_padding(sizes: Ints, window: Ints, strides: Ints, paddings: Ints, algorithm: str) -> list[tuple[Any, Any]]:
    """The padding before and after each spatial axis, for a convolution or a pooling."""
    if algorithm == "VALID":
        return [(0, 0)] * len(sizes)
    if algorithm == "SAME":
        # Stride 1 is set apart so that its padding stays a plain number when the size is symbolic.
        totals = [k - 1 if s == 1 else max(k - 1 - (n - 1) % s, 0) for n, k, s in zip(sizes, window, strides)]
        return [(total // 2, total - total // 2) for total in totals]
    if len(paddings) == len(sizes):
        return [(each, each) for each in paddings]
    if len(paddings) != 2 * len(sizes):
        raise ValueError(f"paddings must hold {len(sizes)} or {2 * len(sizes)} numbers, got {list(paddings)}")
    return list(zip(paddings[::2], paddings[1::2]))


def in_3d(function: Any) -> Any:
    """A 2-D kernel of any rank, declared as its 3-D twin is: no list among its attributes may be a tensor."""
    signature, twin = inspect.signature(function), functools.wraps(function)(functools.partial(function))
    plain = [p.replace(annotation="Ints") if p.annotation == "IntArray" else p for p in signature.parameters.values()]
    twin.__signature__ = signature.replace(parameters=plain)  # type: ignore[attr-defined]
    return twin
