"""A kernel that a format lacks is saved as other ops, which must give the kernel's answer."""

import jax
import numpy as np
import pytest
from op_notation import f32, flags, i32, i64, positive, real, restart, whole

import paddlejax
from paddlejax._core.graph import Graph, TensorType, Value, values_in
from paddlejax._engine.host.interpreter import run_node
from paddlejax._formats import saving
from paddlejax._formats.saved import SavedProgram
from paddlejax._formats.scopes import Scope
from paddlejax.errors import PaddleError

F32, I32, NAN = np.dtype("float32"), np.dtype("int32"), np.nan
KEY = {"key0": np.array(1, "uint32"), "key1": np.array(2, "uint32")}
GAPS = f32([3, NAN, 1, 2], [4, 0, 9, 5], [7, 8, NAN, NAN])


def step(mode, gates):
    state, weights = [real(2, 2) for _ in range(1 + (mode == "LSTM"))], [real(2 * gates, 3), real(2 * gates, 2)]
    return "_rnn_step", dict(x=real(2, 3), state=state, weights=[*weights, real(2 * gates), real(2 * gates)], mode=mode)


def entropy(op, label, weight, reduction, **more):
    return op, dict(
        input=real(2, 3, 2), label=label, weight=weight, axis=1, reduction=reduction, use_softmax=True, **more
    )


