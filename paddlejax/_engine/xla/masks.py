"""Runs a trace with symbolic sizes on padded arrays, and still gets the exact answer.

The true elements of a padded axis come first, and the rest may hold anything. That is harmless until a primitive mixes
along the axis; then the padding must first be overwritten with the primitive's neutral value. A primitive that moves
elements along the axis must move them by the true size, which is a run-time value.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Unpack, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

from paddlejax._engine.arrays import Size
from paddlejax._engine.jax_compat import bind, scan_counts
from paddlejax._engine.jaxprs import ELEMENTWISE, Equation, FlatJaxpr, Results, flatten, has_symbols, is_symbolic
from paddlejax._engine.symbolic import concrete
from paddlejax._engine.xla import scans
from paddlejax._engine.xla.cpu_convolution import Params

Sizes = Sequence[Size]  # One for each axis.
Padding = Sequence[Sizes]  # For each axis: before, after, and perhaps between.
Fill = Callable[[np.dtype], float]
Rule = Callable[..., Results]  # Of a PaddedEquation, the padded operands, and the parameters as they were traced.


class Unmaskable(Exception):
    """A primitive that is not known to be safe on padded arrays."""


class Bucket:
    """What symbolic sizes are padded to, and their run-time values."""

    def __init__(self, padded: Mapping[Size, int], true: Callable[[Size], Array], is_cpu: bool = False) -> None:
        self.padded, self.true, self.is_cpu = padded, true, is_cpu
        self.mixed: dict[int, list[Size]] = {}  # By an equation's first result, the sizes along which it mixes.

    def run(self, flat: FlatJaxpr, inputs: Sequence[Array], mixed: list[Size] | None = None) -> list[Array]:
        def apply(equation: Equation, *operands: Array) -> Results:
            name, shapes = equation.primitive.name, [flat.types[slot].shape for slot in equation.operands]
            own = self.mixed.setdefault(equation.results[0], []) if mixed is None else mixed
            at = PaddedEquation(self, equation, shapes, [flat.types[slot] for slot in equation.results], own)
            if name in _POSITION_BLIND or not has_symbols([equation.params, shapes]):
                return at.bind(*operands)
            if name not in _RULES:
                raise Unmaskable(name)
            return _RULES[name](at, *operands, **equation.params)

        return flat.run(inputs, apply)


class PaddedEquation(NamedTuple):
    """An equation in a bucket, with the symbolic shapes of its operands and the types of its results."""

    bucket: Bucket
    equation: Equation
    shapes: Sequence[Sizes]
    results: Sequence[jax.core.ShapedArray]
    mixed: list[Size]

    def bind(self, *operands: Array, **changes: object) -> Array:
        """The primitive itself, at the padded sizes."""
        params = {name: concrete(each, self.bucket.padded) for name, each in (self.equation.params | changes).items()}
        return cast(Array, bind(self.equation.primitive, params, *operands))

    def padded(self, sizes: Sizes) -> list[int]:
        return [self.bucket.padded[size] for size in sizes]

    def mixes(self, *sizes: Size) -> None:
        """Note that the positions along axes of these sizes are not independent of each other."""
        self.mixed.extend(filter(is_symbolic, sizes))

    def true(self, size: Size) -> Array:
        self.mixes(size)
        return self.bucket.true(size) if is_symbolic(size) else jnp.int32(size)

    def filled(self, x: Array, shape: Sizes, axes: Iterable[int], value: Array | complex) -> Array:
        """`x` with this value in its padding along these axes."""
        for axis in (each for each in axes if is_symbolic(shape[each])):
            inside = lax.broadcasted_iota(np.int32, x.shape, axis) < self.true(shape[axis])
            x = lax.select(inside, x, jnp.full(x.shape, value, x.dtype))
        return x


def _refuse(sizes: object, what: str) -> None:
    if has_symbols(sizes):
        raise Unmaskable(what)


def _lowest(dtype: np.dtype) -> float:
    return False if dtype.kind == "b" else jnp.iinfo(dtype).min if dtype.kind in "iu" else -np.inf


def _highest(dtype: np.dtype) -> float:
    return True if dtype.kind == "b" else jnp.iinfo(dtype).max if dtype.kind in "iu" else np.inf


# Primitives that mix


def _reduction(fill: Fill) -> Rule:
    return lambda at, x, *, axes, **_: at.bind(at.filled(x, at.shapes[0], axes, fill(x.dtype)))


def _running(fill: Fill) -> Rule:
    return lambda at, x, *, axis, **_: at.bind(at.filled(x, at.shapes[0], [axis], fill(x.dtype)))


def _sort(at: PaddedEquation, *operands: Array, dimension: int, num_keys: int, is_stable: bool) -> Array:
    """The padding ties with the last of all keys, and a stable sort leaves it behind them."""

    def keyed(x: Array) -> Array:
        last = (
            _highest(x.dtype) if x.dtype.kind in "biu" else complex(np.nan, np.nan) if x.dtype.kind == "c" else np.nan
        )
        return at.filled(x, at.shapes[0], [dimension], last)

    is_stable = is_stable or is_symbolic(at.shapes[0][dimension])
    return at.bind(*map(keyed, operands[:num_keys]), *operands[num_keys:], is_stable=is_stable)


def _top_k(at: PaddedEquation, x: Array, *, k: Size, axis: int, **_: object) -> Array:
    """XLA ranks floats by their bits, so that a negative NaN is the least. Of equals, it takes the first."""
    _refuse(k, "a count that moves with the size")
    least = _lowest(x.dtype) if x.dtype.kind in "biu" else np.copysign(np.nan, -1).astype(x.dtype)
    return at.bind(at.filled(x, at.shapes[0], [axis], least))


def _windowed(at: PaddedEquation, x: Array, shape: Sizes, value: float) -> Array:
    """`x`, with `value` wherever a true window may reach its padding."""
    widths, strides, padding = (at.equation.params[name] for name in ("window_dimensions", "window_strides", "padding"))
    _refuse([widths, strides, [low for low, _ in padding]], "a window that moves with the size")
    at.mixes(*[size for size, width, stride in zip(shape, widths, strides) if (width, stride) != (1, 1)])
    return at.filled(x, shape, [axis for axis, (_, high) in enumerate(padding) if high != 0], value)


def _window(fill: Fill) -> Rule:
    return lambda at, x, **_: at.bind(_windowed(at, x, at.shapes[0], fill(x.dtype)))


def _to_maxima(at: PaddedEquation, source: Array, x: Array, *, select_prim: core.Primitive, **_: object) -> Array:
    loser = _lowest(x.dtype) if select_prim is lax.ge_p else _highest(x.dtype)
    return at.bind(at.filled(source, at.shapes[0], range(source.ndim), 0), _windowed(at, x, at.shapes[1], loser))


def _convolution(at: PaddedEquation, x: Array, w: Array, **p: Unpack[Params]) -> Array:
    """In a filter's gradient, `w` has padded axes too, and the features are the batch."""
    (batch, feature, *spatial), (_, *summed), _ = p["dimension_numbers"]
    x_shape, w_shape = at.shapes
    _refuse([low for low, _ in p["padding"]], "a convolution whose padding moves with the size")
    if max(p["feature_group_count"], p["batch_group_count"]) > 1:
        grouped = x_shape[feature if p["feature_group_count"] > 1 else batch], w_shape[p["dimension_numbers"][1][0]]
        _refuse(grouped, "a convolution whose groups move with the size")
    at.mixes(*[x_shape[axis] for axis in spatial])
    reached = [
        axis
        for axis, tap, (_, high), spread in zip(spatial, summed[1:], p["padding"], p["lhs_dilation"])
        if has_symbols([high, w_shape[tap]]) or high >= spread
    ]
    return at.bind(at.filled(x, x_shape, [feature, *reached], 0), at.filled(w, w_shape, summed, 0))


