"""Paddle's fused functions, as the plain computations. Quantised and model-parallel forms are refused."""

from __future__ import annotations

from typing import Any

from paddlejax import tensor as T
from paddlejax._core.errors import Unimplemented
from paddlejax._eager.dispatch import call
from paddlejax._eager.tensor import Tensor
from paddlejax.nn import functional as F
from paddlejax.nn.functional import swiglu
from paddlejax.tensor._exports import export

Optional = Tensor | None
_UPSCALE = "upscale_in_train"


def _refuse(quant_scale: float = -1, ring_id: int = -1) -> None:
    if quant_scale > 0 or ring_id != -1:
        raise Unimplemented("a fused op with a quant_scale or a ring_id")


def _plus(x: Tensor, bias: Optional) -> Tensor:
    return x if bias is None else x + bias


def _normalised(x: Tensor, scale: Optional, bias: Optional, epsilon: float, axis: int = -1) -> Tensor:
    return call("layer_norm", x, scale, bias, epsilon=epsilon, begin_norm_axis=axis % x.ndim)[0]


def fused_matmul_bias(
    x: Tensor, y: Tensor, bias: Optional = None, transpose_x: bool = False, transpose_y: bool = False, name: Any = None
) -> Tensor:
    """`x @ y + bias`."""
    return _plus(T.matmul(x, y, transpose_x, transpose_y), bias)


def fused_linear(
    x: Tensor, weight: Tensor, bias: Optional = None, transpose_weight: bool = False, name: Any = None
) -> Tensor:
    """`x @ weight + bias`."""
    return call("linear_v2", x, weight, bias, transpose_weight=transpose_weight)


def fused_linear_activation(
    x: Tensor, y: Tensor, bias: Tensor, trans_x: bool = False, trans_y: bool = False, activation: str | None = None
) -> Tensor:
    """`relu` or `gelu` of `x @ y + bias`."""
    result = call("fused_gemm_epilogue", x, y, bias, trans_x=trans_x, trans_y=trans_y, activation=activation or "none")
    return result[0]


def fused_bias_act(
    x: Tensor,
    bias: Optional = None,
    dequant_scales: Optional = None,
    shift: Optional = None,
    smooth: Optional = None,
    act_method: str = "gelu",
    compute_dtype: str = "default",
    quant_scale: float = -1,
    quant_round_type: int = 0,
    quant_max_bound: float = 0,
    quant_min_bound: float = 0,
) -> Tensor:
    """An activation of `x + bias`."""
    _refuse(quant_scale)
    return call(
        "fused_bias_act", x, bias, dequant_scales, shift, smooth, act_method=act_method, compute_dtype=compute_dtype
    )


def fused_dropout_add(
    x: Tensor, y: Tensor, p: float = 0.5, training: bool = True, mode: str = _UPSCALE, name: Any = None
) -> Tensor:
    """`dropout(x) + y`."""
    return F.dropout(x, p, None, training, mode=mode) + y


def fused_bias_dropout_residual_layer_norm(
    x: Tensor,
    residual: Tensor,
    bias: Optional = None,
    ln_scale: Optional = None,
    ln_bias: Optional = None,
    dropout_rate: float = 0.5,
    ln_epsilon: float = 1e-05,
    training: bool = True,
    mode: str = _UPSCALE,
    name: str | None = None,
) -> Tensor:
    """`layer_norm(dropout(x + bias) + residual)`."""
    return _normalised(
        fused_dropout_add(_plus(x, bias), residual, dropout_rate, training, mode=mode), ln_scale, ln_bias, ln_epsilon
    )


def fused_layer_norm(
    x: Tensor,
    norm_weight: Optional,
    norm_bias: Optional,
    epsilon: float,
    residual_alpha: float = 1.0,
    begin_norm_axis: int = 1,
    bias: Optional = None,
    residual: Optional = None,
    quant_scale: float = -1,
    quant_round_type: int = 0,
    quant_max_bound: float = 0,
    quant_min_bound: float = 0,
) -> tuple[Tensor, ...]:
    """The layer norm of `x + bias + residual_alpha * residual`, that sum, and its mean and variance."""
    _refuse(quant_scale)
    total = _plus(_plus(x, bias), None if residual is None else residual * residual_alpha)
    y, *moments = call("layer_norm", total, norm_weight, norm_bias, epsilon=epsilon, begin_norm_axis=begin_norm_axis)
    return total if norm_weight is None and norm_bias is None else y, total, *moments


