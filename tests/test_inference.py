from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from small_programs import WEIGHT, save_linear, save_sequence_sum

import paddlejax as paddle
from paddlejax import errors
from paddlejax.inference import Config, DataType, PredictorPool, create_predictor

SHIFT = np.array([1, -1], "float32")


def rows(count, start=0):
    return np.arange(start, start + 3 * count, dtype="float32").reshape(count, 3)


def predict(predictor, x):
    predictor.get_input_handle("x").copy_from_cpu(x)
    predictor.get_input_handle("shift").copy_from_cpu(SHIFT)
    predictor.run()
    return predictor.get_output_handle("y").copy_to_cpu()


@pytest.fixture
def model(tmp_path):
    return save_linear(tmp_path / "model")


@pytest.fixture
def predictor(model):
    return create_predictor(Config(model))


@pytest.mark.parametrize("format", ["pdmodel", "json"])
def test_every_way_to_name_a_model(tmp_path, format):
    model = save_linear(tmp_path / "model", format=format)
    params = model.with_suffix(".pdiparams")
    by_setters, by_buffer = Config(), Config()
    by_setters.set_prog_file(str(model))
    by_setters.set_params_file(str(params))
    program, weights = model.read_bytes(), params.read_bytes()
    by_buffer.set_model_buffer(program + b"past the end", len(program), weights, len(weights))
    assert by_buffer.model_from_memory()
    ways = [(tmp_path,), (str(tmp_path / "model"),), (model, params), (tmp_path, "model"), (by_setters,), (by_buffer,)]
    for way in ways:
        np.testing.assert_array_equal(predict(create_predictor(Config(*way)), rows(2)), rows(2) @ WEIGHT + SHIFT)


@pytest.mark.parametrize("fuse", [True, False])
def test_an_output_handle_taken_first_follows_runs_and_shapes(engine, model, fuse):
    config = Config(model)
    config.switch_ir_optim(fuse)
    predictor = create_predictor(config)
    assert (predictor.get_input_names(), predictor.get_output_names()) == (["x", "shift"], ["y", "positive"])
    x, output = predictor.get_input_handle("x"), predictor.get_output_handle("positive")
    assert (x.shape(), x.type()) == ([-1, 3], DataType.FLOAT32)
    for count in (2, 5, 2):
        x.reshape([count, 3])
        predict(predictor, rows(count, -4))
        assert output.shape() == [count, 2]
        expected = np.maximum(rows(count, -4) @ WEIGHT + SHIFT, 0)
        np.testing.assert_array_equal(output.copy_to_cpu(), expected, strict=True)


def test_handles_copy_both_ways(engine, predictor):
    x = np.asfortranarray(rows(2))
    first = predict(predictor, x)
    x[:], first[:] = 0, 0
    predictor.run()
    np.testing.assert_array_equal(predictor.get_output_handle("y").copy_to_cpu(), rows(2) @ WEIGHT + SHIFT)


def test_sequences_go_in_and_come_out(engine, tmp_path):
    predictor = create_predictor(Config(save_sequence_sum(tmp_path / "__model__")))
    x = predictor.get_input_handle("x")
    x.set_lod([[0, 2, 5]])
    x.copy_from_cpu(np.arange(5, dtype="float32")[:, None])
    predictor.run()
    assert predictor.get_output_handle("sums").copy_to_cpu().tolist() == [[1], [9]]
    assert predictor.get_output_handle("kept").lod() == x.lod() == [[0, 2, 5]]
    x.set_lod([[0, 2, 6]])
    with pytest.raises(ValueError, match="must rise from 0 to 5"):
        predictor.run()


def test_two_models_with_the_same_names_share_nothing(tmp_path):
    predictors = {k: create_predictor(Config(save_linear(tmp_path / f"m{k}", k * WEIGHT))) for k in (1, 2)}
    for k, predictor in predictors.items():
        np.testing.assert_array_equal(predict(predictor, rows(2)), rows(2) @ (k * WEIGHT) + SHIFT)


def test_threads_with_a_pool_or_with_lists(engine, model):
    pool = PredictorPool(Config(model), 4)

    def work(index):
        for step in range(20):
            x = rows(1 + index % 2, 100 * index + step)
            np.testing.assert_array_equal(predict(pool.retrieve(index), x), x @ WEIGHT + SHIFT)
            np.testing.assert_array_equal(pool.retrieve(0).run([x, SHIFT])[0], x @ WEIGHT + SHIFT)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    with pytest.raises(ValueError, match="has 4 predictors"):
        pool.retrieve(4)


