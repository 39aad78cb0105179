from paddlejax.core.graph import Graph
from paddlejax.engine.passes.simplify import prune


def optimise(graph: Graph, fuse: bool = True) -> Graph:
    return prune(graph)
