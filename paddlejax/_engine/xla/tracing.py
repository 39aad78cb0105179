"""Turns a Graph into JAX operations. Shape arithmetic is done on the host as it is needed."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.dtypes import canonicalize_dtype
from jax.errors import InconclusiveDimensionOperation
from jax.extend import core

from paddlejax._core.errors import KERNEL_ERRORS, PaddleError
from paddlejax._core.graph import Graph, Node, Value, substitute
from paddlejax._engine import devices
from paddlejax._engine.analysis import SHAPE_OPS, gives_known, must_be_known
from paddlejax._engine.arrays import Array, Nest, Size
from paddlejax._engine.bound import BoundOp, Linearised, Outputs, TableOp, Vjp, to_numpy
from paddlejax._engine.host import interpreter as host
from paddlejax._engine.interpreter import Env, Interpreter, arguments, bind, explain, pair_results
from paddlejax._engine.jax_compat import unseen
from paddlejax._engine.xla import exactness
from paddlejax.ops import OPS

NestType: TypeAlias = "jax.ShapeDtypeStruct | tuple[NestType, ...] | None"
Body = Callable[[Sequence[Nest]], list[Any]]  # From a region's inputs to its outputs and its index flag.

# The ops that give the right answer on arrays of symbolic sizes. `equal` would not: it takes `w == 1` to be false.
_SIZE_ARITHMETIC = frozenset(
    {"add", "subtract", "multiply", "divide", "floor_divide", "remainder", "scale", "prod", "cast", "assign"}
    | {"concat", "stack", "split", "split_with_num", "slice", "gather", "reshape", "squeeze", "unsqueeze", "flatten"}
    | {"unstack", "unbind", "strided_slice", "index_select", "flip", "roll", "transpose", "tile", "expand", "sum"}
    | {"full_with_tensor", "less_than", "less_equal", "greater_than", "greater_equal"}
)


class Untraceable(Exception):
    """A node that only the host can run."""

    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(f"{node.origin}: {reason}")
        self.node = node


def trace(
    graph: Graph, inputs: Sequence[Nest], device: jax.Device | None, met: list[Size] | None = None
) -> tuple[list[Nest], jax.Array | None]:
    """The graph's outputs, and a flag that is false for an index out of range or an unmet requirement, or None.

    `met` gets the sizes of the results as they come, so it has some even after a failure.
    """
    tracer = Tracer(device)
    tracer.met = met
    return tracer.run(graph, inputs), tracer.in_range


class Tracer(Interpreter):
    """Follows the JAX settings in force, so that it also serves under the user's own transforms."""

    def __init__(self, device: jax.Device | None = None) -> None:
        self.known: dict[Value, Callable[[], Nest]] = {}  # Lazy, since few of the values that could be folded must be.
        self.in_range: jax.Array | None = None
        self.met: list[Size] | None = None
        self._device = device
        # A node and its gradient share one `jax.vjp`. XLA merges plain ops that repeat, but would run a scan twice.
        self._wanted: dict[tuple[Value, ...], dict[str, set[int]]] = {}  # By the node's inputs, and then its op.
        self._linearised: dict[tuple[tuple[Value, ...], str], Linearised] = {}

    def run(self, graph: Graph, inputs: Sequence[Nest]) -> list[Nest]:
        self.known.update({value: functools.partial(np.asarray, array) for value, array in graph.constants.items()})
        for node in graph.nodes:
            if isinstance(vjp := node.bound, Vjp):
                by_op = self._wanted.setdefault(node.inputs[: vjp.count], {})
                by_op.setdefault(vjp.forward.cache_key, set()).update(vjp.wanted)
        fresh = {value: unseen(array) for value, array in graph.constants.items()}
        return super().run(replace(graph, constants=fresh), inputs)

    def step(self, node: Node, env: Env) -> Outputs:
        if node.regions:
            args = {name: substitute(arg, env) for name, arg in node.args.items()}
            return self._if(node, **args) if node.op == "if" else self.loop(node, **args)
        needed = () if node.bound else must_be_known(node)
        if OPS[node.op].host or any(value not in self.known for value in needed):
            raise Untraceable(node, "the shape of its result depends on the data")
        try:
            op, given = bind(node, ChainMap({value: self.known[value]() for value in needed}, env))
            arrays = [jnp.asarray(unseen(each)) if isinstance(each, np.ndarray) else each for each in given]
            if not node.is_checked and isinstance(op, TableOp):
                op.validate(arrays)
                if allowed := op.index_range(arrays):
                    self._require(jnp.all((allowed.values >= allowed.low) & (allowed.values < allowed.high)))
            outputs = self.compute(node, op, arrays)
            if not node.is_checked and isinstance(op, TableOp) and op.op.requires:
                is_met = op.meets_requirement(given, outputs[0])
                self._require(None if is_met is np.True_ else is_met)  # As for a constant divisor.
        except KERNEL_ERRORS as error:
            raise explain(error, node, env) from None
        if self.met is not None:
            self.met += [size for each in jax.tree.leaves(outputs) for size in np.shape(each)]
        if gives_known(node, self.known):
            self._remember(node, env, outputs)
        return outputs

    def compute(self, node: Node, op: BoundOp, arrays: Sequence[Array]) -> Outputs:
        if isinstance(op, Vjp) and (forward := self._linearised.get((node.inputs[: op.count], op.forward.cache_key))):
            outputs = op.pull(forward, arrays)
        else:
            # A saved program's convolutions have been laid out by the passes.
            device = self._device if node.is_checked or not devices.is_cpu(self._device) else None
            if node.inputs in self._wanted and (wanted := self._wanted[node.inputs].get(op.cache_key)):
                self._linearised[node.inputs, op.cache_key] = linearised = Linearised.of(
                    op, arrays, sorted(wanted), device
                )
                outputs = linearised.outputs
            else:
                outputs = op.trace(arrays, device)
        return exactness.rounded(op.name, outputs)

    def _require(self, flag: Array | None) -> None:
        if flag is not None:
            self.in_range = jnp.asarray(flag) if self.in_range is None else self.in_range & flag

    def _remember(self, node: Node, env: Env, outputs: Outputs) -> None:
        traced = dict(pair_results(node, outputs))
        shaped = {value: env[value] for value in node.inputs if node.op in SHAPE_OPS}
        sources = {value: self.known[value] for value in node.inputs if node.op not in SHAPE_OPS}

        @functools.cache
        def fold() -> dict[Value, Nest]:
            if node.op in SHAPE_OPS:
                return {node.results[0]: np.asarray(OPS[node.op].function(**arguments(node, shaped), xp=np))}
            inputs = {value: to_numpy(source()) for value, source in sources.items()}
            if node.op not in _SIZE_ARITHMETIC and any(map(_is_symbolic, inputs.values())):
                raise InconclusiveDimensionOperation(f"{node.origin} computes with a symbolic size")
            # `step` has validated it. Here dtypes may differ: a size may be symbolic, or narrowed beside an int64.
            try:
                op, arrays = bind(node, inputs)
                run = op.checked_on_host if isinstance(op, TableOp) and not node.is_checked else op.on_host
                return dict(pair_results(node, run(arrays)))  # type: ignore[arg-type]
            except KERNEL_ERRORS as error:
                raise explain(error, node, inputs) from None

        for value in node.results:
            self.known[value] = lambda value=value: _settle(fold()[value], traced[value])  # type: ignore[misc]

    def _inherit(self, inner: Sequence[Value | None], outer: Sequence[Value | None]) -> None:
        self.known.update({own: self.known[value] for own, value in zip(inner, outer) if own and value in self.known})

    def _closed(self, node: Node, region: Graph, varying: Outputs, fixed: Outputs) -> tuple[Body, list[NestType]]:
        """A region traced once: a function from `varying` to its outputs and index flag, and the types of those."""

        def function(varying: Outputs) -> list[Nest]:
            inner = type(self)(self._device)  # No tracer may outlive its region.
            inner.known = self.known.copy()
            return [*inner.run(region, [*varying, *fixed]), inner.in_range]

        try:
            jaxpr, types = jax.make_jaxpr(function, return_shape=True)(varying)
        except PaddleError as error:  # It may never be reached with these shapes.
            raise Untraceable(node, f"a region of it fails to trace: {error.cause}") from None
        structure = jax.tree.structure(types)
        return lambda given: jax.tree.unflatten(structure, core.jaxpr_as_fun(jaxpr)(*jax.tree.leaves(given))), types

    def _if(self, node: Node, cond: Array, true: Sequence[Nest], false: Sequence[Nest]) -> Outputs:
        for region, outer in zip(node.regions, node.region_arguments()):
            self._inherit(region.inputs, outer)
        if node.args["cond"] in self.known:
            side = 0 if host.truth(self.known[node.args["cond"]](), node) else 1
            outputs = self.run(node.regions[side], (true, false)[side])
            self._inherit(node.outputs, node.regions[side].outputs)
            return outputs
        closed = [self._closed(node, region, (), fixed) for region, fixed in zip(node.regions, (true, false))]
        branches, types = zip(*closed)
        merged = [_common_type(node, *pair) for pair in zip(*types)]
        *outputs, flag = lax.cond(_flag(cond), *[lambda run=run: _filled(run(()), merged) for run in branches])
        self._require(flag)
        return outputs

    def loop(self, node: Node, cond: Array, carried: Sequence[Nest], captured: Sequence[Nest]) -> Outputs:
        self._inherit(node.regions[0].inputs[len(carried) :], node.args["captured"])
        body, (_, *types) = self._closed(node, node.regions[0], carried, captured)
        merged = [_common_type(node, *pair) for pair in zip([*carried, None], types)]

        def iterate(state: list[Any]) -> list[Nest]:
            _, *values, flag = state
            cond, *values, fresh = body([None if first is None else each for each, first in zip(values, carried)])
            goes_on = _flag(cond) if fresh is None else _flag(cond) & fresh  # After a failure it might never end.
            return [goes_on, *_filled([*values, None if flag is None else flag & fresh], merged)]

        start: list[Any] = [_flag(cond), *_filled([*carried, None], merged)]
        _, *outputs, flag = lax.while_loop(lambda state: state[0], iterate, start)
        self._require(flag)
        return outputs