restart()
# fmt: off
CASES = [
    ("_split_heads", dict(x=real(2, 3, 4), heads=2)),
    ("_attention_weights", dict(query=real(2, 1, 3, 2), key=real(2, 1, 4, 2), mask=real(3, 4), scale=0.5)),
    ("_attention", dict(query=real(2, 1, 3, 2), key=real(2, 1, 4, 2), value=real(2, 1, 4, 3), mask=real(3, 4),
                        scale=0.5, causal=True, p=0.5)),
    ("_attention", dict(query=real(2, 1, 2, 2), key=real(2, 1, 4, 2), mask=np.arange(4) != 2, first=i64([0], [1]),
                        last=i64([2], [3]), scale=0.5)),
    ("_attention", dict(query=real(1, 1, 2, 2), key=real(1, 1, 2, 2), **KEY, scale=0.5, p=1.0, is_test=False)),
    ("_join_heads", dict(x=real(2, 2, 3, 4))),
    ("_rms_norm", dict(x=real(2, 3, 2), scale=real(3, 2), epsilon=0.1, begin_norm_axis=1)),
    step("LSTM", 4), step("GRU", 3), step("RNN_TANH", 1), step("RNN_RELU", 1),
    entropy("_cross_entropy", i64([0, 2], [1, 2]), positive(3), "mean", ignore_index=1),
    entropy("_cross_entropy", i32([0, -100], [1, 2]), None, "mean", ignore_index=-100),
    entropy("_cross_entropy", i64([[0, 2]], [[1, 2]]), None, "none", ignore_index=2),
    ("_soft_cross_entropy", dict(input=real(2, 3), label=positive(2, 3), weights=positive(2, 1), axis=1,
                                 reduction="mean", use_softmax=True)),
    ("where", dict(condition=flags(3, 1), x=real(2), y=real())),
    ("kldiv_loss", dict(x=real(3), label=real(3), log_target=True)),
    ("_gcd", dict(x=i32(1836311903, -12, 0, 7), y=i32(1134903170, 18, 5, 0))),
    ("_frexp", dict(x=f32(0, 8, -3, 0.7, 7.9999995))),
    ("copysign", dict(x=real(3), y=f32(-0.0, 1, -np.inf))),
    ("gammaln", dict(x=positive(3))),
    ("bitwise_left_shift", dict(x=i32(-7, 7), y=i32(1, 2))),
    *[("bitwise_right_shift", dict(x=i32(-7, 7), y=i32(1, 2), is_arithmetic=each)) for each in (False, True)],
    ("thresholded_relu", dict(x=real(5), value=3.0)),
    ("_variance", dict(x=real(3, 2, 2), axis=(0, 2), keepdim=False, correction=1.0)),
    ("_median", dict(x=GAPS, axis=(1,), keepdim=True, average=False, skip_nan=False)),
    ("_median", dict(x=GAPS, axis=(0,), keepdim=False, average=True, skip_nan=True)),
    *[("_quantile", dict(x=GAPS, q=0.4, axis=(1,), keepdim=False, interpolation=how, skip_nan=how != "linear"))
      for how in ("linear", "nearest", "midpoint")],
    ("histogram", dict(input=real(9), bins=3, min=-1.5, max=1.0)),
    ("histogram", dict(input=real(9), weight=positive(9), bins=3, density=True)),
    ("index_put", dict(x=real(3, 2, 2), indices=[i64(-1, 0), i64(1, -2)], value=real(2))),
    ("index_put", dict(x=whole(3), indices=[i64([1, 1], [2, 1])], value=whole(2, 1), accumulate=True)),
    ("index_put", dict(x=flags(3, 2), indices=[np.array([True, False, True])], value=flags(2))),
    ("repeat_interleave_with_tensor_index", dict(x=real(3, 2), repeats=i64(2, 0, 3), axis=0)),
    ("tril", dict(x=real(2, 3, 4), diagonal=1)),
    ("baddbmm", dict(input=real(2, 1, 2), x=real(2, 1, 3), y=real(2, 3, 2), beta=0.5, alpha=2.0)),
    ("svdvals", dict(x=real(2, 2, 3))),
    ("_slogdet", dict(x=real(3, 2, 2))),
    ("_pinv", dict(x=real(2, 3, 2), rcond=1e-6, hermitian=False)),
    ("_matrix_exp", dict(x=real(2, 3, 3))),
    ("sigmoid_cross_entropy_with_logits", dict(x=f32(1, -1, -2), label=f32(0, 0.2, -100), pos_weight=f32(2, 3, 4))),
    ("clip", dict(x=whole(5), min=1, max=2**63 - 1)),
    ("eigvalsh", dict(x=real(2, 2))),
    ("unique", dict(x=i64(3, 1, 3, 2))),
    ("conv2d", dict(input=real(1, 5, 2), filter=real(3, 2, 2), strides=(2,), paddings=(1, 0), dilations=(1,),
                    data_format="NLC")),
    ("conv2d_transpose", dict(x=real(1, 2, 3), filter=real(2, 1, 2), strides=(2,), paddings=(0,), dilations=(1,),
                              output_size=(7,), data_format="NCL")),
    ("pool2d", dict(x=real(1, 1, 2, 4, 2), kernel_size=(1, 2, 2), adaptive=True, data_format="NCDHW")),
    ("max_pool2d_with_index", dict(x=real(1, 2, 4), kernel_size=(2,), strides=(2,), paddings=(0,))),
    ("pad3d", dict(x=real(1, 1, 3), paddings=(2, 1), mode="reflect", data_format="NCL")),
    ("pad", dict(x=real(2, 3), paddings=[i32(1), 0, 2, i32(1)], pad_value=4.0)),
    ("lrn", dict(x=real(1, 4, 2), n=3, alpha=0.5)),
    ("atan2", dict(x=real(2, 1), y=real(3))),
    ("einsum", dict(x=[real(2, 3, 2), real(1, 2)], equation="...i,...i")),
    ("gather", dict(x=real(2, 3), index=i64(-1, 1), axis=-1)),
    ("_logaddexp", dict(x=f32(1, -np.inf, 0, np.inf), y=f32(2, -np.inf, -30, 1))),
    ("gather_nd", dict(x=real(2, 3), index=i64([-1, 1], [0, -3]))),
    ("rms_norm", dict(x=real(2, 3, 2), scale=real(3, 2), normalized_shape=(3, 2), epsilon=0.1)),
    ("swiglu", dict(x=real(2, 4))),
    ("fc", dict(input=real(2, 3, 2), w=real(6, 2), bias=real(2), activation_type="relu")),
    ("accuracy", dict(x=real(2, 1), indices=i64([0], [1]), label=i64([0], [2]))),
    ("rrelu", dict(x=real(3), lower=0.25, upper=0.5, is_test=True)),
    ("median", dict(x=real(2, 4), axis=(1,), keepdim=False, mode="avg")),
    ("nanmedian", dict(x=GAPS, axis=(1,), keepdim=True, mode="min")),
    ("masked_fill", dict(x=real(2, 3), mask=flags(3), value=real())),
    ("trunc_divide", dict(x=f32(-7, 7), y=f32(2, 2))),
    ("slogdet_v2", dict(x=real(2, 2, 2))),
    ("matrix_rank", dict(x=real(2, 3))),
    ("_rank_as_int32", dict(x=real(2, 2, 3), tol_tensor=f32(0.1, 99), use_default_tol=False)),
    ("lp_pool2d", dict(x=positive(1, 1, 3, 4), kernel_size=(2, 2), paddings=(1, 0), norm_type=3.0)),
    # Only one answer is possible.
    ("_dropout", dict(x=real(2, 3), **KEY, p=0.0)),
    ("_dropout", dict(x=real(2, 3), **KEY, p=1.0, mask_shape=(1, 3))),
    ("_randperm", dict(**KEY, n=1, dtype=I32)),
    ("_bernoulli", dict(x=f32(0, 1), **KEY)),
    ("_poisson", dict(x=f32(0, 0), **KEY)),
    ("_multinomial", dict(x=f32([0, 2], [1, 0]), **KEY, num_samples=1, replacement=False)),
]
DRAWS = [
    ("_uniform", dict(**KEY, shape=(4000,), dtype=F32, min=1.0, max=4.0), 2.5, 0.75**0.5),
    ("_normal", dict(**KEY, shape=(4000,), dtype=F32, mean=3.0, std=0.5), 3, 0.5),
    ("_randint", dict(**KEY, shape=(4000,), dtype=I32, low=2, high=4), 2.5, 0.5),
    ("_dropout", dict(x=np.ones(4000, "float32"), **KEY, p=0.2), 1, 0.5),
    ("_standard_gamma", dict(x=np.full(4000, 0.25, "float32"), **KEY), 0.25, 0.5),
]
# fmt: on


