"""What running a Graph on the host and tracing it have in common."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar, cast

from paddlejax._core.errors import InvalidArgument, PaddleError, as_paddle_error
from paddlejax._core.graph import Graph, Node, Value, substitute, values_in
from paddlejax._engine.arrays import Array, Nest
from paddlejax._engine.bound import BoundOp, Outputs, TableOp
from paddlejax.ops import OPS

Env = dict[Value, Nest]
Item = TypeVar("Item")


class Interpreter:
    """Walks a graph. A subclass says how one node runs."""

    def run(self, graph: Graph, inputs: Sequence[Nest]) -> list[Nest]:
        env = {**graph.constants, **dict(zip(graph.inputs, inputs))}
        for node, dead in zip(graph.nodes, graph.last_reads):
            env.update(pair_results(node, self.step(node, env)))
            for value in dead:
                env.pop(value, None)
        return [None if value is None else env[value] for value in graph.outputs]

    def step(self, node: Node, env: Env) -> Outputs:
        """The node's outputs."""
        raise NotImplementedError


def pair_results(node: Node, outputs: Sequence[Item]) -> Iterator[tuple[Value, Item]]:
    """Each of the node's results with its value."""
    for target, output in zip(node.outputs, outputs):
        if type(target) is tuple:
            if len(target) != len(listed := cast(Sequence[Item], output)):
                counts = f"it gives {len(listed)} tensors, but the file lists {len(target)}"
                raise InvalidArgument(f"{node.origin}: {counts}")
            yield from zip(target, listed)
        elif target is not None:
            yield target, output


def arguments(node: Node, env: Mapping[Value, object]) -> dict[str, object]:
    """The arguments for the node's kernel, with tensor-valued attributes in the form of plain ones."""
    op = OPS[node.op]
    return {
        name: op.normalise(name, substitute(arg, env)) if values_in([arg]) else arg for name, arg in node.args.items()
    }


def bind(node: Node, env: Mapping[Value, Nest]) -> tuple[BoundOp, list[Array]]:
    """What the node runs, and on which arrays. That is kept, unless a run-time value is among its attributes."""
    if node.bound is None:
        op = OPS[node.op]
        if node.op == "_call":
            node.bound = node.args["function"]
        elif all(
            op.parameters[name].kind in ("Array", "Arrays") or not values_in([x]) for name, x in node.args.items()
        ):
            bound, operands = TableOp.splitting(op, node.args)
            node.bound = bound if tuple(operands) == node.inputs else False
        else:
            node.bound = False
    if isinstance(node.bound, BoundOp):
        return node.bound, [env[value] for value in node.inputs]  # type: ignore[misc]
    return TableOp.splitting(OPS[node.op], arguments(node, env))


def explain(error: Exception, node: Node, env: Mapping[Value, object]) -> PaddleError:
    """A kernel's error, with the op and the types of its inputs."""
    for value in node.inputs:
        if value in env and env[value] is None:
            return InvalidArgument(f"{node.origin}: it reads {value.name!r}, which the path taken never wrote")
    arrays = [array for value in node.inputs[:8] if hasattr(array := env.get(value), "dtype")]
    types = ", ".join(f"{array.dtype}{list(array.shape)}" for array in arrays)  # type: ignore[attr-defined]
    return as_paddle_error(error).within(f"{node.origin} on {types}" if types else node.origin)
