"""Makes the recordings of a mesh's ranks into the same steps, though each rank ends its own where it reads a value.

An op is *joint* if it lays out a value or depends on a split one, and *local* otherwise. Local ops need no other rank.
Before joint ones run, the ranks compare fingerprints. If those differ, each runs its local ops by themselves, and then
those that have recorded further run only as much as the shortest recording has. What still differs is an error.
"""

from __future__ import annotations

import functools
import logging
import zlib
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from jax.sharding import NamedSharding

from paddlejax._core.errors import user_line
from paddlejax._eager import meetings, sharding, steps
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.meetings import Message, Ranks
from paddlejax._eager.typed import TypedOp

_met: set[int] = set()


class Agreement(NamedTuple):
    """What all ranks run."""

    work: steps.Work  # With the outputs and the checks that any of them wants.
    kept: set[int]  # The leaves whose buffers some rank still needs.
    is_new: bool  # It may have to be compiled.


def joint_steps(work: steps.Work, leaves: Sequence[LazyArray]) -> set[int]:
    split = {~index for index, lazy in enumerate(leaves) if sharding.is_split(lazy.data)}
    joint = set[int]()
    for number, (typed, slots) in enumerate(work.steps):
        is_placed = isinstance((typed.forward or typed).op, sharding.Reshard)
        if is_placed or not split.isdisjoint(slots) or not joint.isdisjoint(map(steps.step_of, slots)):
            joint.add(number)
    return joint


def agree(
    ranks: Ranks, work: steps.Work, leaves: Sequence[LazyArray], joint: Collection[int], kept: Sequence[int]
) -> Agreement | list[int]:
    """What the ranks will run, or else the numbers of the steps that this one must run first."""
    count, local = len(work.steps), [number for number in range(len(work.steps)) if number not in joint]
    inputs = [_spelling(x.data.sharding) if sharding.is_split(x.data) else x.is_number for x in leaves]
    code = hash((*[(_digest(typed), slots) for typed, slots in work.steps], _checksum(inputs)))
    names = [meetings.name_of(lazy.data) for lazy in leaves if sharding.is_split(lazy.data)]
    read = {~slot for number in joint for slot in work.steps[number][1] if slot < 0}
    samples = {index: found for index in read if (found := sharding.sample_of(leaves[index])) is not None}
    own = {"count": count, "digest": f"{code} {_checksum(names)}", "has_local": bool(local), "kept": kept}
    while True:
        said = meetings.meet(ranks, "a step", outputs=work.outputs, unchecked=work.unchecked, samples=samples, **own)
        messages = list(said.values())
        if all(each["digest"] == own["digest"] for each in messages):
            break
        if local:
            return local
        if not any(each["has_local"] for each in messages):
            counts = {each["count"] for each in messages}
            if len(counts) == 1:
                raise meetings.disagreement(said)
            if count > min(counts):
                return list(range(min(counts)))
    if strays := [rank for rank, each in said.items() if _differ(each["samples"], messages[0]["samples"])]:
        _warn_of_other_values(ranks[0], *strays)
    outputs, unchecked, held = (
        tuple(sorted({x for each in messages for x in each[key]})) for key in ("outputs", "unchecked", "kept")
    )
    is_new = (key := hash((ranks, code, outputs, unchecked))) not in _met
    _met.add(key)
    return Agreement(steps.Work(work.steps, outputs, unchecked), set(held), is_new)


def _checksum(item: object) -> int:
    return zlib.crc32(repr(item).encode())


@functools.lru_cache(4096)
def _spelling(split: NamedSharding) -> int:
    return _checksum(sharding.plainest(split))


@functools.lru_cache(16384)
def _digest(typed: TypedOp) -> int:
    return _checksum(
        (typed.op.cache_key, [(shape, np.dtype(kind).name) for shape, kind in typed.inputs + typed.outputs])
    )


def _differ(first: Message, second: Message) -> bool:
    return any(second.get(index, sample) != sample for index, sample in first.items())


@functools.cache
def _warn_of_other_values(first: int, *strays: int) -> None:
    logging.getLogger("paddlejax").warning(
        "a value that a mesh takes to be the same on all ranks differs between rank %d and %s, at %s. For the same "
        "weights and random numbers, call paddle.seed with one seed on every rank",
        *(first, meetings.listed(strays), user_line()),
    )
