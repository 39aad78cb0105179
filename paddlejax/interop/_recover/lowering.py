"""A saved program as one flat block of steps."""

from __future__ import annotations

from collections.abc import Sequence

from paddlejax._core.graph import Graph, Node, Value, live
from paddlejax._formats.saved import SavedProgram
from paddlejax.interop._recover.calls import as_call
from paddlejax.interop._recover.context import Context
from paddlejax.interop._recover.leaves import as_layer
from paddlejax.interop._recover.sizes import as_sizes
from paddlejax.interop._recover.steps import Block, Step, Target
from paddlejax.interop._recover.tidying import tidy, with_detaching


def lower(saved: SavedProgram) -> Block:
    """The whole program, whose one output is the tuple of its outputs if there are several."""
    graph = saved.graph
    named = {name: graph.constants[value] for name, value in saved.parameters.items() if value in graph.constants}
    # A parameter is hidden from constant folding. So is a large buffer, which would otherwise lose its name.
    weights = {saved.parameters[n] for n, x in named.items() if saved.info_of(n, x.dtype).is_parameter or x.size > 64}
    constants = {value: array for value, array in graph.constants.items() if value not in weights}
    graph = Graph(graph.inputs, graph.nodes, graph.outputs[: len(saved.output_names)], constants)
    graph = tidy(with_detaching(graph, saved.detached))
    context, output = Context(saved, graph), Value()
    return Block("Model", list(saved.feeds), _steps(graph, [output], context), output)


def _steps(graph: Graph, targets: Sequence[Value], context: Context) -> list[Step]:
    """The steps that end by giving the graph's outputs to `targets`."""
    steps: list[Step] = []
    absorbed: set[Node] = set()
    for node in graph.nodes:
        if node in absorbed:
            continue
        if node.regions:
            steps.append(_control(node, context))
        elif (sizes := as_sizes(node, context)) is not None:
            steps += sizes
        elif found := as_layer(node, context):
            steps.append(found[0])
            absorbed.update(found[1])
        else:
            steps.append(as_call(node, context))
    last = _assignment(graph.outputs, targets, context)
    needed = set(last.reads)
    steps = live(steps, needed, lambda step: step.results, lambda step: step.reads)
    for step in steps:
        if not step.bodies:
            _drop_unread(step, needed)
    return [*steps, last]


def _assignment(values: Sequence[Value | None], targets: Sequence[Value], context: Context) -> Step:
    step = Step("assign", target=targets[0] if len(targets) == 1 else tuple(targets))
    step.code = f"({', '.join(context.operand(step, value) for value in values)})"
    return step


def _control(node: Node, context: Context) -> Step:
    step, cond = Step(node.op, target=node.results), node.args["cond"]
    if node.op == "if":
        sizes = context.sizes_of(cond)
        step.code = context.size(step, sizes.elements[0]) if sizes else context.operand(step, cond)
        step.bodies = tuple(_steps(region, node.results, context) for region in node.regions)
    else:
        variables = [Value("running"), *node.results]
        step.code = step.reading(variables[0])
        start = _assignment([cond, *node.args["carried"]], variables, context)
        step.bodies = [start], _steps(node.regions[0], variables, context)
    return step


def _drop_unread(step: Step, needed: set[Value]) -> None:
    def kept(target: Target) -> Target:
        if isinstance(target, tuple):
            return parts if any(parts := tuple(map(kept, target))) else None
        return target if target in needed else None

    step.target = kept(step.target)
    if isinstance(step.target, tuple) and isinstance(step.target[0], Value) and len(step.results) == 1:
        step.code, step.target = f"{step.code}[0]", step.target[0]
