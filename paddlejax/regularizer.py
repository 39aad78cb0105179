"""Weight decay, as a term that an optimizer adds to each gradient."""

from __future__ import annotations

from paddlejax._eager.tensor import Tensor

__all__ = ["L1Decay", "L2Decay", "WeightDecayRegularizer"]


class WeightDecayRegularizer:
    """The base of the regularizers. Calling one gives the term to add to a parameter's gradient."""

    def __init__(self, coeff: float = 0.0) -> None:
        self._coeff = coeff

    def __call__(self, param: Tensor, grad: Tensor, block: object) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")

    def __str__(self) -> str:
        return f"{type(self).__name__}, coeff={self._coeff:f}"


class L1Decay(WeightDecayRegularizer):
    """Adds `coeff * sign(parameter)` to the gradient."""

    def __call__(self, param: Tensor, grad: Tensor, block: object) -> Tensor:
        return param.sign() * self._coeff


class L2Decay(WeightDecayRegularizer):
    """Adds `coeff * parameter` to the gradient. Give it as an optimizer's `weight_decay`, or in a `ParamAttr`.

    >>> w = paddle.to_tensor([4.0], stop_gradient=False)
    >>> w.grad = paddle.zeros([1])
    >>> paddle.optimizer.SGD(1.0, [w], weight_decay=paddle.regularizer.L2Decay(0.25)).step()
    >>> w.tolist()
    [3.0]
    """

    def __call__(self, param: Tensor, grad: Tensor, block: object) -> Tensor:
        return param * self._coeff
