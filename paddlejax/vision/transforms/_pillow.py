"""The transforms of PIL images. `functional` has checked the arguments."""

from __future__ import annotations

from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from paddlejax.vision.transforms._geometry import homography, inverse_affine

FILTERS = {each.name.lower(): each for each in Image.Resampling}


def size(img: Any) -> tuple[int, int]:
    return img.size


def resize(img: Any, width: int, height: int, method: Any) -> Any:
    return img.resize((width, height), method)


def pad(img: Any, sides: Any, fill: Any, mode: Any) -> Any:
    if mode == "constant":
        return ImageOps.expand(img, sides, tuple(fill) if isinstance(fill, list) else fill)
    pixels = np.asarray(img)
    padded = Image.fromarray(np.pad(pixels, [sides[1::2], sides[::2], (0, 0)][: pixels.ndim], mode))
    if img.mode == "P":
        padded.putpalette(img.getpalette())
    return padded


def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    return img.crop((left, top, left + width, top + height))


hflip, vflip = ImageOps.mirror, ImageOps.flip


def brightness(img: Any, factor: float) -> Any:
    return ImageEnhance.Brightness(img).enhance(factor)


def contrast(img: Any, factor: float) -> Any:
    return ImageEnhance.Contrast(img).enhance(factor)


def saturation(img: Any, factor: float) -> Any:
    return ImageEnhance.Color(img).enhance(factor)


def hue(img: Any, shift: float) -> Any:
    if img.mode in ("L", "1", "I", "F"):
        return img
    hues, *rest = img.convert("HSV").split()
    return Image.merge("HSV", [hues.point(lambda level: (level + int(shift * 255)) % 256), *rest]).convert(img.mode)


def grayscale(img: Any, channels: int) -> Any:
    return img.convert("L").convert("L" if channels == 1 else "RGB")


def _color(img: Any, fill: Any) -> Any:
    bands = len(img.getbands())
    if isinstance(fill, int) and bands > 1:
        return (fill,) * min(bands, 3)
    return tuple(fill) if isinstance(fill, list) else fill


def rotate(img: Any, angle: float, method: Any, expand: bool, center: Any, fill: Any) -> Any:
    return img.rotate(angle, method, expand, center, fillcolor=_color(img, fill))


def _warp(img: Any, kind: Any, numbers: Any, method: Any, fill: Any) -> Any:
    return img.transform(img.size, kind, numbers.tolist(), method, fillcolor=_color(img, fill) if fill else None)


def affine(img: Any, angle: float, move: Any, scale: float, shear: Any, method: Any, fill: Any, center: Any) -> Any:
    matrix = inverse_affine(center or np.divide(img.size, 2), angle, move, scale, shear)
    return _warp(img, Image.Transform.AFFINE, matrix.flat[:6], method, fill)


def perspective(img: Any, starts: Any, ends: Any, method: Any, fill: Any) -> Any:
    return _warp(img, Image.Transform.PERSPECTIVE, homography(ends, starts).flat[:8], method, fill)
