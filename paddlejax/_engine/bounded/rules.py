"""The ops that make or move a size that depends on data, and so need more than masks.

A rule gets the tracer, whether all its sizes are fixed, the node and its arguments. It gives the node's outputs, or
NotImplemented to leave the op to its kernel.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import jax
import jax.numpy as jnp
import numpy as np

from paddlejax._core.graph import Node
from paddlejax._engine.arrays import Array
from paddlejax._engine.bound import TableOp
from paddlejax._engine.bounded.control import branch
from paddlejax._engine.bounded.values import (
    Bounded,
    Count,
    Item,
    Size,
    Unbounded,
    listed,
    range_of,
    size_in,
    stacked,
    value_of,
)
from paddlejax.ops import OPS

if TYPE_CHECKING:
    from paddlejax._engine.bounded.tracer import BoundedTracer

Items = Sequence[Item]
Rule = Callable[..., Items]
RULES: dict[str, Rule] = {}


def _rule(names: str) -> Callable[[Rule], Rule]:
    return lambda rule: RULES.update(dict.fromkeys(names.split(), rule)) or rule


def _kernel(name: str, **args: object) -> tuple[Array, ...]:
    """An op on the padded arrays as they are."""
    given = {key: jax.tree.map(lambda x: x.array if isinstance(x, Bounded) else x, arg) for key, arg in args.items()}
    return cast(tuple[Array, ...], TableOp(OPS[name], given, {}).trace(()))


def _rows(array: Array, length: Size) -> Bounded:
    return Bounded(array, (length, *array.shape[1:]))


def _alike(at: BoundedTracer, x: Bounded, axis: int, size: Size) -> Bounded:
    """`x`, whose axis must have this size."""
    if x.shape[axis] is size:
        return x
    at.require(value_of(x.shape[axis]) == value_of(size))
    return x.resized((*x.shape[:axis], size, *x.shape[axis + 1 :]))


# Sizes


@_rule("shape shape64")
def _shape(at: BoundedTracer, _: bool, node: Node, input: Bounded) -> Items:
    return [Bounded.of_sizes(input.shape, np.int32 if node.op == "shape" else np.int64)]


@_rule("numel")
def _numel(at: BoundedTracer, is_plain: bool, node: Node, x: Bounded) -> Items:
    low, high = map(math.prod, zip((1, 1), *map(range_of, x.shape)))
    counts = [each for each in x.shape if each != 1]
    size = counts[0] if len(counts) == 1 else size_in(low, high, x.sizes().prod())
    return [Bounded.of(Bounded.of_sizes([size], np.int64).array[0], listed([size], ()))]


@_rule("squeeze")
def _squeeze(at: BoundedTracer, _: bool, node: Node, x: Bounded, axis: Sequence[int]) -> Items:
    """Paddle would drop an axis that turns out to have one element, and a trace cannot."""
    for size in [x.shape[each] for each in axis] if axis and x.shape else x.shape:
        at.require(value_of(size) != 1 if isinstance(size, Count) else None)
    return NotImplemented


@_rule("sequence_mask")
def _sequence_mask(
    at: BoundedTracer, is_plain: bool, node: Node, x: Bounded, max_len: Size, out_dtype: np.dtype
) -> Items:
    if isinstance(max_len, int) and max_len >= 0:
        return NotImplemented
    size = at.as_size(max_len if isinstance(max_len, Count) else cast(Bounded, at.apply("max", x=x)).integers()[0])
    mask = jnp.arange(range_of(size)[1]) < x.array[..., None]
    return [Bounded(mask.astype(jax.dtypes.canonicalize_dtype(out_dtype)), (*x.shape, size))]


# Slices


def _span(start: Size, end: Size, size: Size) -> tuple[jax.Array, Size]:
    """Where `[start:end]` begins, and its length."""
    (first, last), (shortest, longest), (least, most) = range_of(start), range_of(end), range_of(size)
    if start == 0 and (end is size or shortest >= most):
        return jnp.int32(0), size
    low = min(shortest, least) - last if first >= 0 and shortest >= 0 else 0
    high = (min(longest, most) if shortest >= 0 else most + min(longest, 0)) - max(first, 0)
    high, whole = most if longest >= 0 > shortest else high, value_of(size)
    begin, stop = (jnp.clip(jnp.where(x < 0, x + whole, x), 0, whole) for x in map(value_of, (start, end)))
    return begin, size_in(max(low, 0), max(high, 0), jnp.maximum(stop - begin, 0))


def _position(at: BoundedTracer, index: Size, size: Size) -> jax.Array:
    at.require((value_of(index) >= -value_of(size)) & (value_of(index) < value_of(size)))
    return value_of(index) % jnp.maximum(value_of(size), 1)


@_rule("slice strided_slice")
def _slice(
    at: BoundedTracer,
    is_plain: bool,
    node: Node,
    axes: Sequence[int],
    starts: Sequence[Size],
    ends: Sequence[Size],
    input: Bounded | None = None,
    x: Bounded | None = None,
    strides: Sequence[Size] = (),
    decrease_axis: Sequence[int] = (),
    infer_flags: Sequence[int] = (),
) -> Items:
    if is_plain or {*strides} - {1}:
        return NotImplemented
    x = cast(Bounded, input or x)
    array, shape, dropped = x.array, list(x.shape), [each % len(x.shape) for each in decrease_axis]
    for axis, start, end in zip([each % len(shape) for each in axes], starts, ends, strict=True):
        if Count not in map(type, (start, end, shape[axis])) and axis not in dropped:
            array = array[(*[slice(None)] * axis, slice(start, end))]
            shape[axis] = array.shape[axis]
            continue
        begin, shape[axis] = (
            (_position(at, start, shape[axis]), 1) if axis in dropped else _span(start, end, shape[axis])
        )
        array = jnp.take(array, begin + jnp.arange(range_of(shape[axis])[1]), axis, mode="clip")
    return [Bounded(jnp.squeeze(array, dropped), tuple([size for n, size in enumerate(shape) if n not in dropped]))]


@_rule("split")
def _split(at: BoundedTracer, is_plain: bool, node: Node, x: Bounded, sections: Sequence[Size], axis: int) -> Items:
    if Count not in map(type, [*sections, x.shape[axis]]) or -1 in sections:
        return NotImplemented
    parts, start = [], jnp.int32(0)
    for size in sections:
        room = range_of(x.shape[axis])[1]
        size = size if range_of(size)[1] <= room else Count(0, room, value_of(size))
        array = jnp.take(x.array, start + jnp.arange(range_of(size)[1]), axis, mode="clip")
        parts.append(Bounded(array, tuple([size if n == axis % len(x.shape) else s for n, s in enumerate(x.shape)])))
        start += value_of(size)
    at.require(start == value_of(x.shape[axis]))
    return [tuple(parts)]


@_rule("topk")
def _topk(at: BoundedTracer, is_plain: bool, node: Node, x: Bounded, k: Size, axis: int, **args: object) -> Items:
    """It is a sort, cut to the most that `k` could be."""
    if is_plain or not x.shape or Count not in map(type, (k, x.shape[axis])):
        return NotImplemented
    (low, high), room = range_of(k), range_of(x.shape[axis])[1]
    if low > room:
        raise ValueError(f"k is {low}, but there are at most {room} elements")
    at.require((value_of(k) >= 0) & (value_of(k) <= value_of(x.shape[axis])))
    size = k if low >= 0 and high <= room else size_in(max(low, 0), min(high, room), value_of(k))
    order = cast(Bounded, at.apply("argsort", x=x, axis=axis, descending=args["largest"], stable=True, output=1))
    shape = tuple([size if n == axis % len(x.shape) else each for n, each in enumerate(x.shape)])
    order = order.resized(shape)
    return [Bounded(jnp.take_along_axis(x.array, order.array, axis, mode="clip"), shape), order]


@_rule("set_value_with_tensor set_value")
def _set_value(
    at: BoundedTracer,
    is_plain: bool,
    node: Node,
    x: Bounded,
    values: Bounded | Sequence[float],
    starts: Sequence[Size],
    ends: Sequence[Size],
    steps: Sequence[Size],
    axes: Sequence[int],
    decrease_axes: Sequence[int],
    none_axes: Sequence[int],
    shape: Sequence[int] = (),
) -> Items:
    if is_plain or {*steps} - {1} or none_axes:
        return NotImplemented
    if not isinstance(values, Bounded):
        values = Bounded.of(np.array(values).astype(x.array.dtype).reshape(shape if len(values) > 1 else ()))
    spans = [(jnp.int32(0), size) for size in x.shape]
    for axis, start, end in zip(axes, starts, ends, strict=True):
        is_dropped = axis in decrease_axes
        spans[axis] = (_position(at, start, x.shape[axis]), 1) if is_dropped else _span(start, end, x.shape[axis])
    kept = [axis for axis in range(len(spans)) if axis not in decrease_axes or len(values.shape) == len(spans)]
    if any(size != 1 for size in values.shape[: -len(kept) or None]):
        raise ValueError(f"a value of {len(values.shape)} dimensions cannot be written to {len(kept)}")
    sizes = dict(zip(reversed(kept), reversed(values.shape)))
    source = values.array.reshape([range_of(sizes.get(axis, 1))[1] for axis in range(len(spans))])
    is_inside = jnp.asarray(True)
    for axis, (start, length) in enumerate(spans):
        places, own = jnp.arange(x.array.shape[axis]) - start, value_of(sizes.get(axis, 1))
        at.require((own == 1) | (own == value_of(length)))
        source = jnp.take(source, jnp.minimum(places, own - 1), axis, mode="clip") if source.shape[axis] > 1 else source
        is_inside = is_inside & ((places >= 0) & (places < value_of(length))).reshape(
            -1, *[1] * (len(spans) - axis - 1)
        )
    return [Bounded(jnp.where(is_inside, source.astype(x.array.dtype), x.array), x.shape)]


# Tensor arrays


@_rule("create_array array_write array_read array_length slice_array slice_array_dense array_pop _write_lod _read_lod")
def _on_list(at: BoundedTracer, _: bool, node: Node, **args: object) -> Items:
    """At positions that are known a list stays a tuple, for which the kernels do."""
    positions = [each.name for each in OPS[node.op].parameters.values() if each.kind == "Known"]
    args |= {name: np.array(cast(Bounded, args[name]).integers()) for name in positions}
    numbers = [n for x in jax.tree.leaves(args) if not isinstance(x, Bounded) for n in np.ravel(x)]
    items = next(iter(args.values()))
    if Count not in map(type, numbers) and not isinstance(items, Bounded):
        result = OPS[node.op].function(**args, xp=np)
        if isinstance(result, np.ndarray):
            return [Bounded.of_sizes(result.tolist(), np.int64)]
        return result if len(node.outputs) > 1 else [result]
    if node.op == "array_write":
        return [_written(at, cast(Item, items), cast(Bounded, args["x"]), numbers[0])]
    if node.op not in ("array_length", "array_read", "slice_array_dense"):
        raise Unbounded("its position in the list depends on the data")
    x = stacked(cast(Item, items))
    if node.op == "array_length":
        return [Bounded.of_sizes(x.shape[:1], np.int64)]
    return [Bounded.of(x.array[_position(at, numbers[0], x.shape[0])])]


def _written(at: BoundedTracer, items: Item, x: Bounded, index: Size) -> Bounded:
    new = stacked((x,))
    old = stacked(items) if items else new.resized((0, *x.shape))
    if (old.shape[1:], old.array.dtype) != (x.shape, x.array.dtype):
        raise Unbounded("a list whose length depends on the data must hold tensors of one fixed shape")
    (first, last), (least, most), length = range_of(index), range_of(old.shape[0]), value_of(old.shape[0])
    at.require((value_of(index) >= 0) & (value_of(index) <= length))  # So it has no gaps.
    size = size_in(max(least, first + 1), max(most, min(last, most) + 1), jnp.maximum(length, value_of(index) + 1))
    old = old.resized((size, *x.shape))
    return replace(old, array=jax.lax.dynamic_update_slice_in_dim(old.array, new.array, value_of(index), 0))


@_rule("array_to_tensor")
def _array_to_tensor(at: BoundedTracer, _: bool, node: Node, x: Item, axis: int, use_stack: bool) -> Items:
    if not isinstance(x, Bounded):
        if not x or None in x:
            raise ValueError("the tensor array is empty or has gaps")
        shapes = [cast(Bounded, each).shape for each in x]
        sizes = [each[axis] if -len(each) <= axis < len(each) else 1 for each in shapes]
        return at.apply("stack" if use_stack else "concat", x=x, axis=axis), Bounded.of_sizes(sizes, np.int32)
    length, *shape = x.shape
    at.require(value_of(length) > 0)
    axis %= len(shape) + use_stack
    array, width = jnp.moveaxis(x.array, 0, axis), cast(int, [*shape, 1][axis])
    if use_stack:
        shape.insert(axis, length)
    else:
        least, most = range_of(length)
        shape[axis] = size_in(width * least, width * most, width * value_of(length))
    result = Bounded(array.reshape([range_of(size)[1] for size in shape]), tuple(shape))
    return result, Bounded(jnp.full(len(x.array), width, np.int32), (length,))


# Ops that choose by data


@_rule("nonzero")
def _nonzero(at: BoundedTracer, _: bool, node: Node, condition: Bounded) -> Items:
    places, length = _kernel("_padded_nonzero", condition=condition.filled(0))
    return [_rows(places, size_in(0, len(places), length))]


@_rule("masked_select")
def _masked_select(at: BoundedTracer, _: bool, node: Node, x: Bounded, mask: Bounded) -> Items:
    mask = cast(Bounded, at.apply("logical_and", x=mask, y=at.apply("full_like", x=x, value=1, dtype=np.dtype(bool))))
    x = cast(Bounded, at.apply("where", condition=mask, x=x, y=x))
    chosen, length = _kernel("_padded_select", x=x, mask=mask.resized(x.shape).filled(0))
    return [_rows(chosen, size_in(0, len(chosen), length))]


def _counted(total: Size, counts: Array, most: int) -> Bounded:
    """How many of the rows each image has."""
    sizes = [total] if len(counts) == 1 else [size_in(0, most, counts, n) for n in range(len(counts))]
    return Bounded.of(counts, listed(sizes, [-1]))


@_rule("multiclass_nms3 matrix_nms generate_proposals")
def _suppress(at: BoundedTracer, is_plain: bool, node: Node, scores: Bounded, **args: object) -> Items:
    if not is_plain:
        axis, boxes = (2, 1) if len(scores.shape) == 3 else (0, 0)
        others = [size for n, size in enumerate(scores.shape) if n != axis]
        if node.op == "generate_proposals" or Count in map(type, others) or (axis and others[0] != 1):
            raise Unbounded("the number of its images or anchors depends on the data")
        args["bboxes"] = _alike(at, cast(Bounded, args["bboxes"]), boxes, scores.shape[axis])
    rows, more, counts, *lod, lengths = _kernel(OPS[node.op].bounded, scores=scores.filled(-np.inf), **args)
    total = size_in(0, len(rows), lengths[0])
    counted = _counted(total, counts, len(rows) // max(len(counts), 1))
    return _rows(rows, total), _rows(more, total), counted, *jax.tree.map(Bounded.of, lod)


@_rule("_mark_no_detections")
def _mark_no_detections(at: BoundedTracer, _: bool, node: Node, x: Bounded, lod: Item) -> Items:
    """The LoD of the mark has one sequence, so that of a larger batch cannot be traced."""
    mark = Bounded.of(jnp.full((1, 1), -1, x.array.dtype))
    offsets = jax.tree.map(
        lambda each: Bounded.of(jnp.minimum(jnp.arange(len(each.array)), 1).astype(each.array.dtype)), lod
    )
    return branch(at, Bounded.of(value_of(x.shape[0]) > 0), lambda: (x, lod), lambda: (mark, offsets))


@_rule("nms")
def _nms(at: BoundedTracer, _: bool, node: Node, x: Bounded, threshold: float) -> Items:
    """The padding comes last, so it suppresses nothing."""
    order, lengths = _kernel("_padded_nms", x=x.filled(0), threshold=threshold)
    is_true = (jnp.arange(len(order)) < lengths[0]) & (order < value_of(x.shape[0]))
    return [_rows(order, size_in(0, len(order), is_true.sum()))]


@_rule("distribute_fpn_proposals")
def _distribute(at: BoundedTracer, _: bool, node: Node, fpn_rois: Bounded, **args: object) -> Items:
    total, most = fpn_rois.shape[0], len(fpn_rois.array)
    boxes, counts, places, lengths = _kernel("_padded_distribution", fpn_rois=fpn_rois, length=value_of(total), **args)
    at.require(lengths[0] >= 0)
    sizes = [size_in(0, most, lengths, n) for n in range(len(boxes))]
    counted = map(functools.partial(_counted, most=most), sizes, counts)
    return tuple(map(_rows, boxes, sizes)), tuple(counted), _rows(places, total)


@_rule("unique")
def _unique(at: BoundedTracer, is_plain: bool, node: Node, **args: object) -> Items:
    if not is_plain:
        return NotImplemented
    values, first, inverse, counts, lengths = _kernel(
        "_padded_unique", **args | {"dtype": args["dtype"] or np.dtype(int)}
    )
    size = size_in(0, len(values), lengths)
    return _rows(values, size), _rows(first, size), Bounded.of(inverse), _rows(counts, size)


@_rule("roi_align roi_pool psroi_pool")
def _by_box(at: BoundedTracer, is_plain: bool, node: Node, x: Bounded, boxes: Bounded, **args: object) -> Items:
    """They loop, for which there are no masks. A box of zeros does no harm."""
    if is_plain or x.is_padded:
        return NotImplemented
    results = _kernel(node.op, x=x, boxes=boxes.filled(0), **args)
    return [None if each is None else _rows(each, boxes.shape[0]) for each in results]


@_rule("viterbi_decode")
def _viterbi(at: BoundedTracer, is_plain: bool, node: Node, **args: object) -> Items:
    if is_plain or any(x.is_padded for x in args.values() if isinstance(x, Bounded)):
        return NotImplemented
    (scores, tags), longest = _kernel("_viterbi_all_steps", **args), cast(Bounded, args["lengths"]).array.max()
    at.require(longest <= tags.shape[1])
    return Bounded.of(scores), Bounded(tags, (len(tags), Count(0, tags.shape[1], longest)))
