"""Fused layers. Most have no CPU kernel in Paddle, so a formula gives their answer."""

import math

import numpy as np
from op_notation import Legacy, Pir, i64, real, whole


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def normed(x, scale, bias):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * scale + bias


def rms(x, scale):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * scale


def attend(q, k, v, mask, scale):
    """On [batch, length, heads, width]."""
    return np.einsum("bhqk,bkhd->bqhd", softmax(np.einsum("bqhd,bkhd->bhqk", q, k) * scale + mask), v)


def causal(q, k, v):
    hidden = np.triu(np.full((2, 3), -np.inf, "float32"), 2)
    return attend(q, k[:, :, [0, 0, 1, 1]], v[:, :, [0, 0, 1, 1]], hidden, 2**-0.5)


def multihead(x, w, bias, mask):
    return attend(*(np.einsum("bse,etf->tbsf", x, w) + bias[:, None, None]).reshape(3, 1, 3, 2, 2), mask, 0.3).reshape(
        1, 3, 4
    )


def self_attention(x, w, bias, mask, out):
    mixed = np.einsum("bse,thde->tbshd", x, w) + bias[:, None, None]
    return attend(*mixed, mask, 2**-0.5).reshape(x.shape) @ out


def post_norm_attention(x, w, bias, mask, out, scale, shift):
    return normed(x + 0.75 * self_attention(x, w, bias, mask, out), scale, shift)


def pre_norm_attention(x, scale, shift, w, bias, mask, out):
    return x + self_attention(normed(x, scale, shift), w, bias, mask, out)


def turn_neighbours(q):
    angles = np.arange(3)[:, None, None] * np.array([1, 0.01])
    return (q.view("complex64") * np.exp(1j * angles)).astype("complex64").view("float32")


def turn_halves(q, sin, cos, positions):
    return (
        q * cos[positions][:, :, None]
        + (q[..., [2, 3, 0, 1]] * np.float32([-1, -1, 1, 1])) * sin[positions][:, :, None]
    )


def geglu(x, bias):
    gate, value = np.split(x + bias, 2, -1)
    return gate * (1 + np.vectorize(math.erf, "f")(gate / 2**0.5)) / 2 * value


def feedforward(x, first, bias, second, scale, shift):
    return normed(x + 0.5 * np.maximum(x @ first + bias, 0) @ second, scale, shift)


def convolved(x, w, bias, residual):
    return np.maximum(np.einsum("nchw,oc->nohw", x, w[..., 0, 0]) + bias[:, None, None] + residual, 0)


