"""What a program becomes on its way to classes: steps, each one expression, and blocks of them.

A step's code holds no names of its own. `v0` and `v1` stand for its inputs, and `h0` and `h1` for what it holds:
layers, weights, and settings that may differ between the instances of a class. So steps with equal code are the same.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from paddlejax._core.errors import Unimplemented
from paddlejax._core.graph import Value, values_in

Path = tuple[str, ...]  # The words of a weight's name, where they mean something.
Target = Value | tuple["Target", ...] | None


class Held(NamedTuple):
    """A Layer, Tensor, Block, list of Blocks or plain value, with what to call it if its weights have no names."""

    hint: str
    content: object
    path: Path = ()


@dataclass(eq=False)
class Step:
    """`target = code`. An `if` has its two sides as `bodies`, and a `while` its preparation and its body."""

    kind: str  # The op, or what a layer or block is for.
    code: str = ""
    inputs: list[Value] = field(default_factory=list)
    held: list[Held] = field(default_factory=list)
    target: Target = None
    bodies: tuple[list[Step], ...] = ()
    role: str = ""  # A name for its result.
    operands: dict[Value, str] = field(default_factory=dict)  # The op's own names for its inputs.

    def reading(self, value: Value) -> str:
        """The placeholder for an input."""
        if value not in self.inputs:
            self.inputs.append(value)
        return f"v{self.inputs.index(value)}"

    def holding(self, hint: str, content: object, path: Path = ()) -> str:
        """The placeholder for something that it holds."""
        self.held.append(Held(hint, content, path))
        return f"h{len(self.held) - 1}"

    @property
    def results(self) -> tuple[Value, ...]:
        return values_in(self.target if isinstance(self.target, tuple) else [self.target])

    @property
    def reads(self) -> list[Value]:
        """Its inputs, and what its bodies take from outside."""
        if not self.bodies:
            return self.inputs
        inner = [step for body in self.bodies for step in body]
        made = {value for step in inner for value in step.results}
        return [value for value in dict.fromkeys([*self.inputs, *free_values(inner)]) if value not in made]


@dataclass(eq=False)
class Block:
    """An instance of a class. Blocks with equal `form` share the class."""

    name: str
    inputs: list[Value]
    steps: list[Step]
    output: Value
    form: int = -1  # Which only the whole program has.


def free_values(steps: Sequence[Step]) -> list[Value]:
    """What the steps read and do not make, in the order of reading."""
    made = {value for step in steps for value in step.results}
    return [*dict.fromkeys(value for step in steps for value in step.reads if value not in made)]


def own_steps(steps: Sequence[Step]) -> Iterator[Step]:
    """The steps with those of their bodies, but not of their blocks."""
    for step in steps:
        yield step
        for body in step.bodies:
            yield from own_steps(body)


def blocks_in(content: object) -> list[Block]:
    """The blocks that something held is, or lists."""
    return [each for each in (content if isinstance(content, list) else [content]) if isinstance(each, Block)]


def plain(value: object, is_single: bool = True) -> object:
    """An attribute as a Python value. If `is_single`, a float32 that a file widened gets its short spelling back."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, tuple | list):
        return [plain(each, is_single) for each in value]
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    if isinstance(value, float) and is_single and abs(value) < 1e38 and float(np.float32(value)) == value:
        return value if (value * 65536).is_integer() else float(str(np.float32(value)))
    return value


def literal(value: object) -> str:
    """The source of a plain value. This is the only way by which a file's data enters code."""
    if type(value) is list:
        return f"[{', '.join(map(literal, value))}]"
    if type(value) is float and not math.isfinite(value):
        return f"float({str(value)!r})"
    if type(value) is complex:
        return f"complex({literal(value.real)}, {literal(value.imag)})"
    if value is None or type(value) in (bool, int, float, str):
        return ascii(value)
    raise Unimplemented(f"an attribute of type {type(value).__name__} cannot be written as source")
