"""Between a tensor on a mesh and the part of it that one rank holds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Protocol

import jax
import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax._core.job import ParallelEnv
from paddlejax._eager import sharding
from paddlejax._eager.meshes import Layout, Partial, Placement, ProcessMesh, ReduceType, Replicate, Shard
from paddlejax._eager.tensor import Size, Tensor, from_array, wrap
from paddlejax._engine import devices
from paddlejax.autograd import PyLayer
from paddlejax.distributed.auto_parallel._tensors import reshard

Box = tuple[slice, ...]  # Each has a start and a stop.

_REDUCTIONS = dict(zip(ReduceType, ["sum", "max", "min", "prod", "mean", "any", "all"]))


def layout_of(tensor: Tensor) -> Layout | None:
    return tensor._layout or (Layout(tensor.process_mesh, tensor.placements) if tensor.is_dist() else None)


def bounded(index: Sequence[slice], shape: Sequence[int]) -> Box:
    return tuple([slice(*each.indices(size)[:2]) for each, size in zip(index, shape)])


def within(box: Box, outer: Box) -> Box:
    """The same elements, counted from the corner of `outer`."""
    return tuple([slice(each.start - base.start, each.stop - base.start) for each, base in zip(box, outer)])


def cut(array: np.ndarray, box: Box, outer: Box) -> np.ndarray:
    """The elements of `box`, from an array that holds those of `outer`."""
    return np.asarray(array[within(box, outer)])


def sizes_of(box: Box) -> tuple[int, ...]:
    return tuple([each.stop - each.start for each in box])


def own_box(layout: Layout | None, shape: tuple[int, ...]) -> Box:
    """The elements that this process's devices hold."""
    if layout is None:
        return tuple([slice(0, size) for size in shape])
    boxes = [
        bounded(each or (), shape) for each in layout.sharding(shape).addressable_devices_indices_map(shape).values()
    ]
    return tuple([slice(min(x.start for x in axis), max(x.stop for x in axis)) for axis in zip(*boxes)])


def laid_out(tensor: Tensor, layout: Layout | None) -> np.ndarray | jax.Array:
    """Its array in that layout. One that XLA chose may give a rank parts that do not adjoin."""
    if layout is None or sharding.lies_as(tensor._value().array(), layout.sharding(tensor._shape)):
        return tensor._value().array()
    return layout.place(tensor._value()).array()


def elements(array: np.ndarray | jax.Array, box: Box) -> np.ndarray:
    """Those of `own_box`, on the host."""
    if not (isinstance(array, jax.Array) and sharding.is_split(array)):
        return devices.to_host(array)
    result = np.empty(sizes_of(box), array.dtype)
    for shard in array.addressable_shards:
        result[within(bounded(shard.index, array.shape), box)] = devices.to_host(shard.data)
    return result


def _local_box(layout: Layout | None, shape: tuple[int, ...]) -> Box:
    """A process that is alone stands for the mesh's first device."""
    if layout is None or ParallelEnv().world_size > 1:
        return own_box(layout, shape)
    return own_box(None, layout.sharding(shape).shard_shape(shape))


def _to_local(tensor: Tensor, layout: Layout) -> Tensor:
    box, own = _local_box(layout, tensor._shape), own_box(layout, tensor._shape)
    return from_array(cut(elements(laid_out(tensor, layout), own), box, own))


def _from_local(local: Tensor, layout: Layout) -> Tensor:
    """The ranks' terms of each Partial are stacked along a new first axis, which is then reduced."""
    mesh, part = layout.process_mesh, local._value().numpy()
    pending = {dim: each for dim, each in enumerate(layout.placements) if isinstance(each, Partial)}
    part, stacked = part.reshape((1,) * len(pending) + part.shape), list[Placement]()
    shape = list(part.shape)
    for dim, each in enumerate(layout.placements):
        if isinstance(each, Shard) and not -local.ndim <= each.dim < local.ndim:
            raise InvalidArgument(f"{each} does not suit a tensor of shape {list(local._shape)}")
        axis = each.dim % local.ndim + len(pending) if isinstance(each, Shard) else None
        if (axis := list(pending).index(dim) if dim in pending else axis) is not None:
            shape[axis] *= mesh.shape[dim]
        stacked.append(Replicate() if axis is None else Shard(axis))

    def piece(index: Box) -> np.ndarray:
        box = bounded(index, shape)
        corner = [each.start - each.start % max(size, 1) for each, size in zip(box, part.shape)]
        return cut(part, box, tuple(map(slice, corner, corner)))

    result = wrap(sharding.assembled(tuple(shape), Layout(mesh, stacked).sharding(tuple(shape)), piece))
    for each in pending.values():
        result = getattr(result, _REDUCTIONS[each.reduce_type()])(axis=0).astype(local.dtype)
    return reshard(result, mesh, layout.placements)


