"""What Paddle runs only on a GPU, or draws at random, against formulas."""

import inspect
from functools import partial

import numpy as np
import pytest

import paddlejax as paddle
from paddlejax.nn import functional as F
from paddlejax.nn.functional.flash_attention import flash_attention, flash_attn_unpadded


def normal(*shape):
    return paddle.to_tensor(np.random.default_rng(sum(shape)).standard_normal(shape, "float32"))


def assert_same(got, want):
    np.testing.assert_allclose(got.numpy(), np.asarray(want), rtol=1e-4, atol=1e-5)


def test_packed_sequences_attend_as_each_does_alone(run):
    def alone(rows):
        return flash_attention(*qkv[None, rows].unbind(2), causal=True)[0][0]

    def packed(qkv, starts):
        return (
            flash_attn_unpadded(*qkv[:5].unbind(1), starts, starts, 3, 3, 0.5, causal=True)[0],
            F.flash_attention_v3_varlen(*qkv[:5].unbind(1), starts, starts, 3, 3, causal=True)[0],
            F.flash_attn_varlen_qkvpacked(qkv, starts, starts, 3, 3, 0.5, causal=True)[0],
        )

    unpadded, third, padded = run(packed, qkv := normal(6, 3, 2, 4), np.int32([0, 2, 5]))
    want = paddle.concat([alone(slice(0, 2)), alone(slice(2, 5))])
    assert_same(unpadded, want)
    assert_same(third, want)
    assert_same(padded, paddle.concat([want[:2], paddle.zeros([1, 2, 4]), alone(slice(3, 6))]))


def test_the_last_query_goes_with_the_last_key(run):
    qkv = normal(1, 1, 2, 4), *normal(2, 1, 3, 2, 4).unbind()
    assert_same(run(partial(flash_attention, causal=True), *qkv)[0], F.scaled_dot_product_attention(*qkv))


@pytest.mark.parametrize(
    "bounds, causal, seen",
    [
        ([[2], [2], [3]], True, [[1, 0, 0], [1, 1, 0], [0, 0, 1]]),
        ([[1, 2], [3, 3], [3, 3]], True, [[1, 0, 0], [0, 1, 0], [1, 1, 1]]),
        ([[2, 0], [2, 0], [3, 2]], False, [[1, 1, 0], [1, 1, 0], [0, 0, 1]]),
        ([[1, 2, 0, 0], [3, 3, 0, 1], [3, 3, 0, 0]], False, [[1, 0, 1], [0, 1, 1], [1, 1, 1]]),
    ],
)
def test_flashmask_hides_ranges_of_queries(run, bounds, causal, seen):
    qkv = normal(3, 1, 3, 2, 4).unbind()
    got = run(partial(F.flashmask_attention, causal=causal), *qkv, np.int32([[bounds]]))
    assert_same(got, F.scaled_dot_product_attention(*qkv, paddle.to_tensor(seen, "bool")))


def test_sparse_attention_sees_only_its_entries(run):
    qkv = normal(3, 1, 1, 3, 4).unbind()
    offsets, columns = paddle.to_tensor([[[0, 2, 3, 4]]], "int32"), paddle.to_tensor([[[0, 2, 1, 0, 0]]], "int32")
    seen = paddle.to_tensor([[1, 0, 1], [0, 1, 0], [1, 0, 0]], "bool")
    want = paddle.compat.nn.functional.scaled_dot_product_attention(*qkv, seen)
    assert_same(run(F.sparse_attention, *qkv, offsets, columns), want)


def test_a_shift_operator_takes_options_by_name(run):
    assert run(lambda x, y: x.__rshift__(y, is_arithmetic=False), np.int8(-2), np.int8(1)).item() == 127


def test_top_p_sampling_draws_from_the_likeliest_in_proportion(run):
    chances, ids = run(paddle.top_p_sampling, [[0.1, 0.6, 0.3]] * 4000, [0.7] * 4000)
    assert np.bincount(ids.numpy()[:, 0]) / 4000 == pytest.approx([0, 2 / 3, 1 / 3], abs=0.04)
    assert_same(chances, np.array([0.1, 0.6, 0.3])[ids.numpy()])


def test_margin_cross_entropy_widens_the_angle_of_the_label(run):
    got = run(lambda x, label: F.margin_cross_entropy(x, label, 2.0, 0.1, 0.3, 4.0), [[0.5, -0.2]], [0])
    assert_same(got, np.log1p(np.exp(4 * (-0.2 - np.cos(2 * np.pi / 3 + 0.1) + 0.3))))


def test_spectral_norm_has_the_true_gradient(run):
    weight, outer = normal(2, 3).requires_grad_(), normal(3, 2).T + 1
    (run(paddle.nn.SpectralNorm([2, 3], power_iters=50), weight) * outer).sum().backward()
    assert_same(weight.grad, paddle.grad((weight / paddle.linalg.svdvals(weight)[0] * outer).sum(), weight)[0])


def test_a_lazy_parameter_counts_as_initialized_once_it_is_set():
    with paddle.LazyGuard():
        layer = paddle.nn.Linear(2, 3)
    layer.weight.set_value(normal(2, 3))
    assert [each._is_initialized() for each in layer.parameters()] == [True, False]


def test_a_loaded_layer_takes_another_batch_size(tmp_path):
    layer, x = paddle.nn.Linear(3, 2), normal(1, 3)
    paddle.jit.save(layer, str(tmp_path / "model"), [paddle.static.InputSpec([4, 3])])
    loaded = paddle.jit.load(tmp_path / "model")
    assert_same(loaded(x), layer(x))
    assert len(loaded.program().all_parameters()) == 2


def test_a_static_deformable_convolution_makes_its_parameters():
    paddle.enable_static()
    try:
        with paddle.static.program_guard(program := paddle.static.Program(), paddle.static.Program()):
            x, offset = paddle.static.data("x", [1, 2, 5, 5]), paddle.static.data("offset", [1, 18, 3, 3])
            assert paddle.static.nn.deform_conv2d(x, offset, None, 4, 3).shape == [1, 4, 3, 3]
    finally:
        paddle.disable_static()
    assert sorted(list(each.shape) for each in program.all_parameters()) == [[4], [4, 2, 3, 3]]


def test_signatures_show_what_is_taken():
    assert inspect.signature(paddle.abs).parameters["out"].default is None
    assert inspect.signature(paddle.nn.ZeroPad3D).parameters["data_format"].default == "NCDHW"
    assert "Any" not in dir(paddle.linalg) + dir(paddle.optimizer.lr) + dir(paddle.nn.initializer)
