"""Compiled code gives the host's answer: the same bits where an op is exact, and all but the last otherwise."""

import contextlib
import functools
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

import paddlejax as paddle
from paddlejax._engine.jax_compat import OLDER_EMITTERS
from paddlejax._engine.xla.cpu_choices import COMPILER_OPTIONS

F = paddle.nn.functional
INF, NAN = float("inf"), float("nan")


def through(*dtypes):
    return lambda x, y: functools.reduce(paddle.cast, [*dtypes, x.dtype], x)


def whole(function, dtype="int32"):
    return lambda x, y: function(x.astype(dtype), y.astype(dtype)).astype(x.dtype)


EXACT = {
    "add": lambda x, y: x + y,
    "subtract": lambda x, y: y - x,
    "multiply": lambda x, y: x * y,
    "divide": lambda x, y: x / y,
    "divide by a number": lambda x, y: x / 61,
    "divide by a column": lambda x, y: x / y[:, :1],
    "scale": lambda x, y: x * 0.1,
    "absorb": lambda x, y: (x + 1e8) - 1e8,
    "cancel": lambda x, y: x * y - y.T.clone().T * x,
    "guard": lambda x, y: x + 1e-40,
    "root": lambda x, y: x.sqrt(),
    "floor": lambda x, y: x.floor(),
    "round": lambda x, y: x.round(),
    "floor divide": lambda x, y: x // 61,
    "remainder": lambda x, y: x % 61,
    "abs": lambda x, y: x.abs(),
    "sign": lambda x, y: x.sign(),
    "relu": lambda x, y: F.relu(x),
    "clip": lambda x, y: x.clip(-3, 300),
    "maximum": paddle.maximum,
    "where": lambda x, y: paddle.where(x > y, x, -y),
    "equal": lambda x, y: (x == y).astype(x.dtype),
    **{dtype: through(dtype) for dtype in ("uint8", "int8", "int16", "int32", "int64", "bool", "float16", "bfloat16")},
    "narrow an integer": through("int32", "uint8", "int32"),
    "integer product": whole(lambda a, b: a * b + a),
    "integer abs": whole(lambda a, b: (-a).abs()),
    "integer sum": whole(lambda a, b: a.sum(0, keepdim=True) - b.astype("int64")),
    "small integers": whole(lambda a, b: a + b, "int8"),
    "half arithmetic": whole(lambda a, b: a * b - a, "bfloat16"),
    "row max": lambda x, y: x.max(1, keepdim=True).expand_as(x),
    "column min": lambda x, y: x.min(0, keepdim=True).expand_as(x),
    "max": lambda x, y: x.max().expand_as(x),
    "argmax": lambda x, y: x.argmax(1, keepdim=True).astype(x.dtype).expand_as(x),
    "sort": lambda x, y: x.sort(0),
    "argsort": lambda x, y: x.argsort(1, descending=True).astype(x.dtype),
    "largest": lambda x, y: x.topk(x.shape[1])[1].astype(x.dtype),
    "smallest": lambda x, y: x.topk(x.shape[1], largest=False)[1].astype(x.dtype),
    "running max": lambda x, y: paddle.cummax(x, 1)[0],
    "max pool": lambda x, y: F.max_pool2d(x[None, None], 3, 1, 1)[0, 0],
}
NEEDS_ELEMENTS = {"row max", "column min", "max", "argmax", "running max", "max pool"}


def bounded(x):
    """Sums of these neither overflow nor cancel, in whatever order they are taken."""
    return x.abs().clip(max=1e6)


