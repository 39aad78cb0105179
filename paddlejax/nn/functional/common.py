"""Linear maps, dropout, padding and resizing."""

from __future__ import annotations

from typing import Any

import numpy as np

from paddlejax import tensor as T
from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._eager.dispatch import call
from paddlejax._eager.graph_mode import is_symbolic
from paddlejax._eager.modes import modes
from paddlejax._eager.random import next_key
from paddlejax._eager.symbols import Dim, as_index, is_open
from paddlejax._eager.tensor import Tensor
from paddlejax._eager.views import assign_in_place
from paddlejax.nn.functional._arguments import FORMATS, check_format, integers, per_axis
from paddlejax.nn.functional.pooling import _adaptive_average
from paddlejax.tensor._operands import copied

__all__ = [
    "alpha_dropout", "bilinear", "dropout", "dropout1d", "dropout2d", "dropout3d", "feature_alpha_dropout", "fold",
    "interpolate", "label_smooth", "linear", "pad", "unfold", "upsample", "zeropad2d",
]  # fmt: skip

_SELU_FLOOR = -1.7580993408473766  # What `selu` tends to at minus infinity.


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, name: str | None = None) -> Tensor:
    """`x @ weight + bias`, where `weight` is [in, out]: [..., in] gives [..., out].

    >>> F.linear(paddle.ones([5, 3]), paddle.ones([3, 4])).shape
    paddle.Size([5, 4])
    """
    if isinstance(weight, Tensor) and weight.ndim != 2:
        return x @ weight if bias is None else x @ weight + bias
    if modes.casts is not None and (dtype := modes.casts.inside("linear_v2", x, weight, bias)):
        return call("_linear_in", x, weight, bias, dtype=dtype)
    return call("linear_v2", x, weight, bias)


def bilinear(x1: Tensor, x2: Tensor, weight: Tensor, bias: Tensor | None = None, name: str | None = None) -> Tensor:
    """`x1[n] @ weight[k] @ x2[n] + bias[0, k]` for each row n and output k."""
    return call("bilinear", x1, x2, weight, bias)


def _check_probability(p: Any) -> None:
    if not isinstance(p, (int, float, np.floating)):
        raise InvalidType(f"p must be a number, got {type(p).__name__}")
    if not 0 <= p <= 1:
        raise InvalidArgument(f"p must be between 0 and 1, got {p}")


