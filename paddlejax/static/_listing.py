"""A graph as text, and Paddle's view of one op."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from paddlejax._core.errors import printable
from paddlejax._core.graph import Graph, Node, Value, values_in
from paddlejax._eager.parameter import Parameter
from paddlejax.ops import OPS


class Operator:
    """One op of a Program. It cannot be changed."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self.type = node.op.strip("_")
        self.input_arg_names = [value.name for value in node.inputs]
        self.output_arg_names = [value.name for value in node.results]

    def __repr__(self) -> str:
        return printable("\n".join(_node_lines(self._node, {})))

    def name(self) -> str:
        """Its type as PIR spells it."""
        return f"pd_op.{self.type}"

    def attrs(self) -> dict[str, Any]:
        """The arguments that are not tensors."""
        names = [each.name for each in OPS[self._node.op].attributes] if self._node.op in OPS else []
        args = {name: arg for name, arg in self._node.args.items() if name in names and not values_in([arg])}
        return {name: list(arg) if type(arg) is tuple else arg for name, arg in args.items()}

    def attr(self, name: str) -> Any:
        """One of `attrs`."""
        return self.attrs()[name]

    def has_attr(self, name: str) -> bool:
        """Whether `name` is among `attrs`."""
        return name in self.attrs()

    all_attrs = attrs
    attr_names = property(lambda self: list(self.attrs()))


def listing(feeds: Mapping[str, Any], state: Mapping[str, Any], initialised: Collection[str], graph: Graph) -> str:
    """One line for each input, persistable variable and op."""
    lines = [f"data {name}: {each._lazy.value.type}" for name, each in feeds.items()]
    for name, each in state.items():
        kind = "parameter" if isinstance(each, Parameter) else "persistable"
        lines.append(f"{'initialise ' * (name in initialised)}{kind} {name}: {each._lazy.value.type}")
    return printable("\n".join(["{", *(f"    {line}" for line in [*lines, *graph_lines(graph)]), "}"]))


def graph_lines(graph: Graph) -> Iterator[str]:
    for node in graph.nodes:
        yield from _node_lines(node, graph.constants)
    if graph.outputs:
        yield f"yield {', '.join(_spelt(each, graph.constants) for each in graph.outputs)}"


def _node_lines(node: Node, constants: Mapping[Value, Any]) -> Iterator[str]:
    declared = OPS[node.op].parameters if node.op in OPS else {}
    shown = {name: arg for name, arg in node.args.items() if name not in declared or arg != declared[name].default}
    results = ", ".join(f"{each.name}: {each.type}" for each in node.results)
    yield f"{results} = {node.op.strip('_')}({', '.join(f'{k}={_spelt(arg, constants)}' for k, arg in shown.items())})"
    for region in node.regions:
        yield f"    region({', '.join(each.name for each in region.inputs)}):"
        yield from (f"        {line}" for line in graph_lines(region))


def _spelt(arg: Any, constants: Mapping[Value, Any]) -> str:
    if type(arg) is tuple:
        return f"[{', '.join(_spelt(each, constants) for each in arg)}]"
    if type(arg) is Value:
        return str(constants[arg].tolist()) if arg in constants and constants[arg].size <= 4 else arg.name
    return str(arg)
