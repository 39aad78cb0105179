"""Collectives inside an executable, among ranks that each run a program of their own on arrays of their own.

Ranks may differ in their sizes, and in where they cut a step. Only the order of their collectives must agree, so each
takes a token from the one before, which XLA cannot see through.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core
from jax.sharding import NamedSharding, PartitionSpec

from paddlejax._engine.arrays import Array

Result = TypeVar("Result")
Body = Callable[[jax.Array], jax.Array]  # A collective of JAX's along `AXIS`, from a vector to a vector.

AXIS = "ranks"


@functools.cache
def primitive() -> core.Primitive:
    """Stands for a body until the whole program is put under `shard_map`, which alone knows the axis."""
    collective = core.Primitive("collective")
    collective.def_abstract_eval(lambda x, token, *, body, length: x.update(shape=(length,)))
    return collective


@dataclass(eq=False)
class Team:
    """One device of each rank. `in_time` calls a function that all must call, and names the ranks that do not."""

    mesh: jax.sharding.Mesh
    in_time: Callable[[Callable[[], Result]], Result]

    @property
    def sharding(self) -> NamedSharding:
        """JAX is told that all ranks hold the same arrays. It never compares them."""
        return NamedSharding(self.mesh, PartitionSpec())

    def each(self, function: Callable[..., Result]) -> Callable[..., Result]:
        """`function` of each rank's own arrays."""
        return jax.shard_map(function, mesh=self.mesh, in_specs=jax.P(), out_specs=jax.P(), check_vma=False)

    def call(self, code: Callable[..., Result], *arguments: object) -> Result:
        """Run what was compiled from `each`."""
        sharding, (device,) = self.sharding, self.mesh.local_devices

        def shared(x: Array) -> jax.Array:
            return jax.make_array_from_single_device_arrays(x.shape, sharding, [jax.device_put(x, device)])

        given = jax.tree.map(shared, arguments)
        return self.in_time(lambda: jax.tree.map(lambda x: x.addressable_data(0), code(*given)))


def in_order(body: Body, length: int, x: Array, token: Array) -> Sequence[jax.Array]:
    """The body's result, of this length, and the next token."""
    y = primitive().bind(x, token, body=body, length=length)
    return y, (y[0] != 0).astype(token.dtype)


def lowered(x: jax.Array, token: jax.Array, *, body: Body, length: int) -> jax.Array:
    """The index of the rank keeps XLA from taking the inputs to be equal, and the barriers from respelling the body."""
    x = jnp.where(token + lax.axis_index(AXIS) < 0, jnp.zeros_like(x), x)
    return lax.optimization_barrier(body(lax.optimization_barrier(x)))
