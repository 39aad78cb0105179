"""A scan as a plain loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jax import Array, lax

Arrays = list[Array]

_MOST_ROWS = 4  # Read and written in a turn. Training has many more, and loses by reading ahead.


def as_loop(
    body: Callable[[Arrays], Arrays],
    operands: Sequence[Array],
    counts: tuple[int, int],
    stacks: Arrays,
    length: Array | int,
    reverse: bool,
    is_cpu: bool,
) -> Arrays:
    """`counts` are of the constant and of the carried operands, and `stacks` take the outputs of the turns.

    On a CPU, each turn slices the inputs of the next. XLA would fuse the slices into the body, and then go through that
    an element at a time.
    """
    fixed, carried = counts
    reads_ahead = is_cpu and len(operands) - fixed - carried + len(stacks) <= _MOST_ROWS

    def row(number: Array | int) -> Array | int:
        return length - 1 - number if reverse else number

    def inputs(number: Array | int) -> Arrays:
        return [lax.dynamic_index_in_dim(each, row(number), keepdims=False) for each in operands[fixed + carried :]]

    def turn(number: Array, loop: tuple[Arrays, Arrays, Arrays]) -> tuple[Arrays, Arrays, Arrays]:
        state, stacks, given = loop
        results = body([*operands[:fixed], *state, *(given or inputs(number))])
        stacks = [lax.dynamic_update_index_in_dim(*each, row(number), 0) for each in zip(stacks, results[carried:])]
        return results[:carried], stacks, given and inputs(number + 1)

    first = list(operands[fixed : fixed + carried]), stacks, inputs(0) if reads_ahead else []
    state, stacks, _ = lax.fori_loop(length * 0, length, turn, first)
    return state + stacks
