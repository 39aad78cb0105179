"""Math that Paddle 3.3 refuses or gets wrong, so that no recorded answer covers it."""

import math

import pytest

import paddlejax as paddle


def test_mixed_dtypes_promote(engine):
    whole = paddle.to_tensor([1, 2])
    assert (whole * paddle.to_tensor([0.5, 2.0])).tolist() == [0.5, 4.0]
    assert (whole + whole.astype("int32")).dtype == paddle.int64
    assert (whole & 1).tolist() == [1, 0]


@pytest.mark.parametrize("function", [paddle.floor_divide, paddle.remainder])
def test_integers_do_not_divide_by_zero(engine, function):
    with pytest.raises(ValueError, match="by zero"):
        function(paddle.to_tensor([1]), 0)


def test_results_where_paddle_gives_nan(engine):
    x = paddle.to_tensor([2.0, 0.0, 3.0], stop_gradient=False)
    x.prod().backward()
    assert x.grad.tolist() == [0, 6, 0]
    assert paddle.logsumexp(paddle.full([2], -math.inf)).item() == -math.inf


def test_a_logit_of_zero_has_its_true_slope(engine):
    x = paddle.to_tensor([0.0], stop_gradient=False)
    paddle.nn.functional.binary_cross_entropy_with_logits(x, paddle.ones([1])).backward()
    assert x.grad.tolist() == [-0.5]
