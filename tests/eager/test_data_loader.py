import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import paddlejax as paddle
from paddlejax.io import DataLoader, IterableDataset, get_worker_info


class Computed(paddle.io.Dataset):
    def __init__(self, function, length=12):
        self.function, self.length = function, length

    def __getitem__(self, index):
        return self.function(index)

    def __len__(self):
        return self.length


class Shards(IterableDataset):
    def __iter__(self):
        info = get_worker_info()
        return iter(range(7) if info is None else range(info.id, 7, info.num_workers))


@pytest.fixture(autouse=True)
def no_worker_is_left():
    yield
    gc.collect()
    assert multiprocessing.active_children() == []


def lists(loader):
    return [batch.tolist() for batch in loader]


def test_workers_are_other_processes_and_keep_the_order():
    data = Computed(lambda n: time.sleep(0.01 * (n % 3)) or (n, os.getpid()))
    numbers, pids = (np.concatenate(each) for each in zip(*DataLoader(data, batch_size=2, num_workers=3)))
    assert numbers.tolist() == list(range(12))
    assert len(set(pids) - {os.getpid()}) == 3


def test_workers_run_tensor_ops_after_the_device_was_used(engine):
    weight = paddle.arange(3, dtype="float32") * 2
    data = Computed(lambda n: paddle.nn.functional.sigmoid(weight * 0) + weight * n, 2)
    assert lists(DataLoader(data, num_workers=1, timeout=60)) == [[[0.5, 0.5, 0.5]], [[0.5, 2.5, 4.5]]]


def test_workers_draw_different_numbers_that_the_seed_decides():
    data, passes = Computed(lambda n: [np.random.rand(), float(paddle.rand([]))], 4), []
    for seed in (0, 0, 1):
        np.random.seed(seed)
        passes.append([float(each) for batch in DataLoader(data, num_workers=2) for each in batch])
    assert passes[0] == passes[1] != passes[2]
    assert len(set(passes[0])) == 8


@pytest.mark.parametrize("workers, expected", [(0, [[0, 1], [2, 3], [4, 5], [6]]), (2, [[0, 2], [1, 3], [4, 6], [5]])])
def test_a_stream_ends_when_every_worker_has(workers, expected):
    loader = DataLoader(Shards(), batch_size=2, num_workers=workers)
    assert lists(list(loader)) == expected
    with pytest.raises(ValueError, match="no length"):
        len(loader)


def test_a_workers_exception_reaches_the_user_with_its_traceback():
    with pytest.raises(KeyError, match="5") as caught:
        lists(DataLoader(Computed(lambda n: {}[n] if n == 5 else n), num_workers=2))
    assert "<lambda>" in str(caught.value.__cause__)


@pytest.mark.parametrize(
    "sample, options, message",
    [
        (lambda n: os.kill(os.getpid(), signal.SIGKILL), {}, "killed by SIGKILL"),
        (lambda n: os._exit(3), {}, "exited with status 3"),
        (lambda n: time.sleep(60), {"timeout": 0.2}, "gave no batch in 0.2 s"),
        (lambda n: n, {"worker_init_fn": lambda _: [].pop()}, "empty list"),
        (lambda n: n, {"collate_fn": lambda _: lambda: 0}, "local object"),
        (lambda n: np.zeros(n), {"batch_size": 2}, r"shapes \[\(0,\), \(1,\)\] cannot be stacked"),
    ],
)
def test_a_failing_worker_never_hangs(sample, options, message):
    with pytest.raises(Exception, match=message):
        lists(DataLoader(Computed(sample), num_workers=2, **options))


def test_persistent_workers_serve_a_new_pass_after_an_abandoned_one():
    loader = DataLoader(Computed(lambda n: (n, os.getpid()), 6), num_workers=1, persistent_workers=True)
    _, pid = next(iter(loader))
    assert [(int(n), int(each)) for n, each in loader] == [(n, int(pid)) for n in range(6)]


def test_leaving_a_pass_early_ends_its_workers():
    for batch in DataLoader(Computed(lambda n: np.zeros(1 << 18), 100), num_workers=2):
        assert batch.shape == [1, 1 << 18]
        break
    assert multiprocessing.active_children() == []


def test_unfinished_iterators_print_nothing_at_exit():
    code = """
import itertools, threading, numpy, paddlejax as paddle
class Stream(paddle.io.IterableDataset):
    def __iter__(self): return itertools.repeat(numpy.ones(2))
readers = [paddle.io.DataLoader(Stream(), num_workers=n) for n in (0, 1, 1)] + [paddle.reader.buffered(Stream, 2)]
iterators = [each() for each in readers]
list(map(next, iterators))
threading.Thread(target=lambda: [None for _ in iterators[1]], daemon=True).start()
"""
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")


def test_drop_last_has_nothing_to_drop_without_a_batch_size():
    assert len(list(paddle.io.DataLoader([np.ones(2), np.ones(2), np.ones(2)], batch_size=None, drop_last=True))) == 3
