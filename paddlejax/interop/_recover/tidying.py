"""Removes from a saved graph what its author never wrote, and keeps what training needs: weights and dropout."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

import numpy as np

from paddlejax._core.graph import Graph, Node, Value, substitute
from paddlejax._engine.passes.simplify import fold, free_values, prune
from paddlejax.ops.draws import DRAWS

_SIDES = ("true", "false")


def tidy(graph: Graph) -> Graph:
    """The graph with its constants folded. A region's inputs become the very values that it captures."""
    graph = fold(replace(graph, nodes=tuple(map(_kept, prune(graph).nodes))), keeps_gradients=True)
    nodes = [_with_tidy_regions(node, graph.constants) if node.regions else node for node in graph.nodes]
    return prune(replace(graph, nodes=tuple(_with_whole_ifs(nodes, graph.constants))))


def _kept(node: Node) -> Node:
    """Dropout and random draws in a form that is not folded away."""
    if node.op == "dropout":
        return replace(node, args=node.args | {"is_test": False})
    return replace(node, args=node.args | {"state": Value()}) if node.op in DRAWS else node


def with_detaching(graph: Graph, detached: Set[Value]) -> Graph:
    """With an op where the file only marks that a result stops gradients."""
    nodes: list[Node] = []
    stopped: dict[Value, Value] = {}
    for node in graph.nodes:
        nodes.append(node.reading(stopped))
        for value in detached & {*node.results[:1]} if node.op != "share_data" else ():
            if value.type and value.type.dtype.kind in "fV":
                stopped[value] = Value(value.name, value.type)
                nodes.append(Node("share_data", {"x": value}, (stopped[value],)))
    return replace(graph, nodes=tuple(nodes), outputs=substitute(graph.outputs, stopped))


def _with_tidy_regions(node: Node, constants: Mapping[Value, np.ndarray]) -> Node:
    carried = node.outputs if node.op == "while" else ()  # In Python, a loop's variables are its results.
    args, regions = dict(node.args), []
    for side, region in zip(["captured"] if node.op == "while" else _SIDES, node.regions):
        outer = dict(zip(region.inputs, (*carried, *args[side])))
        if carried:  # A variable that no turn changes is read from outside.
            turns = zip(region.inputs, _originals(region)[1:], args["carried"])
            outer |= {own: first for own, following, first in turns if own is following and first}
        nodes = tuple(each.reading(outer) for each in region.nodes)
        region = tidy(Graph((), nodes, substitute(region.outputs, outer), {**constants, **region.constants}))
        args[side] = tuple(free_values(region).difference(region.constants, carried))
        regions.append(replace(region, inputs=(*carried, *args[side])))
    return replace(node, args=args, regions=tuple(regions))


def _originals(region: Graph) -> tuple[Value | None, ...]:
    """Its outputs, or what they are copies of."""
    copied: dict[Value, Value] = {}
    for node in region.nodes:
        if node.op in ("assign", "assign_out"):
            copied[node.outputs[0]] = substitute(node.args["x"], copied)
    return substitute(region.outputs, copied)


def _with_whole_ifs(nodes: list[Node], constants: Mapping[Value, np.ndarray]) -> list[Node]:
    """A `.pdmodel` has an `if` for each side, and then one for each result, which only chooses. Join them."""
    makers = {value: node for node in nodes for value in node.results}

    def condition(node: Node) -> tuple[Value, bool]:
        """The value that it tests, and whether that is negated."""
        value = node.args["cond"]
        match maker := makers.get(value):
            case Node(op="logical_not"):
                return maker.args["x"], True
            case Node(op="equal") if np.ravel(constants.get(maker.args["y"], 0)).tolist() == [1]:
                cast = makers.get(maker.args["x"])
                if cast and cast.op == "cast" and (kind := cast.args["x"].type) and kind.dtype == bool:
                    return cast.args["x"], False
        return value, False

    def is_half(node: Node | None, tested: Value) -> bool:
        return node is not None and node.op == "if" and condition(node)[0] is tested and not chooses(node)

    def chooses(node: Node) -> bool:
        return node.op == "if" and not any(region.nodes for region in node.regions) and not condition(node)[1]

    def side(choosers: Sequence[Node], index: int, tested: Value) -> Graph:
        chosen = tuple(value for each in choosers for value in each.regions[index].outputs)
        halves = [n for n in nodes if is_half(n, tested) and not set(chosen).isdisjoint(n.results)]
        regions = [half.regions[index ^ condition(half)[1]] for half in halves]
        inside = {old: new for half, region in zip(halves, regions) for old, new in zip(half.outputs, region.outputs)}
        known = {v: a for each in (*regions, *(c.regions[index] for c in choosers)) for v, a in each.constants.items()}
        body = tuple(node.reading(inside) for region in regions for node in region.nodes)
        graph = Graph((), body, substitute(chosen, inside), known)
        return replace(graph, inputs=tuple(free_values(graph).difference(known)))

    joined: list[Node] = []
    while len(joined) < len(nodes):
        node = nodes[place := len(joined)]
        if chooses(node):
            tested, later = condition(node)[0], {value for each in nodes[place:] for value in each.results}
            alike = [each for each in nodes[place:] if chooses(each) and condition(each)[0] is tested]
            choosers = [each for each in alike if later.isdisjoint(each.args["true"] + each.args["false"])]
            sides = side(choosers, 0, tested), side(choosers, 1, tested)
            args = {"cond": tested, "true": sides[0].inputs, "false": sides[1].inputs}
            nodes = [each for each in nodes if each not in choosers[1:]]
            node = Node("if", args, tuple(value for each in choosers for value in each.outputs), sides, node.origin)
        joined.append(node)
    return joined
