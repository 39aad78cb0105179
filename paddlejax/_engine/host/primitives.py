"""JAX's primitives on NumPy, so that a new shape never waits for the compiler. One that is not here goes to JAX."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from types import NotImplementedType
from typing import cast

import numpy as np
from jax import lax
from jax.extend import core
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from paddlejax._core import settings
from paddlejax._core.errors import Unavailable
from paddlejax._engine.host import linalg, windows
from paddlejax._engine.host.windows import Ints, Result
from paddlejax._engine.jax_compat import bind, scan_counts
from paddlejax._engine.jaxprs import Equation, FlatJaxpr, flatten

Array = np.ndarray
Results = list[Array] | NotImplementedType
Rule = Callable[..., ArrayLike]  # Of a primitive's operands and parameters. It may give NotImplemented.


def evaluate(flat: FlatJaxpr, inputs: Sequence[Array]) -> list[Array]:
    """Run a traced function on NumPy arrays."""

    def apply(step: Equation, *operands: Array) -> Array | list[Array]:
        rule = _RULES.get(step.primitive.name)
        result = rule(*map(np.asarray, operands), **step.params) if rule else NotImplemented
        if result is NotImplemented:
            if settings.is_kept_to_the_host():
                raise Unavailable(f"{step.primitive} needs XLA for these inputs, and XLA cannot run after a fork")
            result = bind(step.primitive, step.params, *operands)
        if step.primitive.multiple_results:
            return [np.asarray(each, flat.types[slot].dtype) for each, slot in zip(cast(Results, result), step.results)]
        return np.asarray(result, flat.types[step.results[0]].dtype)

    return flat.run(inputs, apply)


@functools.lru_cache(maxsize=256)
def _flat(closed: core.ClosedJaxpr) -> FlatJaxpr:
    return flatten(closed)


def _special(name: str) -> Rule:
    def rule(*operands: Array, **_: object) -> Array:
        from scipy import special

        return getattr(special, name)(*[x if x.itemsize >= 4 else x.astype(np.float32) for x in operands])

    return rule


# P in erf(x) = tanh(x P(x^2)), from the highest power down. It is a minimax fit on [0, 4], good to two float32 steps.
_ERF = 5.689228e-9, 2.216277e-8, -4.7546783e-6, 8.4461996e-5, -6.1462535e-4, -1.9543333e-4, 0.102769897, 1.12837925


def _erf(x: Array) -> Array:
    """SciPy takes up to a second to import, and goes element by element."""
    if x.itemsize > 4:
        return np.asarray(_special("erf")(x))
    x = x.astype(np.float32, copy=False).clip(-4, 4)
    square = x * x
    total = square * _ERF[0]
    for coefficient in _ERF[1:-1]:
        total += coefficient
        total *= square
    return np.tanh((total + _ERF[-1]) * x)


def _integer_power(x: Array, *, y: int) -> Array:
    return functools.reduce(np.multiply, [x] * y) if 2 < y <= 4 else x**y  # NumPy would call `pow` for each element.


def _polynomial(*operands: Array) -> Array:
    x, *coefficients = np.broadcast_arrays(*operands)
    return functools.reduce(lambda total, each: total * x + each, coefficients[::-1])


def _divide(x: Array, y: Array, **_: object) -> Array:
    return (x - np.fmod(x, y)) // y if x.dtype.kind in "iu" else x / y


def _select(which: Array, *cases: Array, **_: object) -> Array:
    if len(cases) != 2:
        return np.choose(which, cases, mode="clip")
    no, yes = cases
    if yes.size > 4096 and yes.dtype.kind == "f" and not any(no.strides) and not any(no.flat[0].tobytes()):
        return windows.masked(yes, which.astype(bool, copy=False))  # As in relu's gradient.
    return np.where(which, yes, no)


def _broadcast(x: Array, *, shape: Ints, broadcast_dimensions: Ints, **_: object) -> Array:
    sizes = dict(zip(broadcast_dimensions, x.shape))
    x = x.reshape([sizes.get(axis, 1) for axis in range(len(shape))])
    return x if x.shape == shape else np.broadcast_to(x, shape)


def _window_at(shape: Ints, starts: Sequence[Array], sizes: Ints) -> tuple[slice, ...]:
    firsts = [min(max(int(start), 0), n - size) for n, start, size in zip(shape, starts, sizes)]
    return tuple(slice(first, first + size) for first, size in zip(firsts, sizes))


def _split(x: Array, *, sizes: Ints, axis: int) -> list[Array]:
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [x[(slice(None),) * axis + (slice(*each),)] for each in bounds]


def _update_slice(x: Array, update: Array, *starts: Array, **_: object) -> Array:
    x = x.copy()
    x[_window_at(x.shape, starts, update.shape)] = update
    return x


def _dot(x: Array, y: Array, *, dimension_numbers: lax.DotDimensionNumbers, **_: object) -> Array:
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    if x.ndim == y.ndim == 2 and len(x_summed) == 1 and not x_batch:
        return (x if x_summed[0] else x.T) @ (y.T if y_summed[0] else y)
    x_free = [axis for axis in range(x.ndim) if axis not in (*x_summed, *x_batch)]
    y_free = [axis for axis in range(y.ndim) if axis not in (*y_summed, *y_batch)]

    def stacked(a: Array, *groups: Ints) -> Array:
        sizes = [math.prod(a.shape[axis] for axis in group) for group in groups]
        return a.transpose([axis for group in groups for axis in group]).reshape(sizes)

    product = stacked(x, x_batch, x_free, x_summed) @ stacked(y, y_batch, y_summed, y_free)
    return product.reshape([x.shape[axis] for axis in (*x_batch, *x_free)] + [y.shape[axis] for axis in y_free])


def _widening(product: Rule) -> Rule:
    """NumPy would sum in the operands' own dtype. For integers that is slow too, and float64 holds their sums."""

    def rule(x: Array, y: Array, **params: object) -> ArrayLike:
        if x.itemsize < 4 and (sums := params["preferred_element_type"]) in (np.int32, np.float32):
            x, y = (each.astype(np.float64 if sums == np.int32 else np.float32) for each in (x, y))
        return product(x, y, **params)

    return rule


