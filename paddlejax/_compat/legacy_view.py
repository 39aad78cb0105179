"""A Program as Paddle 2 shows it, with legacy op types, slots and attributes. paddleslim's pruners walk that."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from paddlejax._core.errors import Unimplemented
from paddlejax._core.graph import Node, TensorType, Value, values_in
from paddlejax._eager.graph_mode import in_static_mode
from paddlejax._formats.legacy_forms import legacy_form
from paddlejax.static._program import Program, ProgramBlock, default_main_program


def _names(slots: Mapping[str, Sequence[Value]]) -> dict[str, list[str]]:
    return {slot: [value.name for value in values] for slot, values in slots.items()}


def _shape(value: Value) -> tuple[int, ...]:
    return value.type.shape if value.type else ()


class _Operator:
    def __init__(self, node: Node, idx: int) -> None:
        mode = {name: node.args[name] for name in node.args.keys() & {"is_test"}}
        try:  # The rows describe ops as they are in inference.
            kind, row, inputs, attributes = legacy_form(replace(node, args=node.args | dict.fromkeys(mode, True)))
            outputs = {slot: values_in([result]) for slot, result in zip(row.outputs, node.outputs)}
        except Unimplemented:  # It keeps its own name, and a pruner takes it for an op that it does not know.
            kind, inputs, outputs, attributes = node.op.strip("_"), {"X": node.inputs}, {"Out": node.results}, []
        if kind == "conv2d" and node.args["groups"] > 1 and _shape(node.args["filter"])[1] == 1:
            kind = "depthwise_conv2d"
        if kind == "reshape2":  # An empty output carried the input's shape.
            shape = TensorType(np.dtype("float32"), (0, *_shape(node.args["x"])))
            outputs["XShape"] = (Value(f"{node.results[0].name}.xshape", shape),)
        self._values = values_in([*inputs.values(), *outputs.values()])
        self.type, self.idx, self._inputs, self._outputs = kind, idx, _names(inputs), _names(outputs)
        self._attributes = {name: list(value) if isinstance(value, tuple) else value for name, _, value in attributes}
        self._attributes |= mode
        self.input_names, self.output_names = list(inputs), list(outputs)
        self.input_arg_names = [name for names in self._inputs.values() for name in names]
        self.output_arg_names = [name for names in self._outputs.values() for name in names]
        self.input, self.output = self._inputs.__getitem__, self._outputs.__getitem__
        self.attr, self.has_attr = self._attributes.__getitem__, self._attributes.__contains__


def _as_in_paddle_2(node: Node) -> list[Node]:
    """There, `flatten` counts axes from the front, a filter's bias has a batch axis, and a linear layer is two ops."""
    args, out = node.args, node.outputs[0] if node.outputs else Value()
    if node.op == "flatten" and (rank := len(_shape(args["x"]))):
        return [replace(node, args=args | {name: args[name] % rank for name in ("start_axis", "stop_axis")})]
    if node.op == "reshape" and len(_shape(args["x"])) == 1 and args["shape"] in ((-1, 1, 1), (-1, 1, 1, 1)):
        shape = (1, *_shape(out))
        return [
            Node("reshape", args | {"shape": shape}, (Value(out.name, out.type and replace(out.type, shape=shape)),))
        ]
    if node.op != "linear_v2":
        return [node]
    product = Value(f"{out.name}.product", out.type) if args["bias"] else out
    factors = {"x": args["input"], "y": args["weight"], "transpose_x": False, "transpose_y": args["transpose_weight"]}
    added = [Node("add", {"x": product, "y": args["bias"]}, (out,))] if args["bias"] else []
    return [Node("matmul", factors, (product,)), *added]


class _Block:
    def __init__(self, block: ProgramBlock) -> None:
        nodes = [each for node in block.nodes for each in _as_in_paddle_2(node)]
        self.ops = [_Operator(node, idx) for idx, node in enumerate(nodes)]
        self.vars = {
            x.name: SimpleNamespace(name=x.name, shape=_shape(x), persistable=False)
            for op in reversed(self.ops)  # The op that makes a variable has the last word on its shape.
            for x in op._values
        } | block.persistables()
        self.var, self.has_var, self.all_parameters = (
            self.vars.__getitem__,
            self.vars.__contains__,
            block.all_parameters,
        )


@contextlib.contextmanager
def _to_static_mode_guard_(is_to_static: bool = True) -> Iterator[None]:
    """Lets a Program use a dygraph layer's parameters, by name and without changing them, as `to_static` does.

    Only Paddle 2 has this name, so the Program then shows its `blocks` as Paddle 2 would.
    """
    if not (is_to_static and in_static_mode()):
        yield
        return
    program = default_main_program()
    before, program._block.is_tracing = program._block.is_tracing, True
    try:
        yield
    finally:
        program._block.is_tracing = before
    block = _Block(program._block)
    view = {"blocks": [block], "list_vars": lambda _: list(block.vars.values())}
    program.__class__ = type("Program", (Program,), view)
