"""What quanters and observers have in common."""

from __future__ import annotations

from typing import Any

from paddlejax.nn import Layer


class BaseQuanter(Layer):
    """A layer that finds the scales of what passes through it. Its constructor's first argument is the layer served."""

    def __init__(self) -> None:
        super().__init__()

    def scales(self) -> Any:
        """The value of the highest level, or one for each slice of `quant_axis`."""
        raise NotImplementedError(f"{type(self).__name__} must define scales")

    def zero_points(self) -> Any:
        """The level that stands for 0, or None."""
        return None

    def quant_axis(self) -> int | None:
        """The axis that has a scale for each slice, or -1."""
        return -1

    def bit_length(self) -> int:
        """The bits of a level."""
        return getattr(self, "_quant_bits", 8)


class BaseObserver(BaseQuanter):
    """A quanter that leaves its input as it is."""

    def cal_thresholds(self) -> None:
        """Work out the scales from what has been seen."""
