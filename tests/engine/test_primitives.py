"""The NumPy rules and the CPU forms, against XLA's own primitives."""

import functools
import itertools
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from nets import Net, randn

from paddlejax._engine.host import primitives
from paddlejax._engine.jax_compat import bind
from paddlejax._engine.jaxprs import flatten
from paddlejax._engine.xla import cpu_choices, cpu_rewrites, lowering, transposes

INDEX = np.array([[2, 0], [-1, 2]], "int32")
FUNCTIONS = {
    "arithmetic": lambda x: (jnp.sqrt(abs(x)) ** 3 - jax.nn.sigmoid(x) / lax.rsqrt(x * x + 1), lax.erf(x), x.round()),
    "integers": lambda x: ((n := (x * 9).astype("int32")) // 4, n % -3, lax.div(n, 4), lax.round(n / 2)),
    "reductions": lambda x: (x.sum((0, 2)), x.max(1), x.prod(), (x > 0).all(0), (x > 0).any(2), x.argmin(1)),
    "cumsum": lambda x: (x.cumsum(1), lax.cumsum(x, 2, reverse=True)),
    "top_k": lambda x: lax.top_k(abs(x).round(), 3),
    "shapes": lambda x: (
        x.T[::2, ::-1],
        jnp.tile(x, 2),
        jnp.stack([x, x], 1),
        *jnp.split(x, [1], 2),
        jnp.indices((2, 3)),
    ),
    "pad": lambda x: lax.pad(x, 7.0, [(1, -1, 0), (-2, 2, 1), (0, 1, 2)]),
    "dynamic slices": lambda x: (
        lax.dynamic_slice(x, (1, 9, 0), (2, 2, 3)),
        lax.dynamic_update_slice(x, x[:1] * 2, (5, 0, 0)),
    ),
    "gather": lambda x: (x[INDEX], x[:, INDEX], x[INDEX, 1:3, INDEX], x.take(INDEX * 9, 2, mode="clip")),
    "batched gather": lambda x: jnp.take_along_axis(x, (x > 0).astype("int32")[:, :2], 1),
    "scatter": lambda x: (x.at[:, 1:3].set(5), x.at[INDEX].add(x[0]), x.at[:, INDEX * 2, 1].max(0.5), x.at[...].set(1)),
    "batched scatter": lambda x: jax.vmap(lambda row, i: row.at[i].add(1))(x, jnp.arange(3)),
    "dot": lambda x: (jnp.einsum("bij,bkj->kbi", x, x), jnp.einsum("abc,dbe->edca", x, x)),
    "window": lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, 2, 3), (2, 1, 2), [(0, 0), (1, 0), (1, 2)]),
    "scan": lambda x: lax.scan(lambda c, row: (c * x[0] + row, c - 1), x[1], x, reverse=True),
    "while": lambda x: lax.while_loop(lambda s: s[0] < abs(x).max(), lambda s: (s[0] + 0.5, s[1] + x), (x.min(), x)),
    "powers": lambda x: (x**3, x**4, x**-2, lax.erfc(x), lax.lgamma(abs(x) + 0.5)),
    "complex": lambda x: (lax.complex(x, x * 2), lax.complex(x.T, x.T), lax.complex(x[0, 0, 0], x[0, 0, 1])),
    "derivatives": jax.grad(lambda x: (jnp.tanh(x) + lax.erfc(x) + jnp.expm1(x)).sum()),
    "cholesky": lambda x: jnp.linalg.cholesky(x @ x.mT + jnp.eye(4, dtype=x.dtype)),
    "triangular solve": lambda x: [
        lax.linalg.triangular_solve(
            x[..., :4] * (1 + 1j) + 9,
            (x if left else x.mT) + 0j,
            left_side=left,
            lower=lower,
            transpose_a=t,
            conjugate_a=c,
        )
        for left, lower, t, c in itertools.product((False, True), repeat=4)
    ],
    "bitcast": lambda x: lax.bitcast_convert_type(x, "int32") >> 23,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_numpy_gives_what_xla_gives(name, monkeypatch):
    monkeypatch.delattr(primitives, "bind")
    x = randn(3, 4, 5)
    got = primitives.evaluate(flatten(jax.make_jaxpr(FUNCTIONS[name])(x)), [x])
    for a, b in zip(got, jax.tree.leaves(jax.jit(FUNCTIONS[name])(x)), strict=True):
        np.testing.assert_allclose(a, np.asarray(b), 1e-5, 1e-5, strict=True)


