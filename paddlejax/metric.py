"""Metrics that accumulate over batches."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.tensor import Tensor
from paddlejax.static import _metrics

__all__ = ["Accuracy", "Auc", "Metric", "Precision", "Recall", "accuracy"]


def accuracy(
    input: Tensor, label: Tensor, k: int = 1, correct: Any = None, total: Any = None, name: str | None = None
) -> Tensor:
    """The share of rows whose label is among the `k` best scores. The counts are written to `correct` and `total`.

    `input` is [batch, classes], and `label` holds ids as [batch, 1].
    """
    return _metrics.accuracy(input, label, k, correct, total)


class Metric(abc.ABC):
    """The base of the metrics. `paddle.Model` calls `update(*compute(*outputs, *labels))` for each batch.

    >>> metric = paddle.metric.Accuracy()
    >>> _ = metric.update(metric.compute(paddle.to_tensor([[0.9, 0.1], [0.8, 0.2]]), paddle.to_tensor([0, 1])))
    >>> float(metric.accumulate())
    0.5
    """

    def __init__(self) -> None:
        super().__init__()

    @abc.abstractmethod
    def reset(self) -> None:
        """Forget all batches."""

    @abc.abstractmethod
    def update(self, *args: Any) -> Any:
        """Take in a batch."""

    @abc.abstractmethod
    def accumulate(self) -> Any:
        """The value over the batches so far."""

    @abc.abstractmethod
    def name(self) -> Any:
        """Its name, or one for each of its values."""

    def compute(self, *args: Any) -> Any:
        """The part of the work that is done in tensor ops. By default there is none."""
        return args


def _array(x: Any) -> np.ndarray:
    if not isinstance(x, (Tensor, np.ndarray)):
        raise InvalidArgument(f"a metric takes Tensors or NumPy arrays, got {type(x).__name__}")
    return np.asarray(x)


class Accuracy(Metric):
    """The share of samples whose label is among the best `k` scores, for each `k` of `topk`."""

    total: np.ndarray
    count: int

    def __init__(self, topk: Sequence[int] = (1,), name: str | None = None) -> None:
        self.topk, self.maxk, name = topk, max(topk), name or "acc"
        self._name = [name] if self.maxk == 1 else [f"{name}_top{k}" for k in topk]
        self.reset()

    def compute(self, pred: Tensor, label: Tensor, *args: Any) -> Tensor:
        """For each sample, 1.0 at the rank of its label. `label` holds classes, or is one-hot."""
        best = pred.argsort(descending=True)[..., : self.maxk]
        if label.ndim < pred.ndim:
            label = label.unsqueeze(-1)
        elif label.shape[-1] != 1:
            label = label.argmax(-1, keepdim=True)
        return (best == label.astype(best.dtype)).astype("float32")

    def update(self, correct: Any, *args: Any) -> Any:
        """Take in the result of `compute`, and return that batch's accuracy."""
        rows = (correct := _array(correct)).reshape(-1, correct.shape[-1])
        hits = np.array([rows[:, :k].sum(dtype=float) for k in self.topk])
        self.total, self.count = self.total + hits, self.count + len(rows)
        return self._shares(hits, len(rows))

    def accumulate(self) -> Any:
        """The accuracy so far, or a list of them."""
        return self._shares(self.total, self.count)

    @staticmethod
    def _shares(hits: np.ndarray, count: int) -> Any:
        shares = list(hits / max(count, 1))
        return shares[0] if len(shares) == 1 else shares

    def reset(self) -> None:
        """Forget all batches."""
        self.total, self.count = np.zeros(len(self.topk)), 0

    def name(self) -> list[str]:
        """A name for each `k`."""
        return self._name


class _Binary(Metric):
    def __init__(self, name: str) -> None:
        self._name = name
        self.reset()

    def update(self, preds: Any, labels: Any) -> None:
        """Take in the chances that each label is 1, and the labels."""
        said, true = _array(preds).ravel() >= 0.5, _array(labels).ravel() == 1
        self.tp += int(np.sum(said & true))
        self.fp += int(np.sum(said & ~true))
        self.fn += int(np.sum(~said & true))

    def reset(self) -> None:
        """Forget all batches."""
        self.tp = self.fp = self.fn = 0

    def name(self) -> str:
        """Its name."""
        return self._name


class Precision(_Binary):
    """The share of the predicted positives that are positive."""

    def __init__(self, name: str = "precision") -> None:
        super().__init__(name)

    def accumulate(self) -> float:
        """The precision so far."""
        return self.tp / max(self.tp + self.fp, 1)


class Recall(_Binary):
    """The share of the positives that were predicted."""

    def __init__(self, name: str = "recall") -> None:
        super().__init__(name)

    def update(self, preds: Any, labels: Any) -> None:
        """Take in the chances that each label is 1, and the labels. As in Paddle, exactly 0.5 counts as 0 here."""
        super().update(np.rint(_array(preds)), labels)

    def accumulate(self) -> float:
        """The recall so far."""
        return self.tp / max(self.tp + self.fn, 1)


class Auc(Metric):
    """The area under the ROC curve, from a histogram of `num_thresholds` bins."""

    def __init__(self, curve: str = "ROC", num_thresholds: int = 4095, name: str = "auc") -> None:
        if curve != "ROC":
            raise NotImplementedError(f"Auc with curve={curve!r}; only 'ROC' is computed")
        self._num_thresholds, self._name = num_thresholds, name
        self.reset()

    def update(self, preds: Any, labels: Any) -> None:
        """Take in the chances of the two classes, as [batch, 2], and the labels."""
        bins = (_array(preds)[:, 1] * self._num_thresholds).astype(int)
        if np.any((bins < 0) | (bins > self._num_thresholds)):
            raise AssertionError("the chances must lie between 0 and 1")
        np.add.at(self._counts, ((_array(labels).ravel() != 0).astype(int), bins), 1)

    def accumulate(self) -> float:
        """The chance that a positive scored above a negative. A tie counts as a half."""
        negative, positive = self._counts
        return positive @ (negative.cumsum() - negative / 2) / max(positive.sum() * negative.sum(), 1)

    def reset(self) -> None:
        """Forget all batches."""
        self._counts = np.zeros((2, self._num_thresholds + 1))

    def name(self) -> str:
        """Its name."""
        return self._name
