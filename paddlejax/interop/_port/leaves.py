"""Paddle's layers that Flax has a module for."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from paddlejax import nn
from paddlejax._eager.tensor import Tensor
from paddlejax.interop._port.image_spellings import edges
from paddlejax.interop._port.initialisers import initialiser
from paddlejax.interop._port.sites import Layout
from paddlejax.interop._port.trees import literal
from paddlejax.nn.layer.conv import _ConvNd, _ConvTransposeNd
from paddlejax.nn.layer.layers import Layer
from paddlejax.nn.layer.norm import _BatchNormBase, _InstanceNormBase
from paddlejax.nn.layer.rnn import RNNBase, _Cell
from paddlejax.nn.utils import _SpectralNorm, _WeightNorm

DROPOUTS = (nn.Dropout, nn.Dropout2D, nn.Dropout3D)
_CELLS = {"LSTM": "nnx.OptimizedLSTMCell", "GRU": "nnx.GRUCell", "RNN_TANH": "nnx.SimpleCell"}
_CELLS["RNN_RELU"] = "partial(nnx.SimpleCell, activation_fn=nnx.relu)"
_CELL_WEIGHTS = {"weight_ih": "dense_i.kernel", "weight_hh": "dense_h.kernel"}
_CELL_WEIGHTS |= {"bias_ih": "dense_i.bias", "bias_hh": "dense_h.bias"}


@dataclass
class Leaf:
    """`weights` has each tensor's path in the module, and the order of its axes there if that is another."""

    module: str
    options: Mapping[str, object]  # The source of each, or a plain value.
    weights: dict[str, tuple[Tensor | None, tuple[int, ...] | None]] = field(default_factory=dict)
    layout: Layout = Layout.PLAIN  # With AXES, it has an option `axis`.
    then: str = "{}"  # What goes around the module,
    inside: str = ""  # the path from that to the module,
    around: dict[str, Tensor] = field(default_factory=dict)  # and its own weights.

    @property
    def paths(self) -> dict[str, tuple[Tensor, tuple[int, ...] | None]]:
        """All weights that there are, by their paths from the outside."""
        own = {self.inside + name: (x, order) for name, (x, order) in self.weights.items() if x is not None}
        return own | {name: (each, None) for name, each in self.around.items()}

    def text(self, axis: int = -1) -> str:
        options = {**self.options, **({"axis": axis} if self.layout is Layout.AXES else {})}
        for name, (weight, order) in self.weights.items():
            if weight is not None and "." not in name and name in ("kernel", "bias", "scale", "embedding"):
                shape = [weight._shape[each] for each in order] if order else weight._shape
                usual = {"bias": "nnx.initializers.zeros", "scale": "nnx.initializers.ones"}.get(name)
                usual = usual or ("he_normal" if self.module == "nnx.Conv" else "xavier_uniform")
                options[f"{name}_init"] = initialiser(weight, shape) or usual
            elif name in ("bias", "scale"):
                options[f"{name}_init"] = f"nnx.initializers.{'zeros' if name == 'bias' else 'ones'}"
        listed = [f"{key}={each if isinstance(each, str) else literal(each)}" for key, each in options.items()]
        return self.then.format(f"{self.module}({', '.join(listed)}{', rngs=rngs' * (self.module != 'nnx.PReLU')})")


def _one(numbers: list[int]) -> object:
    return numbers[0] if len(set(numbers)) == 1 else tuple(numbers)


def _images(layer: Layer) -> Layout:
    return Layout.PLAIN if layer._data_format.endswith("C") else Layout.IMAGE


def _linear(layer: Layer) -> Leaf:
    options = dict(zip(("in_features", "out_features"), layer.weight._shape)) | {"use_bias": layer.bias is not None}
    return Leaf("nnx.Linear", options, {"kernel": (layer.weight, None), "bias": (layer.bias, None)})


