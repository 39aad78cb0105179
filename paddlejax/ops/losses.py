"""The losses that are worth fusing, or that need care to stay finite."""

from __future__ import annotations

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from paddlejax._core.errors import InvalidArgument
from paddlejax.ops.activation import log_softmax, softmax
from paddlejax.ops.axes import resolve_axis
from paddlejax.ops.declaration import Array, Long, Namespace
from paddlejax.ops.registry import IndexRange, joined_ranges, kernel


def _wide(x: Array) -> Array:
    return x.astype("float32") if x.dtype.itemsize < 4 else x


def _logs(x: Array, axis: int, use_softmax: bool, xp: Namespace) -> Array:
    return log_softmax(x, axis=axis, xp=xp) if use_softmax else xp.log(x)


def _reduced(losses: Array, weights: Array | None, reduction: str, xp: Namespace) -> Array:
    """A mean divides by the sum of the weights, and is 0 if that is."""
    losses = losses if weights is None else losses * weights
    if reduction != "mean":
        return xp.sum(losses) if reduction == "sum" else losses
    if weights is None or not losses.size:
        return xp.sum(losses) / losses.size
    return xp.sum(losses) / xp.where((total := xp.sum(weights)) == 0, 1, total)


def _picked(logs: Array, label: Array, axis: int, xp: Namespace) -> Array:
    """Each label's entry, in the shape of `label`. One that is no class gives 0."""
    spread = label if label.ndim == logs.ndim else xp.expand_dims(label, axis)
    # Unlike a gather, a mask fuses with the softmax and has no scatter for its gradient.
    classes = xp.arange(logs.shape[axis], dtype=label.dtype)
    chosen = classes.reshape(-1, *[1] * (logs.ndim - 1 - axis % logs.ndim)) == spread
    return xp.sum(xp.where(chosen, logs, 0), axis).reshape(label.shape)


def _check_weight(input: Array, weight: Array | None, axis: int) -> None:
    classes = input.shape[resolve_axis(axis, input.ndim)]
    if weight is not None and weight.shape[-1:] != (classes,):
        raise ValueError(f"weight must have one number for each of {classes} classes, got shape {list(weight.shape)}")


def _check_labels(input: Array, label: Array, weight: Array | None, axis: int, **_: Any) -> None:
    if not input.ndim or input.dtype.kind not in "fV" or label.dtype.kind not in "iu":
        raise ValueError("input must be floats with an axis of classes, and label integers")
    _check_weight(input, weight, axis)
    before, after = input.shape[: axis % input.ndim], input.shape[axis % input.ndim + 1 :]
    if label.shape not in (before + after, (*before, 1, *after)):
        raise ValueError(f"label must have shape {[*before, *after]} or {[*before, 1, *after]}")


def _label_range(input: Array, label: Array, axis: int, ignore_index: int, **_: Any) -> IndexRange:
    return IndexRange(label * (label.astype(int) != ignore_index), 0, input.shape[axis])


def _class_weights(weight: Array | None, label: Array, kept: Array, dtype: Any) -> Array:
    return kept.astype(dtype) if weight is None else weight.reshape(-1).astype(dtype)[label * kept] * kept


@kernel(check=_check_labels, indices=_label_range)
def _cross_entropy(
    input: Array,
    label: Array,
    weight: Array | None,
    *,
    axis: int,
    ignore_index: int,
    reduction: str,
    use_softmax: bool,
    xp: Namespace = jnp,
) -> Array:
    logs, label = _logs(_wide(input), axis, use_softmax, xp), label.astype(int)
    kept = label != ignore_index
    losses = -_picked(logs, xp.where(kept, label, -1), axis, xp)
    # With a negative `ignore_index` and no weights, Paddle's mean counts the ignored labels too.
    weights = None if weight is None and ignore_index < 0 else _class_weights(weight, label, kept, logs.dtype)
    return _reduced(losses, weights, reduction, xp).astype(input.dtype)


@kernel(
    check=functools.partial(_check_labels, axis=1),
    indices=functools.partial(_label_range, axis=1),
    index_error=InvalidArgument,
    no_grad="label weight",
)
def nll_loss(
    input: Array,
    label: Array,
    weight: Array | None = None,
    *,
    ignore_index: Long = -100,
    reduction: str = "mean",
    xp: Namespace = jnp,
) -> tuple[Array, None]:
    label = (label.squeeze(1) if label.ndim == input.ndim else label).astype(int)
    kept = label != ignore_index
    losses = -_picked(input, xp.where(kept, label, -1), 1, xp)
    return _reduced(losses, _class_weights(weight, label, kept, input.dtype), reduction, xp), None


