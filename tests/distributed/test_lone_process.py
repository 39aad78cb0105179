"""Data sets of files, and fleet without a job."""

import io

import numpy as np
import pytest

import paddlejax as paddle
from paddlejax import distributed, nn, static
from paddlejax.distributed import fleet


@pytest.fixture
def inputs():
    paddle.enable_static()
    with static.program_guard(static.Program(), static.Program()), static.scope_guard(static.Scope()):
        yield [static.data("a", [None, 1], "int64"), static.data("b", [None, 2], "float32")]
    paddle.disable_static()


def data_set(kind, inputs, folder, *texts, **settings):
    for number, text in enumerate(texts):
        (folder / str(number)).write_text(text)
    (found := kind()).init(use_var=inputs, batch_size=2, thread_num=1, **settings)
    found.set_filelist([str(folder / str(number)) for number in range(len(texts))])
    return found


@pytest.mark.parametrize("kind", [distributed.QueueDataset, distributed.InMemoryDataset])
def test_training_from_files(kind, inputs, tmp_path, capsys):
    rows = static.nn.sparse_embedding(inputs[0], [4, 2], param_attr=paddle.ParamAttr("t", nn.initializer.Constant(1.0)))
    paddle.optimizer.SGD(0.1).minimize(loss := (rows * inputs[1]).sum())
    files = "1,0,2,0.5,0\n", "1,1,2,1.5,0\n1,1,2,2.5,1\n"
    samples = data_set(kind, inputs, tmp_path, *files, pipe_command="tr , ' '")
    if kind is distributed.InMemoryDataset:
        samples.load_into_memory()
        assert samples.get_memory_data_size() == 3
    (executor := static.Executor()).run(static.default_startup_program())
    executor.train_from_dataset(None, samples, fetch_list=[inputs[0], loss], fetch_info=["A", "Y"], print_period=1)
    printed = [line.split("], ", 1)[1] for line in capsys.readouterr().out.splitlines()]
    assert printed == ["batch: [1], A[2]:[0 1], Y[1]:[2]", "batch: [2], A[1]:[1], Y[1]:[3.125]"]
    table = np.array(static.global_scope().find_var("t").get_tensor())
    np.testing.assert_allclose(table, [[0.95, 1], [0.6, 0.9], [1, 1], [1, 1]], rtol=1e-6)


@pytest.mark.parametrize(
    "text, command, error, message",
    [
        ("1 0 2 0.5\n", "cat", ValueError, "line 1 .* for b"),
        ("1 0 2 1 1\n2 0 0 2 1 1\n", "cat", ValueError, r"its samples have \[1, 2\]"),
        ("", "exit 3", OSError, "status 3"),
    ],
)
def test_bad_files_are_named(inputs, tmp_path, text, command, error, message):
    with pytest.raises(error, match=message):
        samples = data_set(distributed.QueueDataset, inputs, tmp_path, text, pipe_command=command)
        static.Executor().infer_from_dataset(dataset=samples)


def test_a_feed_may_lack_the_last_axis(inputs):
    (result,) = static.Executor().run(feed={"a": np.arange(3)}, fetch_list=[inputs[0] * 2])
    assert result.tolist() == [0, 2, 4]
    with pytest.raises(ValueError, match="must have shape"):
        static.Executor().run(feed={"b": np.ones((3, 3), "float32")}, fetch_list=[inputs[1] * 2])


def test_a_generator_writes_counts_and_values(monkeypatch, capsys):
    class Words(fleet.MultiSlotDataGenerator):
        def generate_sample(self, line):
            return lambda: [[("words", list(map(int, line.split()))), ("label", [0.5])]]

    monkeypatch.setattr("sys.stdin", io.StringIO("4 5\n6\n"))
    Words().run_from_stdin()
    assert capsys.readouterr().out == "2 4 5 1 0.5\n1 6 1 0.5\n"


def test_a_lone_process_is_the_only_worker(monkeypatch):
    from paddlejax.distributed.fleet.base import role_maker

    fleet.init(role_maker.PaddleCloudRoleMaker())
    assert (fleet.is_worker(), fleet.is_server(), fleet.worker_num()) == (True, False, 1)
    assert fleet.util.get_file_shard(["a", "b"]) == ["a", "b"]
    assert fleet.util.all_reduce(np.array([1, 2])).tolist() == [1, 2]
    with pytest.raises(NotImplementedError, match="parameter servers"):
        fleet.init(fleet.UserDefinedRoleMaker(role=fleet.Role.SERVER))
