"""A checkpoint is never held twice. `tracemalloc` sees NumPy's memory."""

import io
import pickle
import tracemalloc

import numpy as np
import pytest

import paddlejax as paddle

COUNT, SHAPE = 32, (512, 256)
TOTAL = COUNT * 512 * 256 * 4


@pytest.fixture
def peak():
    """Gives the most memory that a call adds, in checkpoints."""

    def measure(function, *args, **options):
        tracemalloc.reset_peak()
        before = tracemalloc.get_traced_memory()[0]
        function(*args, **options)
        return (tracemalloc.get_traced_memory()[1] - before) / TOTAL

    paddle.save(paddle.ones([1]), warm_up := io.BytesIO())
    paddle.load(io.BytesIO(warm_up.getvalue()))
    tracemalloc.start()
    yield measure
    tracemalloc.stop()


def arrays():
    return {f"w{number}": np.full(SHAPE, number, "float32") for number in range(COUNT)}


def tensors():
    return {key: paddle.to_tensor(each) for key, each in arrays().items()}


@pytest.mark.parametrize(
    ("make", "protocol"),
    [
        (tensors, 4),
        (tensors, 3),
        (tensors, 2),
        (arrays, 4),
        (lambda: {"model": tensors(), "epoch": 3}, 4),
        (lambda: paddle.to_tensor(np.ones(TOTAL // 4, "float32")), 4),
        (lambda: {"w": paddle.to_tensor(np.ones(TOTAL // 2, "uint16"))}, 4),
    ],
    ids=["tensors", "protocol 3", "protocol 2", "arrays", "nested", "one tensor", "bfloat16"],
)
def test_saving_and_loading(tmp_path, peak, make, protocol):
    path = tmp_path / "m.pdparams"
    assert peak(paddle.save, make(), path, protocol) < 0.25
    assert 1 < peak(paddle.load, path) < 1.25
    assert peak(paddle.load, path, return_numpy=True) < 1.25
    (buffer := io.BytesIO()).write(path.read_bytes())
    buffer.seek(0)
    assert peak(paddle.load, buffer) < 1.25


def test_arrays_replace_a_layers_weights_one_by_one(peak):
    layer = paddle.nn.Layer()
    for key, array in (state := arrays()).items():
        layer.add_parameter(key, layer.create_parameter(SHAPE))
        getattr(layer, key).set_value(array + 1)
    assert peak(layer.set_state_dict, state) < 0.25
    state["w3"] += 1
    assert float(layer.w3[0, 0]) == 3


def test_static_mode_and_inference_models(tmp_path, peak):
    static, prefix = paddle.static, str(tmp_path / "m")
    paddle.enable_static()
    try:
        with static.scope_guard(static.Scope()), static.program_guard(main := static.Program(), static.Program()):
            x = static.data("x", SHAPE)
            y = sum(x * static.create_parameter(SHAPE, "float32", name=key) for key in arrays())
            static.set_program_state(main, arrays())
            assert peak(static.set_program_state, main, arrays()) < 0.25
            assert peak(static.save, main, prefix) < 0.25
            assert peak(static.load, main, prefix) < 1.25
            assert np.asarray(main.state_dict()["w3"])[0, 0] == 3
            static.save_inference_model(prefix, [x], [y], static.Executor(), program=main)
    finally:
        paddle.disable_static()
    for load in paddle.load, paddle.jit.load, paddle.load_program:
        assert 1 < peak(load, prefix) < 1.25


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_large_items_come_back_as_they_were(protocol):
    grid, text, data = np.arange(2400.0).reshape(40, 60), "é" * 2000, bytes(range(256)) * 8
    grids = [grid, grid.T, grid[::2, ::2], grid.astype(">f8"), grid.astype("M8[s]"), grid > 7]
    for obj in [*grids, text, data, (1, (2048,), np.dtype("uint8"), False, bytes(2048))], [*grids, text, text, grid]:
        paddle.save(obj, ours := io.BytesIO(), protocol)
        np.testing.assert_equal(pickle.loads(ours.getvalue()), obj)
        for content in ours.getvalue(), pickle.dumps(obj, protocol):
            back = paddle.load(io.BytesIO(content), return_numpy=True)
            np.testing.assert_equal(back, obj)
            assert list(map(type, back)) == list(map(type, obj))
            assert all(each.flags.writeable for each in back[: len(grids)])


def test_a_truncated_array_is_refused():
    with pytest.raises(ValueError, match="truncated"):
        paddle.load(io.BytesIO(pickle.dumps(np.ones(50_000), 4)[:-1000]))
