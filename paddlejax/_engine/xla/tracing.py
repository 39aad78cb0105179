"""Turns a Graph into JAX operations. Shape arithmetic is done on the host as it is needed."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import InconclusiveDimensionOperation, jaxpr_as_fun

from paddlejax._core.errors import KERNEL_ERRORS, PaddleError
from paddlejax._core.graph import Graph, Node, Value, substitute
from paddlejax._engine.analysis import SHAPE_OPS, gives_known, must_be_known
from paddlejax._engine.arrays import Array, Nest
from paddlejax._engine.bound import BoundOp, Linearised, Outputs, TableOp, Vjp
from paddlejax._engine.host import interpreter as host
from paddlejax._engine.interpreter import Env, Interpreter, arguments, bind, explain, pair_results
from paddlejax._engine.jax_compat import unseen
from paddlejax._engine.xla import exactness
from paddlejax.ops import OPS

# The ops that give the right answer on arrays of symbolic sizes. `equal` would not: it takes `w == 1` to be false.
_SIZE_ARITHMETIC = frozenset(
    {"add", "subtract", "multiply", "divide", "floor_divide", "remainder", "scale", "prod", "cast", "assign"}
    | {"concat", "stack", "split", "split_with_num", "slice", "gather", "reshape", "squeeze", "unsqueeze", "flatten"}
    | {"full_with_tensor", "less_than", "less_equal", "greater_than", "greater_equal"}
)


class Untraceable(Exception):
    """A node that only the host can run."""

    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(f"{node.origin}: {reason}")
        self.node = node


def trace(graph: Graph, inputs: Sequence[Nest], for_cpu: bool) -> tuple[list[Nest], jax.Array | None]:
    """The graph's outputs, and a flag that is false if an index was out of range (None if none is checked)."""
    tracer = Tracer(for_cpu)
    return tracer.run(graph, inputs), tracer.in_range