@kernel(no_grad="label")
def _soft_cross_entropy(
    input: Array,
    label: Array,
    weights: Array | None,
    *,
    axis: int,
    reduction: str,
    use_softmax: bool,
    xp: Namespace = jnp,
) -> Array:
    """`weights` has one number for each sample, with a 1 for `axis`."""
    if label.shape != input.shape:
        raise ValueError(f"a soft label must have the input's shape, {list(input.shape)}; got {list(label.shape)}")
    logs = _logs(_wide(input), axis, use_softmax, xp)
    label = label.astype(logs.dtype)
    losses = -xp.sum(label * xp.where(xp.isinf(logs) & (label == 0), 0, logs), axis, keepdims=True)
    return _reduced(losses, None if weights is None else weights.astype(logs.dtype), reduction, xp).astype(input.dtype)


def _check_either(input: Array, label: Array, soft_label: bool, axis: int, **_: Any) -> None:
    if not soft_label:
        _check_labels(input, label, None, axis)


@kernel(
    check=_check_either,
    indices=lambda soft_label, **args: None if soft_label else _label_range(**args),
    no_grad="label",
)
def cross_entropy_with_softmax(
    input: Array,
    label: Array,
    *,
    soft_label: bool = False,
    use_softmax: bool = True,
    numeric_stable_mode: bool = True,
    ignore_index: int = -100,
    axis: int = -1,
    xp: Namespace = jnp,
) -> tuple[Array, Array]:
    """It is stable whatever `numeric_stable_mode` says."""
    loss = _soft_cross_entropy if soft_label else functools.partial(_cross_entropy, ignore_index=ignore_index)
    losses = loss(input, label, None, axis=axis, reduction="none", use_softmax=use_softmax, xp=xp)
    return softmax(input, axis=axis, xp=xp) if use_softmax else input, losses


def _check_alike(x: Array, label: Array, **_: Any) -> None:
    if x.shape != label.shape:
        raise ValueError(f"label must have the input's shape, {list(x.shape)}; got {list(label.shape)}")


@kernel(check=lambda input, label: _check_alike(input, label), elementwise=True, no_grad="label")
def bce_loss(input: Array, label: Array, *, xp: Namespace = jnp) -> Array:
    def log(p: Array) -> Array:
        return xp.where(p == 0, -100, xp.log(xp.where(p == 0, 1, p)))

    return (label - 1) * log(1 - input) - label * log(input)


@kernel(check=_check_alike, no_grad="label pos_weight")
def sigmoid_cross_entropy_with_logits(
    x: Array,
    label: Array,
    pos_weight: Array | None = None,
    *,
    normalize: bool = False,
    ignore_index: int = -100,
    xp: Namespace = jnp,
) -> Array:
    """`pos_weight` multiplies the softplus term, whatever the label."""
    miss = xp.logaddexp(xp.zeros_like(x), -x)
    losses = xp.where(label == ignore_index, 0, (1 - label) * x + (miss if pos_weight is None else miss * pos_weight))
    return losses / xp.maximum(xp.sum(label != ignore_index).astype(x.dtype), 1e-5) if normalize else losses


@kernel(elementwise=True)
def huber_loss(input: Array, label: Array, *, delta: float, xp: Namespace = jnp) -> tuple[Array, None]:
    error = label - input
    return xp.where(xp.abs(error) <= delta, 0.5 * error * error, delta * (xp.abs(error) - 0.5 * delta)), None


@kernel(check=_check_alike, no_grad="label")
def kldiv_loss(
    x: Array, label: Array, *, reduction: str = "mean", log_target: bool = False, xp: Namespace = jnp
) -> Array:
    if log_target:
        losses = xp.exp(label) * (label - x)
    else:
        losses = xp.where(label <= 0, 0, label * (xp.log(xp.where(label <= 0, 1, label)) - x))
    if reduction == "batchmean":
        return xp.sum(losses) / math.prod(x.shape[:1])
    return _reduced(losses, None, reduction, xp)


def _check_ctc(logits: Array, label: Array, logits_length: Array, labels_length: Array, blank: int, **_: Any) -> None:
    batches = {label.shape[:1], logits_length.shape, labels_length.shape}
    if logits.ndim != 3 or label.ndim != 2 or batches != {logits.shape[1:2]}:
        raise ValueError("expected logits [time, batch, classes], labels [batch, length] and two lengths [batch]")
    if not 0 <= blank < logits.shape[2]:
        raise ValueError(f"blank must be one of {logits.shape[2]} classes, got {blank}")


def _alignment_range(
    label: Array, steps: Array, lengths: Array, sizes: tuple[int, int, int], fewest: int
) -> IndexRange:
    """`sizes` are the classes, the steps and the longest label. Whatever pads a label is not read."""
    xp = label.__array_namespace__()
    symbols = xp.where(xp.arange(label.shape[1]) < lengths[:, None], label, 0)
    return joined_ranges((symbols, 0, sizes[0]), (steps, fewest, sizes[1] + 1), (lengths, 0, sizes[2] + 1))


