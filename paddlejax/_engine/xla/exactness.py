"""Keeps XLA's algebra from changing an answer by more than its last bits.

XLA would fuse `a * b - c * d` into one rounding, so that equal products no longer cancel, drop a cast to half precision
and back, and make `x` of `log(exp(x))`. A `select` on NaN changes no value and costs nothing next to reading memory,
but none of those rewrites sees through it. A barrier would do too, at the price of all fusion.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from paddlejax._engine.arrays import Array as Operand
from paddlejax._engine.arrays import Nest
from paddlejax._engine.xla.cpu_convolution import Params

_ARITHMETIC = frozenset(
    {"add", "subtract", "multiply", "divide", "scale", "square", "pow", "elementwise_pow", "reciprocal"}
    | {"exp", "log", "sqrt", "rsqrt", "cast"}
)


def rounded(op: str, results: Sequence[Nest]) -> Sequence[Nest]:
    """The results of an op, such that the next op gets them as they would have been stored."""
    if op not in _ARITHMETIC or not isinstance(x := results[0], Array) or not jnp.issubdtype(x.dtype, jnp.floating):
        return results
    return [lax.select(lax.ne(x, x), lax.full_like(x, jnp.nan), x)]


def divisor(x: Array, y: Array) -> Array:
    """`y`, such that XLA divides `x` by it. It would multiply by a reciprocal, and 61 / 61 would be less than 1."""
    # `x` may be a broadcast too, so the condition must seem to vary along every axis.
    positions = sum(lax.broadcasted_iota("int32", x.shape, axis) for axis, size in enumerate(x.shape) if size > 1)
    return jnp.where((x != x) | (positions == -1), jnp.nan, y)


def cropped_first(x: Operand, w: Operand, params: dict[str, object]) -> tuple[tuple[Operand, ...], dict[str, object]]:
    """A convolution without negative padding at a start, with which the CPU's reads out of bounds in JAX 0.10."""
    p = cast(Params, params)
    if all(low >= 0 for low, _ in p["padding"]):
        return (x, w), params
    config = [(0, 0, 0)] * x.ndim
    for axis, edges, gap in zip(p["dimension_numbers"].lhs_spec[2:], p["padding"], p["lhs_dilation"]):
        config[axis] = (*edges, gap - 1)
    x, rank = lax.optimization_barrier(lax.pad(x, np.zeros((), x.dtype), config)), x.ndim - 2
    return (x, w), {**params, "padding": ((0, 0),) * rank, "lhs_dilation": (1,) * rank}
