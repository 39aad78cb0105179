"""Readers are functions that return an iterator of samples. These make one reader from others."""

from __future__ import annotations

import collections
import functools
import itertools
import random
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from paddlejax._core.errors import InvalidArgument

__all__ = ["buffered", "cache", "chain", "compose", "firstn", "map_readers", "shuffle", "xmap_readers"]

Reader = Callable[[], Iterable[Any]]

_END = object()


class ComposeNotAligned(ValueError):
    """The readers of `compose` differ in length."""


def batch(reader: Reader, batch_size: int, drop_last: bool = False) -> Reader:
    """Lists of `batch_size` samples."""
    if (size := int(batch_size)) <= 0:
        raise InvalidArgument(f"batch_size must be positive, got {batch_size}")

    def read() -> Iterator[list[Any]]:
        samples = iter(reader())
        while (group := list(itertools.islice(samples, size))) and (len(group) == size or not drop_last):
            yield group

    return read


def shuffle(reader: Reader, buf_size: int) -> Reader:
    """Each run of `buf_size` samples, in an order that Python's `random` draws."""

    def read() -> Iterator[Any]:
        for group in batch(reader, max(buf_size, 1))():
            random.shuffle(group)
            yield from group

    return read


def chain(*readers: Reader) -> Reader:
    """One reader after another."""
    return lambda: itertools.chain.from_iterable([each() for each in readers])


def compose(*readers: Reader, check_alignment: bool = True) -> Reader:
    """A sample of each reader, joined into one flat tuple."""

    def read() -> Iterator[tuple[Any, ...]]:
        for parts in itertools.zip_longest(*[each() for each in readers], fillvalue=_END):
            if any(part is _END for part in parts):
                if check_alignment:
                    raise ComposeNotAligned("the readers give different numbers of samples")
                return
            yield tuple(field for part in parts for field in (part if isinstance(part, tuple) else [part]))

    return read


def firstn(reader: Reader, n: int) -> Reader:
    """The first `n` samples."""
    return lambda: itertools.islice(reader(), n)


def map_readers(func: Callable[..., Any], *readers: Reader) -> Reader:
    """`func` of a sample of each reader."""
    return lambda: map(func, *[each() for each in readers])


def cache(reader: Reader) -> Reader:
    """Reads everything now, and gives it from memory from then on."""
    return functools.partial(iter, tuple(reader()))


def _ahead(function: Callable[[Any], Any], items: Iterable[Any], threads: int, size: int) -> Iterator[Any]:
    """`map`, with up to `size` results being made in threads."""
    pool, pending = ThreadPoolExecutor(threads), collections.deque[Future[Any]]()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > size:
                yield pending.popleft().result()
        yield from (each.result() for each in pending)
    finally:
        pool.shutdown(cancel_futures=True)


def buffered(reader: Reader, size: int) -> Reader:
    """Reads up to `size` samples ahead, in a thread."""

    def read() -> Iterator[Any]:
        for sample in _ahead(lambda samples: next(samples, _END), itertools.repeat(iter(reader())), 1, size):
            if sample is _END:
                return
            yield sample

    return read


def xmap_readers(
    mapper: Callable[[Any], Any], reader: Reader, process_num: int, buffer_size: int, order: bool = False
) -> Reader:
    """`mapper` of each sample, in `process_num` threads. The order is kept even if `order` does not ask for it."""
    return lambda: _ahead(mapper, reader(), process_num, buffer_size)
