import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nets import Net, detector, randn

from paddlejax._engine import passes

STEPS = {
    "conv": lambda net, x: net.conv(x, 4, 4),
    "pointwise": lambda net, x: net.conv(x, 4, 4, 1),
    "depthwise": lambda net, x: net.conv(x, 4, 4, groups=4),
    "norm": lambda net, x: net.norm(x, 4),
    "channel bias": lambda net, x: net.add(x=net.weight(4, 1, 1), y=x),
    "column bias": lambda net, x: net.add(x=x, y=net.weight(4)),  # As long as the channels, but along the width.
    "subtracted from": lambda net, x: net.subtract(x=net.weight(1), y=x),
    "divided": lambda net, x: net.divide(x=x, y=abs(net.weight(1, 4, 1, 1)) + 1),
    "scale": lambda net, x: net.scale(x=x, scale=0.5, bias=2.0, bias_after_scale=False),
    "square": lambda net, x: net.multiply(x=x, y=x),
    "residual": lambda net, x: net.add(x=x, y=net.norm(x, 4)),
    "softmax": lambda net, x: net.softmax(x=x, axis=-2),
    "centred": lambda net, x: net.subtract(x=x, y=net.mean(x=x, axis=(1, 3), keepdim=True)),
    "halves swapped": lambda net, x: net.concat(x=net.split_with_num(x=x, num=2, axis=1, count=2)[::-1], axis=-3),
    "transposed": lambda net, x: net.transpose(x=x, perm=(0, 1, 3, 2)),
    "prelu": lambda net, x: net.prelu(x=x, alpha=net.weight(4), mode="channel"),
    "dropout": lambda net, x: net.dropout(x=x, p=0.25, is_test=True),
}


@settings(max_examples=150)
@given(st.lists(st.sampled_from(sorted(STEPS)), max_size=5))
def test_passes_keep_the_answer(steps):
    net = Net()
    values = [net.conv(net.input(2, 3, 4, 4), 3, 4)]
    for step in steps:
        values.append(STEPS[step](net, values[-1]))
    outputs = values[-1], values[len(values) // 2]
    got, want = (net.program(*outputs, fuse=fuse)(randn(2, 3, 4, 4)) for fuse in (True, False))
    for a, b in zip(got, want):
        np.testing.assert_allclose(a, b, atol=1e-4 * abs(b).max(), strict=True)


def test_a_conv_net_keeps_no_batch_norm_and_changes_layout_only_at_its_ends():
    ops = [node.op for node in passes.optimise(detector()._saved.graph).nodes]
    assert "batch_norm" not in ops
    assert [op for op in ops if op in ("transpose", "_to_channels_last")] == ["_to_channels_last", "transpose"]
    assert (ops[0], ops[-1]) == ("_to_channels_last", "transpose")


def test_params_stay_as_they_were_saved():
    program = detector()
    before = {name: array.copy() for name, array in program.params.items()}
    program(randn(1, 3, 8, 8))
    np.testing.assert_equal(program.params, before)


def test_a_convolution_inside_a_branch_is_fused_too(engine):
    net = Net()
    x, flag = net.input(1, 3, 6, 6), net.input(dtype="bool")
    out = net.cond(flag, lambda inner: inner.norm(inner.conv(x, 3, 3), 3), lambda inner: x)
    assert "batch_norm" not in [node.op for node in passes.optimise(net.graph(out)).walk()]
    fused, plain = (net.program(out, fuse=fuse)(randn(1, 3, 6, 6), True) for fuse in (True, False))
    np.testing.assert_allclose(fused, plain, atol=1e-5)


@pytest.mark.parametrize("size, folded", [(16, True), (2**31, False)])
def test_only_small_fills_are_made_while_loading(size, folded):
    net = Net()
    graph = passes.optimise(net.graph(net.full(shape=(size,), value=1.0)))
    assert (not graph.nodes) == folded
