"""The outputs and the sizes that the user has chosen."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import jax
import numpy as np

from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._core.graph import TensorType
from paddlejax._formats.saved import SavedProgram
from paddlejax.inference._feeds import check_feed

Shapes = Mapping[str, Sequence[int | None]]


def positions(outputs: Sequence[str | int] | None, names: Sequence[str]) -> list[int]:
    """Where the chosen outputs are among all."""
    if outputs is None:
        return list(range(len(names)))
    if not isinstance(outputs, list | tuple) or not outputs:
        raise InvalidType(f"outputs must be a list of names or positions, got {outputs!r}")
    for each in outputs:
        if each not in names and (type(each) is not int or not 0 <= each < len(names)):
            raise InvalidArgument(f"it has no output {each!r}; its outputs are {list(names)}, or their positions")
    return [each if isinstance(each, int) else names.index(each) for each in outputs]


def input_types(saved: SavedProgram, shapes: Shapes | None, example: Sequence[np.ndarray] | None) -> list[TensorType]:
    """Those that the model declares, with the sizes of `shapes`."""
    feeds = {feed.name: feed for feed in saved.feeds}
    types = {name: feed.type for name, feed in feeds.items() if feed.type}
    if not isinstance(shapes, Mapping | None):
        raise InvalidType(f"shapes must be a dict with some of the inputs {list(types)} as its keys, got {shapes!r}")
    batches = []
    for name, given in (shapes or {}).items():
        if name not in types:
            raise InvalidArgument(f"it has no input {name!r}; its inputs are {list(types)}")
        sizes = [-1 if size is None else size for size in given] if isinstance(given, list | tuple) else [0]
        if not all(isinstance(size, int | np.integer) and (size > 0 or size == -1) for size in sizes):
            raise InvalidArgument(f"input {name!r}: a shape is a list of positive sizes, or -1 for any; got {given!r}")
        own = types[name].shape
        if len(sizes) != len(own):
            raise InvalidArgument(f"input {name!r} is {types[name]}, so it cannot have shape {sizes}")
        types[name] = replace(types[name], shape=tuple(old if new < 0 else int(new) for old, new in zip(own, sizes)))
        check_feed(feeds[name], jax.ShapeDtypeStruct(types[name].shape, types[name].dtype), saved.format != "PIR")
        batches += [types[name].shape[0]] if own[:1] == (-1,) else []
    for name, kind in types.items():
        if batches and kind.shape[:1] == (-1,) and name not in (shapes or ()) and example is None:
            types[name] = with_batch(kind, batches[0])
    for name, array in zip(types, example or ()):
        shape = types[name].shape
        is_other = len(shape) != array.ndim or any(size not in (-1, got) for size, got in zip(shape, array.shape))
        if name in (shapes or ()) and is_other:
            raise InvalidArgument(f"input {name!r} is to be {list(shape)}, but its example is {list(array.shape)}")
    return list(types.values())


def with_batch(kind: TensorType, batch: int) -> TensorType:
    """With this size on its first axis, if that is free."""
    return replace(kind, shape=(batch, *kind.shape[1:])) if kind.shape[:1] == (-1,) else kind
