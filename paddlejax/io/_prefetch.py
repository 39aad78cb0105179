"""Batches become Tensors, and the next one travels to an accelerator while the step on this one runs."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from paddlejax._eager import placement
from paddlejax._eager.lazy import Batch
from paddlejax._eager.tensor import Tensor, wrap
from paddlejax.device._moving import home_for, made, moved
from paddlejax.io._batches import map_arrays
from paddlejax.tensor._operands import new_tensor

_SMALLEST = 1 << 16  # Bytes. Less travels with the launch as fast as it could be sent.


def as_tensors(batches: Iterator[object], place: object, looks_ahead: bool) -> Iterator[object]:
    """Each batch with Tensors that belong at `place`, or on the current device.

    A field is sent ahead if an executable took it just as it was in the batch before. One that is padded, sliced or
    only read on the host never is.
    """
    home = None if place is None else home_for(place)
    waiting: deque[tuple[object, Sequence[Batch]]] = deque()
    fields: list[Batch] = []
    earlier: Sequence[Batch] = ()

    def as_field(array: np.ndarray | Tensor) -> Tensor:
        if isinstance(array, Tensor):
            return moved(array, place)
        copy = new_tensor(array)._lazy
        fields.append(field := Batch.of(copy.data, copy.subnormal))
        field.home = home or field.home
        return made(wrap(field))

    try:
        for batch in batches:
            fields = []
            waiting.append((map_arrays(as_field, batch), fields))
            sent = [_send(field, like) for field, like in zip(fields, earlier)] if looks_ahead else ()
            while len(waiting) > any(sent):
                batch, earlier = waiting.popleft()
                yield batch
    except Exception:  # It belongs after the batch that is waiting.
        yield from [batch for batch, _ in waiting]
        raise
    yield from [batch for batch, _ in waiting]


def _send(field: Batch, like: Batch) -> bool:
    if like.was_sent and like.type == field.type and field.data.nbytes >= _SMALLEST:
        field.sent_ahead = placement.sent_ahead(field)
    return field.sent_ahead is not None