def one_op(name, args):
    """A program of the op, its inputs, and the kernel's answers."""
    env, scope = {}, Scope()

    def as_value(arg):
        if isinstance(arg, list):
            return tuple(map(as_value, arg))
        if not isinstance(arg, np.ndarray):
            return arg
        env[value := Value(f"x{len(env)}", TensorType(arg.dtype, arg.shape))] = arg
        return value

    scope.emit(name, {key: as_value(arg) for key, arg in args.items()}, name, len(args.get("state", ())))
    (node,), constants = scope.nodes, {value: array for value, array in env.items() if not array.ndim}
    with jax.enable_x64(True), np.errstate(all="ignore"):
        answers = jax.tree.leaves(run_node(node, env))
    for value, answer in zip(node.results, answers):
        value.type = TensorType(answer.dtype, (-1,) * answer.ndim)
    feeds = {value: array for value, array in env.items() if array.ndim}
    graph = Graph(tuple(feeds), (node,), values_in(node.outputs), constants)
    return SavedProgram(graph, [f"y{n}" for n in range(len(answers))], {}), list(feeds.values()), answers


@pytest.mark.parametrize("format", ["json", "pdmodel"])
@pytest.mark.parametrize("name, args", CASES, ids=[name for name, _ in CASES])
def test_a_saved_kernel_gives_its_own_answer(name, args, format, tmp_path, monkeypatch):
    monkeypatch.setenv("PADDLEJAX_ENGINE", "host")
    program, feeds, answers = one_op(name, args)
    results = paddlejax.load_program(saving.save(program, tmp_path / "model", format))(*feeds)
    for result, answer in zip(jax.tree.leaves(results), answers, strict=True):
        np.testing.assert_allclose(result, answer, rtol=2e-5, atol=5e-6, strict=True)


@pytest.mark.parametrize("name, args, mean, deviation", DRAWS, ids=[each[0] for each in DRAWS])
def test_a_saved_draw_keeps_its_distribution(name, args, mean, deviation, tmp_path, engine):
    program, feeds, (answer,) = one_op(name, args)
    result = paddlejax.load_program(saving.save(program, tmp_path / "model", "json"))(*feeds)
    assert (result.shape, result.dtype) == (answer.shape, answer.dtype)
    assert (result.mean(), result.std()) == pytest.approx((mean, deviation), abs=0.15)  # Over 7 standard errors.


def test_an_op_that_came_with_paddle_3_is_saved_only_as_pir(tmp_path):
    program, feeds, (answer,) = one_op("_gammainc", dict(x=positive(3), y=f32(0.1, 1, 4)))
    result = paddlejax.load_program(saving.save(program, tmp_path / "model", "json"))(*feeds)
    np.testing.assert_allclose(result, answer, rtol=1e-5)
    with pytest.raises(PaddleError, match="gammaincc cannot be saved as a ProgramDesc"):
        saving.save(program, tmp_path / "model", "pdmodel")