def test_a_clone_starts_with_empty_handles(predictor):
    predict(predictor, rows(1))
    with pytest.raises(errors.PreconditionNotMet, match="'x' has no value; call copy_from_cpu"):
        predictor.clone().run()


def test_a_failed_run_leaves_no_stale_answer(predictor):
    predict(predictor, rows(1))
    with pytest.raises(ValueError, match=r"\(InvalidArgument\) .*model.pdmodel.*'x' must have dtype float32"):
        predict(predictor, rows(1).astype("float64"))
    with pytest.raises(errors.PreconditionNotMet, match="call run first"):
        predictor.get_output_handle("y").copy_to_cpu()


@pytest.mark.parametrize(
    "misuse, kind, message",
    [
        (lambda p: p.get_input_handle("y"), RuntimeError, r"no input 'y'; its inputs are \['x', 'shift'\]"),
        (lambda p: p.get_output_handle("z"), RuntimeError, r"its outputs are \['y', 'positive'\]"),
        (lambda p: p.get_input_handle("x").copy_from_cpu([1.0]), TypeError, "NumPy array of numbers, got list"),
        (lambda p: p.get_input_handle("x").set_lod([0, 1]), TypeError, "lists of integer offsets"),
        (lambda p: p.get_output_handle("y").copy_from_cpu(SHIFT), RuntimeError, "is an output"),
        (lambda p: (predict(p, rows(1)), p.get_input_handle("x").reshape([2, 3]), p.run()), ValueError, "reshaped"),
        (lambda p: p.run([SHIFT]), ValueError, "its inputs are"),
        (lambda p: p.run(SHIFT), TypeError, "list of arrays"),
        (lambda p: create_predictor(Config()), RuntimeError, "names no model"),
        (lambda p: create_predictor("model"), TypeError, "from a Config"),
        (lambda p: Config(b"bytes"), TypeError, "set_model_buffer"),
        (lambda p: Config().set_model_buffer(b"abc", 4, b"", 0), ValueError, "size of 4 for 3 bytes"),
        (lambda p: Config().enable_use_gpu(100, 99), errors.Unavailable, "no gpu:99: JAX has"),
        (lambda p: Config().enable_use_gpu(100, 0, "int8"), ValueError, "must be a PrecisionType"),
    ],
)
def test_misuse_is_explained(predictor, misuse, kind, message):
    with pytest.raises(kind, match=message):
        misuse(predictor)


@pytest.mark.parametrize("name", ["enable_tensorrt_engine", "enable_low_precision_io", "enable_xpu"])
def test_what_cannot_be_done_names_itself(name):
    with pytest.raises(NotImplementedError, match=name):
        getattr(Config(), name)()


def test_hints_are_checked_and_remembered_and_change_no_result(model):
    config = Config(model)
    config.disable_gpu()
    config.disable_mkldnn()
    config.set_cpu_math_library_num_threads(4)
    config.enable_new_ir(x=True)
    config.enable_low_precision_io(False)
    config.delete_pass("fc_fuse_pass")
    twin = Config(config)
    twin.enable_onednn()
    assert (config.mkldnn_enabled(), twin.mkldnn_enabled(), twin.cpu_math_library_num_threads()) == (False, True, 4)
    assert config.new_ir_enabled() and not config.use_gpu() and "cpu" in config.summary()
    assert "does nothing" in Config.enable_memory_optim.__doc__
    with pytest.raises(TypeError):
        config.delete_pass()
    np.testing.assert_array_equal(predict(create_predictor(config), rows(1)), rows(1) @ WEIGHT + SHIFT)


def test_device_queries_follow_jax():
    with jax.default_device(jax.devices("cpu")[0]):
        assert paddle.get_device() == "cpu"
    gpus = [device for device in jax.local_devices() if device.platform == "gpu"]
    assert (paddle.device.cuda.device_count(), paddle.is_compiled_with_cuda()) == (len(gpus), bool(gpus))
    assert paddle.__version__ == f"{paddle.version.major}.{paddle.version.minor}.{paddle.version.patch}"
