"""The DataLoader."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax

from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._eager.graph_mode import building, in_static_mode
from paddlejax.io._batches import Exhausted, Fetcher
from paddlejax.io._datasets import IterableDataset
from paddlejax.io._prefetch import as_tensors
from paddlejax.io._samplers import BatchSampler, check_batch_size
from paddlejax.io._workers import Workers


class DataLoader:
    """Batches of Tensors from a data set, made here or by `num_workers` processes.

    Each field of the samples is stacked along a new first axis, unless `collate_fn` makes the batch from their list.
    `drop_last` leaves out a short last batch, and `shuffle` follows `numpy.random.seed`. `batch_size=None` gives the
    samples one by one.

    Batches belong on the first of `places`, or on the current device. With `use_buffer_reader`, the next one is sent to
    an accelerator while the step on this one runs. `reader_buffer_size` and `use_shared_memory` are tuning hints, and
    do nothing. In static mode, `return_list=False` gives `[{name: tensor}]`, with the names of `feed_list`, for an
    Executor's feed.

    >>> dataset = paddle.io.TensorDataset([paddle.ones([5, 3]), paddle.arange(5)])
    >>> [(x.shape, y.tolist()) for x, y in paddle.io.DataLoader(dataset, batch_size=3)]
    [(paddle.Size([3, 3]), [0, 1, 2]), (paddle.Size([2, 3]), [3, 4])]
    """

    def __init__(
        self,
        dataset: Any,
        feed_list: Any = None,
        places: Any = None,
        return_list: bool = True,
        batch_sampler: Any = None,
        batch_size: int | None = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        use_buffer_reader: bool = True,
        reader_buffer_size: int = 2,
        prefetch_factor: int = 2,
        use_shared_memory: bool = True,
        timeout: float = 0,
        worker_init_fn: Callable[[int], Any] | None = None,
        persistent_workers: bool = False,
    ) -> None:
        self.feed_list, self.return_list = feed_list, return_list or not in_static_mode()
        if not self.return_list and feed_list is None:
            raise AssertionError("return_list=False needs a feed_list, to name the fields")
        if num_workers < 0 or timeout < 0 or prefetch_factor < 1:
            raise AssertionError("num_workers and timeout must be 0 or more, and prefetch_factor 1 or more")
        self._is_stream = isinstance(dataset, IterableDataset)
        if self._is_stream and (shuffle or batch_sampler is not None):
            raise InvalidArgument("an IterableDataset cannot be shuffled or sampled")
        if batch_sampler is not None and (batch_size != 1 or shuffle or drop_last):
            raise AssertionError("a batch_sampler decides batch_size, shuffle and drop_last, so don't give them too")
        if batch_size is None and shuffle:
            raise InvalidArgument("shuffle needs a batch_size")
        if batch_size is not None:
            check_batch_size(batch_size)
        self.dataset, self.collate_fn, self.auto_collate_batch = dataset, collate_fn, batch_size is not None
        self.batch_size, self.drop_last = batch_size if batch_sampler is None else None, drop_last
        if batch_sampler is None and batch_size is not None and not self._is_stream:
            batch_sampler = BatchSampler(dataset, shuffle=shuffle, batch_size=batch_size, drop_last=drop_last)
        self.batch_sampler, self.num_workers, self.prefetch_factor = batch_sampler, num_workers, prefetch_factor
        self.timeout, self.worker_init_fn, self._persistent = timeout, worker_init_fn, persistent_workers
        self.places = list(places) if isinstance(places, (list, tuple)) else [] if places is None else [places]
        self.use_buffer_reader = use_buffer_reader
        self._workers: Workers | None = None

    def __len__(self) -> int:
        if self._is_stream:
            raise _NoLength("a DataLoader over an IterableDataset has no length")
        return len(self.batch_sampler if self.auto_collate_batch else self.dataset)

    def __iter__(self) -> _Pass:
        if self._is_stream:
            tasks: Iterator[Any] = itertools.repeat(None)
        else:
            tasks = iter(self.batch_sampler if self.auto_collate_batch else range(len(self.dataset)))
        batches = self._from_workers(tasks) if self.num_workers else self._from_here(tasks)
        # A stream in this process may wait for what the loop does with the batch before.
        looks_ahead = self.use_buffer_reader and bool(self.num_workers or not self._is_stream)
        return _Pass(self, as_tensors(batches, next(iter(self.places), None), looks_ahead))

    def __call__(self) -> _Pass:
        """The same as iterating."""
        return iter(self)

    def _from_here(self, tasks: Iterator[Any]) -> Iterator[Any]:
        fetch = Fetcher(self)
        for task in tasks:
            try:  # Not around the `yield`: when an iterator is closed at exit, this module's globals are gone.
                batch = fetch(task)
            except Exhausted:
                return
            yield batch

    def _from_workers(self, tasks: Iterator[Any]) -> Iterator[Any]:
        workers = self._workers if self._workers and self._workers.close.alive else Workers(self)
        self._workers = workers if self._persistent else None
        try:
            yield from workers.batches(tasks)
        except Exception:
            if threading.current_thread().daemon and not threading.main_thread().is_alive():
                raise SystemExit from None  # The exit has stopped the workers. This ends a prefetching thread quietly.
            raise
        finally:
            if not self._persistent:
                workers.close()


class _NoLength(InvalidArgument, InvalidType):
    """Paddle raises a ValueError, and `list(loader)` passes over only a TypeError."""


class _Pass:
    def __init__(self, loader: DataLoader, batches: Iterator[Any]) -> None:
        self._loader, self._batches = loader, batches

    def __iter__(self) -> _Pass:
        return self

    def __next__(self) -> Any:
        with building(None):
            batch = next(self._batches)
        if self._loader.return_list:
            return batch
        names = [each.name for each in self._loader.feed_list]
        fields = jax.tree.leaves(list(batch.values()) if isinstance(batch, dict) else batch)
        if len(fields) != len(names):
            raise InvalidArgument(f"feed_list is {names}, but a sample has {len(fields)} fields")
        return [dict(zip(names, fields))]

    def __len__(self) -> int:
        return len(self._loader)