def _addresses(
    shape: Ints, indices: Array, sizes: Ints, mapped: Ints, batching: Ints, paired: Ints
) -> tuple[dict[int, Array], Array]:
    """For a gather or scatter: the clamped start of each window along every indexed axis, and which were in range."""
    starts, inside = {}, np.ones(indices.shape[:-1], bool)
    for column, axis in enumerate(mapped):
        starts[axis] = np.clip(indices[..., column], 0, shape[axis] - sizes[axis])
        inside &= starts[axis] == indices[..., column]
    for axis, own in zip(batching, paired):
        starts[axis] = np.arange(shape[axis]).reshape([-1 if each == own else 1 for each in range(inside.ndim)])
    return {axis: np.broadcast_to(start, inside.shape) for axis, start in sorted(starts.items())}, inside


def _gather(
    x: Array,
    indices: Array,
    *,
    dimension_numbers: lax.GatherDimensionNumbers,
    slice_sizes: Ints,
    mode: lax.GatherScatterMode,
    **p: object,
) -> Result:
    n = dimension_numbers
    starts, inside = _addresses(
        x.shape, indices, slice_sizes, n.start_index_map, n.operand_batching_dims, n.start_indices_batching_dims
    )
    if not starts or not x.size or (mode == lax.GatherScatterMode.FILL_OR_DROP and not inside.all()):
        return NotImplemented
    view = np.moveaxis(sliding_window_view(x, slice_sizes), list(starts), range(len(starts)))
    out = view[(*starts.values(), *[np.zeros((), int)] * (x.ndim - len(starts)))]
    out = out.squeeze(tuple(inside.ndim + axis for axis in (*n.collapsed_slice_dims, *n.operand_batching_dims)))
    return np.moveaxis(out, range(inside.ndim, out.ndim), n.offset_dims)


def _scatter(combine: np.ufunc | None) -> Rule:
    def rule(
        x: Array,
        indices: Array,
        updates: Array,
        *,
        dimension_numbers: lax.ScatterDimensionNumbers,
        mode: lax.GatherScatterMode,
        **_: object,
    ) -> Result:
        n, rank = dimension_numbers, indices.ndim - 1
        updates = np.moveaxis(updates, n.update_window_dims, range(rank, updates.ndim))
        updates = np.expand_dims(updates, [rank + axis for axis in (*n.inserted_window_dims, *n.operand_batching_dims)])
        sizes, mapped = updates.shape[rank:], n.scatter_dims_to_operand_dims
        starts, inside = _addresses(
            x.shape, indices, sizes, mapped, n.operand_batching_dims, n.scatter_indices_batching_dims
        )
        kept = np.ones_like(inside) if mode == lax.GatherScatterMode.CLIP else inside
        x, offsets, apart = x.copy(), np.ix_(*map(range, sizes)), (-1,) + (1,) * x.ndim
        where = tuple(each + (starts[a][kept].reshape(apart) if a in starts else 0) for a, each in enumerate(offsets))
        updates = updates[kept] if starts else updates.reshape(sizes)
        if combine:
            places = np.ravel_multi_index(where, x.shape) if x.ndim else 0  # `at` is fast only on vectors.
            combine.at(x.reshape(-1), np.broadcast_to(places, updates.shape).ravel(), updates.ravel())
        else:
            x[where] = updates
        return x

    return rule


