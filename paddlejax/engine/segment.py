from typing import Any

import jax

from paddlejax.core.graph import Graph
from paddlejax.engine.host import Host
from paddlejax.engine.tracing import trace


class Segment:
    def __init__(self, graph: Graph, device: Any, wait: bool) -> None:
        self.graph, self.wait = graph, wait
        self.compiled = jax.jit(lambda inputs: trace(graph, inputs))

    def __call__(self, inputs: Any) -> Any:
        if self.wait:
            outputs, ok = self.compiled(inputs)
            if ok is None or ok:
                return outputs
        return Host().run(self.graph, inputs)
