"""A Graph as an XLA executable, at exact sizes or at those of a bucket, and how its arguments reach it."""

from __future__ import annotations

import functools
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from paddlejax._core.memory import aligned_copy
from paddlejax._engine import devices
from paddlejax._engine.arrays import Array, Nest
from paddlejax._engine.jaxprs import Equation, FlatJaxpr, Results
from paddlejax._engine.xla import cpu_choices, cpu_convolution, cpu_narrow, cpu_rewrites, lowering, narrow, transposes
from paddlejax._engine.xla.cpu_choices import Choices
from paddlejax._engine.xla.disk_cache import Compiled, Prepared
from paddlejax._engine.xla.lowering import Target

_MAX_PREPARED_BYTES = 128 << 20  # Of the further layouts of weights.

Donations = Mapping[int, int]  # For some outputs, the input whose buffer each takes over.


class Weights:
    """A graph's large constants, with the further layouts that executables have asked for.

    They are arguments, so that one executable serves any weights of the same types.
    """

    def __init__(self, arrays: Sequence[Array], target: Target) -> None:
        self.arrays, self.types = list(arrays), [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in arrays]
        self._place = target.home()
        self._uploaded: dict[tuple[Prepared, ...], tuple[list[jax.Array], list[jax.Array]]] = {}

    def on_device(self, prepared: tuple[Prepared, ...]) -> tuple[list[jax.Array], list[jax.Array]]:
        if not (found := self._uploaded.get(prepared)):
            made = {key: x for keys, (_, arrays) in self._uploaded.copy().items() for key, x in zip(keys, arrays)}
            for number, name in set(prepared) - made.keys():
                array = _prepare(name, np.asarray(self.arrays[number]))
                made[number, name] = jax.device_put(aligned_copy(array), self._place)
            uploaded = [devices.put(each, self._place) for each in self.arrays]
            self.arrays = list(uploaded)
            found = self._uploaded[prepared] = uploaded, [made[each] for each in prepared]
        return found

    def forget(self, prepared: tuple[Prepared, ...]) -> None:
        """Free the layouts that nothing else has asked for."""
        self._uploaded.pop(prepared, None)


def _prepare(name: str, weight: np.ndarray) -> np.ndarray:
    prepare = cpu_choices.SPELLINGS[name].prepare
    return prepare(weight) if prepare else weight


class Signature:
    """How inputs of these types are passed: those that may be overwritten, other arrays, and numbers by dtype."""

    def __init__(self, target: Target, types: Sequence[jax.ShapeDtypeStruct], donations: Donations) -> None:
        self.target, self.types, self.donations = target, types, donations
        self._numbers: dict[np.dtype, list[int]] = defaultdict(list)
        for index in target.numbers:
            self._numbers[types[index].dtype].append(index)
        self.donated = list(donations.values())
        self._kept = sorted({*range(len(types))}.difference(self.donated, target.numbers))

    def split(self, inputs: Sequence[Nest]) -> tuple[list[Nest], list[Nest], list[np.ndarray]]:
        numbers = [np.array([inputs[n] for n in indices], dtype) for dtype, indices in self._numbers.items()]
        return [inputs[n] for n in self.donated], [inputs[n] for n in self._kept], numbers

    def joined(self, donated: Sequence[Nest], kept: Sequence[Nest], numbers: Sequence[jax.Array]) -> list[Nest]:
        groups = zip([self.donated, self._kept, *self._numbers.values()], [donated, kept, *numbers])
        inputs = {index: each for indices, group in groups for index, each in zip(indices, group)}
        return [inputs[index] for index in range(len(inputs))]

    def split_types(self) -> list[list[jax.ShapeDtypeStruct]]:
        types = self.types
        if shardings := self.target.shardings:
            types = [each.update(sharding=sharding) for each, sharding in zip(types, shardings)]
        numbers = [jax.ShapeDtypeStruct((len(indices),), dtype) for dtype, indices in self._numbers.items()]
        return [[types[n] for n in self.donated], [types[n] for n in self._kept], numbers]


