"""Winograd's 3x3 convolutions: 16 products in place of 36 for a 2x2 tile, or 36 for 144 (Lavin and Gray, 2016)."""

from __future__ import annotations

import functools
from typing import Unpack

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from paddlejax._engine.xla.cpu_convolution import Params
from paddlejax._engine.xla.cpu_pooling import Window

# By the side of the tile, the points at which its polynomials are evaluated, besides infinity.
_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 2, -0.5)}


@functools.cache
def _matrices(tile: int) -> list[np.ndarray]:
    """Those that mix the filter, the input and the output."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS[tile], terms, increasing=True), np.eye(terms)[-1]])

    interpolation = np.linalg.inv(evaluation(tile + 2)).T.round(12)
    scales = np.where(interpolation, abs(interpolation), np.inf).min(1, keepdims=True)  # What is left is exact.
    return [each.astype("f") for each in (evaluation(3) * scales, interpolation / scales, evaluation(tile).T)]


def mixed_filter(tile: int, w: np.ndarray) -> np.ndarray:
    mix = _matrices(tile)[0]
    return (np.kron(mix, mix) @ w.reshape(9, -1)).reshape(-1, *w.shape[2:])


def convolve(tile: int, x: Array, mixed: Array, **p: Unpack[Params]) -> Array:
    def mix(matrix: np.ndarray, parts: list[Array], axis: int) -> Array:
        """The matrix times the parts, with its rows along a new axis."""
        parts = [jnp.expand_dims(part, axis) for part in parts]
        shape = [-1 if each == axis else 1 for each in range(parts[0].ndim)]
        return functools.reduce(jnp.add, [part * column.reshape(shape) for part, column in zip(parts, matrix.T)])

    def places(x: Array, axis: int) -> list[Array]:
        return [lax.slice_in_dim(x, start, x.shape[axis] - tile - 1 + start, tile, axis) for start in range(tile + 2)]

    barrier, (n, *sizes, channels) = lax.optimization_barrier, x.shape
    height, width = outputs = Window((3, 3), (1, 1), p["padding"], (1, 1)).places(tuple(sizes))
    padding = [(low, high + -size % tile) for (low, high), size in zip(p["padding"], outputs)]
    inward, outward = _matrices(tile)[1:]
    x = barrier(jnp.pad(x, ((0, 0), *padding, (0, 0))))
    x = mix(inward, places(barrier(mix(inward, places(x, 1), 0)), 3), 1)  # [row, column, n, down, across, in]
    y = (x.reshape(len(mixed), -1, channels) @ mixed).reshape(*x.shape[:5], -1)
    y = mix(outward, list(barrier(mix(outward, [y[:, column] for column in range(tile + 2)], 4))), 2)
    return y.reshape(n, x.shape[3] * tile, x.shape[4] * tile, -1)[:, :height, :width]
