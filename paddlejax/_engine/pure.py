"""A Graph as a pure function for the user's own `jax.jit`, `vmap` and `grad`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence

import jax
import jax.extend

from paddlejax._core.errors import Unimplemented
from paddlejax._core.graph import Graph, Node, Value
from paddlejax._engine.analysis import is_small, traces_whole
from paddlejax._engine.arrays import Array, Nest
from paddlejax._engine.bound import BoundOp, Outputs, TableOp
from paddlejax._engine.bounded.padded import Padded
from paddlejax._engine.bounded.tracer import BoundedTracer
from paddlejax._engine.jax_compat import users_semantics
from paddlejax._engine.xla.tracing import Tracer, Untraceable


def apply(
    graph: Graph,
    constants: Mapping[Value, Array],
    inputs: Sequence[Nest],
    bound: int | None = None,
    bounded: Callable[..., BoundedTracer] = BoundedTracer,
) -> Sequence[Nest | Padded]:
    """The outputs of `graph` with other values for its constants, under the caller's JAX settings."""
    # Where a parameter decides a shape, it must be the saved one.
    known = {value: array for value, array in graph.constants.items() if is_small(array)}
    tracer = _UserTracer()
    tracer.known.update({value: array.copy for value, array in known.items()})
    without_constants = Graph((*graph.inputs, *constants), graph.nodes, graph.outputs)
    try:
        with users_semantics():
            with contextlib.suppress(Untraceable):
                if traces_whole(graph, set(known)):
                    return tracer.run(without_constants, [*inputs, *constants.values()])
            largest = bound or max([1, *(size for each in jax.tree.leaves(inputs) for size in each.shape)])
            return bounded(_UserTracer, bound, largest).trace(graph, inputs, constants)
    except Untraceable as error:
        raise Unimplemented(f"{error}, so JAX cannot trace this program. Call the program itself instead") from None


class _UserTracer(Tracer):
    def compute(self, node: Node, op: BoundOp, arrays: Sequence[Array]) -> Outputs:
        def held(value: object) -> object:
            return jax.lax.stop_gradient(value) if isinstance(value, jax.core.Tracer) else value

        assert isinstance(op, TableOp)
        args = op.arguments(arrays)
        args |= {name: jax.tree.map(held, args[name]) for name in op.op.without_gradient(args)}
        return TableOp(op.op, args, {}).trace(())

    def loop(self, node: Node, cond: Array, carried: Sequence[Nest], captured: Sequence[Nest]) -> Outputs:
        def mark(tangent: jax.Array) -> jax.Array:
            return tangent if tangent.dtype == jax.dtypes.float0 else _forward_only().bind(tangent, origin=node.origin)

        guard = jax.custom_jvp(lambda values: values)
        guard.defjvp(lambda primals, tangents: (primals[0], jax.tree.map(mark, tangents[0])))
        return guard(super().loop(node, cond, carried, captured))


@functools.cache
def _forward_only() -> jax.extend.core.Primitive:
    """An identity on tangents that cannot be transposed, so that `grad` names the loop and forward mode still works."""
    from jax.interpreters import ad, batching, mlir

    def transpose(cotangent: object, _: object, *, origin: str) -> list[object]:
        if type(cotangent) is ad.Zero:
            return [cotangent]
        advice = "`jax.jacfwd` and `jax.jvp` work"
        raise Unimplemented(f"{origin}: JAX has no reverse-mode gradient for a while loop; {advice}")

    primitive = jax.extend.core.Primitive("paddlejax_forward_only")
    primitive.def_impl(lambda x, origin: x)
    primitive.def_abstract_eval(lambda x, origin: x)
    mlir.register_lowering(primitive, lambda context, x, origin: [x])
    batching.defvectorized(primitive)
    ad.deflinear2(primitive, transpose)
    return primitive
