"""Calls as Paddle 2 took them, and the private members that libraries use."""

import numpy as np
import pytest

import paddlejax as paddle
from paddlejax import nn
from paddlejax.vision import transforms

F = nn.functional


@pytest.mark.parametrize(
    "make, attribute, value",
    [
        (lambda: nn.Conv2D(2, 3, 1, 1, 0, 1, 1, "zeros", None, False, "NHWC"), "_data_format", "NHWC"),
        (lambda: nn.Conv1D(2, 3, 1, 1, 0, 1, 1, "zeros", None, False), "bias", None),
        (lambda: nn.LayerNorm(2, 1e-5, None, False), "bias", None),
        (lambda: nn.GroupNorm(1, 2, 1e-5, False), "weight", None),
        (lambda: nn.Embedding(3, 2, None, True), "_sparse", True),
        (lambda: nn.Embedding(3, 2, None, 1.0), "_max_norm", 1.0),
        (lambda: nn.Dropout(0.5, None, "downscale_in_infer"), "mode", "downscale_in_infer"),
        (lambda: nn.Dropout(0.5, 1), "axis", 1),
        (lambda: nn.Dropout(0.5, False, 1), "axis", 1),
        (lambda: paddle.Tensor(np.ones(2), None, False, False, "a", False), "stop_gradient", False),
    ],
)
def test_positions_are_those_of_either_release(make, attribute, value):
    assert getattr(make(), attribute) == value


def test_functions_take_older_arguments():
    x, out = paddle.to_tensor([2.0, 0.0]), paddle.zeros([2], "bool")
    assert F.dropout(x, 0.5, None, False, "downscale_in_infer").tolist() == [1, 0]
    assert F.embedding(paddle.to_tensor([0]), x[:, None], None, True).tolist() == [[2]]
    assert paddle.where(x, 1.0, -9.0).tolist() == [1, -9] and x.numpy(False).tolist() == [2, 0]
    paddle.logical_not(x, out)
    assert out.tolist() == [False, True]
    assert len(nn.LayerList().append(sublayer=nn.ReLU())) == 1
    with pytest.raises(ValueError, match="must be bool"):
        paddle.where(x, x, x)
    with pytest.raises(TypeError, match="each once"):
        nn.LayerNorm(2, 1e-5, None, weight_attr=None)


def test_adamw_takes_older_positions_and_its_groups_hold_their_settings():
    layer = nn.Linear(1, 1, weight_attr=nn.initializer.Constant(1.0))
    groups = [{"params": [layer.weight]}, {"params": [layer.bias], "weight_decay": 0.0}]
    optimizer = paddle.optimizer.AdamW(0.1, 0.8, 0.9, 1e-8, groups, 0.5, None, lambda name: True)
    assert [(each["weight_decay"], each["beta1"]) for each in optimizer._param_groups] == [(0.5, 0.8), (0.0, 0.8)]
    optimizer._param_groups[0]["weight_decay"] = 1.0
    layer(paddle.zeros([1, 1])).backward()
    optimizer.step()
    assert layer.weight.item() == pytest.approx(0.9)


def test_a_layer_converts_in_place_and_a_tensor_gives_another():
    layer = nn.Sequential(nn.Linear(2, 2))
    layer.register_buffer("count", paddle.ones([1], "int64"))
    weight = layer[0].weight
    assert weight._to(dtype="float64").dtype == paddle.float64 and weight.dtype == paddle.float32
    layer._to_impl(dtype="float64", floating_only=True)
    assert (weight.dtype, weight.stop_gradient, layer.count.dtype) == (paddle.float64, False, paddle.int64)


def test_a_crop_takes_its_window_from_a_subclass():
    class Corner(transforms.RandomCrop):
        def _get_param(self, img, output_size):
            return 1, 2, *output_size

    assert Corner(1)(np.arange(6, dtype="uint8").reshape(2, 3, 1)).item() == 5
    assert transforms.transforms._check_input(0.2, "hue", 0, (-0.5, 0.5), False) == [-0.2, 0.2]


def test_initializers_as_functions():
    x = paddle.empty([40, 50])
    assert nn.init.constant_(x, 3.0) is x and x.mean() == 3
    assert nn.init.eye_(x).sum() == 40
    assert 0.15 < nn.init.kaiming_uniform_(x, a=5**0.5).max() <= 40**-0.5


def test_weight_norm_starts_from_the_weight_in_static_mode():
    main, startup = paddle.static.Program(), paddle.static.Program()
    paddle.enable_static()
    try:
        with paddle.static.program_guard(main, startup):
            layer = nn.utils.weight_norm(nn.Linear(4, 2, weight_attr=nn.initializer.Constant(3.0)), dim=1)
            executor = paddle.static.Executor()
            executor.run(startup)
            lengths, y = executor.run(main, fetch_list=[layer.weight_g, layer(paddle.ones([1, 4]))])
    finally:
        paddle.disable_static()
    np.testing.assert_allclose([*lengths, *y[0]], [6, 6, 12, 12], rtol=1e-6)


def test_a_sparse_tensor_is_displayed_as_text():
    assert paddle.eye(2).to_sparse_coo(2)._repr_html_() is None


@pytest.mark.parametrize(
    "owner, name", [(paddle, "pstring"), (paddle.ones([1]), "set_vocab"), (nn.ReLU(), "_build_once")]
)
def test_a_name_that_only_paddle_has_says_so(owner, name):
    assert not hasattr(owner, name)
    with pytest.raises(AttributeError, match=f"{name} is part of Paddle"):
        getattr(owner, name)


def test_linear_takes_the_first_of_a_tuple():
    x, linear = paddle.ones([2, 3, 4]), nn.Linear(4, 2)
    assert linear((x, None)).tolist() == linear(x).tolist()
    assert nn.Sequential(nn.GRU(4, 4), linear)(x).shape == [2, 3, 2]


def test_a_numpy_integer_is_a_padding_or_a_count_of_axes():
    x = paddle.to_tensor([[[1.0, 2.0, 3.0]]])
    assert nn.Pad1D(np.int64(1), "reflect")(x).tolist() == [[[2, 1, 2, 3, 2]]]
    assert paddle.tensordot(x, x, np.int64(3)).item() == 14


def test_a_copy_brings_its_shape():
    weight = nn.Linear(3, 2, weight_attr=nn.initializer.Constant(5.0)).weight
    row = weight[0]
    weight.copy_(paddle.ones([2]), False)
    assert (weight.tolist(), weight.stop_gradient, row.tolist()) == ([1, 1], False, [5, 5])
