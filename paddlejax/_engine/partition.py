"""Runs a Graph as segments that can be compiled, with the nodes that cannot between them."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence

import jax
import numpy as np

from paddlejax._core import flags, settings
from paddlejax._core.errors import PaddleError
from paddlejax._core.graph import Graph, Node, Value
from paddlejax._core.subnormals import has_subnormals
from paddlejax._engine import devices, policy
from paddlejax._engine.ahead import Ready, Rehearsal
from paddlejax._engine.analysis import gives_known, has_subnormal, is_float64_work, is_small, is_traceable, traces_whole
from paddlejax._engine.arrays import DOUBLES, Array, Cropped, Nest
from paddlejax._engine.bound import Outputs
from paddlejax._engine.bounded.padded import Padded
from paddlejax._engine.host.interpreter import Host
from paddlejax._engine.interpreter import Env
from paddlejax._engine.jax_compat import numerics, paddle_semantics, unseen
from paddlejax._engine.runner import Runner, Types, types_of
from paddlejax._engine.xla.lowering import Target
from paddlejax._engine.xla.tracing import Tracer, Untraceable

_MAX_SEGMENT_NODES = 5000  # XLA's compile time grows faster than the program.
_MOST_WHOLE = 2  # Shapes for which a graph that would be cut is compiled as one.
_PRODUCTS = ("conv", "matmul")


class PartitionedGraph:
    """A graph, ready to run on `device` or else on the current one. Threads may share it."""

    @paddle_semantics
    def __init__(self, graph: Graph, device: jax.Device | None = None, repeatable: bool = False) -> None:
        self.engine, self.repeatable, self._graph = settings.engine(), repeatable, graph
        if self.engine != "host":
            self.device = device or devices.current()
            constants = {v: a if is_small(a) else self._placed(a) for v, a in graph.constants.items()}
            self._graph = Graph(graph.inputs, graph.nodes, graph.outputs, constants)
            self._start(flags.numerics)

    def _start(self, numerics: flags.Numerics) -> None:
        self.numerics = numerics
        self._driver = _Driver(self._graph, self)
        self._whole: dict[Types, _Segment | None] = {}
        self._most_whole = _MOST_WHOLE if _gains_as_one(self._graph, self.device) else 0

    def __call__(self, inputs: Sequence[Nest]) -> list[Nest]:
        """The outputs, as NumPy or JAX arrays. They may be views of the inputs or the weights."""
        return self._run(inputs, numerics())

    @paddle_semantics
    @np.errstate(all="ignore")
    def _run(self, inputs: Sequence[Nest], asked: flags.Numerics) -> list[Nest]:
        if self.engine == "host" or settings.is_kept_to_the_host():
            return Host().run(self._graph, list(map(unseen, inputs)))
        if self.numerics != asked:
            self._start(asked)
        inputs = [self._placed(x) if isinstance(x, jax.Array) else unseen(x) for x in inputs]
        return devices.checked(self.device, lambda: jax.block_until_ready(self._as_one(inputs) or self._driver(inputs)))

    def _as_one(self, inputs: Sequence[Nest]) -> list[Nest] | None:
        """The outputs from one launch, for the first shapes that come. Segments serve the others, in buckets."""
        if not self._most_whole:
            return None
        types, rehearsal = types_of(inputs), Rehearsal.current.get()
        if rehearsal:  # From now on, only what is asked for is compiled so.
            self._most_whole = -1
        if types not in self._whole and (rehearsal.is_complete if rehearsal else len(self._whole) < self._most_whole):
            self._whole[types] = _Segment(self._graph, self, pads=True)
        try:
            return segment(inputs) if (segment := self._whole.get(types)) else None
        except Untraceable:
            self._whole[types] = None
            return None

    def _placed(self, array: Array) -> Array:
        if array.dtype in DOUBLES and devices.lacks_float64(self.device):
            return devices.to_host(array)
        return devices.to_device(array, self.device)


def _gains_as_one(graph: Graph, device: jax.Device) -> bool:
    """On an accelerator each cut costs a wait. A CPU does better on the true sizes than on their bounds."""
    known = {value for value, array in graph.constants.items() if is_small(array)}
    if devices.is_cpu(device) or (traces_whole(graph, known) and all(node.op != "while" for node in graph.walk())):
        return False
    dtypes = {value.type.dtype for node in graph.walk() for value in node.results if value.type}
    needs_host = devices.flushes_subnormals(device) and any(has_subnormal(x, graph.constants) for x in graph.nodes)
    return not needs_host and not (devices.lacks_float64(device) and any(each in DOUBLES for each in dtypes))


def _float64_nodes(graph: Graph, inputs: Sequence[Nest]) -> set[Node]:
    """Only tracing shows the dtypes, which files and passes do not always declare."""
    found = set()

    class Finder(Tracer):
        def step(self, node: Node, env: Env) -> Outputs:
            outputs = super().step(node, env)
            # A file gives a number as a constant of one element.
            arrays = [env[x] for x in node.inputs if x not in self.known or getattr(env[x], "size", 0) != 1]
            given, made = ([(x.shape, x.dtype) for x in jax.tree.leaves(nest)] for nest in (arrays, outputs))
            if is_float64_work(node.op, given, made):
                found.add(node)
            return outputs

    jax.eval_shape(functools.partial(Finder().run, graph), inputs)
    return found


class _Segment:
    """A stretch of traceable nodes."""

    def __init__(self, graph: Graph, owner: PartitionedGraph, pads: bool = False) -> None:
        self.graph = graph
        target = Target(owner.device, owner.numerics, pads=pads)
        self._runner = Runner(graph, target, owner.repeatable, tunes=not owner.repeatable)
        self._ready, self._is_whole = Ready(self._runner), graph.nodes == owner._graph.nodes
        self._platform, self._always_waits = devices.platform(owner.device), owner.engine == "xla"
        self._weight_elements = sum(each.size for each in self._runner.weights.arrays)
        self._may_lack_dtypes = devices.lacks_float64(owner.device)
        # The inputs in which a subnormal float could show. In a product it is lost among the other terms.
        summed = {value for node in graph.nodes if any(name in node.op for name in _PRODUCTS) for value in node.inputs}
        summed |= {
            x
            for node in graph.nodes
            if node.op == "_to_channels_last" and node.results[0] in summed
            for x in node.inputs
        }
        flushes = devices.flushes_subnormals(owner.device)
        self._delicate = [number for number, value in enumerate(graph.inputs) if flushes and value not in summed]

    def float64_nodes(self, inputs: Sequence[Nest]) -> Collection[Node]:
        """Those that the device cannot run. It is looked into once."""
        if not self._may_lack_dtypes:
            return ()
        try:
            found = _float64_nodes(self.graph, inputs)
        except PaddleError:  # The host reports bad input.
            return ()
        self._may_lack_dtypes = bool(found)
        return found

    def __call__(self, inputs: Sequence[Nest]) -> list[Nest]:
        if rehearsal := Rehearsal.current.get():
            return rehearsal.run(self._ready, inputs, self._is_whole)
        needs_host = any(isinstance(x := inputs[n], np.ndarray) and has_subnormals(x) for n in self._delicate)
        elements = self._weight_elements + sum([getattr(each, "size", 0) for each in inputs])
        wait = self._always_waits or policy.cannot_wait(self._platform, elements)
        if not needs_host and (launch := self._ready.find(inputs) or self._runner.find(inputs, wait)):
            outputs, in_range = launch(self._runner.weights, inputs)
            if in_range is None or in_range:
                return [np.asarray(each) if isinstance(each, (Cropped, Padded)) else each for each in outputs]
        return self._runner.on_host(inputs, Host())


class _Driver(Host):
    """Drives the graph from the host, with each segment as one step."""

    def __init__(self, graph: Graph, owner: PartitionedGraph, driven: Collection[Node] = ()) -> None:
        self._owner = owner
        self._segments: dict[Node, _Segment | _Driver] = {}
        self._regions: dict[Graph, _Driver] = {}
        if devices.flushes_subnormals(owner.device):
            driven = {*driven, *(node for node in graph.nodes if has_subnormal(node, graph.constants))}
        stretches = _stretches(graph, driven)
        needed, nodes = set(graph.outputs), []
        for stretch in reversed(stretches):
            nodes.append(stretch if isinstance(stretch, Node) else self._segment(stretch, needed, graph))
            needed.update(nodes[-1].inputs)
        constants = {value: array for value, array in graph.constants.items() if value in needed}
        self._graph = Graph(graph.inputs, tuple(reversed(nodes)), graph.outputs, constants)

    def __call__(self, inputs: Sequence[Nest]) -> list[Nest]:
        return self.run(self._graph, inputs)

    def _segment(self, nodes: list[Node], needed: Collection[Value | None], graph: Graph) -> Node:
        made = dict.fromkeys(value for node in nodes for value in node.results)
        read = dict.fromkeys(value for node in nodes for value in node.inputs if value not in made)
        inputs, outputs = tuple(v for v in read if v not in graph.constants), tuple(v for v in made if v in needed)
        constants = {value: graph.constants[value] for value in read if value in graph.constants}
        node = Node("segment", {"inputs": inputs}, outputs)
        self._segments[node] = _Segment(Graph(inputs, tuple(nodes), outputs, constants), self._owner)
        return node

    def step(self, node: Node, env: Env) -> Outputs:
        if not (step := self._segments.get(node)):
            return super().step(node, env)
        inputs = [env[value] for value in node.inputs]
        if isinstance(step, _Driver):
            return step(inputs)
        try:
            if not (unfit := step.float64_nodes(inputs)):
                return step(inputs)
        except Untraceable as error:  # Only tracing shows that the paths of an `if` or `while` differ in shape.
            unfit = [error.node]
        culprits = {n for n in step.graph.nodes if n in unfit or any(x in unfit for r in n.regions for x in r.walk())}
        self._segments[node] = driver = _Driver(step.graph, self._owner, culprits)
        return driver(inputs)

    def region(self, graph: Graph, inputs: Sequence[Nest]) -> list[Nest]:
        if graph not in self._regions:
            self._regions[graph] = _Driver(graph, self._owner)
        return self._regions[graph](inputs)


def _stretches(graph: Graph, driven: Collection[Node]) -> list[Node | list[Node]]:
    """The nodes in order, with each run of traceable ones gathered in a list."""
    stretches: list[Node | list[Node]] = []
    known = {value for value, array in graph.constants.items() if is_small(array)}
    derived: set[Value] = set()  # What the current stretch works out from shapes.
    for node in graph.nodes:
        last = stretches[-1] if stretches else None
        if not isinstance(last, list) or len(last) == _MAX_SEGMENT_NODES:
            known -= derived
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
            known.update(node.results)
    return stretches
