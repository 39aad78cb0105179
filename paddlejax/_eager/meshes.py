"""Meshes and placements, and the JAX sharding that they mean together."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import enum
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from paddlejax._core.errors import InvalidArgument, InvalidType, PaddleError, PreconditionNotMet, Unavailable
from paddlejax._core.job import ParallelEnv
from paddlejax._eager import meetings, sharding
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.recording import flush, record
from paddlejax._engine.jax_compat import default_device

ReduceType = enum.IntEnum("ReduceType", "kRedSum kRedMax kRedMin kRedProd kRedAvg kRedAny kRedAll", start=0)

_OWN = "_own_devices"  # A further axis of JAX's mesh, where each rank has several devices.
join_job: Callable[[], object] | None = None  # `distributed` registers it.


class Placement:
    """How a tensor lies along one dimension of a mesh."""

    def is_shard(self, dim: int | None = None) -> bool:
        """Whether it is split, and along the axis `dim` if that is given."""
        return isinstance(self, Shard) and dim in (None, self.dim)

    def is_replicated(self) -> bool:
        """Whether each device has all of it."""
        return isinstance(self, Replicate)

    def is_partial(self) -> bool:
        """Whether it is a `Partial`."""
        return isinstance(self, Partial)


@dataclasses.dataclass(frozen=True)
class Shard(Placement):
    """Each device has an equal part of the tensor's axis `dim`."""

    dim: int

    def get_dim(self) -> int:
        """The axis that is split."""
        return self.dim


@dataclasses.dataclass(frozen=True)
class Replicate(Placement):
    """Each device has the whole tensor."""


class Partial(Placement):
    """A reduction that is still to be done. XLA decides when to do those, so it is stored as `Replicate` is."""

    def __init__(self, reduce_type: ReduceType = ReduceType.kRedSum) -> None:
        self._reduce_type = ReduceType(reduce_type)

    def reduce_type(self) -> ReduceType:
        """The kind of reduction."""
        return self._reduce_type

    def __repr__(self) -> str:
        return f"Partial(reduce_type={self._reduce_type.name[4:].upper()})"

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))


class ProcessMesh:
    """An array of ranks with named dimensions. In a process that is alone, its ids number that one's devices.

    Making one joins the job. A rank's several devices divide its share of the last dimension among them.
    """

    def __init__(
        self, mesh: Any = None, dim_names: Sequence[str] | None = None, shape: Any = None, process_ids: Any = None
    ) -> None:
        ids = np.array(np.reshape(process_ids, shape) if mesh is None else mesh)
        if ids.dtype.kind not in "iu" or not ids.ndim or ids.min() < 0 or len(set(ids.flat)) < ids.size:
            raise InvalidArgument(f"a mesh is a nested list of different ids, got {ids.tolist()}")
        names = [f"d{axis}" for axis in range(ids.ndim)] if dim_names is None else list(dim_names)
        if not len(set(names)) == len(names) == ids.ndim:
            raise InvalidArgument(f"a mesh of shape {list(ids.shape)} needs {ids.ndim} different names, got {names}")
        self.mesh, self.dim_names, self.ndim, self.size = ids, names, ids.ndim, ids.size
        self.shape, self.process_ids = list(ids.shape), ids.ravel().tolist()
        if join_job and _is_job():
            join_job()

    def __repr__(self) -> str:
        return f"shape {self.shape}, process_ids {self.process_ids}, dim_names {self.dim_names}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ProcessMesh) and (self.shape, self.process_ids) == (other.shape, other.process_ids)

    def __hash__(self) -> int:
        return hash((*self.shape, *self.process_ids))

    def __deepcopy__(self, memo: Any) -> ProcessMesh:
        return self

    def __getitem__(self, index: Any) -> ProcessMesh:
        parts = index if isinstance(index, tuple) else (index,)
        names = [name for n, name in enumerate(self.dim_names) if n >= len(parts) or isinstance(parts[n], slice)]
        return ProcessMesh(np.atleast_1d(self.mesh[parts]), names or None)

    def contains(self, process_id: int) -> bool:
        """Whether that id is in the mesh."""
        return process_id in self.process_ids

    def get_dim_size(self, dim: int | str) -> int:
        """The size of a dimension, given by its name or its number."""
        return self.shape[self._axis(dim)]

    def get_mesh_with_dim(self, dim_name: str, index: Any = None) -> ProcessMesh:
        """The mesh with that dimension first, and then indexed by `index`."""
        order = sorted(range(self.ndim), key=lambda axis: axis != self._axis(dim_name))
        moved = ProcessMesh(self.mesh.transpose(order), [self.dim_names[axis] for axis in order])
        return moved if index is None else moved[index]

    def get_rank_by_dim_and_process_id(self, dim: int | str, process_id: int) -> int:
        """An id's position along a dimension, or -1."""
        return int(np.argwhere(self.mesh == process_id)[0][self._axis(dim)]) if self.contains(process_id) else -1

    def _axis(self, dim: int | str) -> int:
        if dim not in self.dim_names and dim not in range(self.ndim):
            raise InvalidArgument(f"the mesh has the dimensions {self.dim_names}, not {dim!r}")
        return self.dim_names.index(dim) if isinstance(dim, str) else dim

    @functools.cached_property
    def _jax(self) -> Mesh:
        if _is_job():
            return self._of_ranks()
        if (needed := max(self.process_ids) + 1) > len(devices := _devices()):
            raise Unavailable(
                f"the mesh needs {needed} devices, and this process has {len(devices)}. Start that many ranks with "
                f"`launch`, or set JAX_NUM_CPU_DEVICES={needed} for virtual devices"
            )
        return Mesh(np.array(devices)[self.mesh], tuple(self.dim_names))

    def _of_ranks(self) -> Mesh:
        env = ParallelEnv()
        if (needed := max(self.process_ids) + 1) > env.world_size:
            raise Unavailable(f"the mesh needs {needed} ranks, and the job has {env.world_size}")
        if not self.contains(env.rank):
            raise Unavailable(f"rank {env.rank} can put no tensor on a mesh of {meetings.listed(self.process_ids)}")
        everyone = default_device().client.devices()
        owned = [[device for device in everyone if device.process_index == rank] for rank in self.process_ids]
        if len(counts := set(map(len, owned))) > 1:
            raise Unavailable(f"the ranks of a mesh need equally many devices, and have {list(map(len, owned))}")
        if self.size > 1:
            atexit.unregister(_leave)
            atexit.register(_leave)
            sharding.teams.add(tuple(sorted(self.process_ids)))
        if counts == {1}:
            return Mesh(np.array(owned).reshape(self.shape), tuple(self.dim_names))
        return Mesh(np.array(owned).reshape(*self.shape, -1), (*self.dim_names, _OWN))


