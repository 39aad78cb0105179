"""Weights from Paddle layers into their native NNX counterparts."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from flax import nnx

from paddlejax import nn
from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax.interop._cells import with_cells
from paddlejax.interop._counterparts import links
from paddlejax.interop._pairing import check_names, joined, layers_of, part_at, values_of


def copy_weights(layer: nn.Layer, nnx_module: nnx.Module, names: Mapping[str, str] | None = None) -> None:
    """Copy a Layer's weights and statistics into a port made of NNX's own modules, in their layouts and dtypes.

    Parts pair by path, and the cells of a recurrent layer by depth and direction. `names` maps the path of a Paddle
    layer or weight to the NNX path, where they differ. Nothing is written unless everything pairs, and the error lists
    all that does not.
    """
    if not isinstance(layer, nn.Layer) or not isinstance(nnx_module, nnx.Module):
        got = f"{type(layer).__name__} and {type(nnx_module).__name__}"
        raise InvalidType(f"copy_weights takes a Layer and an nnx.Module, got {got}")
    names, state = names or {}, layer.state_dict()
    check_names(names, [*layers_of(layer), *state])
    problems: list[str] = []
    writes: dict[int, tuple[nnx.Variable, np.ndarray]] = {}
    placed = set()
    for sources, (path, convert) in links(layer, nnx_module, with_cells(layer, nnx_module, names), problems):
        if not isinstance(variable := part_at(nnx_module, path), nnx.Variable):
            continue
        placed |= {id(state[source]) for source in sources}
        array = convert(functools.reduce(np.add, [values_of(state[source]) for source in sources]))
        if variable.shape != array.shape:
            problems.append(f"{path} has shape {variable.shape} in NNX, but Paddle's gives {array.shape}")
        if not np.array_equal(writes.setdefault(id(variable), (variable, array))[1], array, equal_nan=True):
            problems.append(f"{path} is shared in NNX, but Paddle has different weights for it")
    problems += [f"Paddle's {path} has no place in NNX" for path, each in state.items() if id(each) not in placed]
    problems += [
        f"NNX's {joined(*map(str, path))} gets nothing from Paddle"
        for path, each in nnx.iter_graph(nnx_module)
        if isinstance(each, (nnx.Param, nnx.BatchStat)) and id(each) not in writes
    ]
    if problems:
        raise InvalidArgument("\n  ".join(["no weights were copied (`names` pairs paths that differ):", *problems]))
    for variable, array in writes.values():
        variable[...] = jnp.asarray(array, variable.dtype)