def dropout(
    x: Tensor,
    p: float = 0.5,
    axis: Any = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Tensor:
    """Zero each element with probability `p`; with `axis`, the choice varies only along those axes.

    The mean is kept by scaling up while training or, in mode `downscale_in_infer`, by scaling down afterwards.

    >>> sorted(set(F.dropout(paddle.ones([100]), p=0.5).tolist()))
    [0.0, 2.0]
    """
    p = p.item() if isinstance(p, Tensor) else p
    _check_probability(p)
    if mode not in ("upscale_in_train", "downscale_in_infer"):
        raise InvalidArgument(f"mode must be upscale_in_train or downscale_in_infer, got {mode!r}")
    upscale = mode == "upscale_in_train"
    if p == 0:
        return x
    if is_symbolic(x) and axis is None and not training:  # A saved program keeps it, for fine-tuning.
        y = call("dropout", x, p=float(p), is_test=True, mode=mode if upscale else "downgrade_in_infer")[0]
    elif upscale and not training:
        return x if inplace or axis is not None else copied(x)
    elif not training:
        y = x * (1 - p)
    else:
        axes = range(x.ndim) if axis is None else integers(axis)
        if not all(0 <= each < x.ndim for each in axes):
            raise InvalidArgument(f"axis must be between 0 and {x.ndim - 1}, got {axis}")
        shape = None if axis is None else [size if each in axes else 1 for each, size in enumerate(x._shape)]
        y = call("_dropout", x, *next_key(), p=float(p), mode=mode, mask_shape=shape)
    return assign_in_place(x, y) if inplace else y


def _drop_channels(x: Tensor, rank: int, p: float, training: bool, data_format: str) -> Tensor:
    if x.ndim != rank + 2:
        raise InvalidArgument(f"the input must have {rank + 2} dimensions, got shape {list(x._shape)}")
    return dropout(x, p, [0, rank + 1 if check_format(data_format, rank) else 1], training)


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of [batch, channels, length] or [channels, length]."""
    if input.ndim not in (2, 3):
        raise RuntimeError(f"the input must have 2 or 3 dimensions, got shape {list(input._shape)}")
    return dropout(input, p, list(range(input.ndim - 1)), training, inplace)


def dropout2d(
    x: Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """`dropout` of whole channels of images."""
    return _drop_channels(x, 2, p, training, data_format)


def dropout3d(
    x: Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCDHW", name: str | None = None
) -> Tensor:
    """`dropout` of whole channels of volumes."""
    return _drop_channels(x, 3, p, training, data_format)


def _alpha_dropout(x: Tensor, p: float, training: bool, axes: Any) -> Tensor:
    _check_probability(p)
    if not training:
        return x
    if p in (0, 1):
        return x * (1 - p)
    kept = dropout(T.ones_like(x), p, list(axes), mode="downscale_in_infer")
    return (x * kept + _SELU_FLOOR * (1 - p - kept)) * ((1 - p) * (1 + p * _SELU_FLOOR**2)) ** -0.5


def alpha_dropout(x: Tensor, p: float = 0.5, training: bool = True, name: str | None = None) -> Tensor:
    """The dropout that goes with `selu`: it keeps a mean of 0 and a variance of 1."""
    return _alpha_dropout(x, p, training, range(x.ndim))


def feature_alpha_dropout(x: Tensor, p: float = 0.5, training: bool = True, name: str | None = None) -> Tensor:
    """`alpha_dropout` of whole channels."""
    if x.ndim < 2:
        raise InvalidArgument(f"the input must have at least 2 dimensions, got shape {list(x._shape)}")
    return _alpha_dropout(x, p, training, (0, 1))


def label_smooth(
    label: Tensor, prior_dist: Tensor | None = None, epsilon: float = 0.1, name: str | None = None
) -> Tensor:
    """One-hot labels mixed with `epsilon` of a distribution, by default the uniform one."""
    if not 0 <= epsilon <= 1:
        raise InvalidArgument(f"epsilon must be between 0 and 1, got {epsilon}")
    return call("label_smooth", label, prior_dist, epsilon=epsilon)


def _format_for(x: Tensor, data_format: str | None) -> str:
    if x.ndim - 2 not in FORMATS:
        raise InvalidArgument(f"the input must have 3, 4 or 5 dimensions, got shape {list(x._shape)}")
    data_format = (data_format or FORMATS[x.ndim - 2][0]).upper()
    data_format = {"NCW": "NCL", "NWC": "NLC"}.get(data_format, data_format)
    check_format(data_format, x.ndim - 2)
    return data_format


def pad(
    x: Tensor,
    pad: Any,
    mode: str = "constant",
    value: float = 0.0,
    data_format: str | None = None,
    pad_from_left_axis: bool = True,
    name: str | None = None,
) -> Tensor:
    """Extend `x` by a number before and after each axis, in mode constant, reflect, replicate or circular.

    Pairs for all axes start at the first, if `pad_from_left_axis`. Pairs for the spatial axes start at the last of
    those, and any other number of pairs at the last axis.

    >>> image = paddle.ones([1, 1, 2, 2])
    >>> F.pad(image, [1, 2, 0, 0]).shape  # Left, right, top, bottom.
    paddle.Size([1, 1, 2, 5])
    >>> F.pad(paddle.ones([2, 2]), [1, 2, 0, 0]).shape  # A pair for every axis.
    paddle.Size([5, 2])
    """
    if mode not in ("constant", "reflect", "replicate", "circular"):
        raise AssertionError(f"mode must be constant, reflect, replicate or circular; got {mode!r}")
    edges = integers(pad)
    if len(edges) % 2 or len(edges) > 2 * x.ndim:
        raise InvalidArgument(f"pad must hold pairs for at most {x.ndim} axes, got {edges}")
    if mode != "constant":
        edges = (edges + [0] * 6)[: max(len(edges), 2 * x.ndim - 4)]
        return call("pad3d", x, paddings=edges, mode=mode, data_format=_format_for(x, data_format))
    if len(edges) < 2 * x.ndim or not pad_from_left_axis:
        if len(edges) == 2 * x.ndim - 4 and x.ndim - 2 in FORMATS and _format_for(x, data_format)[-1] == "C":
            edges = [0, 0, *edges]
        edges += [0] * (2 * x.ndim - len(edges))
        edges = [n for axis in reversed(range(x.ndim)) for n in edges[2 * axis : 2 * axis + 2]]
    return call("pad", x, paddings=edges, pad_value=value)


def zeropad2d(x: Tensor, padding: Any, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """Zeros at the left, right, top and bottom of images."""
    return pad(x, padding, data_format=data_format)


def _factors(scale_factor: Any, rank: int) -> list[Any]:
    """One for each spatial axis: a number, or a 0-D tensor if it is known only when the graph runs."""
    is_list = isinstance(scale_factor, (list, tuple))
    factors: list[Any] = []
    for each in scale_factor if is_list else [scale_factor]:
        factors += each.astype("float32").flatten().unbind() if is_open(each) else np.asarray(each).ravel().tolist()
    factors *= 1 if is_list or len(factors) > 1 else rank
    if len(factors) != rank or any(not is_open(each) and each <= 0 for each in factors):
        raise InvalidArgument(f"scale_factor must be a positive number, or {rank} of them; got {scale_factor}")
    return factors


def interpolate(
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    name: str | None = None,
) -> Tensor:
    """Resize the spatial axes, in mode nearest, linear, bilinear, trilinear, bicubic or area.

    Pixels are sampled at their centres, or at their starts with `align_mode=1`, unless `align_corners`. Give either the
    new `size` or a `scale_factor`, for all those axes or for each. The channels come first by default.

    >>> F.interpolate(paddle.ones([1, 3, 4, 6]), scale_factor=2, mode="bilinear").shape
    paddle.Size([1, 3, 8, 12])
    """
    mode, data_format, rank = mode.lower(), _format_for(x, data_format), x.ndim - 2
    if (size is None) == (scale_factor is None) or (size is not None and recompute_scale_factor):
        raise InvalidArgument("give either size or scale_factor; recompute_scale_factor goes with the latter")
    if not isinstance(align_corners, bool):
        raise InvalidType(f"align_corners must be a bool, got {align_corners!r}")
    if align_mode not in (0, 1) or (align_corners and mode == "nearest"):
        raise InvalidArgument("align_mode must be 0 or 1, and mode nearest cannot align corners")
    if antialias:
        raise NotImplementedError("interpolate with antialias=True")
    scale, more = [] if size is not None else _factors(scale_factor, rank), {}
    if scale and (recompute_scale_factor or mode == "area"):
        size, scale = [n * factor for n, factor in zip(x._shape[1 if data_format[-1] == "C" else 2 :], scale)], []
        size = [n.astype("int64") if isinstance(n, Tensor) else n for n in size]
    if is_open(scale):
        scale, more = [], {"scale_tensor": T.stack([T.to_tensor(each, "float32") for each in scale])}
    if mode == "area":
        return _adaptive_average(x, rank, size, data_format)
    if mode not in ("nearest", "linear", "bilinear", "trilinear", "bicubic"):
        raise InvalidArgument(f"mode must be nearest, linear, bilinear, trilinear, bicubic or area; got {mode!r}")
    sizes, size_tensor = [] if size is None else per_axis(size, rank, "size"), None
    if any(type(each) is Dim for each in sizes):
        sizes, size_tensor = [], [as_index(each).astype("int32").reshape([1]) for each in sizes]
    depth, height, width = [0, 0, 0, *sizes][-3:]
    return call(
        f"{mode}_interp",
        x,
        None,
        size_tensor,
        data_format="NHWC" if data_format[-1] == "C" else "NCHW",  # At any rank.
        out_d=depth,
        out_h=height,
        out_w=width,
        scale=scale,
        interp_method=mode,
        align_corners=align_corners,
        align_mode=align_mode,
        **more,
    )


def upsample(
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Another name for `interpolate`.

    >>> F.upsample(paddle.ones([1, 3, 4, 6]), size=[8, 8]).shape
    paddle.Size([1, 3, 8, 8])
    """
    return interpolate(x, size, scale_factor, mode, align_corners, align_mode, data_format)


def _patches(kernel_sizes: Any, strides: Any, paddings: Any, dilations: Any) -> dict[str, Any]:
    edges = integers(paddings)
    if len(edges) not in (1, 2, 4):
        raise InvalidArgument(f"paddings must be 1, 2 or 4 numbers (top, left, bottom, right), got {paddings}")
    sizes = {"kernel_sizes": kernel_sizes, "strides": strides, "dilations": dilations}
    return {key: per_axis(value, 2, key) for key, value in sizes.items()} | {"paddings": (edges * 4)[:4]}


def unfold(
    x: Tensor, kernel_sizes: Any, strides: Any = 1, paddings: Any = 0, dilations: Any = 1, name: str | None = None
) -> Tensor:
    """The sliding patches of images, as [batch, channels * window, patches]."""
    if x.ndim != 4:
        raise AssertionError(f"the input must have 4 dimensions, got shape {list(x._shape)}")
    return call("unfold", x, **_patches(kernel_sizes, strides, paddings, dilations))


def fold(
    x: Tensor,
    output_sizes: Any,
    kernel_sizes: Any,
    strides: Any = 1,
    paddings: Any = 0,
    dilations: Any = 1,
    name: str | None = None,
) -> Tensor:
    """Images from the patches of `unfold`, summed where they overlap, as [batch, channels, *output_sizes]."""
    sizes = per_axis(output_sizes, 2, "output_sizes")
    return call("fold", x, output_sizes=sizes, **_patches(kernel_sizes, strides, paddings, dilations))
