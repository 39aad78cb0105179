"""A Graph as a pure function for the user's own `jax.jit`, `vmap` and `grad`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from paddlejax._core.errors import Unimplemented
from paddlejax._core.graph import Graph, Node, Value
from paddlejax._engine.analysis import is_small
from paddlejax._engine.arrays import Array
from paddlejax._engine.bound import BoundOp, Outputs, TableOp
from paddlejax._engine.jax_compat import users_semantics
from paddlejax._engine.xla.tracing import Tracer, Untraceable


def apply(graph: Graph, constants: Mapping[Value, Any], inputs: Sequence[Any]) -> list[Any]:
    """The outputs of `graph` with other values for its constants, under the caller's JAX settings."""
    tracer = _UserTracer()
    # Where a parameter decides a shape, it must be the saved one.
    tracer.known.update({value: array.copy for value, array in graph.constants.items() if is_small(array)})
    try:
        with users_semantics():
            return tracer.run(
                Graph((*graph.inputs, *constants), graph.nodes, graph.outputs), [*inputs, *constants.values()]
            )
    except Untraceable as error:
        raise Unimplemented(f"{error}, so JAX cannot trace this program. Call the program itself instead") from None


class _UserTracer(Tracer):
    def compute(self, node: Node, op: BoundOp, arrays: Sequence[Array]) -> Outputs:
        def held(value: Any) -> Any:
            return jax.lax.stop_gradient(value) if isinstance(value, jax.core.Tracer) else value

        assert isinstance(op, TableOp)
        args = op.arguments(arrays)
        args |= {name: jax.tree.map(held, args[name]) for name in op.op.without_gradient(args)}
        return TableOp(op.op, args, {}).trace(())

    def loop(self, node: Node, cond: Any, carried: Sequence[Any], captured: Sequence[Any]) -> Sequence[Any]:
        @jax.custom_jvp
        def guard(values: Any) -> Any:
            return values

        def mark(tangent: Any) -> Any:
            return tangent if tangent.dtype == jax.dtypes.float0 else _forward_only.bind(tangent, origin=node.origin)

        guard.defjvp(lambda primals, tangents: (primals[0], jax.tree.map(mark, tangents[0])))
        return guard(super().loop(node, cond, carried, captured))


def _refuse_reverse(cotangent: Any, _: Any, *, origin: str) -> Any:
    if type(cotangent) is ad.Zero:
        return [cotangent]
    raise Unimplemented(f"{origin}: JAX has no reverse-mode gradient for a while loop; `jax.jacfwd` and `jax.jvp` work")


# An identity on tangents that cannot be transposed, so that `grad` names the loop and forward mode still works.
_forward_only = Primitive("paddlejax_forward_only")
_forward_only.def_impl(lambda x, origin: x)
_forward_only.def_abstract_eval(lambda x, origin: x)
mlir.register_lowering(_forward_only, lambda context, x, origin: [x])
batching.defvectorized(_forward_only)
ad.deflinear2(_forward_only, _refuse_reverse)
