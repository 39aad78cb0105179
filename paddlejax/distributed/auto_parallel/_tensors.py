"""Putting tensors on a mesh. They keep their global shape and value, so every op works on them."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._eager import sharding
from paddlejax._eager.dispatch import edge_of, taped
from paddlejax._eager.graph_mode import require_dynamic
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.meshes import Layout, Placement, ProcessMesh
from paddlejax._eager.modes import modes
from paddlejax._eager.parameter import Parameter
from paddlejax._eager.recording import record
from paddlejax._eager.tensor import Tensor, wrap
from paddlejax.tensor.creation import to_tensor


def shard_tensor(
    data: Any,
    mesh: ProcessMesh,
    placements: Sequence[Placement],
    dtype: Any = None,
    place: Any = None,
    stop_gradient: bool | None = None,
) -> Tensor:
    """A tensor, or for a Parameter a Parameter, that lies on the mesh. It keeps that layout when it is updated."""
    require_dynamic("shard_tensor")
    stops = getattr(data, "stop_gradient", True) if stop_gradient is None else stop_gradient
    if isinstance(data, Tensor) and not data.is_leaf and not stops:
        return reshard(data if dtype is None else data.astype(dtype), mesh, placements)
    result = to_tensor(data, dtype, place)
    if isinstance(data, Parameter):
        lazy, result = result._lazy, object.__new__(type(data))
        vars(result).update(vars(data), _lazy=lazy, _view=None, _grad=None, _hooks=copy.copy(data._hooks))
        if not data._is_initialized():
            vars(result)["_blank"] = weakref.ref(lazy)
    result.stop_gradient = stops
    return lay_out(result, Layout(mesh, placements))


def lay_out(tensor: Tensor, layout: Layout) -> Tensor:
    """Shard a tensor in place."""
    layout.sharding(tensor._shape)  # An error must leave it as it was.
    tensor._layout, is_blank = layout, not tensor._is_initialized()
    tensor._store(tensor._value())
    if is_blank:
        vars(tensor)["_blank"] = weakref.ref(tensor._lazy)
    return tensor


def reshard(dist_tensor: Tensor, mesh: ProcessMesh, placements: Sequence[Placement]) -> Tensor:
    """The same value with other placements. It has a gradient."""
    require_dynamic("reshard")
    if not isinstance(dist_tensor, Tensor):
        raise InvalidType(f"reshard takes a Tensor, got {type(dist_tensor).__name__}")
    layout, lazy = Layout(mesh, placements), dist_tensor._value()
    form = sharding.placed(lazy.type, layout.sharding(dist_tensor._shape))
    edges = [edge_of(dist_tensor)] if modes.grad_enabled and not dist_tensor.stop_gradient else None
    placed = record(form, [lazy], edges) if layout.is_recorded(lazy) else [layout.place(lazy)]
    (result,) = taped(form, [lazy], edges, placed)
    result._layout = layout
    return result


def dtensor_from_fn(
    fn: Callable[..., Tensor], mesh: ProcessMesh, placements: Sequence[Placement], *args: Any, **kwargs: Any
) -> Tensor:
    """`shard_tensor` of `fn(*args, **kwargs)`."""
    return shard_tensor(fn(*args, **kwargs), mesh, placements)


def unshard_dtensor(dist_tensor: Tensor) -> Tensor:
    """The whole value as an ordinary tensor, or Parameter."""
    if not dist_tensor.is_dist():
        raise InvalidArgument("unshard_dtensor takes a tensor that lies on a mesh")
    result = wrap(LazyArray.of(dist_tensor._value().numpy()))
    if isinstance(dist_tensor, Parameter):
        return Parameter._holding(result._lazy, dist_tensor.name, dist_tensor.trainable)
    if modes.grad_enabled and not dist_tensor.stop_gradient:
        result.stop_gradient, result._origin = False, edge_of(dist_tensor)
    return result
