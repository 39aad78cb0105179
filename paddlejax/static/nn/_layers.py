"""Layers as functions. Each call makes its parameters, named as Paddle names them, and applies `nn.functional`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from paddlejax import tensor as T
from paddlejax._core import unique_name
from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._eager.dispatch import call
from paddlejax._eager.symbols import Dim
from paddlejax._eager.tensor import Tensor
from paddlejax.nn import functional as F
from paddlejax.nn._param_attr import ParamAttr, new_parameter
from paddlejax.nn.functional._arguments import check_format, padding_of, per_axis
from paddlejax.nn.initializer import Constant, Normal
from paddlejax.nn.layer.norm import spectrally_normalised
from paddlejax.vision import _convolutions


class _Owner:
    """Makes the parameters of one call: `fc_0.w_0`, `fc_0.b_0` and so on, of the input's dtype."""

    def __init__(self, kind: str, name: str | None, x: Tensor, dtype: Any = None) -> None:
        if not isinstance(x, Tensor):
            raise InvalidType(f"{kind} takes a Variable, got {type(x).__name__}")
        self.kind, self.name, self.dtype = kind, name or unique_name.generate(kind), dtype or x.dtype

    def weight(self, shape: Sequence[int], attr: Any, default: Any = None) -> Any:
        if attr is False:
            raise AssertionError(f"{self.kind} needs a weight, so its attr cannot be False")
        return self._new(shape, attr, False, default)

    def scale(self, size: int, attr: Any) -> Any:
        return self._new([size], attr, False, Constant(1.0))

    def bias(self, shape: Sequence[int], attr: Any) -> Any:
        return self._new(shape, attr, True, None)

    def _new(self, shape: Sequence[int], attr: Any, is_bias: bool, default: Any) -> Any:
        if -1 in shape:
            raise InvalidArgument(f"{self.kind} needs a parameter of shape {list(shape)}; declare the input's sizes")
        return new_parameter(self.name, shape, attr, self.dtype, is_bias, default)


def activated(x: Tensor, act: str | None) -> Tensor:
    """`x` after the activation of that name, if there is one."""
    if act is None:
        return x
    if not isinstance(act, str):
        raise InvalidType(f"an activation is given by its name, got {type(act).__name__}")
    old_names = {"hard_sigmoid": "hardsigmoid", "hard_swish": "hardswish", "logsigmoid": "log_sigmoid"}
    if act == "leaky_relu":  # The op's own default, which is not the function's.
        return F.leaky_relu(x, 0.02)
    if act == "hard_sigmoid":
        return F.hardsigmoid(x, 0.2)
    if not (function := getattr(F, old_names.get(act, act), None) or getattr(T, act, None)):
        raise InvalidArgument(f"there is no activation named {act!r}")
    return function(x)


def _sizes(x: Tensor) -> list[int]:
    return [-1 if type(size) is Dim else size for size in x._shape]


def _product(sizes: Sequence[int]) -> int:
    return -1 if -1 in sizes else math.prod(sizes)


def _channels(x: Tensor, layout: str) -> int:
    if x.ndim < 2:
        raise InvalidArgument(f"the input needs an axis of channels, got shape {_sizes(x)}")
    return _sizes(x)[1 if layout.startswith("NC") else -1]


def fc(
    x: Tensor | Sequence[Tensor],
    size: int,
    num_flatten_dims: int = 1,
    weight_attr: Any = None,
    bias_attr: Any = None,
    activation: str | None = None,
    name: str | None = None,
) -> Tensor:
    """A linear layer over the axes from `num_flatten_dims` on. Several inputs have a weight each, and are summed."""
    inputs: list[Any] = list(x) if isinstance(x, (list, tuple)) else [x]
    attrs = list(weight_attr) if isinstance(weight_attr, (list, tuple)) else [weight_attr]
    if not inputs or len(attrs) not in (1, len(inputs)):
        raise InvalidArgument(f"fc was given {len(inputs)} inputs and {len(attrs)} weight_attr")
    owner, products = _Owner("fc", name, inputs[0]), []
    for each, attr in zip(inputs, attrs * len(inputs)):
        start = each.ndim - 1 if num_flatten_dims == -1 else num_flatten_dims
        if not 0 < start < each.ndim:
            raise InvalidArgument(f"num_flatten_dims is {start}, but the input has shape {_sizes(each)}")
        weight = owner.weight([_product(_sizes(each)[start:]), size], attr)
        products.append((each if start == each.ndim - 1 else each.flatten(start)) @ weight)
    y, bias = sum(products[1:], products[0]), owner.bias([size], bias_attr)
    return activated(y if bias is None else y + bias, activation)


