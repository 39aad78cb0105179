"""Math that Paddle 3.3 refuses or gets wrong, so that no recorded answer covers it."""

import math

import pytest

import paddlejax as paddle


def test_mixed_dtypes_promote(run):
    product, total, bits = run(lambda n, x: (n * x, n + n.astype("int32"), n & 1), [1, 2], [0.5, 2.0])
    assert (product.tolist(), total.dtype, bits.tolist()) == ([0.5, 4.0], paddle.int64, [1, 0])


@pytest.mark.parametrize("function", [paddle.floor_divide, paddle.remainder])
def test_integers_do_not_divide_by_zero(engine, function):
    """Only dygraph looks at the divisor."""
    with pytest.raises(ValueError, match="by zero"):
        function(paddle.to_tensor([1]), 0)


def test_results_where_paddle_gives_nan(run):
    x = paddle.to_tensor([2.0, 0.0, 3.0], stop_gradient=False)
    run(paddle.prod, x).backward()
    assert x.grad.tolist() == [0, 6, 0]
    assert run(paddle.logsumexp, [-math.inf] * 2).item() == -math.inf


def test_a_logit_of_zero_has_its_true_slope(run):
    x = paddle.to_tensor([0.0], stop_gradient=False)
    run(paddle.nn.functional.binary_cross_entropy_with_logits, x, [1.0]).backward()
    assert x.grad.tolist() == [-0.5]
