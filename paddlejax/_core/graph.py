"""The one graph, in SSA form, that readers build, passes rewrite and the engine runs.

A node is an op of the table under its PHI name, or one of two with regions:

- `if`: arguments `cond`, `true` and `false`. The last two are what each region captures, in the order of its inputs.
- `while`: arguments `cond`, `carried` and `captured`. The region's inputs are the carried values and then the captured
  ones; its outputs are the next condition and the next carried values.

Graphs built from Python may also hold two that no file can:

- `gradient`: the gradients of `outputs` for `inputs`, from `seeds`, through every node but those that make `blocked`.
- `python`: its `function` of the Tensors `inputs`. With `has_effect` it runs even if nothing reads its results.

At run time a value is an array, a tuple of arrays (a tensor array, or LoD offsets by level) or None (never written).
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

Item = TypeVar("Item")
Key = TypeVar("Key")


@dataclass(frozen=True, slots=True)
class TensorType:
    """A declared dtype and shape; -1 is a size that is not known."""

    dtype: np.dtype
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"


@dataclass(slots=True, eq=False)
class Value:
    """One result or input. Its identity is what counts; the name and type are what a file declared."""

    name: str = ""
    type: TensorType | None = None


def values_in(items: Iterable[Any]) -> tuple[Value, ...]:
    """The Values among `items` and inside their tuples."""
    found: list[Value] = []
    for item in items:
        if type(item) is Value:
            found.append(item)
        elif type(item) is tuple:
            found += [each for each in item if type(each) is Value]
    return tuple(found)


def substitute(item: Any, table: Mapping[Value, Any]) -> Any:
    """`item`, a Value or a tuple that may hold some, with each Value replaced by its entry in `table`, if any."""
    if type(item) is Value:
        return table.get(item, item)
    if type(item) is tuple:
        return tuple([table.get(each, each) if type(each) is Value else each for each in item])
    return item


@dataclass(slots=True, eq=False)
class Node:
    """One op, never changed once built. Any argument, attributes too, may be a Value or a tuple that holds Values."""

    op: str
    args: dict[str, Any]
    outputs: tuple[Any, ...]  # For each output of the op: a Value, a tuple of them, or None.
    regions: tuple[Graph, ...] = ()
    origin: str = ""  # How an error names this node.
    inputs: tuple[Value, ...] = field(init=False)
    results: tuple[Value, ...] = field(init=False)
    bound: object = field(init=False, default=None)  # What the engine runs for it, once it has worked that out.
    is_checked: bool = field(init=False, default=False)  # Its arguments and indices were, when the user called it.

    def __post_init__(self) -> None:
        self.inputs, self.results = values_in(self.args.values()), values_in(self.outputs)

    def reading(self, table: Mapping[Value, Any]) -> Node:
        """This node with the inputs that `table` lists replaced."""
        if not any(value in table for value in self.inputs):
            return self
        return replace(self, args={name: substitute(arg, table) for name, arg in self.args.items()})

    def region_arguments(self) -> tuple[tuple[Value | None, ...], ...]:
        """For each region, the outer values that its inputs start from."""
        if self.op == "while":
            return (self.args["carried"] + self.args["captured"],)
        return (self.args["true"], self.args["false"]) if self.op == "if" else ()


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in the order in which they run. It reads nothing but its inputs and constants."""

    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Value | None, ...]
    constants: Mapping[Value, Any] = field(default_factory=dict)

    def walk(self) -> Iterator[Node]:
        """Every node, those of regions too."""
        for node in self.nodes:
            yield node
            for region in node.regions:
                yield from region.walk()

    @cached_property
    def last_reads(self) -> list[list[Value]]:
        """For each node, the values that nothing needs after it."""
        seen, dying = set(self.outputs), []
        for node in reversed(self.nodes):
            dying.append([value for value in dict.fromkeys(node.inputs + node.results) if value not in seen])
            seen.update(node.inputs)
        return dying[::-1]


def live(
    items: Sequence[Item],
    needed: set[Key],
    gives: Callable[[Item], Iterable[Key]],
    reads: Callable[[Item], Iterable[Key]],
) -> list[Item]:
    """The nodes, steps or equations that are not dead. From the last back, what each reads is added to `needed`."""
    kept = []
    for item in reversed(items):
        if not needed.isdisjoint(gives(item)):
            kept.append(item)
            needed.update(reads(item))
    return kept[::-1]
