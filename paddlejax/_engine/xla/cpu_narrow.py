"""The primitives that come to stand out on a CPU once products are narrow."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from paddlejax._engine.arrays import Array as Operand
from paddlejax._engine.jaxprs import Equation
from paddlejax._engine.xla.cpu_pooling import Rewritten

_LANES, _LEAST_SIZE, _LONGEST_ROW = 16, 4096, 1024


def _to_bfloat16(x: Array, *, new_dtype: np.dtype, **_: object) -> Rewritten:
    """Done on the bits, with the same results. A loop with XLA's own cast takes twice as long."""
    if new_dtype != jnp.bfloat16:
        return NotImplemented
    bits = lax.bitcast_convert_type(x, np.uint32)
    to_nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return lax.bitcast_convert_type(jnp.where(jnp.isnan(x), 0x7FC0, to_nearest_even).astype(np.uint16), new_dtype)


def _row_maxima(x: Array, *, axes: Sequence[int], **_: object) -> Rewritten:
    """Softmax's, a vector at a time. XLA takes single elements."""
    if tuple(axes) != (x.ndim - 1,) or x.shape[-1] % _LANES or not 2 * _LANES <= x.shape[-1] <= _LONGEST_ROW:
        return NotImplemented
    vectors = [x[..., start : start + _LANES] for start in range(0, x.shape[-1], _LANES)]
    return lax.optimization_barrier(functools.reduce(lax.max, vectors)).max(-1)


_REWRITES: dict[str, Callable[..., Rewritten]] = {"convert_element_type": _to_bfloat16, "reduce_max": _row_maxima}


def rewritten(equation: Equation, operands: Sequence[Operand]) -> Rewritten:
    rewrite = _REWRITES.get(equation.primitive.name)
    if not rewrite or np.size(x := operands[0]) < _LEAST_SIZE or x.dtype != np.float32:
        return NotImplemented
    return rewrite(x, **equation.params)