def _total_order(x: Array) -> Array:
    """Integers in XLA's order of floats, which is that of their bits: -NaN, -inf, -0, 0, inf, NaN."""
    if x.dtype.kind not in "fV":
        return x
    bits = x.view(f"i{x.itemsize}")
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def _top_k(x: Array, *, k: int, axis: int = -1, **_: object) -> list[Array]:
    indices = np.take(np.argsort(~_total_order(x), axis, stable=True), range(k), axis)
    return [np.take_along_axis(x, indices, axis), indices]


def _sort(*operands: Array, dimension: int, num_keys: int, **_: object) -> list[Array]:
    order = np.lexsort(operands[:num_keys][::-1], dimension)
    return [np.take_along_axis(each, order, dimension) for each in operands]


def _scan(*operands: Array, jaxpr: core.ClosedJaxpr, length: int, reverse: bool, **p: object) -> Results:
    body, (fixed, carried) = _flat(jaxpr), scan_counts(p)
    if not length:
        return NotImplemented
    state, rows, order = list(operands[fixed : fixed + carried]), [], slice(None, None, -1 if reverse else 1)
    for i in range(length)[order]:
        results = evaluate(body, [*operands[:fixed], *state, *[each[i] for each in operands[fixed + carried :]]])
        state = results[:carried]
        rows.append(results[carried:])
    return state + [np.stack(column[order]) for column in zip(*rows)]


def _while(
    *operands: Array,
    cond_jaxpr: core.ClosedJaxpr,
    body_jaxpr: core.ClosedJaxpr,
    cond_nconsts: int,
    body_nconsts: int,
    **_: object,
) -> Results:
    split = cond_nconsts + body_nconsts
    state = list(operands[split:])
    while evaluate(_flat(cond_jaxpr), [*operands[:cond_nconsts], *state])[0]:
        state = evaluate(_flat(body_jaxpr), [*operands[cond_nconsts:split], *state])
    return state


def _linear_solve(*operands: Array, const_lengths: Ints, jaxprs: Sequence[core.ClosedJaxpr]) -> Results:
    (matvec, vecmat, own, _), (_, _, solve, _) = const_lengths, jaxprs
    return evaluate(_flat(solve), [*operands[matvec + vecmat :][:own], *operands[sum(const_lengths) :]])


def _running(combine: np.ufunc) -> Rule:
    def rule(x: Array, *, axis: int, reverse: bool) -> Array:
        return np.flip(combine.accumulate(np.flip(x, axis), axis), axis) if reverse else combine.accumulate(x, axis)

    return rule


def _bitcast(x: Array, *, new_dtype: np.dtype) -> Result:
    return x.view(new_dtype) if x.itemsize == np.dtype(new_dtype).itemsize else NotImplemented


def _complex(real: Array, imag: Array) -> Result:
    pairs = np.stack(np.broadcast_arrays(real, imag), -1)  # `real + 1j * imag` would make NaN of an infinite part.
    return np.ascontiguousarray(pairs).view(f"c{2 * real.itemsize}")[..., 0]


def _plain(function: Rule) -> Rule:
    return lambda *operands, **_: function(*operands)


def _reducer(combine: np.ufunc) -> Rule:
    def rule(x: Array, *, axes: Sequence[int], **_: object) -> Result:
        return combine.reduce(x, tuple(axes)) if x.size or combine.identity is not None else NotImplemented

    return rule


_UFUNCS = """abs acos acosh add asin asinh atan atan2 atanh ceil cos cosh exp exp2 expm1 floor log log1p log2 pow sign
    sin sinh sqrt square tan tanh conj real imag
    sub:subtract mul:multiply neg:negative max:maximum min:minimum rem:fmod eq:equal
    ne:not_equal lt:less le:less_equal gt:greater ge:greater_equal and:bitwise_and or:bitwise_or xor:bitwise_xor
    shift_left:left_shift shift_right_arithmetic:right_shift nextafter not:invert is_finite:isfinite"""

