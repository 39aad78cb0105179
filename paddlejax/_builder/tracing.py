"""A Python function as a graph that stays tied to the tensors which it found: parameters, buffers and the like."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax

from paddlejax._builder.block import BUILT, Block
from paddlejax._builder.replay import GraphFunction
from paddlejax._builder.spec import InputSpec
from paddlejax._builder.views import Views
from paddlejax._core.errors import InvalidArgument, Unreadable
from paddlejax._eager.graph_mode import building
from paddlejax._eager.tensor import Tensor
from paddlejax._eager.views import assign_in_place
from paddlejax._engine.passes.simplify import free_values, prune

_CALLER = "the caller"  # The `_origin` of an argument that needs a gradient.


class Trace:
    """`function(*tensors)`, traced once. A call reads and writes outer tensors, and draws random numbers, anew.

    The graph's inputs are `feeds`, then `outer`'s values, then the sources'. Its outputs are `count` results, and then
    the new values of what was written in place. With `exact`, sharing that a call cannot repeat is an error.
    """

    def __init__(self, function: Callable[..., Any], specs: Sequence[InputSpec], exact: bool = False) -> None:
        block = Block(is_tracing=True)
        symbols = [block.symbol(spec.name or f"x{n}", spec._type()) for n, spec in enumerate(specs)]
        arguments = block.arguments = list(map(block.tensor, symbols))
        for argument, spec in zip(arguments, specs):
            argument.stop_gradient = spec.stop_gradient
            argument._origin = None if spec.stop_gradient else _CALLER
        with building(block):
            self._leaves, self._structure = jax.tree.flatten(function(*arguments))
            self._places = [n for n, each in enumerate(self._leaves) if isinstance(each, Tensor)]
            results = [block.operand(self._leaves[n]).value for n in self._places]
            self._changed = [n for n, each in enumerate(arguments) if each._lazy is not symbols[n]]
            self._written = list(block.written.values())
            targets = [arguments[n] for n in self._changed] + self._written
            outputs = [*results, *map(block.exported, targets)]
            self._taped = [each._origin is BUILT and not each.persistable for each in targets]
            outer = [tensor for tensor, _ in block.captures.values()]
            for tensor in outer:
                block.current(tensor)  # It raises if a write may have missed the tensor.
        returned = [self._leaves[n] for n in self._places]
        if exact:
            _require_repeatable(block, returned, [*arguments, *outer, *self._written])
        graph = prune(block.graph((), outputs), keeps_effects=True)
        read = free_values(graph)
        self.feeds, self.count = [each.value for each in symbols], len(results)
        self.outer = {value: tensor for tensor, value in block.captures.values() if value in read}
        # A result that is an argument, an outer tensor or an earlier result is that very tensor in a call too.
        as_given = [x if x.stop_gradient == spec.stop_gradient else None for x, spec in zip(arguments, specs)]
        known = [id(each) for each in (*as_given, *self.outer.values(), *self._written, *returned)]
        self._identities = [known.index(id(each)) for each in returned]
        self.sources = block.sources
        inputs = (*self.feeds, *self.outer, *[value for values in self.sources for value in values])
        self.graph = replace(graph, inputs=inputs)
        self._function, self._exact = GraphFunction(self.graph), exact
        if self._written:
            self._require_apart([])

    def __call__(self, *tensors: Tensor) -> Any:
        targets = [tensors[n] for n in self._changed] + self._written
        if targets:
            self._require_apart(tensors)
        drawn = [tensor for give in self.sources.values() for tensor in give()]
        outputs = self._function([*tensors, *self.outer.values(), *drawn])
        for target, result, is_taped in zip(targets, outputs[self.count :], self._taped):
            if is_taped and result._origin is not None:
                assign_in_place(target, result)
            else:
                target._store(result._value())
        leaves, known = self._leaves.copy(), [*tensors, *self.outer.values(), *self._written, *outputs]
        for place, identity in zip(self._places, self._identities):
            leaves[place] = list(output) if type(output := known[identity]) is tuple else output
        return jax.tree.unflatten(self._structure, leaves)

    def _require_apart(self, tensors: Sequence[Tensor]) -> None:
        """The trace took each input to have a storage of its own, in which its elements lie in order."""
        changed = [tensors[n] for n in self._changed] if tensors else []
        given = set(map(id, tensors))
        if not changed and all(each._view is None and id(each) not in given for each in self._written):
            return
        inputs = [*tensors, *{id(each): each for each in [*self.outer.values(), *self._written]}.values()]
        counts = Counter(map(_storage, inputs))
        if any(counts[_storage(each)] > 1 for each in changed + self._written):
            raise Overlap("the function writes to a tensor that shares storage with another that it uses; clone one")
        if self._exact and not all(each.is_contiguous() for each in changed + self._written):
            raise Overlap("it writes to a tensor that is not contiguous")


class Overlap(InvalidArgument):
    """A graph cannot take these tensors, because of the storage that they share."""


def _storage(x: Tensor) -> int:
    return id(x._view.storage if x._view else x)


def _require_repeatable(block: Block, returned: Sequence[Tensor], reachable: Sequence[Tensor]) -> None:
    assert isinstance(block.views, Views)
    if block.views.has_rebound or any(node.op == "as_strided" for node in block.nodes):
        raise Unreadable("it changes or reads how a tensor lies in its storage")
    sharers = Counter(id(block.views.root(each)) for each in {id(x): x for x in [*returned, *reachable]}.values())
    if any(sharers[id(block.views.root(each))] > 1 for each in returned):
        raise Unreadable("it returns a view of a tensor that the caller can reach")
