"""What both writers need of a program: only the nodes that count, with plain attributes, and every value's type."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from paddlejax.core.errors import InvalidArgument, Unimplemented
from paddlejax.core.graph import Node, TensorType, Value, substitute, values_in
from paddlejax.io.formats.saved import SavedProgram
from paddlejax.ops.registry import OPS

_STAND_INS = (1009, 7919)  # For -1: primes so far apart that no stride or pooling maps them to one size.
_LITERALS = ("full", "full_int_array")


@dataclass
class Outline:
    """A straight-line program, ready to be spelled in either format."""

    feeds: dict[str, Value]
    parameters: dict[str, Value]  # In the order of the parameter file.
    nodes: list[Node]
    fetches: list[tuple[str, Value]]
    types: dict[Value, TensorType]


def outline(saved: SavedProgram) -> Outline:
    """Raises Unimplemented, naming the op, for what no writer can spell."""
    graph = saved.graph
    if saved.has_lod:
        raise Unimplemented("a program with LoD cannot be saved")
    for node in graph.nodes:
        if node.op not in OPS or "TensorArray" in OPS[node.op].outputs:
            raise Unimplemented(f"op {node.op} cannot be saved: only straight-line programs of tensors can")
    outputs = values_in(graph.outputs)
    if len(outputs) != len(saved.output_names) or not all(feed.type for feed in graph.inputs):
        raise InvalidArgument("every output needs a name, and every input a type")

    needed, nodes = set(outputs), []
    for node in reversed(_with_plain_attributes(graph.nodes)):
        if needed.intersection(node.results):
            needed.update(node.inputs)
            nodes.append(node)
    nodes.reverse()

    names = {value: name for name, value in saved.parameters.items()}
    constants = [value for value in graph.constants if value in needed]
    named = [(names.get(value, f"constant_{number}"), value) for number, value in enumerate(constants)]
    feeds = {feed.name or f"input_{number}": feed for number, feed in enumerate(graph.inputs)}
    if len(feeds | dict(named)) != len(graph.inputs) + len(named):
        raise InvalidArgument("inputs and parameters must have distinct names")

    types = {value: value.type for value in graph.inputs if value.type}
    types |= {value: TensorType(graph.constants[value].dtype, graph.constants[value].shape) for value in constants}
    for node in nodes:
        for value in node.inputs:
            if value not in types:
                raise InvalidArgument(f"op {node.op} reads {value.name!r}, which has no value")
        declared = {value: value.type for value in node.results if value.type}
        types |= declared if len(declared) == len(node.results) else _infer(node, types) | declared
    return Outline(feeds, dict(sorted(named)), nodes, list(zip(saved.output_names, outputs)), types)


def _with_plain_attributes(nodes: tuple[Node, ...]) -> list[Node]:
    """The nodes with every argument given, and with numbers in place of the literal ops that PIR spells them by."""
    literals: dict[Value, Any] = {}
    result = []
    for node in nodes:
        op = OPS[node.op]
        args = {name: node.args.get(name, parameter.default) for name, parameter in op.parameters.items()}
        for name, _, _ in op.attributes:
            if all(value in literals for value in values_in([args[name]])):
                known = {value: literals[value]() for value in values_in([args[name]])}
                args[name] = op.normalise(name, substitute(args[name], known))
        result.append(Node(node.op, args, node.outputs, origin=node.origin))
        if node.op in _LITERALS and not result[-1].inputs:
            literals[node.outputs[0]] = functools.partial(op.function, **args, xp=np)
    return result


def _infer(node: Node, types: Mapping[Value, TensorType]) -> dict[Value, TensorType]:
    """Evaluates shapes with each stand-in for the unknown sizes; a size that differs between the two is unknown."""
    op = OPS[node.op]
    if op.host or values_in(node.args[name] for name in op.must_be_known(node.args)):
        raise Unimplemented(f"op {node.op} cannot be saved without a declared type: its shape depends on data")

    def results(*arrays: Any) -> list[Any]:
        given = dict(zip(node.inputs, arrays))
        outputs = op.function(**{name: op.normalise(name, substitute(arg, given)) for name, arg in node.args.items()})
        pairs = zip(node.outputs, [outputs] if len(op.outputs) == 1 else outputs)
        return jax.tree.leaves([output for target, output in pairs if target])

    def evaluate(size: int) -> list[Any]:
        inputs = [types[value] for value in node.inputs]
        specs = [jax.ShapeDtypeStruct([size if n < 0 else n for n in each.shape], each.dtype) for each in inputs]
        with jax.enable_x64(True):
            return list(jax.eval_shape(results, *specs))

    try:
        first, second = map(evaluate, _STAND_INS)
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"op {node.op} has no declared type, and none can be derived: {error}") from None
    return {
        value: TensorType(a.dtype, tuple(m if m == n else -1 for m, n in zip(a.shape, b.shape)))
        for value, a, b in zip(node.results, first, second)
    }
