"""Passes that only remove work: dead code, identities and whatever depends on constants alone."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import TypeVar

from paddlejax._core.errors import PaddleError
from paddlejax._core.graph import Graph, Node, Value, live, substitute, values_in
from paddlejax._engine.arrays import Nest
from paddlejax._engine.host.interpreter import run_node
from paddlejax._engine.interpreter import pair_results
from paddlejax.ops import OPS

# They may turn a few bytes of a file into gigabytes, which is better done when they are needed, if ever.
_GROWING_OPS = frozenset({"full", "full_with_tensor", "expand", "tile", "eye", "arange", "one_hot"})
_MAX_FILLED = 4096
Item = TypeVar("Item")


def prune(graph: Graph, keeps_effects: bool = False) -> Graph:
    """Drop the nodes, constants, captures and loop values that no output needs, nor any effect that is kept."""
    effects = set(filter(_has_effect, graph.nodes)) if keeps_effects else set()
    needed: set[Value | Node | None] = {*graph.outputs, *effects}

    @functools.cache
    def pruned(node: Node) -> Node:
        return _prune_regions(node, needed) if node.regions and node not in effects else node

    nodes = live(graph.nodes, needed, lambda node: (node, *node.results), lambda node: pruned(node).inputs)
    constants = {value: array for value, array in graph.constants.items() if value in needed}
    return Graph(graph.inputs, tuple(map(pruned, nodes)), graph.outputs, constants)


def free_values(graph: Graph) -> set[Value]:
    """What the nodes and outputs read that no node gives: the inputs and constants that are in use."""
    return set(values_in(list(_read_by(graph)))).difference(*(node.results for node in graph.nodes))


def _has_effect(node: Node) -> bool:
    inside = [each for region in node.regions for each in region.walk()]
    return any(each.args.get("has_effect") for each in (node, *inside))


def _read_by(graph: Graph) -> set[Value | None]:
    return {*graph.outputs, *(value for node in graph.nodes for value in node.inputs)}


def _where(items: Sequence[Item], flags: Sequence[bool]) -> tuple[Item, ...]:
    return tuple(itertools.compress(items, flags))


def _prune_regions(node: Node, needed: Container[object]) -> Node:
    kept, args = [value in needed for value in node.outputs], dict(node.args)
    if node.op == "if":
        regions = []
        for side, region in zip(("true", "false"), node.regions):
            region = prune(replace(region, outputs=_where(region.outputs, kept)))
            read = _read_by(region)
            used = [value in read for value in region.inputs]
            args[side] = _where(args[side], used)
            regions.append(replace(region, inputs=_where(region.inputs, used)))
        return Node("if", args, _where(node.outputs, kept), tuple(regions), node.origin)
    (body,) = node.regions
    is_live = _live_inputs(body, kept)
    kept, used = is_live[: len(kept)], is_live[len(kept) :]
    body = prune(replace(body, inputs=_where(body.inputs, is_live), outputs=_where(body.outputs, [True, *kept])))
    args |= {"carried": _where(args["carried"], kept), "captured": _where(args["captured"], used)}
    return Node("while", args, _where(node.outputs, kept), (body,), node.origin)


def _live_inputs(body: Graph, kept: list[bool]) -> list[bool]:
    """Which inputs of a loop's body lead, over any number of iterations, to its condition or a kept result."""
    sources = {value: node.inputs for node in body.nodes for value in node.results}
    sources |= {own: values_in([following]) for own, following in zip(body.inputs, body.outputs[1:])}
    live: set[Value] = set()
    pending = list(values_in([body.outputs[0], *_where(body.inputs, kept)]))
    while pending:
        if (value := pending.pop()) not in live:
            live.add(value)
            pending += sources.get(value, ())
    return [value in live for value in body.inputs]


def fold(graph: Graph, keeps_gradients: bool = False) -> Graph:
    """Evaluate what depends on constants alone, write constant attributes into their nodes, and drop identities."""
    constants, same, nodes = dict(graph.constants), dict[Value, Value](), []
    for node in graph.nodes:
        node = node.reading(same)
        if not node.regions:
            node = _inline_attributes(node, constants)
            if _is_identity(node) and not (keeps_gradients and node.op == "share_data"):
                same[node.outputs[0]] = node.args["x"]
                continue
            if all(value in constants for value in node.inputs) and (folded := _evaluate(node, constants)):
                constants.update(folded)
                continue
        nodes.append(node)
    return Graph(graph.inputs, tuple(nodes), substitute(graph.outputs, same), constants)


def _inline_attributes(node: Node, constants: dict[Value, Nest]) -> Node:
    op, inlined = OPS[node.op], {}
    for attribute in op.attributes:
        arg = node.args.get(attribute.name)
        if (values := values_in([arg])) and all(value in constants for value in values):
            try:
                inlined[attribute.name] = op.normalise(attribute.name, substitute(arg, constants))
            except ValueError:
                return node  # Running it gives the error, with its place.
    return replace(node, args=node.args | inlined) if inlined else node


def _is_identity(node: Node) -> bool:
    args = node.args
    if node.op == "dropout":
        return bool(args["is_test"] and args["mode"] == "upscale_in_train")
    if node.op == "scale":
        return bool(args["scale"] == 1 and args["bias"] == 0)
    return node.op in ("assign", "assign_out", "share_data")


def _evaluate(node: Node, constants: dict[Value, Nest]) -> dict[Value, Nest] | None:
    if {"TensorArray", "Lod"} & {*OPS[node.op].outputs} or (node.op in _GROWING_OPS and not _is_small_fill(node)):
        return None
    try:
        return dict(pair_results(node, run_node(node, constants)))
    except PaddleError:
        return None  # It may lie on a path that is never taken.


def _is_small_fill(node: Node) -> bool:
    sizes = itertools.accumulate(node.args.get("shape", ()), lambda total, size: total * size, initial=1)
    return node.op.startswith("full") and all(size <= _MAX_FILLED for size in sizes)
