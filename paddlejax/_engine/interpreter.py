"""What running a Graph on the host and tracing it have in common."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from paddlejax._core.errors import InvalidArgument, PaddleError, as_paddle_error
from paddlejax._core.graph import Graph, Node, Value, substitute, values_in
from paddlejax.ops import OPS

Env = dict[Value, Any]
KERNEL_ERRORS = (ArithmeticError, AttributeError, LookupError, MemoryError, NotImplementedError, TypeError, ValueError)


class Interpreter:
    """Walks a graph. A subclass says how one node runs."""

    def run(self, graph: Graph, inputs: Sequence[Any]) -> list[Any]:
        env = {**graph.constants, **dict(zip(graph.inputs, inputs))}
        for node, dead in zip(graph.nodes, graph.last_reads):
            env.update(pair_results(node, self.step(node, env)))
            for value in dead:
                env.pop(value, None)
        return [value and env[value] for value in graph.outputs]

    def step(self, node: Node, env: Env) -> Sequence[Any]:
        """The node's outputs."""
        raise NotImplementedError


def pair_results(node: Node, outputs: Sequence[Any]) -> Iterator[tuple[Value, Any]]:
    """Each of the node's results with its value."""
    for target, output in zip(node.outputs, outputs):
        if type(target) is tuple:
            if len(target) != len(output):
                raise InvalidArgument(
                    f"{node.origin}: it gives {len(output)} tensors, but the file lists {len(target)}"
                )
            yield from zip(target, output)
        elif target is not None:
            yield target, output


def arguments(node: Node, env: Mapping[Value, Any]) -> dict[str, Any]:
    """The arguments for the node's kernel, with tensor-valued attributes in the form of plain ones."""
    op = OPS[node.op]
    return {
        name: op.normalise(name, substitute(arg, env)) if values_in([arg]) else arg for name, arg in node.args.items()
    }


def explain(error: Exception, node: Node, env: Mapping[Value, Any]) -> PaddleError:
    """A kernel's error, with the op and the types of its inputs."""
    for value in node.inputs:
        if value in env and env[value] is None:
            return InvalidArgument(f"{node.origin}: it reads {value.name!r}, which the path taken never wrote")
    arrays = [array for value in node.inputs[:8] if hasattr(array := env.get(value), "dtype")]
    types = ", ".join(f"{array.dtype}{list(array.shape)}" for array in arrays)  # type: ignore[union-attr]
    return as_paddle_error(error).within(f"{node.origin} on {types}" if types else node.origin)
