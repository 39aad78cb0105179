"""The layers whose old behaviour is more than a renaming. `layers.py` gives them their signatures."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.tensor import Tensor
from paddlejax.fluid._adapting import F, paddle
from paddlejax.fluid.framework import _dygraph


def at_least_1d(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Fluid had no tensor of shape []."""

    def call(**arguments: Any) -> Tensor:
        if arguments.get("axis") == []:
            arguments["axis"] = None
        result = function(**arguments)
        return result if result.ndim else result.reshape([1])

    call.__doc__ = function.__doc__
    return call


def at_axis(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def call(x: Tensor, y: Tensor, axis: int) -> Tensor:
        """The operand of lower rank lines up with the other from `axis` on."""
        if axis != -1:
            rank = max(x.ndim, y.ndim) - axis
            x, y = (each.unsqueeze(list(range(each.ndim, rank))) if each.ndim < rank else each for each in (x, y))
        return function(x, y)

    return call


def into(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`function`, which also writes its result to `out` if there is one."""

    def call(out: Tensor | None, **arguments: Any) -> Tensor:
        result = function(**arguments)
        if out is not None:
            paddle.assign(result, out)
        return result if out is None else out

    call.__doc__ = function.__doc__
    return call


def data(name: str, shape: Any, append_batch_size: bool, dtype: Any, lod_level: int, stop_gradient: bool) -> Tensor:
    """An input, with a batch axis in front unless `shape` has an unknown size."""
    sizes = [-1 if size is None else size for size in shape]
    batch = [-1] * (append_batch_size and min(sizes, default=0) >= 0)
    variable = paddle.static.data(name, batch + sizes, dtype, lod_level)
    variable.stop_gradient = stop_gradient
    return variable


def _without_column(ids: Tensor) -> Tensor:
    return ids.squeeze(-1) if ids.ndim > 1 and ids.shape[-1] == 1 else ids


def embedding(input: Tensor, **settings: Any) -> Tensor:
    """Rows of a new table, in place of the ids' last axis of size 1."""
    return paddle.static.nn.embedding(_without_column(input), **settings)


def one_hot(input: Tensor, depth: int) -> Tensor:
    """One-hot rows, in place of the ids' last axis of size 1."""
    return F.one_hot(_without_column(input), depth)


def pool2d(x: Tensor, size: Any, kind: str, is_global: bool, exclusive: bool, **window: Any) -> Tensor:
    """The maximum or the average of each window, or of the whole image."""
    if kind not in ("max", "avg"):
        raise InvalidArgument(f"pool_type must be 'max' or 'avg', got {kind!r}")
    if is_global:
        axes = [2, 3] if window["data_format"] == "NCHW" else [1, 2]
        return (paddle.max if kind == "max" else paddle.mean)(x, axes, keepdim=True)
    return F.max_pool2d(x, size, **window) if kind == "max" else F.avg_pool2d(x, size, exclusive=exclusive, **window)


def adaptive_pool2d(x: Tensor, size: Any, kind: str) -> Tensor:
    """Pools to an image of that size."""
    return {"max": F.adaptive_max_pool2d, "avg": F.adaptive_avg_pool2d}[kind](x, size)


def dropout(x: Tensor, p: float, is_test: bool, mode: str) -> Tensor:
    """Dropout. In dygraph mode it also follows the last `train()` or `eval()` of a fluid Layer."""
    training = not is_test and (_dygraph.is_training or not paddle.in_dynamic_mode())
    return F.dropout(x, p, training=training, mode=mode.replace("downgrade", "downscale"))


def cross_entropy(input: Tensor, label: Tensor, soft_label: bool, ignore_index: int) -> Tensor:
    """The loss of each row of probabilities, with a last axis of size 1."""
    if soft_label:
        return -(label * input.log()).sum(-1, keepdim=True)
    label = label if label.ndim == input.ndim else label.unsqueeze(-1)
    counts = paddle.cast(label != ignore_index, input.dtype)
    classes = (label * counts.astype(label.dtype)).squeeze(-1)
    chosen = F.one_hot(classes, input.shape[-1]).astype(input.dtype)
    return -((input * chosen).sum(-1, keepdim=True) * counts + (1 - counts)).log()


def sigmoid_cross_entropy(x: Tensor, label: Tensor, ignore_index: int, normalize: bool) -> Tensor:
    """The logistic loss of each element, with `normalize` divided by the number that are not ignored."""
    counts = paddle.cast(label != ignore_index, x.dtype)
    loss = F.binary_cross_entropy_with_logits(x, label * counts, reduction="none") * counts
    return loss / counts.sum().clip(1e-5) if normalize else loss


def smooth_l1(x: Tensor, y: Tensor, inside_weight: Any, outside_weight: Any, sigma: float | None) -> Tensor:
    """The smooth L1 loss of each sample, as a column."""
    error, scale = (x - y) * (1.0 if inside_weight is None else inside_weight), (sigma or 1.0) ** 2
    loss = huber_loss(error, paddle.zeros_like(error), 1 / scale) * scale
    return flatten(loss if outside_weight is None else loss * outside_weight, 1).sum(1, keepdim=True)


def huber_loss(input: Tensor, label: Tensor, delta: float) -> Tensor:
    """The Huber loss of each element."""
    return F.smooth_l1_loss(input, label, reduction="none", delta=delta)


def cos_sim(X: Tensor, Y: Tensor) -> Tensor:
    """The cosine between rows, as a column."""
    return F.cosine_similarity(flatten(X, 1), flatten(Y, 1)).unsqueeze(1)


def flatten(x: Tensor, axis: int) -> Tensor:
    """A matrix, whose rows are the axes before `axis`."""
    if axis in (0, x.ndim):
        return x.reshape([-1, 1] if axis else [1, -1])
    return x.flatten(axis).flatten(0, axis - 1)


def matmul(alpha: float, **operands: Any) -> Tensor:
    """The matrix product, times `alpha`."""
    return paddle.matmul(**operands) if alpha == 1 else paddle.matmul(**operands) * alpha


def mul(x: Tensor, y: Tensor, x_num_col_dims: int, y_num_col_dims: int) -> Tensor:
    """The product of two tensors that are taken as matrices."""
    product = paddle.matmul(x.flatten(x_num_col_dims), flatten(y, y_num_col_dims))
    return product.reshape([0] * x_num_col_dims + y.shape[y_num_col_dims:])


def argsort(**arguments: Any) -> tuple[Tensor, Tensor]:
    """The sorted elements, and where they were."""
    return paddle.sort(**arguments), paddle.argsort(**arguments)


def l2_normalize(x: Tensor, axis: int, epsilon: float) -> Tensor:
    """`x` over its norm along `axis`."""
    return x / (x.square().sum(axis if x.ndim > 1 else 0, keepdim=True) + epsilon).sqrt()


def lrn(size: int, alpha: float, **arguments: Any) -> Tensor:
    """Local response normalisation, in which `alpha` scales a sum and not a mean."""
    return F.local_response_norm(size=size, alpha=alpha * size, **arguments)


def clip_by_norm(x: Tensor, max_norm: float) -> Tensor:
    """`x`, scaled down to a norm of at most `max_norm`."""
    return x * (max_norm / x.square().sum().clip(max_norm**2).sqrt())


def pad2d(x: Tensor, paddings: Any, mode: str, **arguments: Any) -> Tensor:
    """Pads an image at the top, bottom, left and right."""
    return F.pad(x, [*paddings[2:], *paddings[:2]], mode.replace("edge", "replicate"), **arguments)


def resize(x: Tensor, size: Any, scale: Any, mode: str = "nearest", **arguments: Any) -> Tensor:
    """An image of another size."""
    if mode.lower() == "nearest" and arguments["align_corners"]:  # Which `interpolate` refuses.
        for n, axis in enumerate((2, 3) if arguments["data_format"] == "NCHW" else (1, 2)):
            places = np.linspace(0, x.shape[axis] - 1, int(x.shape[axis] * scale) if size is None else size[n])
            x = paddle.gather(x, paddle.assign((places + 0.5).astype("int64")), axis)
        return x
    return F.interpolate(x, size, scale if size is None else None, mode.lower(), **arguments)


def bilinear(**arguments: Any) -> Tensor:
    """An image of another size."""
    return resize(mode="bilinear", **arguments)


def like_batch(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def call(input: Tensor, shape: Any, input_dim_idx: int, output_dim_idx: int, **arguments: Any) -> Tensor:
        """A new tensor, one of whose sizes is that of `input`."""
        sizes, size = list(shape), input.shape[input_dim_idx]
        sizes[output_dim_idx] = paddle.shape(input)[input_dim_idx] if size == -1 else size
        return function(shape=sizes, **arguments)

    return call


def gaussian(shape: Any, mean: float, std: float, dtype: Any) -> Tensor:
    """Normal draws."""
    return paddle.randn(shape, dtype) * std + mean


def increment(x: Tensor, value: float, in_place: bool) -> Tensor:
    """`x + value`."""
    return paddle.increment(x, value) if in_place else paddle.scale(x, bias=value)
