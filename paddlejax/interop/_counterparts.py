"""Which variable of a native NNX module holds each weight of a Paddle layer, and in what layout.

A port is a module, or only its parameters in nested dicts. Those have no classes, so their names tell what they are.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from flax import nnx

from paddlejax import nn
from paddlejax._core.errors import InvalidArgument
from paddlejax.interop._cells import gates_of
from paddlejax.interop._pairing import Place, holds, joined, layers_of, part_at, renamed, values_of
from paddlejax.nn.layer.norm import _InstanceNormBase, _RunningNorm
from paddlejax.nn.layer.rnn import _GATES, _Cell

Layout = Callable[[np.ndarray], np.ndarray]


class Link(NamedTuple):
    """The variable at `place` holds the sum of the Paddle weights at the paths `sources`. Most have one."""

    sources: tuple[str, ...]
    place: Place


def _link(source: str, target: str, layout: Layout = np.asarray) -> Link:
    return Link((source,), Place(target, layout))


def conv_kernel(weight: np.ndarray) -> np.ndarray:
    return np.moveaxis(weight, (1, 0), (-2, -1))


def flipped_kernel(weight: np.ndarray) -> np.ndarray:
    return np.flip(conv_kernel(weight), tuple(range(weight.ndim - 2))).swapaxes(-1, -2)


def _moved(**sources: str) -> Callable[[nn.Layer, object], list[Link]]:
    return lambda layer, module: [_link(old, new) for new, old in sources.items() if old in layer.state_dict()]


def _conv(layer: nn.Layer, module: object) -> list[Link]:
    return [_link("weight", "kernel", conv_kernel)]


def _conv_transpose(layer: nn.Conv2DTranspose, module: object) -> list[Link]:
    if layer._groups != 1:
        raise InvalidArgument("nnx.ConvTranspose has no groups")
    if isinstance(module, nnx.ConvTranspose):
        return [_link("weight", "kernel", conv_kernel if module.transpose_kernel else flipped_kernel)]
    kernel, weight = part_at(module, "kernel"), values_of(layer.weight)
    fitting = [layout for layout in (conv_kernel, flipped_kernel) if layout(weight).shape == np.shape(kernel)]
    if len(fitting) > 1 and not (fitting := [layout for layout in fitting if holds(kernel, layout(weight))]):
        raise InvalidArgument("only equal weights tell whether it has transpose_kernel, so copy them first")
    return [_link("weight", "kernel", fitting[0] if fitting else flipped_kernel)]


def _prelu(layer: nn.PReLU, module: object) -> list[Link]:
    return [
        _link("_weight", "negative_slope", np.asarray if np.ndim(part_at(module, "negative_slope")) else np.squeeze)
    ]


def _attention(layer: nn.MultiHeadAttention, module: object) -> list[Link]:
    heads = layer.num_heads, layer.head_dim
    found = [_link("out_proj.weight", "out.kernel", lambda weight: weight.reshape(*heads, -1))]
    for name in "query", "key", "value":
        found.append(_link(f"{name[0]}_proj.weight", f"{name}.kernel", lambda weight: weight.reshape(-1, *heads)))
        if f"{name[0]}_proj.bias" in layer.state_dict():
            found.append(_link(f"{name[0]}_proj.bias", f"{name}.bias", lambda bias: bias.reshape(heads)))
    return found + _moved(**{"out.bias": "out_proj.bias"})(layer, module)


def _cell(layer: _Cell, module: object) -> list[Link]:
    """The gates come in the same order. Where the port has one bias, it holds the sum of Paddle's two."""
    if gates_of(module) != _GATES[layer._mode]:
        raise InvalidArgument(f"a {type(layer).__name__} does not pair with a cell that has other gates")
    is_by_gate = part_at(module, "dense_h") is None
    sides = {
        "ih": ["ii", "if_", "ig", "io"] if is_by_gate else ["dense_i"],
        "hh": ["hi", "hf", "hg", "ho"] if is_by_gate else ["dense_h"],
    }
    biased = [side for side, denses in sides.items() if part_at(module, f"{denses[0]}.bias") is not None]
    if layer._mode == "GRU" and len(biased) == 1:  # The reset gate multiplies the candidate's share of bias_hh.
        lacking, dense = ("bias_hh", "dense_h") if biased == ["ih"] else ("bias_ih", "dense_i")
        if values_of(getattr(layer, lacking))[-layer.hidden_size :].any():
            raise InvalidArgument(
                f"the cell has no place for the last third of {lacking}, which is not zero: "
                f"replace its {dense} with an nnx.Linear that has a bias"
            )
    found = []
    for side, denses in sides.items():
        biases = (f"bias_{side}", *(f"bias_{other}" for other in sides if other not in biased))
        for index, dense in enumerate(denses):
            layout = partial(_gate, index, len(denses))
            found.append(_link(f"weight_{side}", f"{dense}.kernel", layout))
            found += [Link(biases, Place(f"{dense}.bias", layout))] * (side in biased)
    return found


