"""What stages hand to each other: a tensor, or a tuple, list or dict of tensors and Nones.

A header of fixed size goes ahead, so shapes may change from one micro-batch to the next.
"""

from __future__ import annotations

import json
from collections.abc import Sequence

import numpy as np

from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._eager import tape
from paddlejax._eager.dtypes import numpy_dtype
from paddlejax._eager.tensor import Tensor, from_array, wrap
from paddlejax.distributed._collectives import broadcast
from paddlejax.distributed._groups import Group, get_rank
from paddlejax.distributed._messages import P2POp, batch_isend_irecv, irecv, isend

Parcel = Tensor | Sequence[Tensor | None] | dict[str, Tensor | None] | None

_HEADER_BYTES = 4096


def items_in(parcel: Parcel) -> list[Tensor | None]:
    items = list(parcel.values() if isinstance(parcel, dict) else parcel if isinstance(parcel, Sequence) else [parcel])
    if wrong := [type(each).__name__ for each in items if not isinstance(each, Tensor | None)]:
        raise InvalidType(f"a stage must give a Tensor, or a tuple, list or dict of Tensors; it gave a {wrong[0]}")
    return items


def _tensors_in(parcel: Parcel) -> list[Tensor]:
    return [each for each in items_in(parcel) if each is not None]


def _header(parcel: Parcel) -> Tensor:
    kind = next((each.__name__ for each in (dict, list, tuple) if isinstance(parcel, each)), None)
    types = [None if x is None else (x._shape, x._dtype.name, x.stop_gradient) for x in items_in(parcel)]
    text = json.dumps([kind, list(parcel) if isinstance(parcel, dict) else [], types]).encode()
    if len(text) > _HEADER_BYTES:
        raise InvalidArgument(f"{len(types)} tensors are too many to pass between two stages")
    return from_array(np.frombuffer(text.ljust(_HEADER_BYTES), np.uint8))


def _blank(header: Tensor) -> Parcel:
    """Tensors to be filled, as the header describes them."""

    def tensor(shape: list[int], dtype: str, stop_gradient: bool) -> Tensor:
        blank = from_array(tape._zeros(tuple(shape), numpy_dtype(dtype)))
        blank.stop_gradient = stop_gradient
        return blank

    kind, keys, types = json.loads(header.numpy().tobytes())
    items = [tensor(*each) if each else None for each in types]
    forms: dict[str | None, Parcel] = {"dict": dict(zip(keys, items)), "list": items, "tuple": tuple(items)}
    return forms[kind] if kind else items[0]


def exchange(peer: int, group: Group, outgoing: Sequence[Parcel], receives: bool) -> Parcel:
    """Send the one parcel in `outgoing`, if any, and perhaps receive one. Both ways at once, so neither rank waits."""

    def swap(sent: Sequence[Tensor], received: Sequence[Tensor]) -> None:
        calls = [P2POp(isend, wrap(each._value()), peer, group) for each in sent]
        calls += [P2POp(irecv, each, peer, group) for each in received]
        for task in batch_isend_irecv(calls) if calls else ():
            task.wait()

    header = _header(None)
    swap(list(map(_header, outgoing)), [header] * receives)
    incoming = _blank(header)
    swap([each for parcel in outgoing for each in _tensors_in(parcel)], _tensors_in(incoming))
    return incoming


def from_last(parcel: Parcel, group: Group) -> Parcel:
    """The last rank's parcel, on all."""
    last = group.ranks[-1]
    broadcast(header := _header(parcel), last, group)
    parcel = parcel if get_rank() == last else _blank(header)
    for tensor in _tensors_in(parcel):
        broadcast(tensor, last, group)
    return parcel
