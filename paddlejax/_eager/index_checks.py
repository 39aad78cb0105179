"""Checks an op's indices as it is called, if they follow from known values through a few small integer ops.

The error then comes on the user's line. Those ops stay recorded, so the step is the same whatever was checked.
Of a tensor that is split across ranks, each checks its own part, unless an index mixes several parts.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from paddlejax._core.errors import PaddleError
from paddlejax._eager import sharding, steps
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.typed import TypedOp, TypedTableOp
from paddlejax._engine import devices, policy
from paddlejax.ops import OPS

Reader = Callable[[int], np.ndarray | None]  # An array by its slot or position, if it is cheap to know.

_MAX_DEPTH = 16
_MAX_ELEMENTS = 1 << 22
_MOVES = ("expand", "flatten", "reshape", "slice", "squeeze", "strided_slice", "transpose", "unsqueeze")
_MIXED = "an element comes from several ranks"


def passed(
    typed: TypedOp, inputs: Sequence[LazyArray], pending: Sequence[steps.Step], leaves: Sequence[LazyArray]
) -> bool:
    """Raise for an index that is out of range. False if only running the recording will tell."""
    if isinstance(typed, TypedTableOp) and _checked(
        typed, [c.data if type(c.data) is np.ndarray else None for c in inputs]
    ):
        return True
    repeated = list[LazyArray]()

    def known(lazy: LazyArray) -> np.ndarray | None:
        if not (sharding.teams and sharding.is_split(lazy.data)) or lazy.data.size > _MAX_ELEMENTS:
            return _known(lazy)
        repeated.append(lazy)
        return sharding.own_part_repeated(lazy.data)

    read = _StepReader(pending, lambda index: known(leaves[index]))
    try:
        is_right = _passed(typed, lambda n: read(lazy.slot) if (lazy := inputs[n]).data is None else known(lazy))
    except PaddleError:
        if not repeated:
            raise
        return False  # The step will check, and then all ranks raise.
    if is_right and repeated:  # What stood in for the other ranks' parts must not have reached this one's indices.
        slots = [lazy.slot for lazy in inputs if lazy.data is None and lazy.type[1].kind in "iu"]
        return not typed.expansion and all(_layout(slot, pending, leaves) is not _MIXED for slot in slots)
    return is_right


def _layout(slot: int, pending: Sequence[steps.Step], leaves: Sequence[LazyArray], depth: int = 0) -> Hashable:
    """Equal for values whose elements come from the same ranks, and None for one that every rank has."""
    if slot < 0:
        return (data.shape, data.sharding) if sharding.is_split(data := leaves[~slot].data) else None
    typed, slots = pending[steps.step_of(slot)]
    if depth >= _MAX_DEPTH or not _is_cheap(typed):
        return _MIXED
    if not (found := {_layout(each, pending, leaves, depth + 1) for each in slots} - {None}):
        return None
    if len(found) > 1 or _MIXED in found:
        return _MIXED
    return found.pop() if OPS[typed.name].elementwise else (typed, *found) if typed.name in _MOVES else _MIXED


def peek(lazy: LazyArray, pending: Sequence[steps.Step], leaves: Sequence[LazyArray]) -> np.ndarray | None:
    """Its elements, if they follow cheaply from masks on the host and from such integers as a check would read."""

    def leaf(each: LazyArray) -> np.ndarray | None:
        kinds = "iub" if type(each.data) is np.ndarray else "iu"
        return _known(each) if each.is_number or each.type[1].kind in kinds else None

    return leaf(lazy) if lazy.data is not None else _StepReader(pending, lambda index: leaf(leaves[index]))(lazy.slot)


def _known(lazy: LazyArray) -> np.ndarray | None:
    if type(lazy.data) is np.ndarray:
        return lazy.data
    if sharding.teams and sharding.is_split(lazy.data):
        return None
    is_near = not (holder := devices.holder(lazy.data)) or devices.platform(holder) == "cpu"
    size = getattr(lazy.data, "buffer", lazy.data).size
    return devices.to_host(lazy.data) if size <= (_MAX_ELEMENTS if is_near else policy.LARGE_READ) else None


def _checked(typed: TypedTableOp, arrays: Sequence[np.ndarray | None]) -> bool:
    try:
        return typed.check_indices(arrays)
    except PaddleError as error:
        raise typed.explain(error) from None


def _passed(typed: TypedOp, read_input: Reader) -> bool:
    if isinstance(typed, TypedTableOp):
        return _checked(
            typed, [read_input(n) if dtype.kind in "iu" else None for n, (_, dtype) in enumerate(typed.inputs)]
        )
    if not (graph := typed.expansion):  # A branch or a loop.
        return False
    read = _StepReader(graph.steps, read_input)
    checking = [graph.steps[number] for number in graph.unchecked]
    return all(_passed(inner, lambda index, slots=slots: read(slots[index])) for inner, slots in checking)  # type: ignore[misc]


class _StepReader:
    """A closure that called itself would be a cycle, which would hold old weights until the collector ran."""

    def __init__(self, recorded: Sequence[steps.Step], read_leaf: Reader) -> None:
        self._recorded, self._read_leaf = recorded, read_leaf
        self._results: dict[int, Sequence[np.ndarray] | None] = {}

    def __call__(self, slot: int, depth: int = 0) -> np.ndarray | None:
        if slot < 0:
            return self._read_leaf(~slot)
        if (number := steps.step_of(slot)) not in self._results:
            typed, slots = self._recorded[number]
            arrays = [self(each, depth + 1) for each in slots] if depth < _MAX_DEPTH and _is_cheap(typed) else [None]
            self._results[number] = None if any(each is None for each in arrays) else typed.run(arrays)  # type: ignore[arg-type]
        return None if (outputs := self._results[number]) is None else outputs[steps.output_of(slot)]


def _is_cheap(typed: TypedOp) -> bool:
    """Floats are left out, since their last bits, and so an index, may differ once they are compiled."""
    if isinstance(typed.op, steps.Constant):
        return True
    is_exact = (
        all(dtype.kind in "iub" for _, dtype in typed.outputs)
        and isinstance(typed, TypedTableOp)
        and not typed.op.op.host
    )
    return is_exact and all(math.prod(shape) <= _MAX_ELEMENTS for shape, _ in typed.inputs + typed.outputs)
