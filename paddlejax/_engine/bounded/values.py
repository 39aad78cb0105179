"""What a value is while it is traced: a padded array, its true sizes, and what is known of its elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from paddlejax._engine.arrays import Array

UNBOUNDED = 1 << 30
_HUGE = 1 << 24  # No axis is padded to so many elements.


@dataclass(eq=False)
class Count:
    """An integer in [low, high] that only the run will tell: an element of `source`."""

    low: int
    high: int
    source: Array | None = None
    place: int = 0
    implies: tuple[bool, Count, int] | None = None  # For a comparison: with this outcome, that Count is at most this.

    @property
    def is_bounded(self) -> bool:
        return self.high < _HUGE


Size = int | Count


def size_in(low: float, high: float, source: Array | None = None, place: int = 0) -> Size:
    low, high = (int(min(max(each, -UNBOUNDED), UNBOUNDED)) for each in (low, high))
    return low if low == high and abs(low) < UNBOUNDED else Count(low, high, source, place)


def range_of(size: Size) -> tuple[int, int]:
    return (size.low, size.high) if isinstance(size, Count) else (size, size)


def value_of(size: Size) -> jax.Array:
    if isinstance(size, Count):
        element = jnp.ravel(size.source)[size.place]  # type: ignore[arg-type]
        return (jnp.clip(element, -UNBOUNDED, UNBOUNDED) if element.dtype.itemsize > 4 else element).astype(np.int32)
    return jnp.int32(min(max(size, -UNBOUNDED), UNBOUNDED))


def listed(sizes: Sequence[Size], shape: Sequence[int]) -> np.ndarray:
    """As the `elements` of a tensor."""
    return np.array(sizes, object if Count in map(type, sizes) else None).reshape(shape)


@dataclass(eq=False)
class Bounded:
    """An axis whose size is a Count is padded to its `high`, with anything."""

    array: Array
    shape: tuple[Size, ...]
    elements: np.ndarray | None = None  # Of a small tensor: its numbers, as objects if some are Counts.
    is_list: bool = False  # A tensor array, with its items stacked.
    is_written: Array | None = None  # Where one path leaves a placeholder: whether the other was taken.

    @classmethod
    def of(cls, array: Array, elements: np.ndarray | None = None) -> Bounded:
        return cls(array, tuple(array.shape), elements)

    @classmethod
    def of_sizes(cls, sizes: Sequence[Size], dtype: type | np.dtype) -> Bounded:
        array = jnp.array(list(map(value_of, sizes)), jax.dtypes.canonicalize_dtype(dtype))
        return cls.of(array, listed(sizes, [-1]))

    @property
    def is_padded(self) -> bool:
        return Count in map(type, self.shape)

    @property
    def known(self) -> np.ndarray | None:
        return None if self.elements is None or self.elements.dtype == object else self.elements

    def integers(self) -> list[Size]:
        """Its elements, of which nothing need be known. Each call gives the same Counts."""
        if self.elements is None:
            low, high = (0, 1) if self.array.dtype == bool else (-UNBOUNDED, UNBOUNDED)
            counts = [Count(low, high, self.array, place) for place in range(self.array.size)]
            if self.array.dtype.kind not in "biu":  # A cast could change them.
                return list(counts)
            self.elements = listed(counts, self.array.shape)
        return self.elements.ravel().tolist()

    def sizes(self) -> jax.Array:
        return jnp.array(list(map(value_of, self.shape)), np.int32)

    def filled(self, value: float) -> Array:
        """The array with this value as its padding."""
        x = self.array
        for axis, size in enumerate(self.shape):
            if isinstance(size, Count):
                x = jnp.where(lax.broadcasted_iota(np.int32, x.shape, axis) < value_of(size), x, x.dtype.type(value))
        return x

    def resized(self, shape: Sequence[Size]) -> Bounded:
        """With other sizes, and cut or padded to their bounds."""
        x, extra = self.array, [range_of(new)[1] - old for new, old in zip(shape, self.array.shape)]
        if any(extra):
            x = lax.pad(x, np.zeros((), x.dtype), [(0, each, 0) for each in extra])
        return replace(self, array=x, shape=tuple(shape), elements=None if any(extra) else self.elements)


Item: TypeAlias = "Bounded | tuple[Item, ...] | None"  # A tuple is a tensor array or a LoD.


class Unbounded(Exception):
    """Something that padding cannot express."""


def stacked(items: Item) -> Bounded:
    """A tensor array as one tensor."""
    if isinstance(items, Bounded):
        return items
    tensors = [each for each in items or () if isinstance(each, Bounded) and not each.is_padded]
    if not items or len(tensors) < len(items) or len({(each.shape, each.array.dtype) for each in tensors}) > 1:
        raise Unbounded("a list whose length depends on the data must hold tensors of one fixed shape")
    return replace(Bounded.of(jnp.stack([each.array for each in tensors])), is_list=True)
