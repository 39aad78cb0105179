"""A program in the form that Python spells: regions close over outer values, and sizes are told from data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from paddlejax._core.errors import Unimplemented
from paddlejax._core.graph import Graph, Node, Value, substitute, values_in
from paddlejax._engine.analysis import SHAPE_OPS, gives_known, is_small, must_be_known
from paddlejax._engine.jax_compat import paddle_semantics
from paddlejax._engine.passes.simplify import fold, prune
from paddlejax._formats.saved import SavedProgram
from paddlejax.ops import OPS


def exportable(saved: SavedProgram) -> Graph:
    """The graph from the feeds to the fetches, unless it needs more than its feeds and JAX."""
    lods = dict(zip(saved.graph.inputs[len(saved.feeds) :], saved.feeds))
    offsets = {lod for lod, feed in lods.items() if saved.lod_levels.get(feed.name)}
    absent = dict.fromkeys(lods.keys() - offsets, ())  # An image has none, though NMS would pass it on.
    nodes = tuple(node.reading(absent) for node in saved.graph.nodes)
    graph = prune(Graph(saved.feeds, nodes, saved.graph.outputs[: len(saved.output_names)], saved.graph.constants))
    for node in graph.walk():
        if node.regions:
            continue
        if node.op not in OPS:
            raise _refusal(node, "it runs Python code or the tape")
        if node.args.get("key0"):
            raise _refusal(node, "it draws random numbers")
        if not offsets.isdisjoint(node.inputs):
            raise _refusal(node, "it reads the LoD of an input")
    return graph


def _refusal(node: Node, reason: str) -> Unimplemented:
    name = node.origin if node.op in node.origin else f"{node.origin} ({node.op})".strip()
    return Unimplemented(f"{name} cannot be exported: {reason}")


class ExportPlan:
    """The graph to write, its constants and weights, and the values that are computed on NumPy."""

    def __init__(self, saved: SavedProgram, outputs: tuple[Value, ...] | None = None) -> None:
        graph = exportable(saved)
        graph = graph if outputs is None else prune(replace(graph, outputs=outputs))
        for node in graph.walk():
            if not node.regions and OPS[node.op].host:
                raise _refusal(node, "it runs only on the host")
        self.weights: dict[str, Any] = {}
        self.weight_names: dict[Value, str] = {}
        for name, value in saved.parameters.items():
            if value in graph.constants:
                self.store(
                    value, (saved.info.get(name) and saved.info[name].structured_name) or name, graph.constants[value]
                )
        self.constants = {value: array for value, array in graph.constants.items() if value not in self.weight_names}
        self.graph = self._simplified(graph, {})
        self.makers = {value: node for node in self.graph.walk() for value in node.results}
        self.read = set(values_in(self.graph.outputs))
        self.on_numpy: set[Value] = set()
        self._known = set(self.constants)
        self._find_sizes(self.graph)

    def store(self, value: Value, name: str, array: Any) -> str:
        """Put an array into the weights file, and return its name there."""
        while name in self.weights:
            name += "_"
        self.weights[name], self.weight_names[value] = array, name
        return name

    def is_decided(self, node: Node) -> bool:
        """Whether the node is an `if` that shapes alone decide, which Python can do while tracing."""
        return node.op == "if" and node.args["cond"] in self._known

    @paddle_semantics
    def _simplified(self, graph: Graph, captures: Mapping[Value, Any]) -> Graph:
        """Constants are folded, but not weights, which the user may change."""
        inputs = tuple(value for value in graph.inputs if value not in captures)
        own = {value: array for value, array in graph.constants.items() if value not in self.weight_names}
        nodes = tuple(node.reading(captures) for node in graph.nodes)
        graph = Graph(inputs, nodes, substitute(graph.outputs, captures), self.constants | own)
        graph = prune(fold(graph, keeps_gradients=True))
        self.constants.update(graph.constants)
        return replace(graph, nodes=tuple(map(self._closed, graph.nodes)))

    def _closed(self, node: Node) -> Node:
        if not node.regions:
            return node
        fixed = len(node.args.get("carried", ()))
        regions = [
            self._simplified(region, dict(zip(region.inputs[fixed:], outer[fixed:])))
            for region, outer in zip(node.regions, node.region_arguments())
        ]
        return replace(node, regions=tuple(regions))

    def _find_sizes(self, graph: Graph) -> None:
        self.read.update(values_in(graph.outputs))
        for node in graph.nodes:
            self.read.update(node.inputs)
            for region in node.regions:
                self._find_sizes(region)
            if self.is_decided(node):
                self._require([node.args["cond"]], node)
            elif not node.regions:
                self._require(must_be_known(node), node)
                self._known.update(node.results if gives_known(node, self._known) else ())

    def _require(self, values: Iterable[Value], reader: Node) -> None:
        pending = list(values)
        while pending:
            value = pending.pop()
            if value in self.on_numpy or value in self.constants:
                continue
            if value in self.weight_names and is_small(self.weights[self.weight_names[value]]):
                continue  # Its saved elements are written where they decide a shape.
            node = self.makers.get(value)
            if node is None or (node.regions and not self.is_decided(node)):
                raise _refusal(reader, "the shape of its result depends on the data")
            if node.regions:
                self.on_numpy.add(value)
                pending += values_in(region.outputs[node.outputs.index(value)] for region in node.regions)
            else:
                self.on_numpy.update(node.results)
                pending += () if node.op in SHAPE_OPS else node.inputs
