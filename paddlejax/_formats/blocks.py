"""Control flow as both formats have it: a region names outer values directly.

A block is a Graph without captures. Its `if` has only `cond`, and its `while` only `cond` and `carried`.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

from paddlejax._core.errors import Unimplemented
from paddlejax._core.graph import Graph, Node, Value, substitute, values_in
from paddlejax.ops.registry import OPS

CONTROL_FLOW = ("if", "while")


def as_block(graph: Graph, inputs: Sequence[Value], captures: Sequence[Any], constants: dict[Value, Any]) -> Graph:
    """A copy of `graph` that has `inputs` and reads `captures` for the rest. It adds to `constants`, and has no LoD."""
    table: dict[Value, Any] = dict(zip(graph.inputs, (*inputs, *captures)))
    constants.update(graph.constants)
    nodes = []
    for node in graph.nodes:
        args, outputs = {name: substitute(arg, table) for name, arg in node.args.items()}, node.outputs
        regions: tuple[Graph, ...] = ()
        if node.op == "if":
            sides = (args.pop("true"), args.pop("false"))
            regions = tuple(as_block(region, (), side, constants) for region, side in zip(node.regions, sides))
        elif node.op == "while":
            own = list(map(_copy, node.regions[0].inputs[: len(args["carried"])]))
            regions = (as_block(node.regions[0], own, args.pop("captured"), constants),)
        elif op := OPS.get(node.op):
            args = {p.name: None if p.kind == "Lod" else args.get(p.name, p.default) for p in op.parameters.values()}
            outputs = tuple(None if kind == "Lod" else each for each, kind in zip(outputs, op.outputs))
        table |= {value: _copy(value) for value in node.results}
        nodes.append(Node(node.op, args, tuple(substitute(each, table) for each in outputs), regions, node.origin))
    return Graph(tuple(inputs), tuple(nodes), substitute(graph.outputs, table))


def _copy(value: Value) -> Value:
    return Value(value.name, value.type)


def reads(block: Graph) -> set[Value]:
    """Every value that a block or one of its regions reads or yields."""
    found = set(values_in(block.outputs))
    for node in block.nodes:
        found.update(node.inputs, *map(reads, node.regions))
    return found


def pruned(block: Graph) -> Graph:
    """The block without the nodes, branch results and loop variables that its outputs don't need."""
    needed, nodes = set(values_in(block.outputs)), []
    for node in reversed(block.nodes):
        if needed.isdisjoint(node.results):
            continue
        if node.op in CONTROL_FLOW:
            live = [value in needed for value in node.outputs]
            while True:
                regions = tuple(map(pruned, _keeping(node, live).regions))
                read = reads(regions[0])
                more = [kept or own in read for kept, own in zip(live, node.regions[0].inputs)]
                if node.op == "if" or more == live:
                    break
                live = more
            node = replace(_keeping(node, live), regions=regions)
        needed.update(node.inputs, *map(reads, node.regions))
        nodes.append(node)
    return replace(block, nodes=tuple(reversed(nodes)))


def _keeping(node: Node, kept: Sequence[bool]) -> Node:
    """An `if` or `while` with only some of its results."""
    args, yielded = node.args, kept
    if node.op == "while":
        args, yielded = args | {"carried": tuple(compress(args["carried"], kept))}, [True, *kept]
    regions = tuple(
        Graph(tuple(compress(each.inputs, kept)), each.nodes, tuple(compress(each.outputs, yielded)))
        for each in node.regions
    )
    return Node(node.op, args, tuple(compress(node.outputs, kept)), regions, node.origin)


def check_arrays(block: Graph, arrays: Collection[Value], spent: set[Value]) -> None:
    """A file's tensor array changes in place, so nothing may read the state that it had before a write or a loop."""
    for node in (*block.nodes, Node("yield", {"values": block.outputs}, ())):
        is_stale, before = not spent.isdisjoint(node.inputs), set(spent)
        for region in node.regions:
            check_arrays(region, arrays, inner := before.union(filter(arrays.__contains__, node.inputs)))
            own = {*region.inputs, *(value for each in region.walk() for value in each.results)}
            own.update(value for each in region.walk() for part in each.regions for value in part.inputs)
            is_stale |= node.op == "while" and not inner.isdisjoint(reads(region) - own)  # On its next turn.
            spent |= inner
        if is_stale:
            raise Unimplemented("a tensor array cannot be saved if an earlier state of it is used after a write")
        if node.op == "array_write":
            spent.add(node.args["array"])
        elif node.op == "array_pop":
            spent.add(node.args["input"])
