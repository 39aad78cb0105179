"""Checks of what a user feeds to a saved program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax._core.graph import Value


class LoDArray(NamedTuple):
    """Sequences laid end to end in `array`. `lod` has their offsets by level: `[[0, 2, 5]]` for lengths 2 and 3."""

    array: Any
    lod: Sequence[Any]

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.array, dtype, copy=copy)


def shape_of(given: Any) -> list[int]:
    return list((given.array if isinstance(given, LoDArray) else given).shape)


def check_feed(feed: Value, array: Any, legacy: bool, traced: bool = False) -> None:
    """Refuse an array that is not of the input's declared dtype and shape."""
    declared = feed.type
    assert declared
    fit = jax.dtypes.canonicalize_dtype if traced else np.dtype
    if fit(array.dtype) != fit(declared.dtype):
        raise InvalidArgument(f"input {feed.name!r} must have dtype {declared.dtype}, got {array.dtype}")
    # Old exporters wrote down the size of the training images, and their users feed others.
    checked = declared.shape[:2] if legacy and len(declared.shape) >= 4 else declared.shape
    if array.ndim != len(declared.shape) or any(want not in (-1, got) for want, got in zip(checked, array.shape)):
        raise InvalidArgument(f"input {feed.name!r} must have shape {list(declared.shape)}, got {list(array.shape)}")


def checked_lod(name: str, lod: Sequence[Any], rows: int | None) -> tuple[np.ndarray, ...]:
    """The offsets as arrays. Each level must rise from 0 to the length of the next, and the last to `rows`."""
    try:
        levels = tuple(np.asarray(level).astype(np.int64, casting="same_kind") for level in lod)
    except (TypeError, ValueError):
        raise InvalidArgument(f"the LoD of input {name!r} must be lists of integer offsets, got {lod!r}") from None
    for level, end in zip(levels, [*(each.size - 1 for each in levels[1:]), rows]):
        if level.ndim != 1 or not level.size or level[0] or level[-1] != end or (np.diff(level) < 0).any():
            raise InvalidArgument(f"the LoD of input {name!r} must rise from 0 to {end}, got {level.tolist()}")
    return levels