ENDINGS = {
    "none": lambda x: x,
    "sum": lambda x: bounded(x).sum(),
    "row sums": lambda x: bounded(x).sum(1),
    "column means": lambda x: bounded(x).mean(0),
    "product": lambda x: bounded(x) @ bounded(x).T,
    "convolution": lambda x: F.conv2d(
        bounded(x)[None, None].tile([1, 8, 1, 1]), paddle.ones([8, 8, 3, 3], x.dtype), padding=1
    ),
    "log": lambda x: x.log(),
    "log of exp": lambda x: x.clip(min=-80).exp().log(),
    "tanh": lambda x: x.tanh(),
    "softmax": lambda x: F.softmax(x),
    "log of softmax": lambda x: F.softmax(x, 0).log(),
}
EDGES = {
    "multiples": 61.0 * np.arange(200),
    "ties": [-2.5, -0.5, -0.0, 0.0, 0.5, 1.5, 2.75, 2.75],
    "fractions": np.linspace(-300, 300, 97),
    "limits": [-(2.0**63), -(2.0**31) - 128, -(2.0**31), -129, -128, 127, 255, 256, 65536, 2.0**31, 2.0**32, 2.0**63],
    "not finite": [NAN, -NAN, INF, -INF, *range(-20, 20)],
    "rare NaN": [NAN, *range(2000)],
    "subnormal": [1e-40, -1e-44, 1e-310, 0, 1],
}


def inputs(edges, shape, dtype):
    return [np.random.default_rng(seed).choice(np.array(EDGES[each], dtype), shape) for seed, each in enumerate(edges)]