def _without_partials(layout: Layout) -> Layout:
    return Layout(layout.process_mesh, [Replicate() if each.is_partial() else each for each in layout.placements])


class _Context(Protocol):
    layout: Layout
    shape: tuple[int, ...]


class _FromLocal(PyLayer):
    @staticmethod
    def forward(ctx: _Context, local: Tensor, layout: Layout) -> Tensor:
        ctx.layout = layout
        return _from_local(local, layout)

    @staticmethod
    def backward(ctx: _Context, gradient: Tensor) -> Tensor:
        sizes = zip(ctx.layout.placements, ctx.layout.process_mesh.shape)
        kinds = [(each.reduce_type(), size) for each, size in sizes if isinstance(each, Partial)]
        if any(kind not in (ReduceType.kRedSum, ReduceType.kRedAvg) for kind, _ in kinds):
            raise InvalidArgument("dtensor_from_local has a gradient only for a Partial that is a sum or a mean")
        return _to_local(gradient, ctx.layout) / math.prod(size for kind, size in kinds if kind == ReduceType.kRedAvg)


class _ToLocal(PyLayer):
    @staticmethod
    def forward(ctx: _Context, tensor: Tensor, layout: Layout) -> Tensor:
        ctx.layout, ctx.shape = _without_partials(layout), tensor._shape
        return _local_value(reshard(tensor, layout.process_mesh, layout.placements))

    @staticmethod
    def backward(ctx: _Context, gradient: Tensor) -> Tensor:
        result = _from_local(gradient, ctx.layout)
        if result._shape != ctx.shape:
            raise InvalidArgument(f"dtensor_to_local has no gradient if the mesh does not divide {list(ctx.shape)}")
        return result


def dtensor_from_local(local_tensor: Tensor, mesh: ProcessMesh, placements: Sequence[Placement]) -> Tensor:
    """The tensor of which each rank gives its part, or for a `Partial` its term. The parts have one shape.

    In a process that is alone, every device has this part.
    """
    if local_tensor._layout is not None or sharding.is_split(local_tensor._value().array()):
        raise InvalidArgument("dtensor_from_local takes a rank's own tensor, but this one lies on a mesh")
    result = _FromLocal.apply(local_tensor, layout := Layout(mesh, placements))
    result._layout = layout
    return result


def dtensor_to_local(
    dist_tensor: Tensor, mesh: ProcessMesh | None = None, placements: Sequence[Placement] | None = None
) -> Tensor:
    """This rank's part under those placements, by default the tensor's own. It has a gradient."""
    if (own := layout_of(dist_tensor)) is None:
        raise InvalidArgument("dtensor_to_local takes a tensor that lies on a mesh")
    return _ToLocal.apply(dist_tensor, Layout(mesh or own.process_mesh, placements or own.placements))


def _local_value(self: Tensor) -> Tensor:
    """A copy of this rank's part. Of a `Partial` sum or product, the first rank has it all."""
    if (layout := layout_of(self)) is None:
        raise InvalidArgument("_local_value is for a tensor that lies on a mesh")
    local, mesh, env = _to_local(self, layout), layout.process_mesh, ParallelEnv()
    for dim, each in enumerate(layout.placements if env.world_size > 1 else ()):
        is_later = isinstance(each, Partial) and mesh.get_rank_by_dim_and_process_id(dim, env.rank)
        if is_later and (kind := each.reduce_type()) in (ReduceType.kRedSum, ReduceType.kRedProd):  # type: ignore[attr-defined]
            local = from_array(np.full(local._shape, kind == ReduceType.kRedProd, local._dtype))
    return local


def _local_shape(self: Tensor) -> Size:
    """The shape of this rank's part."""
    return Size(sizes_of(_local_box(layout_of(self), self._shape)))


Tensor._local_value, Tensor._local_shape = _local_value, property(_local_shape)  # type: ignore[attr-defined]
