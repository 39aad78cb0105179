"""From one rank's device to another's.

A pair of ranks meets in rounds. Each tells the other of its next message, if it has one, and then the messages cross.
So two ranks may both send first, and a rank that has several partners meets them in an order that all share.
"""

from __future__ import annotations

import collections
import dataclasses
import zlib
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from paddlejax._core.dtypes import BY_NAME
from paddlejax._core.errors import InvalidArgument, PreconditionNotMet
from paddlejax._eager.tensor import Tensor, from_array
from paddlejax.distributed import _cluster, _objects, _vectors
from paddlejax.distributed._collectives import Task, also_in_graphs, fill, joined, packed
from paddlejax.distributed._groups import Group, get_rank

__all__ = ["P2POp", "batch_isend_irecv", "irecv", "isend", "recv", "recv_object_list", "send", "send_object_list"]

_DTYPES = list(BY_NAME.values())


class _Partner:
    """What is under way with one other rank. A tag keeps apart the messages of each group, and tensors from objects."""

    def __init__(self, rank: int) -> None:
        self.rank, self.pair = rank, _cluster.Peers(sorted((rank, get_rank())))
        self.outgoing = collections.deque[tuple[int, Tensor]]()
        self.expected, self.received = collections.Counter[int](), collections.Counter[int]()
        self.arrived: dict[tuple[int, int], Tensor] = {}  # By their tag and their number under it.

    @property
    def is_busy(self) -> bool:
        return bool(self.outgoing or self.expected - self.received)

    def meet(self) -> None:
        tag, vector = self.outgoing.popleft() if self.outgoing else (-1, from_array(np.zeros(0)))
        header = from_array(np.array([tag, _DTYPES.index(vector._dtype), len(vector)]))
        headers = _vectors.run(_vectors.gathered, self.pair, header).numpy().reshape(2, 3).tolist()
        if max(each[0] for each in headers) < 0:
            raise PreconditionNotMet(f"ranks {self.pair[0]} and {self.pair[1]} each wait to receive from the other")
        for source, (tag, dtype, size) in enumerate(headers):
            if tag >= 0 and self.pair[source] != self.rank:
                _vectors.run(_vectors.passed, self.pair, vector, source)
            elif tag >= 0:
                room = from_array(np.zeros(size, _DTYPES[dtype]))
                self.arrived[tag, self.received[tag]] = _vectors.run(_vectors.passed, self.pair, room, source)
                self.received[tag] += 1


_partners: dict[int, _Partner] = {}


def _partner(rank: int, group: Group, kind: str) -> tuple[_Partner, int]:
    if group._position(rank) == group.rank:
        raise InvalidArgument(f"rank {rank} cannot send to itself")
    partner = _partners.setdefault(rank, _Partner(rank))
    partner.pair.timeout = group._peers.timeout
    return partner, zlib.crc32(f"{kind}{group.ranks}".encode())


def _deliver(is_done: Callable[[], bool] = lambda: True) -> None:
    """Meet partners until all has been sent, and `is_done`."""
    _cluster.unsent.clear()
    while any(each.outgoing for each in _partners.values()) or not is_done():
        for rank in sorted(_partners):
            if _partners[rank].is_busy:
                _partners[rank].meet()


def _send(vector: Tensor, dst: int, group: Group, kind: str) -> Task:
    partner, tag = _partner(dst, group, kind)
    partner.outgoing.append((tag, vector))
    _cluster.unsent[:] = [_deliver]
    return Task(_deliver)


def _expect(src: int, group: Group, kind: str) -> Callable[[], Tensor]:
    partner, tag = _partner(src, group, kind)
    key = tag, partner.expected[tag]
    partner.expected[tag] += 1

    def take() -> Tensor:
        _deliver(lambda: key in partner.arrived)
        return partner.arrived.pop(key)

    return take


def _waited(task: Task, sync_op: bool) -> Task:
    if sync_op:
        task.wait()
    return task


@also_in_graphs()
def send(tensor: Tensor, dst: int = 0, group: Group | None = None, sync_op: bool = True) -> Task | None:
    """Send `tensor` to rank `dst`, once that sends to this rank or receives from it. Messages arrive in order.

    Without `sync_op` it goes when any task is waited for, or before the next collective.
    """
    if not (group := joined(group)):
        return None
    return _waited(_send(packed([tensor]), dst, group, "tensor"), sync_op)


@also_in_graphs("tensor")
def recv(tensor: Tensor, src: int = 0, group: Group | None = None, sync_op: bool = True) -> Task | None:
    """Replace `tensor` with the next one from rank `src`: now, or without `sync_op` when the task is waited for."""
    if not (group := joined(group)):
        return None
    take = _expect(src, group, "tensor")
    return _waited(Task(lambda: fill([tensor], take())), sync_op)


def isend(tensor: Tensor, dst: int, group: Group | None = None) -> Task | None:
    """`send` without `sync_op`."""
    return send(tensor, dst, group, sync_op=False)


def irecv(tensor: Tensor, src: int | None = None, group: Group | None = None) -> Task | None:
    """`recv`, which fills `tensor` when the task is waited for."""
    return recv(tensor, src or 0, group, sync_op=False)


def send_object_list(
    object_list: list[object], dst: int | None = None, group: Group | None = None, dst_in_group: int | None = None
) -> None:
    """Send the objects, pickled, to rank `dst` of the job or `dst_in_group` of the group."""
    if group := joined(group):
        dst = dst or 0 if dst_in_group is None else group.ranks[dst_in_group]
        _send(from_array(np.frombuffer(_objects.encoded(object_list), np.uint8)), dst, group, "objects").wait()


def recv_object_list(
    object_list: list[object], src: int | None = None, group: Group | None = None, src_in_group: int | None = None
) -> None:
    """Replace `object_list` with the next one from rank `src` of the job or `src_in_group` of the group."""
    if group := joined(group):
        src = src or 0 if src_in_group is None else group.ranks[src_in_group]
        object_list[:] = cast("list[object]", _objects.decoded(_expect(src, group, "objects")().numpy().tobytes(), src))


@dataclasses.dataclass
class P2POp:
    """A call of `isend` or `irecv`, for `batch_isend_irecv`."""

    op: Callable[..., Task | None]
    tensor: Tensor
    peer: int
    group: Group | None = None


def batch_isend_irecv(p2p_op_list: Sequence[P2POp]) -> list[Task]:
    """Make the calls, and return their tasks."""
    return [task for each in p2p_op_list if (task := each.op(each.tensor, each.peer, each.group))]
