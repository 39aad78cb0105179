"""Layers from waveforms [batch, samples] to features [batch, bins, frames]. Each adds a step to the one before."""

from __future__ import annotations

from typing import Any

from paddlejax import signal
from paddlejax._eager.tensor import Tensor
from paddlejax.audio import functional
from paddlejax.nn import Layer

__all__ = ["MFCC", "LogMelSpectrogram", "MelSpectrogram", "Spectrogram"]


class Spectrogram(Layer):
    """The magnitude of the short-time Fourier transform, to the `power`."""

    def __init__(
        self,
        n_fft: int = 512,
        hop_length: int | None = 512,
        win_length: int | None = None,
        window: Any = "hann",
        power: float = 1.0,
        center: bool = True,
        pad_mode: str = "reflect",
        dtype: Any = "float32",
    ) -> None:
        super().__init__()
        if power <= 0:
            raise AssertionError(f"power must be positive, got {power}")
        self.power, win_length = power, win_length or n_fft
        self.register_buffer("fft_window", functional.get_window(window, win_length, dtype=dtype))
        self._sizes, self._edges = (n_fft, hop_length, win_length), (center, pad_mode)

    def forward(self, x: Tensor) -> Tensor:
        return signal.stft(x, *self._sizes, self.fft_window, *self._edges).abs() ** self.power


class MelSpectrogram(Layer):
    """A `Spectrogram`, through `n_mels` filters."""

    def __init__(
        self,
        sr: int = 22050,
        n_fft: int = 2048,
        hop_length: int | None = 512,
        win_length: int | None = None,
        window: Any = "hann",
        power: float = 2.0,
        center: bool = True,
        pad_mode: str = "reflect",
        n_mels: int = 64,
        f_min: float = 50.0,
        f_max: float | None = None,
        htk: bool = False,
        norm: Any = "slaney",
        dtype: Any = "float32",
    ) -> None:
        super().__init__()
        self._spectrogram = Spectrogram(n_fft, hop_length, win_length, window, power, center, pad_mode, dtype)
        self.n_mels, self.f_min, self.f_max, self.htk, self.norm = n_mels, f_min, f_max, htk, norm
        bank = functional.compute_fbank_matrix(sr, n_fft, n_mels, f_min, f_max or sr // 2, htk, norm, dtype)
        self.register_buffer("fbank_matrix", bank)

    def forward(self, x: Tensor) -> Tensor:
        return self.fbank_matrix @ self._spectrogram(x)


class LogMelSpectrogram(Layer):
    """A `MelSpectrogram` in decibels."""

    def __init__(
        self,
        sr: int = 22050,
        n_fft: int = 512,
        hop_length: int | None = None,
        win_length: int | None = None,
        window: Any = "hann",
        power: float = 2.0,
        center: bool = True,
        pad_mode: str = "reflect",
        n_mels: int = 64,
        f_min: float = 50.0,
        f_max: float | None = None,
        htk: bool = False,
        norm: Any = "slaney",
        ref_value: float = 1.0,
        amin: float = 1e-10,
        top_db: float | None = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__()
        framing = n_fft, hop_length, win_length, window, power, center, pad_mode
        self._melspectrogram = MelSpectrogram(sr, *framing, n_mels, f_min, f_max, htk, norm, dtype)
        self.ref_value, self.amin, self.top_db = ref_value, amin, top_db

    def forward(self, x: Tensor) -> Tensor:
        return functional.power_to_db(self._melspectrogram(x), self.ref_value, self.amin, self.top_db)


class MFCC(Layer):
    """The first `n_mfcc` cosine coefficients of a `LogMelSpectrogram`."""

    def __init__(
        self,
        sr: int = 22050,
        n_mfcc: int = 40,
        n_fft: int = 512,
        hop_length: int | None = None,
        win_length: int | None = None,
        window: Any = "hann",
        power: float = 2.0,
        center: bool = True,
        pad_mode: str = "reflect",
        n_mels: int = 64,
        f_min: float = 50.0,
        f_max: float | None = None,
        htk: bool = False,
        norm: Any = "slaney",
        ref_value: float = 1.0,
        amin: float = 1e-10,
        top_db: float | None = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__()
        if n_mfcc > n_mels:
            raise AssertionError(f"n_mfcc {n_mfcc} cannot be above n_mels {n_mels}")
        framing, bank = (
            (n_fft, hop_length, win_length, window, power, center, pad_mode),
            (n_mels, f_min, f_max, htk, norm),
        )
        self._log_melspectrogram = LogMelSpectrogram(sr, *framing, *bank, ref_value, amin, top_db, dtype)
        self.register_buffer("dct_matrix", functional.create_dct(n_mfcc, n_mels, dtype=dtype))

    def forward(self, x: Tensor) -> Tensor:
        return self.dct_matrix.T @ self._log_melspectrogram(x)
