"""A Paddle function that has no spelling, as a function of the port that calls the kernels of its ops."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence

from paddlejax._builder.spec import InputSpec
from paddlejax._core.errors import KERNEL_ERRORS, PaddleError
from paddlejax._core.graph import Graph, Value, live
from paddlejax._eager.graph_mode import building
from paddlejax._eager.modes import no_grad
from paddlejax._eager.tensor import Tensor
from paddlejax.interop._port.sites import Argument, Site
from paddlejax.interop._port.trees import Unportable, identifier, literal
from paddlejax.interop._port.values import Seen, tensors_in
from paddlejax.jit._saving import _traced
from paddlejax.ops import OPS
from paddlejax.ops.source import Module


class Kernels:
    def __init__(self, taken: set[str]) -> None:
        self.module = Module(taken - {"jax", "jnp", "lax", "np", "partial"})
        self._taken = self.module.taken
        self._functions: dict[str, str] = {}  # The name of each, by its text or op.

    def name_of(self, op: str) -> str:
        if op not in self._functions:
            self._functions[op] = self.module.kernel(op)
        return self._functions[op]

    def spelling(self, function: Callable[..., object], site: Site) -> str:
        """A call that takes the site's tensors. All else must be constant, and is written into the function."""
        operands = {name: each for name, each in site.arguments.items() if each.tensors}
        fixed = {name: getattr(site, name).constant for name in site.arguments.keys() - operands.keys()}
        graph = _graph(function, operands, fixed)
        parts = [
            (f"{name}{place}", f"{getattr(site, name)}[{place}]") if each.is_list else (name, f"{getattr(site, name)}")
            for name, each in operands.items()
            for place in range(each.always(lambda value: len(list(tensors_in(value)))))
        ]
        is_list = isinstance(site.results[0], list | tuple)
        body = self._body(graph, [name for name, _ in parts], is_list)
        if body not in self._functions:
            stem = fixed.get("name") if function.__name__ == "call" else function.__name__
            self._functions[body] = name = identifier(f"paddle_{str(stem).strip('_')}", self._taken)
            self._taken.add(name)
            self.module.definitions.append(f"def {name}{body}")
        return f"{self._functions[body]}({', '.join(code for _, code in parts)})"

    def _body(self, graph: Graph, parameters: Sequence[str], is_list: bool) -> str:
        names = dict(zip(graph.inputs, parameters))
        nodes = live(graph.nodes, set(graph.outputs), lambda node: node.results, lambda node: node.inputs)
        if any(node.regions or node.op not in OPS or OPS[node.op].host for node in nodes):
            raise Unportable("the shape of its result depends on the data")

        def text(item: object) -> str:
            if isinstance(item, Value):
                if item not in names and item not in graph.constants:
                    raise Unportable("it draws random numbers")
                return names.get(item) or f"jnp.asarray({literal(graph.constants[item])})"
            return (
                f"[{', '.join(map(text, item))}]" if type(item) is tuple and Value in map(type, item) else literal(item)
            )

        lines, used = [], {*graph.outputs, *[value for node in nodes for value in node.inputs]}
        for node in nodes:
            texts = {key: text(each) for key, each in node.args.items()}
            for key in OPS[node.op].no_grad & texts.keys():
                texts[key] = texts[key] if node.args[key] is None else f"lax.stop_gradient({texts[key]})"
            if node.op in ("assign", "share_data"):
                names[node.results[0]] = texts["x"]
                continue
            for value in node.results:
                names[value] = identifier("y", names.values()) if value in used else "_"
            arguments = ", ".join(f"{key}={each}" for key, each in texts.items())
            targets = ", ".join("_" if each is None else text(each) for each in node.outputs)
            lines.append(f"{targets} = {self.name_of(node.op)}({arguments})")
        result = text(graph.outputs if is_list else graph.outputs[0])
        if lines and lines[-1].startswith(f"{result} = "):
            result = lines.pop().removeprefix(f"{result} = ")
        lines.append(f"return {result}")
        return "\n    ".join([f"({', '.join(parameters)}):", *lines])


def _graph(function: Callable[..., object], operands: dict[str, Argument], fixed: dict[str, object]) -> Graph:
    """With all sizes free if that needs no arithmetic on them, or else with those fixed that never changed."""
    columns = [each for operand in operands.values() for each in zip(*map(tensors_in, operand.values))]

    def call(*tensors: Tensor) -> object:
        given = iter(tensors)

        def filled(value: object) -> object:
            if isinstance(value, list | tuple):
                return [filled(each) for each in value]
            return next(given) if isinstance(value, Seen) else value

        arguments = fixed | {name: filled(each.values[0]) for name, each in operands.items()}
        signature = inspect.signature(function)
        extra = {name: arguments.pop(name) for name in arguments.keys() - signature.parameters.keys()}
        bound = inspect.BoundArguments(signature, arguments)
        return function(*bound.args, **bound.kwargs, **extra)

    axes = [list(zip(*[seen.shape for seen in column])) for column in columns]
    for is_free in True, False:
        shapes = [[None if is_free or len(set(sizes)) > 1 else sizes[0] for sizes in each] for each in axes]
        specs = [InputSpec(shape, each[0].dtype.name) for shape, each in zip(shapes, columns)]
        try:
            with building(None), no_grad():
                graph = _traced(call, specs, {}, "json").graph
        except (PaddleError, *KERNEL_ERRORS):
            continue
        if not any(node.op.startswith("shape") for node in graph.nodes):
            return graph
    raise Unportable("it has no counterpart")
