"""Sampling grids, and rearrangements of pixels."""

from __future__ import annotations

from typing import Any

from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._eager.dispatch import call
from paddlejax._eager.tensor import Tensor
from paddlejax.nn.functional._arguments import check_format, integers

__all__ = ["affine_grid", "channel_shuffle", "grid_sample", "pixel_shuffle", "pixel_unshuffle", "temporal_shift"]


def affine_grid(theta: Tensor, out_shape: Any, align_corners: bool = True, name: str | None = None) -> Tensor:
    """The grid with which `grid_sample` applies the affine maps `theta` and gives `out_shape`.

    `theta` [batch, 2, 3] and `out_shape` [batch, channels, height, width] give [batch, height, width, 2].
    """
    return call("affine_grid", theta, output_shape=integers(out_shape), align_corners=align_corners)


def grid_sample(
    x: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
    name: str | None = None,
) -> Tensor:
    """Read images or volumes at the (x, y) or (x, y, z) in `grid`, where -1 and 1 are the edges.

    `x` [batch, channels, H, W] and `grid` [batch, h, w, 2] give [batch, channels, h, w]. `mode` is bilinear or nearest,
    and `padding_mode` zeros, border or reflection. With `align_corners` the edges are the outer pixels' centres.

    >>> image = paddle.to_tensor([[[[0.0, 2.0], [4.0, 6.0]]]])
    >>> F.grid_sample(image, paddle.to_tensor([[[[1.0, -1.0], [0.0, 0.0]]]])).tolist()
    [[[[2.0, 3.0]]]]
    """
    if not isinstance(align_corners, bool):
        raise InvalidArgument(f"align_corners must be a bool, got {align_corners!r}")
    return call("grid_sample", x, grid, mode=mode, padding_mode=padding_mode, align_corners=align_corners)


def _rearrange(op: str, x: Tensor, data_format: str, count: str, value: int, **more: Any) -> Tensor:
    if not isinstance(value, int):
        raise InvalidType(f"{count} must be an int, got {type(value).__name__}")
    check_format(data_format, 2)
    return call(op, x, **{count: value}, data_format=data_format, **more)


def pixel_shuffle(x: Tensor, upscale_factor: int, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """Enlarge images by laying out every `upscale_factor ** 2` channels as a square.

    For a factor r, [batch, channels * r * r, h, w] gives [batch, channels, h * r, w * r].
    """
    return _rearrange("pixel_shuffle", x, data_format, "upscale_factor", upscale_factor)


def pixel_unshuffle(x: Tensor, downscale_factor: int, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    return _rearrange("pixel_unshuffle", x, data_format, "downscale_factor", downscale_factor)


def channel_shuffle(x: Tensor, groups: int, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """Interleave `groups` runs of channels."""
    return _rearrange("channel_shuffle", x, data_format, "groups", groups)


def temporal_shift(
    x: Tensor, seg_num: int, shift_ratio: float = 0.25, name: str | None = None, data_format: str = "NCHW"
) -> Tensor:
    """In clips of `seg_num` frames, take a share of the channels from the frame before and one from the frame after."""
    return _rearrange("temporal_shift", x, data_format, "seg_num", seg_num, shift_ratio=shift_ratio)
