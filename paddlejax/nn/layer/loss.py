"""Losses and distances as layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from paddlejax._core.docstrings import add_to_doc, prose
from paddlejax._eager.tensor import Tensor
from paddlejax.nn.functional import loss
from paddlejax.nn.layer.layers import Layer


class _Loss(Layer):
    """Keeps a function's options as attributes, which may be changed between calls."""

    def __init_subclass__(cls, function: Callable[..., Tensor] | None = None) -> None:
        if function:
            add_to_doc(cls, prose(function))

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self._option_names = list(options)
        if "reduction" in options and not isinstance(self, KLDivLoss):
            loss._checked(options["reduction"])
        for name, value in options.items():
            setattr(self, name, value)

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._option_names}


class CrossEntropyLoss(_Loss, function=loss.cross_entropy):
    """`functional.cross_entropy` as a layer.

    >>> round(nn.CrossEntropyLoss()(paddle.zeros([3, 2]), paddle.to_tensor([0, 1, 1])).item(), 3)
    0.693
    """

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        soft_label: bool = False,
        axis: int = -1,
        use_softmax: bool = True,
        label_smoothing: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__(
            weight=weight,
            ignore_index=ignore_index,
            reduction=reduction,
            soft_label=soft_label,
            axis=axis,
            use_softmax=use_softmax,
            label_smoothing=label_smoothing,
        )

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return loss.cross_entropy(input, label, **self._options())


class MSELoss(_Loss, function=loss.mse_loss):
    """`functional.mse_loss` as a layer.

    >>> nn.MSELoss()(paddle.to_tensor([1.0, 3.0]), paddle.zeros([2])).item()
    5.0
    """

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return loss.mse_loss(input, label, **self._options())


