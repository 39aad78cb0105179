"""The primitives on which XLA's CPU backend is slow, and what takes their place."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from paddlejax._engine.arrays import Array
from paddlejax._engine.jax_compat import bind
from paddlejax._engine.jaxprs import ELEMENTWISE, Equation, FlatJaxpr, Results, trace_flat
from paddlejax._engine.xla import cpu_convolution, cpu_pooling
from paddlejax._engine.xla.cpu_pooling import Rewritten, Window

Result = TypeVar("Result")

PRODUCTS = "dot_general", "conv_general_dilated"
_LANES, _MOST_UNROLLED = 16, 32


def _in_lanes(
    combine: Callable[..., jax.Array], fill: float, x: jax.Array, *, axes: Sequence[int], **_: object
) -> Rewritten:
    """Along the last axis, a vector at a time. XLA would take one element at a time."""
    if tuple(axes) != (x.ndim - 1,) or x.dtype != np.float32 or x.size < 1 << 14 or x.shape[-1] < 4 * _LANES:
        return NotImplemented
    lanes = _LANES * -(-x.shape[-1] // (_LANES * _MOST_UNROLLED))
    window = Window((-(-x.shape[-1] // lanes),), (1,), ((0, -x.shape[-1] % lanes),), (lanes,)).between(x.ndim - 1, 0)
    x = lax.reduce_window(x, np.float32(fill), combine, *window[:3], window_dilation=window.dilation)
    rest = _in_lanes(combine, fill, x, axes=axes)
    return lax.reduce(x, np.float32(fill), combine, axes) if rest is NotImplemented else rest


_largest = partial(_in_lanes, lax.max, -np.inf)


def _argmax(x: jax.Array, *, axes: Sequence[int], index_dtype: np.dtype) -> Rewritten:
    """The first place that has the maximum, or a NaN. Both steps must read the very same elements."""
    if tuple(axes) != (x.ndim - 1,) or x.shape[-1] > 1 << 24 or x.dtype != np.float32:  # Places are counted in floats.
        return NotImplemented
    if (largest := _largest(x := cpu_convolution.computed_once(x), axes=axes)) is NotImplemented:
        return NotImplemented
    from_end = (x.shape[-1] - 1 - lax.broadcasted_iota(np.int32, x.shape, x.ndim - 1)).astype(x.dtype)
    farthest = _largest(jnp.where((x == largest[..., None]) | (x != x), from_end, 0), axes=axes)
    return x.shape[-1] - 1 - farthest.astype(index_dtype)


def _sum(x: jax.Array, *, axes: Sequence[int], **_: object) -> Rewritten:
    first, end = min(axes, default=0), max(axes, default=0) + 1
    if len(axes) != end - first or x.dtype != np.float32 or x.size < 4096:
        return NotImplemented
    batch, rows, columns = map(math.prod, (x.shape[:first], x.shape[first:end], x.shape[end:]))
    if end == x.ndim:
        return _in_lanes(lax.add, 0, x, axes=axes)
    if batch > 1 and columns < 8:
        return NotImplemented
    x = lax.optimization_barrier(x)  # After the reshape, it would cost a copy.
    return cpu_convolution.column_sums(x.reshape(batch, rows, columns)).reshape(x.shape[:first] + x.shape[end:])


def _dot(x: jax.Array, y: jax.Array, *, dimension_numbers: lax.DotDimensionNumbers, **p: Any) -> Rewritten:
    (left, right), batch = dimension_numbers
    if batch[0]:
        return NotImplemented
    if y.ndim == 2 and tuple(right) == (1,) and x.dtype == y.dtype == p["preferred_element_type"] == np.float32:
        return _by_transposed_matrix(jnp.moveaxis(x, left[0], 0), y)
    if x.ndim < 3 or y.ndim != x.ndim or not tuple(left) == tuple(right) == tuple(range(x.ndim - 1)):
        return NotImplemented
    # XLA would transpose both for a sum over several leading axes, as in a weight's gradient.
    x, y = (each.reshape(-1, each.shape[-1]) for each in (x, y))
    return lax.dot_general(x, y, (((0,), (0,)), ((), ())), None, p["preferred_element_type"])


def _by_transposed_matrix(columns: jax.Array, matrix: jax.Array) -> Rewritten:
    """XLA would transpose the matrix, an element at a time. The other operand and the result may be smaller."""
    count = math.prod(columns.shape[1:])
    if matrix.size < 1 << 14 or count * sum(matrix.shape) > 2 * matrix.size:
        return NotImplemented
    product = matrix @ lax.optimization_barrier(columns.reshape(-1, count))
    return lax.optimization_barrier(product).T.reshape(*columns.shape[1:], len(matrix))


class Rewrite(NamedTuple):
    """Each takes the primitive's operands and parameters, and gives NotImplemented where XLA does better."""

    plain: Callable[..., Rewritten]
    with_gradient: Callable[..., Rewritten] | None = None  # Applied before differentiating, for a fast gradient too.


