"""Ranks arranged in a grid with named axes."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax.distributed._groups import Group, get_rank, get_world_size, init_parallel_env, new_group

AXES = {"dp": "data", "pp": "pipe", "sharding": "sharding", "sep": "sep", "mp": "model"}
_HYBRID_PARALLEL_GROUP: HybridCommunicateGroup | None = None


class ParallelMode:
    """The kinds of parallelism, as numbers."""

    DATA_PARALLEL, TENSOR_PARALLEL, PIPELINE_PARALLEL, SHARDING_PARALLEL, SEGMENT_PARALLEL = range(5)


class CommunicateTopology:
    """Converts between ranks and their coordinates. The last axis varies fastest."""

    def __init__(
        self,
        hybrid_group_names: Sequence[str] = ("data", "pipe", "sharding", "sep", "context", "model"),
        dims: Sequence[int] = (1, 1, 1, 1, 1, 1),
    ) -> None:
        self._names, self._ranks = list(hybrid_group_names), np.arange(np.prod(dims)).reshape(dims)
        self.coordinate: Any = namedtuple("Coordinate", self._names)  # type: ignore[misc]

    def get_hybrid_group_names(self) -> list[str]:
        """The names of the axes."""
        return self._names

    def get_dim(self, axis_name: str) -> int:
        """The size of an axis."""
        return self._ranks.shape[self._names.index(axis_name)]

    get_dim_size = get_dim

    def world_size(self) -> int:
        """How many ranks there are."""
        return self._ranks.size

    def get_rank(self, **args: int) -> int:
        """The rank at a position, which is given for every axis by name."""
        return int(self._ranks[self.coordinate(**args)])

    def get_coord(self, rank: int) -> Any:
        """A rank's position, as a named tuple."""
        return self.coordinate(*map(int, np.unravel_index(rank, self._ranks.shape)))

    def get_axis_list(self, axis_name: str, index: int) -> list[int]:
        """The ranks at one position along an axis."""
        return self._ranks.take([index], self._names.index(axis_name)).ravel().tolist()

    def get_comm_list(self, axis_name: str) -> list[list[int]]:
        """The groups of ranks that differ only along an axis."""
        return np.moveaxis(self._ranks, self._names.index(axis_name), -1).reshape(-1, self.get_dim(axis_name)).tolist()

    def get_rank_from_stage(self, global_rank: int, **kwargs: int) -> int:
        """The rank whose position is that of `global_rank`, but for the axes given."""
        return self.get_rank(**self.get_coord(global_rank)._asdict() | kwargs)


class HybridCommunicateGroup:
    """The job's ranks, by default all along the data axis. Given a `topology` on every rank, it becomes fleet's.

    It answers `get_AXIS_parallel_group`, `_rank`, `_world_size` and `_group_src_rank` for the axes `data`, `pipe`,
    `sharding`, `sep` and `model`. `hybrid_configs` would tune NCCL, and does nothing.
    """

    def __init__(self, topology: CommunicateTopology | None = None, hybrid_configs: object = None) -> None:
        global _HYBRID_PARALLEL_GROUP
        self.global_rank, self.nranks = get_rank(), get_world_size()
        self._topo = topology or CommunicateTopology(list(AXES.values()), [self.nranks, 1, 1, 1, 1])
        if self._topo.world_size() != self.nranks:
            sizes = {axis: self._topo.get_dim(axis) for axis in self._topo.get_hybrid_group_names()}
            raise InvalidArgument(f"the degrees {sizes} must multiply to the job's {self.nranks} processes")
        self._groups = {axis: self._group_along(axis) for axis in AXES.values()}
        if topology is not None:
            _HYBRID_PARALLEL_GROUP = self

    def _group_along(self, axis: str) -> Group:
        if axis not in self._topo.get_hybrid_group_names() or self._topo.get_dim(axis) == 1:
            return alone()
        if self._topo.get_dim(axis) == self.nranks:
            return init_parallel_env()
        return own_group(self._topo.get_comm_list(axis))

    def topology(self) -> CommunicateTopology:
        """The grid."""
        return self._topo

    def get_global_rank(self) -> int:
        """This process's rank in the job."""
        return self.global_rank

    def get_stage_id(self) -> int:
        """This process's position in its pipeline."""
        return self._groups["pipe"].rank

    def get_rank_from_stage(self, stage_id: int, **kwargs: int) -> int:
        """The rank that runs that stage of this process's pipeline."""
        return self._topo.get_rank_from_stage(self.global_rank, pipe=stage_id, **kwargs)

    def get_parallel_mode(self) -> int:
        """The `ParallelMode` of the first axis with several ranks: pipe, model, sharding, or else data."""
        modes = {
            "pipe": ParallelMode.PIPELINE_PARALLEL,
            "model": ParallelMode.TENSOR_PARALLEL,
            "sharding": ParallelMode.SHARDING_PARALLEL,
        }
        return next((mode for axis, mode in modes.items() if self._groups[axis].nranks > 1), ParallelMode.DATA_PARALLEL)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[[], Any]: ...


def _add_getter(axis: str, question: str, answer: Callable[[Group], object]) -> None:
    def get(self: HybridCommunicateGroup) -> object:
        """About the ranks that differ from this one only along that axis."""
        return answer(self._groups[axis])

    get.__name__ = f"get_{axis}_parallel_{question}"
    setattr(HybridCommunicateGroup, get.__name__, get)


for _axis in AXES.values():
    _add_getter(_axis, "group", lambda group: group)
    _add_getter(_axis, "rank", lambda group: group.rank)
    _add_getter(_axis, "world_size", lambda group: group.nranks)
    _add_getter(_axis, "group_src_rank", lambda group: group.ranks[0])


def alone() -> Group:
    """A group of only this process."""
    return Group([get_rank()], -1)


def own_group(candidates: Sequence[Sequence[int]]) -> Group:
    """The one that this rank is in, if any. Every rank makes them all, so that their ids agree."""
    return next((group for group in list(map(new_group, candidates)) if group.is_member()), alone())


def group_along(axis: str) -> Group:
    """This rank's group on an axis of fleet's grid. Before `fleet.init` it is alone."""
    return _HYBRID_PARALLEL_GROUP._groups[axis] if _HYBRID_PARALLEL_GROUP else alone()


def get_hybrid_communicate_group() -> HybridCommunicateGroup:
    """How the job's processes are arranged."""
    return _HYBRID_PARALLEL_GROUP or HybridCommunicateGroup()
