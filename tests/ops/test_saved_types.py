"""Results whose types a file leaves to be derived."""

import numpy as np
import pytest

import paddlejax as paddle
from paddlejax.nn import functional as F
from paddlejax.static import InputSpec

X = np.random.default_rng(0).standard_normal((2, 2, 2, 2), "float32")


@pytest.mark.parametrize("format", ["json", "pdmodel"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.cross_entropy(x.flatten(1), paddle.to_tensor([7, 1])),
        lambda x: F.scaled_dot_product_attention(x, x, x, x[:, 0]),
        lambda x: paddle.arange(paddle.shape(x)[0]),
    ],
)
def test_an_unknown_batch_size_is_saved_wherever_it_goes(function, format, tmp_path):
    paddle.jit.save(function, tmp_path / "model", [InputSpec([None, 2, 2, 2])], format=format)
    x = paddle.to_tensor(X)
    np.testing.assert_allclose(paddle.jit.load(tmp_path / "model")(x).numpy(), function(x).numpy(), 1e-5, strict=True)
