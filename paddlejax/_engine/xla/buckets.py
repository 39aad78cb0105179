"""One symbolic trace that serves inputs of many sizes, by padding them up to a few."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from paddlejax._core.memory import aligned_empty
from paddlejax._engine import background
from paddlejax._engine.arrays import Array, Nest, Shape
from paddlejax._engine.jax_compat import paddle_semantics, symbols_in
from paddlejax._engine.jaxprs import Equation, is_symbolic
from paddlejax._engine.symbolic import Pattern, Shapes, Sizes, SymbolicTrace
from paddlejax._engine.xla.disk_cache import Compiled
from paddlejax._engine.xla.executable import Executable, Signature, Target, Weights, compile_trace
from paddlejax._engine.xla.masks import find_mask_rules, masked

PADDING: float = 0  # Any value gives the same results; the tests use NaN.
_LARGEST_SIZE = 1_000_000  # Kernels take bounds beyond this to mean "to the end".
_LARGE_ITEM = 100_000  # Elements written. Less is not worth a launch of its own.


def round_up(size: int, steps: int) -> int:
    """The next of a ladder with `steps` rungs to each doubling: 2 gives 2, 3, 4, 6, 8, 12 and so on."""
    unit = 1 << max(size.bit_length() - steps.bit_length(), 0)
    return -(-size // unit) * unit


class Buckets:
    """A graph's symbolic trace, whose first inputs are `weights`. Raises if padding could change a result."""

    def __init__(self, trace: SymbolicTrace, weights: int, target: Target, example: Shapes) -> None:
        self._trace, self._target = trace, target
        self._weights, self._inputs = trace.inputs[:weights], trace.inputs[weights:]
        self.pattern = Pattern(trace.pattern.axes[weights:])
        self._outputs = jax.tree.unflatten(trace.flat.structure, trace.flat.output_types)[0]
        if not all(hasattr(each, "shape") for each in self._outputs):
            raise TypeError("an output is not a tensor")
        self._rules = find_mask_rules(trace.flat)
        self._mixed_sizes = list({rule.size: None for rules in self._rules.values() for rule in rules})
        # A CPU is as fast on one large item at a time, and then every batch size is the same bucket.
        self._batch = next((n for n, each in enumerate(trace.symbols) if self._is_batch(each)), None)
        one = trace.values(self.per_item(self.pattern.match(example) or ()))
        written = sum(math.prod([one[n] for n in trace.flat.types[x.results[0]].shape]) for x in trace.flat.equations)
        if target.device.platform != "cpu" or written < _LARGE_ITEM:
            self._batch = None

    @classmethod
    def find(
        cls,
        function: Callable[..., object],
        types: Sequence[jax.ShapeDtypeStruct],
        examples: Sequence[Shapes],
        target: Target,
    ) -> Buckets | None:
        """The most general that cover the examples, if any do. `types` are of the weights, and of an example."""
        count = len(types) - len(examples[0])
        whole = [(*[each.shape for each in types[:count]], *shapes) for shapes in examples]
        for pattern in dict.fromkeys(Pattern.covering(whole, multiple) for multiple in (1, 32, 256)):
            try:
                return cls(SymbolicTrace(function, pattern, [x.dtype for x in types]), count, target, examples[-1])
            except Exception as error:  # Whatever the reason, exact shapes still work.
                logging.getLogger("paddlejax").debug("no buckets for %s: %r", pattern.axes[count:], error)
        return None

    def _is_batch(self, symbol: object) -> bool:
        """Whether the items along this symbol are the leading axis everywhere, and never affect each other."""
        flat = self._trace.flat

        def involves(sizes: Sequence[object]) -> bool:
            return any(str(symbol) in symbols_in(size) for size in sizes)

        def leads(shape: Shape) -> bool:
            return bool(shape) and shape[0] == symbol and not involves(shape[1:])

        equations = flat.equations_for(flat.outputs[: len(self._outputs)])
        return (
            all(leads(each.shape) or not involves(each.shape) for each in self._inputs)
            and all(leads(each.shape) for each in self._outputs)
            and not involves([rule.size for each in equations for rule in self._rules.get(each.results[0], ())])
        )

    def per_item(self, sizes: Sizes) -> Sizes:
        """The sizes of one call of an executable."""
        return tuple(1 if number == self._batch else size for number, size in enumerate(sizes))

    def fits(self, sizes: Sizes, bucket: Sizes) -> bool:
        """Whether every array on the way is neither empty nor larger than it is in the bucket."""
        if not all(0 < size <= limit < _LARGEST_SIZE for size, limit in zip(sizes, bucket)):
            return False
        true, padded = self._trace.values(sizes), self._trace.values(bucket)
        return all(0 < true[size] <= padded[size] for size in self._trace.axis_sizes)

    def signature(self, bucket: Sizes) -> Signature:
        padded = self._trace.values(bucket)
        types = [jax.ShapeDtypeStruct(_shape_at(each.shape, padded), each.dtype) for each in self._inputs]
        return Signature(self._target, types, {})

    def compile(self, bucket: Sizes) -> Compiled:
        padded = self._trace.values(bucket)

        def mask(equation: Equation, operands: Sequence[Array], sizes: jax.Array) -> Sequence[Array]:
            rules = self._rules.get(equation.results[0], ())
            true_size = {rule.size: sizes[self._mixed_sizes.index(rule.size)] for rule in rules}
            if equation.primitive.name == "dim_as_value":
                return [jnp.asarray(true_size[rules[0].size] if rules else equation.params["dim"], int)]
            return masked(operands, rules, true_size)

        def shape_of(slot: int) -> Shape:
            return _shape_at(self._trace.flat.types[slot].shape, padded)

        flat, signature = self._trace.at(bucket), self.signature(bucket)
        return compile_trace(flat, self._target, self._weights, signature, shape_of, mask, len(self._mixed_sizes))

    def run(
        self, executable: Executable, weights: Weights, inputs: Sequence[Array], sizes: Sizes, bucket: Sizes
    ) -> tuple[list[Nest], bool]:
        """Pad, run and crop. Returns the outputs, and whether all indices were in range."""
        true, padded = self._trace.values(self.per_item(sizes)), self._trace.values(bucket)
        mixed = np.array([true[size] for size in self._mixed_sizes], np.int32)
        batch = None if self._batch is None else self._trace.symbols[self._batch]
        varying = {n: np.asarray(inputs[n]) for n, kind in enumerate(self._inputs) if any(map(is_symbolic, kind.shape))}

        @paddle_semantics
        def call(item: int) -> tuple[list[Nest], jax.Array | None]:
            arguments = list(inputs)
            for index, array in varying.items():
                shape = self._inputs[index].shape
                arguments[index] = _pad(
                    array[item : item + 1] if shape[0] == batch else array, _shape_at(shape, padded)
                )
            return jax.block_until_ready(executable(weights, arguments, mixed))

        calls = background.each(call, range(1 if self._batch is None else sizes[self._batch]))
        outputs = []
        for parts, kind in zip(zip(*[results for results, _ in calls]), self._outputs):
            if any(map(is_symbolic, kind.shape)):
                parts = tuple(np.asarray(part)[tuple(map(slice, _shape_at(kind.shape, true)))] for part in parts)
            outputs.append(parts[0] if len(parts) == 1 else np.concatenate(parts))
        return outputs, all(flag is None or flag for _, flag in calls)


def _shape_at(shape: Sequence[object], values: Mapping[object, int]) -> Shape:
    return tuple([values[size] for size in shape])


def _pad(array: np.ndarray, shape: Shape) -> np.ndarray:
    if shape == array.shape:
        return array
    padded = aligned_empty(shape, array.dtype)
    padded.fill(PADDING if array.dtype.kind == "f" else 0)
    padded[tuple(map(slice, array.shape))] = array
    return padded
