"""A Program as Paddle 2 shows it, with legacy op types, slots and attributes. paddleslim's pruners walk that."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace

from paddlejax._core.errors import Unimplemented
from paddlejax._core.graph import Node, Value, values_in
from paddlejax._formats.legacy_forms import legacy_form
from paddlejax.static._program import Program, ProgramBlock, default_main_program


def _names(slots: Mapping[str, Sequence[Value]]) -> dict[str, list[str]]:
    return {slot: [value.name for value in values] for slot, values in slots.items()}


class _Operator:
    def __init__(self, node: Node, idx: int) -> None:
        try:
            kind, row, inputs, attributes = legacy_form(node)
            outputs = {slot: values_in([result]) for slot, result in zip(row.outputs, node.outputs)}
        except Unimplemented:  # It keeps its own name, and a pruner takes it for an op that it does not know.
            kind, inputs, outputs, attributes = node.op.strip("_"), {"X": node.inputs}, {"Out": node.results}, []
        self.type, self.idx, self._inputs, self._outputs = kind, idx, _names(inputs), _names(outputs)
        self._attributes = {name: list(value) if isinstance(value, tuple) else value for name, _, value in attributes}
        self.input_names, self.output_names = list(inputs), list(outputs)
        self.input_arg_names = [name for names in self._inputs.values() for name in names]
        self.output_arg_names = [name for names in self._outputs.values() for name in names]
        self.input, self.output = self._inputs.__getitem__, self._outputs.__getitem__
        self.attr, self.has_attr = self._attributes.__getitem__, self._attributes.__contains__


def _as_in_paddle_2(node: Node) -> list[Node]:
    """A linear layer was a product and a sum."""
    if node.op != "linear_v2":
        return [node]
    args, out = node.args, node.outputs[0]
    product = Value(f"{out.name}.product", out.type) if args["bias"] else out
    factors = {"x": args["input"], "y": args["weight"], "transpose_x": False, "transpose_y": args["transpose_weight"]}
    added = [Node("add", {"x": product, "y": args["bias"]}, (out,))] if args["bias"] else []
    return [Node("matmul", factors, (product,)), *added]


class _Block:
    def __init__(self, block: ProgramBlock) -> None:
        nodes = [each for node in block.nodes for each in _as_in_paddle_2(node)]
        self.ops = [_Operator(node, idx) for idx, node in enumerate(nodes)]
        self.vars = {
            x.name: SimpleNamespace(name=x.name, shape=x.type.shape if x.type else (), persistable=False)
            for node in nodes
            for x in node.inputs + node.results
        } | block.persistables()
        self.var, self.has_var, self.all_parameters = self.vars.__getitem__, self.vars.__contains__, block.all_parameters


@contextlib.contextmanager
def _to_static_mode_guard_(is_to_static: bool = True) -> Iterator[None]:
    """Only Paddle 2 has this name, so the Program that is built within shows its `blocks` as Paddle 2 would."""
    program: Program = default_main_program()
    yield
    block = _Block(program._block)
    view = {"blocks": [block], "list_vars": lambda _: list(block.vars.values())}
    program.__class__ = type("Program", (Program,), view)
