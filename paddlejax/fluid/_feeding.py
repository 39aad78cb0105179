"""From readers to feeds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from paddlejax import static
from paddlejax._core.errors import InvalidArgument, PreconditionNotMet
from paddlejax.fluid._adapting import paddle
from paddlejax.fluid.core import EOFException
from paddlejax.fluid.framework import _default_to_static
from paddlejax.reader import Reader, batch


class DataFeeder:
    """Turns a list of samples into a feed. `place` is a hint: the Executor moves the arrays."""

    def __init__(self, feed_list: Sequence[Any], place: Any = None, program: Any = None) -> None:
        self._variables = list(map((program or static.default_main_program()).global_block().resolve, feed_list))
        self.feed_names = [each.name for each in self._variables]

    def feed(self, iterable: Iterable[Sequence[Any]]) -> dict[str, np.ndarray]:
        """By name, each field of the samples, in its variable's dtype and shape."""
        samples, feed = list(iterable), {}
        if wrong := {len(each) for each in samples} - {len(self._variables)}:
            raise InvalidArgument(f"a sample has {wrong.pop()} fields, but the feeder is for {self.feed_names}")
        for variable, column in zip(self._variables, zip(*samples)):
            array, shape = np.array(column, variable._dtype), variable.shape
            try:
                feed[variable.name] = array.reshape(shape) if shape.count(-1) < 2 else array
            except ValueError:
                raise InvalidArgument(
                    f"{variable.name} has shape {shape}, but the samples make {array.shape}"
                ) from None
        return feed


class GeneratorLoader:
    """Batches from a reader. `places` are hints, since there is one device."""

    def __init__(self, feed_list: Sequence[Any] | None, iterable: bool, return_list: bool) -> None:
        self._feed_list, self._return_list, self.iterable = feed_list or [], return_list, iterable
        self._reader: Reader | None = None
        self._started: Iterator[Any] | None = None
        if not iterable:
            vars(static.default_main_program()).setdefault("_loaders", []).append(self)

    def set_batch_generator(self, reader: Reader, places: Any = None) -> GeneratorLoader:
        """Read an array for each field."""
        self._reader = reader
        return self

    def set_sample_list_generator(self, reader: Reader, places: Any = None) -> GeneratorLoader:
        """Read lists of samples."""
        if not self._feed_list:
            return self.set_batch_generator(lambda: (list(map(np.array, zip(*each))) for each in reader()))
        feeder = DataFeeder(self._feed_list)
        return self.set_batch_generator(lambda: (feeder.feed(each).values() for each in reader()))

    def set_sample_generator(
        self, reader: Reader, batch_size: int, drop_last: bool = True, places: Any = None
    ) -> GeneratorLoader:
        """Read single samples."""
        return self.set_sample_list_generator(batch(reader, batch_size, drop_last))

    def __iter__(self) -> Iterator[Any]:
        if self._reader is None:
            raise PreconditionNotMet("this DataLoader has no reader; call one of its set_*_generator methods first")
        for arrays in self._reader():
            if not self._feed_list:
                yield [paddle.to_tensor(each) for each in arrays]
            else:
                feed = {x.name: np.asarray(each, x._dtype) for x, each in zip(self._feed_list, arrays, strict=True)}
                yield [list(feed.values()) if self._return_list and self.iterable else feed]

    __call__ = __iter__

    def start(self) -> None:
        """Have each run of the program take the next batch."""
        self._started = iter(self)

    def reset(self) -> None:
        """Undo `start`."""
        self._started = None


class DataLoader(paddle.io.DataLoader):
    """`paddle.io.DataLoader`, which can also be made for a reader."""

    @staticmethod
    def from_generator(
        feed_list: Sequence[Any] | None = None,
        capacity: int | None = None,
        use_double_buffer: bool = True,
        iterable: bool = True,
        return_list: bool = False,
        use_multiprocess: bool = False,
        drop_last: bool = True,
    ) -> GeneratorLoader:
        """A loader to give a reader to. The options for buffers, processes and several devices are hints."""
        return GeneratorLoader(feed_list, iterable, return_list)


class Executor(static.Executor):
    """An Executor that also takes feeds from the program's started DataLoaders."""

    def __init__(self, place: Any = None) -> None:
        _default_to_static()
        super().__init__(place)

    def run(self, program: Any = None, feed: Any = None, *args: Any, **kwargs: Any) -> list[Any]:
        for loader in getattr(getattr(program, "_program", program) or static.default_main_program(), "_loaders", ()):
            if loader._started:
                if (following := next(loader._started, None)) is None:
                    raise EOFException("the DataLoader has no more batches")
                feed = following[0] | (feed or {})
        return super().run(program, feed, *args, **kwargs)
