"""A Graph as an XLA executable, at exact sizes or at those of a bucket, and how its arguments reach it."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import jax
import numpy as np

from paddlejax._core.graph import Graph
from paddlejax._core.memory import aligned_copy
from paddlejax._engine import devices
from paddlejax._engine.analysis import is_small
from paddlejax._engine.arrays import Array, Nest
from paddlejax._engine.jaxprs import Equation, FlatJaxpr, Results
from paddlejax._engine.xla import cpu_convolution, cpu_narrow, cpu_rewrites, lowering, narrow, transposes
from paddlejax._engine.xla.disk_cache import Compiled, Prepared
from paddlejax._engine.xla.lowering import Target

_MAX_PREPARED_BYTES = 96 << 20  # Of weights that are also kept in another layout, which may be twice as large.

Donations = Mapping[int, int]  # For some outputs, the input whose buffer each takes over.


class Weights:
    """A graph's large constants, with the further layouts that executables have asked for.

    They are arguments, so that one executable serves any weights of the same types.
    """

    def __init__(self, graph: Graph, target: Target) -> None:
        self.values = [value for value, array in graph.constants.items() if not is_small(array)]
        self.arrays: list[Array] = [graph.constants[value] for value in self.values]
        self._place = target.home()
        self._uploaded: dict[tuple[Prepared, ...], tuple[list[jax.Array], list[jax.Array]]] = {}
        self._prepared: dict[Prepared, jax.Array] = {}

    def on_device(self, prepared: tuple[Prepared, ...]) -> tuple[list[jax.Array], list[jax.Array]]:
        if prepared not in self._uploaded:
            for number, name in set(prepared) - self._prepared.keys():
                array = cpu_rewrites.PREPARED_REWRITES[name].prepare(np.asarray(self.arrays[number]))
                self._prepared[number, name] = jax.device_put(aligned_copy(array), self._place)
            uploaded = [devices.put(each, self._place) for each in self.arrays]
            self.arrays = list(uploaded)
            self._uploaded[prepared] = uploaded, [self._prepared[each] for each in prepared]
        return self._uploaded[prepared]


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

    def __call__(self, weights: Weights, inputs: Sequence[Nest]) -> tuple[list[Nest], jax.Array | None]:
        """The outputs, and whether all indices were in range, if any were checked."""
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
    changed: Collection[str] = (),
) -> Compiled:
    """`flat` takes the weights and then the inputs, and gives the outputs and the flag for indices.

    `changed` has those of `cpu_rewrites.choices` that go against the rules.
    """
    device = target.device
    devices.require_dtypes(device, [(each.shape, each.dtype) for each in flat.output_types])
    is_one_cpu = devices.platform(device) == "cpu" and not target.shardings
    prepared, is_narrow = (
        (_choose_prepared(flat, weights), narrow.has_fast_products(flat)) if is_one_cpu else ({}, False)
    )
    prepared = {result: each for result, each in prepared.items() if each[1] not in changed}

    def function(own: list[Array], layouts: list[Array], *split: Sequence[Array]) -> tuple[object, ...]:
        layout_for = dict(zip(prepared, layouts))

        def apply(equation: Equation, *operands: Array) -> Results:
            if (result := equation.results[0]) in prepared:
                rewrite = cpu_rewrites.PREPARED_REWRITES[prepared[result][1]]
                return rewrite.apply(operands[0], layout_for[result], **equation.params)
            faster = cpu_narrow.rewritten(equation, operands) if is_narrow else NotImplemented
            return lowering.lower(target, equation, *operands) if faster is NotImplemented else faster

        inputs = jax.tree.leaves((own, signature.joined(*split)))  # type: ignore[arg-type]
        results = (
            lowering.run_unchanged(target, flat, inputs) if target.shardings else transposes.run(flat, inputs, apply)
        )
        outputs, in_range = jax.tree.unflatten(flat.structure, results)
        # JAX hands donated buffers to the outputs in order, and a wrong pairing costs a copy.
        heirs = [outputs[place] for place in signature.donations]
        return heirs, [None if place in signature.donations else each for place, each in enumerate(outputs)], in_range

    layouts = [
        jax.eval_shape(cpu_rewrites.PREPARED_REWRITES[name].prepare, weights[n]) for n, name in prepared.values()
    ]
    types = [list(weights), layouts, *signature.split_types()]
    if target.shardings:
        types = jax.tree.map(lambda each: each.update(sharding=each.sharding or target.shardings[-1]), types)
        warnings.filterwarnings("ignore", "Some donated buffers", module="jax")  # A new value may lie otherwise.
    code = lowering.compile_for(target, function, types, (2,), cpu_rewrites.options_for(flat, changed))
    return Compiled(code, tuple(prepared.values()))


def _choose_prepared(flat: FlatJaxpr, weights: Sequence[jax.ShapeDtypeStruct]) -> dict[int, Prepared]:
    """By its result, each convolution that is faster with its filter in another layout."""
    numbers = {slot: number for number, slot in enumerate(flat.inputs[: len(weights)])}
    prepared, room = {}, _MAX_PREPARED_BYTES
    for each in flat.equations:
        if each.primitive.name == "conv_general_dilated" and (number := numbers.get(each.operands[1])) is not None:
            output, w, p = flat.types[each.results[0]].shape, weights[number], each.params
            name = "rows" if narrow.suits_rows(output, w, **p) else cpu_convolution.choose_layout(output, w, **p)
            if name and (room := room - 4 * weights[number].size) >= 0:
                prepared[each.results[0]] = number, name
    return prepared
