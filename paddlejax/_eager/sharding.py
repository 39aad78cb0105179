"""Values that lie across several devices. A recording that has one is compiled for all of them, and XLA divides it."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from paddlejax._core.errors import Unimplemented
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.typed import TypedOp
from paddlejax._engine.arrays import Array, ArrayType
from paddlejax._engine.bound import BoundOp, Outputs
from paddlejax._engine.jax_compat import paddle_semantics

in_use = False  # Until a value is sharded, no step has to look.


def note(array: object) -> None:
    """Every sharded value, or sharding, that enters from outside comes through here."""
    global in_use
    in_use = in_use or isinstance(array, NamedSharding) or sharding_of(array) is not None


def sharding_of(array: object) -> NamedSharding | None:
    sharding = getattr(array, "sharding", None)
    return sharding if isinstance(sharding, NamedSharding) else None


class Reshard(BoundOp):
    """The same value, laid out in a given way."""

    name = "reshard"

    def __init__(self, sharding: NamedSharding) -> None:
        self.sharding, self.cache_key = sharding, f"{sharding} {sharding.mesh.device_ids.tolist()}"

    def trace(self, arrays: Sequence[Array], device: jax.Device | None = None) -> Outputs:
        return [jax.lax.with_sharding_constraint(arrays[0], self.sharding)]

    def on_host(self, arrays: Sequence[np.ndarray]) -> Outputs:
        return arrays


@functools.lru_cache(4096)
def placed(type: ArrayType, sharding: NamedSharding) -> TypedOp:
    return TypedOp(Reshard(sharding), [type], [type])


@paddle_semantics
def gather(ops: Iterable[TypedOp], leaves: Sequence[LazyArray]) -> tuple[NamedSharding, ...]:
    """Each leaf's sharding and then the replicated one, or nothing if no mesh is involved.

    A leaf on a single device is copied to all of the mesh's.
    """
    found = [sharding_of(lazy.data) for lazy in leaves]
    wanted = [op.sharding for typed in ops if isinstance(op := (typed.forward or typed).op, Reshard)]
    if not (meshes := {each.mesh for each in found + wanted if each is not None}):
        return ()
    if len(orders := {tuple(mesh.device_ids.flat) for mesh in meshes}) > 1:
        listed = " and ".join(str([int(each) for each in order]) for order in sorted(orders))
        raise Unimplemented(f"one step cannot use meshes of different devices, as pipelines do: got {listed}")
    everywhere = NamedSharding(min(meshes, key=str), PartitionSpec())
    for lazy, layout in zip(leaves, found):
        if layout is None and type(lazy.data) is not np.ndarray:
            lazy.move(jax.device_put(np.array(lazy.data), everywhere))
    return (*[each or everywhere for each in found], everywhere)
