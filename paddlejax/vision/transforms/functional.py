"""Transforms as functions. Each gives the kind of image that it is given: a PIL image, an array or a Tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from paddlejax import tensor as T
from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._eager.tensor import Tensor
from paddlejax.vision.transforms import _arrays, _pillow, _tensors

__all__ = [
    "adjust_brightness", "adjust_contrast", "adjust_hue", "adjust_saturation", "affine", "center_crop", "crop", "erase",
    "hflip", "normalize", "pad", "perspective", "resize", "rotate", "to_grayscale", "to_tensor", "vflip",
]  # fmt: skip


def _is_pil_image(img: Any) -> bool:
    return isinstance(img, Image.Image)


def _is_numpy_image(img: Any) -> bool:
    return isinstance(img, np.ndarray) and img.ndim in (2, 3)


def _is_tensor_image(img: Any) -> bool:
    return isinstance(img, Tensor)


def _kind(img: Any) -> Any:
    """The module that transforms this kind of image."""
    if _is_tensor_image(img):
        if img.ndim not in (3, 4):
            raise RuntimeError(f"an image Tensor has 3 or 4 axes, got shape {img.shape}")
        return _tensors
    if not (_is_pil_image(img) or _is_numpy_image(img)):
        got = f"an array of shape {img.shape}" if isinstance(img, np.ndarray) else type(img).__name__
        raise InvalidType(f"an image is a PIL image, an array of 2 or 3 axes, or a Tensor, got {got}")
    return _pillow if _is_pil_image(img) else _arrays


def _filter(img: Any, interpolation: str) -> Any:
    if (name := str(interpolation).lower()) not in (filters := _kind(img).FILTERS):
        raise InvalidArgument(f"interpolation must be one of {list(filters)} for this image, got {interpolation!r}")
    return filters[name]


def _channels_first(data_format: str) -> bool:
    if data_format.upper() not in ("CHW", "HWC"):
        raise InvalidArgument(f"data_format must be CHW or HWC, got {data_format!r}")
    return data_format.upper() == "CHW"


def _pair(value: Any, name: str) -> tuple[Any, Any]:
    if not isinstance(value, (Sequence, np.ndarray)):
        raise InvalidType(f"{name} must be a pair of numbers, got {value!r}")
    if len(value) != 2:
        raise InvalidArgument(f"{name} must be a pair of numbers, got {value!r}")
    return value[0], value[1]


def _sides(padding: Any, mode: str) -> tuple[int, ...]:
    if mode not in ("constant", "edge", "reflect", "symmetric"):
        raise AssertionError(f"padding_mode must be constant, edge, reflect or symmetric, got {mode!r}")
    if (amounts := np.ravel(padding)).dtype.kind not in "iu":
        raise InvalidType(f"padding must be whole numbers, got {padding!r}")
    if np.shape(padding) not in ((), (2,), (4,)):
        raise InvalidArgument(f"padding must be one number, or a list of 2 or 4, got {padding!r}")
    return tuple(np.resize(amounts, 4).tolist())


def to_tensor(pic: Any, data_format: str = "CHW") -> Tensor:
    """The image as a Tensor. Bytes become float32 from 0 to 1."""
    channels_first = _channels_first(data_format)
    if _is_tensor_image(pic):
        return pic if channels_first else pic.transpose((1, 2, 0))
    if _kind(pic) is _pillow and pic.mode in ("1", "I;16"):
        pic = pic.convert("L" if pic.mode == "1" else "I")
    pixels = np.atleast_3d(pic).transpose((2, 0, 1) if channels_first else (0, 1, 2))
    return T.to_tensor(pixels.astype(np.float32, order="C") / 255 if pixels.dtype == np.uint8 else pixels)


def normalize(img: Any, mean: Any, std: Any, data_format: str = "CHW", to_rgb: bool = False) -> Any:
    """`(img - mean) / std` for each channel. `to_rgb` first reverses the last axis, except of a Tensor."""
    shape = (-1, 1, 1) if _channels_first(data_format) else (1, 1, -1)
    if _is_tensor_image(img):
        return (img - T.to_tensor(mean, "float32").reshape(shape)) / T.to_tensor(std, "float32").reshape(shape)
    pixels = np.asarray(img, np.float32) if _is_pil_image(img) else img
    mean, std = (np.asarray(each, np.float32).reshape(shape) for each in (mean, std))
    return ((pixels[..., ::-1] if to_rgb else pixels) - mean) / std


def resize(img: Any, size: Any, interpolation: str = "bilinear") -> Any:
    """Resample to [height, width] or, given one number, until the shorter side has that length."""
    width, height = _kind(img).size(img)
    if np.ndim(size) == 0 and isinstance(size, (int, np.integer)):
        if size == (shorter := min(width, height)):
            return img
        size = int(size * height / shorter), int(size * width / shorter)
    elif np.shape(size) != (2,):
        raise InvalidType(f"size must be an int or [height, width], got {size!r}")
    return _kind(img).resize(img, size[1], size[0], _filter(img, interpolation))


def pad(img: Any, padding: Any, fill: Any = 0, padding_mode: str = "constant") -> Any:
    """Add a border. `padding` is one number, [across, down] or [left, top, right, bottom]."""
    return _kind(img).pad(img, _sides(padding, padding_mode), fill, padding_mode)


def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    """This rectangle of the image."""
    return _kind(img).crop(img, top, left, height, width)


def center_crop(img: Any, output_size: Any) -> Any:
    """The middle of the image: a square, or [height, width]."""
    (width, height), (rows, columns) = _kind(img).size(img), map(int, np.broadcast_to(output_size, 2))
    return crop(img, round((height - rows) / 2), round((width - columns) / 2), rows, columns)


def hflip(img: Any) -> Any:
    """Swap left and right."""
    return _kind(img).hflip(img)


def vflip(img: Any) -> Any:
    """Swap top and bottom."""
    return _kind(img).vflip(img)


def adjust_brightness(img: Any, brightness_factor: float) -> Any:
    """0 gives black, and 1 the image itself."""
    return _kind(img).brightness(img, brightness_factor)


def adjust_contrast(img: Any, contrast_factor: float) -> Any:
    """0 gives one shade of gray, and 1 the image itself."""
    return _kind(img).contrast(img, contrast_factor)


def adjust_saturation(img: Any, saturation_factor: float) -> Any:
    """0 gives grays, and 1 the image itself. As in Paddle, an array's factor is drawn from within this much of 1."""
    return _kind(img).saturation(img, saturation_factor)


