"""Data sets, and ways to combine them."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from paddlejax._core.errors import InvalidArgument, InvalidType, OutOfRange, Unimplemented
from paddlejax.tensor.random import randperm

Sample = TypeVar("Sample")


class Dataset(Generic[Sample]):
    """Samples by index. A subclass defines `__getitem__` and `__len__`.

    >>> class Squares(paddle.io.Dataset):
    ...     def __getitem__(self, index):
    ...         return index**2
    ...     def __len__(self):
    ...         return 3
    >>> [batch.tolist() for batch in paddle.io.DataLoader(Squares(), batch_size=2)]
    [[0, 1], [4]]
    """

    def __getitem__(self, idx: int) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")


class IterableDataset(Dataset[Sample]):
    """A stream of samples. A subclass defines `__iter__`; each worker runs all of it, so see `get_worker_info`.

    >>> class Stream(paddle.io.IterableDataset):
    ...     def __iter__(self):
    ...         yield from range(3)
    >>> [batch.tolist() for batch in paddle.io.DataLoader(Stream(), batch_size=2)]
    [[0, 1], [2]]
    """

    def __iter__(self) -> Iterator[Sample]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")

    def __getitem__(self, idx: int) -> Sample:
        raise RuntimeError(f"{type(self).__name__} is a stream, and has no indices")

    def __len__(self) -> int:
        raise InvalidType(f"{type(self).__name__} is a stream, and has no length")  # `list()` passes over a TypeError.


def _one_length(parts: Sequence[Any], what: str) -> int:
    lengths = {len(each) for each in parts}
    if len(lengths) != 1:
        raise AssertionError(f"expected {what} of one length, got lengths {sorted(lengths)}")
    return lengths.pop()


class TensorDataset(Dataset[tuple[Any, ...]]):
    """Sample `i` is the tuple of row `i` of each of `tensors`, which must be equally long."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        self.tensors, self._length = tensors, _one_length(tensors, "tensors")

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return self._length


class ComposeDataset(Dataset[tuple[Any, ...]]):
    """Sample `i` has the fields of sample `i` of every data set."""

    def __init__(self, datasets: Iterable[Dataset[Any]]) -> None:
        self.datasets = list(datasets)
        self._length = _one_length(self.datasets, "data sets")

    def __getitem__(self, idx: int) -> tuple[Any, ...]:
        samples = [dataset[idx] for dataset in self.datasets]
        return tuple(field for each in samples for field in (each if isinstance(each, (list, tuple)) else [each]))

    def __len__(self) -> int:
        return self._length


class ChainDataset(IterableDataset[Any]):
    """One stream after another."""

    def __init__(self, datasets: Iterable[IterableDataset[Any]]) -> None:
        self.datasets = list(datasets)
        if not self.datasets or not all(isinstance(each, IterableDataset) for each in self.datasets):
            raise AssertionError("ChainDataset takes one IterableDataset or more")

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self.datasets)


class ConcatDataset(Dataset[Sample]):
    """One data set after another."""

    def __init__(self, datasets: Iterable[Dataset[Sample]]) -> None:
        self.datasets = list(datasets)
        if not self.datasets or any(isinstance(each, IterableDataset) for each in self.datasets):
            raise AssertionError("ConcatDataset takes one Dataset or more, and no IterableDataset")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, idx: int) -> Sample:
        if not -len(self) <= idx < len(self):
            raise (InvalidArgument if idx < 0 else OutOfRange)(f"there is no sample {idx} among {len(self)}")
        part = bisect.bisect_right(self.cumulative_sizes, idx := idx % len(self))
        return self.datasets[part][idx - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class Subset(Dataset[Sample]):
    """The samples at `indices`."""

    def __init__(self, dataset: Dataset[Sample], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, idx: int) -> Sample:
        return self.dataset[self.indices[idx]]

    def __len__(self) -> int:
        return len(self.indices)


def random_split(dataset: Dataset[Sample], lengths: Sequence[float], generator: Any = None) -> list[Subset[Sample]]:
    """Disjoint random subsets with these lengths, or these shares if they add up to 1. `paddle.seed` decides them.

    >>> [len(part) for part in paddle.io.random_split(range(10), [0.8, 0.2])]
    [8, 2]
    """
    if generator is not None:
        raise Unimplemented("random_split's generator; call paddle.seed instead")
    counts, total = list(map(int, lengths)), len(dataset)
    if math.isclose(sum(lengths), 1) and all(0 <= each <= 1 for each in lengths):
        counts = [math.floor(total * share) for share in lengths]
        for part in range(total - sum(counts)):
            counts[part % len(counts)] += 1
    if sum(counts) != total or min(counts) < 0:
        raise InvalidArgument(f"lengths {list(lengths)} do not add up to the data set's {total}")
    order = randperm(total).tolist()
    return [Subset(dataset, order[end - count : end]) for count, end in zip(counts, itertools.accumulate(counts))]
