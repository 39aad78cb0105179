"""Ways to choose the magnitude that the highest level stands for, from samples of an activation."""

from __future__ import annotations

import numpy as np


def percentile_bin(counts: np.ndarray, share: float) -> int:
    """The first bin of a histogram by which this share of it has been counted."""
    return min(int(np.searchsorted(np.cumsum(counts / counts.sum()), share)), len(counts) - 1)


def closest_bin(counts: np.ndarray, bits: int) -> int:
    """Where, in its upper half, to cut a histogram so that rounding it to levels gives the least KL divergence."""
    levels, middle = 2 ** (bits - 1) - 1, (len(counts) - 1) // 2

    def divergence(size: int) -> float:
        used = np.flatnonzero(counts[:size])
        level = np.minimum(used // max(size // levels, 1), levels - 1)  # The highest takes the bins that are left over.
        clipped = counts[used].astype(float)
        rounded = np.bincount(level, clipped)[level] / np.bincount(level)[level]
        clipped[-1] += counts[size:].sum()
        p, q = clipped / clipped.sum(), rounded / rounded.sum()
        return float(p @ np.log(p / q))

    sizes = [size for size in range(max(middle, 1), len(counts)) if counts[size - 1]]
    return min(sizes, key=divergence) if sizes else int(np.flatnonzero(counts[: middle + 1]).max(initial=0))


def least_error(x: np.ndarray, bits: int, by_moments: bool) -> tuple[float, float]:
    """The least error of rounding `x`, and its threshold, among 30% to 98% of the largest magnitude in steps of 2%.

    The error is the mean square, or `by_moments` the change in the mean plus that in the standard deviation.
    """
    top, largest = 2 ** (bits - 1) - 1, float(abs(x).max()) or 1e-8

    def error(scale: float) -> float:
        y = np.clip(np.round(x / scale * top), -top - 1, top) / top * scale
        return float(abs(x.mean() - y.mean()) + abs(x.std() - y.std()) if by_moments else np.mean((x - y) ** 2))

    scales = [largest * percent / 100 for percent in range(98, 29, -2)]
    return min(((error(scale), scale) for scale in scales), key=lambda pair: pair[0])
