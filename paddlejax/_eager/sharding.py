"""Values that lie across several devices. A recording that has one is compiled for all of them, and XLA divides it."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from paddlejax._core.errors import Unimplemented
from paddlejax._eager.forms import Form, Type
from paddlejax._engine.jax_compat import paddle_semantics

if TYPE_CHECKING:
    from paddlejax._eager.recording import LazyArray

in_use = False  # Until a value is sharded, no step has to look.


def note(array: Any) -> None:
    """Every sharded value, or sharding, that enters from outside comes through here."""
    global in_use
    in_use = in_use or isinstance(array, NamedSharding) or sharding_of(array) is not None


def sharding_of(array: Any) -> NamedSharding | None:
    sharding = getattr(array, "sharding", None)
    return sharding if isinstance(sharding, NamedSharding) else None


class Placed(Form):
    """The same value, laid out in a given way."""

    name = "reshard"

    def __init__(self, type: Type, sharding: NamedSharding) -> None:
        super().__init__()
        self.inputs, self.outputs, self.sharding, self.spelling = (type,), (type,), sharding, f"{type} {sharding}"

    def traced(self, *arrays: Any) -> Sequence[Any]:
        return [jax.lax.with_sharding_constraint(arrays[0], self.sharding)]


placed = functools.lru_cache(4096)(Placed)


@paddle_semantics
def gather(forms: Iterable[Form], leaves: Sequence[LazyArray]) -> tuple[NamedSharding, ...]:
    """Each leaf's sharding and then the replicated one, or nothing if no mesh is involved.

    A leaf on a single device is copied to all of the mesh's.
    """
    found = [sharding_of(lazy.data) for lazy in leaves]
    wanted = [each.sharding for form in forms if type(each := form.forward or form) is Placed]
    if not (meshes := {each.mesh for each in found + wanted if each is not None}):
        return ()
    if len(orders := {tuple(mesh.device_ids.flat) for mesh in meshes}) > 1:
        listed = " and ".join(str([int(each) for each in order]) for order in sorted(orders))
        raise Unimplemented(f"one step cannot use meshes of different devices, as pipelines do: got {listed}")
    everywhere = NamedSharding(min(meshes, key=str), PartitionSpec())
    for lazy, layout in zip(leaves, found):
        if layout is None and type(lazy.data) is not np.ndarray:
            lazy.data = jax.device_put(np.array(lazy.data), everywhere)
    return (*[each or everywhere for each in found], everywhere)