_RULES: dict[str, Rule] = {
    **{row.split(":")[0]: _plain(getattr(np, row.split(":")[-1])) for row in _UFUNCS.split()},
    **dict.fromkeys(["copy", "stop_gradient"], _plain(lambda x: x)),
    "convert_element_type": lambda x, new_dtype, **_: x if new_dtype.kind in "cb" else x.real,  # `evaluate` casts.
    "dim_as_value": lambda *, dim: dim,
    "optimization_barrier": lambda *operands: operands,
    "add_any": _plain(np.add),
    "shift_right_logical": _plain(lambda x, by: x.view(f"u{x.itemsize}") >> by.view(f"u{by.itemsize}")),
    "reduce_sum": _reducer(np.add),
    "reduce_prod": _reducer(np.multiply),
    "reduce_max": _reducer(np.maximum),
    "reduce_min": _reducer(np.minimum),
    "reduce_and": _reducer(np.bitwise_and),
    "reduce_or": _reducer(np.bitwise_or),
    "argmax": lambda x, *, axes, **_: x.argmax(axes[0]),
    "argmin": lambda x, *, axes, **_: x.argmin(axes[0]),
    "cumsum": _running(np.add),
    "cumprod": _running(np.multiply),
    "cummax": _running(np.maximum),
    "cummin": _running(np.minimum),
    "cumlogsumexp": _running(np.logaddexp),
    "lt_to": lambda x, y: _total_order(x) < _total_order(y),
    "le_to": lambda x, y: _total_order(x) <= _total_order(y),
    "top_k": _top_k,
    "sort": _sort,
    "complex": _complex,
    "logistic": _plain(lambda x: 1 / (1 + np.exp(-x))),
    "one_minus_square": _plain(lambda x: (1 + x) * (1 - x)),
    "polynomial": _plain(_polynomial),
    "rsqrt": _plain(lambda x: 1 / np.sqrt(x)),
    "erf": _erf,
    "erfc": _special("erfc"),
    "lgamma": lambda x: np.where(np.isinf(x), np.inf, _special("gammaln")(x)),
    "erf_inv": _special("erfinv"),
    "bessel_i0e": _special("i0e"),
    "bessel_i1e": _special("i1e"),
    "digamma": _special("psi"),
    "polygamma": _special("polygamma"),
    "igamma": _special("gammainc"),
    "igammac": _special("gammaincc"),
    **linalg.RULES,
    "custom_linear_solve": _linear_solve,
    "div": _divide,
    "integer_pow": _integer_power,
    "round": lambda x, *, rounding_method: np.rint(x) if rounding_method else np.trunc(x + np.copysign(0.5, x)),
    "clamp": _plain(lambda low, x, high: np.clip(x, low, high)),
    "select_n": _select,
    "iota": lambda *, shape, dimension, **_: np.broadcast_to(np.indices(shape, sparse=True)[dimension], shape),
    "broadcast_in_dim": _broadcast,
    "reshape": lambda x, *, new_sizes, dimensions, **_: (x.transpose(dimensions) if dimensions else x).reshape(
        new_sizes
    ),
    "squeeze": lambda x, *, dimensions: x.squeeze(dimensions),
    "transpose": lambda x, *, permutation: x.transpose(permutation),
    "rev": lambda x, *, dimensions: np.flip(x, dimensions),
    "tile": lambda x, *, reps: np.tile(x, reps),
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "unstack": lambda x, *, axis: list(np.moveaxis(x, axis, 0)),
    "split": _split,
    "slice": lambda x, *, start_indices, limit_indices, strides: x[
        tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))
    ],
    "dynamic_slice": lambda x, *starts, slice_sizes: x[_window_at(x.shape, starts, slice_sizes)],
    "dynamic_update_slice": _update_slice,
    "pad": windows.pad,
    "gather": _gather,
    "scatter": _scatter(None),
    "scatter-add": _scatter(np.add),
    "scatter-max": _scatter(np.maximum),
    "scatter-min": _scatter(np.minimum),
    "dot_general": _widening(_dot),
    "conv_general_dilated": _widening(windows.convolve),
    "reduce_window_sum": windows.pooling(np.add, 0),
    "select_and_scatter_add": windows.scatter_to_maxima,
    "reduce_window_max": windows.pooling(np.maximum, -np.inf),
    "scan": _scan,
    "while": _while,
    "cond": lambda index, *operands, branches, **_: evaluate(_flat(branches[index]), operands),
    "platform_index": lambda *, platforms: next(n for n, each in enumerate(platforms) if not each or "cpu" in each),
    "bitcast_convert_type": _bitcast,
}