def adjust_hue(img: Any, hue_factor: float) -> Any:
    """Turn the colour wheel by this share of a circle, from -0.5 to 0.5."""
    if not -0.5 <= hue_factor <= 0.5:
        error = AssertionError if _is_tensor_image(img) else InvalidArgument
        raise error(f"hue_factor must be from -0.5 to 0.5, got {hue_factor}")
    return _kind(img).hue(img, hue_factor)


def to_grayscale(img: Any, num_output_channels: int = 1) -> Any:
    """The image's luminance, in 1 or 3 channels."""
    if num_output_channels not in (1, 3):
        raise InvalidArgument(f"num_output_channels must be 1 or 3, got {num_output_channels}")
    return _kind(img).grayscale(img, num_output_channels)


def rotate(
    img: Any, angle: float, interpolation: str = "nearest", expand: bool = False, center: Any = None, fill: Any = 0
) -> Any:
    """Turn anticlockwise by `angle` degrees about `center`, which is [x, y]. With `expand`, no corner is lost."""
    center = None if center is None else _pair(center, "center")
    return _kind(img).rotate(img, angle, _filter(img, interpolation), expand, center, fill)


def affine(
    img: Any,
    angle: float,
    translate: Any,
    scale: float,
    shear: Any,
    interpolation: str = "nearest",
    fill: Any = 0,
    center: Any = None,
) -> Any:
    """Shear, turn and scale about `center`, then move. As in Paddle, an array turns about its top left corner."""
    if scale <= 0:
        raise InvalidArgument(f"scale must be positive, got {scale}")
    shear = (shear, 0) if np.ndim(shear) == 0 else _pair([*shear, *shear] if len(shear) == 1 else shear, "shear")
    move, center = _pair(translate, "translate"), None if center is None else _pair(center, "center")
    return _kind(img).affine(img, float(angle), move, scale, shear, _filter(img, interpolation), fill, center)


def perspective(img: Any, startpoints: Any, endpoints: Any, interpolation: str = "nearest", fill: Any = 0) -> Any:
    """Warp so that each of four [x, y] points lands on its end point."""
    return _kind(img).perspective(img, startpoints, endpoints, _filter(img, interpolation), fill)


def erase(img: Any, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> Any:
    """Overwrite `h` rows from `i` and `w` columns from `j` with `v`. A PIL image is always copied."""
    if _kind(img) is _pillow:
        return Image.fromarray(erase(np.array(img), i, j, h, w, v, inplace=True))
    if _is_tensor_image(img):
        img = img if inplace else img.clone()
        img[..., i : i + h, j : j + w] = v
    else:
        img = img if inplace else img.copy()
        img[i : i + h, j : j + w] = v
    return img
