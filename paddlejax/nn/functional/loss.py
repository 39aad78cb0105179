"""Losses and distances. A `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.dispatch import call
from paddlejax._eager.symbols import sizes_differ
from paddlejax._eager.tensor import Tensor, from_number
from paddlejax.tensor._checks import seen_anywhere
from paddlejax.tensor._exports import export
from paddlejax.tensor._operands import as_tensor, cast, new_tensor, promote
from paddlejax.tensor.manipulation import broadcast_tensors


def _checked(reduction: str) -> str:
    if reduction not in ("mean", "sum", "none"):
        raise InvalidArgument(f'reduction must be "mean", "sum" or "none", got {reduction!r}')
    return reduction


def _reduce(losses: Tensor, reduction: str, weight: Tensor | None = None) -> Tensor:
    losses = losses if weight is None else losses * weight
    return losses if _checked(reduction) == "none" else call(reduction, losses)


def _alike(*tensors: Tensor) -> None:
    if len({each._shape for each in tensors}) > 1:
        raise InvalidArgument(f"expected tensors of one shape, got {[list(each._shape) for each in tensors]}")


def _only(condition: Tensor, x: Tensor) -> Tensor:
    return call("where", condition, x, from_number(0, x._dtype))


def _softplus(x: Tensor) -> Tensor:
    return x.logaddexp(0)


def _norm(x: Tensor, p: float, keepdim: bool = False) -> Tensor:
    return call("p_norm", x, porder=float(p), keepdim=keepdim)


def cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
    name: str | None = None,
) -> Tensor:
    """The cross entropy of logits, or without `use_softmax` of probabilities, whose classes lie along `axis`.

    `label` holds class ids, in `input`'s shape without that axis or with 1 for it; with `soft_label` it holds
    probabilities in `input`'s shape. `reduction` is "mean", "sum" or "none". With a `weight` for each class, the mean
    is the weighted one. A label equal to `ignore_index` costs 0; as in Paddle, it still counts in an unweighted mean if
    that index is negative.

    >>> round(F.cross_entropy(paddle.zeros([3, 2]), paddle.to_tensor([0, 1, 1])).item(), 3)
    0.693
    """
    options = {"axis": axis, "reduction": _checked(reduction), "use_softmax": use_softmax}
    if not soft_label and not label_smoothing:
        return call("_cross_entropy", input, label, weight, ignore_index=ignore_index, **options)
    if soft_label and ignore_index > 0:
        raise InvalidArgument("soft labels have no index to ignore")
    if label_smoothing:
        classes = input._shape[axis]
        if label._shape != input._shape:
            label = label.squeeze(axis) if label.ndim == input.ndim else label
            label = call("one_hot", label, num_classes=classes).moveaxis(-1, axis)
        label = cast(label, input._dtype) * (1 - label_smoothing) + label_smoothing / classes
    if weight is not None:  # Only this way does a gradient reach the label.
        if sizes_differ(weight._shape[-1:], [label._shape[axis]]):
            raise InvalidArgument(f"weight must have one number for each class, got shape {list(weight._shape)}")
        column = weight.reshape([-1] + [1] * (~axis % label.ndim))
        weight = (cast(label, weight._dtype) * column).sum(axis, keepdim=True)
    return call("_soft_cross_entropy", input, label, weight, **options)


def softmax_with_cross_entropy(
    logits: Tensor,
    label: Tensor,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Any:
    """`cross_entropy`, unreduced and with a 1 for `axis`. It is stable whatever `numeric_stable_mode` says."""
    label = label.unsqueeze(axis) if label.ndim < logits.ndim else label
    losses = cross_entropy(logits, label, None, ignore_index, "none", soft_label, axis)
    return (losses, call("softmax", logits.detach(), axis=axis)) if return_softmax else losses


def nll_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Minus each label's log probability. The classes lie along axis 1.

    `input` is [batch, classes, ...], as from `log_softmax`, and `label` holds ids as [batch, ...]. `weight` has a
    number for each class. Labels equal to `ignore_index` are left out, of the mean too.
    """
    options = {"ignore_index": ignore_index, "reduction": _checked(reduction)}
    label = label.squeeze(1) if label.ndim == input.ndim > 1 else label
    label = cast(label, np.dtype(np.int64)) if label._dtype.kind in "iu" else label
    if input.ndim < 3 or input.ndim == 4 or label._shape[1:] != input._shape[2:]:
        return call("nll_loss", input, label, weight, **options)[0]
    # Paddle's op takes two or four axes.
    losses = call("nll_loss", input.flatten(2).unsqueeze(2), label.flatten(1).unsqueeze(1), weight, **options)[0]
    return call("reshape", losses, shape=label._shape) if reduction == "none" else losses


