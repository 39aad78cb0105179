"""A program traced as `LoadedProgram.apply` traces it, and cut where sizes begin to depend on data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import jax

from paddlejax._core.graph import Graph, TensorType, Value, live
from paddlejax._engine import pure
from paddlejax._engine.analysis import gives_known, is_small, is_traceable
from paddlejax._engine.arrays import Array, Nest
from paddlejax._engine.bounded.padded import Padded
from paddlejax._engine.bounded.tracer import BoundedTracer
from paddlejax._engine.bounded.values import Bounded, Item
from paddlejax._engine.jaxprs import FlatJaxpr, trace_flat


def as_pairs(outputs: Sequence[Nest | Padded]) -> object:
    """What an export returns. It has no `Padded`, so each is a tuple."""
    pairs = tuple((each.array, each.sizes) if isinstance(each, Padded) else each for each in outputs)
    return pairs[0] if len(pairs) == 1 else pairs


class WholeTrace:
    """`tail` computes the outputs from `entries`, values that plain ops give. It is for these shapes alone."""

    def __init__(self, graph: Graph, inputs: Sequence[Array], bound: int | None) -> None:
        self.is_bounded = False  # Whether it took padding to trace.
        plain, seen = _plain_results(graph), dict[Value, Item]()
        values = [*graph.inputs, *graph.constants]

        def watching(*args: object) -> BoundedTracer:
            self.is_bounded = True
            return _Watching(*args, graph=graph, values=plain, seen=seen)

        def function(feeds: Sequence[Array], constants: Sequence[Array]) -> object:
            outputs = pure.apply(graph, dict(zip(graph.constants, constants)), feeds, bound, watching)
            arrays = {value: x.array for value, x in seen.items() if isinstance(x, Bounded) and not x.is_list}
            values.extend(arrays)
            return list(outputs), list(arrays.values())

        types = jax.tree.map(_type, [list(inputs), list(graph.constants.values())])
        flat = trace_flat(function, *types)
        self.input_types = [TensorType(each.dtype, each.shape) for each in inputs]
        structure = flat.structure.children()[0]
        outputs, others = flat.outputs[: structure.num_leaves], flat.outputs[structure.num_leaves :]
        cuts = dict(reversed([*zip([*flat.inputs, *others], values)]))  # The first value in a slot stands for it.
        cuts = {slot: value for slot, value in sorted(cuts.items()) if slot not in flat.literals}
        needed = set(outputs)
        equations = live(flat.equations, needed, lambda each: {*each.results} - cuts.keys(), lambda each: each.operands)
        slots = [slot for slot in cuts if slot in needed]
        self.entries = tuple(cuts[slot] for slot in slots)
        self.tail: FlatJaxpr = replace(flat, inputs=slots, equations=equations, outputs=outputs, structure=structure)


def _type(array: Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, jax.dtypes.canonicalize_dtype(array.dtype))


def _plain_results(graph: Graph) -> list[Value]:
    """The values that no control flow and no size that depends on data comes before."""
    known = {value for value, array in graph.constants.items() if is_small(array)}
    given, results = {*graph.inputs, *graph.constants}, list[Value]()
    for node in graph.nodes:
        if not node.regions and given.issuperset(node.inputs) and is_traceable(node, known):
            given.update(node.results)
            known.update(node.results if gives_known(node, known) else ())
            results += node.results
    return results


class _Watching(BoundedTracer):
    """Leaves in `seen` what became of some values of the graph."""

    def __init__(self, *args: object, graph: Graph, values: Sequence[Value], seen: dict[Value, Item]) -> None:
        super().__init__(*args)  # type: ignore[arg-type]
        self._graph, self._values, self._seen = graph, values, seen

    def run(self, graph: Graph, inputs: Sequence[Item], weights: Mapping[Value, Array] | None = None) -> list[Item]:
        if graph is not self._graph:
            return super().run(graph, inputs, weights)
        items = super().run(replace(graph, outputs=(*graph.outputs, *self._values)), inputs, weights)
        self._seen.update(zip(self._values, items[len(graph.outputs) :]))
        return items[: len(graph.outputs)]
