"""Builds SSA graphs from code that rewrites variables, and whose sub-blocks reach outer ones by name."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax._core.graph import Graph, Node, Value, values_in
from paddlejax._formats.limits import MAX_DEPTH, check_shape
from paddlejax.ops.registry import OPS, REQUIRED, Op

# What a plain attribute, or each element of a list, must be once it is normalised.
_PYTHON_TYPES: dict[str, Any] = {
    **dict.fromkeys(["int", "Long", "IntScalar", "Ints", "Longs", "Shape", "IntArray"], int),
    **dict.fromkeys(["Scalar", "Scalars", "Double"], (int, float, complex)),
    "float": float,
    "Floats": float,
    "bool": bool,
}


class Scope:
    """One block being translated. A key is whatever identifies a variable in the format."""

    def __init__(self, parent: Scope | None = None) -> None:
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        if self.depth > MAX_DEPTH:
            raise InvalidArgument(f"control flow is nested more than {MAX_DEPTH} deep")
        self.nodes: list[Node] = []
        self.bound: dict[Hashable, Value | None] = {}
        self.captures: dict[Hashable, Value] = {}  # The region's own stand-in for each outer variable that it reads.
        self.written: dict[Hashable, None] = {}

    def read(self, key: Hashable) -> Value | None:
        """The variable's current value, or None if nothing has written it."""
        if key not in self.bound and self.parent and (outer := self.parent.read(key)):
            self.bound[key] = self.captures[key] = Value(outer.name, outer.type)
        return self.bound.get(key)

    def write(self, key: Hashable, value: Value | None) -> None:
        self.bound[key], self.written[key] = value, None

    def emit(self, name: str, args: Mapping[str, Any], origin: str, count: int = 0) -> tuple[Any, ...]:
        """Append an op of the table and return its outputs; `count` is the length of one that is a list."""
        op, complete = OPS[name], {}
        for parameter in op.parameters.values():
            value = args.get(parameter.name, parameter.default)
            if value is REQUIRED or (value is None and parameter.default is REQUIRED and parameter.kind != "DType"):
                raise InvalidArgument(f"{parameter.name} is missing")
            complete[parameter.name] = value if values_in([value]) else _checked(op, parameter.name, value)
        outputs = tuple(
            tuple(Value() for _ in range(count)) if kind == "Arrays" else None if kind == "None" else Value()
            for kind in op.outputs
        )
        self.nodes.append(Node(name, complete, outputs, origin=origin))
        return outputs

    def emit_if(
        self,
        cond: Value,
        branches: Sequence[tuple[Scope, Sequence[Value | None]]],
        is_outer: Callable[[Hashable], bool],
        origin: str,
    ) -> tuple[Value, ...]:
        """Append an `if` of two finished scopes and what they yield. Their writes to outer variables become results."""
        _require_values([cond, *(value for _, yielded in branches for value in yielded if value)])
        exported = list({key: None for scope, _ in branches for key in scope.written if is_outer(key)})
        args: dict[str, Any] = {"cond": cond}
        regions = []
        for side, (scope, yielded) in zip(("true", "false"), branches):
            outputs = (*yielded, *map(scope.read, exported))
            args[side] = tuple(map(self.read, scope.captures))
            regions.append(Graph(tuple(scope.captures.values()), tuple(scope.nodes), outputs))
        if len(regions[0].outputs) != len(regions[1].outputs):
            raise InvalidArgument("its two branches yield different numbers of values")
        return self._append(Node("if", args, _fresh(regions[0].outputs), tuple(regions), origin), exported)

    def emit_while(
        self,
        cond: Value,
        initial: Sequence[Value | None],
        body: Scope,
        arguments: Sequence[Value],
        yielded: Sequence[Value | None],
        is_outer: Callable[[Hashable], bool],
        origin: str,
    ) -> tuple[Value, ...]:
        """Append a `while` whose body yields the next condition and arguments. It carries outer variables it writes."""
        if not len(initial) == len(arguments) == len(yielded) - 1:
            raise InvalidArgument("its operands, arguments and yielded values differ in number")
        _require_values([cond, yielded[0], *filter(None, [*initial, *yielded])])
        exported = [key for key in body.written if is_outer(key)]
        stand_ins = [body.captures.pop(key, Value()) for key in exported]
        region = Graph(
            (*arguments, *stand_ins, *body.captures.values()), tuple(body.nodes), (*yielded, *map(body.read, exported))
        )
        carried = (*initial, *map(self.read, exported))
        args = {"cond": cond, "carried": carried, "captured": tuple(map(self.read, body.captures))}
        return self._append(Node("while", args, _fresh(region.outputs[1:]), (region,), origin), exported)

    def _append(self, node: Node, exported: Sequence[Hashable]) -> tuple[Value, ...]:
        self.nodes.append(node)
        split = len(node.outputs) - len(exported)
        for key, value in zip(exported, node.outputs[split:]):
            self.write(key, value)
        return node.outputs[:split]


def _require_values(items: Sequence[Any]) -> None:
    if not all(isinstance(each, Value) for each in items):
        raise InvalidArgument("its condition, and each value that it passes on, must be one tensor")


def _checked(op: Op, name: str, given: Any) -> Any:
    """A plain argument in the kernel's form. Passes read these before any kernel could refuse them."""
    parameter = op.parameters[name]
    if given is None or given is parameter.default or parameter.kind == "Plain":
        return given
    value, kind = op.normalise(name, given), parameter.kind
    if kind in _PYTHON_TYPES:
        fits = all(isinstance(each, _PYTHON_TYPES[kind]) for each in (value if type(value) is tuple else [value]))
    else:
        fits = isinstance(value, (np.dtype, type) if kind == "DType" else str)
    if not fits:
        raise InvalidArgument(f"{name} cannot be {given!r:.80}")
    if name == "shape":
        check_shape(value, "its shape")
    return value


def _fresh(models: Sequence[Value | None]) -> tuple[Value, ...]:
    return tuple(Value(each.name, each.type) if each else Value() for each in models)
