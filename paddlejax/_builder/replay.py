"""Runs a Graph on Tensors, through the dispatch that dynamic mode uses: so it has a tape, and is compiled as a step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from paddlejax._core.errors import KERNEL_ERRORS, PaddleError, Unreadable
from paddlejax._core.graph import Graph, Node, Value, substitute, values_in
from paddlejax._core.lru import Lru
from paddlejax._eager import placement, tape
from paddlejax._eager.captured import Branch, CapturedGraph, Uncapturable, is_readable, loop, requiring_grad, zeros_like
from paddlejax._eager.dispatch import call, edge_of, records_at_once, taped
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.modes import casting, grad_mode, modes
from paddlejax._eager.recording import record
from paddlejax._eager.tensor import Tensor, from_array, wrap
from paddlejax._eager.traced import TracedArray, is_traced
from paddlejax._eager.typed import TypedOp
from paddlejax._engine.analysis import SHAPE_OPS, is_small
from paddlejax._engine.arrays import is_differentiable
from paddlejax._engine.host import interpreter as host
from paddlejax._engine.interpreter import explain, pair_results
from paddlejax.ops import OPS

_MOST_UNROLLED = 2000  # Steps. A longer loop is driven from the host, since XLA's time grows faster than its input.
_ARRAY_OPS = frozenset(  # They touch no elements.
    {"create_array", "array_write", "array_read", "array_length", "slice_array", "slice_array_dense", "array_pop"}
)


class GraphFunction:
    """A graph as a function of Tensors, which is captured once for each set of input types and then is one op.

    If a value decides what runs or a shape, it is replayed at each call. A tensor array is a tuple of Tensors.
    """

    def __init__(self, graph: Graph) -> None:
        weights = {value: array for value, array in graph.constants.items() if array.size > 64}
        small = {value: array for value, array in graph.constants.items() if value not in weights}
        self._graph = replace(graph, inputs=(*graph.inputs, *weights), constants=small)
        homeless = placement.settled([LazyArray.of(array).as_weight() for array in weights.values()], None)
        self._weights = list(map(wrap, homeless))
        self._has_regions = any(node.regions for node in graph.nodes)
        self._captured: Lru[Any, Any] = Lru(32)

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        tensors = [*inputs, *self._weights]
        if not all([isinstance(each, Tensor) for each in inputs]):
            return replay(self._graph, tensors)
        lazy_arrays = [each._lazy if each._view is None else each._value() for each in tensors]
        if TracedArray in map(type, lazy_arrays):
            try:
                return replay(self._graph, tensors)
            except Uncapturable:
                raise Unreadable(
                    "JAX cannot trace this graph: its control flow changes a shape or checks an index"
                ) from None
        varying = tuple([n for n, each in enumerate(tensors) if not each.stop_gradient]) if modes.grad_enabled else ()
        key = tuple([each.type for each in lazy_arrays]), varying
        entry = self._captured.get(key)
        # Shapes that come once cost less to run than to capture.
        if entry == "seen" or (entry is None and (self._has_regions or records_at_once())):
            entry = self._captured.put(key, self._capture(*key))
        elif entry is None:
            self._captured.put(key, "seen")
        if type(entry) is not tuple or (entry[0].has_float64 and placement.lacks_float64(lazy_arrays)):
            return replay(self._graph, tensors)
        captured, structure = entry
        edges = list(map(edge_of, tensors)) if varying else None
        outputs = taped(captured, lazy_arrays, edges, record(captured, lazy_arrays, edges))
        for index in captured.stopped if varying else ():
            outputs[index].stop_gradient, outputs[index]._origin = True, None
        return outputs if structure is None else jax.tree.unflatten(structure, outputs)

    def _capture(self, types: Sequence[Any], varying: Sequence[int]) -> Any:
        structures: list[Any] = []

        def function(tensors: list[Tensor]) -> list[Tensor]:
            outputs = replay(self._graph, tensors)
            leaves, structure = jax.tree.flatten(outputs)
            structures.append(None if all(isinstance(each, Tensor) for each in outputs) else structure)
            return leaves

        try:
            return CapturedGraph(function, types, varying), structures[0]
        except Uncapturable:
            return "driven"


def replay(graph: Graph, inputs: Sequence[Any]) -> list[Any]:
    """The graph's outputs. Only the nodes that lead to a gradient which may be asked for go on the tape."""
    env = {value: wrap(LazyArray.of(array, subnormal=None)) for value, array in graph.constants.items()}
    env.update(zip(graph.inputs, inputs))
    asked = [node for node in graph.nodes if node.op == "gradient"]
    starts = {value for node in asked for value in node.args["inputs"]}
    ends = {value for node in asked for value in node.args["outputs"]}
    if modes.grad_enabled and not all(each.stop_gradient for each in jax.tree.leaves(list(inputs))):
        ends.update(graph.outputs)
    on_tape = set()
    for node in reversed(graph.nodes) if ends else ():
        if not ends.isdisjoint(node.results):
            on_tape.add(node)
            ends.update(node.inputs)
    env.update({value: requiring_grad(env[value]) for value in starts.intersection(env)})
    for node, dead in zip(graph.nodes, graph.last_reads):
        with grad_mode(node in on_tape), casting(None):  # A graph holds its own casts.
            for value, result in pair_results(node, _run_node(node, env)):
                env[value] = requiring_grad(result) if value in starts and result.stop_gradient else result
        for value in dead:
            env.pop(value, None)
    return [value and env[value] for value in graph.outputs]


