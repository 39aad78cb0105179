"""Fourier transforms, the frames of a signal, and complex numbers as pairs."""

from __future__ import annotations

import jax.numpy as jnp
from jax import lax

from paddlejax.ops.axes import resolve_axis
from paddlejax.ops.declaration import Array, Long, Longs, Namespace
from paddlejax.ops.registry import kernel
from paddlejax.ops.scattering import _combine

_OPPOSITE = {"forward": "backward", "backward": "forward", "ortho": "ortho"}


def _check_fft(x: Array, *, axes: Longs, normalization: str, **_: object) -> None:
    if normalization not in _OPPOSITE:
        raise ValueError(f"normalization must be forward, backward or ortho, got {normalization!r}")
    if not axes or len({resolve_axis(each, x.ndim) for each in axes}) < len(axes):
        raise ValueError(f"axes must name at least one axis, and none twice; got {list(axes)}")


@kernel(check=_check_fft)
def fft_c2c(x: Array, *, axes: Longs, normalization: str, forward: bool, xp: Namespace = jnp) -> Array:
    dtype = jnp.promote_types(x.dtype, "complex64")
    for first in range(0, len(axes), 3):  # XLA transforms at most three axes at once.
        x = (xp.fft.fftn if forward else xp.fft.ifftn)(x, axes=axes[first : first + 3], norm=normalization)
    return x.astype(dtype)


@kernel(check=_check_fft)
def fft_r2c(x: Array, *, axes: Longs, normalization: str, forward: bool, onesided: bool, xp: Namespace = jnp) -> Array:
    if onesided:  # For real numbers, the inverse transform is the conjugate of the forward one.
        half = xp.fft.rfft(x, axis=axes[-1], norm=normalization if forward else _OPPOSITE[normalization])
        x, axes = (half if forward else half.conj()).astype(jnp.promote_types(x.dtype, "complex64")), axes[:-1]
    return fft_c2c(x, axes=axes, normalization=normalization, forward=forward, xp=xp)


@kernel(check=_check_fft)
def fft_c2r(
    x: Array, *, axes: Longs, normalization: str, forward: bool, last_dim_size: Long = 0, xp: Namespace = jnp
) -> Array:
    x = fft_c2c(x, axes=axes[:-1], normalization=normalization, forward=forward, xp=xp)
    half, norm = (x.conj(), _OPPOSITE[normalization]) if forward else (x, normalization)
    return xp.fft.irfft(half, last_dim_size or None, axes[-1], norm).astype(x.real.dtype)


def _check_hops(x: Array, *, hop_length: int, axis: int = -1, **_: object) -> None:
    if hop_length < 1 or axis not in (0, -1):
        raise ValueError(f"hop_length must be positive and axis 0 or -1, got {hop_length} and {axis}")


def _places(length: int, count: int, hop: int, xp: Namespace) -> Array:
    """Where in the signal each element of each frame lies, with a frame in each column."""
    return xp.arange(length)[:, None] + xp.arange(count) * hop


@kernel(check=_check_hops)
def frame(x: Array, *, frame_length: int, hop_length: int, axis: int = -1, xp: Namespace = jnp) -> Array:
    if not 0 < frame_length <= x.shape[axis]:
        raise ValueError(f"frame_length must lie between 1 and {x.shape[axis]}, got {frame_length}")
    places = _places(frame_length, 1 + (x.shape[axis] - frame_length) // hop_length, hop_length, xp)
    return xp.take(x, places if axis else places.T, axis, mode="clip")


@kernel(check=_check_hops)
def overlap_add(x: Array, *, hop_length: int, axis: int = -1, xp: Namespace = jnp) -> Array:
    if x.ndim < 2:
        raise ValueError(f"x must have at least 2 axes, got shape {list(x.shape)}")
    frames = x if axis else x.T
    *batch, length, count = frames.shape
    silence = xp.zeros((*batch, (count - 1) * hop_length + length), x.dtype)
    signal = _combine(silence, (..., _places(length, count, hop_length, xp)), frames, "add", xp)
    return signal if axis else signal.T


@kernel(check=_check_hops, no_grad="window")
def stft(
    x: Array, window: Array, *, n_fft: int, hop_length: int, normalized: bool, onesided: bool, xp: Namespace = jnp
) -> Array:
    frames = frame(x, frame_length=n_fft, hop_length=hop_length, xp=xp) * window[:, None]
    normalization = "ortho" if normalized else "backward"
    return fft_r2c(frames, axes=(-2,), normalization=normalization, forward=True, onesided=onesided, xp=xp)


@kernel
def as_complex(x: Array) -> Array:
    if x.shape[-1:] != (2,):
        raise ValueError(f"the last axis must have size 2, got shape {list(x.shape)}")
    return lax.complex(x[..., 0], x[..., 1])


@kernel
def as_real(x: Array, *, xp: Namespace = jnp) -> Array:
    return xp.stack([x.real, x.imag], -1)
