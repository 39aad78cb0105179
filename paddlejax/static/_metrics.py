"""Metrics that are ops of a program."""

from __future__ import annotations

from paddlejax import tensor as T
from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.modes import no_grad
from paddlejax._eager.tensor import Tensor
from paddlejax.static._variable import create_global_var


@no_grad()
def accuracy(
    input: Tensor, label: Tensor, k: int = 1, correct: Tensor | None = None, total: Tensor | None = None
) -> Tensor:
    """The share of rows whose label is among the `k` best scores. The counts are written to `correct` and `total`."""
    hits = (input.topk(k)[1] == label.reshape([-1, 1]).astype("int64")).any(1).astype("float32")
    for target, counted in ((correct, hits), (total, T.ones_like(hits))):
        if target is not None:
            T.assign(counted.sum().astype(target.dtype).reshape(target.shape), target)
    return hits.mean()


@no_grad()
def auc(
    input: Tensor,
    label: Tensor,
    curve: str = "ROC",
    num_thresholds: int = 4095,
    topk: int = 1,
    slide_steps: int = 1,
    ins_tag_weight: Tensor | None = None,
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The area under the ROC curve of all runs so far, that of the last `slide_steps` runs, and the counts behind them.

    The last column of `input` is the chance that the label is 1. A run whose `ins_tag_weight` is 0 is not counted.
    """
    if curve != "ROC" or topk != 1:
        raise NotImplementedError(f"auc with curve={curve!r} and topk={topk}; only 'ROC' and 1 are computed")
    if input.ndim != 2 or slide_steps < 0:
        raise InvalidArgument(f"auc needs a matrix and slide_steps of 0 or more, got {input.shape} and {slide_steps}")
    size, label = num_thresholds + 1, label.reshape([-1])
    buckets = (input[:, -1] * num_thresholds).astype("int64")
    counts = T.ones([], "bool") if ins_tag_weight is None else ins_tag_weight.reshape([-1])[0] != 0
    recent, overall = [], []
    for chosen in (label > 0, label == 0):
        new = T.zeros([size], "int64").index_add(buckets, 0, (chosen & counts).astype("int64")).unsqueeze(0)
        window, total = (create_global_var([rows, size], 0, "int64") for rows in (slide_steps or 1, 1))
        moved = T.concat([new, window])[:slide_steps] if slide_steps else window + new
        T.assign(T.where(counts, moved, window), window)
        T.assign(total + new, total)
        recent.append(window)
        overall.append(total)
    return _area(*overall), _area(*recent), [*recent, *overall]


def _area(positive: Tensor, negative: Tensor) -> Tensor:
    """The chance that a positive is in a higher bucket than a negative. A tie counts as a half."""
    positive, negative = (each.sum(0).astype("float64") for each in (positive, negative))
    return (positive * (negative.cumsum(0) - negative / 2)).sum() / (positive.sum() * negative.sum()).clip(min=1)