def _dot(at: PaddedEquation, *operands: Array, dimension_numbers: lax.DotDimensionNumbers, **_: object) -> Array:
    # Both, as zero times NaN is NaN.
    return at.bind(*[at.filled(*each, 0) for each in zip(operands, at.shapes, dimension_numbers[0])])


def _scan(at: PaddedEquation, *operands: Array, jaxpr: core.ClosedJaxpr, **p: Size) -> list[Array]:
    """It turns only as often as the true length says."""
    body, counts = functools.partial(at.bucket.run, flatten(jaxpr), mixed=at.mixed), scan_counts(p)
    stacks = [jnp.zeros(at.padded(each.shape), each.dtype) for each in at.results[counts[1] :]]
    return scans.as_loop(body, operands, counts, stacks, at.true(p["length"]), bool(p["reverse"]), at.bucket.is_cpu)


def _cond(
    at: PaddedEquation, index: Array, *operands: Array, branches: Sequence[core.ClosedJaxpr], **_: object
) -> Results:
    sides = [functools.partial(at.bucket.run, flatten(each), mixed=at.mixed) for each in branches]
    return lax.switch(index, sides, operands)


def _while(
    at: PaddedEquation, *operands: Array, cond_nconsts: int, body_nconsts: int, **p: core.ClosedJaxpr
) -> Results:
    test, body, first = flatten(p["cond_jaxpr"]), flatten(p["body_jaxpr"]), cond_nconsts + body_nconsts
    return lax.while_loop(
        lambda state: at.bucket.run(test, [*operands[:cond_nconsts], *state], at.mixed)[0],
        lambda state: at.bucket.run(body, [*operands[cond_nconsts:first], *state], at.mixed),
        list(operands[first:]),
    )