def fused_rms_norm(
    x: Tensor,
    norm_weight: Tensor,
    norm_bias: Optional,
    epsilon: float,
    begin_norm_axis: int = 1,
    bias: Optional = None,
    residual: Optional = None,
    quant_scale: float = -1,
    quant_round_type: int = 0,
    quant_max_bound: float = 0,
    quant_min_bound: float = 0,
) -> tuple[Tensor, ...]:
    """The RMS norm of `x + bias + residual`, that sum, and the inverse of its root mean square."""
    _refuse(quant_scale)
    total = _plus(_plus(x, bias), residual)
    y, inverse = fused_rms_norm_ext(total.flatten(begin_norm_axis), norm_weight, epsilon)
    return _plus(y, norm_bias).reshape(x.shape), total, inverse


def fused_rms_norm_ext(x: Tensor, scale: Tensor, epsilon: float = 1e-05, name: str | None = None) -> tuple[Tensor, ...]:
    """The RMS norm over the last axis, and the inverse of the root mean square."""
    return tuple(call("rms_norm", x, scale, normalized_shape=x._shape[-1:], epsilon=epsilon))


def fast_rms_norm(x: Tensor, scale: Tensor, epsilon: float = 1e-05) -> tuple[Tensor, ...]:
    """`fused_rms_norm_ext`."""
    return fused_rms_norm_ext(x, scale, epsilon)


def fast_ln(x: Tensor, scale: Tensor, bias: Tensor, epsilon: float = 1e-05) -> tuple[Tensor, ...]:
    """The layer norm over the last axis, the mean, and the inverse of the standard deviation."""
    y, mean, variance = call("layer_norm", x, scale, bias, epsilon=epsilon, begin_norm_axis=x.ndim - 1)
    return y, mean, (variance + epsilon).rsqrt()


def fused_rotary_position_embedding(
    q: Tensor,
    k: Optional = None,
    v: Optional = None,
    sin: Optional = None,
    cos: Optional = None,
    position_ids: Optional = None,
    use_neox_rotary_style: bool = True,
    time_major: bool = False,
    rotary_emb_base: float = 10000.0,
) -> tuple[Optional, ...]:
    """Each of [batch, length, heads, width] turned by its position: neighbours in the neox style, or else halves."""
    style = {
        "use_neox_rotary_style": use_neox_rotary_style,
        "time_major": time_major,
        "rotary_emb_base": rotary_emb_base,
    }
    return call("fused_rotary_position_embedding", q, k, v, sin, cos, position_ids, **style)


def fused_feedforward(
    x: Tensor,
    linear1_weight: Tensor,
    linear2_weight: Tensor,
    linear1_bias: Optional = None,
    linear2_bias: Optional = None,
    ln1_scale: Optional = None,
    ln1_bias: Optional = None,
    ln2_scale: Optional = None,
    ln2_bias: Optional = None,
    dropout1_rate: float = 0.5,
    dropout2_rate: float = 0.5,
    activation: str = "relu",
    ln1_epsilon: float = 1e-05,
    ln2_epsilon: float = 1e-05,
    pre_layer_norm: bool = False,
    training: bool = True,
    mode: str = _UPSCALE,
    ring_id: int = -1,
    add_residual: bool = True,
    name: str | None = None,
) -> Tensor:
    """A transformer's two linear layers, with the first layer norm before them or the second after."""
    _refuse(ring_id=ring_id)
    y = _normalised(x, ln1_scale, ln1_bias, ln1_epsilon) if pre_layer_norm else x
    y = F.dropout(
        getattr(F, activation)(F.linear(y, linear1_weight, linear1_bias)), dropout1_rate, None, training, mode=mode
    )
    y = _plus(
        F.dropout(F.linear(y, linear2_weight, linear2_bias), dropout2_rate, None, training, mode=mode),
        x if add_residual else None,
    )
    return y if pre_layer_norm else _normalised(y, ln2_scale, ln2_bias, ln2_epsilon)


