"""Pairs a tree of parameters with an optimizer's, which have no paths, by what they hold."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence

import jax
import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.tensor import Tensor
from paddlejax.interop._counterparts import Layout, conv_kernel, flipped_kernel
from paddlejax.interop._optax.recipes import Recipe
from paddlejax.interop._optax.state import Progress
from paddlejax.interop._pairing import Place, holds, values_of

_Lookalikes = list[tuple[list[Tensor], list[str]]]  # Parameters, and the paths of the arrays that they may be.


def pair_by_value(
    arrays: Mapping[str, jax.Array],
    parameters: Sequence[Tensor],
    recipes: Mapping[int, Recipe],
    progress: Mapping[int, Progress],
) -> list[tuple[Tensor, Place]]:
    """Each array that is trained, with its parameter or one that is treated alike."""

    def are_alike(tensors: Sequence[Tensor]) -> bool:
        return len({recipes[id(each)] for each in tensors}) == 1 and not any(progress[id(x)].tensors for x in tensors)

    is_all = sum(map(_size, parameters)) == sum(array.size for array in arrays.values())
    if is_all and are_alike(parameters) and not recipes[id(parameters[0])].needs_whole_tensor:
        return [(parameters[0], Place(path, np.asarray)) for path in arrays]
    groups = _by_contents(arrays, parameters)
    if not (is_copy := all(len(tensors) <= len(paths) for tensors, paths in groups)):
        groups = _lookalikes(parameters, arrays, _size, lambda array: array.size)
    pairs = []
    for tensors, paths in _split_by_siblings(groups) if is_copy else groups:
        if len(tensors) > len(paths) or not (is_copy or is_all):
            raise _unclear(f"the arrays are not copies of the optimizer's {len(parameters)} parameters")
        if len(paths) > 1 and not (len(tensors) == len(paths) and are_alike(tensors)):
            raise _unclear(f"{paths[0]} and {paths[1]} look the same, but the optimizer treats them differently")
        for tensor, path in zip(tensors, paths):
            layout = _layout(tensor, path, arrays[path], is_copy) if progress[id(tensor)].tensors else np.asarray
            pairs.append((tensor, Place(path, layout)))
    return pairs


def _by_contents(arrays: Mapping[str, jax.Array], parameters: Sequence[Tensor]) -> _Lookalikes:
    """Compared in the narrowest dtype, to which a copy may have been rounded."""
    if not arrays or any(isinstance(array, jax.core.Tracer) for array in arrays.values()):
        return [(list(parameters), [])]
    dtype = min((array.dtype for array in arrays.values()), key=lambda each: each.itemsize)

    def digest(array: np.ndarray | jax.Array) -> tuple[int, int, int]:
        """The same in any layout."""
        bits = np.asarray(array).astype(dtype).ravel().view(f"u{dtype.itemsize}")
        return bits.size, int(bits.sum(dtype=np.uint64)), int(np.bitwise_xor.reduce(bits))

    return _lookalikes(parameters, arrays, lambda tensor: digest(values_of(tensor)), digest)


def _lookalikes(
    parameters: Sequence[Tensor],
    arrays: Mapping[str, jax.Array],
    ours: Callable[[Tensor], Hashable],
    theirs: Callable[[jax.Array], Hashable],
) -> _Lookalikes:
    groups: dict[Hashable, tuple[list[Tensor], list[str]]] = defaultdict(lambda: ([], []))
    for tensor in parameters:
        groups[ours(tensor)][0].append(tensor)
    for path, array in arrays.items():
        groups[theirs(array)][1].append(path)
    return [group for group in groups.values() if group[0]]


def _split_by_siblings(groups: _Lookalikes) -> _Lookalikes:
    """Fresh biases are all zero, but `linear_3.b_0` lies beside the array that is `linear_3.w_0`."""
    homes = {_owner(tensors[0].name): _owner(paths[0]) for tensors, paths in groups if len(paths) == 1}
    split: _Lookalikes = []
    for tensors, paths in groups:
        unknown = []
        for tensor in tensors:
            beside = [path for path in paths if _owner(path) == homes.get(_owner(tensor.name))]
            if len(beside) == 1 and _owner(tensor.name):
                split.append(([tensor], beside))
                paths = [path for path in paths if path not in beside]
            else:
                unknown.append(tensor)
        split += [(unknown, paths)] * bool(unknown)
    return split


def _layout(tensor: Tensor, path: str, array: jax.Array, is_copy: bool) -> Layout:
    """The one change of layout that gives `array`."""
    values = values_of(tensor)
    layouts: list[Layout] = [np.asarray if values.ndim == array.ndim else lambda each: each.reshape(array.shape)]
    layouts += [np.transpose] if values.ndim == 2 else [conv_kernel, flipped_kernel] if values.ndim > 2 else []
    layouts = [each for each in layouts if each(values).shape == array.shape]
    layouts = [each for each in layouts if holds(array, each(values))] if is_copy else layouts
    positions = np.arange(values.size).reshape(values.shape) if layouts[1:] else values
    if not layouts or not all(np.array_equal(each(positions), layouts[0](positions)) for each in layouts[1:]):
        raise _unclear(f"the layout of {path} cannot be told from its elements")
    return layouts[0]


def _size(tensor: Tensor) -> int:
    return math.prod(tensor._shape)


def _owner(name: str) -> str:
    return name.rpartition(".")[0]


def _unclear(reason: str) -> InvalidArgument:
    return InvalidArgument(f"{reason}; to pair them by path, call to_optax(optimizer, layer)")
