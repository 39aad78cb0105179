"""XLA's collectives on each rank's vector, as part of a training step or at once."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from paddlejax._eager import recording, sharding
from paddlejax._eager.graph_mode import require_dynamic
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.tensor import Tensor, from_array, wrap
from paddlejax._eager.typed import TypedOp
from paddlejax._engine import devices, homes, jax_compat
from paddlejax._engine.arrays import Array, ArrayType
from paddlejax._engine.bound import BoundOp, Outputs
from paddlejax._engine.xla import teams
from paddlejax._engine.xla.teams import AXIS, Team
from paddlejax.distributed import _cluster
from paddlejax.distributed._cluster import Peers, Ranks

Collective = Callable[..., jax.Array]

_kinds: dict[Ranks, set[tuple[object, ...]]] = collections.defaultdict(set)  # Of the calls that may be recorded.
_MOST_KINDS = 32
_FIRST_TOKEN = LazyArray.of(np.zeros((), np.int32))


def run(collective: Collective, ranks: Peers, vector: Tensor, *options: object) -> Tensor:
    """A collective of the ranks' 1-D tensors. Inside a training step it is recorded, and otherwise it starts now."""
    if len(ranks) == 1 or vector._shape == (0,):
        return vector
    require_dynamic("this communication between processes")
    lazy, device = vector._value(), devices.current()
    typed = _typed(collective, options, team := _cluster.team(ranks, ranks.timeout, device.client), lazy.type)
    if (step := recording.step_of(lazy)) and not _may_record(ranks, (collective, options, lazy.type), device):
        step = None
    if _cluster.unsent or _cluster.recorded != [(step, team)]:  # An executable has one team.
        _cluster.send_unsent()
    if step is None or step.closed:
        return from_array(cast(_Collective, typed.op).alone(lazy.array()))
    result, _ = recording.record(typed, [lazy, step.token or _FIRST_TOKEN])
    _cluster.recorded[:] = [(result.recording, team)] if result.data is None else []
    return wrap(result)


def _may_record(ranks: Ranks, kind: tuple[object, ...], device: jax.Device) -> bool:
    """Not the first of its kind: a group's first collective must follow its barrier, with no compiling between.

    Nor once sizes prove to vary, for which a step that holds collectives would be compiled again and again.
    A TPU's chips must all run one program.
    """
    if kind not in (known := _kinds[tuple(ranks)]):
        known.update([kind] if len(known) < _MOST_KINDS else [])
        return False
    return kind[0] is not passed and bool(homes.sole) and not sharding.in_use and devices.locate(device)[0] != "tpu"


class _Collective(BoundOp):
    """It is the same on the wire whether a rank runs it alone or inside an executable."""

    def __init__(self, collective: Collective, options: tuple[object, ...], team: Team, type: ArrayType) -> None:
        def body(x: jax.Array) -> jax.Array:
            return collective(x.astype("int32") if x.dtype == bool else x, *options).astype(x.dtype)

        self.name, self.cache_key = "collective", f"{collective.__name__} {options} {type} {team.mesh.device_ids}"
        traced = jax.make_jaxpr(body, axis_env=[(AXIS, team.mesh.size)])(jax.ShapeDtypeStruct(*type))
        self.length, self._body, self._team = traced.out_avals[0].size, body, team
        self._code = jax.jit(team.each(lambda x: teams.lowered(x, jnp.int32(0), body=body, length=self.length)))

    @jax_compat.paddle_semantics
    def alone(self, x: Array) -> jax.Array:
        return self._team.call(self._code, devices.to_device(x, self._team.mesh.local_devices[0]))

    def trace(self, arrays: Sequence[Array], device: jax.Device | None = None) -> Outputs:
        return teams.in_order(self._body, self.length, *arrays)

    def on_host(self, arrays: Sequence[np.ndarray]) -> Outputs:
        return devices.to_host(self.alone(arrays[0])), arrays[1]


@functools.lru_cache(256)
@jax_compat.paddle_semantics
def _typed(collective: Collective, options: tuple[object, ...], team: Team, type: ArrayType) -> TypedOp:
    op, token = _Collective(collective, options, team, type), _FIRST_TOKEN.type
    typed = TypedOp(op, [type, token], [((op.length,), type[1]), token])
    typed.team = team
    return typed


def reduced(x: jax.Array, how: str) -> jax.Array:
    if how == "prod":
        return lax.all_gather(x, AXIS).prod(0)
    return {"sum": lax.psum, "max": lax.pmax, "min": lax.pmin, "mean": lax.pmean}[how](x, AXIS)


def copied(x: jax.Array, source: int) -> jax.Array:
    return lax.psum(jnp.where(lax.axis_index(AXIS) == source, x, -jnp.zeros_like(x)), AXIS)  # x + -0.0 is exactly x.


def passed(x: jax.Array, source: int) -> jax.Array:
    """From one of a pair to the other."""
    return lax.ppermute(x, AXIS, [(source, 1 - source)])


def gathered(x: jax.Array) -> jax.Array:
    return lax.all_gather(x, AXIS, tiled=True)


def exchanged(x: jax.Array) -> jax.Array:
    return lax.all_to_all(x, AXIS, 0, 0, tiled=True)


def reduced_and_scattered(x: jax.Array, how: str) -> jax.Array:
    return getattr(jnp, how)(exchanged(x).reshape(lax.axis_size(AXIS), -1), 0)
