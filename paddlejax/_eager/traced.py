"""Tensors under the user's own `jax.jit`, `grad` or `vmap`. An op on one calls its kernel at once.

Such a tensor keeps Paddle's dtype, while its tracer follows the user's JAX settings and may be narrower. JAX's
gradients pass where the tape's do.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.dtypes import canonicalize_dtype

from paddlejax._core.errors import Unreadable
from paddlejax._eager import sharding
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.tensor import Tensor, wrap
from paddlejax._eager.typed import TypedOp
from paddlejax._engine.arrays import Array, is_differentiable
from paddlejax._engine.jax_compat import narrowed, users_semantics


class TracedArray(LazyArray):
    __slots__ = ("leaf", "tracer")

    def __init__(self, tracer: Any, dtype: np.dtype, leaf: Tensor | None = None) -> None:
        super().__init__(None, (tracer.shape, dtype))
        self.tracer, self.leaf = tracer, id(leaf)  # JAX's gradients go on from that leaf alone.
        self.recording = None  # type: ignore[assignment]

    def array(self) -> np.ndarray:
        if (value := self.tracer.to_concrete_value()) is None:
            raise Unreadable(
                f"the elements of a {self.type[1]}{list(self.type[0])} tensor are needed, but JAX is tracing it. "
                "For control flow use paddle.where, or paddle.jit.to_static with full_graph=True"
            )
        return np.asarray(value, self.type[1])

    @staticmethod
    def apply(typed: TypedOp, inputs: Sequence[LazyArray], edges: Sequence[object] | None) -> list[LazyArray]:
        """What `record` does when an input is traced."""
        arrays = list(map(array_of, inputs, edges or [None] * len(inputs)))
        with users_semantics():
            results = typed.for_user(arrays)
        return [lazy_array_of(result, dtype) for result, (_, dtype) in zip(results, typed.outputs)]


def is_traced(x: object) -> bool:
    """Whether `x` is a Tensor that holds a tracer."""
    return isinstance(x, Tensor) and type(x._lazy) is TracedArray


def lazy_array_of(array: Array, dtype: np.dtype, leaf: Tensor | None = None) -> LazyArray:
    """A lazy array of Paddle's `dtype` for an array or a tracer of the user's."""
    if isinstance(array, jax.core.Tracer):
        return TracedArray(array, dtype, leaf)
    sharding.note(array)
    return LazyArray.of(array if array.dtype == dtype else np.asarray(array, dtype))


def array_of(lazy: LazyArray, edge: object) -> jax.Array:
    """The value for the user's JAX code. `edge` is where the tape would send its gradient."""
    if type(lazy) is not TracedArray:
        return jnp.asarray(narrowed(lazy.array()))
    passes = type(edge) is tuple or (edge is not None and id(edge) == lazy.leaf) or not is_differentiable(lazy.type[1])
    return lazy.tracer if passes else lax.stop_gradient(lazy.tracer)


def entering(array: Array, dtype: np.dtype) -> Tensor:
    """A tensor for an array or a tracer. The latter passes gradients on and, being no leaf, may be changed in place."""
    leaf = object.__new__(Tensor)
    leaf._lazy, leaf.stop_gradient = lazy_array_of(array, dtype, leaf), False
    tensor = wrap(leaf._lazy)
    if type(leaf._lazy) is TracedArray and is_differentiable(dtype):
        tensor.stop_gradient, tensor._origin = False, leaf
    return tensor


def wrap_with_grad(lazy: LazyArray) -> Tensor:
    """`wrap`, except that JAX's gradients pass."""
    return entering(lazy.tracer, lazy.type[1]) if type(lazy) is TracedArray else wrap(lazy)


@contextlib.contextmanager
def standing_in(tensors: Sequence[Tensor], arrays: Sequence[Array]) -> Iterator[None]:
    """Inside, the tensors are leaves that hold these arrays or tracers. Afterwards they are as they were."""
    before = [vars(tensor).copy() for tensor in tensors]
    try:
        for tensor, array in zip(tensors, arrays):
            lazy = lazy_array_of(
                array, tensor._dtype if array.dtype == canonicalize_dtype(tensor._dtype) else array.dtype, tensor
            )
            vars(tensor).update(_lazy=lazy, _view=None, _layout=None, _origin=None, _grad=None)
        yield
    finally:
        for tensor, state in zip(tensors, before):
            tensor.__dict__ = state


def with_gradient(inputs: Sequence[Any], outputs: Sequence[Any], saved: Any, pull: Callable[..., Any]) -> list[Any]:
    """`outputs`, for which `pull(saved, gradients)` gives the gradients of `inputs`, each of which may be None."""

    @jax.custom_vjp
    def link(inputs: Any, outputs: Any, saved: Any) -> Any:
        return outputs

    link.defvjp(lambda _, outputs, saved: (outputs, saved), lambda *given: (list(pull(*given)), None, None))
    return link(list(inputs), list(outputs), saved)
