"""Values that lie across several devices. A recording that has one is compiled for all of them, and XLA divides it."""

from __future__ import annotations

import collections
import functools
import weakref
import zlib
from collections.abc import Callable, Iterable, Sequence

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from paddlejax._core.errors import Unimplemented
from paddlejax._eager import meetings
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.typed import TypedOp
from paddlejax._engine import devices
from paddlejax._engine.arrays import Array, ArrayType
from paddlejax._engine.bound import BoundOp, Outputs
from paddlejax._engine.jax_compat import paddle_semantics

in_use = False  # Until a value is sharded, no step has to look.
teams: set[meetings.Ranks] = set()  # The ranks of each mesh that spans processes.
_made: collections.Counter[meetings.Ranks] = collections.Counter()
_samples: weakref.WeakKeyDictionary[LazyArray, int] = weakref.WeakKeyDictionary()


def note(array: object) -> None:
    """Every sharded value, or sharding, that enters from outside comes through here."""
    global in_use
    in_use = in_use or isinstance(array, NamedSharding) or sharding_of(array) is not None


def sharding_of(array: object) -> NamedSharding | None:
    sharding = getattr(array, "sharding", None)
    return sharding if isinstance(sharding, NamedSharding) else None


@functools.lru_cache(4096)
def plainest(sharding: NamedSharding | None) -> NamedSharding | None:
    """One spelling for those that mean the same. XLA's results have another, and a second step would compile again."""
    if sharding is None:
        return None
    parts = [tuple([n for n in jax.tree.leaves(part) if sharding.mesh.shape[n] > 1]) or None for part in sharding.spec]
    while parts and parts[-1] is None:
        parts.pop()
    return sharding.update(spec=PartitionSpec(*parts))


def lies_as(array: object, sharding: NamedSharding) -> bool:
    return plainest(sharding_of(array)) == plainest(sharding)


def is_split(array: object) -> bool:
    """Whether some of its elements are only on other ranks."""
    return (found := sharding_of(array)) is not None and not (found.is_fully_replicated or found.is_fully_addressable)


@paddle_semantics
def assembled(
    shape: tuple[int, ...], sharding: NamedSharding, part: Callable[[tuple[slice, ...]], np.ndarray]
) -> LazyArray:
    """An array of which each rank gives the parts that it holds. All must make their arrays in the same order."""
    array = jax.make_array_from_callback(shape, sharding, part)  # type: ignore[arg-type]
    if is_split(array):
        _made[ranks := meetings.ranks_of(sharding)] += 1
        meetings.christen(array, f"{ranks} made {_made[ranks]}")
    return LazyArray.of(array)


def spread(lazy: LazyArray, sharding: NamedSharding) -> LazyArray:
    """A value that every rank has, laid out on a mesh."""
    if sharding.is_fully_addressable:
        return LazyArray.of(paddle_semantics(jax.device_put)(lazy.array(), sharding))
    result = assembled(lazy.type[0], sharding, (whole := lazy.numpy()).__getitem__)
    if np.prod(sharding.shard_shape(whole.shape)) * sharding.num_devices > whole.size:
        _samples[result] = _sample(whole)
    return result


def sample_of(lazy: LazyArray) -> int | None:
    """A checksum of a value's first elements, if each rank made its own copy and they are at hand."""
    return _sample(lazy.data) if type(lazy.data) is np.ndarray else _samples.get(lazy)


def _sample(array: np.ndarray) -> int:
    return zlib.crc32(array.flat[:256].tobytes())


def own_part_repeated(array: jax.Array) -> np.ndarray:
    """Its elements, with some of this rank's in place of those that only others hold."""
    parts = [(each.index, devices.to_host(each.data)) for each in array.addressable_shards]
    result = np.tile(parts[0][1], [whole // max(size, 1) for whole, size in zip(array.shape, parts[0][1].shape)])
    for index, part in parts:
        result[index] = part
    return result


def copied(array: jax.Array) -> jax.Array:
    """The same in new buffers. No other rank takes part."""
    parts = [each.data.copy() for each in array.addressable_shards]
    return jax.make_array_from_single_device_arrays(array.shape, array.sharding, parts)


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


def of_step(ops: Iterable[TypedOp], leaves: Sequence[LazyArray]) -> tuple[NamedSharding, ...]:
    """Each leaf's sharding and then the replicated one, or nothing if no mesh is involved."""
    found = [plainest(sharding_of(lazy.data)) for lazy in leaves]
    wanted = [op.sharding for typed in ops if isinstance(op := (typed.forward or typed).op, Reshard)]
    if not (meshes := {each.mesh for each in found + wanted if each is not None}):
        return ()
    if len(orders := {tuple(mesh.device_ids.flat) for mesh in meshes}) > 1:
        listed = " and ".join(str([int(each) for each in order]) for order in sorted(orders))
        raise Unimplemented(f"one step cannot use meshes of different devices, as pipelines do: got {listed}")
    everywhere = NamedSharding(min(meshes, key=str), PartitionSpec())
    return (*[each or everywhere for each in found], everywhere)


@paddle_semantics
def replicate(leaves: Sequence[LazyArray], everywhere: NamedSharding) -> None:
    """Copy each leaf that is on a single device to all of the mesh's."""
    for lazy in leaves:
        if sharding_of(lazy.data) is None and type(lazy.data) is not np.ndarray:
            lazy.move(devices.put(np.array(lazy.data), everywhere))