@contextlib.contextmanager
def engine_set_to(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PADDLEJAX_ENGINE", name)
        patch.setenv("PADDLEJAX_CACHE_DIR", "")
        yield


def on(name, function, *arrays):
    with engine_set_to(name):
        return function(*map(paddle.to_tensor, arrays)).numpy()


def chained(names, ending):
    return lambda x, y: ENDINGS[ending](functools.reduce(lambda x, name: EXACT[name](x, y), names, x))


def assert_same(got, want, ending):
    tolerance = 0 if ending == "none" else 1e-4
    np.testing.assert_allclose(got, want, tolerance, tolerance / 10, strict=True)


def underflows(names, arrays):
    """Whether normal numbers lead to a subnormal one, which only the host keeps."""
    results = [*arrays, *[on("host", chained(names[: n + 1], "none"), *arrays) for n in range(len(names))]]
    tiny = [((each != 0) & (abs(each) < np.finfo(each.dtype).tiny)).any() for each in results]
    return any(
        now and not (before or tiny[1] or name == "guard")
        for before, now, name in zip([tiny[0], *tiny[2:]], tiny[2:], names)
    )


CHAINS = st.lists(st.sampled_from(list(EXACT)), min_size=1, max_size=5)
PAIRS = st.tuples(*[st.sampled_from(list(EDGES))] * 2)


@settings(max_examples=80)
@given(
    CHAINS,
    st.sampled_from(["none"] * 4 + list(ENDINGS)),
    PAIRS,
    st.sampled_from([(64, 64), (96, 257), (3, 5), (0, 4)]),
    st.sampled_from(["float32", "float32", "float64"]),
    st.sampled_from([{}, OLDER_EMITTERS]),
)
@example(["divide by a number", "floor"], "none", ("multiples", "ties"), (64, 64), "float32", {})
@example(["max", "divide by a number"], "none", ("multiples", "ties"), (64, 64), "float32", {})
@example(["uint8"], "sum", ("fractions", "ties"), (96, 257), "float32", {})
@example(["cancel", "root"], "none", ("fractions", "fractions"), (64, 64), "float32", {})
@example(["relu", "row max"], "sum", ("rare NaN", "ties"), (96, 257), "float32", {})
@example(["abs", "guard"], "log", ("ties", "ties"), (64, 64), "float32", {})
def test_a_chain_of_ops_gives_the_same_answer_on_both_engines(names, ending, edges, shape, dtype, further_options):
    assume(shape[0] or (NEEDS_ELEMENTS.isdisjoint(names) and ending != "convolution"))
    arrays = inputs(edges, shape, dtype)
    assume(not underflows(names, arrays))
    with mock.patch.dict(COMPILER_OPTIONS, further_options):
        assert_same(*(on(name, chained(names, ending), *arrays) for name in ("xla", "host")), ending)


@settings(max_examples=12)
@given(CHAINS, st.sampled_from(["none", "log", "row sums", "softmax"]), PAIRS)
@example(["divide by a number", "floor"], "none", ("multiples", "ties"))
@example(["int8", "row max"], "row sums", ("limits", "ties"))
@example(["abs", "guard"], "log", ("ties", "ties"))
@example(["abs"], "log", ("subnormal", "ties"))
def test_a_saved_program_gives_the_same_answer_at_exact_sizes_and_in_a_bucket(tmp_path_factory, names, ending, edges):
    assume(not {"max pool", "running max", "half arithmetic", "bfloat16"} & set(names))
    path, function = str(tmp_path_factory.mktemp("chain") / "model"), chained(names, ending)
    specs = [paddle.static.InputSpec([None, 64], name=name) for name in "xy"]
    paddle.jit.save(paddle.jit.to_static(lambda x, y: function(x, y), specs), path)
    with engine_set_to("xla"):
        program = paddle.load_program(path)
        for rows in 70, 90:
            arrays = inputs(edges, (rows, 64), "float32")
            assume(not underflows(names, arrays))
            assert_same(program(*arrays), on("host", function, *arrays), ending)


@pytest.mark.parametrize(
    "dtype, expected",
    [
        ("uint8", [44, 254, 0, 0, 112]),
        ("int16", [300, -2, 0, 0, 4464]),
        ("int32", [300, -2, -(2**31), -(2**31), 70000]),
        ("int64", [300, -2, 3 * 10**9, -(2**63), 70000]),
    ],
)
def test_a_float_that_does_not_fit_an_integer_wraps_as_in_paddle(engine, dtype, expected):
    assert paddle.to_tensor([300.7, -2.5, 3e9, NAN, 70000]).astype(dtype).tolist() == expected


def test_nan_of_either_sign_ranks_above_infinity(engine):
    x = paddle.to_tensor([1, -NAN, INF, NAN, -INF])
    assert x.topk(5)[1].tolist() == x.argsort(descending=True).tolist() == [1, 3, 2, 0, 4]
    assert x.topk(5, largest=False)[1].tolist() == x.argsort().tolist() == [4, 0, 2, 1, 3]


def test_softmax_and_its_logarithm_stop_64_below_the_largest_logit(engine):
    logits = paddle.to_tensor([[60, -60, -INF]])
    for logs in F.softmax(logits).log(), F.log_softmax(logits):
        np.testing.assert_allclose(logs.numpy(), [[0, -64, -64]], atol=1e-4)
    assert float(F.cross_entropy(logits, paddle.to_tensor([2]))) == pytest.approx(64)


GUARDS = {
    "sum": lambda p: p + 1e-40,
    "clip": lambda p: p.clip(min=1e-40),
    "attribute": lambda p: paddle.scale(p, bias=1e-40),
    "tensor": lambda p: p.maximum(paddle.to_tensor(1e-40)),
    "filled": lambda p: p + paddle.full_like(p, 1e-40),
}


@pytest.mark.parametrize("guard", GUARDS.values(), ids=GUARDS)
@pytest.mark.parametrize(
    "convert", [lambda f: f, lambda f: paddle.jit.to_static(f, full_graph=True)], ids=["eager", "graph"]
)
def test_a_subnormal_guard_keeps_a_logarithm_finite(engine, guard, convert):
    function = convert(lambda x: guard(x * 2).log().mean())
    assert [float(function(paddle.zeros([300]))) for _ in range(3)] == [pytest.approx(np.log(1e-40), 1e-4)] * 3


def test_numpys_error_settings_do_not_reach_tensors(engine):
    with np.errstate(all="raise"):
        assert (paddle.ones([1]) * 1e60).tolist() == [INF]
        assert (paddle.ones([1], "float16") * 1e-9).tolist() == [0]


def test_integer_results_are_exact_at_the_limits(engine):
    assert paddle.gcd(paddle.to_tensor([-(2**31), 6], "int32"), paddle.to_tensor([6, 0], "int32")).tolist() == [2, 6]


def test_a_convolution_padded_beyond_its_kernel_has_the_right_gradient(engine):
    x = paddle.ones([2, 16, 8, 7]).requires_grad_()
    F.conv2d(x, paddle.ones([5, 16, 3, 3]), padding=[3, 1, 2, 2]).sum().backward()
    assert x.grad.numpy()[1, 9, :, 0].tolist() == [45] * 7 + [30]
