"""Frames of a signal, and the short-time Fourier transform."""

from __future__ import annotations

from paddlejax import fft
from paddlejax import tensor as T
from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.dispatch import call
from paddlejax._eager.tensor import Tensor
from paddlejax.nn import functional as F
from paddlejax.tensor._checks import seen_anywhere

__all__ = ["frame", "istft", "overlap_add", "stft"]


def frame(x: Tensor, frame_length: int, hop_length: int, axis: int = -1, name: str | None = None) -> Tensor:
    """Overlapping frames: [..., frame_length, frames], or for axis 0 [frames, frame_length, ...]."""
    return call("frame", x, frame_length=frame_length, hop_length=hop_length, axis=axis)


def overlap_add(x: Tensor, hop_length: int, axis: int = -1, name: str | None = None) -> Tensor:
    """The sum of frames that start `hop_length` apart, laid out as `frame` gives them."""
    return call("overlap_add", x, hop_length=hop_length, axis=axis)


def _column(window: Tensor | None, length: int | None, n_fft: int, like: Tensor) -> Tensor:
    """The window in the middle of `n_fft` elements, as a column."""
    length = n_fft if length is None else length
    window = T.ones([length], like.real().dtype if like.is_complex() else like.dtype) if window is None else window
    if not 0 < length <= n_fft or window.shape != [length]:
        raise AssertionError(
            f"expected a window of win_length {length}, at most n_fft {n_fft}; got {list(window.shape)}"
        )
    return F.pad(window, [(n_fft - length) // 2, (n_fft - length + 1) // 2]).unsqueeze(-1)


def stft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """The spectra of a signal's windowed frames, as [batch, frequencies, frames]. The batch is optional."""
    if x.ndim not in (1, 2):
        raise AssertionError(f"stft takes a signal or a batch of them, got shape {list(x.shape)}")
    if center:
        added = [0, 1][x.ndim - 1 :]
        x = F.pad(x.unsqueeze(added), [n_fft // 2] * 2, pad_mode, data_format="NCL").squeeze(added)
    frames = frame(x, n_fft, n_fft // 4 if hop_length is None else hop_length) * _column(window, win_length, n_fft, x)
    if frames.is_complex() and onesided:
        raise AssertionError("the spectrum of a complex signal or window cannot be onesided")
    transform = fft.fft if frames.is_complex() or onesided is False else fft.rfft
    return transform(frames, axis=-2, norm="ortho" if normalized else "backward")


def istft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool = True,
    length: int | None = None,
    return_complex: bool = False,
    name: str | None = None,
) -> Tensor:
    """The signal whose `stft` is nearest to `x`, cut to `length`."""
    if x.ndim not in (2, 3) or x.shape[-2] != (n_fft // 2 + 1 if onesided else n_fft) or (onesided and return_complex):
        raise AssertionError(f"a spectrum of shape {list(x.shape)} does not suit n_fft {n_fft} and onesided={onesided}")
    norm, hop = "ortho" if normalized else "backward", n_fft // 4 if hop_length is None else hop_length
    frames = fft.ifft(x, None, -2, norm) if return_complex else fft.irfft(x, n_fft, -2, norm)
    weights, margin = _column(window, win_length, n_fft, x), n_fft // 2 if center else 0
    kept = slice(margin, (-margin or None) if length is None else margin + length)
    overlap = overlap_add((weights * weights).expand([n_fft, x._shape[-1]]), hop)[kept]
    if seen_anywhere(overlap.abs() < 1e-11):
        raise InvalidArgument("the windows do not overlap enough to cover every sample (the NOLA condition)")
    return overlap_add(frames * weights, hop)[..., kept] / overlap