UPSCALE = "upscale_in_train"
# fmt: off
CASES = [
    Legacy("fused_elemwise_add_activation", X=real(2, 3), Y=real(3), functor_list=["relu", "elementwise_add"]),
    Legacy("fused_elemwise_activation", X=real(2, 3), Y=real(2, 3), functor_list=["gelu", "elementwise_add"]),
    Legacy("fused_elemwise_activation", X=real(2, 3), Y=real(2), functor_list=["elementwise_mul", "scale"], scale=3.0,
           axis=0),
    Legacy("conv2d_fusion", "Output", Input=real(1, 2, 2, 2), Filter=real(3, 2, 1, 1), Bias=real(3),
           ResidualData=real(1, 3, 2, 2)).equals(convolved),
    Legacy("fused_gemm_epilogue", X=real(2, 2, 3), Y=real(4, 3), Bias=real(4), trans_y=True, activation="relu")
    .equals(lambda x, y, bias: np.maximum(x @ y.T + bias, 0)),
    Legacy("fused_bias_act", "out", x=real(2, 4), bias=real(4), act_method="geglu").equals(geglu),
    Legacy("skip_layernorm", X=real(1, 2, 4), Y=real(1, 2, 4), Scale=real(4), Bias=real(4), epsilon=1e-5,
           begin_norm_axis=2).equals(lambda x, y, *rest: normed(x + y, *rest)),
    Legacy("fused_embedding_eltwise_layernorm", Ids=[whole(2, 3, 1, low=0, high=n) for n in (5, 2)],
           Embs=[real(5, 4), real(2, 4)], Scale=real(4), Bias=real(4))
    .equals(lambda a, b, words, kinds, *rest: normed(words[a[..., 0]] + kinds[b[..., 0]], *rest)),
    Legacy("fused_fc_elementwise_layernorm", X=real(2, 3), W=real(3, 4), Y=real(2, 4), Bias0=real(4), Scale=real(4),
           Bias1=real(4), activation_type="relu")
    .equals(lambda x, w, y, bias, *rest: normed(np.maximum(x @ w + bias, 0) + y, *rest)),
    Legacy("rms_norm", "out", x=real(2, 4), bias=real(4), residual=real(2, 4), norm_weight=real(4), epsilon=1e-5,
           begin_norm_axis=1).equals(lambda x, bias, residual, scale: rms(x + bias + residual, scale)),
    Legacy("fused_softmax_mask", X=real(1, 2, 3, 3), Mask=real(1, 1, 3, 3)).equals(lambda x, y: softmax(x + y)),
    Legacy("fused_softmax_mask_upper_triangle", X=real(1, 2, 3, 3))
    .equals(lambda x: np.tril(np.exp(x)) / np.tril(np.exp(x)).sum(-1, keepdims=True)),
    Legacy("flash_attn", "out", q=real(1, 2, 4, 2), k=real(1, 3, 2, 2), v=real(1, 3, 2, 2), causal=True).equals(causal),
    Legacy("multihead_matmul", Input=real(1, 3, 4), W=real(4, 3, 4), Bias=real(3, 4), BiasQK=real(1, 1, 1, 3),
           alpha=0.3, head_number=2).equals(multihead),
    Legacy("fused_rotary_position_embedding", "out_q", q=real(2, 3, 2, 4)).equals(turn_neighbours),
    Legacy("fused_rotary_position_embedding", "out_q", q=real(1, 2, 2, 4), sin=real(3, 4), cos=real(3, 4),
           position_ids=i64([2, 0]), use_neox_rotary_style=False).equals(turn_halves),
    Legacy("fused_attention", "Y", X=real(1, 3, 4), QKVW=real(3, 2, 2, 4) / 2, QKVBias=real(3, 2, 2),
           SrcMask=real(1, 1, 3, 3), OutLinearW=real(4, 4), Ln2Scale=real(4), Ln2Bias=real(4), dropout_rate=0.25)
    .equals(post_norm_attention),
    Legacy("fused_attention", "Y", X=real(1, 3, 4), LnScale=real(4), LnBias=real(4), QKVW=real(3, 2, 2, 4) / 2,
           QKVBias=real(3, 2, 2), SrcMask=real(1, 1, 3, 3), OutLinearW=real(4, 4), pre_layer_norm=True,
           dropout_implementation=UPSCALE).equals(pre_norm_attention),
    Legacy("fused_feedforward", X=real(1, 2, 4), Linear1Weight=real(4, 5), Linear1Bias=real(5),
           Linear2Weight=real(5, 4), Ln2Scale=real(4), Ln2Bias=real(4), act_method="relu",
           dropout1_implementation=UPSCALE).equals(feedforward),
    # PIR
    Pir("swiglu", real(2, 4), None),
    Pir("swiglu", real(2, 3), real(2, 3)).equals(lambda x, y: x / (1 + np.exp(-x)) * y),
    Pir("fc", real(2, 2, 3), real(3, 4), real(4), 2, "relu", False),
    Pir("fused_rms_norm_quant", real(2, 4), None, None, real(4), real(4), 1e-5, 1, -1.0, 0, 0.0, 0.0, keep=[0])
    .equals(lambda x, scale, bias: rms(x, scale) + bias),
]
