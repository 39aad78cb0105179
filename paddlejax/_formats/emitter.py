"""Rebuilds a block from the ops that one format has, with plain attributes and a type on every value."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from paddlejax._core.errors import InvalidArgument, Unimplemented
from paddlejax._core.graph import Graph, Node, TensorType, Value, substitute, values_in
from paddlejax._formats.blocks import reads
from paddlejax._formats.result_types import alike, common_type, derived_types
from paddlejax.ops.registry import OPS

_LITERALS = ("full", "full_int_array")
_NEVER_WRITTEN = TensorType(np.dtype("float32"), (1,))


class Emitter:
    """Given to a decomposition: `op("add", x=a, y=b)` appends an op, decomposed if need be, and returns its outputs.

    Without `trust`, a declared type counts only where none can be derived. Old programs declare stale sizes, wrong
    dtypes, and no axes for a shape that was never inferred.
    """

    def __init__(self, decompositions: Mapping[str, Callable[..., Any]], trust: bool) -> None:
        self.decompositions, self.trust = decompositions, trust
        self.arrays: set[Value] = set()  # Those that are tensor arrays.
        self.nodes: list[Node] = []
        self.literals: dict[Value, Callable[[], Any]] = {}
        self.decomposing: dict[str, Node] = {}

    def __call__(self, name: str, /, count: int = 0, **args: Any) -> Any:
        """`count` is the length of an output that is a list. Within its own decomposition, an op stands for itself."""
        op = OPS[name]
        if "count" in op.parameters:  # An operand of binomial.
            args["count"] = count
        outputs = tuple(
            tuple(Value() for _ in range(count)) if kind == "Arrays" else None if kind in ("None", "Lod") else Value()
            for kind in op.outputs
        )
        complete = {key: args.get(key, each.default) for key, each in op.parameters.items()}
        complete |= {key: op.normalise(key, arg) for key, arg in args.items() if not values_in([arg])}
        results = self._table_op(
            Node(name, complete, self.decomposing[name].outputs if name in self.decomposing else outputs)
        )
        return results[0] if len(results) == 1 else results

    def constant(self, number: Any, dtype: Any, shape: Sequence[int] = ()) -> Any:
        """A tensor filled with `number`."""
        return self("full", shape=tuple(shape), value=number, dtype=np.dtype(dtype))

    def cast(self, x: Any, dtype: Any) -> Any:
        """`x` in that dtype; no op if it is already."""
        return x if x.type.dtype == dtype else self("cast", x=x, dtype=np.dtype(dtype))

    def choose(self, cond: Value, true: Value, false: Value) -> Value:
        """One of two tensors, which need not have one shape."""
        regions = (Graph((), (), (true,)), Graph((), (), (false,)))
        return self._if(Node("if", {"cond": cond}, (Value(),), regions), {})[0]

    def block(self, block: Graph, table: dict[Value, Any]) -> tuple[Any, ...]:
        """Append the block's nodes and return its outputs. `table` has what stands for each of its values."""
        for node in block.nodes:
            if node.op not in OPS and not node.regions:
                raise Unimplemented(f"op {node.op} cannot be saved: no file format has it")
            given = node.reading(table)
            outputs: tuple[Any, ...]
            if node.regions:
                outputs = (self._if if node.op == "if" else self._while)(given, table)
            else:
                outputs = self._table_op(given)
            for old, new in zip(node.outputs, outputs):
                if isinstance(old, tuple):
                    table.update(zip(old, cast(tuple[Value, ...], new)))
                elif old:
                    table[old] = new
        return tuple(substitute(block.outputs, table))

    def _table_op(self, node: Node) -> tuple[Any, ...]:
        op, args = OPS[node.op], dict(node.args)
        for name, _, _ in op.attributes:  # PIR spells a number by an op.
            if known := {value: self.literals[value]() for value in values_in([args[name]]) if value in self.literals}:
                plain = substitute(args[name], known)
                if values_in([plain]):
                    args[name] = tuple(each.item() if isinstance(each, np.ndarray) else each for each in plain)
                else:
                    args[name] = op.normalise(name, plain)
        if node.op in self.decompositions and node.op not in self.decomposing:
            return self._decompose(node, args)

        fresh = {value: Value(value.name) for value in node.results}
        new = Node(node.op, args, tuple(substitute(each, fresh) for each in node.outputs), origin=node.origin)
        declared = [value.type for value in node.results]
        derived = declared if self.trust and all(declared) else derived_types(new)
        for value, given, found in zip(new.results, declared, derived):
            value.type = self._settled(given, found)
        if op.outputs == ("TensorArray",) or (node.op == "assign" and args["x"] in self.arrays):
            self.arrays.update(new.results)
        if node.op == "array_pop":
            self.arrays.add(new.results[0])
        if node.op == "array_write":
            args["array"].type = args["array"].type or new.results[0].type
        if node.op in _LITERALS and not new.inputs:
            self.literals[new.results[0]] = functools.partial(op.function, **args, xp=np)
        self.nodes.append(new)
        return new.outputs

    def _settled(self, declared: TensorType | None, derived: TensorType | None) -> TensorType | None:
        return (declared or derived) if self.trust else (derived or declared)

    def _decompose(self, node: Node, args: dict[str, Any]) -> tuple[Any, ...]:
        if any(value.type is None and value not in self.arrays for value in values_in(args.values())):
            raise Unimplemented(f"op {node.op} cannot be saved: an input has no declared type, and none can be derived")
        self.decomposing[node.op] = node
        try:
            results = self.decompositions[node.op](self, **args)
        except NotImplementedError as error:
            raise Unimplemented(f"op {node.op} cannot be saved: {error}") from None
        finally:
            del self.decomposing[node.op]
        results = (results,) if len(node.outputs) == 1 else tuple(results)
        for old, new in zip(node.outputs, results):
            for declared, value in zip(values_in([old]), values_in([new])):
                if value not in values_in(args.values()):
                    value.type = self._settled(declared.type, value.type)
        return results

    @contextlib.contextmanager
    def _into(self, nodes: list[Node]) -> Iterator[None]:
        outer, self.nodes = self.nodes, nodes
        try:
            yield
        finally:
            self.nodes = outer

    def _like(self, models: Sequence[Value | None], declared: TensorType | None = None) -> Value:
        """A value that may hold any of `models`."""
        types = [each.type for each in models if each and each.type]
        if declared and any(not alike(each, types[0]) for each in types):  # One is a placeholder for "unbound".
            types.sort(key=lambda each: not alike(each, declared))
        value = Value(type=self._settled(declared, functools.reduce(common_type, types, None)))
        if self.arrays.intersection(models):
            self.arrays.add(value)
            for each in filter(None, models):  # An empty array has the type of what it will hold.
                each.type = each.type or value.type
        elif value.type is None:
            value.type = _NEVER_WRITTEN
        return value

    def _placeholder(self, model: Any) -> Any:
        """A file must give a value even on a path that never writes it."""
        if model in self.arrays:
            return self("create_array")
        return self.constant(0, model.type.dtype, [abs(size) for size in model.type.shape])

    def _if(self, node: Node, table: dict[Value, Any]) -> tuple[Value, ...]:
        bodies: tuple[list[Node], ...] = ([], [])
        yields = []
        for region, body in zip(node.regions, bodies):
            with self._into(body):
                yields.append(self.block(region, table))
        results = tuple(self._like(pair, old.type) for old, pair in zip(node.outputs, zip(*yields)))
        regions = []
        for body, yielded in zip(bodies, yields):
            with self._into(body):
                outputs = tuple(value or self._placeholder(result) for value, result in zip(yielded, results))
            regions.append(Graph((), tuple(body), outputs))
        self.nodes.append(Node("if", node.args, results, tuple(regions), node.origin))
        return results

    def _while(self, node: Node, table: dict[Value, Any]) -> tuple[Value, ...]:
        (region,), initial = node.regions, list(node.args["carried"])
        own = [
            self._like([start], old.type if self.trust or not start else None)
            for start, old in zip(initial, region.inputs)
        ]
        read = reads(region)
        for _ in range(len(own) + 2):  # Until the types of the loop variables cover what the body makes of them.
            body: list[Node] = []
            settled = [(value.type, value in self.arrays) for value in own]
            with self._into(body):
                cond, *yielded = self.block(region, table | dict(zip(region.inputs, own)))
            for number, (value, end) in enumerate(zip(own, yielded)):
                if end and (not initial[number] or region.inputs[number] not in read):
                    if end in self.arrays:
                        self.arrays.add(value)
                    if not (value.type and end.type and alike(value.type, end.type)):
                        value.type = end.type
                value.type = common_type(value.type, end and end.type)
            if settled == [(value.type, value in self.arrays) for value in own]:
                break
        else:
            raise InvalidArgument(f"{node.origin or 'op while'}: the types of its variables never settle")
        carried = tuple(
            start if start and self._suits(start, value) else self._placeholder(value)
            for start, value in zip(initial, own)
        )
        outputs = (cond, *(end or value for end, value in zip(yielded, own)))
        results = tuple(map(self._like, zip(own, carried)))
        args = {"cond": node.args["cond"], "carried": carried}
        self.nodes.append(Node("while", args, results, (Graph(tuple(own), tuple(body), outputs),), node.origin))
        return results

    def _suits(self, start: Any, variable: Any) -> bool:
        return start in self.arrays if variable in self.arrays else alike(start.type, variable.type)
