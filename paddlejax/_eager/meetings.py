"""The ranks of a mesh meet at the coordinator before each collective, and each says what it has come for.

So none enters a collective that the others are not about to enter. A rank that wants the whole of a split array needs
only its name: the others hand over their parts at their next meeting, whatever they came for.
"""

from __future__ import annotations

import collections
import functools
import json
import logging
import time
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias, cast

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from paddlejax._core.errors import ExecutionTimeout, PreconditionNotMet, user_line
from paddlejax._core.job import ParallelEnv
from paddlejax._engine import arrays, devices
from paddlejax._engine.jax_compat import coordinator, paddle_semantics

Ranks = tuple[int, ...]
Message: TypeAlias = Mapping[str, Any]  # It travels as JSON.

EXITING = "exiting"
_READING = "reading a sharded tensor"
_PATIENCE = 30  # Seconds until a wait is reported.

_rounds: collections.Counter[Ranks] = collections.Counter()
_by_name: weakref.WeakValueDictionary[str, jax.Array] = weakref.WeakValueDictionary()
_names: dict[int, str] = {}
recent: list[object] = []  # The last step's batches and results, which a rank that is behind may yet ask for.


@functools.lru_cache(256)
def ranks_of(sharding: NamedSharding) -> Ranks:
    return tuple(sorted({device.process_index for device in sharding.mesh.devices.flat}))


def listed(ranks: Iterable[int]) -> str:
    """`rank 1`, or `ranks 1, 3`."""
    numbers = list(map(str, ranks))
    return f"rank{'s' * (len(numbers) > 1)} {', '.join(numbers)}"


def christen(array: jax.Array, name: str) -> None:
    """Give an array the name that it has on every rank."""
    if id(array) not in _names:
        _by_name[name], _names[id(array)] = array, name
        weakref.finalize(array, _names.pop, id(array))


def name_of(array: object) -> str | None:
    return _names.get(id(array))


def latest(ranks: Ranks) -> str:
    """A name for their last meeting."""
    return f"{ranks}{_rounds[ranks]}"


def meet(ranks: Ranks, purpose: str, **details: object) -> dict[int, Message]:
    """Each rank's details, once all have come for this purpose."""
    if len(ranks) == 1:
        return {ranks[0]: json.loads(json.dumps(details))}
    while _serve(ranks, messages := _exchange(ranks, purpose, details))[0]:
        pass
    if any(each["purpose"] != purpose for each in messages.values()):
        raise disagreement(messages)
    return messages


def disagreement(messages: Mapping[int, Message]) -> PreconditionNotMet:
    camps: dict[tuple[str, object], list[int]] = {}
    for rank, each in messages.items():
        size = f" of {each['count']} ops" if "count" in each else ""
        camps.setdefault((f"{each['purpose']}{size} at {each['line']}", each.get("digest")), []).append(rank)
    doings = "; ".join(f"{listed(ranks)}: {doing}" for (doing, _), ranks in camps.items())
    return PreconditionNotMet(
        f"the ranks of a mesh must apply the same ops to the same sharded tensors, but they differ. {doings}"
    )


def whole(array: jax.Array) -> np.ndarray:
    """The elements of an array of which other ranks hold parts."""
    if (name := name_of(array)) is None:
        raise PreconditionNotMet("an array that JAX split across processes can be read once an op has been applied")
    ranks = ranks_of(cast(NamedSharding, array.sharding))
    while True:
        served, gathered, lacking = _serve(ranks, _exchange(ranks, _READING, {"name": name}))
        if served == name and gathered is not None:
            return arrays.download(gathered)
        if served == name:
            raise PreconditionNotMet(
                f"a sharded tensor cannot be read: {listed(lacking)} had no part of it at that point"
            )


@paddle_semantics
def _serve(ranks: Ranks, messages: Mapping[int, Message]) -> tuple[str | None, jax.Array | None, list[int]]:
    """Gather the first array that was asked for, if any: its name, and its value or else the ranks that lack it."""
    if not (name := next((each["name"] for each in messages.values() if each["purpose"] == _READING), None)):
        return None, None, []
    array = _by_name.get(name)
    gather = None if array is None or array.is_deleted() else _gatherer(array.shape, array.dtype, array.sharding)
    answers = _exchange(ranks, _READING, {"has": gather is not None})
    lacking = [rank for rank, each in answers.items() if not each["has"]]
    return name, None if lacking or not gather else gather(array).block_until_ready(), lacking


@functools.lru_cache(256)
def _gatherer(shape: arrays.Shape, dtype: np.dtype, sharding: NamedSharding) -> jax.stages.Compiled:
    identity = jax.jit(lambda x: x, out_shardings=NamedSharding(sharding.mesh, PartitionSpec()))
    return identity.lower(jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)).compile()


def _exchange(ranks: Ranks, purpose: str, details: Message) -> dict[int, Message]:
    env, client, start = ParallelEnv(), coordinator(), time.monotonic()
    number = _rounds[ranks] = _rounds[ranks] + 1
    folder = f"paddlejax/mesh/{'-'.join(map(str, ranks))}"
    client.key_value_set(
        f"{folder}/{number}/{env.rank}", json.dumps({"purpose": purpose, "line": user_line(), **details})
    )
    if number > 2:  # All have come to the last meeting, so all have read the one before.
        client.key_value_delete(f"{folder}/{number - 2}/{env.rank}")
    limit, has_warned = env.pg_timeout / 1000, False
    while True:
        posted = {int(key.rpartition("/")[2]): text for key, text in client.key_value_dir_get(f"{folder}/{number}/")}
        if not (missing := [rank for rank in ranks if rank not in posted]):
            return {rank: json.loads(posted[rank]) for rank in ranks}
        waited = 0 if purpose == EXITING else time.monotonic() - start  # A rank may work on long after the others.
        complaint = f"rank {env.rank} has waited {waited:.0f} s for {listed(missing)} to join it in {purpose}"
        if waited >= limit:
            raise ExecutionTimeout(f"{complaint}; PADDLE_PG_TIMEOUT sets the limit")
        if waited >= _PATIENCE and not has_warned:
            has_warned = True
            logging.getLogger("paddlejax").warning("%s, at %s", complaint, user_line())
        try:
            client.blocking_key_value_get(f"{folder}/{number}/{missing[-1]}", int(1000 * min(limit, _PATIENCE)))
        except jax.errors.JaxRuntimeError as error:
            if "DEADLINE_EXCEEDED" not in str(error):
                raise


devices.gather_from_ranks = whole
