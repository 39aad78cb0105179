"""WAV files of 16-bit PCM, which is all that Paddle's own backend reads and writes."""

from __future__ import annotations

import contextlib
import os
import wave
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from paddlejax._core.errors import InvalidArgument, Unimplemented
from paddlejax._core.files import replacing
from paddlejax._eager.tensor import Tensor
from paddlejax.tensor._operands import new_tensor

__all__ = ["get_current_backend", "list_available_backends", "set_backend"]


class AudioInfo(NamedTuple):
    """What `info` gives."""

    sample_rate: int
    num_samples: int
    num_channels: int
    bits_per_sample: int
    encoding: str = "PCM_S"


@contextlib.contextmanager
def _opened(source: Any) -> Iterator[wave.Wave_read]:
    try:
        with wave.open(source if hasattr(source, "read") else os.fspath(source), "rb") as file:
            yield file
    except (wave.Error, EOFError) as error:
        raise Unimplemented(f"{source}: only WAV files of PCM samples can be read ({error!r}); try soundfile") from None


def info(filepath: Any) -> AudioInfo:
    """The rate, length, channels and width of a file's samples."""
    with _opened(filepath) as file:
        return AudioInfo(file.getframerate(), file.getnframes(), file.getnchannels(), 8 * file.getsampwidth())


def load(
    filepath: Any, frame_offset: int = 0, num_frames: int = -1, normalize: bool = True, channels_first: bool = True
) -> tuple[Tensor, int]:
    """The samples as float32 [channels, time], between -1 and 1 if `normalize`, and their rate."""
    with _opened(filepath) as file:
        if file.getsampwidth() != 2:
            raise Unimplemented(f"{filepath}: its samples have {8 * file.getsampwidth()} bits, and only 16 can be read")
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2").reshape(-1, file.getnchannels())
        samples = samples[frame_offset : None if num_frames < 0 else frame_offset + num_frames] / 2 ** (15 * normalize)
        return new_tensor(samples.T if channels_first else samples, "float32"), file.getframerate()


def save(
    filepath: Any,
    src: Tensor,
    sample_rate: int,
    channels_first: bool = True,
    encoding: str | None = None,
    bits_per_sample: int | None = 16,
) -> None:
    """Write samples [channels, time]: floats between -1 and 1, or int16."""
    if src.ndim != 2 or bits_per_sample not in (16, None) or encoding not in (None, "PCM_S", "PCM_16"):
        raise InvalidArgument(f"expected a matrix and 16-bit PCM, got {list(src.shape)}, {bits_per_sample}, {encoding}")
    samples = src.numpy().T if channels_first else src.numpy()
    samples = samples if samples.dtype == np.int16 else np.clip(samples * 2.0**15, -(2**15), 2**15 - 1)
    with replacing(Path(filepath)) as output, wave.open(output, "wb") as file:
        file.setparams((samples.shape[1], 2, sample_rate, len(samples), "NONE", ""))
        file.writeframes(samples.astype("<i2").tobytes())


def list_available_backends() -> list[str]:
    """There is one."""
    return ["wave_backend"]


def get_current_backend() -> str:
    """The only one."""
    return "wave_backend"


def set_backend(backend_name: str) -> None:
    """Confirm the only one."""
    if backend_name != get_current_backend():
        raise Unimplemented(f"the audio backend {backend_name!r}; there is only {get_current_backend()}")
