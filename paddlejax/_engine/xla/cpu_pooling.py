"""Windows as shifted slices, which XLA's CPU backend fuses into one fast loop."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from types import NotImplementedType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Rewritten = Array | NotImplementedType
Ints = tuple[int, ...]
Padding = tuple[tuple[int, int], ...]
_MOST_TAPS = 27


class Window(NamedTuple):
    """How a window moves, along each axis."""

    sizes: Ints
    strides: Ints
    padding: Padding
    dilation: Ints

    def between(self, before: int, after: int) -> Window:
        """The same, for an array with so many further axes on either side."""

        def widened(values: Sequence[object], neutral: object) -> tuple:
            return (neutral,) * before + tuple(values) + (neutral,) * after

        return Window(*map(widened, self, (1, 1, (0, 0), 1)))

    def in_parts(self) -> list[Window]:
        """Small windows that pool as this one does, one after another.

        The last axis comes first, so that the first of equal maxima stays the same.
        """
        if math.prod(self.sizes) <= _MOST_TAPS:
            return [self]
        lines = [(axis, self.along(slice(axis, axis + 1))) for axis in range(len(self.sizes))]
        still = Window((), (), (), ()).between(1, 0)
        return [line.between(axis, len(lines) - axis - 1) for axis, line in reversed(lines) if line != still]

    def along(self, axes: slice) -> Window:
        return Window(self.sizes[axes], self.strides[axes], self.padding[axes], self.dilation[axes])

    def places(self, shape: Ints) -> list[int]:
        """How many it stops at, along each axis of an input."""
        return [(n + sum(edges) - (k - 1) * gap - 1) // step + 1 for n, k, step, edges, gap in zip(shape, *self)]

    def taps(self, x: Array, fill: float = 0) -> list[Array]:
        """For each place in the window, what it sees of `x` as the window moves."""
        # Without the barrier, XLA would compute the padding and all that leads to it again for every tap.
        x = lax.optimization_barrier(lax.pad(x, np.array(fill, x.dtype), [(*edges, 0) for edges in self.padding]))
        spans = [n - (k - 1) * gap for n, k, gap in zip(x.shape, self.sizes, self.dilation)]
        starts = itertools.product(*[range(0, k * gap, gap) for k, gap in zip(self.sizes, self.dilation)])
        return [lax.slice(x, start, [a + span for a, span in zip(start, spans)], self.strides) for start in starts]

    def spread_back(self, y: Array, shape: Ints, fill: float) -> list[Array]:
        """For each place in the window, and each input position, the output whose window had it there, or `fill`."""
        config = [
            ((k - 1) * gap - low, n + low - (outputs - 1) * step - 1, step - 1)
            for n, outputs, k, step, (low, _), gap in zip(shape, y.shape, *self)
        ]
        spread = lax.pad(y, np.array(fill, y.dtype), config)
        return self._replace(strides=(1,) * y.ndim, padding=((0, 0),) * y.ndim).taps(spread)[::-1]


def pooling(combine: Callable[[Array, Array], Array], fill: float) -> Callable[..., Rewritten]:
    def rewrite(x: Array, *, window_dimensions: Ints, window_strides: Ints, padding: Padding, **p: Ints) -> Rewritten:
        if x.dtype.kind != "f" or max(window_dimensions, default=1) > _MOST_TAPS or set(p["base_dilation"]) != {1}:
            return NotImplemented
        whole = Window(window_dimensions, window_strides, padding, p["window_dilation"])
        for window in whole.in_parts():
            x = functools.reduce(combine, window.taps(x, fill))
        return x

    return rewrite


def max_pooling_with_gradient(
    x: Array, *, window_dimensions: Ints, window_strides: Ints, padding: Padding, **p: Ints
) -> Rewritten:
    if (
        x.dtype.kind != "f"
        or max(window_dimensions) > _MOST_TAPS
        or {*p["base_dilation"], *p["window_dilation"]} != {1}
    ):
        return NotImplemented
    order = (0, 2, 3, 1) if x.ndim == 4 and window_dimensions[1] == 1 else tuple(range(x.ndim))
    parts: list[tuple] = [window_dimensions, window_strides, padding, p["window_dilation"]]
    window = Window(*[tuple(part[axis] for axis in order) for part in parts])
    return functools.reduce(_largest, window.in_parts(), x.transpose(order)).transpose(np.argsort(order))


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _largest(x: Array, window: Window) -> Array:
    return functools.reduce(lax.max, window.taps(x, -np.inf))


def _largest_forward(x: Array, window: Window) -> tuple[Array, tuple[Array, Array]]:
    y = functools.reduce(lax.max, taps := window.taps(x, -np.inf))
    place = jnp.zeros(y.shape, np.int32)
    for number in reversed(range(len(taps))):  # The first of equals takes the gradient.
        place = jnp.where(taps[number] == y, np.int32(number), place)
    return y, (place, jnp.zeros((0, *x.shape), bool))


def _largest_backward(window: Window, saved: tuple[Array, Array], gradient: Array) -> tuple[Array]:
    place, shape = saved[0], saved[1].shape[1:]
    pairs = zip(window.spread_back(place, shape, -1), window.spread_back(gradient, shape, 0))
    return (functools.reduce(lax.add, (jnp.where(chosen == n, part, 0) for n, (chosen, part) in enumerate(pairs))),)


_largest.defvjp(_largest_forward, _largest_backward)
