"""Sampling grids, and ops that move an image's pixels."""

from __future__ import annotations

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from paddlejax.ops.axes import channels_last
from paddlejax.ops.declaration import Array, IntArray, Ints, Namespace
from paddlejax.ops.registry import kernel


def _check_affine_grid(input: Array, *, output_shape: IntArray, **_: object) -> None:
    rank = len(output_shape) - 2
    if rank not in (2, 3) or input.shape[1:] != (rank, rank + 1):
        raise ValueError(f"matrices of shape {list(input.shape)} do not suit output_shape {list(output_shape)}")


@kernel(check=_check_affine_grid)
def affine_grid(input: Array, *, output_shape: IntArray = (), align_corners: bool = True) -> Array:
    def centres(size: Any) -> Array:
        steps, size = jnp.arange(size, dtype=input.dtype), jnp.asarray(size, input.dtype)
        return 2 * steps / jnp.maximum(size - 1, 1) - 1 if align_corners else (2 * steps + 1) / size - 1

    coordinates = jnp.meshgrid(*map(centres, output_shape[2:]), indexing="ij")[::-1]  # x comes first.
    return jnp.einsum("...j,nij->n...i", jnp.stack([*coordinates, jnp.ones_like(coordinates[0])], -1), input)


def _check_grid_sample(x: Array, grid: Array, *, mode: str, padding_mode: str, **_: object) -> None:
    if x.ndim not in (4, 5) or grid.ndim != x.ndim or (grid.shape[0], grid.shape[-1]) != (x.shape[0], x.ndim - 2):
        raise ValueError(f"a grid of shape {list(grid.shape)} does not suit an input of shape {list(x.shape)}")
    if mode not in ("bilinear", "nearest") or padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(f"unknown mode {mode!r} or padding_mode {padding_mode!r}")


@kernel(check=_check_grid_sample)
def grid_sample(
    x: Array, grid: Array, *, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool = True
) -> Array:
    taps = []  # For each spatial axis, the positions to read with their weights.
    for column, size in enumerate(reversed(x.shape[2:])):
        position = _to_pixels(grid[..., column], size, padding_mode, align_corners)
        below = jnp.floor(position)
        pairs = [(below, below + 1 - position), (below + 1, position - below)]
        pairs = [(jnp.round(position), 1)] if mode == "nearest" else pairs
        taps.append([(at.astype("int32"), jnp.where((at >= 0) & (at < size), share, 0)) for at, share in pairs])
    images, total = jnp.moveaxis(x, 1, -1), jnp.zeros((), x.dtype)
    batch = lax.broadcasted_iota("int32", grid.shape[:-1], 0)
    for corner in itertools.product(*reversed(taps)):
        places, weights = zip(*corner)
        weight: Array = math.prod(weights)
        total += images.at[(batch, *places)].get(mode="clip") * weight[..., None].astype(x.dtype)
    return jnp.moveaxis(total, -1, 1)


def _to_pixels(coordinate: Array, size: Any, padding_mode: str, align_corners: bool) -> Array:
    margin, span = (0, size - 1) if align_corners else (0.5, size)
    position = (coordinate + 1) * (jnp.asarray(span, coordinate.dtype) / 2)
    if padding_mode == "reflection":
        position = jnp.abs(position) % jnp.maximum(2 * span, 1)
        position = jnp.minimum(position, 2 * span - position)
    return position - margin if padding_mode == "zeros" else jnp.clip(position - margin, 0, size - 1)


def _check_pixel_shuffle(x: Array, *, upscale_factor: int, data_format: str) -> None:
    if x.ndim != 4 or upscale_factor < 1 or x.shape[-1 if channels_last(data_format) else 1] % upscale_factor**2:
        raise ValueError(f"expected images whose channels divide by {upscale_factor} squared, got {list(x.shape)}")


