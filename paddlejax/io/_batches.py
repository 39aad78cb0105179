"""From samples to batches: what runs in a worker, or in the main process when there is none."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._eager.tensor import Tensor
from paddlejax.io._samplers import batches_of


def default_collate_fn(batch: Sequence[Any]) -> Any:
    """Stack the samples field by field, through lists and dicts. Strings stay a list."""
    first = batch[0]
    if isinstance(first, (np.ndarray, Tensor)):
        arrays = [each.numpy() if isinstance(each, Tensor) else each for each in batch]
        if len(shapes := {np.shape(each) for each in arrays}) > 1:
            raise InvalidArgument(f"samples of shapes {sorted(shapes)[:4]} cannot be stacked; pad them in a collate_fn")
        return np.stack(arrays)
    if isinstance(first, (numbers.Number, np.bool_)):
        return np.array(batch)
    if isinstance(first, (str, bytes)):
        return list(batch)
    if isinstance(first, Mapping):
        return {key: default_collate_fn([each[key] for each in batch]) for key in first}
    if isinstance(first, Sequence):
        if len(set(map(len, batch))) > 1:
            raise RuntimeError(f"the samples of a batch have {sorted(set(map(len, batch)))} fields")
        return [default_collate_fn(field) for field in zip(*batch)]
    raise InvalidType(
        f"a sample holds arrays, Tensors, numbers, strings, lists and dicts, not a {type(first).__name__}"
    )


def map_arrays(function: Callable[[Any], Any], batch: Any) -> Any:
    """The batch with `function` applied to each Tensor and numeric array. As in Paddle, tuples become lists."""
    if isinstance(batch, Tensor) or (isinstance(batch, np.ndarray) and batch.dtype.kind in "biufc"):
        return function(batch)
    if isinstance(batch, Mapping):
        return {key: map_arrays(function, value) for key, value in batch.items()}
    return [map_arrays(function, each) for each in batch] if isinstance(batch, (list, tuple)) else batch


class Exhausted(Exception):
    """A stream has no more batches."""


class Fetcher:
    """One pass over a data set. A task is a list of indices, one index if nothing is batched, or None for a stream."""

    def __init__(self, loader: Any) -> None:
        self._dataset, self._batched = loader.dataset, loader.auto_collate_batch
        self._collate = loader.collate_fn or (default_collate_fn if self._batched else lambda sample: sample)
        self._stream: Iterator[Any] | None = None
        self._size, self._drop_last = loader.batch_size, loader.drop_last

    def __call__(self, task: Any) -> Any:
        if task is not None:
            return self._collate([self._dataset[index] for index in task] if self._batched else self._dataset[task])
        if self._stream is None:
            self._stream = (
                batches_of(self._dataset, self._size, self._drop_last) if self._batched else iter(self._dataset)
            )
        for samples in self._stream:
            return self._collate(samples)
        raise Exhausted
