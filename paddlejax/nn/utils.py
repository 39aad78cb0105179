"""Gradient clipping in place, and other ways to hold a layer's weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from paddlejax import tensor as T
from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.dispatch import call
from paddlejax._eager.graph_mode import in_static_mode, persist
from paddlejax._eager.modes import no_grad
from paddlejax._eager.tensor import Tensor
from paddlejax._eager.views import rebind
from paddlejax.nn import functional as F
from paddlejax.nn.initializer import Assign, Constant
from paddlejax.nn.layer.common import Linear
from paddlejax.nn.layer.conv import _ConvTransposeNd
from paddlejax.nn.layer.layers import Layer
from paddlejax.nn.layer.norm import spectrally_normalised
from paddlejax.tensor._operands import cast

__all__ = [
    "clip_grad_norm_", "clip_grad_value_", "parameters_to_vector", "remove_weight_norm", "spectral_norm",
    "vector_to_parameters", "weight_norm",
]  # fmt: skip


def _gradients(parameters: Any) -> list[Tensor]:
    return [p._grad for p in ([parameters] if isinstance(parameters, Tensor) else parameters) if p._grad is not None]


@no_grad()
def clip_grad_norm_(
    parameters: Any, max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> Tensor:
    """Scale the gradients so that their joint norm is at most `max_norm`. Returns the norm from before."""
    if norm_type not in (0, 1, 2, math.inf):
        raise InvalidArgument(f"norm_type must be 0, 1, 2 or inf; got {norm_type}")
    if not (gradients := _gradients(parameters)):
        return T.to_tensor(0.0)

    def norm(x: Tensor) -> Tensor:
        return call("p_norm", x, porder=float(norm_type), asvector=True)

    total = norm(call("stack", [cast(norm(each), gradients[0]._dtype) for each in gradients], axis=0))
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError("the gradients' norm is not finite, so they cannot be clipped")
    factor = (float(max_norm) / (total + 1e-6)).clip(max=1.0)
    for each in gradients:
        each._store((each * cast(factor, each._dtype))._lazy)
    return total


@no_grad()
def clip_grad_value_(parameters: Any, clip_value: float) -> None:
    """Clip each element of the gradients to within `clip_value` of 0."""
    for each in _gradients(parameters):
        each._store(each.clip(-clip_value, clip_value)._value())


def parameters_to_vector(parameters: Sequence[Tensor], name: str | None = None) -> Tensor:
    """A new leaf with the elements of all the parameters."""
    with no_grad():
        vector = call("concat", [call("reshape", each, shape=(-1,)) for each in parameters], axis=0)
    vector.stop_gradient = False
    return vector


@no_grad()
def vector_to_parameters(vec: Tensor, parameters: Sequence[Tensor], name: str | None = None) -> None:
    """Give each parameter a new storage, with its part of what `parameters_to_vector` gave."""
    parameters = list(parameters)
    for each, piece in zip(parameters, call("split", vec, sections=[math.prod(p._shape) for p in parameters], axis=0)):
        rebind(each, cast(piece.reshape(each.shape), each._dtype))


def _replace_parameter(layer: Layer, name: str, source: Tensor, derive: Callable[[Tensor], Tensor] = T.clone) -> None:
    """A parameter that starts as `derive(source)`. In static mode, the startup program computes that."""
    vars(layer).pop(name, None)
    value, is_static = derive(source), in_static_mode()
    made = layer.create_parameter(value.shape, Constant() if is_static else Assign(value), value.dtype)
    if is_static:
        persist(made, lambda read: derive(read(source)))
    layer.add_parameter(name, made)


class _WeightNorm:
    """The hook that computes a weight from its direction and its length."""

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, dim

    def length(self, v: Tensor) -> Tensor:
        others = [axis for axis in range(v.ndim) if axis != self.dim]
        return ((v * v).sum(others, keepdim=True) + 1e-12).sqrt() if others else v.abs()

    def __call__(self, layer: Layer, inputs: Any = None) -> None:
        v = getattr(layer, f"{self.name}_v")
        length = self.length(v)
        vars(layer)[self.name] = v * (getattr(layer, f"{self.name}_g").reshape(length.shape) / length)


def _hook_key(layer: Layer, kind: type, name: str) -> int | None:
    hooks: Any = layer._forward_pre_hooks
    return next((key for key in hooks if isinstance(hooks[key], kind) and hooks[key].name == name), None)


def weight_norm(layer: Layer, name: str = "weight", dim: int | None = 0) -> Layer:
    """Learn a weight as a direction `weight_v` and lengths `weight_g`: one per index of `dim`, one for None or -1.

    >>> layer = nn.utils.weight_norm(nn.Conv2D(3, 8, 1))
    >>> layer.weight_v.shape, layer.weight_g.shape
    (paddle.Size([8, 3, 1, 1]), paddle.Size([8]))
    """
    if _hook_key(layer, _WeightNorm, name) is not None:
        raise RuntimeError(f"{name} has weight_norm already")
    weight = layer._parameters[name]
    if dim is not None and not -weight.ndim <= dim < weight.ndim:
        raise AssertionError(f"dim {dim} is out of range for a weight of rank {weight.ndim}")
    hook = _WeightNorm(name, None if dim is None or dim == -1 else dim % weight.ndim)
    del layer._parameters[name]
    _replace_parameter(layer, f"{name}_v", weight)
    _replace_parameter(layer, f"{name}_g", weight, lambda v: hook.length(v).reshape([] if hook.dim is None else [-1]))
    layer.register_forward_pre_hook(hook)
    hook(layer)
    return layer


def remove_weight_norm(layer: Layer, name: str = "weight") -> Layer:
    """Undo `weight_norm`, keeping the weight's present value."""
    if (key := _hook_key(layer, _WeightNorm, name)) is None:
        raise InvalidArgument(f"{name} has no weight_norm")
    layer._forward_pre_hooks.pop(key)(layer)
    del layer._parameters[f"{name}_g"], layer._parameters[f"{name}_v"]
    _replace_parameter(layer, name, getattr(layer, name))
    return layer


