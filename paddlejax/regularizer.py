"""Weight decay, as a term that an optimizer adds to each gradient."""

from __future__ import annotations

__all__ = ["L1Decay", "L2Decay", "WeightDecayRegularizer"]


class WeightDecayRegularizer:
    """The base of the two kinds."""

    def __init__(self, coeff: float = 0.0) -> None:
        self._coeff = coeff

    def __str__(self) -> str:
        return f"{type(self).__name__}, coeff={self._coeff:f}"


class L1Decay(WeightDecayRegularizer):
    """Adds `coeff * sign(parameter)` to the gradient."""


class L2Decay(WeightDecayRegularizer):
    """Adds `coeff * parameter` to the gradient."""
