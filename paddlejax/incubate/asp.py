"""Structured sparsity, in dygraph: `n` zeros in every `m` weights along the input axis."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from paddlejax import nn
from paddlejax._core.errors import Unimplemented
from paddlejax._eager.graph_mode import require_dynamic
from paddlejax._eager.tensor import Tensor
from paddlejax.tensor._operands import new_tensor

__all__ = [
    "add_supported_layer", "calculate_density", "decorate", "prune_model", "reset_excluded_layers",
    "set_excluded_layers",
]  # fmt: skip

_pruners: dict[str, Any] = {nn.Linear.__name__: None, nn.Conv2D.__name__: None}
_excluded: set[str] = set()
_masks: weakref.WeakKeyDictionary[nn.Layer, Tensor] = weakref.WeakKeyDictionary()


def calculate_density(x: Any) -> float:
    """The share of elements that are not zero."""
    return float(np.mean(np.asarray(x) != 0))


def add_supported_layer(layer: Any, pruning_func: Callable[..., Any] | None = None) -> None:
    """Prune a class too. `pruning_func(weight, m, n, mask_algo, name)` gives the pruned array and its mask."""
    _pruners[layer if isinstance(layer, str) else getattr(layer, "__name__", type(layer).__name__)] = pruning_func


def set_excluded_layers(param_names: Iterable[str], main_program: Any = None) -> None:
    """Leave the parameters whose names hold one of these as they are, whatever program they are in."""
    _excluded.update(param_names)


def reset_excluded_layers(main_program: Any = None) -> None:
    """Undo `set_excluded_layers`."""
    _excluded.clear()


def _mask(weight: np.ndarray, n: int, m: int) -> np.ndarray:
    rows = np.moveaxis(np.abs(weight), axis := int(weight.ndim > 2), -1)
    groups = np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, -rows.shape[-1] % m)]).reshape(*rows.shape[:-1], -1, m)
    kept = (groups.argsort().argsort() >= n) | (rows.shape[-1] < m)
    return np.moveaxis(kept.reshape(*rows.shape[:-1], -1)[..., : rows.shape[-1]], -1, axis)


def prune_model(
    model: nn.Layer, n: int = 2, m: int = 4, mask_algo: str = "mask_1d", with_mask: bool = True
) -> dict[str, Tensor]:
    """Zero the smallest weights, and return the masks. With `with_mask`, a decorated optimizer keeps them zero."""
    require_dynamic("prune_model")
    if mask_algo != "mask_1d":
        raise Unimplemented(f"prune_model with mask_algo={mask_algo!r}; there is only mask_1d")
    masks = {}
    for layer in model.sublayers(include_self=True):
        if type(layer).__name__ in _pruners and not any(each in layer.weight.name for each in _excluded):
            weight, own = layer.weight, _pruners[type(layer).__name__]
            mask = own(weight.numpy(), m, n, mask_algo, weight.name)[1] if own else _mask(weight.numpy(), n, m)
            masks[weight.name] = new_tensor(mask, weight.dtype)
            weight.set_value(weight * masks[weight.name])
            if with_mask:
                _masks[layer] = masks[weight.name]
    return masks


def decorate(optimizer: Any) -> Any:
    """`optimizer` itself, whose steps now leave pruned weights at zero."""
    require_dynamic("asp.decorate")

    class Masked(type(optimizer)):  # type: ignore[misc]
        def step(self) -> None:
            super().step()
            own = set(map(id, self._parameters()))
            for layer, mask in _masks.items():
                if id(layer.weight) in own:
                    layer.weight.set_value(layer.weight.detach() * mask)

    optimizer.__class__ = Masked
    return optimizer