@dataclass
class Executable:
    compiled: Compiled
    signature: Signature
    watcher: Callable[[Executable, Weights, Sequence[Nest]], None] | None = None  # It is told of each call.

    def __call__(self, weights: Weights, inputs: Sequence[Nest]) -> tuple[list[Nest], jax.Array | None]:
        """The outputs, and whether all indices were in range, if any were checked."""
        if watcher := self.watcher:
            watcher(self, weights, inputs)
        code, prepared, _ = self.compiled
        arguments, team = (*weights.on_device(prepared), *self.signature.split(inputs)), self.signature.target.team
        heirs, others, in_range = team.call(code, *arguments) if team else code(*arguments)
        for place, array in zip(self.signature.donations, heirs):
            others[place] = array
        return others, in_range


def compile_trace(
    flat: FlatJaxpr,
    target: Target,
    weights: Sequence[jax.ShapeDtypeStruct],
    signature: Signature,
    choices: Choices = cpu_choices.RULES,
) -> Compiled:
    """`flat` takes the weights and then the inputs, and gives the outputs and the flag for indices."""
    device = target.device
    devices.require_dtypes(device, [(each.shape, each.dtype) for each in flat.output_types])
    is_one_cpu = devices.platform(device) == "cpu" and not target.shardings
    is_narrow = is_one_cpu and narrow.has_fast_products(flat)
    spelt, prepared = _spellings(flat, weights, choices) if is_one_cpu else ({}, {})
    shared = cpu_rewrites.shared_operands(flat) if is_one_cpu else ()

    def function(own: list[Array], layouts: list[Array], *split: Sequence[Array]) -> tuple[object, ...]:
        layout_for = dict(zip(prepared, layouts))

        def apply(equation: Equation, *operands: Array) -> Results:
            if name := spelt.get(result := equation.results[0]):
                x, w, layout = map(jnp.asarray, (*operands, layout_for.get(result, operands[1])))
                return cpu_choices.SPELLINGS[name].convolve(x, w, layout, equation.params)
            faster = cpu_narrow.rewritten(equation, operands) if is_narrow else NotImplemented
            y = lowering.lower(target, equation, *operands) if faster is NotImplemented else faster
            return cpu_convolution.computed_once(y) if result in shared else y  # type: ignore[arg-type]

        inputs = jax.tree.leaves((own, signature.joined(*split)))  # type: ignore[arg-type]
        results = (
            lowering.run_unchanged(target, flat, inputs) if target.shardings else transposes.run(flat, inputs, apply)
        )
        outputs, in_range = jax.tree.unflatten(flat.structure, results)
        # JAX hands donated buffers to the outputs in order, and a wrong pairing costs a copy.
        heirs = [outputs[place] for place in signature.donations]
        return heirs, [None if place in signature.donations else each for place, each in enumerate(outputs)], in_range

    layouts = [jax.eval_shape(functools.partial(_prepare, name), weights[n]) for n, name in prepared.values()]
    types = [list(weights), layouts, *signature.split_types()]
    if target.shardings:
        types = jax.tree.map(lambda each: each.update(sharding=each.sharding or target.shardings[-1]), types)
        warnings.filterwarnings("ignore", "Some donated buffers", module="jax")  # A new value may lie otherwise.
    code = lowering.compile_for(target, function, types, (2,), choices.options(flat))
    return Compiled(code, tuple(prepared.values()))


def _spellings(
    flat: FlatJaxpr, weights: Sequence[jax.ShapeDtypeStruct], choices: Choices
) -> tuple[dict[int, str], dict[int, Prepared]]:
    """By its result, each convolution that has a spelling of its own, and each that reads a prepared filter."""
    spelt, prepared, room = {}, {}, _MAX_PREPARED_BYTES
    for result, (number, convolution) in cpu_choices.convolutions(flat, len(weights)).items():
        if (name := choices.spelling(convolution)) and cpu_choices.SPELLINGS[name].prepare:
            layout = jax.eval_shape(functools.partial(_prepare, name), weights[number])
            if (room := room - layout.size * layout.dtype.itemsize) < 0:
                continue
            prepared[result] = number, name
        if name:
            spelt[result] = name
    return spelt, prepared
