"""One symbolic trace that serves inputs of many sizes, by padding them up to a few."""

from __future__ import annotations

import functools
import itertools
import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from paddlejax._core.lru import Lru
from paddlejax._core.memory import aligned_empty
from paddlejax._engine import background, devices
from paddlejax._engine.arrays import Array, Cropped, Nest, Shape, Size
from paddlejax._engine.jax_compat import paddle_semantics, symbols_in
from paddlejax._engine.jaxprs import FlatJaxpr, has_symbols, is_symbolic, trace_flat
from paddlejax._engine.symbolic import Pattern, Shapes, Sizes, SymbolicTrace, Varying
from paddlejax._engine.xla import lowering
from paddlejax._engine.xla.cpu_rewrites import PRODUCTS
from paddlejax._engine.xla.executable import Donations, Executable, Signature, Weights
from paddlejax._engine.xla.lowering import Target
from paddlejax._engine.xla.masks import Bucket

PADDING: float = 0  # Any value gives the same results; the tests use NaN.
_LARGEST_SIZE = 10_000_000  # Kernels take bounds beyond this to mean "to the end".
_NOT_SMALL = 8
_FIRST_CACHE = 64  # The least bucket for a size that grows from call to call.
_LITTLE_WORK = 1 << 25  # Elements written. An accelerator does that in about the time of a launch.
_FEW_SENT = 512  # Elements.
_LARGE_ITEM = 100_000  # Elements written. Less is not worth a launch of its own.
_WEIGHTS_PER_RESULT = 4  # With more, reading them again for each item takes longer than the rest.


