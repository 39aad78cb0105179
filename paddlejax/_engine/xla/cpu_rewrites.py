"""The primitives on which XLA's CPU backend is slow, what takes their place, and the compiler's options."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax import lax

from paddlejax._core import processor
from paddlejax._engine.arrays import Array
from paddlejax._engine.jax_compat import OLDER_EMITTERS, bind
from paddlejax._engine.jaxprs import Equation, FlatJaxpr, Results, trace_flat
from paddlejax._engine.xla import cpu_convolution, cpu_pooling, narrow
from paddlejax._engine.xla.cpu_pooling import Rewritten

Result = TypeVar("Result")

# XLA's library kernels for convolutions win with AVX-512 and lose without it. Those for reductions give wrong answers:
# they skip narrowing casts, and a maximum loses NaN.
_CONVOLUTIONS, _PRODUCTS = "LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION", "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
_EMITTERS = "older emitters"
_HAS_AVX512 = "avx512f" in processor.features()
COMPILER_OPTIONS: dict[str, object] = {"xla_cpu_experimental_ynn_fusion_type": _CONVOLUTIONS if _HAS_AVX512 else ""}
COMPILER_OPTIONS |= {"xla_cpu_prefer_vector_width": 512} if _HAS_AVX512 else {}


def _sum(x: jax.Array, *, axes: Sequence[int], **_: object) -> Rewritten:
    first, end = min(axes, default=0), max(axes, default=0) + 1
    if len(axes) != end - first or x.dtype != np.float32 or x.size < 4096:
        return NotImplemented
    batch, rows, columns = map(math.prod, (x.shape[:first], x.shape[first:end], x.shape[end:]))
    if end == x.ndim or (batch > 1 and columns < 8):
        return NotImplemented
    x = lax.optimization_barrier(x)  # After the reshape, it would cost a copy.
    return cpu_convolution.column_sums(x.reshape(batch, rows, columns)).reshape(x.shape[:first] + x.shape[end:])


def _dot(x: jax.Array, y: jax.Array, *, dimension_numbers: lax.DotDimensionNumbers, **p: Any) -> Rewritten:
    """XLA would transpose both for a sum over several leading axes, as in a weight's gradient."""
    leading = tuple(range(x.ndim - 1))
    if x.ndim < 3 or y.ndim != x.ndim or dimension_numbers != ((leading, leading), ((), ())):
        return NotImplemented
    x, y = (each.reshape(-1, each.shape[-1]) for each in (x, y))
    return lax.dot_general(x, y, (((0,), (0,)), ((), ())), p["precision"], p["preferred_element_type"])


class Rewrite(NamedTuple):
    """Each takes the primitive's operands and parameters, and gives NotImplemented where XLA does better."""

    plain: Callable[..., Rewritten]
    with_gradient: Callable[..., Rewritten] | None = None  # Applied before differentiating, for a fast gradient too.


REWRITES = {
    "conv_general_dilated": Rewrite(cpu_convolution.plain, cpu_convolution.with_gradient),
    "dot_general": Rewrite(_dot),
    "reduce_sum": Rewrite(_sum),
    "reduce_window_max": Rewrite(cpu_pooling.pooling(lax.max, -np.inf), cpu_pooling.max_pooling_with_gradient),
    "reduce_window_sum": Rewrite(cpu_pooling.pooling(lax.add, 0)),
}


class PreparedRewrite(NamedTuple):
    """A convolution that reads its [height, width, in, out] filter in another layout, made once on the host."""

    prepare: Callable[[np.ndarray], np.ndarray]
    apply: Callable[..., jax.Array]


PREPARED_REWRITES = {
    "few pixels": PreparedRewrite(lambda w: w.transpose(3, 0, 1, 2), cpu_convolution.few_pixels),
    "rows": PreparedRewrite(lambda w: w.transpose(1, 2, 0, 3), narrow.by_rows),
    "winograd": PreparedRewrite(cpu_convolution.winograd_filter, cpu_convolution.winograd),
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


def choices(prepared: Sequence[str]) -> list[str]:
    """What tuning may turn the other way, for code that reads filters in these layouts."""
    return [*dict.fromkeys(prepared), _CONVOLUTIONS, *([_EMITTERS] if OLDER_EMITTERS else []), _PRODUCTS]


def options_for(flat: FlatJaxpr, changed: Collection[str] = ()) -> dict[str, object]:
    """Further compiler options. Only XLA's library has narrow products; in float32 it wins some and loses some."""
    is_narrow = narrow.has_fast_products(flat)
    rules = {_CONVOLUTIONS: _HAS_AVX512 or is_narrow, _PRODUCTS: is_narrow, _EMITTERS: _is_long(flat)}
    chosen = [name for name, is_on in rules.items() if is_on != (name in changed)]
    library = {"xla_cpu_experimental_ynn_fusion_type": ",".join(name for name in chosen if name != _EMITTERS)}
    return {**library, **(OLDER_EMITTERS if _EMITTERS in chosen else {})}


def _is_long(flat: FlatJaxpr) -> bool:
    """Whether XLA's older emitters are worth their slower loops and softmax.

    The newer ones take twice as long, and hold a megabyte for each fusion, which would be the process's peak.
    """
    has_loops = any(each.primitive.name in ("scan", "while") for each in flat.equations)
    return len(flat.equations) > (6000 if has_loops else 1200)
