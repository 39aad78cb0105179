"""Runs a Graph as segments that can be compiled, with the nodes that cannot between them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import jax
import numpy as np

from paddlejax._core import flags, settings
from paddlejax._core.graph import Graph, Node, Value
from paddlejax._engine import devices
from paddlejax._engine.analysis import gives_known, has_subnormal, is_small, is_traceable
from paddlejax._engine.host.interpreter import Host
from paddlejax._engine.interpreter import Env
from paddlejax._engine.jax_compat import paddle_semantics, unseen
from paddlejax._engine.segment import Segment
from paddlejax._engine.xla.tracing import Untraceable

_MAX_SEGMENT_NODES = 5000  # XLA's compile time grows faster than the program.


class Runner:
    """A graph ready to run, on `device` or else on the current one. Threads may share it."""

    @paddle_semantics
    def __init__(self, graph: Graph, device: Any = None) -> None:
        engine = settings.engine()
        self._graph, self._plan = graph, None
        self._device = None if engine == "host" else device or devices.current()
        if self._device:
            constants = {
                v: a if is_small(a) else devices.to_device(a, self._device) for v, a in graph.constants.items()
            }
            self._graph = Graph(graph.inputs, graph.nodes, graph.outputs, constants)
            self._wait, self._flags = engine == "xla", flags.gpu
            self._plan = _Plan(self._graph, self._device, self._wait)

    @paddle_semantics
    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        """The outputs, as NumPy or JAX arrays. They may be views of the inputs or the weights."""
        with np.errstate(all="ignore"):
            return devices.checked(self._device, self._run, list(map(unseen, inputs)))

    def _run(self, inputs: list[Any]) -> Any:
        if not self._plan or settings.is_kept_to_the_host():
            return Host().run(self._graph, inputs)
        if self._flags != flags.gpu:
            self._flags, self._plan = flags.gpu, _Plan(self._graph, self._device, self._wait)
        inputs = [devices.to_device(each, self._device) if isinstance(each, jax.Array) else each for each in inputs]
        return jax.block_until_ready(self._plan(inputs))


class _Plan(Host):
    """Drives the graph from the host, with each stretch of traceable nodes as one step."""

    def __init__(self, graph: Graph, device: Any, wait: bool, driven: Collection[Node] = ()) -> None:
        self._device, self._wait = device, wait
        self._steps: dict[Node, Segment | _Plan] = {}
        self._regions: dict[Graph, _Plan] = {}
        if devices.flushes_subnormals(device):
            driven = {*driven, *(node for node in graph.nodes if has_subnormal(node, graph.constants))}
        stretches = _stretches(graph, driven)
        needed, nodes = set(graph.outputs), []
        for stretch in reversed(stretches):
            nodes.append(stretch if isinstance(stretch, Node) else self._segment(stretch, needed, graph))
            needed.update(nodes[-1].inputs)
        constants = {value: array for value, array in graph.constants.items() if value in needed}
        self._graph = Graph(graph.inputs, tuple(reversed(nodes)), graph.outputs, constants)

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        return self.run(self._graph, inputs)

    def _segment(self, nodes: list[Node], needed: Collection[Value | None], graph: Graph) -> Node:
        made = dict.fromkeys(value for node in nodes for value in node.results)
        read = dict.fromkeys(value for node in nodes for value in node.inputs if value not in made)
        inputs, outputs = tuple(v for v in read if v not in graph.constants), tuple(v for v in made if v in needed)
        constants = {value: graph.constants[value] for value in read if value in graph.constants}
        node = Node("segment", {"inputs": inputs}, outputs)
        self._steps[node] = Segment(Graph(inputs, tuple(nodes), outputs, constants), self._device, self._wait)
        return node

    def step(self, node: Node, env: Env) -> Sequence[Any]:
        if not (step := self._steps.get(node)):
            return super().step(node, env)
        inputs = [env[value] for value in node.inputs]
        try:
            return step(inputs)
        except Untraceable as error:  # Only tracing shows that the paths of an `if` or `while` differ in shape.
            assert isinstance(step, Segment)
            culprits = [
                n for n in step.graph.nodes if n is error.node or any(error.node in r.walk() for r in n.regions)
            ]
            self._steps[node] = step = _Plan(step.graph, self._device, self._wait, culprits)
            return step(inputs)

    def region(self, graph: Graph, inputs: Sequence[Any]) -> list[Any]:
        if graph not in self._regions:
            self._regions[graph] = _Plan(graph, self._device, self._wait)
        return self._regions[graph](inputs)


def _stretches(graph: Graph, driven: Collection[Node]) -> list[Node | list[Node]]:
    """The nodes in order, with each run of traceable ones gathered in a list."""
    stretches: list[Node | list[Node]] = []
    embedded = {value for value, array in graph.constants.items() if is_small(array)}
    derived: set[Value] = set()  # What the current stretch works out from shapes.
    known = _Either(embedded, derived)
    for node in graph.nodes:
        last = stretches[-1] if stretches else None
        if not isinstance(last, list) or len(last) == _MAX_SEGMENT_NODES:
            derived.clear()
            last = None
        if node in driven or not is_traceable(node, known):
            stretches.append(node)
            continue
        if last is None:
            stretches.append(last := [])
        last.append(node)
        if gives_known(node, known):
            derived.update(node.results)
    return stretches


class _Either:
    """The union of two sets, without copying them."""

    def __init__(self, first: set[Value], second: set[Value]) -> None:
        self.first, self.second = first, second

    def __contains__(self, value: object) -> bool:
        return value in self.first or value in self.second