# Primitives that move


def _lengthened(x: Array, extra: Mapping[int, int]) -> Array:
    """XLA moves a window back if it sticks out, and a padded one may where the true one does not."""
    config = [(0, extra.get(axis, 0), 0) for axis in range(x.ndim)]
    return lax.pad(x, np.zeros((), x.dtype), config) if extra else x


def _from(x: Array, axis: int, start: Array, length: int) -> Array:
    return lax.dynamic_slice_in_dim(_lengthened(x, {axis: length}), start, length, axis)


def _slice(at: PaddedEquation, x: Array, *, start_indices: Sizes, limit_indices: Sizes, strides: Sizes | None) -> Array:
    _refuse(strides, "a stride that moves with the size")
    bounds = list(zip(start_indices, limit_indices))
    for axis, (size, (start, limit)) in enumerate(zip(at.shapes[0], bounds)):
        if (start, limit, strides[axis] if strides else 1) != (0, size, 1):
            at.mixes(size)
        if is_symbolic(start):
            bounds[axis] = 0, at.bucket.padded[limit - start]
            x = _from(x, axis, at.true(start), bounds[axis][1])
    starts, limits = zip(*bounds)
    return at.bind(x, start_indices=starts, limit_indices=limits)


def _split(at: PaddedEquation, x: Array, *, sizes: Sizes, axis: int) -> Results:
    if not is_symbolic(at.shapes[0][axis]):
        return at.bind(x)
    at.mixes(at.shapes[0][axis])
    return [_from(x, axis, at.true(sum(sizes[:n])), length) for n, length in enumerate(at.padded(sizes))]


def _reverse(at: PaddedEquation, x: Array, *, dimensions: Sequence[int]) -> Array:
    x = at.bind(x)
    for axis in (each for each in dimensions if is_symbolic(at.shapes[0][each])):
        x = _from(x, axis, x.shape[axis] - at.true(at.shapes[0][axis]), x.shape[axis])
    return x


def _tile(at: PaddedEquation, x: Array, *, reps: Sizes) -> Array:
    for axis, (size, count) in enumerate(zip(at.shapes[0], reps)):
        if count != 1:
            at.mixes(count)
            x = jnp.take(x, lax.iota(np.int32, at.bucket.padded[size * count]) % at.true(size), axis, mode="clip")
    return x


def _concatenate(at: PaddedEquation, *parts: Array, dimension: int) -> Array:
    """Each part overwrites the padding of the one before."""
    sizes, joined = [shape[dimension] for shape in at.shapes], at.bind(*parts)
    at.mixes(*sizes)
    for number, part in enumerate(parts):
        if is_symbolic(start := sum(sizes[:number])):
            joined = lax.dynamic_update_slice_in_dim(joined, part, at.true(start), dimension)
    return joined


