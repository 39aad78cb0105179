"""Losses for very many classes, or very many alignments, as layers."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from paddlejax import tensor as T
from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.tensor import Tensor
from paddlejax.nn import functional as F
from paddlejax.nn.layer.layers import Layer
from paddlejax.nn.layer.loss import _Loss

__all__ = ["AdaptiveLogSoftmaxWithLoss", "HSigmoidLoss", "RNNTLoss"]


class RNNTLoss(_Loss):
    """`functional.rnnt_loss` as a layer."""

    def __init__(
        self, blank: int = 0, fastemit_lambda: float = 0.001, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__(blank=blank, fastemit_lambda=fastemit_lambda, reduction=reduction)

    def forward(self, input: Tensor, label: Tensor, input_lengths: Tensor, label_lengths: Tensor) -> Tensor:
        return F.rnnt_loss(input, label, input_lengths, label_lengths, **self._options())


class HSigmoidLoss(Layer):
    """`hsigmoid_loss` with a learnt weight and bias. In a tree that `is_custom`, `num_classes` counts inner nodes."""

    def __init__(
        self,
        feature_size: int,
        num_classes: int,
        weight_attr: Any = None,
        bias_attr: Any = None,
        is_custom: bool = False,
        is_sparse: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__()
        if num_classes < 2 and not is_custom:
            raise InvalidArgument(f"num_classes must be at least 2, got {num_classes}")
        self._num_classes, nodes = num_classes, num_classes - (not is_custom)
        self.weight = self.create_parameter([nodes, feature_size], weight_attr)
        self.bias = self.create_parameter([nodes, 1], bias_attr, is_bias=True)

    def forward(self, input: Tensor, label: Tensor, path_table: Any = None, path_code: Any = None) -> Tensor:
        return F.hsigmoid_loss(input, label, self._num_classes, self.weight, self.bias, path_table, path_code)


class AdaptiveLogSoftmaxWithLoss(Layer):
    """`adaptive_log_softmax_with_loss`, with each cluster `div_value` times narrower than the one before.

    As in Paddle, `tail_weights` is a plain list, which `parameters` and `state_dict` leave out.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        weight_attr: Any = None,
        bias_attr: Any = None,
        div_value: float = 4.0,
        head_bias: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.n_classes, self.div_value = in_features, n_classes, div_value
        self.cutoffs, self.shortlist_size, self.n_clusters = [*cutoffs, n_classes], cutoffs[0], len(cutoffs)
        if any(low >= high or low != int(low) for low, high in pairwise([0, *self.cutoffs])):
            raise InvalidArgument(f"cutoffs must be rising integers between 0 and {n_classes}, got {list(cutoffs)}")
        self.head_size = self.shortlist_size + self.n_clusters
        self.head_weight = self.create_parameter([in_features, self.head_size], weight_attr)
        self.head_bias = self.create_parameter([self.head_size], bias_attr if head_bias else False, is_bias=True)
        self.tail_weights = []
        for depth, (low, high) in enumerate(pairwise(self.cutoffs), 1):
            widths = in_features, int(in_features // div_value**depth), high - low
            self.tail_weights.append([self.create_parameter(shape, weight_attr) for shape in pairwise(widths)])

    def forward(self, input: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        weights = self.head_weight, self.tail_weights
        return F.adaptive_log_softmax_with_loss(input, label, *weights, self.cutoffs, self.head_bias)

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probabilities of all classes."""
        head = F.log_softmax(F.linear(input, self.head_weight, self.head_bias))
        tails = [
            F.log_softmax(input @ first @ second) + head[:, place, None]
            for place, (first, second) in enumerate(self.tail_weights, self.shortlist_size)
        ]
        return T.concat([head[:, : self.shortlist_size], *tails], 1)

    def predict(self, input: Tensor) -> Tensor:
        """The likeliest class of each row. As in Paddle, it comes as a float32."""
        return self.log_prob(input).argmax(1).astype("float32")