@dataclass
class _SpectralNorm:
    """The hook that divides a weight by its largest singular value."""

    name: str
    dim: int
    steps: int
    eps: float

    def __call__(self, layer: Layer, inputs: Any) -> None:
        weight, u, v = (getattr(layer, f"{self.name}_{part}") for part in ("orig", "u", "v"))
        weight, left, right = spectrally_normalised(weight, u, v, self.dim, self.steps * layer.training, self.eps)
        u._store(left._value())
        v._store(right._value())
        vars(layer)[self.name] = weight


def spectral_norm(
    layer: Layer, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> Layer:
    """Divide a weight by its largest singular value, whose estimate improves with each call in training mode.

    >>> layer = nn.utils.spectral_norm(nn.Linear(3, 4))
    >>> sorted(layer.state_dict())
    ['bias', 'weight_orig', 'weight_u', 'weight_v']
    """
    if _hook_key(layer, _SpectralNorm, name) is not None:
        raise RuntimeError(f"{name} has spectral_norm already")
    if n_power_iterations < 1:
        raise InvalidArgument(f"n_power_iterations must be positive, got {n_power_iterations}")
    if dim is None:  # The axis of the outputs.
        dim = int(isinstance(layer, (Linear, _ConvTransposeNd)))
    weight = layer._parameters.pop(name)
    layer.add_parameter(f"{name}_orig", weight)
    for part, size in [("u", weight._shape[dim]), ("v", math.prod(weight._shape) // weight._shape[dim])]:
        layer.register_buffer(f"{name}_{part}", F.normalize(T.randn([size], weight.dtype), axis=0, epsilon=eps))
    vars(layer)[name] = weight * 1
    layer.register_forward_pre_hook(_SpectralNorm(name, dim, n_power_iterations, eps))
    return layer
