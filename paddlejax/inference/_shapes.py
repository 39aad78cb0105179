"""Sets of input shapes, and made-up inputs of those shapes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax._core.graph import Value

Axis = tuple[str, int]  # An input's name, and one of its axes.
Choices = Sequence[int]  # Rising.
Shapes = Mapping[str, Sequence[Choices]]  # For each input and each of its axes, the sizes that it may have.


def random_array(name: str, shape: Sequence[int], dtype: np.dtype, rng: np.random.Generator) -> np.ndarray:
    try:
        # Integers are often indices, and 0 and 1 are in the range of any table.
        return np.asarray(rng.integers(0, 2, shape) if dtype.kind in "biu" else rng.random(shape), dtype)
    except ValueError as error:
        raise InvalidArgument(f"input {name!r} cannot have shape {list(shape)}: {error}") from None


def completed(feeds: Sequence[Value], given: Mapping[str, object], free: int | None = None) -> Shapes:
    """An input that is left out has its declared shape, with the others' batch size, and `free` for any other size."""
    shapes = {name: _axes(name, shape) for name, shape in given.items()}
    declared = {feed.name: feed.type.shape for feed in feeds if feed.type}
    for name in shapes.keys() - declared.keys():
        raise InvalidArgument(f"it has no input {name!r}; its inputs are {list(declared)}")
    batch = next((axes[0] for name, axes in shapes.items() if axes and declared[name][:1] == (-1,)), (1,))
    for name, shape in declared.items():
        if name not in shapes:
            if -1 in shape[1:] and not free:
                raise InvalidArgument(f"input {name!r} is {list(shape)}, so its free sizes must be given")
            shapes[name] = [(size,) if size >= 0 else (free or 0,) if n else batch for n, size in enumerate(shape)]
    return {name: shapes[name] for name in declared}


def _axes(name: str, shape: object) -> list[Choices]:
    def choices(size: object) -> Choices:
        if isinstance(size, range) and size and size.start > 0 and size.step > 0:
            return size
        sizes: list[Any] = list(size) if isinstance(size, list | tuple | set) else [size]
        if not sizes or not all(isinstance(each, int | np.integer) and each > 0 for each in sizes):
            raise InvalidArgument(f"input {name!r}: a size is a positive number, or a range or list of them: {size!r}")
        return tuple(sorted({int(each) for each in sizes}))

    if not isinstance(shape, list | tuple):
        raise InvalidArgument(f"input {name!r} takes a shape, such as (range(1, 9), 3, 224, 224), got {shape!r}")
    return list(map(choices, shape))


class Box(NamedTuple):
    """Every combination of some sizes. The axes of one group have the same size."""

    groups: dict[tuple[Axis, ...], Choices]

    @classmethod
    def of(cls, shapes: Shapes, runs: Callable[[dict[Axis, int]], bool]) -> Box:
        """Batch axes with the same choices go together, and so do any others that the program does not take apart."""
        alike: dict[Choices, dict[Axis | None, list[Axis]]] = {}
        for name, axes in shapes.items():
            for number, choices in enumerate(axes):
                alike.setdefault(choices, {}).setdefault((name, number) if number else None, []).append((name, number))
        # A size of 1 would broadcast.
        usable = {choices: [size for size in choices[:3] if size > 1 or len(choices) < 3] for choices in alike}
        start = {x: usable[choices][0] for choices, units in alike.items() for unit in units.values() for x in unit}
        groups: dict[tuple[Axis, ...], Choices] = {}
        for choices, units in alike.items():
            tied: list[Axis] = []
            for unit in units.values():
                if len(units) > 1 and len(choices) > 1 and runs(start | dict.fromkeys(unit, usable[choices][1])):
                    groups[tuple(unit)] = choices
                else:
                    tied += unit
            groups[tuple(tied)] = choices
        return cls({axes: choices for axes, choices in groups.items() if axes})

    @property
    def varying(self) -> list[tuple[Axis, ...]]:
        return [axes for axes, choices in self.groups.items() if len(choices) > 1]

    @property
    def size(self) -> int:
        return math.prod(map(len, self.groups.values()))

    def whole(self) -> Iterator[dict[Axis, int]]:
        return (self._at(dict(zip(self.groups, sizes))) for sizes in itertools.product(*self.groups.values()))

    def samples(self) -> Iterator[dict[Axis, int]]:
        """Enough shapes to show which sizes vary on their own, in what steps, and how far."""
        least = {axes: choices[0] for axes, choices in self.groups.items()}
        yield self._at(least)
        for axes in self.varying:
            choices = self.groups[axes]
            for size in (choices[1], choices[-1]) if isinstance(choices, range) else choices[1:]:
                yield self._at(least | {axes: size})
        yield self._at({axes: choices[-1] for axes, choices in self.groups.items()})

    def split(self) -> list[Box]:
        """One for each size of the group that has the fewest."""
        axes = min(self.varying, key=lambda each: len(self.groups[each]))
        return [Box(self.groups | {axes: (size,)}) for size in self.groups[axes]]

    @staticmethod
    def _at(sizes: Mapping[tuple[Axis, ...], int]) -> dict[Axis, int]:
        return {axis: size for axes, size in sizes.items() for axis in axes}