def _flag(cond: Array) -> jax.Array:
    return jnp.reshape(cond, ()).astype(bool)


def _is_symbolic(array: Nest) -> TypeGuard[np.ndarray]:
    return isinstance(array, np.ndarray) and array.dtype.kind == "O"


def _settle(array: Nest, traced: Nest) -> Nest:
    """An array that could have held symbolic sizes gets its real dtype back if it holds none."""
    if _is_symbolic(array):
        dtype = jax.tree.leaves(traced)[0].dtype
        if all(isinstance(each, (int, np.integer)) for each in array.flat):
            return array.astype(dtype)
        if dtype.kind != "i":
            raise InconclusiveDimensionOperation("a symbolic size became a float")
    return array


def _common_type(node: Node, first: Nest | NestType, second: NestType) -> NestType:
    """The type that two paths give to one value. A path that never writes it takes the other's."""
    a, b = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, canonicalize_dtype(x.dtype)), (first, second))
    if a is not None and b is not None and a != b:
        raise Untraceable(node, f"a value's shape or dtype depends on the path taken: {a} or {b}")
    return b if a is None else a


def _filled(values: Sequence[Nest], types: Sequence[NestType]) -> list[Nest]:
    """Ones stand in for what was never written: an index flag needs true, and nothing reads the others."""
    return [
        jax.tree.map(lambda each: jnp.ones(each.shape, each.dtype), kind) if value is None else value
        for value, kind in zip(values, types)
    ]
