"""One trace for inputs of many sizes. The host uses it to trace less, and XLA to compile less."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from paddlejax._core.lru import Lru
from paddlejax._engine.arrays import Shape
from paddlejax._engine.jax_compat import size_at
from paddlejax._engine.jaxprs import FlatJaxpr, is_symbolic, trace_flat

Shapes = tuple[Shape, ...]  # One for each input.
Sizes = tuple[int, ...]  # One for each symbol.


class Pattern(NamedTuple):
    """Input shapes in which an axis is a fixed size, or a pair: a multiple, and the number of a symbol."""

    axes: tuple[tuple[int | tuple[int, int], ...], ...]

    @classmethod
    def covering(cls, examples: Sequence[Shapes], largest_multiple: int = 1) -> Pattern:
        """Axes that have always been equal share a symbol. Strided networks need to know a size's factors of 2."""
        symbols: dict[tuple[int, ...], tuple[int, int]] = {}

        def describe(axis: int, history: tuple[int, ...]) -> int | tuple[int, int]:
            if len(set(history)) == 1:
                return history[0]
            return symbols.setdefault(history, (math.gcd(largest_multiple if axis else 1, *history), len(symbols)))

        return cls(tuple(tuple(describe(*each) for each in enumerate(zip(*shapes))) for shapes in zip(*examples)))

    def match(self, shapes: Shapes) -> Sizes | None:
        """The values of the symbols that give these shapes, if any do."""
        sizes: dict[int, int] = {}
        for axes, shape in zip(self.axes, shapes):
            if axes != shape:
                for axis, size in zip(axes, shape):
                    if size != (
                        axis if isinstance(axis, int) else axis[0] * sizes.setdefault(axis[1], size // axis[0])
                    ):
                        return None
        return tuple(sizes.values())


class SymbolicTrace:
    """`function(*inputs)` traced with a pattern's symbols, each of which is at least `least`."""

    def __init__(
        self, function: Callable[..., object], pattern: Pattern, dtypes: Sequence[np.dtype], least: int = 1
    ) -> None:
        count = 1 + max(axis[1] for axes in pattern.axes for axis in axes if not isinstance(axis, int))
        self.pattern, self._names = pattern, [f"s{number}" for number in range(count)]
        bounds = [f"{name} >= {least}" for name in self._names if least > 1]
        self.symbols = jax.export.symbolic_shape(",".join(self._names), constraints=bounds)
        shapes = [[a if isinstance(a, int) else a[0] * self.symbols[a[1]] for a in axes] for axes in pattern.axes]
        self.inputs = list(map(jax.ShapeDtypeStruct, shapes, dtypes))
        self.flat = trace_flat(function, *self.inputs)
        self.axis_sizes = list({size: None for each in self.flat.types for size in each.shape if is_symbolic(size)})
        self._evaluated: Lru[Sizes, _Evaluation] = Lru(512)

    def values(self, sizes: Sizes) -> Mapping[object, int]:
        """What any size comes to, symbolic or not, for these values of the symbols."""
        if (values := self._evaluated.get(sizes)) is None:
            values = self._evaluated.put(sizes, _Evaluation(dict(zip(self._names, sizes))))
        return values

    def at(self, sizes: Sizes) -> FlatJaxpr:
        """The trace for these values of the symbols. Only the dtypes of its `types` hold."""
        values = self.values(sizes)

        def concrete(item: object) -> object:
            if isinstance(item, (tuple, list)) and type(item) in (tuple, list):
                return tuple(map(concrete, item))
            return values[item] if is_symbolic(item) else item

        equations = [
            each._replace(params={name: concrete(param) for name, param in each.params.items()})
            for each in self.flat.equations
        ]
        return dataclasses.replace(self.flat, equations=equations)


class _Evaluation(dict[object, int]):
    def __init__(self, symbols: dict[str, int]) -> None:
        self._symbols = symbols

    def __missing__(self, size: object) -> int:
        return self.setdefault(size, size_at(size, self._symbols))