def _run_node(node: Node, env: dict[Value, Any]) -> Sequence[Any]:
    args = {name: substitute(arg, env) for name, arg in node.args.items()}
    if node.op in _SPECIAL:
        return _SPECIAL[node.op](node, **args)
    if modes.capture is not None:
        modes.capture.origin = node.origin
    try:
        return _apply(node, args)
    except KERNEL_ERRORS as error:
        if not isinstance(error, PaddleError) or any(env[value] is None for value in node.inputs):
            raise explain(error, node, env) from None
        cause = error.cause.removeprefix(node.op)
        raise type(error)(node.origin + (cause if cause != error.cause else f": {cause}")) from None


def _apply(node: Node, args: dict[str, Any]) -> Sequence[Any]:
    op = OPS[node.op]
    if node.op in SHAPE_OPS or node.op in _ARRAY_OPS:
        for name in op.must_be_known(args):
            args[name] = op.normalise(name, args[name]._value().numpy()) if values_in([node.args[name]]) else args[name]
        if node.op in SHAPE_OPS:
            args = {
                name: jax.ShapeDtypeStruct(*x._lazy.type) if isinstance(x, Tensor) else x for name, x in args.items()
            }
        result = op.function(**args, xp=np)
        return [from_array(result) if node.op in SHAPE_OPS else result]
    if node.op == "share_data":
        return [wrap(args["x"]._value())]
    if node.op == "arange" and args["dtype"] is None:  # Its bounds go on as plain numbers, which have no dtype.
        args["dtype"] = args["start"]._dtype
    operands = [None if each.kind.startswith("Known") else args.pop(each.name) for each in op.operands]
    if op.indices and modes.capture is None:  # On the host they are checked at once, while the place is known.
        operands = jax.tree.map(
            lambda x: x if x._dtype.kind not in "iu" or is_traced(x) else from_array(x._value().numpy()), operands
        )
    result = call(node.op, *operands, **args)
    outputs = [result] if len(op.outputs) == 1 else result
    return [tuple(each) if type(each) is list else each for each in outputs]


def _gradient(node: Node, outputs: Any, inputs: Any, seeds: Any, blocked: Any) -> Sequence[Tensor]:
    found = tape.gradients(outputs, inputs, seeds, True, modes.grad_enabled, blocked)
    return [zeros_like(x) if each is None else each for each, x in zip(found, inputs)]


def _python(node: Node, inputs: Any, function: Any, has_effect: bool) -> Sequence[Tensor]:
    if has_effect and modes.capture is not None:
        raise Uncapturable
    return function(*inputs)


