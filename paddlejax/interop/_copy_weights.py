"""Weights from Paddle layers into their native NNX counterparts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx

from paddlejax import nn
from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax.interop._pairing import check_names, joined, layers_of, part_at, renamed, values_of
from paddlejax.nn.layer.norm import _InstanceNormBase, _RunningNorm

_Arrays = dict[str, Any]
# It removes the weights that it uses from a layer's, and returns them in NNX's names and layouts.
_Converter = Callable[[_Arrays, Any, Any], _Arrays]


def _moved(**sources: str) -> _Converter:
    return lambda weights, layer, module: {new: weights.pop(old) for new, old in sources.items() if old in weights}


def _conv(weights: _Arrays, layer: Any, module: Any) -> _Arrays:
    return {"kernel": np.moveaxis(weights.pop("weight"), (1, 0), (-2, -1))}


def _conv_transpose(weights: _Arrays, layer: Any, module: Any) -> _Arrays:
    if layer._groups != 1:
        raise InvalidArgument("nnx.ConvTranspose has no groups")
    kernel = _conv(weights, layer, module)["kernel"]
    flipped = np.flip(kernel, tuple(range(layer._rank))).swapaxes(-1, -2)
    return {"kernel": kernel if module.transpose_kernel else flipped}


def _prelu(weights: _Arrays, layer: Any, module: Any) -> _Arrays:
    slopes = weights.pop("_weight")
    return {"negative_slope": slopes if module.negative_slope.ndim else slopes.squeeze()}


def _attention(weights: _Arrays, layer: Any, module: Any) -> _Arrays:
    heads = layer.num_heads, layer.head_dim
    arrays = {"out.kernel": weights.pop("out_proj.weight").reshape(*heads, -1)}
    for name in "query", "key", "value":
        arrays[f"{name}.kernel"] = weights.pop(f"{name[0]}_proj.weight").reshape(-1, *heads)
        if f"{name[0]}_proj.bias" in weights:
            arrays[f"{name}.bias"] = weights.pop(f"{name[0]}_proj.bias").reshape(heads)
    return arrays | _moved(**{"out.bias": "out_proj.bias"})(weights, layer, module)


def _cell(weights: _Arrays, layer: Any, module: Any) -> _Arrays:
    """The gates come in the same order, but NNX has one bias where Paddle has two."""
    if isinstance(module, nnx.GRUCell) and weights["bias_hh"][-layer.hidden_size :].any():
        raise InvalidArgument("nnx.GRUCell has no place for the last third of bias_hh, which is not zero")
    return {
        "dense_i.kernel": weights.pop("weight_ih").T,
        "dense_h.kernel": weights.pop("weight_hh").T,
        f"dense_{'h' if layer._mode == 'LSTM' else 'i'}.bias": weights.pop("bias_ih") + weights.pop("bias_hh"),
    }


def _gate_by_gate(weights: _Arrays, layer: Any, module: Any) -> _Arrays:
    gates = {"dense_i": ("ii", "if_", "ig", "io"), "dense_h": ("hi", "hf", "hg", "ho")}
    return {
        name.replace(dense, gate): part
        for name, stacked in _cell(weights, layer, module).items()
        for dense in name.split(".")[:1]
        for gate, part in zip(gates[dense], np.split(stacked, 4, axis=-1))
    }


# A weight that the converter leaves, such as `bias`, keeps its name and layout.
_COUNTERPARTS: list[tuple[type, Any, _Converter]] = [
    (nnx.Linear, nn.Linear, _moved(kernel="weight")),
    (nnx.Conv, (nn.Conv1D, nn.Conv2D, nn.Conv3D), _conv),
    (nnx.ConvTranspose, (nn.Conv1DTranspose, nn.Conv2DTranspose, nn.Conv3DTranspose), _conv_transpose),
    (nnx.Embed, nn.Embedding, _moved(embedding="weight")),
    (nnx.BatchNorm, _RunningNorm, _moved(scale="weight", mean="_mean", var="_variance")),
    (nnx.LayerNorm, nn.LayerNorm, _moved(scale="weight")),
    (nnx.GroupNorm, nn.GroupNorm, _moved(scale="weight")),
    (nnx.InstanceNorm, _InstanceNormBase, _moved()),
    (nnx.RMSNorm, nn.Layer, _moved(scale="weight")),  # Each Paddle model brings its own class.
    (nnx.PReLU, nn.PReLU, _prelu),
    (nnx.MultiHeadAttention, nn.MultiHeadAttention, _attention),
    (nnx.SimpleCell, nn.SimpleRNNCell, _cell),
    (nnx.GRUCell, nn.GRUCell, _cell),
    (nnx.OptimizedLSTMCell, nn.LSTMCell, _cell),
    (nnx.LSTMCell, nn.LSTMCell, _gate_by_gate),
]


def copy_weights(layer: nn.Layer, nnx_module: nnx.Module, names: Mapping[str, str] | None = None) -> None:
    """Copy a Layer's weights and statistics into a port made of NNX's own modules, in their layouts and dtypes.

    Parts pair by path. `names` maps the path of a Paddle layer or weight to the NNX path, where they differ.
    Nothing is written unless everything pairs, and the error lists all that does not.
    """
    if not isinstance(layer, nn.Layer) or not isinstance(nnx_module, nnx.Module):
        got = f"{type(layer).__name__} and {type(nnx_module).__name__}"
        raise InvalidType(f"copy_weights takes a Layer and an nnx.Module, got {got}")
    names, state = names or {}, layer.state_dict()
    check_names(names, [*layers_of(layer), *state])
    problems: list[str] = []
    writes: dict[int, tuple[Any, Any]] = {}
    placed = set()
    for sources, arrays in _converted(layer, nnx_module, names, problems):
        variables = {path: part_at(nnx_module, path) for path in arrays}
        if all(isinstance(variable, nnx.Variable) for variable in variables.values()):
            placed |= {id(state[source]) for source in sources}
        for path, variable in variables.items():
            if not isinstance(variable, nnx.Variable):
                continue
            array = arrays[path]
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


def _converted(
    root: nn.Layer, port: nnx.Module, names: Mapping[str, str], problems: list[str]
) -> Iterator[tuple[list[str], _Arrays]]:
    """The paths of some Paddle weights, with the arrays that they give by NNX path."""
    left = root.state_dict()
    for path, layer in layers_of(root).items():
        module = part_at(port, home := renamed(path, names))
        own = [name for name in layer.state_dict() if joined(path, name) in left]
        for theirs, ours, convert in _COUNTERPARTS:
            if not own or not isinstance(module, theirs):
                continue
            weights = {name: values_of(left[joined(path, name)]) for name in own}
            try:
                if not isinstance(layer, ours):
                    raise InvalidArgument(f"a {type(layer).__name__} does not pair with nnx.{theirs.__name__}")
                arrays = convert(weights, layer, module)
            except (InvalidArgument, KeyError) as error:  # `weight_norm`, for one, takes a weight away.
                cause = error.cause if isinstance(error, InvalidArgument) else f"it has no weight {error}"
                problems.append(f"{path or 'the model'}: {cause}")
                continue
            used = [joined(path, name) for name in own if name not in weights]
            left = {name: tensor for name, tensor in left.items() if name not in used}
            yield used, {joined(home, name): array for name, array in arrays.items()}
    for path, tensor in left.items():
        yield [path], {renamed(path, names): values_of(tensor)}