def _conv(layer: Layer) -> Leaf | None:
    rank, is_transposed = layer._rank, layer._transposed
    padding = edges(layer._padding, rank, _images(layer) is Layout.PLAIN)
    dilation = [1] * rank if padding == "SAME" else layer._dilation
    reach = [step * (size - 1) for size, step in zip(layer._kernel_size, dilation)]
    last: dict[str, object] = {"feature_group_count": layer._groups}
    if is_transposed:
        if layer._groups > 1 or isinstance(padding, str):
            return None
        extras = np.broadcast_to(layer.output_padding, rank).tolist()
        padding = [(n - low, n - high + extra) for n, (low, high), extra in zip(reach, padding, extras)]
        last = {"transpose_kernel": True}
    elif layer._padding_mode != "zeros":
        if layer._padding_mode == "replicate" or padding != [(n / 2, n / 2) for n in reach]:
            return None
        padding = layer._padding_mode.upper()
    is_even = not is_transposed and isinstance(padding, list) and len({n for pair in padding for n in pair}) == 1
    options = {
        "in_features": layer._in_channels,
        "out_features": layer._out_channels,
        "kernel_size": tuple(layer._kernel_size),
        "strides": tuple(layer._stride) if is_transposed else _one(layer._stride),
        "padding": padding[0][0] if is_even else literal(padding),
        "kernel_dilation": None if is_transposed and set(dilation) == {1} else _one(dilation),
        **last,
        "use_bias": layer.bias is not None,
    }
    weights = {"kernel": (layer.weight, (*range(2, rank + 2), 1, 0)), "bias": (layer.bias, None)}
    return Leaf(f"nnx.Conv{'Transpose' * is_transposed}", options, weights, _images(layer))


def _embedding(layer: Layer) -> Leaf | None:
    options = dict(zip(("num_embeddings", "features"), layer.weight._shape))
    if layer._padding_idx is not None:
        options["padding_idx"] = layer._padding_idx % len(layer.weight)
    leaf = Leaf("PaddedEmbed" if len(options) > 2 else "nnx.Embed", options, {"embedding": (layer.weight, None)})
    return None if layer._max_norm or layer._scale_grad_by_freq else leaf


def _norm(module: str, layer: Layer, scale: Tensor | None, layout: Layout, **options: object) -> Leaf:
    options |= {"epsilon": layer._epsilon, "use_scale": scale is not None, "use_bias": layer.bias is not None}
    # The fast variance loses digits where the mean is large.
    return Leaf(
        module, options | {"use_fast_variance": False}, {"scale": (scale, None), "bias": (layer.bias, None)}, layout
    )


def _batch_norm(layer: Layer) -> Leaf | None:
    is_first = not (getattr(layer, "_data_format", None) or layer._data_layout).endswith("C")
    module = "FrozenBatchNorm" if layer._use_global_stats or not layer.training else "nnx.BatchNorm"
    options = {"num_features": len(layer._mean), "momentum": layer._momentum}
    leaf = _norm(module, layer, layer.weight, Layout.AXES if is_first else Layout.PLAIN, **options)
    leaf.weights |= {"mean": (layer._mean, None), "var": (layer._variance, None)}
    if activation := getattr(layer, "_act", None):
        leaf.inside = "layers.0."
        leaf.then = f"nnx.Sequential({{}}, nnx.{activation.replace('hard', 'hard_').replace('__', '_')})"
    return leaf


def _layer_norm(layer: Layer) -> Leaf:
    axes = _one(list(range(-len(layer._normalized_shape), 0)))
    sizes = {"num_features": int(np.prod(layer._normalized_shape)), "reduction_axes": axes, "feature_axes": axes}
    return _norm("nnx.LayerNorm", layer, layer.weight, Layout.PLAIN, **sizes)


def _group_norm(layer: Layer) -> Leaf:
    sizes = {"num_features": layer._num_channels, "num_groups": layer._num_groups}
    return _norm("nnx.GroupNorm", layer, layer.weight, _images(layer), **sizes)


def _instance_norm(layer: Layer) -> Leaf:
    return _norm("nnx.InstanceNorm", layer, layer.scale, _images(layer), num_features=layer._num_features)


def _prelu(layer: Layer) -> Leaf:
    start = f"jnp.full(shape={len(layer._weight)}, fill_value={layer._init})"
    layout = Layout.ELEMENTWISE if len(layer._weight) == 1 else _images(layer)
    return Leaf("nnx.PReLU", {"negative_slope_init": start}, {"negative_slope": (layer._weight, None)}, layout)


def _dropout(layer: Layer) -> Leaf | None:
    module = "nnx.Dropout" if getattr(layer, "mode", "up").startswith("up") else "DownscalingDropout"
    if not layer.training:
        return Leaf(module, {"rate": 0.0}, layout=Layout.ELEMENTWISE) if module == "nnx.Dropout" else None
    if isinstance(layer, nn.Dropout):
        axes = np.ravel(layer.axis).tolist() if layer.axis is not None else None
        return None if axes else Leaf(module, {"rate": layer.p}, layout=Layout.ELEMENTWISE)
    options = {"rate": layer.p, "broadcast_dims": (1, 2) if isinstance(layer, nn.Dropout2D) else (1, 2, 3)}
    return Leaf(module, options, layout=Layout.PLAIN if layer.data_format.endswith("C") else Layout.IMAGE)


