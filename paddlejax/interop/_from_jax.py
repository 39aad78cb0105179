"""A JAX function as an op of Paddle code."""

from __future__ import annotations

import functools
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from paddlejax._builder.block import active_block
from paddlejax._core.errors import InvalidType
from paddlejax._core.graph import TensorType
from paddlejax._core.lru import Lru
from paddlejax._eager.dispatch import edge_of, taped
from paddlejax._eager.dtypes import DTYPES
from paddlejax._eager.modes import modes
from paddlejax._eager.recording import record
from paddlejax._eager.symbols import Dim
from paddlejax._eager.tensor import Tensor
from paddlejax._eager.typed import TypedOp
from paddlejax._engine.arrays import Array, ArrayType
from paddlejax._engine.bound import BoundOp, Outputs
from paddlejax._engine.shapes import STAND_INS, common_type
from paddlejax.tensor._operands import new_tensor


def as_paddle_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """A pure JAX function as one of Tensors, with gradients of any order. It is compiled with the step around it.

    Arguments and results are pytrees. As under `jax.jit`, it is traced once for each set of shapes and dtypes, under
    your own JAX settings. Arguments that are no tensors or arrays must be hashable, and a new value traces it again.
    """
    name, traces = getattr(function, "__name__", type(function).__name__), Lru[Any, Any](64)

    @functools.wraps(function, updated=())
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = jax.tree.flatten((args, kwargs))
        places = [n for n, each in enumerate(leaves) if isinstance(each, (Tensor, np.ndarray, jax.Array))]
        tensors = [leaves[n] if isinstance(leaves[n], Tensor) else new_tensor(leaves[n]) for n in places]
        fixed = {n: each for n, each in enumerate(leaves) if n not in places}

        def flat(*arrays: Any) -> Any:
            args, kwargs = jax.tree.unflatten(structure, [x for _, x in sorted([*fixed.items(), *zip(places, arrays)])])
            return function(*args, **kwargs)

        def typed_for(types: Sequence[ArrayType]) -> _TypedJaxFunction:
            key = structure, tuple([(n, type(each), each) for n, each in fixed.items()]), tuple(types)
            return traces.get(key) or traces.put(key, _TypedJaxFunction(_JaxFunction(name, flat, types), types))

        def apply(*tensors: Tensor) -> list[Tensor]:
            lazy_arrays = [each._value() for each in tensors]
            edges = list(map(edge_of, tensors)) if modes.grad_enabled else []
            typed, taping = (
                typed_for([each.type for each in lazy_arrays]),
                edges if any(e is not None for e in edges) else None,
            )
            return taped(typed, lazy_arrays, taping, record(typed, lazy_arrays, taping))

        if modes.builder is None:
            return jax.tree.unflatten(typed_for([each._lazy.type for each in tensors]).op.structure, apply(*tensors))
        first, second = (
            typed_for([(tuple([size if type(n) is Dim else n for n in x._shape]), x._dtype) for x in tensors])
            for size in STAND_INS[:2]
        )
        samples = ([TensorType(dtype, shape) for shape, dtype in each.outputs] for each in (first, second))
        types = list(map(common_type, *samples))
        return jax.tree.unflatten(first.op.structure, active_block().python(apply, tensors, types, False))

    return wrapped


class _JaxFunction(BoundOp):
    """It is traced here and now, since our own x64 setting would change its results."""

    def __init__(self, name: str, function: Callable[..., Any], inputs: Sequence[ArrayType]) -> None:
        self.name, self.cache_key = name, uuid.uuid4().hex
        self._types = [jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype)) for shape, dtype in inputs]
        jaxpr, results = jax.make_jaxpr(function, return_shape=True)(*self._types)
        types, self.structure = jax.tree.flatten(results)
        for each in types:
            if each.dtype not in DTYPES:
                raise InvalidType(f"{name} returns a {each.dtype}, which no Tensor can hold")
        self.outputs: Sequence[ArrayType] = [(each.shape, each.dtype) for each in types]
        self._function = core.jaxpr_as_fun(jaxpr)
        self._jitted = jax.jit(self._function)

    def trace(self, arrays: Sequence[Array], device: jax.Device | None = None) -> Outputs:
        results = self._function(*[jnp.asarray(x).astype(kind.dtype) for x, kind in zip(arrays, self._types)])
        return [jnp.asarray(x, jax.dtypes.canonicalize_dtype(dtype)) for x, (_, dtype) in zip(results, self.outputs)]

    def on_host(self, arrays: Sequence[np.ndarray]) -> Outputs:
        with jax.ensure_compile_time_eval():
            results = self._jitted(*[x.astype(kind.dtype, copy=False) for x, kind in zip(arrays, self._types)])
        return [np.asarray(each, dtype) for each, (_, dtype) in zip(results, self.outputs)]


class _TypedJaxFunction(TypedOp):
    op: _JaxFunction

    def __init__(self, op: _JaxFunction, inputs: Sequence[ArrayType]) -> None:
        super().__init__(op, inputs, op.outputs)

    def _make_backward(self, wanted: tuple[int, ...], given: tuple[int, ...]) -> TypedOp:
        vjp = super()._make_backward(wanted, given)
        op = _JaxFunction(vjp.name, lambda *arrays: vjp.op.trace(arrays), vjp.inputs)
        op.outputs = vjp.outputs  # A float64 input has a float64 gradient, whatever the user's settings.
        return _TypedJaxFunction(op, vjp.inputs)