def _truth(cond: Tensor | None, node: Node) -> bool:
    return host.truth(None if cond is None else cond._value().numpy(), node)


def _if(node: Node, cond: Tensor, true: Sequence[Any], false: Sequence[Any]) -> Sequence[Any]:
    if cond is None or is_readable(cond._value()) or cond.size != 1:
        return replay(node.regions[0], true) if _truth(cond, node) else replay(node.regions[1], false)
    given, count = _Operands([*true, *false]), len(true)
    sides = (
        given.capture(lambda values: replay(node.regions[0], values[:count])),
        given.capture(lambda values: replay(node.regions[1], values[count:])),
    )
    outputs = given.apply(Branch(cond._lazy.type, *sides), cond)
    for index in set(sides[0].stopped).intersection(sides[1].stopped):
        outputs[index].stop_gradient, outputs[index]._origin = True, None
    return outputs


def _while(node: Node, cond: Tensor, carried: Sequence[Any], captured: Sequence[Any]) -> Sequence[Any]:
    (body,) = node.regions
    if modes.capture is not None and cond is not None and cond.size == 1:
        try:
            given = _Operands([*carried, *captured], len(carried))
            if not given.varying:
                return given.apply(loop(cond._lazy.type, given.capture(lambda values: replay(body, values))), cond)
        except Uncapturable:
            pass  # It can still be unrolled, if its length follows from sizes.
    start = len(modes.capture.steps) if modes.capture is not None else 0
    while is_traced(cond) or _truth(cond, node):
        if is_traced(cond):
            given = _Operands([*carried, *captured], len(carried))
            return given.apply(loop(cond._lazy.type, given.capture(lambda values: replay(body, values))), cond)
        cond, *carried = replay(body, [*carried, *captured])
        if modes.capture is not None and len(modes.capture.steps) - start > _MOST_UNROLLED:
            raise Uncapturable
    return carried


class _Operands:
    """What a region captures. Sizes and the like stay known inside it; the rest are inputs of its graph."""

    def __init__(self, values: Sequence[Any], carried: int = 0) -> None:
        if not all(isinstance(each, Tensor) for each in values[:carried]):
            raise Uncapturable
        self._leaves, self._structure = jax.tree.flatten(list(values))
        self._passed = [n for n, each in enumerate(self._leaves) if n < carried or not _is_size(each)]
        self._tensors = [self._leaves[n] for n in self._passed]
        self.varying = [n for n, each in enumerate(self._tensors) if modes.grad_enabled and not each.stop_gradient]

    def capture(self, region: Any) -> CapturedGraph:
        fixed: list[Any] = [None if n in self._passed else each._value().numpy() for n, each in enumerate(self._leaves)]

        passed, structure = self._passed, self._structure  # The graph must not keep the tensors alive.

        def function(tensors: list[Tensor]) -> Sequence[Tensor]:
            given = dict(zip(passed, tensors))
            leaves = [given[n] if n in given else from_array(each) for n, each in enumerate(fixed)]
            outputs = region(jax.tree.unflatten(structure, leaves))
            if not all(isinstance(each, Tensor) for each in outputs):
                raise Uncapturable
            return outputs

        try:
            return CapturedGraph(function, [each._lazy.type for each in self._tensors], self.varying)
        except PaddleError:  # The region may never be reached with these shapes.
            raise Uncapturable from None

    def apply(self, typed: TypedOp, cond: Tensor) -> list[Tensor]:
        lazy_arrays = [each._value() for each in (cond, *self._tensors)]
        edges = [None, *map(edge_of, self._tensors)] if self.varying else None
        return taped(typed, lazy_arrays, edges, record(typed, lazy_arrays, edges))


def _is_size(x: Tensor) -> bool:
    return is_readable(x._value()) and not is_differentiable(x._dtype) and is_small(jax.ShapeDtypeStruct(*x._lazy.type))


_SPECIAL: dict[str, Any] = {"if": _if, "while": _while, "gradient": _gradient, "python": _python}
