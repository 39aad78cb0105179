import contextlib
import errno
import io
import os
import pickle
import struct
from collections import OrderedDict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import paddlejax as paddle
from paddlejax._formats import pickles
from paddlejax.errors import InvalidArgument, PaddleError

ONES = np.ones(2, "float32")


def saved(obj, **options):
    paddle.save(obj, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def loaded(data, **options):
    return paddle.load(io.BytesIO(data), **options)


def named(name, data=ONES):
    tensor = paddle.to_tensor(data)
    tensor.name = name
    return tensor


class Call:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


def test_a_state_dict_is_plain_arrays_with_a_table_of_names():
    data = saved({"weight": named("w_0"), "LR_Scheduler": {"last_epoch": 3}})
    table = {"StructuredToParameterName@@": {"weight": "w_0"}}
    np.testing.assert_equal(pickle.loads(data), {"weight": ONES, "LR_Scheduler": {"last_epoch": 3}} | table)
    assert list(loaded(data)) == ["weight", "LR_Scheduler"]
    assert loaded(data)["weight"].name == "w_0"
    np.testing.assert_equal(loaded(data, return_numpy=True, keep_name_table=True), pickle.loads(data))


def test_anything_else_holds_each_tensor_as_a_name_and_an_array():
    data = saved({"epoch": 3, "parts": [OrderedDict(w=named("w_0"))], "array": ONES, "best": np.float32(0.5)})
    np.testing.assert_equal(pickle.loads(data)["parts"], [{"w": ("w_0", ONES)}])
    back = loaded(data)
    assert [type(back["parts"][0]), type(back["parts"][0]["w"])] == [OrderedDict, paddle.Tensor]
    assert (back["epoch"], type(back["array"]), repr(back["best"])) == (3, np.ndarray, "np.float32(0.5)")


@given(
    st.sampled_from(["bool", "uint8", "int64", "float16", "bfloat16", "float64", "complex64"]),
    st.lists(st.integers(0, 3), max_size=3),
    st.sampled_from([{"protocol": 2}, {"protocol": 3}, {}, {"use_binary_format": True}]),
)
def test_every_tensor_comes_back(dtype, shape, options):
    tensor = paddle.to_tensor(np.arange(int(np.prod(shape))).reshape(shape)).astype(dtype).T
    back = loaded(saved(tensor, **options))
    assert back.dtype == tensor.dtype
    np.testing.assert_array_equal(back.numpy(), tensor.numpy(), strict=True)


def test_old_protocols_slice_large_arrays(monkeypatch):
    monkeypatch.setattr(pickles, "_OLD_PROTOCOL_BYTES", 16)
    data = saved({"w": paddle.arange(6).reshape([2, 3])}, protocol=2)
    assert "w@@.1" in pickle.loads(data)
    assert loaded(data)["w"].tolist() == [[0, 1, 2], [3, 4, 5]]


def test_static_mode_tensors_and_dtypes_are_read():
    assert loaded(pickle.dumps({"w": Call(eval, ("data", {"data": ONES}))}))["w"].tolist() == [1, 1]
    dtype = b"\x80\x02cpaddle\ndtype\n)\x81K%cb."
    assert (loaded(dtype % 10), loaded(dtype % 22)) == (paddle.float32, paddle.bfloat16)
    assert repr(loaded(dtype % 5)) == "<placeholder for paddle.dtype>"  # float32 in Paddle 2, and int16 in 3.
    pair = b"\x80\x02" + dtype[2:-1] * 2 + b"\x86."
    assert [loaded(pair % (5, other))[0] for other in (22, 10)] == [paddle.float32, paddle.int16]


def test_several_objects_share_a_buffer():
    buffer = io.BytesIO(saved(named("a")) + saved(named("b")))
    assert [paddle.load(buffer).name for _ in range(2)] == ["a", "b"]


def test_code_in_a_file_is_never_run(tmp_path):
    marker = tmp_path / "ran"
    for call in (Call(os.mkdir, (str(marker),)), Call(eval, (f"open({str(marker)!r}, 'w')", {}))):
        (tmp_path / "m.pdparams").write_bytes(pickle.dumps({"w": call}))
        with pytest.raises(InvalidArgument, match=r"m\.pdparams.*(mkdir|eval).*never runs code"):
            paddle.load(tmp_path / "m.pdparams")
    assert not marker.exists()


@pytest.mark.parametrize(
    "data, message",
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1", "LFS"),
        (pickle.dumps({"w": ONES})[:-9], "truncated"),
        (b"\x80\x04\x8e" + struct.pack("<Q", 1 << 50), "truncated"),
        (b"\x80\x04" + b"]" * 5000 + b"a" * 4999 + b".", "nested too deeply"),
    ],
)
def test_a_damaged_file_is_named_with_the_cause(tmp_path, data, message):
    (tmp_path / "m.pdparams").write_bytes(data)
    with pytest.raises(InvalidArgument, match=rf"m\.pdparams: .*{message}"):
        paddle.load(tmp_path / "m.pdparams")


@settings(max_examples=300)
@given(st.integers(0, 10**6), st.integers(1, 255))
def test_a_flipped_byte_raises_only_our_errors(position, flip):
    data = bytearray(saved({"w": named("w_0"), "b": named("b_0")}))
    data[position % len(data)] ^= flip
    with contextlib.suppress(PaddleError):
        assert loaded(bytes(data)) is not NotImplemented


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_save_that_fails_leaves_the_old_file_whole(tmp_path, monkeypatch, failure):
    def write_half(file, *_):
        file.write(b"\x80\x04")
        assert paddle.load(path).name == "old"  # What a kill at this moment would leave.
        raise failure

    paddle.save(named("old"), path := tmp_path / "new folder" / "m.pdparams")
    monkeypatch.setattr(pickles, "write_pickle", write_half)
    with pytest.raises(type(failure)):
        paddle.save(named("new"), path)
    assert (paddle.load(path).name, os.listdir(path.parent)) == ("old", ["m.pdparams"])


@pytest.mark.parametrize("kind", ["tensor\nTensor", "parameter\nParameter"])
def test_the_names_in_a_pickled_tensor_stay_where_they_are(kind):
    array = pickle.dumps(ONES, 0)[:-1].decode("latin1")
    text = f"cpaddlejax.tensor._conversion\n_rebuild\n(cpaddlejax._eager.{kind}\n{array}(dVstop_gradient\nI00\nstR."
    tensor = pickle.loads(text.encode("latin1"))
    assert (type(tensor).__name__, tensor.tolist(), tensor.stop_gradient) == (kind.split()[1], [1, 1], False)


@pytest.mark.parametrize("steps_before_loading", [0, 1])
def test_optimizer_state_for_a_rebuilt_model_names_a_remedy_that_works(steps_before_loading):
    def cell(state=None):
        model = paddle.nn.Linear(2, 2)
        optimizer = paddle.optimizer.Adam(parameters=model.parameters())
        for step in range(2):
            if state and step == steps_before_loading:
                optimizer.set_state_dict(state)
            model(paddle.ones([1, 2])).sum().backward()
            optimizer.step()
        return optimizer.state_dict()

    with paddle.utils.unique_name.guard():
        state = cell()
        with pytest.raises(AssertionError, match=r"no linear_1\.w_0.*'linear_0\.w_0.*unique_name\.switch\(\)"):
            cell(state)
        paddle.utils.unique_name.switch()
        resumed = cell(state)
    assert resumed["linear_0.w_0_beta1_pow_acc_0"].item() == pytest.approx(0.9 ** (5 - steps_before_loading))