def fused_multi_head_attention(
    x: Tensor,
    qkv_weight: Tensor,
    linear_weight: Tensor,
    pre_layer_norm: bool = False,
    pre_ln_scale: Optional = None,
    pre_ln_bias: Optional = None,
    ln_scale: Optional = None,
    ln_bias: Optional = None,
    pre_ln_epsilon: float = 1e-05,
    qkv_bias: Optional = None,
    linear_bias: Optional = None,
    cache_kv: Optional = None,
    attn_mask: Optional = None,
    dropout_rate: float = 0.5,
    attn_dropout_rate: float = 0.5,
    ln_epsilon: float = 1e-05,
    training: bool = True,
    mode: str = _UPSCALE,
    ring_id: int = -1,
    add_residual: bool = True,
    num_heads: int = -1,
    transpose_qkv_wb: bool = False,
    name: str | None = None,
) -> Any:
    """Self-attention with `qkv_weight` [3, heads, width / heads, width]. A `cache_kv` is returned too, extended."""
    _refuse(ring_id=ring_id)
    y = _normalised(x, pre_ln_scale, pre_ln_bias, pre_ln_epsilon) if pre_layer_norm else x
    heads, weight = (num_heads, qkv_weight) if transpose_qkv_wb else (qkv_weight.shape[1], qkv_weight.flatten(0, 2).T)
    mixed = F.linear(y, weight, None if qkv_bias is None else qkv_bias.flatten())
    query, key, value = (call("_split_heads", each, heads=heads) for each in mixed.chunk(3, -1))
    if cache_kv is not None:
        key, value = cache_kv = T.concat([cache_kv, T.stack([key, value])], 3)
    weights = call("_attention_weights", query, key, attn_mask, scale=query.shape[-1] ** -0.5)
    y = call("_join_heads", F.dropout(weights, attn_dropout_rate, None, training, mode=mode) @ value)
    y = _plus(
        F.dropout(F.linear(y, linear_weight, linear_bias), dropout_rate, None, training, mode=mode),
        x if add_residual else None,
    )
    y = y if pre_layer_norm else _normalised(y, ln_scale, ln_bias, ln_epsilon)
    return y if cache_kv is None else (y, cache_kv)


def variable_length_memory_efficient_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    seq_lens: Tensor,
    kv_seq_lens: Tensor,
    mask: Optional = None,
    scale: float | None = None,
    causal: bool = False,
    pre_cache_length: int = 0,
) -> Tensor:
    """Attention over [batch, heads, length, width], each item up to its own lengths. Padded queries give zeros."""
    rows, columns = T.arange(query.shape[2]).unsqueeze(1), T.arange(key.shape[2])
    seen = columns < kv_seq_lens.reshape([-1, 1, 1, 1]) + pre_cache_length
    seen = seen & (columns <= rows + pre_cache_length) if causal else seen
    key, value = (each.repeat_interleave(query.shape[1] // each.shape[1], 1) for each in (key, value))
    hidden = _plus(seen.astype(query.dtype).log(), mask)
    weights = call("_attention_weights", query, key, hidden, scale=scale or query.shape[-1] ** -0.5)
    return T.where(rows < seq_lens.reshape([-1, 1, 1, 1]), weights @ value, 0.0)


def blha_get_max_len(seq_lens_encoder: Tensor, seq_lens_decoder: Tensor, batch_size: Tensor) -> tuple[Tensor, ...]:
    """The longest of each kind of sequence, among as many as `batch_size` has elements."""
    return tuple(
        each.flatten()[: batch_size.shape[0]].max(keepdim=True) for each in (seq_lens_encoder, seq_lens_decoder)
    )


def int_bincount(x: Tensor, low: int, high: int, dtype: Any = None, name: str | None = None) -> Tensor:
    """How often each integer from `low` up to `high` occurs."""
    return (x.reshape([-1, 1]) == T.arange(low, high, dtype=x.dtype)).sum(0).astype(dtype or x.dtype)


__all__ = export(globals())
__all__ += [swiglu.__name__]
