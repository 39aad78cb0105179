"""On a GPU, a result whose size depends on data stays there, padded. Only its length is read."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import cast

import jax
import numpy as np

from paddlejax._core.errors import KERNEL_ERRORS, Unimplemented
from paddlejax._eager import index_checks, placement, sharding
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.modes import modes
from paddlejax._eager.recording import Recording
from paddlejax._eager.tensor import Tensor, wrap
from paddlejax._eager.traced import TracedArray
from paddlejax._engine import devices, policy
from paddlejax._engine.arrays import Cropped, ShapeOnly, elements_in
from paddlejax._engine.jax_compat import paddle_semantics
from paddlejax._engine.xla import lowering
from paddlejax._engine.xla.buckets import round_up
from paddlejax.ops import OPS, Op

Call = Callable[..., Tensor]  # `dispatch.call`, which imports this module.

_LEAST_ROOM = 256
_MOST_PADDING = 16  # A result is cut down if its buffer is so many times longer, since a read would fetch it all.
_rows: weakref.WeakKeyDictionary[LazyArray, LazyArray] = weakref.WeakKeyDictionary()  # By mask.


def applies(*tensors: Tensor) -> bool:
    """Whether work on these is recorded for one GPU."""
    if modes.builder is not None or modes.capture is not None or sharding.in_use:
        return False
    inputs = [x._value() for x in tensors]
    return TracedArray not in map(type, inputs) and placement.runs_on_gpu(inputs)


def _room(count: int) -> int:
    """The next power of 4. Lengths that depend on data vary more than a batch's do, so the ladder is steeper."""
    return max(4 ** (((count - 1).bit_length() + 1) // 2), _LEAST_ROOM)


def run(call: Call, op: Op, operands: Sequence[object], attributes: Mapping[str, object]) -> tuple[object, ...] | None:
    """The outputs of a bounded op, or None if the host should run it: its inputs are small, there already, or bad."""
    tensors = jax.tree.leaves(operands)
    if not (far := [x._lazy.type for x in tensors if type(x._value().data) is not np.ndarray]) or not applies(*tensors):
        return None
    if op.candidates:
        shapes = jax.tree.map(lambda x: ShapeOnly(*x._lazy.type), operands)
        try:
            if op.check:
                op.check(**{each.name: x for each, x in zip(op.operands, shapes)}, **attributes)
            count = op.candidates(*shapes)
        except KERNEL_ERRORS:
            return None
        if count**2 < policy.LARGE_READ:  # The host would compare them in pairs.
            return None
        attributes = {**attributes, "room": _room(count)} if "room" in OPS[op.bounded].parameters else attributes
    elif max(elements_in([each]) for each in far) < policy.LARGE_READ:
        return None
    try:
        *outputs, lengths = call(op.bounded, *operands, **attributes)
    except Unimplemented:
        return None
    counts = lengths._lazy.numpy().ravel().tolist()
    if min(counts) < 0:
        return None
    padded, structure = jax.tree.flatten(tuple(outputs))
    results = [_cut(x._lazy, count) for x, count in zip(padded, counts, strict=True)]
    return jax.tree.unflatten(structure, map(wrap, placement.settled(results, lengths._lazy.home)))


@paddle_semantics
def _cut(padded: LazyArray, count: int) -> LazyArray:
    padded.compute()
    data, shape = padded.data, (count, *padded.type[0][1:])
    if type(data) is np.ndarray or not count:
        return LazyArray.of(data[:count] if count else np.empty(shape, data.dtype))
    if shape == data.shape:
        return padded
    result = Cropped(getattr(data, "buffer", data), shape)
    if result.buffer.size >= policy.LARGE_READ and result.buffer.shape[0] > _MOST_PADDING * _room(count):
        result = Cropped(lowering.resized(result, (_room(count), *result.buffer.shape[1:])), shape)
    return LazyArray(result, (shape, data.dtype))


def rows_under(call: Call, mask: Tensor) -> Tensor:
    """An empty array with a row for each true element, whose padding the ops under the mask then keep.

    A mask that follows from labels on the host is counted there, which leaves the step in one piece.
    """
    if (rows := _rows.get(lazy := mask._value())) is None:
        known = _peek(lazy)
        count = int(call("sum", mask)._lazy.numpy() if known is None else np.count_nonzero(known))
        room, shape = min(_room(count), round_up(elements_in([lazy.type]), 1)), (count, 0)
        device = devices.holder(lazy.data) or devices.current()
        data = Cropped(_empty(room, device), shape) if count else np.empty(shape, bool)
        rows = _rows[lazy] = LazyArray(data, (shape, np.dtype(bool)))
    return wrap(rows)


def _peek(mask: LazyArray) -> np.ndarray | None:
    if mask.data is not None:
        return index_checks.peek(mask, (), ())
    recording = cast(Recording, mask.recording)
    pending, leaves = recording.steps, recording.leaves  # Another thread that runs it closes it before it drops these.
    return None if recording.closed else index_checks.peek(mask, pending, leaves)


@functools.lru_cache(64)
def _empty(length: int, device: jax.Device) -> jax.Array:
    return jax.device_put(np.empty((length, 0), bool), device)
