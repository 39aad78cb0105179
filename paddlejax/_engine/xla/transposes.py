"""Puts transposes off until something needs them, so that a whole training step stays channels-last."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import lax

from paddlejax._engine.arrays import Array
from paddlejax._engine.jaxprs import ELEMENTWISE, Equation, FlatJaxpr

_REDUCTIONS = frozenset({"reduce_sum", "reduce_max", "reduce_min"})


class _Pending(NamedTuple):
    """Stands for `array.transpose(order)`."""

    array: Array
    order: tuple[int, ...]


def run(flat: FlatJaxpr, inputs: Sequence[Array], apply: Callable[..., Any]) -> list[Array]:
    """Like `flat.run`. Elementwise steps and reductions work on their operands as those lie in memory."""
    untransposed: dict[int, Array] = {}  # By the slot of a matrix's transpose.

    def lazily(step: Equation, *operands: Array | _Pending) -> object:
        name, pending = step.primitive.name, [each for each in operands if isinstance(each, _Pending)]
        if name == "dot_general" and step.operands[1] in untransposed:  # Its rewrite goes by how the matrix lies.
            (left, right), batch = step.params["dimension_numbers"]
            if len(right) == 1 and not batch[0]:
                step = step._replace(params=step.params | {"dimension_numbers": ((left, (1 - right[0],)), batch)})
                return apply(step, _done(operands[0]), untransposed[step.operands[1]])
        if name == "transpose":
            if tuple(step.params["permutation"]) == (1, 0):
                untransposed[step.results[0]] = _done(operands[0])
            array, order = x if isinstance(x := operands[0], _Pending) else (x, range(x.ndim))
            return _transposed(array, [order[axis] for axis in step.params["permutation"]])
        if pending and name in ELEMENTWISE:
            order = max(pending, key=lambda each: each.array.size).order
            return _Pending(apply(step, *[_stored_as(each, order) for each in operands]), order)
        if pending and name in _REDUCTIONS:
            ((array, order),), axes = pending, step.params["axes"]
            reduced = apply(step._replace(params=step.params | {"axes": tuple(sorted(order[a] for a in axes))}), array)
            kept = [stored for axis, stored in enumerate(order) if axis not in axes]
            return _transposed(reduced, [sorted(kept).index(stored) for stored in kept])
        return apply(step, *map(_done, operands))

    return list(map(_done, flat.run(inputs, lazily)))


def _transposed(array: Array, order: Sequence[int]) -> Array | _Pending:
    if list(order) == sorted(order):
        return array
    # A weight's update should follow the weight.
    return _Pending(array, tuple(order)) if array.ndim == 4 else lax.transpose(array, order)


def _done(value: Array | _Pending) -> Array:
    return lax.transpose(*value) if isinstance(value, _Pending) else value


def _stored_as(value: Array | _Pending, order: tuple[int, ...]) -> Array:
    if isinstance(value, _Pending) and value.order == order:
        return value.array
    return lax.transpose(value, np.argsort(order).tolist()) if np.ndim(value := _done(value)) else value