@kernel(check=_check_pixel_shuffle)
def pixel_shuffle(x: Array, *, upscale_factor: int = 1, data_format: str = "NCHW", xp: Namespace = jnp) -> Array:
    k = upscale_factor
    if channels_last(data_format):
        n, h, w, c = x.shape
        return x.reshape(n, h, w, c // k**2, k, k).transpose(0, 1, 4, 2, 5, 3).reshape(n, h * k, w * k, c // k**2)
    n, c, h, w = x.shape
    return x.reshape(n, c // k**2, k, k, h, w).transpose(0, 1, 4, 2, 5, 3).reshape(n, c // k**2, h * k, w * k)


@kernel
def pixel_unshuffle(x: Array, *, downscale_factor: int = 1, data_format: str = "NCHW", xp: Namespace = jnp) -> Array:
    k, last = downscale_factor, channels_last(data_format)
    if x.ndim != 4 or k < 1 or x.shape[2] % k or x.shape[1 if last else 3] % k:
        raise ValueError(f"expected images whose height and width divide by {k}, got shape {list(x.shape)}")
    if last:
        n, h, w, c = x.shape
        return x.reshape(n, h // k, k, w // k, k, c).transpose(0, 1, 3, 5, 2, 4).reshape(n, h // k, w // k, c * k * k)
    n, c, h, w = x.shape
    return x.reshape(n, c, h // k, k, w // k, k).transpose(0, 1, 3, 5, 2, 4).reshape(n, c * k * k, h // k, w // k)


@kernel
def channel_shuffle(x: Array, *, groups: int, data_format: str = "NCHW", xp: Namespace = jnp) -> Array:
    axis = 3 if channels_last(data_format) else 1
    if x.ndim != 4 or groups < 1 or x.shape[axis] % groups:
        raise ValueError(f"expected images whose channels divide by {groups}, got shape {list(x.shape)}")
    grouped = x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])
    return grouped.swapaxes(axis, axis + 1).reshape(x.shape)


@kernel
def temporal_shift(
    x: Array, *, seg_num: int, shift_ratio: float = 0.25, data_format: str = "NCHW", xp: Namespace = jnp
) -> Array:
    if x.ndim != 4 or seg_num < 1 or x.shape[0] % seg_num or not 0 < shift_ratio <= 0.5:
        raise ValueError(
            f"expected clips of {seg_num} images and a ratio in (0, 0.5], got {list(x.shape)}, {shift_ratio}"
        )
    axis = 4 if channels_last(data_format) else 2
    clips = xp.moveaxis(x.reshape(x.shape[0] // seg_num, seg_num, *x.shape[1:]), axis, -1)
    one, two = int(clips.shape[-1] * shift_ratio), int(clips.shape[-1] * 2 * shift_ratio)
    padded = xp.pad(clips, [(0, 0), (1, 1), (0, 0), (0, 0), (0, 0)])
    shifted = xp.concatenate([padded[:, :-2, ..., :one], padded[:, 2:, ..., one:two], clips[..., two:]], -1)
    return xp.moveaxis(shifted, -1, axis).reshape(x.shape)


@kernel
def unfold(
    x: Array, *, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints, xp: Namespace = jnp
) -> Array:
    if x.ndim != 4 or min(*kernel_sizes, *strides, *dilations) < 1:
        raise ValueError(f"expected images, and positive kernel sizes, strides and dilations; got {list(x.shape)}")
    x = xp.pad(x, [(0, 0), (0, 0), tuple(paddings[::2]), tuple(paddings[1::2])])
    cuts = []  # For each axis, what each place in the window sees as the window moves.
    for n, k, stride, gap in zip(x.shape[2:], kernel_sizes, strides, dilations):
        if (span := n - (k - 1) * gap) < 1:
            raise ValueError(f"the padded input's size {list(x.shape[2:])} is smaller than the window")
        cuts.append([slice(first, first + span, stride) for first in range(0, k * gap, gap)])
    taps = xp.stack([x[:, :, rows, columns] for rows, columns in itertools.product(*cuts)], 2)
    return taps.reshape(taps.shape[0], taps.shape[1] * taps.shape[2], taps.shape[3] * taps.shape[4])


@kernel
def fold(x: Array, *, output_sizes: Ints, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints) -> Array:
    def patches(images: Array) -> Array:
        return unfold(images, kernel_sizes=kernel_sizes, strides=strides, paddings=paddings, dilations=dilations)

    if x.ndim != 3 or min(kernel_sizes) < 1:
        raise ValueError(f"expected [batch, patch, count] and positive kernel sizes, got shape {list(x.shape)}")
    images = jax.ShapeDtypeStruct((x.shape[0], x.shape[1] // math.prod(kernel_sizes), *output_sizes), x.dtype)
    if (expected := jax.eval_shape(patches, images).shape) != x.shape:
        raise ValueError(f"images of size {list(output_sizes)} have patches {list(expected)}, got {list(x.shape)}")
    return jax.linear_transpose(patches, images)(x)[0]
