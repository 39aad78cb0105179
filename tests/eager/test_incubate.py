"""Fused layers, minimisers, the profiler and the checker: what Paddle's CPU build cannot give answers for."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import paddlejax as paddle
from paddlejax import incubate, nn, profiler
from paddlejax.amp import debugging

fused = incubate.nn.functional


def close(actual, expected):
    assert_allclose(actual.numpy(), expected.numpy(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("before", [False, True])
def test_the_fused_encoder_is_the_plain_one(run, before):
    plain = nn.TransformerEncoderLayer(8, 2, 16, 0.0, normalize_before=before)
    layer = incubate.nn.FusedTransformerEncoderLayer(8, 2, 16, 0.0, normalize_before=before)
    attention, x, mask = plain.self_attn, paddle.randn([2, 3, 8]), paddle.ones([3, 3], "bool").tril()
    parts = [each.weight.T.reshape([2, 4, 8]) for each in (attention.q_proj, attention.k_proj, attention.v_proj)]
    layer.fused_attn.qkv_weight.set_value(paddle.stack(parts))
    layer.fused_attn.linear_weight.set_value(attention.out_proj.weight)
    layer.ffn._linear1_weight.set_value(plain.linear1.weight)
    layer.ffn._linear2_weight.set_value(plain.linear2.weight)
    close(run(layer, x, mask), plain(x, mask))
    cache = layer(x[:, :2], cache=paddle.zeros([2, 2, 2, 0, 4]))[1]
    close(run(lambda x, cache: layer(x, cache=cache), x[:, 2:], cache)[0], plain(x)[:, 2:])


def test_fused_functions_are_their_formulas(run):
    def pairs(x, residual, w, b, q, length):
        total, rows = x + b + residual, q[0, 0, :2]
        normal = total * total.square().mean(1, True).rsqrt()
        linear = fused.fused_linear_activation(x, residual, b[:2], trans_y=True, activation="relu")
        short = fused.variable_length_memory_efficient_attention(q, q, q, length, length)[0, 0]
        return [
            (fused.fused_rms_norm(x, w, b, 0.0, 1, b, residual)[0], normal * w + b),
            (fused.fused_layer_norm(x, w, b, 1e-5, 1.0, 1, b, residual)[0], nn.functional.layer_norm(total, 4, w, b)),
            (linear, (x @ residual.T + b[:2]).clip(0)),
            (fused.fused_bias_act(x, b, act_method="swiglu"), fused.swiglu(x + b)),
            (incubate.softmax_mask_fuse(x, residual), nn.functional.softmax(x + residual)),
            (short, paddle.concat([nn.functional.softmax(rows @ rows.T / 2) @ rows, 0 * w[None]])),
        ]

    for pair in run(pairs, *map(paddle.randn, [[2, 4], [2, 4], [4], [4], [1, 1, 3, 4]]), [2]):
        close(*pair)


@pytest.mark.parametrize("minimize", ["minimize_bfgs", "minimize_lbfgs"])
def test_a_minimiser_finds_the_bottom_of_a_bowl(minimize):
    bowl = lambda x: ((x - paddle.to_tensor([1.0, -2])) ** 2 * paddle.to_tensor([1.0, 9])).sum()  # noqa: E731
    converged, _, position, *_ = getattr(incubate.optimizer.functional, minimize)(bowl, paddle.zeros([2]))
    assert converged
    assert_allclose(position.numpy(), [1, -2], atol=1e-3)


def test_the_profiler_traces_the_scheduled_steps(tmp_path, capsys):
    with profiler.Profiler(scheduler=(1, 3), on_trace_ready=profiler.export_chrome_tracing(tmp_path)) as running:
        for step in range(4):
            with profiler.RecordEvent(f"mine {step}"):
                paddle.ones([2]).sum().item()
            running.step(8)
    (file,) = tmp_path.iterdir()
    names = {event.get("name", "") for event in json.loads(file.read_text())["traceEvents"]}
    assert {name for name in names if name.startswith("mine")} == {"mine 1", "mine 2"}
    running.summary()
    assert "mine 2" in capsys.readouterr().out
    assert running.step_info("images").endswith("images/s")


def test_the_checker_names_the_first_op_that_is_not_finite(capsys):
    x = paddle.to_tensor(np.float32([0, 1]), stop_gradient=False)
    debugging.enable_tensor_checker(debugging.TensorCheckerConfig(True))
    try:
        with debugging.collect_operator_stats():
            y = x.sqrt()
        with pytest.raises(RuntimeError, match=r"op sqrt_grad.*1 infinite"):
            y.sum().backward()
    finally:
        debugging.disable_tensor_checker()
    assert capsys.readouterr().out.split() == ["sqrt", "float32", "1"]


def test_pruned_weights_stay_zero():
    layer = nn.Linear(4, 1, nn.initializer.Assign([[3.0], [-1], [2], [-4]]))
    optimizer = incubate.asp.decorate(paddle.optimizer.SGD(1.0, layer.parameters()))
    incubate.asp.prune_model(layer)
    layer(paddle.ones([4])).backward()
    optimizer.step()
    assert (layer.weight.flatten().tolist(), incubate.asp.calculate_density(layer.weight)) == ([2, 0, 0, -5], 0.5)


def test_fused_dropout_follows_its_mode_and_leaves_its_input_alone():
    x = paddle.ones([2])
    assert (fused.fused_dropout_add(x, x, 0.25, False, "downscale_in_infer").tolist(), x.tolist()) == (
        [1.75] * 2,
        [1, 1],
    )
