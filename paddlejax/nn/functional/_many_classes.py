"""Losses for very many classes, or very many alignments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from paddlejax import tensor as T
from paddlejax._core.errors import InvalidArgument, Unimplemented
from paddlejax._core.job import ParallelEnv
from paddlejax._eager.dispatch import call
from paddlejax._eager.tensor import Tensor
from paddlejax.nn.functional.activation import log_softmax
from paddlejax.nn.functional.common import linear
from paddlejax.nn.functional.input import one_hot
from paddlejax.nn.functional.loss import _only, _reduce, _softplus
from paddlejax.tensor._checks import seen_anywhere

__all__ = [
    "adaptive_log_softmax_with_loss",
    "class_center_sample",
    "hsigmoid_loss",
    "margin_cross_entropy",
    "rnnt_loss",
]


def _check_labels(label: Tensor, classes: int) -> None:
    if seen_anywhere((label < 0) | (label >= classes)):
        raise InvalidArgument(f"labels must be in [0, {classes}), got {int(label.min())} to {int(label.max())}")


def _check_alone(group: Any) -> None:
    if group is not False and (group or ParallelEnv()).nranks > 1:
        raise Unimplemented("classes that are split over processes; pass group=False")


def hsigmoid_loss(
    input: Tensor,
    label: Tensor,
    num_classes: int,
    weight: Tensor,
    bias: Tensor | None = None,
    path_table: Tensor | None = None,
    path_code: Tensor | None = None,
    is_sparse: bool = False,
    name: str | None = None,
) -> Tensor:
    """The loss of the choices on the way to each label in a binary tree, by default a complete one, as [batch, 1].

    As in Paddle, a short path costs log 2 for each level that it lacks. `is_sparse` is a hint: gradients are dense.
    """
    if num_classes < 2:
        raise InvalidArgument(f"num_classes must be at least 2, got {num_classes}")
    if path_table is None or path_code is None:
        _check_labels(label, num_classes)
        ancestors = (label.reshape([-1, 1]) + num_classes) >> T.arange((num_classes - 1).bit_length())
        path_table, path_code = ancestors // 2 - 1, ancestors % 2
    nodes = path_table.clip(min=0)
    scores = (weight[nodes] * input.unsqueeze(1)).sum(-1) + (0 if bias is None else bias.flatten()[nodes])
    scores = _only(path_table >= 0, scores.clip(-40, 40))
    return (_softplus(scores) - scores * path_code.astype(scores.dtype)).sum(1, keepdim=True)


def rnnt_loss(
    input: Tensor,
    label: Tensor,
    input_lengths: Tensor,
    label_lengths: Tensor,
    blank: int = 0,
    fastemit_lambda: float = 0.001,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """The transducer loss of log-probabilities of [batch, time, longest label + 1, classes].

    On an accelerator, as on Paddle's GPU, they may also be logits.
    """
    input = input if input.place.is_cpu_place() else log_softmax(input)
    losses = call("warprnnt", input, label, input_lengths, label_lengths, blank=blank, fastemit_lambda=fastemit_lambda)
    return _reduce(losses[0], reduction)


def margin_cross_entropy(
    logits: Tensor,
    label: Tensor,
    margin1: float = 1.0,
    margin2: float = 0.5,
    margin3: float = 0.0,
    scale: float = 64.0,
    group: Any = None,
    return_softmax: bool = False,
    reduction: str | None = "mean",
) -> Any:
    """ArcFace's loss of cosines, in which the label's becomes `cos(margin1 * angle + margin2) - margin3`."""
    _check_alone(group)
    label = label if label.ndim == logits.ndim else label.unsqueeze(-1)
    own = logits.take_along_axis(label, -1)
    change = (own.acos() * margin1 + margin2).cos() - margin3 - own
    logs = log_softmax((logits + one_hot(label[..., 0], logits._shape[-1]).astype(logits.dtype) * change) * scale)
    loss = _reduce(-logs.take_along_axis(label, -1), reduction or "none")
    return (loss, logs.detach().exp()) if return_softmax else loss


def class_center_sample(label: Tensor, num_classes: int, num_samples: int, group: Any = None) -> tuple[Tensor, Tensor]:
    """The labels renumbered, and the classes kept: all that occur, and then others at random up to `num_samples`."""
    _check_alone(group)
    if num_samples > num_classes or label.ndim != 1:
        raise InvalidArgument(f"cannot take {num_samples} of {num_classes} classes for labels of shape {label.shape}")
    _check_labels(label, num_classes)
    present, renumbered = label.unique(return_inverse=True)
    shuffled = T.randperm(num_classes, label.dtype)
    others = shuffled[shuffled.isin(present, invert=True)][: (num_samples - present.numel()).clip(min=0)]
    return renumbered.astype(label.dtype), T.concat([present, others])


def adaptive_log_softmax_with_loss(
    input: Tensor,
    label: Tensor,
    head_weight: Tensor,
    tail_weights: Sequence[Sequence[Tensor]],
    cutoffs: Sequence[int],
    head_bias: Tensor | None = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Each label's log-probability, and minus their mean. Classes from each cutoff on share one class of the head."""
    if label.ndim > 1 or input._shape[:-1] != label._shape:
        raise InvalidArgument(f"expected a label for each row of the input, got shapes {input.shape} and {label.shape}")
    _check_labels(label, cutoffs[-1])
    rows, labels = input.reshape([-1, input._shape[-1]]), label.reshape([-1, 1])
    places, result = labels, T.zeros([1], input.dtype)
    for number, (low, high, (first, second)) in enumerate(zip(cutoffs, cutoffs[1:], tail_weights)):
        inside = (labels >= low) & (labels < high)
        if seen_anywhere(~inside.any()):  # As in Paddle, an unused cluster gets no gradient, not even zeros.
            continue
        places = T.where(inside, T.full_like(places, cutoffs[0] + number), places)
        logs = log_softmax(rows @ first @ second).take_along_axis((labels - low).clip(0, high - low - 1), 1)
        result = result + _only(inside, logs)
    result = result + log_softmax(linear(rows, head_weight, head_bias)).take_along_axis(places, 1)
    return result.reshape(label._shape), -result.mean()
