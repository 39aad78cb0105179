"""The mel scale, filter banks and windows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from paddlejax import tensor as T
from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.tensor import Tensor
from paddlejax.nn import functional as F
from paddlejax.tensor._operands import new_tensor

__all__ = [
    "compute_fbank_matrix", "create_dct", "fft_frequencies", "get_window", "hz_to_mel", "mel_frequencies", "mel_to_hz",
    "power_to_db",
]  # fmt: skip

# Slaney's scale is linear up to its knee, and logarithmic from there.
_KNEE_HZ, _KNEE_MEL, _LOG_STEP = 1000.0, 15.0, math.log(6.4) / 27

_NUMPY_WINDOWS: dict[Any, Any] = {"hann": np.hanning, "hamming": np.hamming, "blackman": np.blackman}


def hz_to_mel(freq: Any, htk: bool = False) -> Any:
    """A number or a Tensor on Slaney's mel scale, or on HTK's."""
    if not isinstance(freq, Tensor):
        return hz_to_mel(new_tensor(freq, "float64"), htk).item()
    if htk:
        return 2595 * (1 + freq / 700).log10()
    return freq.clip(max=_KNEE_HZ) * (_KNEE_MEL / _KNEE_HZ) + (freq.clip(min=_KNEE_HZ) / _KNEE_HZ).log() / _LOG_STEP


def mel_to_hz(mel: Any, htk: bool = False) -> Any:
    """The inverse of `hz_to_mel`."""
    if not isinstance(mel, Tensor):
        return mel_to_hz(new_tensor(mel, "float64"), htk).item()
    if htk:
        return 700 * (10 ** (mel / 2595) - 1)
    return mel.clip(max=_KNEE_MEL) * (_KNEE_HZ / _KNEE_MEL) * (_LOG_STEP * (mel - _KNEE_MEL).clip(min=0)).exp()


def mel_frequencies(
    n_mels: int = 64, f_min: float = 0.0, f_max: float = 11025.0, htk: bool = False, dtype: Any = "float32"
) -> Tensor:
    """Frequencies in Hz that are evenly spaced in mels."""
    return mel_to_hz(T.linspace(hz_to_mel(f_min, htk), hz_to_mel(f_max, htk), n_mels, "float64"), htk).astype(dtype)


def fft_frequencies(sr: int, n_fft: int, dtype: Any = "float32") -> Tensor:
    """The frequency of each row of a one-sided spectrum, at the sample rate `sr`."""
    return T.linspace(0, sr / 2, n_fft // 2 + 1, dtype)


def compute_fbank_matrix(
    sr: int,
    n_fft: int,
    n_mels: int = 64,
    f_min: float = 0.0,
    f_max: float | None = None,
    htk: bool = False,
    norm: str | float | None = "slaney",
    dtype: Any = "float32",
) -> Tensor:
    """Triangular filters, as [n_mels, n_fft // 2 + 1]. They have equal areas (`slaney`), or a p-`norm` of 1."""
    corners = mel_frequencies(n_mels + 2, f_min, sr / 2 if f_max is None else f_max, htk, "float64").unsqueeze(1)
    low, peak, high, bins = corners[:-2], corners[1:-1], corners[2:], fft_frequencies(sr, n_fft, "float64")
    filters = T.minimum((bins - low) / (peak - low), (high - bins) / (high - peak)).clip(min=0)
    if isinstance(norm, str) and norm != "slaney":
        raise InvalidArgument(f"norm must be 'slaney', a number or None, got {norm!r}")
    if norm is not None:
        filters = filters * 2 / (high - low) if isinstance(norm, str) else F.normalize(filters, norm, -1)
    return filters.astype(dtype)


def power_to_db(spect: Tensor, ref_value: float = 1.0, amin: float = 1e-10, top_db: float | None = 80.0) -> Tensor:
    """Decibels relative to `ref_value`, of at least the power `amin`, and at most `top_db` below the loudest."""
    if amin <= 0 or ref_value <= 0 or (top_db or 0) < 0:
        raise InvalidArgument(
            f"amin and ref_value must be positive and top_db not negative: {amin}, {ref_value}, {top_db}"
        )
    decibels = 10 * (spect.clip(min=amin).log10() - math.log10(max(ref_value, amin)))
    return decibels if top_db is None else T.maximum(decibels, decibels.max() - top_db)


def create_dct(n_mfcc: int, n_mels: int, norm: str | None = "ortho", dtype: Any = "float32") -> Tensor:
    """The matrix [n_mels, n_mfcc] of the discrete cosine transform of type II."""
    if norm not in ("ortho", None):
        raise AssertionError(f"norm must be 'ortho' or None, got {norm!r}")
    waves = np.cos(np.pi / n_mels * np.outer(np.arange(n_mels) + 0.5, orders := np.arange(n_mfcc)))
    return new_tensor(waves * (np.sqrt(np.where(orders, 2, 1) / n_mels) if norm else 2), dtype)


def get_window(window: str | tuple[Any, ...], win_length: int, fftbins: bool = True, dtype: Any = "float64") -> Tensor:
    """One of SciPy's windows, by its name or as a tuple with its parameters. With `fftbins` it is periodic."""
    if numpy_window := _NUMPY_WINDOWS.get(window):  # These spare the second that importing SciPy's takes.
        return new_tensor(numpy_window(win_length + (fftbins and win_length > 1))[:win_length], dtype)
    from scipy import signal

    return new_tensor(signal.get_window(window, win_length, fftbins), dtype)
