"""Pairs a tree of parameters with a Layer's, as `copy_weights` pairs a module."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import jax
import numpy as np
from flax.traverse_util import unflatten_dict

from paddlejax import nn
from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.tensor import Tensor
from paddlejax.interop._cells import gates_of, recurrent_layers
from paddlejax.interop._counterparts import links
from paddlejax.interop._optax.recipes import Recipe
from paddlejax.interop._pairing import Place, holds, part_at, renamed, values_of


def pair_by_path(
    arrays: Mapping[str, jax.Array], layer: nn.Layer, names: Mapping[str, str], recipes: Mapping[int, Recipe]
) -> list[tuple[Tensor, Place]]:
    """Each parameter that has a recipe, with its places among the `arrays`."""
    port, state = unflatten_dict(dict(arrays), sep="."), layer.state_dict()
    paths = unflatten_dict({path: path for path in arrays}, sep=".")
    problems: list[str] = []
    pairs: dict[str, tuple[Tensor, Place]] = {}
    reached = set()
    for sources, place in links(layer, port, {**_cell_names(layer, arrays, port, names), **names}, problems):
        if not isinstance(path := part_at(paths, place.path), str):
            continue
        reached.add(path)
        first, *others = tensors = [state[source] for source in sources]
        if not any(id(each) in recipes for each in tensors):
            continue
        if any(id(each) in recipes or values_of(each).any() for each in others):
            problems.append(f"{path} is the sum of {' and '.join(sources)}: give the cell both biases to train them")
        elif (shape := place.convert(np.broadcast_to(0, first._shape)).shape) != arrays[path].shape:
            problems.append(f"{path} has shape {arrays[path].shape}, but Paddle's gives {shape}")
        if pairs.setdefault(path, (first, place._replace(path=path)))[0] is not first:
            problems.append(f"{path} is shared, but Paddle has different weights for it")
    problems += [f"{path} stands for nothing in the layer" for path in arrays if path not in reached]
    problems = problems or _uneven(state, pairs, arrays, recipes)
    if problems:
        raise InvalidArgument("\n  ".join(["the parameters do not pair (`names` pairs paths that differ):", *problems]))
    return list(pairs.values())


def _uneven(
    state: Mapping[str, Tensor],
    pairs: Mapping[str, tuple[Tensor, Place]],
    arrays: Mapping[str, jax.Array],
    recipes: Mapping[int, Recipe],
) -> list[str]:
    """A complaint about each trained weight whose elements the port does not have exactly once."""
    sizes: Counter[int] = Counter()
    problems = []
    for path, (tensor, _) in pairs.items():
        sizes[id(tensor)] += arrays[path].size
        if arrays[path].size < np.prod(tensor._shape) and recipes[id(tensor)].needs_whole_tensor:
            problems.append(f"{path} is a part of a weight whose whole norm counts: use nnx.OptimizedLSTMCell")
    for name, tensor in state.items():
        if id(tensor) in recipes and sizes[id(tensor)] != np.prod(tensor._shape):
            problems.append(f"Paddle's {name} has {'several copies' if sizes[id(tensor)] else 'no place'} in the port")
    if strangers := recipes.keys() - set(map(id, state.values())):
        problems.append(f"the layer lacks {len(strangers)} of the parameters that the optimizer trains")
    return problems


def _cell_names(
    layer: nn.Layer, arrays: Mapping[str, jax.Array], port: object, names: Mapping[str, str]
) -> dict[str, str]:
    """A tree has lost the order and the directions by which `copy_weights` paired cells, but has their weights."""
    kernels = {
        ".".join(path.split(".")[:-2]): array
        for path, array in arrays.items()
        if path.split(".")[-2:] in (["dense_h", "kernel"], ["hi", "kernel"])
    }
    found = {}
    for cells in recurrent_layers(layer).values():
        for path, cell in cells.items():
            weight = values_of(cell.weight_hh).T
            homes = [home for home, kernel in kernels.items() if holds(kernel, weight[:, : kernel.shape[-1]])]
            if len(homes) == 1 and not gates_of(part_at(port, renamed(path, names))):
                found[path] = homes[0]
    return found
