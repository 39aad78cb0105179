"""One symbolic trace that serves inputs of many sizes, by padding them up to a few."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from paddlejax._core.graph import Graph
from paddlejax._core.lru import Lru
from paddlejax._core.memory import aligned_empty
from paddlejax._engine import background
from paddlejax._engine.jax_compat import paddle_semantics, size_at, symbols_in
from paddlejax._engine.xla.lowering import Traced

Shapes = tuple[tuple[int, ...], ...]  # One for each input.
Sizes = tuple[int, ...]  # One for each symbol.

PADDING: Any = 0  # Any value gives the same results; the tests use NaN.
_LARGEST_SIZE = 1_000_000  # Kernels take bounds beyond this to mean "to the end".


class Pattern(NamedTuple):
    """Input shapes in which an axis is a fixed size, or a pair: a multiple, and the number of a symbol."""

    axes: tuple[tuple[int | tuple[int, int], ...], ...]

    @classmethod
    def covering(cls, examples: Sequence[Shapes], largest_multiple: int) -> Pattern:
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
            for axis, size in zip(axes, shape):
                if size != (axis if isinstance(axis, int) else axis[0] * sizes.setdefault(axis[1], size // axis[0])):
                    return None
        return tuple(sizes.values())


def round_up(size: int, steps: int) -> int:
    """The next of a ladder with `steps` rungs to each doubling: 2 gives 2, 3, 4, 6, 8, 12 and so on."""
    unit = 1 << max(size.bit_length() - steps.bit_length(), 0)
    return -(-size // unit) * unit


class Template:
    """A graph traced with a pattern's symbols. Raises if that fails, or if padding could change a result."""

    def __init__(self, graph: Graph, pattern: Pattern, dtypes: Sequence[Any], by_item: bool) -> None:
        count = 1 + max(axis[1] for axes in pattern.axes for axis in axes if not isinstance(axis, int))
        self.pattern, self._names = pattern, [f"s{number}" for number in range(count)]
        symbols = jax.export.symbolic_shape(",".join(self._names))
        shapes = [[a if isinstance(a, int) else a[0] * symbols[a[1]] for a in axes] for axes in pattern.axes]
        self._traced = Traced(graph, [jax.ShapeDtypeStruct(shape, dtype) for shape, dtype in zip(shapes, dtypes)])
        self._inputs, self._outputs = self._traced.inputs, self._traced.results[0]
        if not all(isinstance(each, jax.ShapeDtypeStruct) for each in self._outputs):
            raise TypeError("an output is not a tensor")
        # A CPU is as fast on one item at a time, and then every batch size is the same bucket.
        self._batch = next((each for each in symbols if by_item and self._is_batch(each)), None)
        self._evaluated: Lru[Sizes, dict[Any, int]] = Lru(512)

    def _is_batch(self, symbol: Any) -> bool:
        """Whether the items along this symbol are the leading axis everywhere, and never affect each other."""
        traced = self._traced

        def involves(sizes: Sequence[Any]) -> bool:
            return any(str(symbol) in symbols_in(size) for size in sizes)

        def leads(shape: Sequence[Any]) -> bool:
            return bool(shape) and shape[0] == symbol and not involves(shape[1:])

        steps = traced.flat.steps_for(traced.flat.outputs[: len(self._outputs)])
        return (
            all(leads(each.shape) or not involves(each.shape) for each in self._inputs)
            and all(leads(each.shape) for each in self._outputs)
            and not involves([mix.size for step in steps for mix in traced.mixes.get(step.results[0], ())])
        )

    def per_item(self, sizes: Sizes) -> Sizes:
        """The sizes of one call of an executable."""
        return tuple(1 if name == str(self._batch) else size for name, size in zip(self._names, sizes))

    def _values(self, sizes: Sizes) -> Mapping[Any, int]:
        if (values := self._evaluated.get(sizes)) is None:
            symbols, wanted = dict(zip(self._names, sizes)), self._traced.axis_sizes + self._traced.mixed_sizes
            values = self._evaluated.put(sizes, {size: size_at(size, symbols) for size in wanted})
        return values

    def fits(self, sizes: Sizes, bucket: Sizes) -> bool:
        """Whether every array on the way is neither empty nor larger than it is in the bucket."""
        if not all(0 < size <= limit < _LARGEST_SIZE for size, limit in zip(sizes, bucket)):
            return False
        true, padded = self._values(sizes), self._values(bucket)
        return all(0 < true[size] <= padded[size] for size in self._traced.axis_sizes)

    def compile(self, device: Any, bucket: Sizes) -> Any:
        return self._traced.compile(device, dict(zip(self._names, bucket)))

    def run(self, executable: Any, inputs: Sequence[Any], sizes: Sizes, bucket: Sizes) -> Any:
        """Pad, run and crop. Returns the outputs, and whether all indices were in range."""
        true, padded = self._values(self.per_item(sizes)), self._values(bucket)
        mixed = np.array([true[size] for size in self._traced.mixed_sizes], np.int32)

        @paddle_semantics
        def call(item: int) -> Any:
            arguments = [
                _pad(array[item : item + 1] if kind.shape[:1] == (self._batch,) else array, kind.shape, padded)
                for array, kind in zip(map(np.asarray, inputs), self._inputs)
            ]
            return jax.block_until_ready(executable(arguments, mixed))

        count = 1 if self._batch is None else sizes[self._names.index(str(self._batch))]
        calls = background.each(call, range(count))
        outputs = []
        for parts, kind in zip(zip(*[call[0] for call in calls]), self._outputs):
            window: Any = (*[slice(true.get(size, size)) for size in kind.shape], ...)
            cropped = [np.asarray(part)[window] for part in parts]
            outputs.append(cropped[0] if len(cropped) == 1 else np.concatenate(cropped))
        return outputs, all(flag is None or flag for _, flag in calls)


def find_template(graph: Graph, examples: Sequence[Shapes], dtypes: Sequence[Any], by_item: bool) -> Template | None:
    """The most general template that covers the examples, if there is any."""
    for pattern in dict.fromkeys(Pattern.covering(examples, multiple) for multiple in (1, 32, 256)):
        try:
            return Template(graph, pattern, dtypes, by_item)
        except Exception as error:  # Whatever the reason, exact shapes still work.
            logging.getLogger("paddlejax").debug("no buckets for %s: %r", pattern, error)
    return None


def _pad(array: np.ndarray, symbolic: Sequence[Any], values: Mapping[Any, int]) -> np.ndarray:
    shape = tuple(values.get(size, size) for size in symbolic)
    if shape == array.shape:
        return array
    padded = aligned_empty(shape, array.dtype)
    padded.fill(PADDING if array.dtype.kind == "f" else 0)
    padded[tuple(map(slice, array.shape))] = array
    return padded
