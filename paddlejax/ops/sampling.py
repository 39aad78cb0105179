"""Sampling grids, and ops that move an image's pixels."""

from __future__ import annotations

import itertools
import math
from typing import Any

import jax.numpy as jnp
from jax import lax

from paddlejax.ops.axes import channels_last
from paddlejax.ops.declaration import Array, IntArray, Namespace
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
