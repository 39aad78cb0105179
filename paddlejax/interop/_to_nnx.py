"""A Layer or a saved program as a Flax NNX module."""

from __future__ import annotations

import os
from typing import Any

from flax import nnx

from paddlejax import jit
from paddlejax._core.errors import InvalidArgument
from paddlejax.interop._pure import Functional
from paddlejax.nn.layer.layers import Layer


def to_nnx(model: Layer | str | os.PathLike[str], *, rngs: nnx.Rngs | None = None) -> PaddleModule:
    """An `nnx.Module` with a copy of the weights of a Layer, or of the saved program at a path.

    It starts in the layer's mode. Dropout draws from the `dropout` stream of `rngs`, given here or to the call.
    """
    if not isinstance(model, Layer):
        model = jit.load(model)
        model._follows_mode = True
    return PaddleModule(model, rngs)


class _Part(nnx.Module):
    """The variables of one layer, and its mode under the name that `train`, `eval` and `nnx.view` set."""

    def set_view(self, deterministic: bool | None = None, use_running_average: bool | None = None) -> None:
        for flag, value in ("deterministic", deterministic), ("use_running_average", use_running_average):
            if value is not None and flag in vars(self):
                setattr(self, flag, value)


class PaddleModule(_Part):
    """What `to_nnx` gives. Its attributes mirror the layer's: `module.fc.weight` is an `nnx.Param`.

    Running statistics and buffers are `nnx.BatchStat`, and frozen parameters are plain `nnx.Variable`.
    """

    def __init__(self, layer: Layer, rngs: nnx.Rngs | None) -> None:
        self._paddle = model = Functional(layer)
        self._dropout_rngs = nnx.data(rngs and rngs["dropout"].fork())
        parts: dict[str, Any] = {"": self}
        for path, sublayer in model._layers.items():
            part = parts.setdefault(path, _Part())
            setattr(part, _flag_of(sublayer), not sublayer.training)
            if path:
                _attach(parts, path, part)
        statistics = {id(x) for each in model._layers.values() for x in (*each._buffers.values(), *_statistics(each))}
        for name, array in (model.params | model.buffers).items():
            kind = nnx.BatchStat if id(model._buffers.get(name, model)) in statistics else nnx.Variable
            _attach(parts, name, nnx.Param(array) if name in model._params else kind(array))

    def __call__(self, *args: Any, rngs: nnx.Rngs | None = None, **kwargs: Any) -> Any:
        """The layer's `forward`, on JAX arrays."""
        model, stream = self._paddle, self._dropout_rngs if rngs is None else rngs["dropout"]
        training = {path: not getattr(self._at(path), _flag_of(layer)) for path, layer in model._layers.items()}
        outputs, buffers = model.apply_with_buffers(*self._weights(), *args, rng=stream, training=training, **kwargs)
        for name, array in buffers.items():
            if isinstance(variable := self._at(name), nnx.BatchStat) and array is not variable[...]:
                variable[...] = array
        return outputs

    def to_layer(self) -> Layer:
        """Copy the weights back into the Layer that this came from, and return that."""
        self._paddle.load(*self._weights())
        return self._paddle.layer

    def _weights(self) -> list[dict[str, Any]]:
        return [{name: self._at(name)[...] for name in each} for each in (self._paddle._params, self._paddle._buffers)]

    def _at(self, path: str) -> Any:
        item: Any = self
        for name in path.split(".") if path else ():
            item = getattr(item, name)
        return item


def _attach(parts: dict[str, Any], path: str, item: Any) -> None:
    parent, _, name = path.rpartition(".")
    if parent not in parts:  # A sublayer's name may hold dots.
        _attach(parts, parent, parts.setdefault(parent, _Part()))
    if hasattr(parts[parent], name):
        raise InvalidArgument(f"the layer's {path!r} has a name that an nnx.Module needs for itself")
    setattr(parts[parent], name, item)


def _statistics(layer: Layer) -> list[Any]:
    """Paddle keeps batch norm's running statistics as frozen parameters."""
    if isinstance(layer, jit.TranslatedLayer):
        return layer._statistics()
    return [layer._parameters[name] for name in ("_mean", "_variance") if layer._parameters.get(name) is not None]


def _flag_of(layer: Layer) -> str:
    return "use_running_average" if "_variance" in layer._parameters else "deterministic"
