"""A trace as a static Program, for code that looks into a converted function."""

from __future__ import annotations

from paddlejax._core.graph import Value
from paddlejax._eager.symbols import Symbol
from paddlejax._eager.tensor import Tensor
from paddlejax.jit._capture import Capture
from paddlejax.static import Program


class ConcreteProgram:
    """`main_program` takes `inputs` and gives `outputs`. It holds `parameters` as constants, as they are now."""

    def __init__(self, capture: Capture) -> None:
        trace, self.main_program, self.startup_program = capture.trace, Program(), Program()
        block = self.main_program.global_block()
        block.nodes, block.sources = list(trace.graph.nodes), dict(trace.sources)
        block.constants = {**trace.graph.constants, **{value: x._value().numpy() for value, x in trace.outer.items()}}

        def variable(value: Value | None) -> Tensor:
            return block.tensor(Symbol(value or Value(), block._marks[-1]))

        self.inputs = list(map(variable, trace.feeds))
        self.outputs = list(map(variable, trace.graph.outputs[: trace.count]))
        self.parameters = list(trace.outer.values())
        block.feeds = {each.name: each for each in self.inputs}
