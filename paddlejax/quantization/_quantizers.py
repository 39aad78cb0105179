"""How `ImperativePTQ` finds the value that the highest level stands for."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence

import numpy as np

from paddlejax import nn
from paddlejax._eager.tensor import Tensor
from paddlejax.static.quantization._thresholds import closest_bin, percentile_bin


class BaseQuantizer:
    """`sample_data` sees tensors, and `cal_thresholds` then fills `thresholds` with an entry for each."""

    def __init__(self, quant_bits: int = 8) -> None:
        if quant_bits not in range(1, 17):
            raise AssertionError(f"quant_bits must lie between 1 and 16, got {quant_bits!r}")
        self.quant_bits = quant_bits
        self.abs_max_vals: list[float] = []
        self.thresholds: list[float] = []

    def sample_data(self, layer: nn.Layer, tensors: Sequence[Tensor]) -> None:
        """Take in one batch of what `layer` reads."""
        found = [self._largest(layer, abs(each.numpy())) for each in tensors]
        pairs = zip(found, self.abs_max_vals or [0.0] * len(found), strict=True)
        self.abs_max_vals = [np.maximum(new, old, dtype=float).tolist() for new, old in pairs]

    def _largest(self, layer: nn.Layer, magnitudes: np.ndarray) -> np.ndarray:
        return magnitudes.max(initial=0)

    def cal_thresholds(self) -> None:
        """Work out `thresholds` from what has been seen."""
        self.thresholds = self.abs_max_vals


class AbsmaxQuantizer(BaseQuantizer):
    """The largest magnitude."""


class PerChannelAbsmaxQuantizer(BaseQuantizer):
    """The largest magnitude in each output channel of a weight."""

    def _largest(self, layer: nn.Layer, magnitudes: np.ndarray) -> np.ndarray:
        by_channel = magnitudes.swapaxes(0, 1) if isinstance(layer, nn.Linear | nn.Conv2DTranspose) else magnitudes
        return by_channel.reshape(len(by_channel), -1).max(1)


class BaseHistQuantizer(BaseQuantizer):
    """Counts magnitudes in `bins` bins from 0, whose range grows by whole steps of 1 / `upsample_bins` of itself."""

    def __init__(self, quant_bits: int = 8, bins: int = 1024, upsample_bins: int = 64) -> None:
        super().__init__(quant_bits)
        self.bins, self.upsample_bins = bins, upsample_bins
        self.hists: list[np.ndarray] = []

    def sample_data(self, layer: nn.Layer, tensors: Sequence[Tensor]) -> None:
        """Take in one batch of what `layer` reads."""
        if not self.hists:
            self.abs_max_vals, self.hists = [0.0] * len(tensors), [np.zeros(self.bins) for _ in tensors]
        for index, tensor in enumerate(tensors):
            magnitudes, top, counts = abs(tensor.numpy()), self.abs_max_vals[index], self.hists[index]
            if not (largest := float(magnitudes.max(initial=0))):
                continue
            if top and largest > top:
                growth = math.ceil(largest / top * self.upsample_bins) / self.upsample_bins
                edges = np.arange(self.bins + 1)
                counts, top = np.diff(np.interp(edges * growth, edges, np.cumsum([0, *counts]))), top * growth
            self.abs_max_vals[index] = top = top or largest
            self.hists[index] = counts + np.histogram(magnitudes, self.bins, (0, top))[0]

    def _place(self, counts: np.ndarray) -> float:
        """The threshold, in bins."""
        raise NotImplementedError(f"{type(self).__name__} must define cal_thresholds")

    def cal_thresholds(self) -> None:
        """Work out `thresholds` from what has been seen."""
        pairs = zip(self.abs_max_vals, self.hists)
        self.thresholds = [top and self._place(counts) * top / self.bins for top, counts in pairs]


class HistQuantizer(BaseHistQuantizer):
    """The magnitude below which the share `hist_percent` of them lie."""

    def __init__(
        self, quant_bits: int = 8, bins: int = 1024, upsample_bins: int = 64, hist_percent: float = 0.99999
    ) -> None:
        super().__init__(quant_bits, bins, upsample_bins)
        self.hist_percent = hist_percent

    def _place(self, counts: np.ndarray) -> float:
        return percentile_bin(counts, self.hist_percent) - 0.5


class KLQuantizer(BaseHistQuantizer):
    """The magnitude at which clipping and rounding change their distribution least."""

    def _place(self, counts: np.ndarray) -> float:
        return closest_bin(counts, self.quant_bits) + 0.5


SUPPORT_ACT_QUANTIZERS = [AbsmaxQuantizer, HistQuantizer, KLQuantizer]
SUPPORT_WT_QUANTIZERS = [AbsmaxQuantizer, PerChannelAbsmaxQuantizer]


class PTQConfig:
    """The quantizers of `ImperativePTQ`. Each layer gets a copy."""

    def __init__(self, activation_quantizer: BaseQuantizer, weight_quantizer: BaseQuantizer) -> None:
        for given, kinds in (activation_quantizer, SUPPORT_ACT_QUANTIZERS), (weight_quantizer, SUPPORT_WT_QUANTIZERS):
            if not isinstance(given, tuple(kinds)):
                raise AssertionError(f"expected one of {[each.__name__ for each in kinds]}, got {given!r}")
        self.in_act_quantizer, self.wt_quantizer = copy.deepcopy(activation_quantizer), copy.deepcopy(weight_quantizer)


default_ptq_config = PTQConfig(KLQuantizer(), PerChannelAbsmaxQuantizer())