def round_up(size: int, steps: int) -> int:
    """The next of a ladder with `steps` rungs to each doubling: 2 gives 2, 3, 4, 6, 8, 12 and so on."""
    unit = 1 << max(size.bit_length() - steps.bit_length(), 0)
    return -(-size // unit) * unit


class Buckets:
    """A graph's symbolic trace, whose first inputs are `weights`. Raises if padding could change a result."""

    def __init__(self, trace: SymbolicTrace, weights: int, target: Target, example: Shapes) -> None:
        self._trace, self._target = trace, target
        self._weights, self._inputs = trace.inputs[:weights], trace.inputs[weights:]
        self.key = trace.pattern._replace(axes=trace.pattern.axes[weights:]), trace.defined
        self._weight_shapes = tuple([each.shape for each in self._weights])
        self._outputs = jax.tree.unflatten(trace.flat.structure, trace.flat.output_types)[0]
        if not all(hasattr(each, "shape") for each in self._outputs):
            raise TypeError("an output is not a tensor")
        self.varying, self._cropped = (
            [n for n, each in enumerate(types) if has_symbols(each.shape)] for types in (self._inputs, self._outputs)
        )
        self._mixed, self._true_sizes = self._rehearse(self.match(example) or ())
        # On an accelerator, results keep their padding. One that grows, as a cache does, stays in its input's bucket.
        self._keeps_padding = devices.platform(target.device) != "cpu"
        sizes = {size for each in self._outputs for size in each.shape if self._keeps_padding}
        self._grown = {x: n for x in sizes for n, s in enumerate(trace.symbols) if not is_symbolic(x - s) and x - s > 0}
        # A CPU is as fast on one large item at a time, and then every batch size is the same bucket.
        self._batch = next((n for n, each in enumerate(trace.symbols) if self._is_batch(each)), None)
        self._work: Lru[Sizes, int] = Lru(256)
        written = self.work(self.per_item(self.match(example) or ()))
        is_large = written >= max(_LARGE_ITEM, _multiplied_weights(trace.flat) // _WEIGHTS_PER_RESULT)
        if self._keeps_padding or not is_large or trace.pattern.least[self._batch or 0] > 1:
            self._batch = None
        self._roomy: Lru[Sizes, Sizes] = Lru(256)

    @classmethod
    def find(
        cls,
        function: Callable[..., object],
        types: Sequence[jax.ShapeDtypeStruct],
        examples: Sequence[Shapes],
        target: Target,
        has_least: bool = False,
    ) -> Buckets | None:
        """The most general that cover the examples, if any do. `types` are of the weights, and of an example.

        `function` adds the sizes of what it computes to its argument `met`. With `has_least`, no smaller sizes than
        the examples' will come.
        """
        count = len(types) - len(examples[0])
        whole = [(*[each.shape for each in types[:count]], *shapes) for shapes in examples]
        # A kernel may need a size that is not small: batch norm treats a batch of one apart, and a window must fit.
        covering = functools.partial(Pattern.covering, whole)
        patterns = [covering(), covering(related=True, least=lambda size: min(size, _NOT_SMALL))]
        patterns += (
            covering(32),
            covering(256),
            covering(least=lambda size: max(size // 3, min(size, 2))),
            covering(related=True),
        )
        patterns += [covering(multiple, least=lambda size: size) for multiple in (1, 32) if has_least]
        met: list[Size] = []
        function, dtypes = functools.partial(function, met=met), [each.dtype for each in types]
        for pattern in dict.fromkeys(each for each in patterns if each.match(whole[-1])):
            try:
                return cls(SymbolicTrace(function, pattern, dtypes, whole, met), count, target, examples[-1])
            except Exception as error:  # Whatever the reason, exact shapes still work.
                logging.getLogger("paddlejax").debug(
                    "no buckets for %s: %r", pattern.axes[count:], error, exc_info=True
                )
        return None

    def _rehearse(self, sizes: Sizes) -> tuple[Mapping[int, Sequence[Size]], list[Size]]:
        """Along which sizes each equation mixes, and which are needed at run time."""
        needed: dict[Size, None] = {}
        bucket = Bucket(self._trace.values(sizes), lambda size: needed.setdefault(size) or jnp.int32(1))
        jax.eval_shape(functools.partial(bucket.run, self._trace.flat), _at(self._trace.inputs, bucket.padded))
        return bucket.mixed, list(needed)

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
            and not involves([size for each in equations for size in self._mixed[each.results[0]]])
        )

    def work(self, sizes: Sizes) -> int:
        """The elements that a run computes."""
        flat = self._trace.flat
        results = (flat.types[each.results[0]] for each in flat.equations)
        return self._work.get(sizes) or self._work.put(sizes, _elements(results, self._trace.values(sizes)))

    def match(self, shapes: Shapes) -> Sizes | None:
        """The values of the symbols for inputs of these shapes, if the trace covers them."""
        return self._trace.match(self._weight_shapes + shapes)

    def per_item(self, sizes: Sizes) -> Sizes:
        """The sizes of one call of an executable."""
        return tuple(1 if number == self._batch else size for number, size in enumerate(sizes))

    def rounded(self, sizes: Sizes, steps: int) -> Sizes:
        """The smallest bucket for these sizes on a ladder with so many steps."""
        true, least = self._trace.values(sizes), list(sizes)
        for size, number in self._grown.items():
            least[number] = max(least[number], true[size], _FIRST_CACHE)
        bucket = tuple([round_up(size, steps) for size in least])
        if not self._keeps_padding:
            return bucket
        return self._roomy.get(bucket) or self._roomy.put(bucket, self._with_room(bucket))

    def _with_room(self, bucket: Sizes) -> Sizes:
        """An accelerator takes long to compile, so a small size is padded further where that costs next to nothing."""

        def sent(sizes: Sizes) -> int:
            return _elements(self._inputs, self._trace.values(sizes))

        most_written, most_sent = max(1.25 * self.work(bucket), _LITTLE_WORK), sent(bucket) + _FEW_SENT
        free = [number for number in range(len(bucket)) if number not in self._trace.defined]
        for size, number in itertools.product((_NOT_SMALL, _FIRST_CACHE), free):
            larger = (*bucket[:number], max(size, bucket[number]), *bucket[number + 1 :])
            if sent(larger) <= most_sent and self.work(larger) <= most_written and self.fits(bucket, larger):
                bucket = larger
        return bucket

    def held(self, inputs: Sequence[object], others: Sizes) -> Sizes:
        """What the inputs are padded to, and `others` for the symbols along which none is."""
        held = list(others)
        for x, axes in zip(inputs, self._trace.pattern.axes[len(self._weights) :]):
            if isinstance(x, Cropped):
                for axis, size, room in zip(axes, x.shape, x.buffer.shape):
                    if isinstance(axis, Varying) and room > size and axis.symbol not in self._trace.defined:
                        held[axis.symbol] = (room - axis.offset) // axis.multiple
        return tuple(held)

    def fits(self, sizes: Sizes, bucket: Sizes) -> bool:
        """Whether every array on the way is neither empty nor larger than it is in the bucket."""
        if not all(0 < size <= limit < _LARGEST_SIZE for size, limit in zip(sizes, bucket)):
            return False
        true, padded = self._trace.values(sizes), self._trace.values(bucket)
        has_room = all(true[size] <= bucket[number] for size, number in self._grown.items())
        return has_room and all(0 < true[size] <= padded[size] for size in self._trace.axis_sizes)

    def signature(self, bucket: Sizes, donations: Donations) -> Signature:
        """The true sizes are the last input. Only what is not padded gives its buffer away."""
        types = [
            *_at(self._inputs, self._trace.values(bucket)),
            jax.ShapeDtypeStruct((len(self._true_sizes),), np.int32),
        ]
        whole = {a: b for a, b in donations.items() if not has_symbols([self._outputs[a].shape, self._inputs[b].shape])}
        return Signature(self._target, types, whole)

    def traced(self, bucket: Sizes, signature: Signature) -> FlatJaxpr:
        def function(*inputs: jax.Array) -> object:
            true = {size: inputs[-1][number] for number, size in enumerate(self._true_sizes)}
            at = Bucket(self._trace.values(bucket), true.__getitem__, is_cpu=not self._keeps_padding)
            results = at.run(self._trace.flat, inputs[:-1])
            for index in self._cropped:
                ends = [
                    bucket[self._grown[size]] if size in self._grown else None for size in self._outputs[index].shape
                ]
                results[index] = results[index][tuple(map(slice, ends))]
            return jax.tree.unflatten(self._trace.flat.structure, results)

        return trace_flat(function, *self._weights, *signature.types)

    def run(
        self, executable: Executable, sizes: Sizes, bucket: Sizes, weights: Weights, inputs: Sequence[Array]
    ) -> tuple[list[Nest], jax.Array | bool | None]:
        """Pad, run and crop. Returns the outputs, and whether all indices were in range."""
        true, padded = self._trace.values(self.per_item(sizes)), self._trace.values(bucket)
        true_sizes = np.array([true[size] for size in self._true_sizes], np.int32)
        batch = None if self._batch is None else self._trace.symbols[self._batch]

        @paddle_semantics
        def call(item: int) -> tuple[list[Nest], jax.Array | None]:
            arguments = [*inputs, true_sizes]
            for index in self.varying:
                array, shape = inputs[index], self._inputs[index].shape
                arguments[index] = _pad(
                    np.asarray(array)[item : item + 1] if shape[0] == batch else array, _shape_at(shape, padded)
                )
            results = executable(weights, arguments)
            return results if batch is None else jax.block_until_ready(results)

        calls = background.each(call, range(1 if self._batch is None else sizes[self._batch]))
        outputs, flag = calls[0]
        for index in self._cropped:
            shape = _shape_at(self._outputs[index].shape, true)
            if self._keeps_padding:
                outputs[index] = Cropped(outputs[index], shape)  # type: ignore[call-overload, arg-type]
            else:
                parts = [devices.to_host(results[index])[tuple(map(slice, shape))] for results, _ in calls]
                outputs[index] = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return outputs, flag if flag is None or len(calls) == 1 else all(each for _, each in calls)


def _multiplied_weights(flat: FlatJaxpr) -> int:
    shapes = [flat.types[each.operands[1]].shape for each in flat.equations if each.primitive.name in PRODUCTS]
    return sum([math.prod(shape) for shape in shapes if not has_symbols(shape)])


def _at(types: Sequence[jax.ShapeDtypeStruct], values: Mapping[object, int]) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(_shape_at(each.shape, values), each.dtype) for each in types]


def _elements(types: Iterable[jax.ShapeDtypeStruct | jax.core.ShapedArray], values: Mapping[object, int]) -> int:
    return sum([math.prod(_shape_at(each.shape, values)) for each in types])


def _shape_at(shape: Sequence[object], values: Mapping[object, int]) -> Shape:
    return tuple([values[size] for size in shape])


def _pad(array: Array | Cropped, shape: Shape) -> Array:
    if isinstance(array, Cropped):
        return lowering.resized(array, shape)
    if shape == array.shape:
        return array
    padded = aligned_empty(shape, array.dtype)
    padded.fill(PADDING if array.dtype.kind == "f" else 0)
    padded[tuple(map(slice, array.shape))] = devices.to_host(array)
    return padded