def _is_job() -> bool:
    return ParallelEnv().world_size > 1


def _devices() -> list[jax.Device]:
    return default_device().client.local_devices()


def _leave() -> None:
    """Stay for the ranks that still want to read something, and tell any that wants more that this one has gone."""
    if hasattr(sys, "last_value"):  # It has crashed, and the launcher will stop the others.
        return
    with contextlib.suppress(PaddleError):
        flush()
    for ranks in sorted(sharding.teams):
        while True:
            with contextlib.suppress(PreconditionNotMet):
                meetings.meet(ranks, meetings.EXITING)
                break


_global_mesh: ProcessMesh | None = None


def set_mesh(mesh: ProcessMesh | None) -> None:
    """Choose the mesh that is used where none is given."""
    global _global_mesh
    _global_mesh = mesh


def get_mesh() -> ProcessMesh | None:
    """The mesh that `set_mesh` chose."""
    return _global_mesh


class Layout:
    """A mesh, with a placement for each of its dimensions."""

    def __init__(self, mesh: ProcessMesh, placements: Sequence[Placement]) -> None:
        if not isinstance(mesh, ProcessMesh) or not all(isinstance(each, Placement) for each in placements):
            raise InvalidType(f"expected a ProcessMesh and a list of placements, got {mesh!r} and {placements!r}")
        if len(placements) > mesh.ndim:
            raise InvalidArgument(f"a mesh of {mesh.ndim} dimensions cannot take the placements {list(placements)}")
        self.process_mesh, self.placements = mesh, [*placements, *[Replicate()] * (mesh.ndim - len(placements))]
        self._shardings: dict[tuple[int, ...], NamedSharding] = {}

    def __deepcopy__(self, memo: Any) -> Layout:
        return self

    @classmethod
    def of(cls, found: NamedSharding | None) -> Layout | None:
        """What XLA chose for a result."""
        if found is None:
            return None
        axes = {name: Shard(n) for n, part in enumerate(found.spec) for name in jax.tree.leaves(part)}
        names = [name for name in found.mesh.axis_names if name != _OWN]
        firsts = found.mesh.devices[..., 0] if _OWN in found.mesh.axis_names else found.mesh.devices
        ids = np.vectorize((lambda device: device.process_index) if _is_job() else _devices().index)(firsts)
        if len(set(ids.flat)) < ids.size:  # The user's own JAX mesh, which is none of ranks.
            return None
        return cls(ProcessMesh(ids, names), [axes.get(name, Replicate()) for name in names])

    def sharding(self, shape: tuple[int, ...]) -> NamedSharding:
        """JAX has no uneven shards, so an axis that a dimension of the mesh does not divide stays whole."""
        if shape not in self._shardings:
            left, names, mesh = list(shape), [tuple[str, ...]() for _ in shape], self.process_mesh
            for placement, (name, size) in zip([*self.placements, self.placements[-1]], mesh._jax.shape.items()):
                if isinstance(placement, Shard) and not -len(shape) <= placement.dim < len(shape):
                    raise InvalidArgument(f"{placement} does not suit a tensor of shape {list(shape)}")
                if isinstance(placement, Shard) and left[placement.dim] % size == 0:
                    left[placement.dim] //= size
                    names[placement.dim] += (name,)
            self._shardings[shape] = NamedSharding(mesh._jax, PartitionSpec(*[each or None for each in names]))
            sharding.note(self._shardings[shape])
        return self._shardings[shape]

    def place(self, lazy: LazyArray) -> LazyArray:
        """The same value in this layout."""
        wanted = self.sharding(lazy.type[0])
        if not self.is_recorded(lazy):
            is_there = not wanted.is_fully_addressable and sharding.lies_as(lazy.data, wanted)
            return lazy if is_there else sharding.spread(lazy, wanted)
        return record(sharding.placed(lazy.type, wanted), [lazy])[0]

    def is_recorded(self, lazy: LazyArray) -> bool:
        """Whether placing it is an op. Among ranks, that must not depend on which of them have computed it yet."""
        if lazy.data is None or (wanted := self.sharding(lazy.type[0])).is_fully_addressable:
            return lazy.data is None
        return hasattr(lazy, "slot") or (sharding.is_split(lazy.data) and not sharding.lies_as(lazy.data, wanted))
