"""Finds the part of a port that stands for a part of a Paddle model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.tensor import Tensor
from paddlejax.nn.layer.layers import Layer


class Place(NamedTuple):
    """Where a port keeps a Paddle weight: the variable's dotted path, and the change of layout."""

    path: str
    convert: Callable[[np.ndarray], np.ndarray]


def check_names(names: Mapping[str, str], paths: Iterable[str]) -> None:
    """Refuse a key of `names` that is none of the Paddle model's `paths`."""
    if unknown := sorted(names.keys() - set(paths)):
        raise InvalidArgument(f"names has {unknown}, which the Paddle model lacks")


def joined(*paths: str) -> str:
    """Paths end to end. The model's own is empty."""
    return ".".join(filter(None, paths))


def renamed(path: str, names: Mapping[str, str]) -> str:
    """`path` with its longest start that is a key of `names` replaced."""
    parts = path.split(".")
    for count in range(len(parts), -1, -1):
        if (start := joined(*parts[:count])) in names:
            return joined(names[start], *parts[count:])
    return path


def part_at(node: Any, path: str) -> Any:
    """What an NNX module or nested dicts hold at a dotted path, or None. A Sequential's `layers.0` may be `0`."""
    for name in filter(None, path.split(".")):
        if isinstance(node, nnx.Sequential) and name.isdecimal():
            node = node.layers
        elif isinstance(node, Mapping) and name.isdecimal() and name not in node:
            node = node.get("layers")
        if isinstance(node, Sequence) and name.isdecimal():
            node = node[int(name)] if int(name) < len(node) else None
        else:
            node = node.get(name) if isinstance(node, Mapping) else getattr(node, name, None)
    return node


def layers_of(layer: Layer) -> dict[str, Layer]:
    """A layer and all below it, by path. One that is shared comes under each of its paths."""
    return dict(layer.named_sublayers(include_self=True, remove_duplicate=False))


def values_of(tensor: Tensor) -> np.ndarray:
    """A copy of a tensor's elements. `numpy()` alone gives bfloat16 as bits."""
    return np.array((tensor.astype("float32") if tensor._dtype.name == "bfloat16" else tensor).numpy())


def holds(array: object, values: np.ndarray) -> bool:
    """Whether a port's `array` is a copy of `values`. A traced one cannot tell."""
    if not isinstance(array, (np.ndarray, jax.Array)) or isinstance(array, jax.core.Tracer):
        return False
    return array.shape == values.shape and np.array_equal(array, values.astype(array.dtype))
