from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nets import Net, attention, detector, randn

from paddlejax._engine.symbolic import Pattern
from paddlejax._engine.xla import buckets
from paddlejax._engine.xla.buckets import round_up
from paddlejax.errors import InvalidArgument


@pytest.fixture(autouse=True)
def poisoned_padding(monkeypatch):
    monkeypatch.setattr(buckets, "PADDING", np.nan)


def assert_same(got, want):
    for a, b in zip(*[each if isinstance(each, tuple) else [each] for each in (got, want)], strict=True):
        np.testing.assert_allclose(a, b, atol=2e-5, rtol=2e-5, strict=True)


def test_pages_of_many_sizes_share_one_executable(on, compiles):
    compiled, reference = on("xla", detector()), on("host", detector(fuse=False))
    for shape in [(1, 3, 32, 64), (2, 3, 160, 224), (3, 3, 192, 256), (1, 3, 160, 256)]:
        assert_same(compiled(randn(*shape)), reference(randn(*shape)))
    assert compiles == [(), (1, 6, 8)]


def test_a_batch_is_not_taken_item_by_item_if_each_would_read_large_weights_again(on, compiles):
    def program():
        net = Net()
        x, weight = net.input(-1, 1024), net.weight(1024, 1024)
        for _ in range(3):
            x = net.tanh(x=net.matmul(x=x, y=weight))
        return net.program(x)

    compiled, reference = on("xla", program()), on("host", program())
    with mock.patch.object(buckets, "_LARGE_ITEM", 100):
        for rows in 2, 7, 8:
            assert_same(compiled(randn(rows, 1024)), reference(randn(rows, 1024)))
    assert compiles == [(), (8,)]


def test_attention_ignores_the_padding(on, compiles):
    compiled, reference = on("xla", attention()), on("host", attention())
    for shape in [(1, 3), (2, 9), (2, 11), (2, 12)]:
        ids = np.random.default_rng(0).integers(11, size=shape)
        assert_same(compiled(ids), reference(ids))
    assert len(compiles) == 2
    with pytest.raises(InvalidArgument, match=r"embedding.*index 11 is outside \[0, 11\)"):
        compiled(np.full((2, 10), 11))


POOL = {"kernel_size": (2, 3), "strides": (2, 2), "ceil_mode": True}
MASKABLE = {
    "mean over the batch": lambda net, x: net.subtract(x=x, y=net.mean(x=x, axis=(0,))),
    "max": lambda net, x: net.max(x=x, axis=(3,)),
    "min": lambda net, x: net.min(x=x),
    "prod": lambda net, x: net.prod(x=x, axis=(3,)),
    "all": lambda net, x: net.all(x=net.isfinite(x=x), axis=(3,)),
    "argmin": lambda net, x: net.argmin(x=x, axis=3),
    "reversed cumsum": lambda net, x: net.cumsum(x=x, axis=3, reverse=True, exclusive=True),
    "top k": lambda net, x: net.topk(x=x, k=2),
    "max pool": lambda net, x: net.pool2d(x=x, **POOL),
    "average pool": lambda net, x: net.pool2d(x=x, pooling_type="avg", paddings=(1, 1), **POOL),
    "winograd": lambda net, x: net.conv(net.conv(net.concat(x=(x, x), axis=2), 2, 64, 1), 64, 64),
    "dilated": lambda net, x: net.conv(x, 2, 2, dilations=(2, 2), paddings=(2, 2)),
    "transposed": lambda net, x: net.conv2d_transpose(x=x, filter=net.weight(2, 2, 3, 3), strides=(2, 2)),
    "last column": lambda net, x: net.slice(input=x, axes=(3,), starts=(-1,), ends=(0,), decrease_axis=(3,)),
    "tail": lambda net, x: net.slice(input=x, axes=(3,), starts=(1,), ends=(2**31 - 1,)),
    "first item": lambda net, x: net.slice(input=x, axes=(0,), starts=(0,), ends=(1,)),
    "sizes": lambda net, x: net.shape(input=x),
    "rows": lambda net, x: net.reshape(x=net.transpose(x=net.sum(x=x, axis=(0,)), perm=(2, 0, 1)), shape=(-1, 2)),
    "buried axis": lambda net, x: net.reshape(x=x, shape=(0, -1)),
    "concatenation": lambda net, x: net.concat(x=(x, x), axis=3),
    "squeeze of what may be 1": lambda net, x: net.squeeze(x=x),
}
EXACT_ONLY = {
    "SAME with a stride": lambda net, x: net.conv(x, 2, 2, stride=2, padding_algorithm="SAME"),
}


@pytest.mark.parametrize("name", [*MASKABLE, *EXACT_ONLY])
def test_padding_never_changes_a_result(on, compiles, name):
    net = Net()
    out = (MASKABLE | EXACT_ONLY)[name](net, net.input(-1, 2, 4, -1))
    compiled, reference = on("xla", net.program(out)), on("host", net.program(out))
    for shape in [(2, 2, 4, 4), (5, 2, 4, 9), (1, 2, 4, 10)]:
        assert_same(compiled(randn(*shape)), reference(randn(*shape)))
    assert any(compiles) == (name in MASKABLE)


def test_an_input_too_small_for_the_trace_is_refused_as_on_the_host(on):
    net = Net()
    program = on("xla", net.program(net.conv(net.input(1, 1, 5, -1), 1, 1, 5, paddings=(0, 0))))
    assert [program(randn(1, 1, 5, width)).shape[3] for width in (8, 7)] == [4, 3]
    with pytest.raises(InvalidArgument, match="smaller than the filter"):
        program(randn(1, 1, 5, 3))


@given(st.integers(1, 10**6), st.sampled_from([2, 4]))
def test_a_bucket_is_a_little_larger_and_its_own_bucket(size, steps):
    bucket = round_up(size, steps)
    assert size <= bucket < size * (1 + 1 / steps)
    assert round_up(bucket, steps) == bucket


@given(st.lists(st.tuples(*[st.integers(1, 200)] * 3), min_size=2, max_size=4), st.sampled_from([1, 32]))
def test_a_pattern_matches_its_examples(shapes, multiple):
    pattern = Pattern.covering([(shape,) for shape in shapes], multiple)
    for shape in shapes:
        sizes = pattern.match((shape,))
        assert shape == tuple(a if isinstance(a, int) else a.multiple * sizes[a.symbol] for a in pattern.axes[0])


@pytest.mark.parametrize("position", [0, 2])
def test_one_input_that_cannot_run_does_not_cost_the_others_their_buckets(on, compiles, position):
    program, sizes = on("xla", detector()), [(32, 64), (160, 224), (192, 256), (160, 256)]
    for number, size in enumerate(sizes):
        if number == position:
            with pytest.raises(InvalidArgument, match="op concat"):
                program(randn(1, 3, 33, 65))
        assert program(randn(1, 3, *size)).shape == (1, 2, *size)
    assert len(compiles) == 2
