"""Data sets of text files, for `Executor.train_from_dataset`.

Each file is piped through a shell command. A line of its output is a sample: for each variable, a count and then
that many numbers.
"""

from __future__ import annotations

import itertools
import math
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from paddlejax._core.errors import External, InvalidArgument, InvalidType, PreconditionNotMet, Unimplemented
from paddlejax._eager.tensor import Tensor
from paddlejax.distributed._collectives import all_gather_object
from paddlejax.distributed._groups import get_world_size

__all__ = ["InMemoryDataset", "QueueDataset"]

Sample = list[np.ndarray]

# For threads, queues and remote file systems. Files are local, and one thread reads them in order.
_HINTS = """thread_num queue_num fs_name fs_ugi download_cmd fleet_send_batch_size fleet_send_sleep_seconds
candidate_size"""
_LACKING = {"input_type": 0, "merge_size": -1, "fea_eval": False, "data_feed_type": "MultiSlotInMemoryDataFeed"}


class DatasetBase:
    """What the two kinds share: the files, their command, and the variables that they feed."""

    def __init__(self) -> None:
        self.filelist: list[str] = []
        self.batch_size, self.pipe_command = 1, "cat"
        self.use_var: Sequence[Tensor] = ()
        self.parse_ins_id = self.parse_content = False

    def init(self, **kwargs: object) -> None:
        """Set `use_var`, `batch_size` and `pipe_command`. Settings for threads and for HDFS are hints, and unused.

        With `parse_ins_id` or `parse_content`, a line starts with a further field for each, which feeds nothing.
        """
        for name, value in kwargs.items():
            if name in ("use_var", "batch_size", "pipe_command", "parse_ins_id", "parse_content"):
                setattr(self, name, value)
            elif name in _LACKING and value != _LACKING[name]:
                raise Unimplemented(f"a data set with {name}={value!r}")
            elif name not in _LACKING and name not in _HINTS.split():
                raise InvalidType(f"a data set has no setting {name!r}")
        if self.batch_size < 1:
            raise InvalidArgument(f"batch_size must be 1 or more, got {self.batch_size}")

    def set_filelist(self, filelist: Sequence[str]) -> None:
        """The files to read, in this order."""
        self.filelist = list(filelist)

    def _set_use_ps_gpu(self, use_ps_gpu: bool) -> None:
        if use_ps_gpu:
            raise Unimplemented("a data set for a parameter server on GPUs")

    def _samples(self) -> Iterable[Sample]:
        for path in self.filelist:
            with (
                open(path, "rb") as file,
                subprocess.Popen(self.pipe_command, shell=True, stdin=file, stdout=subprocess.PIPE) as command,
            ):
                for number, line in enumerate(command.stdout or (), 1):
                    if words := line.split():
                        yield self._parsed(words, f"line {number} of what {self.pipe_command!r} makes of {path}")
            if command.returncode:
                raise External(f"{self.pipe_command!r} ended with status {command.returncode} on {path}")

    def _parsed(self, words: Sequence[bytes], place: str) -> Sample:
        start, sample = 2 * (bool(self.parse_ins_id) + bool(self.parse_content)), []
        for variable in self.use_var:
            dtype = variable._dtype
            try:
                count = int(words[start])
                given = words[start + 1 : start + 1 + count]
                # Ids are hashes of 64 bits without a sign, which Paddle keeps as their bits.
                numbers = list(map(float, given)) if dtype.kind == "f" else [int(each) % 2**64 for each in given]
            except (IndexError, ValueError):
                count, numbers = 0, []
            if not 0 < count == len(numbers):
                raise InvalidArgument(f"{place} lacks a positive count and as many {dtype}s for {variable.name}")
            sample.append(np.array(numbers, "float64" if dtype.kind == "f" else "uint64").astype(dtype))
            start += 1 + count
        return sample

    def _feeds(self) -> Iterator[Mapping[str, np.ndarray]]:
        """A batch may span files, and the last may be short."""
        if not self.use_var:
            raise PreconditionNotMet("this data set feeds nothing; call init(use_var=[...]) first")
        samples = iter(self._samples())
        while batch := list(itertools.islice(samples, self.batch_size)):
            yield {variable.name: _joined(variable, parts) for variable, parts in zip(self.use_var, zip(*batch))}


def _joined(variable: Tensor, parts: Sequence[np.ndarray]) -> np.ndarray:
    sizes, counts = variable.shape[1:], sorted({len(each) for each in parts})
    if len(counts) > 1 or counts[0] % math.prod(map(abs, sizes)):
        raise InvalidArgument(f"{variable.name} is {list(variable.shape)}, but its samples have {counts} numbers")
    return np.concatenate(parts).reshape([len(parts) if -1 in sizes else -1, *sizes])


class QueueDataset(DatasetBase):
    """Reads its files anew in each pass, and holds only a batch."""


class InMemoryDataset(DatasetBase):
    """Holds the samples of its files from `load_into_memory` to `release_memory`, so that they can be shuffled."""

    def __init__(self) -> None:
        super().__init__()
        self._memory: list[Sample] = []

    def update_settings(self, **kwargs: object) -> None:
        """Change some of what `init` set."""
        self.init(**kwargs)

    _init_distributed_settings = update_settings

    def _samples(self) -> Iterable[Sample]:
        return self._memory

    def load_into_memory(self, is_shuffle: bool = False) -> None:
        """Add the samples of all files. As in Paddle on a CPU, `is_shuffle` does nothing; call `local_shuffle`."""
        self._memory += list(super()._samples())

    def preload_into_memory(self, thread_num: int | None = None) -> None:
        """`load_into_memory`, which is done when it returns. `thread_num` is a hint, and unused."""
        self.load_into_memory()

    def wait_preload_done(self) -> None:
        """Returns at once, since nothing is loaded in the background."""

    def local_shuffle(self) -> None:
        """Put the samples in a random order, which follows `numpy.random.seed`."""
        self._memory = [self._memory[index] for index in np.random.permutation(len(self._memory))]

    def global_shuffle(self, fleet: object = None, thread_num: int = 12) -> None:
        """`local_shuffle`, for a lone process. `thread_num` is a hint, and unused."""
        if fleet is not None and get_world_size() > 1:
            raise Unimplemented("global_shuffle between processes; share out the files, and call local_shuffle")
        self.local_shuffle()

    def release_memory(self) -> None:
        """Drop the samples."""
        self._memory = []

    def get_memory_data_size(self, fleet: object = None) -> int:
        """How many samples it holds, or with `fleet` how many all workers do."""
        if fleet is None or get_world_size() == 1:
            return len(self._memory)
        sizes: list[int] = []
        all_gather_object(sizes, len(self._memory))
        return sum(sizes)

    get_shuffle_data_size = get_memory_data_size