def _gate(index: int, count: int, stacked: np.ndarray) -> np.ndarray:
    return np.split(stacked, count)[index].T


# A weight that a row leaves out, such as `bias`, keeps its name and layout.
_COUNTERPARTS: list[tuple[type, type | tuple[type, ...], Callable[..., list[Link]]]] = [
    (nnx.Linear, nn.Linear, _moved(kernel="weight")),
    (nnx.Conv, (nn.Conv1D, nn.Conv2D, nn.Conv3D), _conv),
    (nnx.ConvTranspose, (nn.Conv1DTranspose, nn.Conv2DTranspose, nn.Conv3DTranspose), _conv_transpose),
    (nnx.Embed, nn.Embedding, _moved(embedding="weight")),
    (nnx.BatchNorm, _RunningNorm, _moved(scale="weight", mean="_mean", var="_variance")),
    (nnx.LayerNorm, nn.LayerNorm, _moved(scale="weight")),
    (nnx.GroupNorm, nn.GroupNorm, _moved(scale="weight")),
    (nnx.InstanceNorm, _InstanceNormBase, _moved()),
    (nnx.PReLU, nn.PReLU, _prelu),
    (nnx.MultiHeadAttention, nn.MultiHeadAttention, _attention),
    (nnx.RMSNorm, nn.Layer, _moved(scale="weight")),  # Each Paddle model brings its own class.
]


def links(root: nn.Layer, port: object, names: Mapping[str, str], problems: list[str]) -> Iterator[Link]:
    """Where each of a model's weights belongs, whether or not the port has a variable there."""
    left = dict.fromkeys(root.state_dict())
    for path, layer in layers_of(root).items():
        own = {name for name in layer.state_dict() if joined(path, name) in left}
        try:
            found = _links_of(layer, part_at(port, home := renamed(path, names))) if own else []
            if missing := [name for link in found for name in link.sources if name not in own]:
                raise InvalidArgument(f"it has no weight {missing[0]!r}")  # `weight_norm`, for one, takes it away.
        except InvalidArgument as error:
            problems.append(f"{path or 'the model'}: {error.cause}")
            continue
        for sources, place in found:
            sources = tuple(joined(path, name) for name in sources)
            yield Link(sources, place._replace(path=joined(home, place.path)))
            for name in sources:
                left.pop(name, None)
    yield from (_link(path, renamed(path, names)) for path in left)


def _links_of(layer: nn.Layer, module: object) -> list[Link]:
    if isinstance(layer, _Cell) and gates_of(module):
        return _cell(layer, module)
    for theirs, ours, convert in _COUNTERPARTS:
        if isinstance(module, theirs):
            if not isinstance(layer, ours):
                raise InvalidArgument(f"a {type(layer).__name__} does not pair with nnx.{theirs.__name__}")
            return convert(layer, module)
        if isinstance(module, dict) and isinstance(layer, ours) and "weight" not in module:
            found = convert(layer, module)
            if found and part_at(module, found[0].place.path) is not None:
                return found
    return []