def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    num_filters: int,
    filter_size: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    deformable_groups: int = 1,
    im2col_step: int = 1,
    weight_attr: Any = None,
    bias_attr: Any = None,
    name: str | None = None,
) -> Tensor:
    """`vision.ops.deform_conv2d` with new weights. `im2col_step` is a tuning hint, and does nothing."""
    owner, window = _Owner("deformable_conv", name, x), per_axis(filter_size, 2, "filter_size")
    channels, groups = _channels(x, "NCHW"), groups or 1
    start = Normal(0.0, abs(2 / channels / math.prod(window)) ** 0.5)
    weight = owner.weight([num_filters, channels // groups, *window], weight_attr, start)
    settings = stride, padding, dilation, deformable_groups, groups
    return _convolutions.deform_conv2d(x, offset, weight, owner.bias([num_filters], bias_attr), *settings, mask)


def embedding(
    input: Tensor,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: Any = None,
    dtype: Any = "float32",
) -> Tensor:
    """Rows of a new table of shape `size`. With `is_sparse`, a step costs only what the rows looked up do."""
    if is_distributed:
        raise NotImplementedError("embedding with is_distributed, which needs a parameter server")
    table = _Owner("embedding", None, input, dtype).weight(size, param_attr)
    return F.embedding(input, table, padding_idx, sparse=is_sparse)


def sparse_embedding(
    input: Tensor,
    size: Sequence[int],
    padding_idx: int | None = None,
    is_test: bool = False,
    entry: None = None,
    table_class: str = "MemorySparseTable",
    param_attr: ParamAttr | str | None = None,
    dtype: str = "float32",
    slot: int | None = None,
) -> Tensor:
    """A sparse `embedding` that drops the ids' last axis if its size is 1. The ids must be below `size[0]`.

    The table is in this process, so `is_test`, `table_class` and `slot`, which are for a server, do nothing.
    """
    if entry is not None:
        raise NotImplementedError("sparse_embedding with an entry, which needs a parameter server")
    ids = input.squeeze(-1) if input.ndim > 1 and input.shape[-1] == 1 else input
    return embedding(ids, size, True, False, padding_idx, param_attr, dtype)


def bilinear_tensor_product(
    x: Tensor,
    y: Tensor,
    size: int,
    act: str | None = None,
    name: str | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
) -> Tensor:
    """`x @ W[k] @ y` for each row, and for each of `size` new matrices."""
    owner = _Owner("bilinear_tensor_product", name, x)
    weight = owner.weight([size, _sizes(x)[-1], _sizes(y)[-1]], param_attr)
    return activated(F.bilinear(x, y, weight, owner.bias([1, size], bias_attr)), act)


def prelu(x: Tensor, mode: str, param_attr: Any = None, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """A leaky ReLU that learns one slope for `all`, or one for each `channel` or `element`."""
    owner = _Owner("prelu", name, x)
    if mode not in ("all", "channel", "element"):
        raise InvalidArgument(f"mode must be all, channel or element; got {mode!r}")
    shape, layout = [1] if mode == "all" else [1, *_sizes(x)[1:]], "NCHW" if data_format.startswith("NC") else "NHWC"
    if mode == "channel":
        shape = [1, _channels(x, layout), 1, 1] if layout == "NCHW" else [1, 1, 1, _channels(x, layout)]
    return call("prelu", x, owner.weight(shape, param_attr, Constant(0.25)), data_format=layout, mode=mode)


def row_conv(input: Tensor, future_context_size: int, param_attr: Any = None, act: str | None = None) -> Tensor:
    """For `[batch, time, features]`, a learnt sum of each step and the next ones, feature by feature."""
    weight = _Owner("row_conv", None, input).weight([future_context_size + 1, _sizes(input)[-1]], param_attr)
    options: Any = {"padding": [0, future_context_size], "groups": _sizes(input)[-1], "data_format": "NLC"}
    return activated(F.conv1d(input, weight.t().unsqueeze(1), **options), act)


def nce(
    input: Tensor,
    label: Tensor,
    num_total_classes: int,
    sample_weight: Tensor | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    num_neg_samples: int | None = None,
    name: str | None = None,
    sampler: str = "uniform",
    custom_dist: Sequence[float] | None = None,
    seed: int = 0,
    is_sparse: bool = False,
) -> Tensor:
    """Each row's noise-contrastive loss against classes that `sampler` draws. `is_sparse` is a hint, and unused."""
    owner, classes, count = _Owner("nce", name, input), num_total_classes, num_neg_samples or 10
    if seed:
        raise NotImplementedError("nce with a seed of its own; call paddle.seed instead")
    zipf = np.log1p(1 / np.arange(1, classes + 1)) / math.log(max(classes, 2))
    known = {"uniform": np.full(classes, 1 / classes), "log_uniform": zipf, "custom_dist": custom_dist}
    if np.shape(known.get(sampler)) != (classes,):  # type: ignore[arg-type]
        raise InvalidArgument(f"sampler must be uniform, log_uniform, or custom_dist with {classes} chances")
    chances = T.to_tensor(np.asarray(known[sampler]), input.dtype)
    weight, bias = owner.weight([classes, _sizes(input)[-1]], param_attr), owner.bias([classes, 1], bias_attr)

    def share_of_model(ids: Tensor) -> Tensor:
        logits = (F.embedding(ids, weight) * input.unsqueeze(1)).sum(-1, keepdim=True)
        scores = F.sigmoid(logits if bias is None else logits + F.embedding(ids, bias))
        return scores / (scores + count * F.embedding(ids, chances.unsqueeze(1)))

    draws = T.rand([T.shape(input)[0], count], input.dtype)
    # The log-uniform chances reach 1 before the last class, which Paddle never draws either.
    noise = T.searchsorted(chances.cumsum(0), draws, right=True).clip(max=classes - 1)
    cost = -(share_of_model(label).log().sum(1) + (-share_of_model(noise)).log1p().sum(1)) / (count + 1)
    return cost if sample_weight is None else cost * sample_weight.reshape([-1, 1])


# Convolutions


def _convolution_owner(kind: str, name: str | None, x: Tensor, rank: int, groups: int) -> _Owner:
    owner = _Owner(kind, name, x)
    if x.ndim != rank + 2 or groups < 1:
        raise InvalidArgument(f"{kind} needs {rank + 2} axes and groups above 0, got {_sizes(x)} and {groups}")
    return owner


def _filter(owner: _Owner, count: int, channels: int, groups: int, window: list[int], attr: Any) -> Tensor:
    if channels != -1 and channels % groups:
        raise InvalidArgument(f"groups must divide the {channels} input channels, got {groups}")
    fill = Normal(0, math.sqrt(2 / max(channels * math.prod(window), 1)))
    return owner.weight([count, channels // groups, *window], attr, fill)


def _convolution(rank: int, default_format: str) -> Any:
    def conv(
        input: Tensor,
        num_filters: int,
        filter_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        use_cudnn: bool = True,
        act: str | None = None,
        name: str | None = None,
        data_format: str = default_format,
    ) -> Tensor:
        """A convolution with a new weight and bias. `use_cudnn` decides only what a depthwise one is named."""
        kind, groups, channels = conv.__name__, 1 if groups is None else groups, _channels(input, data_format)
        is_depthwise = rank == 2 and channels == groups and num_filters % groups == 0 and not use_cudnn
        owner = _convolution_owner(f"depthwise_{kind}" if is_depthwise else kind, name, input, rank, groups)
        weight = _filter(owner, num_filters, channels, groups, per_axis(filter_size, rank, "filter_size"), param_attr)
        bias = owner.bias([num_filters], bias_attr)
        return activated(getattr(F, kind)(input, weight, bias, stride, padding, dilation, groups, data_format), act)

    conv.__name__ = conv.__qualname__ = f"conv{rank}d"
    return conv


def _window_for(output_size: Any, x: Tensor, stride: Any, padding: Any, dilation: Any, layout: str) -> list[int]:
    """The filter with which a transposed convolution gives `output_size`."""
    sizes, rank = _sizes(x)[2:] if layout.startswith("NC") else _sizes(x)[1:-1], x.ndim - 2
    if output_size is None or -1 in sizes:
        raise InvalidArgument("without a filter_size, output_size and the input's sizes must be known")
    edges = padding_of(padding, rank, check_format(layout, rank))[0]
    padded = [2 * each for each in edges] if len(edges) == rank else list(map(sum, zip(edges[::2], edges[1::2])))
    given = [per_axis(each, rank, "a size") for each in (output_size, stride, dilation)]
    return [(out - (n - 1) * step + pad - 1) // gap + 1 for n, pad, out, step, gap in zip(sizes, padded, *given)]


def _transposed_convolution(rank: int, default_format: str) -> Any:
    def conv(
        input: Tensor,
        num_filters: int,
        output_size: Any = None,
        filter_size: Any = None,
        padding: Any = 0,
        stride: Any = 1,
        dilation: Any = 1,
        groups: int | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        use_cudnn: bool = True,
        act: str | None = None,
        name: str | None = None,
        data_format: str = default_format,
    ) -> Tensor:
        """A transposed convolution with a new weight and bias. `filter_size` can follow from `output_size`."""
        kind, groups, channels = conv.__name__, 1 if groups is None else groups, _channels(input, data_format)
        is_depthwise = rank == 2 and channels == groups == num_filters and not use_cudnn
        owner = _convolution_owner(f"depthwise_{kind}" if is_depthwise else kind, name, input, rank, groups)
        window = filter_size or _window_for(output_size, input, stride, padding, dilation, data_format)
        weight = owner.weight([channels, num_filters // groups, *per_axis(window, rank, "filter_size")], param_attr)
        options = {"dilation": dilation, "groups": groups, "output_size": output_size, "data_format": data_format}
        bias = owner.bias([num_filters], bias_attr)
        return activated(getattr(F, kind)(input, weight, bias, stride, padding, **options), act)

    conv.__name__ = conv.__qualname__ = f"conv{rank}d_transpose"
    return conv


conv2d, conv2d_transpose = _convolution(2, "NCHW"), _transposed_convolution(2, "NCHW")
conv3d, conv3d_transpose = _convolution(3, "NCDHW"), _transposed_convolution(3, "NCDHW")


# Normalisation


def _statistics_dtype(x: Tensor) -> str:
    return "float64" if getattr(x, "_dtype", None) == "float64" else "float32"


def batch_norm(
    input: Tensor,
    act: str | None = None,
    is_test: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-05,
    param_attr: Any = None,
    bias_attr: Any = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    use_global_stats: bool = False,
) -> Tensor:
    """Batch norm with a new scale, bias and running statistics. `in_place` is a hint, and does nothing."""
    owner, size = _Owner("batch_norm", name, input, _statistics_dtype(input)), _channels(input, data_layout)
    scale, bias = owner.scale(size, param_attr), owner.bias([size], bias_attr)
    options: Any = {"trainable": False, "do_model_average": do_model_average_for_mean_and_var}
    mean = owner.weight([size], ParamAttr(moving_mean_name, Constant(0.0), **options))
    variance = owner.weight([size], ParamAttr(moving_variance_name, Constant(1.0), **options))
    frozen = use_global_stats or None
    y = F.batch_norm(input, mean, variance, scale, bias, not is_test, momentum, epsilon, data_layout, frozen)
    return activated(y, act)


def layer_norm(
    input: Tensor,
    scale: bool = True,
    shift: bool = True,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-05,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Layer norm over the axes from `begin_norm_axis` on, with a new scale and bias."""
    owner, shape = _Owner("layer_norm", name, input), _sizes(input)[begin_norm_axis:]
    weight, bias = (
        owner.scale(_product(shape), scale and param_attr),
        owner.bias([_product(shape)], shift and bias_attr),
    )
    return activated(F.layer_norm(input, shape, weight, bias, epsilon), act)


def group_norm(
    input: Tensor,
    groups: int,
    epsilon: float = 1e-05,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    data_layout: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Group norm. As in Paddle, there is a scale or a bias only if its attr is given."""
    owner, size = _Owner("group_norm", name, input), _channels(input, data_layout)
    weight, bias = owner.scale(size, param_attr or False), owner.bias([size], bias_attr or False)
    return activated(F.group_norm(input, groups, epsilon, weight, bias, data_layout), act)


def instance_norm(
    input: Tensor, epsilon: float = 1e-05, param_attr: Any = None, bias_attr: Any = None, name: str | None = None
) -> Tensor:
    """Instance norm. As in Paddle, there is a scale or a bias only if its attr is given."""
    owner, size = _Owner("instance_norm", name, input, _statistics_dtype(input)), _channels(input, "NCHW")
    weight, bias = owner.scale(size, param_attr or False), owner.bias([size], bias_attr or False)
    return F.instance_norm(input, weight=weight, bias=bias, eps=epsilon)


def spectral_norm(
    weight: Tensor, dim: int = 0, power_iters: int = 1, eps: float = 1e-12, name: str | None = None
) -> Tensor:
    """`weight` over an estimate of its largest singular value, with `dim` as the rows."""
    owner, rows = _Owner("spectral_norm", name, weight), _sizes(weight)[dim]
    u, v = (owner.weight([n], ParamAttr(trainable=False), Normal()) for n in (rows, _product(_sizes(weight)) // rows))
    return spectrally_normalised(weight, u, v, dim, power_iters, eps)[0]
