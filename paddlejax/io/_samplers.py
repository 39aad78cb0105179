"""The order in which samples are drawn. As in Paddle, the random ones follow `numpy.random.seed`."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._core.job import ParallelEnv
from paddlejax.io._datasets import IterableDataset
from paddlejax.tensor.random import randperm

Index = TypeVar("Index")


class Sampler(Generic[Index]):
    """The base of the samplers. A subclass defines `__iter__`, and usually `__len__`."""

    def __init__(self, data_source: Any = None) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[Index]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")


class SequenceSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Any) -> None:
        super().__init__(data_source)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """`num_samples` random indices, by default as many as there are. Given a `generator`, it takes them from that."""

    def __init__(
        self, data_source: Any, replacement: bool = False, num_samples: int | None = None, generator: Any = None
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = num_samples
        if not isinstance(replacement, bool):
            raise InvalidType(f"replacement must be a bool, got {replacement!r}")
        if not isinstance(self.num_samples, int) or self.num_samples <= 0:
            raise InvalidArgument(f"num_samples must be a positive integer, got {self.num_samples!r}")
        if not replacement and self.num_samples > len(data_source):
            raise InvalidArgument(f"{num_samples} samples cannot be drawn from {len(data_source)} without replacement")

    @property
    def num_samples(self) -> int:
        """How many indices one pass gives."""
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        if self.generator is not None:
            return itertools.islice(self.generator, self.num_samples)
        return iter(np.random.choice(len(self.data_source), self.num_samples, self.replacement).tolist())

    def __len__(self) -> int:
        return self.num_samples


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, each as likely as its weight says."""

    def __init__(self, weights: Any, num_samples: int, replacement: bool = True) -> None:
        if not isinstance(num_samples, int) or num_samples <= 0 or not isinstance(replacement, bool):
            raise InvalidArgument(
                f"expected a positive num_samples and a bool, got {num_samples!r} and {replacement!r}"
            )
        self.weights, self.num_samples, self.replacement = weights, num_samples, replacement

    def __iter__(self) -> Iterator[int]:
        weights = np.asarray(self.weights, np.float64)
        if weights.ndim != 1 or not (np.isfinite(weights) & (weights >= 0)).all():
            raise AssertionError("weights must be one list of finite numbers, none negative")
        if np.count_nonzero(weights) < (1 if self.replacement else self.num_samples):
            raise AssertionError(f"too few weights are positive to draw {self.num_samples} samples")
        return iter(
            np.random.choice(len(weights), self.num_samples, self.replacement, weights / weights.sum()).tolist()
        )

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """These indices in a random order, which `paddle.seed` decides."""

    def __init__(self, indices: Sequence[int]) -> None:
        if not len(indices):
            raise InvalidArgument("indices is empty")
        self.indices = indices

    def __iter__(self) -> Iterator[int]:
        return (self.indices[position] for position in randperm(len(self)).tolist())

    def __len__(self) -> int:
        return len(self.indices)


def batches_of(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    rest = iter(items)
    while (batch := list(itertools.islice(rest, size))) and (len(batch) == size or not drop_last):
        yield batch


def check_batch_size(size: Any) -> None:
    if not isinstance(size, (int, np.integer)) or size <= 0:
        raise AssertionError(f"batch_size must be a positive integer, got {size!r}")


class BatchSampler(Sampler[list[int]]):
    """Lists of `batch_size` indices: of a `dataset`, shuffled or not, or else from a `sampler`.

    >>> list(paddle.io.BatchSampler(range(5), batch_size=2))
    [[0, 1], [2, 3], [4]]
    """

    def __init__(
        self,
        dataset: Any = None,
        sampler: Any = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:
        if (dataset is None) == (sampler is None) or (shuffle and sampler is not None):
            raise AssertionError("give either a dataset or a sampler; a sampler decides the order, so without shuffle")
        if isinstance(dataset, IterableDataset):
            raise AssertionError("an IterableDataset has no indices to sample")
        check_batch_size(batch_size)
        self.sampler = sampler if dataset is None else (RandomSampler if shuffle else SequenceSampler)(dataset)
        self.batch_size, self.shuffle, self.drop_last = batch_size, shuffle, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return batches_of(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return (len(self.sampler) + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size


class DistributedBatchSampler(BatchSampler):
    """One rank's batches. The ranks take turns, and the first samples are repeated so that all get equally many.

    The shuffle is seeded by the epoch, so the ranks agree on it. Each shuffled pass moves on to the next epoch.
    `batch_size` is that of one rank. `num_replicas` and `rank` are the job's by default.

    >>> list(paddle.io.DistributedBatchSampler(range(7), batch_size=2, num_replicas=2, rank=1))
    [[2, 3], [6, 0]]
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
    ) -> None:
        check_batch_size(batch_size)
        self.dataset, self.batch_size, self.shuffle, self.drop_last = dataset, batch_size, shuffle, drop_last
        self.nranks = ParallelEnv().nranks if num_replicas is None else num_replicas
        self.local_rank = ParallelEnv().rank if rank is None else rank
        if not 0 <= self.local_rank < self.nranks:
            raise AssertionError(f"there is no rank {self.local_rank} among {self.nranks} replicas")
        self.epoch, self.num_samples = 0, -(-len(dataset) // self.nranks)
        self.total_size = self.num_samples * self.nranks

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's shuffle."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[list[int]]:
        order = np.resize(np.arange(len(self.dataset)), self.total_size)
        if self.shuffle:
            np.random.RandomState(self.epoch).shuffle(order)
            self.epoch += 1
        step = self.batch_size * self.nranks
        for start in range(0, len(self) * step, step):
            yield order[start : start + step].reshape(self.nranks, -1)[self.local_rank].tolist()

    def __len__(self) -> int:
        return (self.num_samples + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size
