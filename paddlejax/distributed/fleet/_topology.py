"""Ranks arranged in a grid with named axes."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Sequence
from typing import Any

import numpy as np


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
