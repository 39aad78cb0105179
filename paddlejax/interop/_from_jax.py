"""A JAX function as an op of Paddle code."""

from __future__ import annotations

import functools
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from paddlejax._core.errors import InvalidType
from paddlejax._core.graph import TensorType
from paddlejax._core.lru import Lru
from paddlejax._eager.dispatch import edge_of, taped
from paddlejax._eager.dtypes import DTYPES
from paddlejax._eager.forms import Backward, Form, Type
from paddlejax._eager.modes import modes
from paddlejax._eager.recording import record
from paddlejax._eager.symbols import Dim
from paddlejax._eager.tensor import Tensor
from paddlejax.tensor._operands import new_tensor

_STAND_INS = 10_007, 20_011  # For an unknown size, while a graph is built.


def as_paddle_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """A pure JAX function as one of Tensors, with gradients of any order. It is compiled with the step around it.

    Arguments and results are pytrees. As under `jax.jit`, it is traced once for each set of shapes and dtypes, under
    your own JAX settings. Arguments that are no tensors or arrays must be hashable, and a new value traces it again.
    """
    name, forms = getattr(function, "__name__", type(function).__name__), Lru[Any, Any](64)

    @functools.wraps(function, updated=())
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = jax.tree.flatten((args, kwargs))
        places = [n for n, each in enumerate(leaves) if isinstance(each, (Tensor, np.ndarray, jax.Array))]
        tensors = [leaves[n] if isinstance(leaves[n], Tensor) else new_tensor(leaves[n]) for n in places]
        fixed = {n: each for n, each in enumerate(leaves) if n not in places}

        def flat(*arrays: Any) -> Any:
            args, kwargs = jax.tree.unflatten(structure, [x for _, x in sorted([*fixed.items(), *zip(places, arrays)])])
            return function(*args, **kwargs)

        def form_for(types: Sequence[Type]) -> _JaxForm:
            key = structure, tuple([(n, type(each), each) for n, each in fixed.items()]), tuple(types)
            return forms.get(key) or forms.put(key, _JaxForm(name, flat, types))

        def apply(*tensors: Tensor) -> list[Tensor]:
            lazy_arrays = [each._value() for each in tensors]
            edges = list(map(edge_of, tensors)) if modes.grad_enabled else []
            form, taping = (
                form_for([each.type for each in lazy_arrays]),
                edges if any(e is not None for e in edges) else None,
            )
            return taped(form, lazy_arrays, taping, record(form, lazy_arrays, taping))

        if modes.builder is None:
            return jax.tree.unflatten(form_for([each._lazy.type for each in tensors]).structure, apply(*tensors))
        first, second = (
            form_for([(tuple([size if type(n) is Dim else n for n in x._shape]), x._dtype) for x in tensors])
            for size in _STAND_INS
        )
        types = [
            TensorType(dtype, tuple([a if a == b else -1 for a, b in zip(shape, other)]))
            for (shape, dtype), (other, _) in zip(first.outputs, second.outputs)
        ]
        return jax.tree.unflatten(first.structure, modes.builder.python(apply, tensors, types, False))

    return wrapped


class _JaxForm(Form):
    """The function and its gradients are traced here and now, since our own x64 setting would change their results."""

    def __init__(self, name: str, function: Callable[..., Any], inputs: Sequence[Type]) -> None:
        super().__init__()
        self.name, self.inputs, self.spelling = name, tuple(inputs), uuid.uuid4().hex
        self._types = [jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype)) for shape, dtype in inputs]
        jaxpr, results = jax.make_jaxpr(function, return_shape=True)(*self._types)
        types, self.structure = jax.tree.flatten(results)
        for each in types:
            if each.dtype not in DTYPES:
                raise InvalidType(f"{name} returns a {each.dtype}, which no Tensor can hold")
        self.outputs, self.size = tuple([(each.shape, each.dtype) for each in types]), len(jaxpr.eqns)
        self._function = jaxpr_as_fun(jaxpr)
        self._jitted = jax.jit(self._function)

    def traced(self, *arrays: Any) -> Sequence[Any]:
        results = self._function(*[jnp.asarray(x).astype(kind.dtype) for x, kind in zip(arrays, self._types)])
        return [jnp.asarray(x, jax.dtypes.canonicalize_dtype(dtype)) for x, (_, dtype) in zip(results, self.outputs)]

    def on_host(self, *arrays: np.ndarray) -> Sequence[np.ndarray]:
        with jax.ensure_compile_time_eval():
            results = self._jitted(*[x.astype(kind.dtype, copy=False) for x, kind in zip(arrays, self._types)])
        return [np.asarray(each, dtype) for each, (_, dtype) in zip(results, self.outputs)]

    def _make_backward(self, wanted: tuple[int, ...], given: tuple[int, ...]) -> Form:
        backward = Backward(self, wanted, given)
        form = _JaxForm(backward.name, backward.traced, backward.inputs)
        form.outputs = backward.outputs  # A float64 input has a float64 gradient, whatever the user's settings.
        return form
