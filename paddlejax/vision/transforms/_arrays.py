"""The transforms of arrays. OpenCV is imported only by those whose values depend on it."""

from __future__ import annotations

from typing import Any

import numpy as np

from paddlejax.vision.image import _opencv
from paddlejax.vision.transforms._geometry import extent, inverse_affine

FILTERS = {"nearest": 0, "bilinear": 1, "bicubic": 2, "area": 3, "lanczos": 4}  # OpenCV's INTER_ constants.
_MID_GRAY = 74  # Paddle takes this for the mean of every image.


def size(img: Any) -> tuple[int, int]:
    return img.shape[1], img.shape[0]


def _like(img: Any, result: Any) -> Any:
    """OpenCV drops an axis of one channel."""
    return result.reshape(*result.shape[:2], *img.shape[2:])


def resize(img: Any, width: int, height: int, method: int) -> Any:
    return _like(img, _opencv().resize(img, (width, height), interpolation=method))


def pad(img: Any, sides: Any, fill: Any, mode: Any) -> Any:
    padded = np.pad(img, [sides[1::2], sides[::2], (0, 0)][: img.ndim], mode)
    if mode == "constant" and np.any(fill):
        # As in OpenCV, channels beyond those that `fill` lists get 0.
        color = np.append(fill, np.zeros(img.shape[-1]))[: img.shape[2] if img.ndim == 3 else 1]
        padded[:] = color.round().clip(0, 255) if img.dtype == np.uint8 else color
        crop(padded, sides[1], sides[0], *img.shape[:2])[:] = img
    return padded


def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    return img[top : top + height, left : left + width]


def hflip(img: Any) -> Any:
    return (img[:, ::-1, 0] if img.shape[2:] == (1,) else img[:, ::-1]).copy()  # Paddle drops a lone channel here.


def vflip(img: Any) -> Any:
    return img[::-1].copy()


def brightness(img: Any, factor: float) -> Any:
    return (np.arange(256) * factor).clip(0, 255).astype(np.uint8)[img.astype(np.uint8)]


def contrast(img: Any, factor: float) -> Any:
    if img.dtype != np.uint8:
        raise TypeError(f"adjust_contrast takes an array of uint8, got {img.dtype}")
    return ((np.arange(256) - _MID_GRAY) * factor + _MID_GRAY).clip(0, 255).astype(np.uint8)[img]


def saturation(img: Any, factor: float) -> Any:
    cv2, colors = _opencv(), img.astype(np.float32)
    share = np.random.uniform(max(1 - factor, 0), 1 + factor)
    gray = cv2.cvtColor(colors, cv2.COLOR_BGR2GRAY)[..., None]
    return (colors * share + gray * (1 - share)).clip(0, 255).astype(img.dtype)


def hue(img: Any, shift: float) -> Any:
    cv2 = _opencv()
    hsv = cv2.cvtColor(img.astype(np.uint8), cv2.COLOR_BGR2HSV_FULL)
    hsv[..., 0] += np.uint8(int(shift * 255) % 256)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR_FULL).astype(img.dtype)


def grayscale(img: Any, channels: int) -> Any:
    cv2 = _opencv()
    return cv2.cvtColor(img, cv2.COLOR_RGB2GRAY)[..., None].repeat(channels, 2)


def rotate(img: Any, angle: float, method: int, expand: bool, center: Any, fill: Any) -> Any:
    cv2, center = _opencv(), center or tuple(np.divide(size(img), 2))
    matrix = cv2.getRotationMatrix2D(center, angle, 1)
    grown = extent(inverse_affine(center, -angle), 0, 0, *size(img)) if expand else size(img)
    matrix[:, 2] += np.subtract(grown, size(img)) / 2
    return _like(img, cv2.warpAffine(img, matrix, grown, flags=method, borderValue=fill))


def affine(img: Any, angle: float, move: Any, scale: float, shear: Any, method: int, fill: Any, center: Any) -> Any:
    cv2, (slant_x, slant_y) = _opencv(), np.tan(np.radians(shear))
    matrix = np.array([[1, slant_y], [slant_x, 1]]) @ cv2.getRotationMatrix2D((0, 0), angle, scale)
    matrix[:, 2] = move  # So Paddle turns an array about its corner, whatever the centre.
    color = (fill,) * 3 if isinstance(fill, int) else fill
    return _like(img, cv2.warpAffine(img, matrix, size(img), flags=method, borderValue=color))


def perspective(img: Any, starts: Any, ends: Any, method: int, fill: Any) -> Any:
    cv2 = _opencv()
    matrix = cv2.getPerspectiveTransform(np.array(starts, np.float32), np.array(ends, np.float32))
    return _like(img, cv2.warpPerspective(img, matrix, size(img), flags=method, borderValue=fill))
