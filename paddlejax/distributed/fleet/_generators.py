"""The scripts behind a data set's `pipe_command`, which turn raw lines into counts and numbers."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterable, Sequence

from paddlejax._core.errors import InvalidArgument, Unimplemented

Sample = Iterable[tuple[str, Sequence[float | str]]]  # Each slot's name and values.
Reader = Callable[[], Iterable[Sample | None]]


class DataGenerator:
    """Subclass it with a `generate_sample`, and call `run_from_stdin`."""

    batch_size_ = 32
    _slots: list[str] | None = None

    def set_batch(self, batch_size: int) -> None:
        """How many samples `generate_batch` is given at once."""
        self.batch_size_ = batch_size

    def generate_sample(self, line: str | None) -> Reader:
        """A function that yields the line's samples, each as `[(name, values), ...]`."""
        raise Unimplemented(f"{type(self).__name__} must define generate_sample")

    def generate_batch(self, samples: list[Sample]) -> Reader:
        """A function that yields these samples. Override it to change them together, as padding does."""
        return lambda: iter(samples)

    def run_from_stdin(self) -> None:
        """Write the samples of each line of the standard input to the standard output."""
        self._write(sys.stdin)

    def run_from_memory(self) -> None:
        """Write the samples of `generate_sample(None)`."""
        self._write([None])

    def _write(self, lines: Iterable[str | None]) -> None:
        samples = (each for line in lines for each in self.generate_sample(line)() if each is not None)
        while batch := list(itertools.islice(samples, self.batch_size_)):
            sys.stdout.writelines(self._gen_str(each) for each in self.generate_batch(batch)() if each is not None)

    def _gen_str(self, line: Sample) -> str:
        slots = list(line)
        self._check(slots)
        return " ".join(str(word) for _, values in slots for word in (len(values), *values)) + "\n"

    def _check(self, slots: Sample) -> None:
        """Raise for a sample that cannot be read back."""


class MultiSlotStringDataGenerator(DataGenerator):
    """For values that are text already, and are written unchecked."""


class MultiSlotDataGenerator(DataGenerator):
    """For numbers. Every sample must have the same slots, none of them empty.

    >>> class Words(paddle.distributed.fleet.MultiSlotDataGenerator):
    ...     def generate_sample(self, line):
    ...         return lambda: [[("words", [7, 8, 9]), ("label", [1])]]
    >>> Words().run_from_memory()
    3 7 8 9 1 1
    """

    def _check(self, slots: Sample) -> None:
        names = [name for name, _ in slots]
        self._slots = self._slots or names
        if names != self._slots:
            raise InvalidArgument(f"the first sample had the slots {self._slots}, but this one has {names}")
        for name, values in slots:
            if not len(values) or not all(isinstance(each, (int, float)) for each in values):
                raise InvalidArgument(f"slot {name} must hold ints or floats, and at least one; got {values}")
