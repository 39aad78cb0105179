"""The transforms of tensors, which are differentiable and take a batch too."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from paddlejax import tensor as T
from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.tensor import Tensor, from_array
from paddlejax.nn import functional as F
from paddlejax.vision.transforms._geometry import extent, homography, inverse_affine

FILTERS = {name: name for name in ("nearest", "bilinear", "bicubic", "area")}


def size(img: Tensor) -> tuple[int, int]:
    return img.shape[-1], img.shape[-2]


def _as_batch(img: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    return function(img) if img.ndim == 4 else function(img.unsqueeze(0)).squeeze(0)


def _per_channel(values: Any, like: Tensor) -> Tensor:
    return from_array(np.array(values, np.float32).reshape(-1, 1, 1)).astype(like.dtype)


def resize(img: Tensor, width: int, height: int, method: str) -> Tensor:
    return _as_batch(img, lambda batch: F.interpolate(batch, (height, width), mode=method))


def pad(img: Tensor, sides: Any, fill: Any, mode: str) -> Tensor:
    if mode == "symmetric":
        raise InvalidArgument("a Tensor cannot be padded in symmetric mode")
    mode = "replicate" if mode == "edge" else mode
    return _as_batch(img, lambda batch: F.pad(batch, [*sides[::2], *sides[1::2]], mode, float(fill)))


def crop(img: Tensor, top: int, left: int, height: int, width: int) -> Tensor:
    return img[..., top : top + height, left : left + width]


def hflip(img: Tensor) -> Tensor:
    return img.flip([-1])


def vflip(img: Tensor) -> Tensor:
    return img.flip([-2])


def _is_gray(img: Tensor) -> bool:
    if img.shape[-3] not in (1, 3):
        raise InvalidArgument(f"an image has 1 or 3 channels, got shape {img.shape}")
    return img.shape[-3] == 1


def _blend(img: Tensor, factor: float, plain: Callable[[Tensor], Any]) -> Tensor:
    """From the plain image at 0 to the image itself at 1, and beyond."""
    if factor < 0:
        raise AssertionError(f"the factor cannot be negative, got {factor}")
    colors, white = (img, 1.0) if img.is_floating_point() else (img.astype("float32"), 255.0)
    start = plain(colors)
    return (start + (colors - start) * float(factor)).clip(0, white).astype(img.dtype)


def brightness(img: Tensor, factor: float) -> Tensor:
    return _blend(img, factor, lambda _: 0.0)


def contrast(img: Tensor, factor: float) -> Tensor:
    return _blend(img, factor, lambda x: (x if _is_gray(x) else grayscale(x, 1)).mean([-3, -2, -1], keepdim=True))


def saturation(img: Tensor, factor: float) -> Tensor:
    return img if _is_gray(img) else _blend(img, factor, lambda x: grayscale(x, 1))


def hue(img: Tensor, shift: float) -> Tensor:
    if _is_gray(img):
        return img
    if not img.is_floating_point():
        return (hue(img.astype("float32") / 255.0, shift) * 255.0).astype(img.dtype)
    (red, green, blue), value = T.chunk(img, 3, -3), img.max(-3, keepdim=True)
    chroma = value - img.min(-3, keepdim=True)
    unit = T.where(chroma == 0, T.ones_like(chroma), chroma)
    not_red = T.where(value == green, (blue - red) / unit + 2, (red - green) / unit + 4)
    sextant = T.where(value == red, (green - blue) / unit, not_red) + 6 * shift
    phase = (sextant + _per_channel([5, 3, 1], img)) % 6
    return (value - chroma * T.minimum(phase, 4 - phase).clip(0, 1)).clip(0, 1)


def grayscale(img: Tensor, channels: int) -> Tensor:
    if not img.is_floating_point():
        return grayscale(img.astype("float32"), channels).astype(img.dtype)
    return T.concat([(img * _per_channel([0.2989, 0.587, 0.114], img)).sum(-3, keepdim=True)] * channels, -3)


def _warp(img: Tensor, matrix: Any, result: Any, method: str, fill: Any, centred: bool = True) -> Tensor:
    """Sample where `matrix` takes each pixel's centre, measured from the image's middle or else its corner."""
    xs, ys = np.meshgrid(*(np.arange(n) + 0.5 - centred * n / 2 for n in result))
    places = np.stack([xs, ys, np.ones_like(xs)], -1) @ matrix.T
    grid = from_array(places[None, ..., :2] / places[..., 2:] / size(img) * 2 - (not centred)).astype(img.dtype)

    def sample(x: Tensor) -> Tensor:
        return _as_batch(x, lambda b: F.grid_sample(b, grid.tile([b.shape[0], 1, 1, 1]), method, align_corners=False))

    if fill is None:
        return sample(img)
    covered = sample(T.ones_like(img[..., :1, :, :]))
    return sample(img) * covered + (1 - covered) * _per_channel(fill, img)


def rotate(img: Tensor, angle: float, method: str, expand: bool, center: Any, fill: Any) -> Tensor:
    width, height = size(img)
    matrix = inverse_affine(np.subtract(center, (width / 2, height / 2)) if center else (0, 0), -angle)
    result = extent(matrix, -width / 2, -height / 2, width, height) if expand else (width, height)
    return _warp(img, matrix, result, method, fill)


def affine(img: Tensor, angle: float, move: Any, scale: float, shear: Any, method: str, fill: Any, center: Any) -> Any:
    pivot = center - np.divide(img.shape[-2:], 2) if center else (0, 0)  # Paddle has height and width this way round.
    return _warp(img, inverse_affine(pivot, angle, move, scale, shear), size(img), method, fill)


def perspective(img: Tensor, starts: Any, ends: Any, method: str, fill: Any) -> Tensor:
    return _warp(img, homography(ends, starts), size(img), method, fill, centred=False)
