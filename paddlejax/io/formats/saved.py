"""What every reader returns and every writer takes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from paddlejax.core.errors import InvalidArgument
from paddlejax.core.graph import Graph, Value


@dataclass
class SavedProgram:
    """A Graph with the names that a file gives to its ends.

    The graph's inputs are the feeds and its outputs the fetches. With `has_lod`, each list is followed by one LoD value
    for each of its members. Parameters are the graph's constants, once their file has been read.
    """

    graph: Graph
    output_names: list[str]
    parameters: dict[str, Value]
    has_lod: bool = False
    format: str = ""
    version: str = ""
    op_counts: Counter[str] = field(default_factory=Counter)
    unsupported: list[str] = field(default_factory=list)  # Op types, and attributes or slots of known ones.

    @property
    def feeds(self) -> tuple[Value, ...]:
        """The inputs that are tensors."""
        return self.graph.inputs[: len(self.graph.inputs) // 2] if self.has_lod else self.graph.inputs


def by_column(ends: Sequence[tuple[Any, ...]], role: str) -> list[tuple[Any, ...]]:
    """Feeds or fetches, each led by its `col`, in that order."""
    if len({end[0] for end in ends}) < len(ends):
        raise InvalidArgument(f"two {role} ops have the same col")
    return sorted(ends, key=lambda end: end[0])
