"""What it takes to run a trace with symbolic sizes on padded arrays, and still get the exact answer.

The true elements of a padded axis come first, and the rest may hold anything. That is harmless until a primitive mixes
along the axis; then the padding must first be overwritten with the primitive's neutral value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from paddlejax._engine.jaxprs import ELEMENTWISE, FlatJaxpr, has_symbols, is_symbolic


class Unmaskable(Exception):
    """A primitive that is not known to be safe on padded arrays."""


class MaskRule(NamedTuple):
    """A step combines, moves or numbers the positions along an axis of this size.

    Where the padding would reach the result, `repair(operands, true size)` changes the list of operands first.
    """

    size: Any
    repair: Callable[[list[Any], Any], None] | None = None


def find_mask_rules(flat: FlatJaxpr) -> dict[int, list[MaskRule]]:
    """For each step that needs care, by its first result, how it mixes along symbolic axes."""
    mixes, constant = {}, set(flat.literals)
    for step in flat.equations:
        name, shapes = step.primitive.name, [flat.types[slot].shape for slot in step.operands]
        if name != "dim_as_value" and constant.issuperset(step.operands):
            constant.update(step.results)
        if name in _POSITION_BLIND or not has_symbols([step.params, shapes]):
            continue
        if name not in _RULES:
            raise Unmaskable(name)
        rule = _RULES[name](*shapes, **step.params, constant_index=step.operands[-1:] and step.operands[-1] in constant)
        mixes[step.results[0]] = [mix for mix in rule if is_symbolic(mix.size)]
    return mixes


def masked(operands: Sequence[Any], mixes: Sequence[MaskRule], true_size: Callable[[Any], Any]) -> list[Any]:
    """The operands with their padding neutralised."""
    result = list(operands)
    for size, repair in mixes:
        if repair:
            repair(result, true_size(size))
    return result


def _filled(shape: Any, axis: int, fill: Any, operand: int = 0) -> MaskRule:
    """The padding along `axis` must hold `fill(operands)`, unless that is None."""

    def repair(operands: list[Any], size: Any) -> None:
        x = operands[operand]
        inside = lax.broadcasted_iota(np.int32, x.shape, axis) < size
        operands[operand] = lax.select(inside, x, jnp.full(x.shape, fill(operands), x.dtype))

    return MaskRule(shape[axis], repair if fill else None)


def _clamped(last: Any, column: int) -> MaskRule:
    """A gather would clamp this column of its indices against the padded size, and not the true one."""

    def repair(operands: list[Any], last: Any) -> None:
        operands[1] = operands[1].at[..., column].min(last.astype(operands[1].dtype))

    return MaskRule(last, repair)


def _refuse(condition: Any, what: str) -> None:
    if has_symbols(condition):
        raise Unmaskable(what)


def _zero(operands: Sequence[Any]) -> Any:
    return 0


def _one(operands: Sequence[Any]) -> Any:
    return 1


def _lowest(operands: Sequence[Any]) -> Any:
    dtype = operands[0].dtype
    return False if dtype.kind == "b" else jnp.iinfo(dtype).min if dtype.kind in "iu" else -np.inf


def _highest(operands: Sequence[Any]) -> Any:
    dtype = operands[0].dtype
    return True if dtype.kind == "b" else jnp.iinfo(dtype).max if dtype.kind in "iu" else np.inf


def _reduction(fill: Any) -> Callable[..., Iterator[MaskRule]]:
    return lambda shape, *, axes, **_: (_filled(shape, axis, fill) for axis in axes)


def _window(fill: Any) -> Callable[..., Iterator[MaskRule]]:
    def rule(shape: Any, *, window_dimensions: Any, window_strides: Any, padding: Any, **_: Any) -> Iterator[MaskRule]:
        _refuse([window_dimensions, window_strides, [low for low, _ in padding]], "a window that moves with the size")
        for axis, (width, stride, edges) in enumerate(zip(window_dimensions, window_strides, padding)):
            if (width, stride, *edges) != (1, 1, 0, 0):
                yield _filled(shape, axis, fill if edges[1] != 0 else None)

    return rule


def _convolution(
    x: Any, w: Any, *, dimension_numbers: Any, padding: Any, lhs_dilation: Any, **_: Any
) -> Iterator[MaskRule]:
    _, feature, *spatial = dimension_numbers.lhs_spec
    _refuse([w, x[feature], [low for low, _ in padding]], "a convolution whose filter or padding moves with the size")
    for axis, (_, high), spread in zip(spatial, padding, lhs_dilation):
        yield _filled(x, axis, _zero if is_symbolic(high) or high >= spread else None)


def _dot(x: Any, y: Any, *, dimension_numbers: Any, **_: Any) -> Iterator[MaskRule]:
    for position, (shape, axes) in enumerate(zip((x, y), dimension_numbers[0])):
        yield from (_filled(shape, axis, _zero, position) for axis in axes)  # Both, as zero times NaN is NaN.


def _pad(shape: Any, value: Any, *, padding_config: Any, **_: Any) -> Iterator[MaskRule]:
    for axis, (low, high, gap) in enumerate(padding_config):
        _refuse([low, gap], "padding that moves with the size")
        if (low, high, gap) != (0, 0, 0):
            yield _filled(shape, axis, (lambda operands: operands[1]) if high != 0 else None)
            yield MaskRule(high)


def _reshape(shape: Any, *, new_sizes: Any, dimensions: Any, **_: Any) -> Iterator[MaskRule]:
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
    return iter(())


def _slice(shape: Any, *, start_indices: Any, limit_indices: Any, strides: Any, **_: Any) -> Iterator[MaskRule]:
    _refuse([start_indices, strides], "a slice that starts at a symbolic position")
    for size, *bounds in zip(shape, start_indices, limit_indices, strides or [1] * len(shape)):
        if bounds != [0, size, 1]:
            yield MaskRule(size)


def _concatenate(*shapes: Any, dimension: int, **_: Any) -> Iterator[MaskRule]:
    _refuse([shape[dimension] for shape in shapes[:-1]], "a concatenation along a padded axis")
    yield MaskRule(shapes[-1][dimension])


def _gather(
    shape: Any, indices: Any, *, dimension_numbers: Any, slice_sizes: Any, mode: Any, **p: Any
) -> Iterator[MaskRule]:
    for axis, (size, taken) in enumerate(zip(shape, slice_sizes)):
        if axis in dimension_numbers.start_index_map:
            _refuse([0 if p["constant_index"] else taken], "a slice whose start and size both vary")
            _refuse([size if mode == lax.GatherScatterMode.FILL_OR_DROP else 0], "a filling gather on a padded axis")
            yield MaskRule(size)
            if mode == lax.GatherScatterMode.CLIP:
                yield _clamped(size - taken, dimension_numbers.start_index_map.index(axis))
        elif taken != size and axis not in dimension_numbers.operand_batching_dims:
            yield MaskRule(size)


def _unpadded(parameter: str) -> Callable[..., Iterator[MaskRule]]:
    def rule(shape: Any, **params: Any) -> Iterator[MaskRule]:
        _refuse([shape[axis] for axis in np.ravel(params[parameter])], "a reversal or split along a padded axis")
        return iter(())

    return rule


_POSITION_BLIND = ELEMENTWISE | {"broadcast_in_dim", "squeeze", "stack", "transpose"}
_RULES: dict[str, Callable[..., Iterator[MaskRule]]] = {
    "dim_as_value": lambda *, dim, **_: iter([MaskRule(dim)]),
    "iota": lambda *, shape, dimension, **_: iter([MaskRule(shape[dimension])]),
    **dict.fromkeys(["reduce_sum", "reduce_or"], _reduction(_zero)),
    **dict.fromkeys(["reduce_prod", "reduce_and"], _reduction(_one)),
    **dict.fromkeys(["reduce_max", "argmax"], _reduction(_lowest)),
    **dict.fromkeys(["reduce_min", "argmin"], _reduction(_highest)),
    "cumsum": lambda shape, *, axis, **_: iter([_filled(shape, axis, _zero)]),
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