def test_a_primitive_without_a_rule_goes_to_jax():
    (got,) = primitives.evaluate(flatten(jax.make_jaxpr(lax.lgamma)(randn(2))), [np.float32([1, 4])])
    np.testing.assert_allclose(got, np.log([1, 6]), atol=1e-6)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@settings(max_examples=60)
@given(
    window=st.sampled_from([(1, 1), (2, 2), (3, 3), (1, 3), (5, 4)]),
    channels=st.sampled_from([(3, 8, 1), (4, 4, 4), (4, 8, 4), (6, 4, 2), (16, 8, 1)]),
    strides=pairs(1, 2),
    padding=st.sampled_from([((0, 0), (0, 0)), ((1, 1), (1, 1)), ((2, 0), (-1, 3))]),
    dilations=st.sampled_from([((1, 1), (1, 1)), ((1, 1), (1, 1)), ((2, 2), (1, 1)), ((1, 1), (2, 1))]),
)
def test_every_form_of_a_convolution_agrees(window, channels, strides, padding, dilations):
    cin, cout, groups = channels
    x, w = randn(2, 9, 10, cin), randn(*window, cin // groups, cout)

    def convolve(x, w):
        return lax.conv_general_dilated(x, w, strides, padding, *dilations, ("NHWC", "HWIO", "NHWC"), groups)

    def tuned(step, *operands):
        result = cpu_rewrites.rewritten(step, operands)
        return bind(step.primitive, step.params, *operands) if result is NotImplemented else result

    flat = flatten(jax.make_jaxpr(convolve)(x, w))
    want, got = jax.jit(lambda x, w: (convolve(x, w), *flat.run([x, w], tuned)))(x, w)
    np.testing.assert_allclose(got, want, atol=1e-4)
    np.testing.assert_allclose(primitives.evaluate(flat, [x, w])[0], want, atol=1e-4)


@settings(max_examples=15)
@given(
    layout=st.sampled_from([("NCHW", "OIHW", "NCHW"), ("NHWC", "HWIO", "NHWC")]),
    window=st.sampled_from([(1, 1), (3, 3), (2, 7)]),
    channels=st.sampled_from([(1, 5, 1), (4, 4, 4), (4, 8, 4), (6, 4, 2), (5, 1, 1)]),
    strides=pairs(1, 3),
    padding=st.tuples(pairs(0, 2), pairs(0, 2)),
    dilations=st.sampled_from([((1, 1), (1, 1)), ((2, 3), (1, 1)), ((1, 1), (2, 1))]),
    order=st.permutations(range(4)),
)
def test_the_host_convolves_and_pools_arrays_in_any_order(layout, window, channels, strides, padding, dilations, order):
    (cin, cout, groups), sizes = channels, dict(zip("NHW", (2, 8, 7)))
    x = randn(*[{**sizes, "C": cin}[axis] for axis in layout[0]]).round(1)
    w = randn(*[dict(zip("OIHW", (cout, cin // groups, *window)))[axis] for axis in layout[1]])
    x, w = (each.transpose(order).copy().transpose(np.argsort(order)) for each in (x, w))

    def with_gradients(x, w):
        y, pull = jax.vjp(
            lambda x, w: lax.conv_general_dilated(x, w, strides, padding, *dilations, layout, groups), x, w
        )
        z, unpool = jax.vjp(lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, 1, 3, 2), (1, 1, *strides), "SAME"), x)
        return y, *pull(jnp.sin(y)), z, *unpool(z + 1)

    with mock.patch.object(primitives, "bind", None):
        got = primitives.evaluate(flatten(jax.make_jaxpr(with_gradients)(x, w)), [x, w])
    for a, b in zip(got, jax.jit(with_gradients)(x, w), strict=True):
        np.testing.assert_allclose(a, np.asarray(b), 1e-4, 2e-4, strict=True)


@pytest.mark.parametrize(
    "form, shape", [("winograd 2", (2, 64, 7, 8)), ("winograd 2", (1, 64, 19, 5)), ("winograd 4", (2, 64, 13, 22))]
)
def test_forms_with_prepared_weights_agree_also_from_the_disk_cache(on, compiles, monkeypatch, form, shape):
    net, used, (apply, prepare, _) = Net(), [], cpu_choices.SPELLINGS[form]
    out = net.conv(net.input(*shape), shape[1], 72, 3, 1)
    spy = cpu_choices.Spelling(lambda *args, **params: used.append(form) or apply(*args, **params), prepare)
    monkeypatch.setitem(cpu_choices.SPELLINGS, form, spy)
    want, *got = (on(engine, net.program(out))(randn(*shape)) for engine in ("host", "xla", "xla"))
    np.testing.assert_allclose(got, [want, want], atol=3e-5)
    assert (used, len(compiles)) == ([form], 1)


@pytest.mark.parametrize("groups, odd", [(1, np.nan), (1, np.inf), (16, np.nan)])
def test_a_nan_reaches_only_the_outputs_that_depend_on_it(on, groups, odd):
    net, x = Net(), randn(1, 64, 24, 24)
    out = net.conv2d(
        input=net.input(*x.shape), filter=net.weight(64, 64 // groups, 3, 3), paddings=(1, 1), groups=groups
    )
    x[0, 5, 9, 9] = odd
    want, got = (on(engine, net.program(out))(x) for engine in ("host", "xla"))
    assert np.count_nonzero(~np.isfinite(got)) == 9 * 64 // groups
    np.testing.assert_allclose(got, want, atol=3e-5)


@settings(max_examples=30)
@given(
    st.tuples(st.integers(1, 2), st.integers(5, 11), st.integers(5, 11), st.sampled_from([2, 8])),
    st.sampled_from([(3, 1, 1, 1), (3, 1, 0, 1), (3, 1, 2, 1), (3, 2, 1, 1), (2, 1, 0, 2), (5, 1, 2, 1)]),
    st.sampled_from([(1, 1), (1, 1), (2, 1), (2, 3), (8, 1), (8, 2)]),
)
def test_every_candidate_spelling_gives_the_convolution(shape, geometry, channels):
    (k, stride, padding, dilation), groups = geometry, min(channels[0], shape[3])
    x, w = randn(*shape), randn(k, k, shape[3] // groups, shape[3] * channels[1])

    def convolve(w, x):
        window = (stride, stride), [(padding, padding)] * 2, None, (dilation, dilation)
        return lax.conv_general_dilated(x, w, *window, ("NHWC", "HWIO", "NHWC"), groups)

    flat = flatten(jax.make_jaxpr(convolve)(w, x))
    ((_, convolution),), (want,) = cpu_choices.convolutions(flat, 1).values(), primitives.evaluate(flat, [w, x])
    assert len(convolution.candidates()) > 1
    for apply, prepare, _ in map(cpu_choices.SPELLINGS.get, convolution.candidates()):
        got = jax.jit(functools.partial(apply, **dict(convolution.params)))(x, prepare(w) if prepare else w)
        np.testing.assert_allclose(got, want, atol=1e-4, strict=True)


def compiled_for_cpu(function, *inputs):
    flat, target = flatten(jax.make_jaxpr(function)(*inputs)), lowering.Target(jax.devices("cpu")[0])
    types = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in inputs]
    return lowering.compile_for(target, lambda *xs: flat.run(xs, functools.partial(lowering.lower, target)), types)


@pytest.mark.parametrize("shape", [(300, 64), (2, 90, 101), (17, 1000), (1, 40_001)])
def test_long_rows_are_reduced_whole_and_keep_nan(shape):
    x = randn(*shape) - 9
    rows = x.reshape(-1, shape[-1])
    rows[0, -1], rows[1:2, -1], rows[2:3] = 5, np.nan, -np.inf

    def places(x):
        return (ties := (x * 0.3 + 2).round(1)).argmax(-1), ties.argmin(-1)

    sums, maxima, *found = compiled_for_cpu(lambda x: (x.sum(-1), x.max(-1), *places(x)), x)(x)
    np.testing.assert_array_equal(found, jax.jit(places)(x), strict=True)
    np.testing.assert_allclose(sums, x.sum(-1), 1e-5)
    np.testing.assert_array_equal(maxima, x.max(-1), strict=True)


@pytest.mark.parametrize("combine, fill", [(lax.max, -np.inf), (lax.add, 0.0)])
@pytest.mark.parametrize(
    "sizes, strides, edges", [((13, 13), (1, 1), (6, 6)), ((9, 4), (2, 3), (1, 0)), ((1, 25), (2, 1), (9, 9))]
)
def test_large_windows_pool_one_axis_at_a_time(combine, fill, sizes, strides, edges):
    def pool(x):
        return lax.reduce_window(
            x, np.float32(fill), combine, (1, *sizes, 1), (1, *strides, 1), [(0, 0), edges, edges, (0, 0)]
        )

    code = compiled_for_cpu(pool, x := randn(2, 13, 11, 3))
    np.testing.assert_allclose(code(x)[0], np.asarray(pool(x)), atol=1e-5, strict=True)
    assert "reduce-window" not in code.as_text()


def test_a_sum_over_outer_axes_does_not_copy_its_input():
    x = randn(64, 32, 128)
    assert compiled_for_cpu(lambda x: x.sum((0, 1)), x).memory_analysis().temp_size_in_bytes < x.nbytes / 8


def test_products_on_a_cpu_name_no_precision():
    with jax.default_matmul_precision("highest"):
        code = compiled_for_cpu(jnp.matmul, randn(1, 200), randn(200, 300))
    assert "highest" not in code.as_text()


def test_a_few_rows_times_a_transposed_matrix_leave_the_matrix_as_it_lies():
    code = compiled_for_cpu(lambda x, w: jnp.einsum("abk,nk->abn", x, w), x := randn(2, 3, 128), w := randn(160, 128))
    np.testing.assert_allclose(code(x, w)[0], x @ w.T, atol=1e-4, strict=True)
    assert "rhs_contracting_dims={1}" not in code.as_text()


@settings(max_examples=12)
@given(st.integers(0, 4), st.booleans(), st.integers(0, 3))
def test_a_scan_that_reads_ahead_gives_the_same(length, reverse, inputs):
    def scan(start, *rows):
        return lax.scan(lambda c, xs: (jnp.tanh(c * start + sum(xs)), (c, c.sum())), start, rows, length, reverse)

    arrays = randn(5), *(randn(length, 5, seed=n) for n in range(inputs))
    for got, want in zip(compiled_for_cpu(scan, *arrays)(*arrays), jax.tree.leaves(scan(*arrays)), strict=True):
        np.testing.assert_allclose(got, np.asarray(want), atol=1e-5, strict=True)


@pytest.mark.parametrize("groups, inputs, outputs", [(32, 4, 4), (12, 4, 2), (3, 16, 5), (2, 40, 8), (7, 6, 6)])
def test_groups_joined_into_blocks_stay_apart(groups, inputs, outputs):
    def convolve(w, x):
        return lax.conv_general_dilated(x, w, (2, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"), groups)

    flat = flatten(
        jax.make_jaxpr(convolve)(w := randn(3, 3, inputs, groups * outputs), x := randn(2, 6, 5, groups * inputs))
    )
    ((_, convolution),), (want,) = cpu_choices.convolutions(flat, 1).values(), primitives.evaluate(flat, [w, x])
    got = cpu_choices.SPELLINGS[convolution.by_rule()].apply(x, w, **dict(convolution.params))
    np.testing.assert_allclose(got, want, atol=1e-4, strict=True)


def assert_same_with_gradients(function, *inputs):
    def tuned(*inputs):
        return cpu_rewrites.before_differentiating(lambda inputs: function(*inputs), list(inputs))

    def with_gradients(function):
        return lambda *inputs: jax.value_and_grad(lambda inputs: jnp.sin(function(*inputs)).sum())(inputs)

    both = flatten(jax.make_jaxpr(with_gradients(tuned))(*inputs))
    lower = functools.partial(lowering.lower, lowering.Target(jax.devices("cpu")[0]))
    sunk = jax.jit(lambda *inputs: transposes.run(both, inputs, lower))
    # The reference is on NumPy, since XLA aborts on the plain gradient of some small strided convolutions.
    plain = primitives.evaluate(flatten(jax.make_jaxpr(with_gradients(function))(*inputs)), inputs)
    for got, want in zip(sunk(*inputs), plain, strict=True):
        np.testing.assert_allclose(got, want, atol=2e-3)


@settings(max_examples=12)
@given(st.sampled_from([(), (1,), (5,), (2, 3), (0,), (400,)]), st.integers(0, 2), st.booleans())
def test_products_with_transposed_matrices_agree_with_their_gradients(rows, turns, is_x_transposed):
    def product(x, w):
        return (jnp.moveaxis(x, 0, -1) if is_x_transposed else x) @ functools.reduce(jnp.transpose, [(1, 0)] * turns, w)

    x = randn(128, *rows) if is_x_transposed else randn(*rows, 128)
    assert_same_with_gradients(product, x, randn(*(128, 130)[:: (-1) ** turns]) / 12)


@settings(max_examples=16)
@given(
    window=st.sampled_from([(1, 1), (3, 3), (2, 3)]),
    channels=st.sampled_from([(2, 3, 1), (4, 2, 2), (8, 3, 1)]),
    size=st.sampled_from([5, 10]),
    strides=pairs(1, 3),
    padding=st.sampled_from([((0, 0), (0, 0)), ((1, 1), (1, 1)), ((3, 0), (0, 2))]),
    dilation=pairs(1, 2),
)
def test_training_forms_of_a_convolution_agree_with_their_gradients(window, channels, size, strides, padding, dilation):
    cin, cout, groups = channels

    def layer(x, w):
        y = lax.conv_general_dilated(x, w, strides, padding, None, dilation, None, groups)
        return y - y.mean((0, 2, 3), keepdims=True) + y.sum(3, keepdims=True) * 0.1

    assert_same_with_gradients(layer, randn(2, cin, size, 6), randn(cout, cin // groups, *window) / 4)


@settings(max_examples=12)
@given(st.integers(1, 2), pairs(1, 3), pairs(1, 2), pairs(1, 2), pairs(0, 2))
def test_a_depthwise_convolution_and_its_gradients_are_sums_of_slices(rank, strides, spread, dilation, edges):
    def layer(x, w):
        return lax.conv_general_dilated(x, w, strides[:rank], [edges] * rank, spread[:rank], dilation[:rank], None, 3)

    assert_same_with_gradients(layer, randn(2, 3, *(7, 6)[:rank]), randn(3, 1, *(3, 2)[:rank]) / 4)


@settings(max_examples=30)
@given(
    rank=st.integers(1, 3),
    channels=st.sampled_from([(2, 3, 1), (5, 2, 1), (6, 4, 2), (3, 6, 3)]),
    sizes=st.sampled_from([(5, 3), (2, 4), (1, 3)]),
    steps=st.sampled_from([(1, 1, 1), (2, 1, 1), (1, 1, 2), (1, 2, 1), (1, 3, 2), (2, 2, 1)]),
    edges=pairs(3, 4),
)
def test_grouped_transposed_and_3d_convolutions_agree_with_their_gradients(rank, channels, sizes, steps, edges):
    (cin, cout, groups), (stride, spread, dilation) = channels, ((each,) * rank for each in steps)

    def layer(x, w):
        return lax.conv_general_dilated(x, w, stride, [edges] * rank, spread, dilation, None, groups)

    assert_same_with_gradients(
        layer, randn(2, cin, *sizes[:1] * rank), randn(cout, cin // groups, *sizes[1:] * rank) / 9
    )


@pytest.mark.parametrize(
    "shape, filter, strides, spread, edges, groups",
    [
        ((2, 1, 7, 12), (5, 1, 3, 12), (1, 1), (1, 1), 0, 1),  # A text.
        ((2, 3, 8, 6), (5, 3, 4, 2), (4, 2), (1, 1), 0, 1),  # Patches.
        ((2, 3, 8, 7), (5, 3, 4, 2), (4, 2), (1, 1), 0, 1),
        ((2, 3, 3, 2, 4), (5, 3, 2, 2, 2), (1, 1, 1), (2, 2, 2), 1, 1),  # Tiles, as in upsampling.
        ((2, 3, 5), (4, 3, 3), (1,), (3,), 2, 1),
        ((1, 3, 13, 12), (6, 1, 11, 9), (2, 1), (1, 1), 2, 3),  # A large depthwise window.
    ],
)
def test_convolutions_of_special_shapes_agree_with_their_gradients(shape, filter, strides, spread, edges, groups):
    def layer(x, w):
        return lax.conv_general_dilated(x, w, strides, [(edges, edges)] * len(strides), spread, None, None, groups)

    assert_same_with_gradients(layer, randn(*shape), randn(*filter) / 9)


@pytest.mark.parametrize("spread, groups", [(2, 1), (1, 4)])
def test_a_filters_gradient_is_no_convolution_for_which_xla_has_only_a_plain_loop(spread, groups):
    def layer(w, x):
        return lax.conv_general_dilated(x, w, (1, 1), [(2, 2)] * 2, (spread, spread), None, None, groups).sum()

    code = compiled_for_cpu(jax.grad(layer), randn(8, 8 // groups, 4, 4), randn(2, 8, 9, 9)).as_text()
    assert "rhs_reversal" not in code and "lhs_dilate" not in code


def test_a_depthwise_filters_gradient_compiles_to_as_much_code_whatever_its_size():
    def kernels(size):
        def gradient(x, w):
            return jax.grad(lambda w: lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, None, 8).sum())(w)

        flat = flatten(jax.make_jaxpr(gradient)(*(inputs := (randn(2, 8, 9, 9), randn(8, 1, size, size)))))
        lower = functools.partial(lowering.lower, lowering.Target(jax.devices("cpu")[0]))
        return jax.jit(lambda *inputs: flat.run(inputs, lower)).lower(*inputs).compile().as_text().count(" fusion(")

    assert kernels(7) == kernels(3) < 12


@settings(max_examples=16)
@given(window=pairs(2, 3) | st.just((7, 5)), strides=pairs(1, 3), padding=st.tuples(pairs(0, 1), pairs(0, 1)))
def test_max_pooling_gives_the_gradient_to_the_first_of_equals(window, strides, padding):
    def pool(x):
        return lax.reduce_window(x, -np.inf, lax.max, (1, 1, *window), (1, 1, *strides), ((0, 0), (0, 0), *padding))

    assert_same_with_gradients(pool, abs(randn(2, 2, 7, 6)).round())