class Tracer(Interpreter):
    """Follows the JAX settings in force, so that it also serves under the user's own transforms."""

    def __init__(self, for_cpu: bool = False) -> None:
        self.known: dict[Value, Callable[[], Any]] = {}  # Lazy, since few of the values that could be folded must be.
        self.in_range: jax.Array | None = None
        self._for_cpu = for_cpu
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
            op, arrays = bind(node, ChainMap({value: self.known[value]() for value in needed}, env))
            arrays = [_as_jax(each) if isinstance(each, np.ndarray) else each for each in arrays]
            if not node.is_checked and isinstance(op, TableOp):
                op.validate(arrays)
                if allowed := op.index_range(arrays):
                    self._require(jnp.all((allowed.values >= allowed.low) & (allowed.values < allowed.high)))
            outputs = self.compute(node, op, arrays)
        except KERNEL_ERRORS as error:
            raise explain(error, node, env) from None
        if gives_known(node, self.known):
            self._remember(node, env, outputs)
        return outputs

    def compute(self, node: Node, op: BoundOp, arrays: Sequence[Array]) -> Outputs:
        if isinstance(op, Vjp) and (forward := self._linearised.get((node.inputs[: op.count], op.forward.cache_key))):
            outputs = op.pull(forward, arrays)
        else:
            # A saved program's convolutions have been laid out by the passes.
            for_cpu = self._for_cpu and node.is_checked
            if node.inputs in self._wanted and (wanted := self._wanted[node.inputs].get(op.cache_key)):
                self._linearised[node.inputs, op.cache_key] = linearised = Linearised.of(
                    op, arrays, sorted(wanted), for_cpu
                )
                outputs = linearised.outputs
            else:
                outputs = op.trace(arrays, for_cpu)
        return exactness.rounded(op.name, outputs)

    def _require(self, flag: Any) -> None:
        if flag is not None:
            self.in_range = flag if self.in_range is None else self.in_range & flag

    def _remember(self, node: Node, env: Env, outputs: Sequence[Any]) -> None:
        traced = dict(pair_results(node, outputs))
        shaped = {value: env[value] for value in node.inputs if node.op in SHAPE_OPS}
        sources = {value: self.known[value] for value in node.inputs if node.op not in SHAPE_OPS}

        @functools.cache
        def fold() -> dict[Value, Any]:
            if node.op in SHAPE_OPS:
                return {node.results[0]: np.asarray(OPS[node.op].function(**arguments(node, shaped), xp=np))}
            inputs = {value: source() for value, source in sources.items()}
            if node.op not in _SIZE_ARITHMETIC and any(map(_is_symbolic, inputs.values())):
                raise InconclusiveDimensionOperation(f"{node.origin} computes with a symbolic size")
            return dict(pair_results(node, host.run_node(node, inputs)))

        for value in node.results:
            self.known[value] = lambda value=value: _settle(fold()[value], traced[value])  # type: ignore[misc]

    def _inherit(self, inner: Sequence[Value | None], outer: Sequence[Value | None]) -> None:
        self.known.update({own: self.known[value] for own, value in zip(inner, outer) if own and value in self.known})

    def _closed(self, node: Node, region: Graph, varying: Sequence[Any], fixed: Sequence[Any]) -> tuple[Any, list[Any]]:
        """A region traced once: a function from `varying` to its outputs and index flag, and the types of those."""

        def function(varying: Sequence[Any]) -> list[Any]:
            inner = type(self)(self._for_cpu)  # No tracer may outlive its region.
            inner.known = self.known.copy()
            return [*inner.run(region, [*varying, *fixed]), inner.in_range]

        try:
            jaxpr, types = jax.make_jaxpr(function, return_shape=True)(varying)
        except PaddleError as error:  # It may never be reached with these shapes.
            raise Untraceable(node, f"a region of it fails to trace: {error.cause}") from None
        structure = jax.tree.structure(types)
        return lambda given: jax.tree.unflatten(structure, jaxpr_as_fun(jaxpr)(*jax.tree.leaves(given))), types

    def _if(self, node: Node, cond: Any, true: Sequence[Any], false: Sequence[Any]) -> Sequence[Any]:
        for region, outer in zip(node.regions, node.region_arguments()):
            self._inherit(region.inputs, outer)
        if node.args["cond"] in self.known:
            side = 0 if host.truth(self.known[node.args["cond"]](), node) else 1
            outputs = self.run(node.regions[side], (true, false)[side])
            self._inherit(node.outputs, node.regions[side].outputs)
            return outputs
        branches, types = zip(
            *[self._closed(node, region, (), fixed) for region, fixed in zip(node.regions, (true, false))]
        )
        merged = [_common_type(node, *pair) for pair in zip(*types)]
        *outputs, flag = lax.cond(_flag(cond), *[lambda run=run: _filled(run(()), merged) for run in branches])
        self._require(flag)
        return outputs

    def loop(self, node: Node, cond: Any, carried: Sequence[Any], captured: Sequence[Any]) -> Sequence[Any]:
        self._inherit(node.regions[0].inputs[len(carried) :], node.args["captured"])
        body, (_, *types) = self._closed(node, node.regions[0], carried, captured)
        merged = [_common_type(node, *pair) for pair in zip([*carried, None], types)]

        def iterate(state: tuple[Any, list[Any]]) -> tuple[Any, list[Any]]:
            *values, flag = state[1]
            cond, *values, fresh = body([None if first is None else each for each, first in zip(values, carried)])
            return _flag(cond), _filled([*values, None if flag is None else flag & fresh], merged)

        *outputs, flag = lax.while_loop(
            lambda state: state[0], iterate, (_flag(cond), _filled([*carried, None], merged))
        )[1]
        self._require(flag)
        return outputs


def _as_jax(array: Any) -> Any:
    return jnp.asarray(unseen(array))


def _fit(dtype: Any) -> Any:
    return None if dtype is None else jax.dtypes.canonicalize_dtype(dtype)


def _flag(cond: Any) -> Any:
    return jnp.reshape(cond, ()).astype(bool)


def _is_symbolic(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.kind == "O"


def _settle(array: Any, traced: Any) -> Any:
    """An array that could have held symbolic sizes gets its real dtype back if it holds none."""
    if _is_symbolic(array) and all(isinstance(each, (int, np.integer)) for each in array.flat):
        return array.astype(traced.dtype)
    if _is_symbolic(array) and traced.dtype.kind != "i":
        raise InconclusiveDimensionOperation("a symbolic size became a float")
    return array


def _common_type(node: Node, first: Any, second: Any) -> Any:
    """The type that two paths give to one value. A path that never writes it takes the other's."""
    first, second = jax.tree.map(lambda each: jax.ShapeDtypeStruct(each.shape, _fit(each.dtype)), (first, second))
    if first is not None and second is not None and first != second:
        raise Untraceable(node, f"a value's shape or dtype depends on the path taken: {first} or {second}")
    return second if first is None else first


def _filled(values: Sequence[Any], types: Sequence[Any]) -> list[Any]:
    """Ones stand in for what was never written: an index flag needs true, and nothing reads the others."""
    return [
        jax.tree.map(lambda each: jnp.ones(each.shape, each.dtype), kind) if value is None else value
        for value, kind in zip(values, types)
    ]