def _ctc_range(logits: Array, label: Array, logits_length: Array, labels_length: Array, **_: Any) -> IndexRange:
    return _alignment_range(label, logits_length, labels_length, (logits.shape[2], logits.shape[0], label.shape[1]), 0)


@kernel(check=_check_ctc, indices=_ctc_range, index_error=InvalidArgument)
def warpctc(
    logits: Array,
    label: Array,
    logits_length: Array,
    labels_length: Array,
    *,
    blank: int = 0,
    norm_by_times: bool = False,
) -> tuple[Array, None]:
    """The forward algorithm, over each label with a blank before and after every symbol."""
    labels, steps, lengths = label, logits_length, labels_length
    impossible, (batch, longest) = -1e30, labels.shape  # It is finite, so that gradients are too.
    if norm_by_times:  # Only the gradient is divided.
        logits = lax.stop_gradient(logits) + (logits - lax.stop_gradient(logits)) / steps[:, None].astype(logits.dtype)
    symbols = jnp.where(jnp.arange(longest) < lengths[:, None], labels, blank)
    states = jnp.full((batch, 2 * longest + 1), blank, labels.dtype).at[:, 1::2].set(symbols)
    may_skip = (states != jnp.roll(states, 2, 1)) & (states != blank)
    emitted = jnp.take_along_axis(jax.nn.log_softmax(_wide(logits)), states[None], 2)

    def advance(paths: Array, step: Any) -> tuple[Array, None]:
        time, scores = step
        padded = jnp.pad(paths, ((0, 0), (2, 0)), constant_values=impossible)
        arrivals = jnp.stack([paths, padded[:, 1:-1], jnp.where(may_skip, padded[:, :-2], impossible)])
        return jnp.where(time < steps[:, None], jax.nn.logsumexp(arrivals, 0) + scores, paths), None

    start = jnp.full(states.shape, impossible, emitted.dtype).at[:, 0].set(0)
    paths, _ = lax.scan(advance, start, (jnp.arange(logits.shape[0]), emitted))
    to_end = 2 * lengths[:, None] - jnp.arange(states.shape[1])
    total = jax.nn.logsumexp(jnp.where((to_end == 0) | (to_end == 1), paths, impossible), 1)
    return jnp.where(total < impossible / 2, 0, -total).astype(logits.dtype)[:, None], None


def _check_rnnt(input: Array, label: Array, input_lengths: Array, label_lengths: Array, blank: int, **_: Any) -> None:
    batches = {label.shape[:1], input_lengths.shape, label_lengths.shape}
    if input.ndim != 4 or label.ndim != 2 or batches != {input.shape[:1]}:
        raise ValueError("expected input [batch, time, length + 1, classes], labels [batch, length] and two lengths")
    if not 0 <= blank < input.shape[3]:
        raise ValueError(f"blank must be one of {input.shape[3]} classes, got {blank}")


def _rnnt_range(input: Array, label: Array, input_lengths: Array, label_lengths: Array, **_: Any) -> IndexRange:
    sizes = input.shape[3], input.shape[1], input.shape[2] - 1
    return _alignment_range(label, input_lengths, label_lengths, sizes, 1)


@kernel(check=_check_rnnt, indices=_rnnt_range, index_error=InvalidArgument)
def warprnnt(
    input: Array,
    label: Array,
    input_lengths: Array,
    label_lengths: Array,
    *,
    blank: int = 0,
    fastemit_lambda: float = 0.0,
) -> tuple[Array, None]:
    """The forward algorithm over log-probabilities of [batch, time, symbols so far, classes]."""
    symbols = label[:, None, : input.shape[2] - 1, None]
    waits, emits = input[..., blank], jnp.take_along_axis(input[:, :, :-1], symbols, 3, mode="clip")[..., 0]
    emits = emits + fastemit_lambda * (emits - lax.stop_gradient(emits))  # FastEmit changes only the gradient.
    runs = jnp.pad(emits.cumsum(2), ((0, 0), (0, 0), (1, 0)))

    def advance(arrived: Array, step: Any) -> tuple[Array, Array]:
        run, wait = step  # Any number of symbols, and then a blank.
        left = run + lax.cumlogsumexp(arrived - run, 1) + wait
        return left, left

    start = jnp.full_like(waits[:, 0], -1e30).at[:, 0].set(0)
    paths = lax.scan(advance, start, (runs.swapaxes(0, 1), waits.swapaxes(0, 1)))[1]
    return -paths[input_lengths - 1, jnp.arange(len(input)), label_lengths], None