def _pad(at: PaddedEquation, x: Array, value: Array, *, padding_config: Padding) -> Array:
    config = list(padding_config)
    _refuse([gap for _, _, gap in config], "a gap that moves with the size")
    for axis, (size, (low, high, gap)) in enumerate(zip(at.shapes[0], padding_config)):
        if is_symbolic(low):
            places = lax.iota(np.int32, at.bucket.padded[at.results[0].shape[axis]]) - at.true(low)
            is_own = (places >= 0) & (places % (gap + 1) == 0) & (places // (gap + 1) < at.true(size))
            others = [each for each in range(x.ndim) if each != axis]
            x = jnp.where(lax.expand_dims(is_own, others), jnp.take(x, places // (gap + 1), axis, mode="clip"), value)
            config[axis] = 0, 0, 0
        elif (low, high, gap) != (0, 0, 0):
            at.mixes(size, high)
            x = at.filled(x, at.shapes[0], [axis] if high != 0 else [], value)
    return at.bind(x, value, padding_config=config)


def _keeps_padding_last(old: Sizes, new: Sizes) -> bool:
    """Whether each symbolic axis is the outermost of those that it merges with or splits into."""
    old, new = ([size for size in sizes if size != 1] for sizes in (old, new))
    while old and new:
        before, after = old.pop(), new.pop()
        while before != after:
            grow_old = not is_symbolic(before) and (is_symbolic(after) or before < after)
            if is_symbolic(before if grow_old else after) or not (old if grow_old else new):
                return False
            before, after = (before * old.pop(), after) if grow_old else (before, after * new.pop())
    return True


def _reshape(at: PaddedEquation, x: Array, *, new_sizes: Sizes, dimensions: Sizes | None, **_: object) -> Array:
    """Where padding would be buried among true elements, those are gathered by their true positions."""
    old, new = list(at.shapes[0]), list(new_sizes)
    if dimensions is not None:
        x, old = x.transpose(dimensions), [old[axis] for axis in dimensions]
    if _keeps_padding_last(old, new):
        return x.reshape(at.padded(new))
    outer, inner = list[Size](), list[Size]()
    for kept, end in (outer, 0), (inner, -1):
        while len(old) > 1 and len(new) > 1 and old[end] == new[end]:
            kept.append(old.pop(end))
            del new[end]
    at.mixes(*old, *new)
    places, source = jnp.int32(0), jnp.int32(0)
    for size, along in zip(new, jnp.indices(at.padded(new), np.int32, sparse=True)):
        places = places * at.true(size) + along
    for number, size in reversed(list(enumerate(old))):
        places, along = (lax.div(places, at.true(size)), lax.rem(places, at.true(size))) if number else (places, places)
        source += along * math.prod(at.padded(old[number + 1 :]))
    rows = x.reshape(*at.padded(outer), -1, *at.padded(inner[::-1]))
    return jnp.take(rows, source, len(outer), mode="clip")


def _clamped(at: PaddedEquation, starts: Sequence[Array], sizes: Sizes) -> tuple[list[Array], dict[int, int]]:
    """A window's starts as XLA would clamp them at the true sizes, and how far it may then stick out."""
    lasts = [at.true(whole - size) for whole, size in zip(at.shapes[0], sizes)]
    at.mixes(*[whole for whole, size in zip(at.shapes[0], sizes) if whole != size])
    moving = [axis for axis, size in enumerate(sizes) if is_symbolic(size) and size != at.shapes[0][axis]]
    clamped = [jnp.clip(start, 0, last).astype(np.int32) for start, last in zip(starts, lasts)]
    return clamped, {axis: at.bucket.padded[sizes[axis]] for axis in moving}


def _dynamic_slice(at: PaddedEquation, x: Array, *starts: Array, slice_sizes: Sizes) -> Array:
    clamped, extra = _clamped(at, starts, slice_sizes)
    return at.bind(_lengthened(x, extra), *clamped)


def _dynamic_update_slice(at: PaddedEquation, x: Array, update: Array, *starts: Array) -> Array:
    clamped, extra = _clamped(at, starts, at.shapes[1])
    longer = _lengthened(x, extra)
    if extra:
        is_new = at.filled(jnp.ones(update.shape, bool), at.shapes[1], extra, False)
        update = lax.select(is_new, update, lax.dynamic_slice(longer, clamped, update.shape))
    return lax.slice(at.bind(longer, update, *clamped), [0] * x.ndim, x.shape)


def _addressed(
    at: PaddedEquation, x: Array, indices: Array, axes: Sequence[int], window: Sizes
) -> tuple[Array, Array, list[int]]:
    """A gather's or scatter's operand and indices, such that the bounds are the true ones. Also the axes it cuts."""
    shape, indices = at.shapes[0], jnp.asarray(indices)
    mode, modes = at.equation.params["mode"], lax.GatherScatterMode
    clips = mode == modes.CLIP or (mode != modes.FILL_OR_DROP and at.equation.primitive.name == "gather")
    for column, axis in enumerate(axes):
        last, own = at.true(shape[axis] - window[axis]), indices[..., column]
        at.mixes(shape[axis])
        own = jnp.clip(own, 0, last) if clips else jnp.where(own > last, _highest(own.dtype), own)
        indices = indices.at[..., column].set(own.astype(indices.dtype))
    cut = [axis for axis, (whole, size) in enumerate(zip(shape, window)) if whole != size]
    return _lengthened(x, {n: at.bucket.padded[window[n]] for n in axes if is_symbolic(window[n])}), indices, cut


def _gather(
    at: PaddedEquation, x: Array, indices: Array, *, dimension_numbers: lax.GatherDimensionNumbers, **p: Sizes
) -> Array:
    x, indices, cut = _addressed(at, x, indices, dimension_numbers.start_index_map, p["slice_sizes"])
    at.mixes(*[at.shapes[0][axis] for axis in cut if axis not in dimension_numbers.operand_batching_dims])
    return at.bind(x, indices, unique_indices=False, indices_are_sorted=False)


def _scatter(
    at: PaddedEquation,
    x: Array,
    indices: Array,
    updates: Array,
    *,
    dimension_numbers: lax.ScatterDimensionNumbers,
    **_: object,
) -> Array:
    """The updates that are padding are sent out of range, where they are dropped."""
    n, (shape, index_shape, update_shape) = dimension_numbers, at.shapes
    sizes = iter([update_shape[axis] for axis in n.update_window_dims])
    window = [
        1 if axis in (*n.inserted_window_dims, *n.operand_batching_dims) else next(sizes) for axis in range(x.ndim)
    ]
    longer, indices, cut = _addressed(at, x, indices, n.scatter_dims_to_operand_dims, window)
    at.mixes(*[shape[axis] for axis in cut if axis not in n.operand_batching_dims])
    if at.equation.primitive.name == "scatter-add":
        updates = at.filled(
            updates, update_shape, n.update_window_dims if has_symbols([window[a] for a in cut]) else (), 0
        )
    else:
        _refuse([window[axis] for axis in cut], "a write to a part of a padded axis")
    rows = [axis for axis in range(indices.ndim - 1) if axis not in n.scatter_indices_batching_dims]
    _refuse([index_shape[axis] for axis in rows if not indices.shape[-1]], "a scatter without indices")
    indices = at.filled(indices, index_shape, rows, _highest(indices.dtype))
    dropping = lax.GatherScatterMode.FILL_OR_DROP
    result = at.bind(longer, indices, updates, mode=dropping, unique_indices=False, indices_are_sorted=False)
    return lax.slice(result, [0] * x.ndim, x.shape)


def _iota(at: PaddedEquation, *, shape: Sizes, dimension: int, **_: object) -> Array:
    at.mixes(shape[dimension])
    return at.bind()


def _unstack(at: PaddedEquation, x: Array, *, axis: int) -> Array:
    _refuse(at.shapes[0][axis], "unstack along a padded axis")
    return at.bind(x)


_POSITION_BLIND = ELEMENTWISE | {"broadcast_in_dim", "squeeze", "stack", "transpose", "optimization_barrier"}
_POSITION_BLIND |= {"shift_left", "shift_right_logical", "shift_right_arithmetic", "bitcast_convert_type"}
_POSITION_BLIND |= {"erf_inv", "lgamma", "digamma", "nextafter", "real", "imag", "conj", "complex"}
_RULES: dict[str, Rule] = {
    "dim_as_value": lambda at, *, dim: at.true(dim).astype(at.results[0].dtype),
    "iota": _iota,
    **dict.fromkeys(["reduce_sum", "reduce_or"], _reduction(lambda dtype: 0)),
    **dict.fromkeys(["reduce_prod", "reduce_and"], _reduction(lambda dtype: 1)),
    **dict.fromkeys(["reduce_max", "argmax"], _reduction(_lowest)),
    **dict.fromkeys(["reduce_min", "argmin"], _reduction(_highest)),
    "cumsum": _running(lambda dtype: 0),
    "cumprod": _running(lambda dtype: 1),
    **dict.fromkeys(["cummax", "cumlogsumexp"], _running(_lowest)),
    "cummin": _running(_highest),
    "sort": _sort,
    "top_k": _top_k,
    "reduce_window_sum": _window(lambda dtype: 0),
    "reduce_window_max": _window(_lowest),
    "select_and_scatter_add": _to_maxima,
    "conv_general_dilated": _convolution,
    "dot_general": _dot,
    "scan": _scan,
    "cond": _cond,
    "while": _while,
    "slice": _slice,
    "split": _split,
    "tile": _tile,
    "rev": _reverse,
    "concatenate": _concatenate,
    "pad": _pad,
    "reshape": _reshape,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
    **dict.fromkeys(["scatter", "scatter-add", "scatter-max", "scatter-min"], _scatter),
    "unstack": _unstack,
}
