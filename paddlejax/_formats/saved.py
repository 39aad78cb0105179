"""What every reader returns and every writer takes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from paddlejax._core.errors import InvalidArgument
from paddlejax._core.graph import Graph, Value


@dataclass(frozen=True)
class ParameterInfo:
    """What fine-tuning needs to know of a stored tensor. A buffer is neither a parameter nor trainable."""

    structured_name: str = ""  # Its key in the layer's state dict.
    is_parameter: bool = True
    trainable: bool = True

    @property
    def frozen(self) -> bool:
        """Whether it is a parameter that is not trained."""
        return self.is_parameter and not self.trainable

    def entry(self, name: str) -> dict[str, Any]:
        """Its entry in a `.pdiparams.info` file."""
        entry = {"structured_name": self.structured_name or name, "stop_gradient": not self.trainable}
        return entry | ({"trainable": self.trainable} if self.is_parameter else {})

    @classmethod
    def from_entry(cls, entry: dict[str, Any]) -> ParameterInfo:
        """The inverse of `entry`."""
        trainable = bool(entry.get("trainable")) and not entry.get("stop_gradient")
        return cls(str(entry.get("structured_name", "")), entry.get("trainable") is not None, trainable)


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
    info: dict[str, ParameterInfo] = field(default_factory=dict)  # By the names in `parameters`.
    lod_levels: dict[str, int] = field(default_factory=dict)  # By the names of the feeds.
    info_file: Path | None = None  # Where a `.pdiparams.info` file would lie.
    detached: set[Value] = field(default_factory=set)  # Results that stop gradients, though an operand takes them.
    weight_steps: dict[str, list[float]] = field(default_factory=dict)  # Where only the weights were quantised.

    def info_of(self, name: str, dtype: Any) -> ParameterInfo:
        """Without an entry, a named tensor of floats is a trainable parameter and any other is a buffer."""
        is_weight = name in self.parameters and dtype.kind not in "biu"
        return self.info.get(name, ParameterInfo("", is_weight, is_weight))

    @property
    def feeds(self) -> tuple[Value, ...]:
        """The inputs that are tensors."""
        return self.graph.inputs[: len(self.graph.inputs) // 2] if self.has_lod else self.graph.inputs


def by_column(ends: Sequence[tuple[Any, ...]], role: str) -> list[tuple[Any, ...]]:
    """Feeds or fetches, each led by its `col`, in that order."""
    if len({end[0] for end in ends}) < len(ends):
        raise InvalidArgument(f"two {role} ops have the same col")
    return sorted(ends, key=lambda end: end[0])
