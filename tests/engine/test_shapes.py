"""Result types, where an attribute is a tensor whose elements only a run gives."""

import pytest

import paddlejax as paddle
from paddlejax import static


@pytest.fixture
def x():
    paddle.enable_static()
    with static.program_guard(static.Program(), static.Program()):
        yield static.data("x", [2, 3, 4])
    paddle.disable_static()


def test_axes_that_are_fed_promise_no_size(x):
    assert paddle.sum(x, static.data("axes", [2], "int64"), keepdim=True).shape == [-1, -1, -1]


def test_a_number_may_be_fed_as_a_tensor_of_one_element(x):
    assert paddle.nn.functional.pad(x, [0, 1, 0, 0, 2, 0], value=static.data("value", [1])).shape == [3, 3, 6]
