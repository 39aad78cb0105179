"""Rewrites of a Graph for inference. Each pass returns a new graph."""

from __future__ import annotations

from dataclasses import replace

from paddlejax._core.graph import Graph, Node, Value
from paddlejax._core.memory import aligned
from paddlejax._engine.analysis import is_small
from paddlejax._engine.passes.affine import fold_affine
from paddlejax._engine.passes.half import halve
from paddlejax._engine.passes.integers import QUANTISERS, has_integer_products, integer_products, spell_out
from paddlejax._engine.passes.layout import CONVOLUTIONS, channels_last
from paddlejax._engine.passes.precision import AS_SAVED, Precision, products
from paddlejax._engine.passes.simplify import fold, prune

__all__ = ["AS_SAVED", "CONVOLUTIONS", "Precision", "halve", "has_integer_products", "optimise", "products", "prune"]


def optimise(graph: Graph, fuse: bool = True, precision: Precision = AS_SAVED) -> Graph:
    """The graph that runs. Without `fuse`, layouts and weights stay as they were saved."""
    graph = prune(fold(prune(graph)))
    constants = dict(graph.constants)
    nodes = tuple(_optimise_regions(node, constants, fuse) if node.regions else node for node in graph.nodes)
    graph = prune(Graph(graph.inputs, nodes, graph.outputs, constants))
    if fuse:
        if any(node.op in QUANTISERS for node in graph.nodes):
            graph = prune(fold(spell_out(graph)))
        graph = prune(fold_affine(prune(channels_last(graph))))
        if precision.integer_ops:
            graph = prune(integer_products(graph, precision.integer_ops))
    if precision.half:
        graph = prune(halve(graph, precision.half, precision.half_ops))
    # Until here a transposed weight was a view, so that no weight is copied twice.
    return replace(graph, constants={value: aligned(array) for value, array in graph.constants.items()})


def _optimise_regions(node: Node, constants: dict[Value, object], fuse: bool) -> Node:
    """Each region sees the constants that it captures, and hands its weights back out as captures."""
    args, regions, fixed = dict(node.args), [], len(node.args.get("carried", ()))
    names = ("true", "false") if node.op == "if" else ("captured",)
    for name, region in zip(names, node.regions):
        captures = dict(zip(region.inputs[fixed:], args[name]))
        inner = {own: constants[outer] for own, outer in captures.items() if outer in constants}
        region = optimise(replace(region, constants=inner), fuse)
        captures = {own: outer for own, outer in captures.items() if own not in inner}
        for own, array in region.constants.items():
            if not is_small(array):
                captures[own] = outer = Value(own.name)
                constants[outer] = array
        small = {own: array for own, array in region.constants.items() if own not in captures}
        regions.append(replace(region, inputs=(*region.inputs[:fixed], *captures), constants=small))
        args[name] = tuple(captures.values())
    return replace(node, args=args, regions=tuple(regions))
