import jax
import numpy as np
import pytest
from small_programs import WEIGHT, save_linear, save_sequence_sum

import paddlejax as paddle
from paddlejax import inference
from paddlejax.errors import InvalidArgument
from paddlejax.fluid import core

X, SHIFT = np.ones((2, 3), "float32"), np.array([1, -9], "float32")
Y = X @ WEIGHT + SHIFT


@pytest.fixture
def config(tmp_path):
    return inference.Config(save_linear(tmp_path / "model"))


def test_run_answers_tensors_with_tensors_and_arrays_with_arrays(config):
    predictor = inference.create_predictor(config)
    y, _ = predictor.run([paddle.to_tensor(X), paddle.to_tensor(SHIFT)])
    assert (type(y), y.name, y.tolist()) == (paddle.Tensor, "y", Y.tolist())
    assert predictor.get_output_handle("y").copy_to_cpu().tolist() == Y.tolist()
    assert type(predictor.run([X, SHIFT])[0]) is np.ndarray


def test_shared_tensors_are_read_and_written_by_each_run(config):
    predictor, x, y = inference.create_predictor(config), paddle.to_tensor(X), paddle.zeros([2, 2])
    predictor.get_input_handle("x").share_external_data(x)
    predictor.get_input_handle("shift").copy_from_cpu(SHIFT)
    predictor.get_output_handle("y").share_external_data(y)
    x.scale_(2.0)
    predictor.run()
    assert y.tolist() == (2 * X @ WEIGHT + SHIFT).tolist()
    predictor.get_input_handle("x").copy_from_cpu(X)
    predictor.run()
    assert y.tolist() == Y.tolist()
    with pytest.raises(TypeError, match="takes a Tensor"):
        predictor.get_input_handle("x").share_external_data(X)


@pytest.mark.parametrize("format, product", [("pdmodel", "matmul_v2"), ("json", "pd_op.matmul:3")])
def test_hooks_see_each_op(tmp_path, format, product):
    predictor = inference.create_predictor(inference.Config(save_linear(tmp_path / "model", format=format)))
    read, written = [], []
    predictor.register_input_hook(lambda op, name, tensor: read.append((op, name, tensor.tolist())))
    predictor.register_output_hook(lambda op, name, tensor: written.append((name, tensor.tolist())))
    assert predictor.run([X, SHIFT])[0].tolist() == Y.tolist()
    assert read[:2] == [(product, "x", X.tolist()), (product, "w", WEIGHT.tolist())]
    assert written[0][1] == (X @ WEIGHT).tolist()
    assert written[1:] == [("y", Y.tolist()), ("positive", np.maximum(Y, 0).tolist())]


def test_the_old_predictor_takes_inputs_by_position_or_by_name(config):
    inputs = [core.PaddleTensor(X, "x"), core.PaddleTensor([1.0, -9.0], "shift")]
    y, _ = core.create_paddle_predictor(config).run(inputs)
    assert (y.name, y.shape, y.dtype) == ("y", [2, 2], core.PaddleDType.FLOAT32)
    assert y.data.float_data() == Y.ravel().tolist()
    config.switch_specify_input_names()
    assert core.create_paddle_predictor(config).run(inputs[::-1])[0].as_ndarray().tolist() == Y.tolist()


def test_a_paddle_tensor_is_filled_in_field_by_field(tmp_path):
    config, x = core.NativeConfig(), core.PaddleTensor()
    config.prog_file = str(save_sequence_sum(tmp_path / "__model__"))
    x.data, x.shape, x.lod = core.PaddleBuf([1, 2, 3]), [3, 1], [[0, 2, 3]]
    sums, kept = (predictor := core.create_paddle_predictor(config)).run([x])
    assert (sums.data.float_data(), kept.lod) == ([3, 3], [[0, 2, 3]])
    x.shape = [4, 1]
    with pytest.raises(InvalidArgument, match="has 12 bytes"):
        predictor.run([x])


def test_zero_copy_calls(config):
    predictor = paddle.base.core.create_paddle_predictor(config).clone()
    for name, array in zip(predictor.get_input_names(), (X, SHIFT)):
        predictor.get_input_tensor(name).copy_from_cpu(array)
    assert predictor.zero_copy_run()
    assert paddle.static.deserialize_program(predictor.get_serialized_program()).global_block().has_var("w")
    assert predictor.get_output_tensor("y").copy_to_cpu().tolist() == Y.tolist()


@pytest.mark.parametrize("name, file", [("tuned", "tuned.pdmodel"), ("tuned.json", "tuned.json")])
def test_a_loaded_program_is_saved_with_new_params(tmp_path, name, file):
    model = paddle.load_program(save_linear(tmp_path / "model"))
    assert model.save(tmp_path / name, jax.tree.map(lambda w: 2 * jax.numpy.asarray(w), model.params)).name == file
    assert paddle.load_program(tmp_path / file)(X, SHIFT)[0].tolist() == (2 * X @ WEIGHT + SHIFT).tolist()
    assert model(X, SHIFT)[0].tolist() == Y.tolist()
    with pytest.raises(InvalidArgument, match=r"'w' must be float32\[3, 2\], got float32\[2, 3\]"):
        model.save(tmp_path / name, {"w": WEIGHT.T})