def _recurrent(layer: Layer) -> Leaf | None:
    is_cell = isinstance(layer, _Cell)
    cells = [each for each in layer.sublayers(include_self=True) if isinstance(each, _Cell)]
    if cells[0].proj_size:
        return None
    options = {"kind": _CELLS[cells[0]._mode], "in_features": layer.input_size, "features": layer.hidden_size}
    if not is_cell:
        options |= {"num_layers": layer.num_layers, "directions": layer.num_directions}
        options |= {"time_major": layer.time_major, "rate": layer.dropout}
    leaf = Leaf("RecurrentCell" if is_cell else "Recurrent", options)
    for number, cell in enumerate(cells):
        for name, path in _CELL_WEIGHTS.items():
            order = (1, 0) if name.startswith("weight") else None
            leaf.weights[f"{'' if is_cell else f'rnns.{number}.'}cell.{path}"] = getattr(cell, name), order
    return leaf


_LEAVES: dict[type[Layer], Callable[[Layer], Leaf | None]] = {
    nn.Linear: _linear,
    _ConvNd: _conv,
    _ConvTransposeNd: _conv,
    nn.Embedding: _embedding,
    _BatchNormBase: _batch_norm,
    nn.BatchNorm: _batch_norm,
    nn.LayerNorm: _layer_norm,
    nn.GroupNorm: _group_norm,
    _InstanceNormBase: _instance_norm,
    nn.PReLU: _prelu,
    **dict.fromkeys(DROPOUTS, _dropout),
    **dict.fromkeys((RNNBase, _Cell, nn.LSTMCell), _recurrent),
}


def _reparametrised(layer: Layer, leaf: Leaf) -> Leaf | None:
    """The leaf of a layer whose only hook may be that of `weight_norm` or `spectral_norm`."""
    hook, *others = layer._forward_pre_hooks.values()
    if others or not isinstance(hook, _WeightNorm | _SpectralNorm) or hook.name != "weight":
        return None
    if "kernel" not in leaf.weights:
        return None
    order = leaf.weights["kernel"][1]
    axes = np.argsort(order or (0, 1)).tolist()  # Where each of Paddle's axes is.
    if isinstance(hook, _WeightNorm):
        kernel, leaf.around = layer.weight_v, {"lengths": layer.weight_g}
        leaf.then = f"WeightNorm({{}}, axis={None if hook.dim is None else axes[hook.dim]})"
    else:
        kernel, leaf.around = layer.weight_orig, {"u": layer.weight_u, "v": layer.weight_v}
        options = f"axes={(axes.pop(hook.dim), *axes)}, steps={hook.steps * layer.training}, epsilon={hook.eps}"
        leaf.then = f"SpectralNorm({{}}, {options}, rngs=rngs)"
    leaf.weights["kernel"], leaf.inside = (kernel, order), "layer."
    return leaf


def _has_forward_of(layer: Layer, kind: type[Layer]) -> bool:
    is_plain = not layer._forward_post_hooks and type(layer).__call__ is Layer.__call__
    return is_plain and isinstance(layer, kind) and getattr(layer.forward, "__func__", None) is kind.forward


def runs_as(layer: Layer, kind: type[Layer]) -> bool:
    """Whether a call of the layer is one of that class's own `forward`."""
    return not layer._forward_pre_hooks and _has_forward_of(layer, kind)


def leaf_of(layer: Layer) -> Leaf | None:
    """Its module, for the mode that it has while the model trains."""
    leaf = next((make(layer) for kind, make in _LEAVES.items() if _has_forward_of(layer, kind)), None)
    return _reparametrised(layer, leaf) if leaf and layer._forward_pre_hooks else leaf


def is_native(layer: Layer) -> bool:
    """Whether its `forward` needs no translation."""
    return runs_as(layer, nn.Sequential) or leaf_of(layer) is not None


def converter(order: tuple[int, ...] | None) -> Callable[[np.ndarray], np.ndarray]:
    return functools.partial(np.transpose, axes=order) if order else np.asarray
