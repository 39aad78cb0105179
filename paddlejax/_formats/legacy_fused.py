"""The part of the table of legacy ops that holds fused layers."""

from __future__ import annotations

from typing import Any

from paddlejax._core.graph import Value
from paddlejax._formats import legacy_adapters as adapters
from paddlejax._formats.legacy_rows import Attr, LegacyOp, Row, Slot
from paddlejax.ops.registry import OPS

_BINARY = {"elementwise_add": "add", "elementwise_mul": "multiply"}


def _as_phi(op: str, outputs: str) -> Row:
    """An op so recent that its slots have PHI's names."""
    slots: dict[str, Any] = {each.name: Slot(each.name) for each in OPS[op].operands}
    return Row(op, outputs, **slots)


def _unary(op: LegacyOp, name: str, x: Value, scale: float = 1.0) -> Any:
    known: dict[str, Any] = {"scale": {"scale": scale}, "gelu": {"approximate": True}}
    if name not in ("relu", "relu6", "sigmoid", "tanh", "swish", *known):
        raise NotImplementedError(f"the activation {name!r}")
    return op.emit(name, x=x, **known.get(name, {}))


def _composed(op: LegacyOp, name: str, x: Value, y: Value, functors: Any, axis: int, scale: float) -> Any:
    """`outer(x, inner(y))` or `outer(inner(x, y))`, as either of them takes two operands."""
    outer, inner = functors
    if outer in _BINARY:
        return adapters.broadcast_at_axis(op, _BINARY[outer], x, _unary(op, inner, y, scale), axis)
    return _unary(op, outer, adapters.broadcast_at_axis(op, _BINARY[inner], x, y, axis), scale)


def _convolve_add_activate(op: LegacyOp, name: str, residual: Value | None, activation: str, **args: Any) -> Any:
    out = adapters.with_bias(op, name, **args)
    out = op.emit("add", x=out, y=residual) if residual else out
    return out if activation == "identity" else _unary(op, activation, out)


FUSED_ROWS: dict[str, Row] = {
    **dict.fromkeys(
        ["fused_elemwise_activation", "fused_elemwise_add_activation"],
        Row(
            "add",
            adapt=_composed,
            functors=Attr("functor_list"),
            axis=Attr("axis", -1),
            scale=Attr("scale", 0.0),
            ignore="save_intermediate_out",
        ),
    ),
    **dict.fromkeys(
        ["conv2d_fusion", "fused_conv2d_add_act"],
        Row(
            "conv2d",
            "Output",
            adapt=_convolve_add_activate,
            bias=Slot("Bias"),
            residual=Slot("ResidualData"),
            activation=Attr("activation", "relu"),
            ignore="search_times",
        ),
    ),
    "fused_gemm_epilogue": Row("fused_gemm_epilogue"),
    "fused_bias_act": _as_phi("fused_bias_act", "out"),
    "skip_layernorm": Row("skip_layernorm"),
    "fused_embedding_eltwise_layernorm": Row("fused_embedding_eltwise_layernorm"),
    "fused_fc_elementwise_layernorm": Row("fused_fc_elementwise_layernorm", "Out Mean Variance"),
    "rms_norm": _as_phi("fused_rms_norm_quant", "out residual_out"),
    # Attention
    "fused_softmax_mask": Row("fused_softmax_mask"),
    "fused_softmax_mask_upper_triangle": Row("fused_softmax_mask_upper_triangle"),
    "flash_attn": _as_phi("flash_attn", "out softmax softmax_lse seed_offset"),
    "fused_rotary_position_embedding": _as_phi("fused_rotary_position_embedding", "out_q out_k out_v"),
    "multihead_matmul": Row(
        "multihead_matmul",
        bias_qk=Slot("BiasQK"),
        transpose_q=Attr("transpose_Q"),
        transpose_k=Attr("transpose_K"),
        transpose_v=Attr("transpose_V"),
    ),
    "fused_attention": Row(
        "fused_attention",
        """LnMean LnVariance LnOut QKVOut QKVBiasOut TransposeOut2 QKOut QKTVOut SoftmaxOut AttnDropoutMaskOut
        AttnDropoutOut SrcMaskOut FMHAOut OutLinearOut DropoutMaskOut Ln2Mean Ln2Variance BiasDropoutResidualOut
        CacheKVOut Y""",
        qkv_weight=Slot("QKVW"),
        qkv_bias=Slot("QKVBias"),
        cache_kv=Slot("CacheKV"),
        out_linear_weight=Slot("OutLinearW"),
        ln_scale_2=Slot("Ln2Scale"),
        ln_bias_2=Slot("Ln2Bias"),
        ignore="attn_dropout_is_test dropout_is_test",
    ),
    "fused_feedforward": Row(
        "fused_feedforward",
        """Out Dropout1Mask Dropout2Mask Ln1Mean Ln1Variance Ln2Mean Ln2Variance Linear1Out Ln1Out Dropout1Out
        Dropout2Out""",
        dropout1_prob=Attr("dropout1_rate"),
        dropout2_prob=Attr("dropout2_rate"),
        dropout1_seed_val=Attr("dropout1_seed"),
        dropout2_seed_val=Attr("dropout2_seed"),
        ignore="dropout1_is_test dropout2_is_test",
    ),
}
