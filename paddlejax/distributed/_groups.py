"""Groups of processes."""

from __future__ import annotations

import dataclasses
import datetime
from collections.abc import Iterable
from typing import Any

from paddlejax._core.errors import InvalidArgument, Unimplemented
from paddlejax._core.job import ParallelEnv
from paddlejax._engine import devices
from paddlejax.distributed import _cluster

__all__ = [
    "Group", "destroy_process_group", "get_backend", "get_group", "get_rank", "get_world_size", "init_parallel_env",
    "is_available", "is_initialized", "new_group",
]  # fmt: skip


@dataclasses.dataclass(eq=False)
class Group:
    """Processes that communicate. `ranks` are their numbers in the job."""

    ranks: list[int]
    id: int = 0
    _timeout: float | None = dataclasses.field(default=None, repr=False)

    @property
    def _peers(self) -> _cluster.Peers:
        peers = _cluster.Peers(self.ranks)
        peers.timeout = self._timeout
        return peers

    @property
    def rank(self) -> int:
        """This process's position in the group, or -1."""
        return self.get_group_rank(ParallelEnv().rank)

    @property
    def nranks(self) -> int:
        """How many processes it has, or -1 if this is not one of them."""
        return len(self.ranks) if self.is_member() else -1

    world_size = nranks

    @property
    def name(self) -> str:
        """`_default_pg`, followed by the id of any other group."""
        return f"_default_pg{self.id or ''}"

    @property
    def backend(self) -> str:
        """The library under XLA's collectives: `GLOO`, `NCCL`, or the name of another platform."""
        platform = devices.current().platform
        return {"cpu": "GLOO", "gpu": "NCCL"}.get(platform, platform.upper())

    def is_member(self) -> bool:
        """Whether this process belongs."""
        return self.rank >= 0

    def get_group_rank(self, rank: int) -> int:
        """The position of the job's `rank` in the group, or -1."""
        return self.ranks.index(rank) if rank in self.ranks else -1

    def _position(self, rank: int) -> int:
        if rank not in self.ranks:
            raise InvalidArgument(f"rank {rank} is not in the group, which has ranks {self.ranks}")
        return self.ranks.index(rank)


_groups: dict[int, Group] = {}


def init_parallel_env(nccl_config: Any = None) -> Group:
    """Join the job, and return the group of all its processes. A second call changes nothing; the config is a hint.

    >>> paddle.distributed.init_parallel_env().ranks  # Without a launcher.
    [0]
    """
    if 0 not in _groups:
        _cluster.join()
        _groups[0] = Group(list(range(get_world_size())))
    return _groups[0]


def is_available() -> bool:
    """True: every build of JAX has collectives."""
    return True


def is_initialized() -> bool:
    """Whether this process has joined others. As in Paddle, one that is alone never has."""
    return 0 in _groups and _groups[0].nranks > 1


def get_rank(group: Group | None = None) -> int:
    """This process's number in the group, or in the job.

    >>> paddle.distributed.get_rank()  # Without a launcher.
    0
    """
    return group.rank if group else ParallelEnv().rank


def get_world_size(group: Group | None = None) -> int:
    """How many processes the group has, or the job.

    >>> paddle.distributed.get_world_size()  # Without a launcher.
    1
    """
    return group.nranks if group else ParallelEnv().world_size


def new_group(
    ranks: Iterable[int] | None = None,
    backend: str | None = None,
    timeout: datetime.timedelta | None = None,
    nccl_comm_init_option: int = 0,
    nccl_config: Any = None,
) -> Group:
    """A group of these ranks, in ascending order.

    Its calls wait for `timeout`, or else for `PADDLE_PG_TIMEOUT`. The device decides the backend. NCCL's options are
    hints, and do nothing.
    """
    everyone = init_parallel_env().ranks
    chosen = list(everyone) if ranks is None else sorted(map(int, ranks))
    if len(set(chosen).intersection(everyone)) != len(chosen):
        raise InvalidArgument(f"a group takes distinct ranks below {len(everyone)}, got {chosen}")
    if backend not in (None, "gloo", "nccl"):
        raise Unimplemented(f"the backend {backend!r}")
    if timeout is not None and not (isinstance(timeout, datetime.timedelta) and timeout.total_seconds() > 0):
        raise InvalidArgument(f"timeout must be a positive datetime.timedelta, got {timeout!r}")
    group = Group(chosen, max(_groups) + 1, timeout.total_seconds() if timeout else None)
    return _groups.setdefault(group.id, group)


def get_group(id: int = 0) -> Group | None:
    """The group with this id, or None."""
    return _groups.get(id) if id else init_parallel_env()


def get_backend(group: Group | None = None) -> str:
    """The group's `backend`."""
    return (group or init_parallel_env()).backend


def destroy_process_group(group: Group | None = None) -> None:
    """Forget a group, or all of them. The process stays in the job until it exits."""
    if group is None or group.id == 0:
        _groups.clear()
    else:
        _groups.pop(group.id, None)