REWRITES = {
    "argmax": Rewrite(_argmax),
    "argmin": Rewrite(lambda x, **p: _argmax(-x, **p) if x.dtype == np.float32 else NotImplemented),
    "conv_general_dilated": Rewrite(cpu_convolution.plain, cpu_convolution.with_gradient),
    "dot_general": Rewrite(_dot),
    "reduce_max": Rewrite(_largest),
    "reduce_sum": Rewrite(_sum),
    "reduce_window_max": Rewrite(cpu_pooling.pooling(lax.max, -np.inf), cpu_pooling.max_pooling_with_gradient),
    "reduce_window_sum": Rewrite(cpu_pooling.pooling(lax.add, 0)),
}


def rewritten(equation: Equation, operands: Sequence[Array], with_gradient: bool = False) -> Rewritten:
    row = REWRITES.get(equation.primitive.name)
    rewrite = row and (row.with_gradient if with_gradient else row.plain)
    return (
        rewrite(*operands, **equation.params)
        if rewrite and all(np.size(each) != 0 for each in operands)
        else NotImplemented
    )


def before_differentiating(
    function: Callable[[Sequence[Array]], Result],
    arrays: Sequence[Array],
    for_cpu: bool = True,
    is_symbolic: bool = False,
) -> Result:
    """`function(arrays)`, with the rewrites whose gradients are fast on a CPU, or can be traced with symbolic sizes."""

    def apply(equation: Equation, *operands: Array) -> Results:
        if is_symbolic and equation.primitive.name == "conv_general_dilated":
            x, changes = cpu_convolution.in_whole_strides(*operands, **equation.params)
            equation, operands = equation._replace(params=equation.params | changes), (x, operands[1])
        result = rewritten(equation, operands, with_gradient=True) if for_cpu else NotImplemented
        return bind(equation.primitive, equation.params, *operands) if result is NotImplemented else result

    flat = trace_flat(function, [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in arrays])
    return jax.tree.unflatten(flat.structure, flat.run(arrays, apply))


def shared_operands(flat: FlatJaxpr) -> set[int]:
    """The elementwise results that a product and something else read. XLA would make each from its start, for each."""
    readers = Counter([slot for each in flat.equations for slot in set(each.operands)])
    multiplied: set[int] = set()
    for each in reversed(flat.equations):
        name, groups = each.primitive.name, [each.params.get(f"{x}_group_count", 1) for x in ("feature", "batch")]
        if (name in PRODUCTS and groups == [1, 1]) or (
            name in ("transpose", "reshape") and each.results[0] in multiplied
        ):
            multiplied.update(each.operands)
    results = {each.results[0] for each in flat.equations if each.primitive.name in ELEMENTWISE}
    return {slot for slot in results & multiplied if readers[slot] > 1}
