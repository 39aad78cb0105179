"""From one process to another, by way of the coordinator. Sending never waits for the receiver."""

from __future__ import annotations

import dataclasses
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.tensor import Tensor, from_array
from paddlejax.distributed import _cluster
from paddlejax.distributed._collectives import Task, fill, joined
from paddlejax.distributed._groups import Group, get_rank

__all__ = ["P2POp", "batch_isend_irecv", "irecv", "isend", "recv", "recv_object_list", "send", "send_object_list"]


def _channel(group: Group, src: int, dst: int) -> str:
    if src == dst:
        raise InvalidArgument(f"rank {src} cannot send to itself")
    return f"messages{group.ranks}/{group._position(src)}/{group._position(dst)}"


def send(tensor: Tensor, dst: int = 0, group: Group | None = None, sync_op: bool = True) -> Task | None:
    """Send `tensor` to rank `dst`. Messages between two ranks arrive in order."""
    if not (group := joined(group)):
        return None
    _cluster.post(_channel(group, get_rank(), dst), f"{tensor._dtype} ".encode() + tensor._value().numpy().tobytes())
    return Task()


def recv(tensor: Tensor, src: int = 0, group: Group | None = None, sync_op: bool = True) -> Task | None:
    """Replace `tensor` with the next one from rank `src`: now, or without `sync_op` when the task is waited for."""
    if not (group := joined(group)):
        return None
    take = _cluster.expect(_channel(group, src, get_rank()))

    def finish() -> None:
        dtype, _, elements = take().partition(b" ")
        fill([tensor], from_array(np.frombuffer(elements, dtype.decode())))

    task = Task(finish)
    if sync_op:
        task.wait()
    return task


def isend(tensor: Tensor, dst: int, group: Group | None = None) -> Task | None:
    """`send`."""
    return send(tensor, dst, group)


def irecv(tensor: Tensor, src: int | None = None, group: Group | None = None) -> Task | None:
    """`recv`, which fills `tensor` when the task is waited for."""
    return recv(tensor, src or 0, group, sync_op=False)


def send_object_list(
    object_list: list[Any], dst: int | None = None, group: Group | None = None, dst_in_group: int | None = None
) -> None:
    """Send the objects, pickled, to rank `dst` of the job or `dst_in_group` of the group."""
    if group := joined(group):
        dst = dst or 0 if dst_in_group is None else group.ranks[dst_in_group]
        _cluster.post(f"{_channel(group, get_rank(), dst)}/objects", pickle.dumps(object_list))


def recv_object_list(
    object_list: list[Any], src: int | None = None, group: Group | None = None, src_in_group: int | None = None
) -> None:
    """Replace `object_list` with the next one from rank `src` of the job or `src_in_group` of the group."""
    if group := joined(group):
        src = src or 0 if src_in_group is None else group.ranks[src_in_group]
        object_list[:] = pickle.loads(_cluster.expect(f"{_channel(group, src, get_rank())}/objects")())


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
