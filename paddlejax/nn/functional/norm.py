"""Normalisation."""

from __future__ import annotations

from typing import Any

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.dispatch import call
from paddlejax._eager.symbols import sizes_differ
from paddlejax._eager.tensor import Tensor
from paddlejax.nn.functional._arguments import integers
from paddlejax.tensor._exports import write_out
from paddlejax.tensor._operands import cast, promote

__all__ = ["batch_norm", "group_norm", "instance_norm", "layer_norm", "local_response_norm", "normalize", "rms_norm"]

_LAYOUTS = dict.fromkeys(["NC", "NCL", "NCHW", "NCDHW"], "NCHW") | dict.fromkeys(["NLC", "NHWC", "NDHWC"], "NHWC")


def _layout(data_format: str) -> str:
    if data_format not in _LAYOUTS:
        raise InvalidArgument(f"data_format must be one of {', '.join(_LAYOUTS)}; got {data_format!r}")
    return _LAYOUTS[data_format]


def _first_normalised(x: Tensor, normalized_shape: Any) -> int:
    shape = integers(normalized_shape)
    if sizes_differ(x._shape[-len(shape) :], shape):
        raise InvalidArgument(f"the input's shape must end in {list(shape)}, got {list(x._shape)}")
    return x.ndim - len(shape)


def batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-05,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """Standardise each channel by the running statistics, or by the batch's, which then move the running ones.

    `use_global_stats` chooses; left as None, the batch's are used while `training`. The statistics, `weight` and `bias`
    are [channels]. `momentum` is the share of the old statistics that is kept.
    """
    frozen = not training if use_global_stats is None else use_global_stats
    y, mean, variance, *_ = call(
        "batch_norm",
        x,
        running_mean,
        running_var,
        weight,
        bias,
        is_test=bool(frozen),
        momentum=momentum,
        epsilon=epsilon,
        data_format=_layout(data_format),
    )
    if not frozen:
        running_mean._store(cast(mean, running_mean._dtype)._lazy)
        running_var._store(cast(variance, running_var._dtype)._lazy)
    return y


def layer_norm(
    x: Tensor,
    normalized_shape: Any,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-05,
    name: str | None = None,
) -> Tensor:
    """Standardise over the last axes, which must have `normalized_shape`."""
    return call("layer_norm", x, weight, bias, epsilon=epsilon, begin_norm_axis=_first_normalised(x, normalized_shape))[
        0
    ]


def rms_norm(
    input: Tensor, normalized_shape: Any, weight: Tensor | None = None, eps: float = 1e-05, name: str | None = None
) -> Tensor:
    """Divide by the root mean square over the last axes, which must have `normalized_shape`."""
    return call("_rms_norm", input, weight, epsilon=eps, begin_norm_axis=_first_normalised(input, normalized_shape))


def group_norm(
    x: Tensor,
    num_groups: int,
    epsilon: float = 1e-05,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Standardise each sample's groups of channels."""
    return call("group_norm", x, weight, bias, epsilon=epsilon, groups=num_groups, data_format=_layout(data_format))[0]


def instance_norm(
    x: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.9,
    eps: float = 1e-05,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Standardise each channel of each sample. As in Paddle, running statistics are neither read nor moved."""
    if not use_input_stats:
        raise NotImplementedError("instance_norm with use_input_stats=False")
    if _layout(data_format) == "NHWC":
        return group_norm(x, x._shape[-1], eps, weight, bias, data_format)
    return call("instance_norm", x, weight, bias, epsilon=eps)[0]


def local_response_norm(
    x: Tensor,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """`x / (k + alpha * m) ** beta`, where `m` is the mean square of `size` neighbouring channels."""
    if x.ndim < 3:
        raise InvalidArgument(f"the input must have at least 3 dimensions, got shape {list(x._shape)}")
    layout = _layout(data_format)
    # An even window leans towards the earlier channels here, but towards the later ones in the op.
    mirror = (lambda t: t) if size % 2 else (lambda t: call("flip", t, axis=[1 if layout == "NCHW" else -1]))
    return mirror(call("lrn", mirror(x), n=size, k=k, alpha=alpha / size, beta=beta, data_format=layout)[0])


def normalize(
    x: Tensor, p: float = 2, axis: int = 1, epsilon: float = 1e-12, out: Tensor | None = None, name: str | None = None
) -> Tensor:
    """`x` divided by its p-norm along `axis`, or by `epsilon` if that is larger.

    >>> F.normalize(paddle.to_tensor([[3.0, 4.0]])).numpy().round(3)
    array([[0.6, 0.8]], dtype=float32)
    """
    norm = call("p_norm", x, porder=float(p), axis=axis, keepdim=True)
    return write_out(x / call("maximum", *promote(norm, epsilon)), out)
