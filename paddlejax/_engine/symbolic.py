"""One trace for inputs of many sizes. The host uses it to trace less, and XLA to compile less."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import jax
import numpy as np

from paddlejax._core.lru import Lru
from paddlejax._engine.arrays import Shape, Size
from paddlejax._engine.jax_compat import size_at, symbols_in
from paddlejax._engine.jaxprs import FlatJaxpr, is_symbolic, trace_flat

Shapes = tuple[Shape, ...]  # One for each input.
Sizes = tuple[int, ...]  # One for each symbol.


class Varying(NamedTuple):
    """The size `multiple * symbol + offset`, with the symbol by its number."""

    multiple: int
    symbol: int
    offset: int = 0


class Pattern(NamedTuple):
    """Input shapes in which some sizes vary. No symbol is below its number in `least`."""

    axes: tuple[tuple[int | Varying, ...], ...]
    least: Sizes

    @classmethod
    def covering(
        cls,
        examples: Sequence[Shapes],
        largest_multiple: int = 1,
        related: bool = False,
        least: Callable[[int], int] = lambda size: 1,
    ) -> Pattern:
        """Axes that have always been equal share a symbol, and if `related` so do those that kept a ratio or a gap.

        Strided networks need to know a size's factors of 2. `least` gives a symbol's bound from its least value.
        """
        histories = [list(zip(*shapes)) for shapes in zip(*examples)]
        varied = {each: axis for axes in histories for axis, each in enumerate(axes) if len(set(each)) > 1}
        described: dict[tuple[int, ...], Varying] = {}
        bases: list[tuple[int, ...]] = []
        for history in sorted(varied) if related else varied:
            relations = (_relation(history, base, number) for number, base in enumerate(bases) if related)
            if not (found := next(filter(None, relations), None)):
                found = Varying(math.gcd(largest_multiple if varied[history] else 1, *history), len(bases))
                bases.append(history)
            described[history] = found
        bounds = tuple([max(least(min(each) // described[each].multiple), 1) for each in bases])
        return cls(tuple(tuple(described.get(each, each[0]) for each in axes) for axes in histories), bounds)

    def match(self, shapes: Shapes) -> Sizes | None:
        """The values of the symbols that give these shapes, if any do."""
        sizes: dict[int, int] = {}
        for axes, shape in zip(self.axes, shapes):
            for axis, size in zip(axes, shape) if axes != shape else ():
                if isinstance(axis, Varying):
                    value = sizes.setdefault(axis.symbol, (size - axis.offset) // axis.multiple)
                    axis = axis.multiple * max(value, self.least[axis.symbol]) + axis.offset
                if size != axis:
                    return None
        return tuple([sizes[number] for number in range(len(sizes))])


def _relation(history: tuple[int, ...], base: tuple[int, ...], symbol: int) -> Varying | None:
    guesses = Varying(1, symbol, history[0] - base[0]), Varying(max(history[0] // max(base[0], 1), 1), symbol)
    return next((x for x in guesses if all(a == x.multiple * b + x.offset for a, b in zip(history, base))), None)


class SymbolicTrace:
    """`function(*inputs)` traced with a pattern's symbols.

    An input's size may follow from others through the function itself, as that of a mask for a feature map does. So
    `function` may add the sizes that it computes to `met`. If it then fails, it is tried again with each symbol that
    equals one of those in all `examples` defined as that.
    """

    def __init__(
        self,
        function: Callable[..., object],
        pattern: Pattern,
        dtypes: Sequence[np.dtype],
        examples: Sequence[Shapes] = (),
        met: list[Size] | None = None,
    ) -> None:
        self.pattern, self._names = pattern, [f"s{number}" for number in range(len(pattern.least))]
        bounds = [f"{name} >= {least}" for name, least in zip(self._names, pattern.least) if least > 1]
        self.symbols = jax.export.symbolic_shape(",".join(self._names), constraints=bounds)
        self._evaluated: Lru[Sizes, Evaluation] = Lru(512)
        self.defined: dict[int, Size] = {}  # By a symbol's number.
        met = [] if met is None else met
        while True:
            sizes = [self.defined.get(*each) for each in enumerate(self.symbols)]
            shapes = [
                [a.multiple * sizes[a.symbol] + a.offset if isinstance(a, Varying) else a for a in axes]
                for axes in pattern.axes
            ]
            self.inputs = list(map(jax.ShapeDtypeStruct, shapes, dtypes))
            met.clear()
            try:
                self.flat = trace_flat(function, *self.inputs)
                break
            except Exception:
                if not self._define(met, list(filter(None, map(pattern.match, examples)))):
                    raise
        self.axis_sizes = list({size: None for each in self.flat.types for size in each.shape if is_symbolic(size)})

    def _define(self, met: Sequence[Size], examples: Sequence[Sizes]) -> bool:
        """False if no further symbol can be defined."""
        numbers, before = {history: number for number, history in enumerate(zip(*examples))}, len(self.defined)
        for size in dict.fromkeys(filter(is_symbolic, met)):
            number = numbers.get(tuple([self.values(each)[size] for each in examples]))
            if number is not None and number not in self.defined:
                trial = self.defined | {number: size}
                if {self._names[each] for each in trial}.isdisjoint(chain(*map(symbols_in, trial.values()))):
                    self.defined = trial
        return len(self.defined) > before

    def match(self, shapes: Shapes) -> Sizes | None:
        """The values of the symbols that give these shapes, if any do. One that is defined counts as 1."""
        if not (sizes := self.pattern.match(shapes)) or not self.defined:
            return sizes
        free = tuple([1 if number in self.defined else size for number, size in enumerate(sizes)])
        return free if all(self.values(free)[size] == sizes[n] for n, size in self.defined.items()) else None

    def values(self, sizes: Sizes) -> Mapping[object, int]:
        """What any size comes to, symbolic or not, for these values of the symbols."""
        if (values := self._evaluated.get(sizes)) is None:
            values = self._evaluated.put(sizes, Evaluation(dict(zip(self._names, sizes))))
        return values

    def at(self, sizes: Sizes) -> FlatJaxpr:
        """The trace for these values of the symbols. Only the dtypes of its `types` hold."""
        values = self.values(sizes)

        equations = [
            each._replace(params={name: concrete(param, values) for name, param in each.params.items()})
            for each in self.flat.equations
        ]
        return dataclasses.replace(self.flat, equations=equations)


def concrete(item: object, values: Mapping[object, int]) -> object:
    """A primitive's parameter, with numbers for its symbolic sizes."""
    if isinstance(item, (tuple, list)) and type(item) in (tuple, list):
        return tuple([concrete(each, values) for each in item])
    return values[item] if is_symbolic(item) else item


class Evaluation(dict[object, int]):
    """What any size comes to, for these values of the symbols."""

    def __init__(self, symbols: dict[str, int]) -> None:
        self._symbols = symbols

    def __missing__(self, size: object) -> int:
        return self.setdefault(size, size_at(size, self._symbols))