class L1Loss(_Loss, function=loss.l1_loss):
    """`functional.l1_loss` as a layer.

    >>> nn.L1Loss("sum")(paddle.to_tensor([1.0, -3.0]), paddle.zeros([2])).item()
    4.0
    """

    def __init__(self, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(reduction=reduction)

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return loss.l1_loss(input, label, **self._options())


class NLLLoss(_Loss, function=loss.nll_loss):
    """`functional.nll_loss` as a layer."""

    def __init__(
        self, weight: Tensor | None = None, ignore_index: int = -100, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__(weight=weight, ignore_index=ignore_index, reduction=reduction)

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return loss.nll_loss(input, label, **self._options())


class BCELoss(_Loss, function=loss.binary_cross_entropy):
    """`functional.binary_cross_entropy` as a layer."""

    def __init__(self, weight: Tensor | None = None, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(weight=weight, reduction=reduction)

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return loss.binary_cross_entropy(input, label, **self._options())


class BCEWithLogitsLoss(_Loss, function=loss.binary_cross_entropy_with_logits):
    """`functional.binary_cross_entropy_with_logits` as a layer.

    >>> round(nn.BCEWithLogitsLoss()(paddle.to_tensor([0.0]), paddle.to_tensor([1.0])).item(), 3)
    0.693
    """

    def __init__(
        self,
        weight: Tensor | None = None,
        reduction: str = "mean",
        pos_weight: Tensor | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(weight=weight, reduction=reduction, pos_weight=pos_weight)

    def forward(self, logit: Tensor, label: Tensor) -> Tensor:
        return loss.binary_cross_entropy_with_logits(logit, label, **self._options())


class SmoothL1Loss(_Loss, function=loss.smooth_l1_loss):
    """`functional.smooth_l1_loss` as a layer."""

    def __init__(
        self, reduction: str = "mean", delta: float = 1.0, is_huber: bool = True, name: str | None = None
    ) -> None:
        super().__init__(reduction=reduction, delta=delta, is_huber=is_huber)

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return loss.smooth_l1_loss(input, label, **self._options())


class KLDivLoss(_Loss, function=loss.kl_div):
    """`functional.kl_div` as a layer."""

    def __init__(self, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(reduction=reduction, log_target=log_target)

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return loss.kl_div(input, label, **self._options())


class CTCLoss(_Loss, function=loss.ctc_loss):
    """`functional.ctc_loss` as a layer."""

    def __init__(self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False) -> None:
        super().__init__(blank=blank, reduction=reduction, zero_infinity=zero_infinity)

    def forward(
        self,
        log_probs: Tensor,
        labels: Tensor,
        input_lengths: Tensor,
        label_lengths: Tensor,
        norm_by_times: bool = False,
    ) -> Tensor:
        return loss.ctc_loss(
            log_probs, labels, input_lengths, label_lengths, norm_by_times=norm_by_times, **self._options()
        )


class PoissonNLLLoss(_Loss, function=loss.poisson_nll_loss):
    """`functional.poisson_nll_loss` as a layer."""

    def __init__(
        self,
        log_input: bool = True,
        full: bool = False,
        epsilon: float = 1e-8,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__(log_input=log_input, full=full, epsilon=epsilon, reduction=reduction)

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return loss.poisson_nll_loss(input, label, **self._options())


class GaussianNLLLoss(_Loss, function=loss.gaussian_nll_loss):
    """`functional.gaussian_nll_loss` as a layer."""

    def __init__(
        self, full: bool = False, epsilon: float = 1e-6, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__(full=full, epsilon=epsilon, reduction=reduction)

    def forward(self, input: Tensor, label: Tensor, variance: Tensor) -> Tensor:
        return loss.gaussian_nll_loss(input, label, variance, **self._options())


class MarginRankingLoss(_Loss, function=loss.margin_ranking_loss):
    """`functional.margin_ranking_loss` as a layer."""

    def __init__(self, margin: float = 0.0, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(margin=margin, reduction=reduction)

    def forward(self, input: Tensor, other: Tensor, label: Tensor) -> Tensor:
        return loss.margin_ranking_loss(input, other, label, **self._options())


class HingeEmbeddingLoss(_Loss, function=loss.hinge_embedding_loss):
    """`functional.hinge_embedding_loss` as a layer."""

    def __init__(self, margin: float = 1.0, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(margin=margin, reduction=reduction)

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return loss.hinge_embedding_loss(input, label, **self._options())


class CosineEmbeddingLoss(_Loss, function=loss.cosine_embedding_loss):
    """`functional.cosine_embedding_loss` as a layer."""

    def __init__(self, margin: float = 0, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(margin=margin, reduction=reduction)

    def forward(self, input1: Tensor, input2: Tensor, label: Tensor) -> Tensor:
        return loss.cosine_embedding_loss(input1, input2, label, **self._options())


class SoftMarginLoss(_Loss, function=loss.soft_margin_loss):
    """`functional.soft_margin_loss` as a layer."""

    def __init__(self, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(reduction=reduction)

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return loss.soft_margin_loss(input, label, **self._options())


class MultiLabelSoftMarginLoss(_Loss, function=loss.multi_label_soft_margin_loss):
    """`functional.multi_label_soft_margin_loss` as a layer."""

    def __init__(self, weight: Tensor | None = None, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(weight=weight, reduction=reduction)

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return loss.multi_label_soft_margin_loss(input, label, **self._options())


class MultiMarginLoss(_Loss, function=loss.multi_margin_loss):
    """`functional.multi_margin_loss` as a layer."""

    def __init__(
        self,
        p: int = 1,
        margin: float = 1.0,
        weight: Tensor | None = None,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__(p=p, margin=margin, weight=weight, reduction=reduction)

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return loss.multi_margin_loss(input, label, **self._options())


class MultiLabelMarginLoss(_Loss, function=loss.multi_label_margin_loss):
    """`functional.multi_label_margin_loss` as a layer."""

    def __init__(self, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(reduction=reduction)

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return loss.multi_label_margin_loss(input, label, **self._options())


class TripletMarginWithDistanceLoss(_Loss, function=loss.triplet_margin_with_distance_loss):
    """`functional.triplet_margin_with_distance_loss` as a layer."""

    def __init__(
        self,
        distance_function: Any = None,
        margin: float = 1.0,
        swap: bool = False,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__(distance_function=distance_function, margin=margin, swap=swap, reduction=reduction)

    def forward(self, input: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        return loss.triplet_margin_with_distance_loss(input, positive, negative, **self._options())


class TripletMarginLoss(_Loss, function=loss.triplet_margin_loss):
    """`functional.triplet_margin_loss` as a layer."""

    def __init__(
        self,
        margin: float = 1.0,
        p: float = 2.0,
        epsilon: float = 1e-6,
        swap: bool = False,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__(margin=margin, p=p, epsilon=epsilon, swap=swap, reduction=reduction)

    def forward(self, input: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        return loss.triplet_margin_loss(input, positive, negative, **self._options())


class CosineSimilarity(_Loss, function=loss.cosine_similarity):
    """`functional.cosine_similarity` as a layer."""

    def __init__(self, axis: int = 1, eps: float = 1e-8) -> None:
        super().__init__(axis=axis, eps=eps)

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return loss.cosine_similarity(x1, x2, **self._options())


class PairwiseDistance(_Loss, function=loss.pairwise_distance):
    """`functional.pairwise_distance` as a layer."""

    def __init__(self, p: float = 2.0, epsilon: float = 1e-6, keepdim: bool = False, name: str | None = None) -> None:
        super().__init__(p=p, epsilon=epsilon, keepdim=keepdim)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return loss.pairwise_distance(x, y, **self._options())


__all__ = [each.__name__ for each in _Loss.__subclasses__()]
