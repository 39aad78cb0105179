"""Turns calls of ops into nodes. A Program, a `to_static` trace and each region of control flow has one Block."""

from __future__ import annotations

import copy
import itertools
from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from paddlejax._builder import arguments, folding
from paddlejax._builder.views import Copies, Views
from paddlejax._core.errors import InvalidArgument, InvalidType, Unreadable, user_line
from paddlejax._core.graph import Graph, Node, TensorType, Value
from paddlejax._eager.dispatch import _regrouped, call
from paddlejax._eager.graph_mode import building
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.modes import modes
from paddlejax._eager.protocols import Initialiser
from paddlejax._eager.random import next_key
from paddlejax._eager.symbols import ArraySymbol, Dim, StateSymbol, Symbol, is_open
from paddlejax._eager.tensor import Tensor, from_number, wrap
from paddlejax._engine.arrays import is_differentiable
from paddlejax._engine.shapes import result_types
from paddlejax.ops import OPS

_WORD = TensorType(np.dtype("uint32"), ())
BUILT = "a graph"  # The `_origin` of a result that needs a gradient. It only has to be something.
_serial = itertools.count()


class Block:
    """Tensors are mutable and a graph is not, so a block keeps the current value of each outer tensor that it meets.

    Those are known by identity, but for a Program's persistable variables, which are known by name.
    """

    is_for_a_file = False  # Which cannot call Python.

    def __init__(self, parent: Block | None = None, *, is_loop: bool = False, is_tracing: bool = False) -> None:
        self.parent, self.is_loop = parent, is_loop
        self.is_tracing: bool = parent.is_tracing if parent else is_tracing
        self.nodes: list[Node] = []
        self.constants: dict[Value, np.ndarray] = {}
        self.captures: dict[Hashable, tuple[Tensor, Value]] = {}  # Each outer tensor, and the input that it feeds.
        self.written: dict[Hashable, Tensor] = {}
        self.loosened: dict[Hashable, TensorType | None] = {}  # Outer tensors whose sizes a loop changes.
        self.sources: dict[tuple[Value, ...], Callable[[], Sequence[Tensor]]] = {}  # Inputs that Python gives each run.
        self.variables: list[Tensor] = []
        self._bound: dict[Hashable, Symbol] = {}
        self._borrowed: list[Tensor] = []  # Kept alive, since `_bound` knows them by identity.
        self._marks = [self]  # The owners of its symbols: a copy shares those of the original.
        self.arguments: list[Tensor] = []  # Of a traced function.
        self.views: Views | Copies = parent.views.inside(self) if parent else Views(self) if is_tracing else Copies()
        # By id, the tensors that have no value on some paths, and what checks that a run has not taken one.
        self.guards: ChainMap[int, Callable[[], None] | None] = parent.guards.new_child() if parent else ChainMap()
        self.truths: list[Tensor] = parent.truths.copy() if parent else []  # Conditions that hold wherever it runs.
        self._turns = wrap(self.constant(np.zeros((), _WORD.dtype)))

    @property
    def top(self) -> Block:
        return self.parent.top if self.parent else self

    line = staticmethod(user_line)

    def copy(self) -> Block:
        """A block that goes on from here. Nodes never change, so both hold the same ones."""
        twin = copy.copy(self)
        vars(twin).update({name: each.copy() for name, each in vars(self).items() if isinstance(each, (list, dict))})
        twin._marks.append(twin)
        return twin

    def graph(self, inputs: Sequence[Value], outputs: Sequence[Value | None]) -> Graph:
        return Graph(tuple(inputs), tuple(self.nodes), tuple(outputs), dict(self.constants))

    # Values

    def symbol(self, name: str, type: TensorType | None, kind: type[Symbol] = Symbol, data: Any = None) -> Symbol:
        return kind(Value(name, type), self._marks[-1], data)

    def fresh(self, prefix: str, type: TensorType | None, kind: type[Symbol] = Symbol, data: Any = None) -> Symbol:
        return self.symbol(f"{prefix.strip('_')}.tmp_{next(_serial)}", type, kind, data)

    def constant(self, array: Any) -> Symbol:
        return self.fresh("constant", TensorType(array.dtype, array.shape), data=np.asarray(array))

    def tensor(self, symbol: Symbol, needs_gradient: bool = False) -> Tensor:
        """A new variable. Only a result that can have a gradient is marked to."""
        result = wrap(symbol)
        if needs_gradient and modes.grad_enabled and is_differentiable(symbol.type[1]):
            result.stop_gradient, result._origin, symbol.carries_gradient = False, BUILT, True
        self.variables.append(result)
        return result

    def source(self, give: Callable[[], Sequence[Tensor]], *types: TensorType) -> list[Tensor]:
        """Tensors that `give` supplies anew for each run, such as a learning rate."""
        symbols = [self.top.fresh("source", each) for each in types]
        self.top.sources[tuple(each.value for each in symbols)] = give
        return list(map(wrap, symbols))

    def declare(self, tensor: Tensor, initialiser: Initialiser) -> None:
        """Make `tensor` a persistable variable, whose first value the startup program gets from `initialiser`."""
        raise Unreadable(f"{tensor.name} would be made anew by each call; make parameters outside the traced function")

    def draw(self) -> tuple[Tensor, Tensor]:
        """A random key, drawn at each run just as dynamic mode would."""
        high, low = self.source(next_key, _WORD, _WORD)
        block: Block | None = self
        while block and not block.is_loop:
            block = block.parent
        if block:  # Each turn of a loop needs other numbers.
            turns = self.top._turns
            turns._store(call("add", turns, from_number(0x9E3779B9, _WORD.dtype))._lazy)
            low = call("add", low, turns)
        return high, low

    # Reading and writing tensors

    @staticmethod
    def key(tensor: Tensor) -> Hashable:
        return tensor._lazy.name if type(tensor._lazy) is StateSymbol else id(tensor)

    def owns(self, tensor: Tensor) -> bool:
        return isinstance(tensor._lazy, Symbol) and tensor._lazy.owner in self._marks

    def is_argument(self, tensor: Tensor) -> bool:
        return any(each is tensor for each in self.arguments)

    def read(self, tensor: Tensor) -> Symbol:
        """The value for the user's code."""
        if self.is_tracing and (guard := self.guards.get(id(tensor))):
            self.guards[id(tensor)] = None
            with building(self):
                guard()
        return self.current(tensor)

    def current(self, tensor: Tensor) -> Symbol:
        """The value, once a view has been brought up to date."""
        self.views.before_read(tensor)
        return self.held(tensor)

    def held(self, tensor: Tensor) -> Symbol:
        symbol: Any = self._bound.get(self.key(tensor)) or (tensor._lazy if self.owns(tensor) else None)
        if symbol is None:
            symbol = self._capture(tensor)
        symbol.carries_gradient |= not tensor.stop_gradient
        return symbol

    def _capture(self, tensor: Tensor) -> Symbol:
        lazy, key = tensor._lazy, self.key(tensor)
        if self.parent:
            outer = self.parent.current(tensor)
            if outer.data is not None and not self.is_loop and not outer.carries_gradient:
                return self.constant(outer.data)
            symbol = self.symbol(outer.name, self.loosened.get(key, outer.value.type), type(outer))
            symbol.carries_gradient = outer.carries_gradient
        elif isinstance(lazy, Symbol) and lazy.data is None and (self.is_tracing or type(lazy) is not StateSymbol):
            raise InvalidArgument(f"{lazy.name} belongs to another program, or to a branch or loop that has ended")
        elif self.is_tracing or type(lazy) is StateSymbol:
            symbol = self.symbol(tensor.name, TensorType(tensor._dtype, tensor._shape))
        else:
            return self.constant((lazy if tensor._view is None else _eagerly(tensor._value)).numpy())
        self._bound[key], self.captures[key] = symbol, (tensor, symbol.value)
        return symbol

    def write(self, tensor: Tensor, lazy: LazyArray) -> None:
        self.views.write(tensor, lazy if isinstance(lazy, Symbol) else self.constant(lazy.numpy()), user_line())

    def bind(self, tensor: Tensor, symbol: Symbol, is_write: bool = True) -> None:
        """Give the tensor another value. Unless it `is_write`, that holds for an outer tensor only in this block."""
        is_foreign = not (self.parent or self.is_tracing or type(tensor._lazy) is StateSymbol)
        if is_foreign and not isinstance(tensor._lazy, Symbol):  # It has elements, which a Program must leave alone.
            if not tensor.persistable:
                self._bound[self.key(tensor)] = symbol
                self._borrowed.append(tensor)
            elif symbol.data is not None:  # As when weights are loaded.
                tensor._lazy = LazyArray.of(symbol.data).as_weight()
            else:
                raise InvalidType(f"{tensor.name} was made outside any Program, so it changes only in dynamic mode")
            return
        if self.owns(tensor) or is_foreign:
            tensor._lazy = symbol
            return
        if not self.parent and (symbol.type[1], len(symbol.type[0])) != (tensor._dtype, tensor.ndim):
            raise Unreadable(f"{tensor.name} outlives the graph, so it cannot become {symbol.value.type}")
        self._bound[self.key(tensor)] = symbol
        if is_write:
            self.written[self.key(tensor)] = tensor

    def value(self, symbol: Symbol) -> Value:
        if symbol.data is not None:
            self.constants[symbol.value] = symbol.data
        return symbol.value

    def operand(self, tensor: Tensor) -> Symbol:
        """What an op reads. Where gradients must stop, that is a `share_data` of the tensor's value."""
        symbol = self.read(tensor)
        if symbol.carries_gradient and (tensor.stop_gradient or not modes.grad_enabled) and type(symbol) is Symbol:
            source, symbol = self.value(symbol), self.fresh("share_data", symbol.value.type)
            self.append("share_data", {"x": source}, (symbol.value,))
        self.value(symbol)
        return symbol

    # Nodes

    def append(self, op: str, args: dict[str, Any], outputs: Sequence[Any], regions: Sequence[Graph] = ()) -> None:
        self.nodes.append(Node(op, args, tuple(outputs), tuple(regions), f"{op.strip('_')} at {user_line()}"))

    def call(self, name: str, operands: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
        """What `dispatch.call` does while this block is being built."""
        if name == "full" and is_open(attributes["shape"], attributes["value"]):
            return self._full(**attributes)
        op = OPS[name]
        args, hints = arguments.bind(op, operands, attributes, self.operand)
        symbols = [each for each in jax.tree.leaves(args) if isinstance(each, Symbol)]
        types = result_types(op, hints)
        needs_gradient = any(each.carries_gradient for each in symbols)
        known = [] if needs_gradient else folding.known_results(op, args, types)
        results = [
            self.fresh(name, each, data=array if array is not None and array.dtype != object else None)
            for each, array in itertools.zip_longest(jax.tree.leaves(types), known)
        ]
        for symbol, array in zip(results, known):
            symbol.partly = array if symbol.data is None else None
        if any(each.data is None for each in results):
            outputs = jax.tree.unflatten(jax.tree.structure(types), [each.value for each in results])
            values = {key: arguments.substituted(arg, lambda each: each.value) for key, arg in args.items()}
            self.append(name, values, [tuple(each) if type(each) is list else each for each in outputs])
        counts = [None if each is None else len(each) if type(each) is list else -1 for each in types]
        return _regrouped([self.tensor(each, needs_gradient) for each in results], counts)

    def _full(self, shape: Any, value: Any, dtype: Any = np.float32) -> Tensor:
        """PHI's `full` takes numbers only."""
        value = value.tensor() if type(value) is Dim else value
        value = value if isinstance(value, Tensor) else call("full", shape=[1], value=value, dtype=dtype)
        return call("full_with_tensor", value, shape=shape, dtype=dtype)

    def python(self, function: Any, inputs: Sequence[Tensor], types: Sequence[Any], has_effect: bool) -> list[Tensor]:
        """Results of `types` that `function` computes from real Tensors when the graph runs."""
        operands, results = list(map(self.operand, inputs)), [self.fresh("python", each) for each in types]
        args = {"inputs": tuple(each.value for each in operands), "function": function, "has_effect": has_effect}
        self.append("python", args, [each.value for each in results])
        return [self.tensor(each, any(operand.carries_gradient for operand in operands)) for each in results]

    def gradients(
        self,
        outputs: Sequence[Tensor],
        inputs: Sequence[Tensor],
        seeds: Sequence[Tensor | None],
        create: bool,
        blocked: Sequence[Tensor] = (),
    ) -> list[Tensor | None]:
        """What `tape.gradients` does while this block is being built."""
        if not all(isinstance(each, Tensor) for each in (*outputs, *inputs)):
            raise InvalidType("gradients are taken of Tensors, and for Tensors")
        ends, stops = (tuple(self.value(self.read(each)) for each in group) for group in (outputs, blocked))
        reached = {value for value, each in zip(ends, outputs) if not each.stop_gradient}
        for node in reversed(self.nodes):
            passing = [v for v in node.results if v in reached and v not in stops and _may_have_gradient(v)]
            reached.update(node.inputs if passing and node.op != "share_data" else ())
        starts = [None if x.stop_gradient else self.value(self.read(x)) for x in inputs]
        found = {
            start: self.symbol(f"{x.name}@GRAD", start.type)
            for x, start in zip(inputs, starts)
            if start and start in reached and start not in stops and _may_have_gradient(start)
        }
        given = tuple(None if each is None else self.operand(each).value for each in seeds)
        if found:
            args = {"outputs": ends, "inputs": tuple(found), "seeds": given, "blocked": stops}
            self.append("gradient", args, [each.value for each in found.values()])
        return [self.tensor(found[start], create) if start in found else None for start in starts]

    def exported(self, tensor: Tensor) -> Value:
        """The value that a region's written tensor ends with."""
        return self.value(self.current(tensor))


def active_block() -> Block:
    """The innermost block that is being built, for code that runs only while there is one."""
    assert isinstance(modes.builder, Block)
    return modes.builder


def is_array(x: object) -> bool:
    """Whether `x` is a tensor array of a graph. In dynamic mode one is a list."""
    return isinstance(x, Tensor) and type(x._lazy) is ArraySymbol


def _may_have_gradient(value: Value) -> bool:
    return value.type is None or is_differentiable(value.type.dtype)


def _eagerly(function: Callable[[], Any]) -> Any:
    with building(None):
        return function()
