"""A Python function as a graph that stays tied to the tensors which it found: parameters, buffers and the like."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax

from paddlejax.core.errors import Unreadable
from paddlejax.core.graph import Graph
from paddlejax.eager.graph_mode import building
from paddlejax.eager.recording import Cell
from paddlejax.eager.symbols import Symbol
from paddlejax.eager.tensor import Tensor
from paddlejax.eager.views import assign_in_place
from paddlejax.static._block import Block, needed
from paddlejax.static._replay import GraphFunction
from paddlejax.static._spec import InputSpec


class Trace:
    """`function(*tensors)`, traced once. A call reads and writes outer tensors, and draws random numbers, anew.

    The graph's inputs are `feeds`, then `outer`'s values, then the sources'. Its outputs are `count` results, and then
    the new values of what was written in place. With `exact`, a view that would have seen a write is an error.
    """

    def __init__(self, function: Callable[..., Any], specs: Sequence[InputSpec], exact: bool = False) -> None:
        block = _ExactBlock(is_tracing=True) if exact else Block(is_tracing=True)
        symbols = [block.symbol(spec.name or f"x{n}", spec._type()) for n, spec in enumerate(specs)]
        arguments = list(map(block.tensor, symbols))
        for argument, spec in zip(arguments, specs):
            argument.stop_gradient = spec.stop_gradient
            argument._origin = None if spec.stop_gradient else "the caller"
        with building(block):
            self._leaves, self._structure = jax.tree.flatten(function(*arguments))
            self._places = [n for n, each in enumerate(self._leaves) if isinstance(each, Tensor)]
            results = [block.operand(self._leaves[n]).value for n in self._places]
            self._changed = [n for n, each in enumerate(arguments) if each._cell is not symbols[n]]
            self._written = list(block.written.values())
            outputs = [
                *results,
                *[block.exported(each) for each in [arguments[n] for n in self._changed] + self._written],
            ]
        if isinstance(block, _ExactBlock):
            block.require_fresh([*arguments, *[tensor for tensor, _ in block.captures.values()]])
        nodes, read = needed(block.nodes, outputs)
        self.feeds, self.count = [each.value for each in symbols], len(results)
        self.outer = {value: tensor for tensor, value in block.captures.values() if value in read}
        self.sources = block.sources
        inputs = (*self.feeds, *self.outer, *[value for values in self.sources for value in values])
        constants = {value: array for value, array in block.constants.items() if value in read}
        self.graph = Graph(inputs, tuple(nodes), tuple(outputs), constants)
        self._function = GraphFunction(self.graph)

    def __call__(self, *tensors: Tensor) -> Any:
        drawn = [tensor for give in self.sources.values() for tensor in give()]
        outputs = self._function([*tensors, *self.outer.values(), *drawn])
        if len(outputs) > self.count:
            for target, result in zip([tensors[n] for n in self._changed] + self._written, outputs[self.count :]):
                if result._origin is None or target.persistable:
                    target._store(result._value())
                else:
                    assign_in_place(target, result)
        leaves = self._leaves.copy()
        for place, output in zip(self._places, outputs):
            leaves[place] = list(output) if type(output) is tuple else output
        return jax.tree.unflatten(self._structure, leaves)


class _ExactBlock(Block):
    """Refuses code whose result depends on tensors sharing their storage."""

    def __init__(self, is_tracing: bool) -> None:
        super().__init__(is_tracing=is_tracing)
        self._sharing: dict[int, list[Tensor]] = {}
        self._stale: set[int] = set()

    def alias(self, x: Tensor, views: Any) -> Any:
        group = self._sharing.setdefault(id(x), [x])
        for view in views if type(views) is list else [views]:
            group.append(view)
            self._sharing[id(view)] = group
        return views

    def write(self, tensor: Tensor, cell: Cell) -> None:
        self._stale.update(id(each) for each in self._sharing.get(id(tensor), ()) if each is not tensor)
        super().write(tensor, cell)

    def read(self, tensor: Tensor) -> Symbol:
        self.require_fresh([tensor])
        return super().read(tensor)

    def require_fresh(self, tensors: Sequence[Tensor]) -> None:
        if self._stale and not self._stale.isdisjoint(map(id, tensors)):
            raise Unreadable("a write in place would show through a view, and a graph has no views")
