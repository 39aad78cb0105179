"""Sharing where Paddle gives no answer to compare with. `cases/sharing.txt` has the rest."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest

import paddlejax as paddle


def grid(*shape):
    return paddle.arange(np.prod(shape), dtype="float32").reshape(shape)


def test_a_write_to_windows_that_overlap_is_kept(engine):
    x = grid(4)
    for value in 7, 8, 9:
        (windows := x.unfold(0, 2, 1))[0, 1] = value
    assert x.tolist() == [0, 9, 2, 3]
    assert windows.tolist() == [[0, 9], [9, 2], [2, 3]]


def test_a_view_that_no_strides_describe_shares_all_the_same():
    x = grid(2, 3)
    (flat := x.T.view([6]))[1] = 9
    x[0, 1] = 8
    assert flat.tolist() == [0, 9, 8, 4, 2, 5]
    assert not flat.is_contiguous()


def test_as_strided_of_a_view_has_the_gradient_of_the_elements_that_it_read():
    x = grid(2, 3)
    x.stop_gradient = False
    x.T.as_strided([2], [1], 4).backward(paddle.to_tensor([1.0, 2.0]))
    assert x.grad.tolist() == [[0, 1, 2], [0, 0, 0]]


def test_a_view_keeps_its_dtype_under_auto_cast():
    x = grid(2, 2) + 1e-3
    row = x.T[0]
    with paddle.amp.auto_cast(level="O2", dtype="bfloat16"):
        x.set_value(np.full((2, 2), 1.001, "float32"))
        np.testing.assert_array_equal(row.numpy(), np.full(2, 1.001, "float32"), strict=True)


@pytest.mark.parametrize(
    "source",
    [
        lambda: np.broadcast_to(np.float32(1), [2]),
        lambda: jnp.ones(2),
        lambda: paddle.to_dlpack(paddle.ones([2], "bfloat16")),
    ],
)
def test_a_write_that_cannot_reach_an_imported_array_is_an_error(source):
    x = paddle.from_dlpack(source())
    with pytest.raises(ValueError, match="copy=True"):
        x[:1].zero_()
    assert x.tolist() == [1, 1]
    assert paddle.from_dlpack(source(), copy=True).zero_().tolist() == [0, 0]


def test_an_exported_weight_follows_training(engine):
    layer = paddle.nn.Linear(1, 1, paddle.nn.initializer.Constant(0))
    optimizer, array = paddle.optimizer.SGD(1.0, layer.parameters()), np.from_dlpack(layer.weight.detach())
    for step in range(1, 5):
        layer(paddle.ones([1, 1])).backward()
        optimizer.step()
        optimizer.clear_grad()
        assert array.item() == -step


def assigned(value):
    x = paddle.zeros([2])
    x[:] = value
    return x


@pytest.mark.parametrize(
    "make",
    [
        lambda: paddle.to_tensor(np.full(5000, 1e60), "float32"),
        lambda: paddle.to_tensor([1e60]),
        lambda: assigned(np.full(2, 1e60)),
        lambda: paddle.full([1], 1e60),
        lambda: paddle.linspace(1e60, 2e60, 2),
        lambda: paddle.logspace(400, 500, 2),
        lambda: paddle.arange(1e60, 2e60, 1e60),
    ],
)
def test_numpys_error_settings_do_not_reach_new_tensors(make):
    with np.errstate(all="raise"), warnings.catch_warnings(action="error"):
        assert make().numpy()[0] == np.inf
