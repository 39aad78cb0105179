"""Long sequences are attended to block by block, which must change nothing but the memory."""

import runpy
from functools import partial

import jax
import numpy as np
import pytest

import paddlejax as paddle
import paddlejax.nn.functional as F
from paddlejax import static
from paddlejax._engine import devices
from paddlejax._engine.xla import cudnn
from paddlejax.nn.functional.flash_attention import flash_attention, flash_attn_unpadded
from paddlejax.ops import attention

LENGTH = 70  # Four of the tests' blocks, and a bit.


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(attention, "_QUERIES_IN_A_BLOCK", 16)
    monkeypatch.setattr(attention, "_MOST_PLAIN_SCORES", 0)


def normal(*shape, seed=0, dtype="float32"):
    return paddle.to_tensor(np.random.default_rng(seed).standard_normal(shape), dtype, stop_gradient=False)


def inputs(length=LENGTH, dtype="float32"):
    return [normal(1, length, heads, 4, seed=n, dtype=dtype) for n, heads in enumerate((2, 1, 1))]


def by_definition(query, key, value, added):
    query, key, value = (each.transpose([0, 2, 1, 3]) for each in (query, key, value))
    return (F.softmax(query @ key.mT / 2 + added) @ value).transpose([0, 2, 1, 3])


def hiding(seen):
    return paddle.to_tensor(np.where(seen, 0, -np.inf), "float32")


def with_gradients(result, operands):
    return [result, *paddle.grad(result.square().sum(), operands)]


def assert_same(got, want, tolerance=1e-4):
    for x, y in zip(got, want, strict=True):
        np.testing.assert_allclose(x.astype("float32"), y, atol=tolerance * np.abs(y.numpy()).max())


def test_causal_attention_with_a_bias_and_shared_heads(run):
    operands = *inputs(), normal(LENGTH, LENGTH)
    got = run(partial(F.scaled_dot_product_attention, is_causal=True), *operands)
    want = by_definition(*operands[:3], operands[3] + hiding(np.tri(LENGTH)))
    assert_same(with_gradients(got, operands), with_gradients(want, operands))


@pytest.mark.parametrize("rows", [1, LENGTH])
def test_a_mask_of_bools(rows):
    qkv, seen = inputs(), np.random.default_rng(0).random((1, 2, rows, LENGTH)) < 0.5
    got = F.scaled_dot_product_attention(*qkv, paddle.to_tensor(seen))
    assert_same(with_gradients(got, qkv), with_gradients(by_definition(*qkv, hiding(seen)), qkv))


def test_a_query_before_the_first_key_gives_zeros():
    query, key, value = normal(1, LENGTH + 20, 2, 4), *inputs()[1:]
    got = flash_attention(query, key, value, causal=True)[0]
    want = paddle.concat([query[:, :20] * 0, by_definition(query[:, 20:], key, value, hiding(np.tri(LENGTH)))], 1)
    assert_same(with_gradients(got, [query, key]), with_gradients(want, [query, key]))


def test_a_graph_of_unknown_lengths_pairs_the_last_query_with_the_last_key(tmp_path):
    class Decoder(paddle.nn.Layer):
        def forward(self, query, memory):
            return flash_attention(query, memory, memory, causal=True)[0]

    specs = [static.InputSpec([1, None, 2, 4], "float32", name) for name in ("query", "memory")]
    paddle.jit.save(Decoder(), f"{tmp_path}/model", specs)
    paddle.interop.export(Decoder(), tmp_path / "source", input_spec=specs)
    query, memory = normal(1, LENGTH, 2, 4), normal(1, LENGTH + 9, 2, 4, seed=1)
    want = by_definition(query, memory, memory, hiding(np.tri(LENGTH, LENGTH + 9, 9)))
    exported = jax.jit(runpy.run_path(f"{tmp_path}/source/model.py")["apply"])({}, query.numpy(), memory.numpy())
    assert_same([paddle.jit.load(f"{tmp_path}/model")(query, memory), np.asarray(exported)], [want, want])


def test_packed_sequences_see_only_themselves():
    qkv, starts = inputs(), paddle.to_tensor([0, 30, 30, LENGTH], "int32")
    got = flash_attn_unpadded(*[each[0] for each in qkv], starts, starts, 40, 40, 0.5)[0]
    is_first = np.arange(LENGTH) < 30
    assert_same([got], by_definition(*qkv, hiding(is_first[:, None] == is_first)))


