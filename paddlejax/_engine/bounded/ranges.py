"""Follows small integer tensors through a graph, to bound the sizes that are made of them.

The ops' own kernels do the work on the host: on the ranges' ends or, if they only move elements, on their numbers.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import jax
import numpy as np

from paddlejax._core.graph import Node, Value, values_in
from paddlejax._engine.arrays import Nest
from paddlejax._engine.bounded.values import UNBOUNDED, Bounded, Count, Item, Size, listed, range_of, size_in
from paddlejax._engine.host.interpreter import run_node

_MOST_KNOWN, _MOST_COUNTS = 4096, 256  # Elements.
_MOVING = frozenset(
    {"assign", "concat", "expand", "flatten", "gather", "reshape", "slice", "split", "split_with_num", "squeeze"}
    | {"stack", "strided_slice", "tile", "unbind", "unsqueeze", "unstack"}
)
# Their results are least and greatest where each operand is.
_MONOTONIC = frozenset(
    {"add", "subtract", "multiply", "scale", "increment", "maximum", "minimum", "max", "min", "clip"}
    | {"less_than", "less_equal", "greater_than", "greater_equal", "logical_and", "logical_or", "logical_not"}
)
_MONOTONIC_IF_FINITE = frozenset({"floor_divide", "prod", "sum", "cumsum"})  # And not negative.
_NARROW = frozenset(map(np.dtype, ["int8", "uint8", "int16"]))  # They may wrap around.
# The outcome that bounds the left side, and by how much more than the right.
_UPPER_BOUNDS = {
    "greater_than": (False, 0),
    "greater_equal": (False, -1),
    "less_than": (True, -1),
    "less_equal": (True, 0),
}


@np.errstate(all="ignore")
def deduce(node: Node, env: Mapping[Value, Item], results: Sequence[Bounded]) -> None:
    """Give the results their `elements`, where those of the inputs tell."""
    inputs = {value: x for value in node.inputs if isinstance(x := env[value], Bounded) and not x.is_padded}
    if len(inputs) < len(set(node.inputs)) or any(x.is_padded or x.array.size > _MOST_KNOWN for x in results):
        return
    known: dict[Value, Nest] = {value: x.known for value, x in inputs.items() if x.known is not None}
    others = {value: x for value, x in inputs.items() if value not in known}

    def run(given: Mapping[Value, np.ndarray]) -> list[np.ndarray]:
        return jax.tree.leaves(run_node(node, {**known, **given}))

    found: Sequence[np.ndarray | None] = ()
    if not others:
        found = run({})
    elif any(
        x.array.size > _MOST_COUNTS or (x.elements is None and x.array.dtype.kind not in "biu") for x in others.values()
    ):
        return
    elif node.op == "cast" and results[0].array.dtype.itemsize >= 4:
        (x,) = others.values()
        found = [listed(x.integers(), x.array.shape)]
    elif node.op in _MOVING and others.keys() <= {*(moved := values_in([next(iter(node.args.values()))]))}:
        pool: list[Size] = []
        numbers = {}
        for value in moved:
            numbers[value] = np.arange(inputs[value].array.size).reshape(inputs[value].array.shape) + len(pool)
            pool += inputs[value].integers()
        found = [listed([pool[n] for n in each.ravel()], each.shape) for each in run(numbers)]
    elif node.op in _MONOTONIC | _MONOTONIC_IF_FINITE and results[0].array.dtype.kind in "biu":
        ends = [_ends(x) for x in others.values()]
        is_finite = all(np.isfinite(high).all() and (low >= (node.op == "floor_divide")).all() for low, high in ends)
        if (node.op in _MONOTONIC or is_finite) and results[0].array.dtype not in _NARROW:
            known |= {value: _widened(x) for value, x in inputs.items() if value in known}
            corners = np.array([run(dict(zip(others, x)))[0].ravel() for x in itertools.product(*ends)], float)
            lows, highs = np.nan_to_num(corners.min(0), nan=-np.inf), np.nan_to_num(corners.max(0), nan=np.inf)
            sizes = [size_in(*each, results[0].array, n) for n, each in enumerate(zip(np.floor(lows), np.ceil(highs)))]
            if len(sizes) == 1 and isinstance(sizes[0], Count) and node.op in (*_UPPER_BOUNDS, "logical_not"):
                sizes[0].implies = _implication(node.op, *[inputs[value].integers()[0] for value in node.inputs])
            found = [listed(sizes, results[0].array.shape)]
    for result, elements in zip(results, found):
        result.elements = (
            elements if elements is None or elements.dtype == object else elements.astype(result.array.dtype)
        )


def _implication(op: str, x: Size = 0, y: Size | None = None) -> tuple[bool, Count, int] | None:
    if op == "logical_not" and isinstance(x, Count) and x.implies:
        return not x.implies[0], *x.implies[1:]
    if op in _UPPER_BOUNDS and isinstance(x, Count) and isinstance(y, int):
        return _UPPER_BOUNDS[op][0], x, y + _UPPER_BOUNDS[op][1]
    return None


def narrowed(items: tuple[Item, ...], cond: Bounded, outcome: bool) -> tuple[Item, ...]:
    """For a branch. A detector takes its best 1,000 boxes `if` there are more, so on the other path there are not."""
    implies = getattr(cond.integers()[0], "implies", None)
    if not implies or implies[0] != outcome or not 0 < implies[2] < implies[1].high:
        return items
    old, new = implies[1], replace(implies[1], high=implies[2])
    return jax.tree.map(lambda x: x.resized([new if size is old else size for size in x.shape]), items)


def _ends(x: Bounded) -> list[np.ndarray]:
    """The least and the greatest elements. As floats they cannot overflow, and no bound is infinity."""
    ends = np.array(list(map(range_of, x.integers())), float).reshape(-1, 2).T
    ends = np.where(abs(ends) < UNBOUNDED, ends, [[-np.inf], [np.inf]])
    return [each.reshape(x.array.shape).astype(bool if x.array.dtype == bool else float) for each in ends]


def _widened(x: Bounded) -> np.ndarray:
    return np.asarray(x.known, float if x.array.dtype.kind in "iu" else None)
