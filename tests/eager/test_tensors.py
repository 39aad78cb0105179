"""What Paddle gets wrong, or has no answer for."""

import pickle

import numpy as np
import pytest

import paddlejax as paddle


@pytest.mark.parametrize(
    "index", [np.s_[None, :, [0], 1:3], np.s_[None, [0], 1:], np.s_[:, [1], 0], np.s_[None, 1, 1:]]
)
def test_new_axes_and_arrays_together_follow_numpy(run, index):
    def negated(x):
        x[index] = -x[index]
        return x

    array = np.arange(24.0).reshape(2, 3, 4)
    np.testing.assert_array_equal(run(lambda x: x[index], array).numpy(), array[index], strict=True)
    np.testing.assert_array_equal(run(negated, array).numpy(), negated(array))


def test_an_index_tensor_out_of_range_raises(run):
    with pytest.raises(IndexError, match="index"):
        run(lambda x, index: x[index + 2], [1.0] * 3, [0, 1]).numpy()


def test_a_pickled_parameter_is_still_one():
    weight = paddle.nn.Linear(2, 3).weight
    copy = pickle.loads(pickle.dumps(weight))
    assert (type(copy), copy.name, copy.trainable, copy.tolist()) == (type(weight), weight.name, True, weight.tolist())
