"""A loop over a number of steps that is known only when the graph runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax

from paddlejax import tensor as T
from paddlejax._builder.arrays import array_write, create_array, tensor_array_to_tensor
from paddlejax._builder.control import while_loop
from paddlejax._eager.tensor import Tensor


def scan(step: Callable[[Tensor, Any], tuple[Any, Any]], count: Tensor, states: Any, axis: int) -> tuple[Any, Any]:
    """Repeat `outputs, states = step(turn, states)` at least once. Returns the stacked outputs and the last states."""
    start = T.zeros([], "int64")
    outputs, states = step(start, states)  # Outside the loop, since it shows how many arrays that needs.
    leaves, structure = jax.tree.flatten(outputs)

    def body(turn: Tensor, states: Any, arrays: list[Any]) -> list[Any]:
        outputs, states = step(turn, states)
        return [turn + 1, states, [array_write(x, turn, array) for x, array in zip(jax.tree.leaves(outputs), arrays)]]

    arrays = [create_array(each.dtype, [each]) for each in leaves]
    _, states, arrays = while_loop(lambda turn, *_: turn < count, body, [start + 1, states, arrays])
    return jax.tree.unflatten(structure, [tensor_array_to_tensor(each, axis, True)[0] for each in arrays]), states