def test_dropout_in_blocks_drops_the_weights_that_are_returned(engine):
    qkv, results = inputs(500), []
    for return_softmax in False, True:
        paddle.seed(1)
        result, weights = flash_attention(*qkv, 0.25, return_softmax=return_softmax)
        results.append(with_gradients(result, qkv))
    assert_same(*results)
    dropped = weights.numpy()[0] == 0
    assert weights.sum(-1).mean().item() == pytest.approx(1, abs=0.01)
    assert dropped.mean() == pytest.approx(1 / 4, abs=0.003)
    for axis in range(3):
        assert (dropped & np.roll(dropped, 1, axis)).mean() == pytest.approx(1 / 16, abs=0.003)


def test_a_program_cloned_for_testing_drops_nothing():
    x, program = normal(1, 3, 2, 4), static.Program()
    paddle.enable_static()
    try:
        with static.program_guard(program, static.Program()):
            result = F.scaled_dot_product_attention(*[static.data("x", [1, 3, 2, 4])] * 3, dropout_p=0.5)
        (got,) = static.Executor().run(program.clone(for_test=True), {"x": x.numpy()}, [result])
    finally:
        paddle.disable_static()
    np.testing.assert_allclose(got, by_definition(x, x, x, 0), atol=1e-5)


def test_second_derivatives():
    def second(function):
        (slope,) = paddle.grad(function(*qkv).square().sum(), qkv[0], create_graph=True)
        return paddle.grad(slope.square().sum(), qkv)

    qkv = inputs()
    assert_same(second(F.scaled_dot_product_attention), second(partial(by_definition, added=0)))


@pytest.mark.parametrize(
    "engine, dtype, tolerance", [("xla", "bfloat16", 0.03), ("host", "float16", 0.004)], indirect=["engine"]
)
def test_half_precision(engine, dtype, tolerance):
    halves, qkv = inputs(dtype=dtype), inputs()
    got = with_gradients(F.scaled_dot_product_attention(*halves, is_causal=True), halves)
    assert {each.dtype for each in got} == {getattr(paddle, dtype)}
    assert_same(got, with_gradients(by_definition(*qkv, hiding(np.tri(LENGTH))), qkv), tolerance)


@pytest.mark.parametrize(("causal", "keys"), [(True, 99), (False, 65)])
def test_the_calls_that_cudnn_takes_on_a_gpu_have_second_derivatives(causal, keys, monkeypatch):
    def derivatives(dtype):
        qkv = [normal(2, length, 2, 8, seed=n, dtype=dtype) for n, length in enumerate((LENGTH, keys, keys))]
        result = F.scaled_dot_product_attention(*qkv, is_causal=causal)
        first = paddle.grad(result.square().sum(), qkv, create_graph=True)
        return [result, *first, *paddle.grad(first[0].square().sum(), qkv)]

    want = derivatives("float32")
    monkeypatch.setenv("PADDLEJAX_ENGINE", "xla")
    monkeypatch.setenv("PADDLEJAX_CACHE_DIR", "")
    calls, fused, is_real = [], jax.nn.dot_product_attention, cudnn._has_kernels(devices.current())

    def counted(*qkv, implementation, **options):  # Elsewhere JAX's plain form stands in, with the same arguments.
        calls.append(implementation)
        return fused(*qkv, implementation=implementation if is_real else "xla", **options)

    monkeypatch.setattr(cudnn, "_has_kernels", lambda _: True)
    monkeypatch.setattr(jax.nn, "dot_product_attention", counted)
    assert_same(derivatives("bfloat16"), want, 0.05)
    assert "cudnn" in calls


def test_a_layers_attention_goes_by_blocks_too(monkeypatch):
    layer, x = paddle.nn.MultiHeadAttention(8, 2), normal(1, LENGTH, 8)
    layer.need_weights = True
    want, rows, weights_of = layer(x)[0].numpy(), [], attention._attention_weights
    monkeypatch.setattr(
        attention, "_attention_weights", lambda q, *a, **k: rows.append(q.shape[2]) or weights_of(q, *a, **k)
    )
    layer.need_weights = False
    np.testing.assert_allclose(layer(x), want, atol=1e-5)
    assert max(rows) == 16


def test_scratch_memory_is_linear_in_the_length(monkeypatch):
    def scratch(length):
        step = jax.grad(lambda *qkv: attention._attention(*qkv, scale=0.5, causal=True).sum(), (0, 1, 2))
        types = [jax.ShapeDtypeStruct((1, 2, length, 4), "float32")] * 3
        return jax.jit(step).lower(*types).compile().memory_analysis().temp_size_in_bytes

    monkeypatch.undo()
    assert scratch(8192) < 4.5 * scratch(2048)
