"""Paddle functions and layers as pure JAX functions."""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from paddlejax._core.errors import InvalidArgument, InvalidType, PreconditionNotMet
from paddlejax._eager.modes import grad_mode, modes
from paddlejax._eager.random import scramble
from paddlejax._eager.tape import hook_for_jax
from paddlejax._eager.tensor import Tensor, wrap
from paddlejax._eager.traced import entering, is_traced, lazy_array_of, standing_in
from paddlejax.interop._arrays import from_jax, to_jax
from paddlejax.nn.layer.layers import Layer

Arrays = dict[str, jax.Array]
_borrowing = threading.RLock()  # A layer holds other weights while it is traced, and layers may share them.


def as_jax_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of Tensors as one of JAX arrays, for `jax.jit`, `grad`, `vmap` and `scan`.

    If it draws random numbers, call it with a JAX key as `rng=`. Tensors that it closes over are constants.
    """

    @functools.wraps(function, updated=())
    def pure(*args: Any, rng: Any = None, **kwargs: Any) -> Any:
        outer = modes.draw
        try:
            modes.draw = _drawing_from(rng)
            with grad_mode(True):
                return to_jax(function(*from_jax(args), **from_jax(kwargs)))
        finally:
            modes.draw = outer

    return pure


def _drawing_from(rng: Any) -> Callable[[], tuple[Tensor, Tensor]]:
    """`rng` is a key, or a function that is asked for one at the first draw."""
    words = functools.cache(lambda: jax.random.bits(rng() if callable(rng) else rng, (2,), np.uint32))
    counts = itertools.count(1)

    def draw() -> tuple[Tensor, Tensor]:
        if rng is None:
            raise PreconditionNotMet("this code draws random numbers, as dropout does in training: pass a key as `rng`")
        key = words() + np.array(divmod(scramble(next(counts)), 1 << 32), np.uint32)
        high, low = (entering(word, word.dtype) for word in key)
        return high, low

    return draw


class Functional:
    """A Layer as a pure function of its weights, which are dicts of JAX arrays under the state dict's names.

    `params` are the trainable ones. `buffers` are the rest: running statistics, buffers and frozen parameters.
    """

    def __init__(self, layer: Layer) -> None:
        if not isinstance(layer, Layer):
            raise InvalidType(f"Functional takes a Layer, got {type(layer).__name__}; see as_jax_function")
        tensors = {**dict(layer.named_parameters()), **dict(layer.named_buffers())}
        self.layer, self._layers = layer, dict(layer.named_sublayers(include_self=True))
        self._params = {name: each for name, each in layer.named_parameters() if not each.stop_gradient}
        self._buffers = {name: each for name, each in tensors.items() if name not in self._params}

    @property
    def params(self) -> Arrays:
        """A copy of the layer's trainable parameters."""
        return jax.tree.map(jnp.copy, to_jax(self._params))

    @property
    def buffers(self) -> Arrays:
        """A copy of the layer's other tensors."""
        return jax.tree.map(jnp.copy, to_jax(self._buffers))

    def apply(self, params: Mapping[str, Any], /, *args: Any, **kwargs: Any) -> Any:
        """The layer's outputs with these parameters and its own buffers. The keywords are `apply_with_buffers`'."""
        return self.apply_with_buffers(params, None, *args, **kwargs)[0]

    def apply_with_buffers(
        self,
        params: Mapping[str, Any],
        buffers: Mapping[str, Any] | None,
        /,
        *args: Any,
        rng: Any = None,
        training: bool | Mapping[str, bool] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, Arrays]:
        """The layer's outputs, and its buffers afterwards. The layer itself does not change.

        `rng` is the key for dropout. `training` overrides the layer's mode, or those of sublayers by their paths.
        """
        with _borrowing, self._kept():
            pairs = self._paired(params, to_jax(self._buffers) if buffers is None else buffers)
            for path, layer in self._layers.items():
                mode = training.get(path) if isinstance(training, Mapping) else training
                layer.training = layer.training if mode is None else mode
            with standing_in([tensor for tensor, _ in pairs], [array for _, array in pairs]):
                for each in self._params.values():
                    if each._hooks and is_traced(each):
                        hook_for_jax(each, each._hooks.values)
                outputs = as_jax_function(self.layer)(*args, rng=rng, **kwargs)
                return outputs, {name: to_jax(wrap(self._now(name)._value())) for name in self._buffers}

    def load(self, params: Mapping[str, Any], buffers: Mapping[str, Any] | None = None) -> None:
        """Copy these weights into the layer."""
        for tensor, array in self._paired(params, buffers):
            if isinstance(array, jax.core.Tracer):
                raise InvalidType("weights cannot be loaded into a layer while JAX traces them")
            tensor._store(lazy_array_of(jnp.copy(array), tensor._dtype))

    def _now(self, name: str) -> Tensor:
        """`forward` may have assigned another tensor."""
        path, _, member = name.rpartition(".")
        layer = self._layers.get(path)
        return self._buffers[name] if layer is None else layer._buffers.get(member, self._buffers[name])

    def _paired(self, params: Mapping[str, Any], buffers: Mapping[str, Any] | None) -> list[tuple[Tensor, Any]]:
        pairs = []
        for role, own, given in ("params", self._params, params), ("buffers", self._buffers, buffers):
            if given is None:
                continue
            for name in sorted(own.keys() ^ given.keys()):
                raise InvalidArgument(f"{role} {'has an unknown' if name in given else 'lacks'} {name!r}")
            for name, tensor in own.items():
                pairs.append((tensor, array := jnp.asarray(given[name])))
                if array.shape != tensor._shape:
                    raise InvalidArgument(f"{name!r} must have shape {list(tensor._shape)}, got {list(array.shape)}")
        return pairs

    @contextlib.contextmanager
    def _kept(self) -> Iterator[None]:
        """Undoes what `forward` assigns to the layers, so that no tracer stays behind."""
        before = [(layer, vars(layer).copy(), dict(layer._buffers)) for layer in self._layers.values()]
        try:
            yield
        finally:
            for layer, attributes, buffers in before:
                layer._buffers.clear()
                layer._buffers.update(buffers)
                layer.__dict__ = attributes