def square_error_cost(input: Tensor, label: Tensor) -> Tensor:
    """`(input - label) ** 2`."""
    return call("square", input - label)


def mse_loss(input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None) -> Tensor:
    """The squared error: its "mean", its "sum", or with the reduction "none" that of each element.

    >>> F.mse_loss(paddle.to_tensor([1.0, 3.0]), paddle.zeros([2])).item()
    5.0
    """
    return _reduce(call("square", input - label), reduction)


def l1_loss(input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None) -> Tensor:
    """The absolute error: its "mean", its "sum", or with the reduction "none" that of each element.

    >>> F.l1_loss(paddle.to_tensor([1.0, -3.0]), paddle.zeros([2]), reduction="none").tolist()
    [1.0, 3.0]
    """
    return _reduce(call("abs", input - label), reduction)


def smooth_l1_loss(
    input: Tensor,
    label: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    is_huber: bool = True,
    name: str | None = None,
) -> Tensor:
    """Huber's loss, which is quadratic up to `delta` and linear beyond; divided by `delta` unless `is_huber`."""
    _alike(input, label)
    losses = call("huber_loss", *promote(input, label), delta=delta)[0]
    return _reduce(losses if is_huber else losses / delta, reduction)


def binary_cross_entropy(
    input: Tensor, label: Tensor, weight: Tensor | None = None, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """The cross entropy of probabilities for two classes. The log of 0 counts as -100.

    `label` has `input`'s shape, and values from 0 to 1. `weight` multiplies each element's loss.

    >>> round(F.binary_cross_entropy(paddle.to_tensor([0.5]), paddle.to_tensor([1.0])).item(), 3)
    0.693
    """
    return _reduce(call("bce_loss", *promote(input, label)), reduction, weight)


def binary_cross_entropy_with_logits(
    logit: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(logit)`, with the positive term times `pos_weight`.

    `label` has `logit`'s shape, and values from 0 to 1. `weight` multiplies each element's loss.

    >>> round(F.binary_cross_entropy_with_logits(paddle.to_tensor([0.0]), paddle.to_tensor([1.0])).item(), 3)
    0.693
    """
    label = cast(label, logit._dtype)
    pos_weight = None if pos_weight is None else 1 + label * (cast(as_tensor(pos_weight), logit._dtype) - 1)
    return _reduce(call("sigmoid_cross_entropy_with_logits", logit, label, pos_weight), reduction, weight)


def log_loss(input: Tensor, label: Tensor, epsilon: float = 1e-4, name: str | None = None) -> Tensor:
    """The unreduced cross entropy for two classes, with `epsilon` added inside the logs."""
    return call("log_loss", input, label, epsilon=epsilon)


def sigmoid_focal_loss(
    logit: Tensor,
    label: Tensor,
    normalizer: Tensor | None = None,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "sum",
    name: str | None = None,
) -> Tensor:
    """The focal loss: a cross entropy that counts less where the prediction is already good.

    `label` has `logit`'s shape. Each loss is multiplied by `(1 - p) ** gamma`, where p is the chance given to the
    label, and by `alpha` for a 1 or `1 - alpha` for a 0, and is divided by `normalizer`.
    """
    if normalizer is not None and normalizer.ndim > 1:
        raise InvalidArgument(f"normalizer must be 0-D or 1-D, got shape {list(normalizer._shape)}")
    doubt = label + logit.sigmoid() * (1 - 2 * label)
    weight = doubt**gamma * (label * (2 * alpha - 1) + (1 - alpha))
    return binary_cross_entropy_with_logits(
        logit, label, weight if normalizer is None else weight / normalizer, reduction
    )


def kl_div(
    input: Tensor, label: Tensor, reduction: str = "mean", log_target: bool = False, name: str | None = None
) -> Tensor:
    """The divergence of log probabilities from `label`. The reduction "batchmean" divides the sum by the batch size.

    Each element costs `label * (log(label) - input)`. With `log_target`, `label` holds logs too.
    """
    reduction = reduction if reduction == "batchmean" else _checked(reduction)
    return call("kldiv_loss", *promote(input, label), reduction=reduction, log_target=log_target)


def ctc_loss(
    log_probs: Tensor,
    labels: Tensor,
    input_lengths: Tensor,
    label_lengths: Tensor,
    blank: int = 0,
    reduction: str = "mean",
    norm_by_times: bool = False,
    zero_infinity: bool = False,
) -> Tensor:
    """Connectionist temporal classification of logits [time, batch, classes]. A label that cannot fit costs 0.

    `labels` is [batch, longest], padded, and both lengths are [batch]. The softmax is applied here. The reduction
    "mean" first divides each sample's loss by its label's length.
    """
    lengths = input_lengths.astype("int64"), label_lengths.astype("int64")
    losses, _ = call("warpctc", log_probs, labels.astype("int32"), *lengths, blank=blank, norm_by_times=norm_by_times)
    losses = losses.squeeze(1)
    losses = _only(~losses.isinf(), losses) if zero_infinity else losses
    return _reduce(losses / label_lengths if reduction == "mean" else losses, reduction)


def dice_loss(input: Tensor, label: Tensor, epsilon: float = 1e-5, name: str | None = None) -> Tensor:
    """One less the overlap of each sample's probabilities with its labels, averaged.

    `input` is [batch, ..., classes], and `label` holds ids as [batch, ..., 1].
    """
    if input.ndim < 2 or label._shape != (*input._shape[:-1], 1):
        raise AssertionError(f"label must have shape {[*input._shape[:-1], 1]}, got {list(label._shape)}")
    guess, truth = input.flatten(1), call("one_hot", label, num_classes=input._shape[-1]).flatten(1)
    return 1 - (2 * (guess * truth).sum(1) / ((guess + truth).sum(1) + epsilon)).mean()


def npair_loss(anchor: Tensor, positive: Tensor, labels: Tensor, l2_reg: float = 0.002) -> Tensor:
    """The cross entropy of each anchor's similarities with the positives of its class, plus a penalty on size."""
    same = cast(labels.reshape([-1, 1]) == labels.reshape([1, -1]), anchor._dtype)
    size = (anchor**2 + positive**2).sum(1).mean()
    return cross_entropy(anchor @ positive.T, same / same.sum(1, keepdim=True), soft_label=True) + size * (l2_reg / 4)


def poisson_nll_loss(
    input: Tensor,
    label: Tensor,
    log_input: bool = True,
    full: bool = False,
    epsilon: float = 1e-8,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Minus the log likelihood of counts; `full` adds Stirling's term for their factorial."""
    if epsilon <= 0:
        raise InvalidArgument(f"epsilon must be positive, got {epsilon}")
    _alike(input, label)
    rate, log_rate = (input.exp(), input) if log_input else (input, (input + epsilon).log())
    losses = rate - label * log_rate
    if full:
        n = label.clip(min=1)
        losses += _only(label > 1, (n + 0.5) * n.log() - n + math.log(math.tau) / 2)
    return _reduce(losses, reduction)


def gaussian_nll_loss(
    input: Tensor,
    label: Tensor,
    variance: Tensor,
    full: bool = False,
    epsilon: float = 1e-6,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Minus the log likelihood under a normal distribution; `full` adds the constant term.

    As in Paddle, `variance` gets no gradient.
    """
    if variance._shape not in (input._shape, input._shape[:-1], (*input._shape[:-1], 1)) or seen_anywhere(variance < 0):
        raise InvalidArgument("variance must not be negative, and have input's shape with or without its last axis")
    variance = variance.unsqueeze(-1) if variance.ndim < input.ndim else variance
    variance = variance.detach().clip(min=epsilon)
    return _reduce(((input - label) ** 2 / variance + variance.log() + full * math.log(math.tau)) / 2, reduction)


def margin_ranking_loss(
    input: Tensor, other: Tensor, label: Tensor, margin: float = 0.0, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """How far `label * (input - other)` falls short of `margin`. A label is 1 where `input` should win, or else -1."""
    return _reduce(call("relu", (other - input) * label + margin), reduction)


def hinge_embedding_loss(
    input: Tensor, label: Tensor, margin: float = 1.0, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """`input` where the label is 1, and how far it falls short of `margin` where that is -1."""
    return _reduce(_only(label.equal(1), input) + _only(label.equal(-1), (margin - input).clip(min=0)), reduction)


def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, label: Tensor, margin: float = 0, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """One less the cosine where the label is 1, and its excess over `margin` where that is -1."""
    _alike(input1, input2)
    if input1.ndim > 2 or label.ndim != 1:
        raise InvalidArgument(f"expected 1-D or 2-D inputs and 1-D labels, got ranks {input1.ndim} and {label.ndim}")
    cosine = cosine_similarity(input1, input2, -1, 1e-11)
    return _reduce(_only(label.equal(1), 1 - cosine) + _only(label.equal(-1), (cosine - margin).clip(min=0)), reduction)


def soft_margin_loss(input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None) -> Tensor:
    """The logistic loss for labels of 1 and -1."""
    _alike(input, label)
    return _reduce(_softplus(-input * cast(label, input._dtype)), reduction)


def multi_label_soft_margin_loss(
    input: Tensor, label: Tensor, weight: Tensor | None = None, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """`binary_cross_entropy_with_logits`, averaged over the last axis first. Here the label has a gradient."""
    _alike(input, label)
    losses = _softplus(-input) + input * (1 - cast(label, input._dtype))
    return _reduce(_reduce(losses, "none", weight).mean(-1), reduction)


def multi_margin_loss(
    input: Tensor,
    label: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """How far the label's score falls short of beating each other class by `margin`, to the power `p`.

    `input` is [batch, classes], and `label` holds ids as [batch].
    """
    label = label.reshape([-1])
    gaps = input + nll_loss(input, label, reduction="none").unsqueeze(1) + margin
    others = label.unsqueeze(1).not_equal(np.arange(input._shape[1]))
    return _reduce(_only(others, gaps.clip(min=0) ** p).mean(1), reduction, None if weight is None else weight[label])


def multi_label_margin_loss(input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None) -> Tensor:
    """The hinge loss of each listed class against each unlisted one. A row of `label` ends at its first -1."""
    _alike(input, label)
    listed = (label < 0).cumsum(1) == 0
    unlisted = ~(listed.unsqueeze(2) & (label.unsqueeze(2) == np.arange(input._shape[1]))).any(1, keepdim=True)
    gaps = 1 + input.unsqueeze(1) - input.take_along_axis(label * listed, 1).unsqueeze(2)
    return _reduce(_only(listed.unsqueeze(2) & unlisted, gaps.clip(min=0)).sum(1).mean(1), reduction)


def triplet_margin_with_distance_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    distance_function: Callable[..., Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """How far the negative falls short of lying `margin` further from `input` than the positive does.

    With `swap`, the negative's distance from the positive counts instead where that is less.
    """
    if margin < 0:
        raise InvalidArgument(f"margin must not be negative, got {margin}")
    _alike(input, positive, negative)
    distance = distance_function or pairwise_distance
    far = distance(input, negative).minimum(distance(positive, negative)) if swap else distance(input, negative)
    return _reduce((distance(input, positive) - far + margin).clip(min=0), reduction)


def triplet_margin_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    epsilon: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """How far `negative` falls short of lying `margin` further from `input` than `positive` does, in the `p`-norm.

    All three are [batch, width]. With `swap`, the negative's distance from the positive counts where that is less.
    """
    return triplet_margin_with_distance_loss(
        input, positive, negative, lambda x, y: pairwise_distance(x, y, p, epsilon), margin, swap, reduction
    )


def cosine_similarity(x1: Tensor, x2: Tensor, axis: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `axis`. The product of their lengths counts as at least `eps`."""
    x1, x2 = (x1, x2) if x1._shape == x2._shape else broadcast_tensors([x1, x2])
    return (x1 * x2).sum(axis) / ((x1 * x1).sum(axis) * (x2 * x2).sum(axis)).clip(min=eps * eps).sqrt()


def pairwise_distance(
    x: Tensor, y: Tensor, p: float = 2.0, epsilon: float = 1e-6, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """The `p`-norm of `x - y + epsilon` along the last axis."""
    return _norm(x - y + epsilon, p, keepdim)


def pdist(x: Tensor, p: float = 2.0, name: str | None = None) -> Tensor:
    """The distance between each two of a matrix's n rows, as a vector of `n * (n - 1) / 2`."""
    if x.ndim != 2:
        raise AssertionError(f"pdist needs a matrix, got shape {list(x._shape)}")
    first, second = map(new_tensor, np.triu_indices(x._shape[0], 1))
    return _norm(x[first] - x[second], p)


__all__ = export(globals())
