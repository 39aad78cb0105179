"""What it takes to run a trace with symbolic sizes on padded arrays, and still get the exact answer.

The true elements of a padded axis come first, and the rest may hold anything. That is harmless until a primitive mixes
along the axis; then the padding must first be overwritten with the primitive's neutral value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from paddlejax._engine.arrays import Array, Size
from paddlejax._engine.jaxprs import ELEMENTWISE, FlatJaxpr, has_symbols, is_symbolic

Sizes = Sequence[Size]  # One for each axis.
Padding = Sequence[Sizes]  # For each axis: before, after, and perhaps between.
Fill = Callable[[Sequence[Array]], Array | float]  # What padding must hold, given the operands.


class Unmaskable(Exception):
    """A primitive that is not known to be safe on padded arrays."""


class MaskRule(NamedTuple):
    """A step combines, moves or numbers the positions along an axis of this size.

    Where the padding would reach the result, `repair(operands, true size)` changes the list of operands first.
    """

    size: Size
    repair: Callable[[list[Array], jax.Array], None] | None = None


Rules = Iterable[MaskRule]


def find_mask_rules(flat: FlatJaxpr) -> dict[int, list[MaskRule]]:
    """For each step that needs care, by its first result, how it mixes along symbolic axes."""
    found, constant = {}, set(flat.literals)
    for step in flat.equations:
        name, shapes = step.primitive.name, [flat.types[slot].shape for slot in step.operands]
        if name != "dim_as_value" and constant.issuperset(step.operands):
            constant.update(step.results)
        if name in _POSITION_BLIND or not has_symbols([step.params, shapes]):
            continue
        if name not in _RULES:
            raise Unmaskable(name)
        rules = _RULES[name](*shapes, **step.params, constant_index=constant.issuperset(step.operands[-1:]))
        found[step.results[0]] = [rule for rule in rules if is_symbolic(rule.size)]
    return found


def masked(operands: Sequence[Array], rules: Rules, true_sizes: Mapping[Size, jax.Array]) -> list[Array]:
    """The operands with their padding neutralised."""
    result = list(operands)
    for size, repair in rules:
        if repair:
            repair(result, true_sizes[size])
    return result


def _filled(shape: Sizes, axis: int, fill: Fill | None, operand: int = 0) -> MaskRule:
    """The padding along `axis` must hold `fill(operands)`, unless that is None."""
    if fill is None:
        return MaskRule(shape[axis])

    def repair(operands: list[Array], size: jax.Array) -> None:
        x = operands[operand]
        inside = lax.broadcasted_iota(np.int32, x.shape, axis) < size
        operands[operand] = lax.select(inside, x, jnp.full(x.shape, fill(operands), x.dtype))

    return MaskRule(shape[axis], repair)


def _clamped(last: Size, column: int) -> MaskRule:
    """A gather would clamp this column of its indices against the padded size, and not the true one."""

    def repair(operands: list[Array], last: jax.Array) -> None:
        operands[1] = jnp.asarray(operands[1]).at[..., column].min(last.astype(operands[1].dtype))

    return MaskRule(last, repair)


def _refuse(sizes: object, what: str) -> None:
    if has_symbols(sizes):
        raise Unmaskable(what)


def _zero(operands: Sequence[Array]) -> float:
    return 0


def _lowest(operands: Sequence[Array]) -> float:
    dtype = operands[0].dtype
    return False if dtype.kind == "b" else jnp.iinfo(dtype).min if dtype.kind in "iu" else -np.inf


def _highest(operands: Sequence[Array]) -> float:
    dtype = operands[0].dtype
    return True if dtype.kind == "b" else jnp.iinfo(dtype).max if dtype.kind in "iu" else np.inf


def _reduction(fill: Fill) -> Callable[..., Rules]:
    return lambda shape, *, axes, **_: (_filled(shape, axis, fill) for axis in axes)


def _window(fill: Fill) -> Callable[..., Rules]:
    def rule(shape: Sizes, *, window_dimensions: Sizes, window_strides: Sizes, padding: Padding, **_: object) -> Rules:
        _refuse([window_dimensions, window_strides, [low for low, _ in padding]], "a window that moves with the size")
        for axis, (width, stride, edges) in enumerate(zip(window_dimensions, window_strides, padding)):
            if (width, stride, *edges) != (1, 1, 0, 0):
                yield _filled(shape, axis, fill if edges[1] != 0 else None)

    return rule


def _convolution(x: Sizes, w: Sizes, *, padding: Padding, lhs_dilation: Sizes, **params: Any) -> Rules:
    _, feature, *spatial = params["dimension_numbers"].lhs_spec
    _refuse([w, x[feature], [low for low, _ in padding]], "a convolution whose filter or padding moves with the size")
    for axis, (_, high), spread in zip(spatial, padding, lhs_dilation):
        yield _filled(x, axis, _zero if is_symbolic(high) or high >= spread else None)


def _dot(x: Sizes, y: Sizes, *, dimension_numbers: lax.DotDimensionNumbers, **_: object) -> Rules:
    for position, (shape, axes) in enumerate(zip((x, y), dimension_numbers[0])):
        yield from (_filled(shape, axis, _zero, position) for axis in axes)  # Both, as zero times NaN is NaN.


def _pad(shape: Sizes, value: Sizes, *, padding_config: Padding, **_: object) -> Rules:
    for axis, (low, high, gap) in enumerate(padding_config):
        _refuse([low, gap], "padding that moves with the size")
        if (low, high, gap) != (0, 0, 0):
            yield _filled(shape, axis, (lambda operands: operands[1]) if high != 0 else None)
            yield MaskRule(high)


def _reshape(shape: Sizes, *, new_sizes: Sizes, dimensions: Sizes | None, **_: object) -> Rules:
    """Safe if each symbolic axis is the outermost of those that it merges with or splits into."""
    if dimensions is not None:
        raise Unmaskable("a reshape that transposes")
    old, new = ([size for size in sizes if size != 1] for sizes in (shape, new_sizes))
    while old and new:
        before, after = old.pop(), new.pop()
        while before != after:
            grow_old = not is_symbolic(before) and (is_symbolic(after) or before < after)
            if is_symbolic(before if grow_old else after) or not (old if grow_old else new):
                raise Unmaskable("a reshape that buries a padded axis")
            before, after = (before * old.pop(), after) if grow_old else (before, after * new.pop())
    return ()


def _slice(shape: Sizes, *, start_indices: Sizes, limit_indices: Sizes, strides: Sizes | None, **_: object) -> Rules:
    _refuse([start_indices, strides], "a slice that starts at a symbolic position")
    for size, *bounds in zip(shape, start_indices, limit_indices, strides or [1] * len(shape)):
        if bounds != [0, size, 1]:
            yield MaskRule(size)


def _concatenate(*shapes: Sizes, dimension: int, **_: object) -> Rules:
    _refuse([shape[dimension] for shape in shapes[:-1]], "a concatenation along a padded axis")
    yield MaskRule(shapes[-1][dimension])


def _gather(shape: Sizes, indices: Sizes, *, slice_sizes: Sizes, constant_index: bool, **params: Any) -> Rules:
    numbers, mode = params["dimension_numbers"], params["mode"]
    for axis, (size, taken) in enumerate(zip(shape, slice_sizes)):
        if axis in numbers.start_index_map:
            _refuse([0 if constant_index else taken], "a slice whose start and size both vary")
            _refuse([size if mode == lax.GatherScatterMode.FILL_OR_DROP else 0], "a filling gather on a padded axis")
            yield MaskRule(size)
            if mode == lax.GatherScatterMode.CLIP:
                yield _clamped(size - taken, numbers.start_index_map.index(axis))
        elif taken != size and axis not in numbers.operand_batching_dims:
            yield MaskRule(size)


def _unpadded(parameter: str) -> Callable[..., Rules]:
    def rule(shape: Sizes, **params: int | Sequence[int]) -> Rules:
        _refuse([shape[axis] for axis in np.ravel(params[parameter])], "a reversal or split along a padded axis")
        return ()

    return rule


_POSITION_BLIND = ELEMENTWISE | {"broadcast_in_dim", "squeeze", "stack", "transpose"}
_RULES: dict[str, Callable[..., Rules]] = {
    "dim_as_value": lambda *, dim, **_: [MaskRule(dim)],
    "iota": lambda *, shape, dimension, **_: [MaskRule(shape[dimension])],
    **dict.fromkeys(["reduce_sum", "reduce_or"], _reduction(_zero)),
    **dict.fromkeys(["reduce_prod", "reduce_and"], _reduction(lambda operands: 1)),
    **dict.fromkeys(["reduce_max", "argmax"], _reduction(_lowest)),
    **dict.fromkeys(["reduce_min", "argmin"], _reduction(_highest)),
    "cumsum": lambda shape, *, axis, **_: [_filled(shape, axis, _zero)],
    "reduce_window_sum": _window(_zero),
    "reduce_window_max": _window(_lowest),
    "conv_general_dilated": _convolution,
    "dot_general": _dot,
    "pad": _pad,
    "reshape": _reshape,
    "slice": _slice,
    "concatenate": _concatenate,
    "gather": _gather,
    "rev": _unpadded("dimensions"),
    **dict.fromkeys(["split", "unstack", "top_k"], _unpadded("axis")),
}
