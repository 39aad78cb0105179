"""A Flax NNX module as a Layer."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from paddlejax._core import unique_name
from paddlejax._core.errors import InvalidType
from paddlejax._eager.parameter import Parameter
from paddlejax._eager.tensor import Tensor
from paddlejax.interop._arrays import from_jax, to_jax
from paddlejax.interop._from_jax import as_paddle_function
from paddlejax.nn.layer.layers import Layer


def from_nnx(module: nnx.Module) -> NnxLayer:
    """A Layer that calls a copy of `module`. Each `nnx.Param` is a parameter, and other state is in buffers."""
    if not isinstance(module, nnx.Module):
        raise InvalidType(f"from_nnx takes an nnx.Module, got {type(module).__name__}")
    return NnxLayer(module)


class NnxLayer(Layer):
    """What `from_nnx` gives. Its members are named by their paths in the module, as in `dense/kernel`."""

    def __init__(self, module: nnx.Module) -> None:
        super().__init__()
        module, self._graphs = nnx.clone(module), {}
        for training, switch in (True, module.train), (False, module.eval):
            switch()
            self._graphs[training], state = nnx.split(module)
        self._structure, self._names, self._key_kinds = jax.tree.structure(state), [], []
        for path, variable in nnx.to_flat_state(state):
            for number, array in enumerate(arrays := jax.tree.leaves(variable)):
                self._names.append(name := "/".join(map(str, [*path, *[number] * (len(arrays) > 1)])))
                self._key_kinds.append(jax.random.key_impl(array) if _is_key(array) else None)
                tensor = from_jax(jnp.array(_plain(array)))
                if isinstance(variable, nnx.Param):
                    own = unique_name.generate(f"{self.full_name()}.w")
                    self.add_parameter(name, Parameter._holding(tensor._lazy, own))
                else:
                    self.register_buffer(name, tensor)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call the module, in this layer's mode."""
        recipe = self._graphs[self.training], self._structure, tuple(self._key_kinds)
        changing = tuple([n for n, name in enumerate(self._names) if name in self._buffers])
        outputs, state = _call(_Static((*recipe, changing)), self._tensors(), args, kwargs)
        for number, tensor in zip(changing, state):
            self._buffers[self._names[number]]._store(tensor._value())
        return outputs

    def to_module(self) -> nnx.Module:
        """A new module with this layer's weights and mode."""
        arrays = list(map(jnp.copy, to_jax(self._tensors())))
        return _merged(self._graphs[self.training], self._structure, self._key_kinds, arrays)

    def _tensors(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._names]


@jax.tree_util.register_static
class _Static(tuple[Any, ...]):
    """An argument that is no pytree, though its parts are."""


@as_paddle_function
def _call(static: _Static, arrays: list[Any], args: Any, kwargs: Any) -> Any:
    graph, structure, key_kinds, changing = static
    module = _merged(graph, structure, key_kinds, arrays)
    outputs = module(*args, **kwargs)
    state = jax.tree.leaves(nnx.state(module))
    if len(state) != len(arrays):
        raise InvalidType(f"{type(module).__name__} adds variables when it is called, so call it once before from_nnx")
    return outputs, [_plain(state[number]) for number in changing]


def _merged(graph: Any, structure: Any, key_kinds: Any, arrays: list[Any]) -> Any:
    leaves = [x if kind is None else jax.random.wrap_key_data(x, impl=kind) for x, kind in zip(arrays, key_kinds)]
    return nnx.merge(graph, jax.tree.unflatten(structure, leaves))


def _is_key(array: Any) -> bool:
    return jax.dtypes.issubdtype(jnp.result_type(array), jax.dtypes.prng_key)


def _plain(array: Any) -> Any:
    return jax.random.key_data(array) if _is_key(array) else array
