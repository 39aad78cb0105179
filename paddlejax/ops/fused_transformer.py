"""Paddle's fused attention and Transformer blocks, for inference. Nothing is drawn, so their seeds have no effect."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np

from paddlejax.ops.activation import softmax
from paddlejax.ops.attention import _attention
from paddlejax.ops.declaration import Array
from paddlejax.ops.dense import _attention_weights, _join_heads, _split_heads
from paddlejax.ops.fused import activate, plus
from paddlejax.ops.normalization import layer_norm
from paddlejax.ops.registry import IndexRange, kernel


def _check_inference(rate: float, is_test: bool) -> None:
    if rate and not is_test:
        raise NotImplementedError("a fused op with dropout in training mode")


def _dropped(x: Array, rate: float, implementation: str, is_test: bool) -> Array:
    _check_inference(rate, is_test)
    return x if implementation == "upscale_in_train" else x * (1 - rate)


def _normed(x: Array, scale: Array | None, bias: Array | None, epsilon: float) -> Array:
    return layer_norm(x, scale, bias, epsilon=epsilon, begin_norm_axis=x.ndim - 1)[0]


def _future(queries: int, keys: int) -> Array:
    """What to add to the scores so that no query sees a later key. The last query goes with the last key."""
    return jnp.where(jnp.tri(queries, keys, keys - queries, bool), np.float32(0), np.float32(-np.inf))


def _check_one_device(*, ring_id: int, **_: object) -> None:
    if ring_id != -1:
        raise NotImplementedError(f"a fused op that is split over devices (ring_id = {ring_id})")


@kernel(no_grad="mask")
def fused_softmax_mask(x: Array, mask: Array) -> Array:
    return softmax(x + mask).astype(x.dtype)


@kernel
def fused_softmax_mask_upper_triangle(x: Array) -> Array:
    return fused_softmax_mask(x, _future(*x.shape[-2:]))


@kernel(no_grad="attn_mask")
def flash_attn(
    q: Array,
    k: Array,
    v: Array,
    fixed_seed_offset: Array | None = None,
    attn_mask: Array | None = None,
    *,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    is_test: bool = False,
    rng_name: str = "",
) -> tuple[Array, None, None, None]:
    """On [batch, length, heads, width]. Several heads of `q` may share one of `k` and `v`."""
    if return_softmax:
        raise NotImplementedError("flash_attn with return_softmax")
    k, v = (jnp.repeat(each, q.shape[2] // each.shape[2], 2).swapaxes(1, 2) for each in (k, v))
    _check_inference(dropout, is_test)
    last = jnp.arange(q.shape[1])[:, None] + (k.shape[2] - q.shape[1])
    spans = (jnp.zeros_like(last), last) if causal else ()
    result = _attention(q.swapaxes(1, 2), k, v, attn_mask, *spans, scale=q.shape[3] ** -0.5)
    return result.swapaxes(1, 2), None, None, None


@kernel
def multihead_matmul(
    input: Array,
    w: Array,
    bias: Array,
    bias_qk: Array | None = None,
    *,
    transpose_q: bool = False,
    transpose_k: bool = True,
    transpose_v: bool = False,
    alpha: float = 1.0,
    head_number: int = 1,
) -> Array:
    if transpose_q or not transpose_k or transpose_v:
        raise NotImplementedError("multihead_matmul that transposes anything but its keys")
    mixed = input @ w.reshape(w.shape[0], -1) + bias.reshape(-1)
    query, key, value = (_split_heads(each, heads=head_number) for each in jnp.split(mixed, 3, -1))
    return _join_heads(_attention_weights(query, key, bias_qk, scale=alpha) @ value)


def _position_range(q: Array, sin: Array | None, position_ids: Array | None, **_: object) -> IndexRange | None:
    return None if sin is None or position_ids is None else IndexRange(position_ids, 0, sin.size // q.shape[3])


@kernel(indices=_position_range, no_grad="sin cos")
def fused_rotary_position_embedding(
    q: Array,
    k: Array | None = None,
    v: Array | None = None,
    sin: Array | None = None,
    cos: Array | None = None,
    position_ids: Array | None = None,
    *,
    use_neox_rotary_style: bool = True,
    time_major: bool = False,
    rotary_emb_base: float = 10000.0,
) -> tuple[Array, Array, Array]:
    """In Paddle, the "neox" style turns neighbours, and the other turns the two halves."""
    width, steps = q.shape[3], q.shape[0 if time_major else 1]
    positions = jnp.arange(steps)[None] if position_ids is None else position_ids
    if sin is not None and cos is not None:
        tables = [jnp.take(each.reshape(-1, width), positions, 0) for each in (sin, cos)]
    elif use_neox_rotary_style:
        rates = rotary_emb_base ** (np.arange(width) // 2 * -2 / width)
        angles = positions[..., None].astype(exact := jnp.promote_types(q.dtype, np.float32)) * rates.astype(exact)
        tables = [jnp.sin(angles), jnp.cos(angles)]
    else:
        raise NotImplementedError("a rotary embedding of halves without sin and cos")
    sines, cosines = ((each.swapaxes(0, 1) if time_major else each)[:, :, None] for each in tables)

    def turned(x: Array | None) -> Array:
        if x is None:
            return None
        if use_neox_rotary_style:
            partners = jnp.stack([-x[..., 1::2], x[..., ::2]], -1).reshape(x.shape)
        else:
            partners = jnp.concatenate([-x[..., width // 2 :], x[..., : width // 2]], -1)
        return (x * cosines + partners * sines).astype(x.dtype)

    return turned(q), turned(k), turned(v)


@kernel(check=_check_one_device, no_grad="cache_kv src_mask")
def fused_attention(
    x: Array,
    ln_scale: Array | None,
    ln_bias: Array | None,
    qkv_weight: Array,
    qkv_bias: Array | None,
    cache_kv: Array | None,
    src_mask: Array | None,
    out_linear_weight: Array,
    out_linear_bias: Array | None,
    ln_scale_2: Array | None,
    ln_bias_2: Array | None,
    *,
    num_heads: int = -1,
    transpose_qkv_wb: bool = False,
    pre_layer_norm: bool = False,
    epsilon: float = 1e-5,
    attn_dropout_rate: float = 0.5,
    is_test: bool = False,
    attn_dropout_fix_seed: bool = False,
    attn_dropout_seed: int = 0,
    attn_dropout_implementation: str = "upscale_in_train",
    dropout_rate: float = 0.5,
    dropout_fix_seed: bool = False,
    dropout_seed: int = 0,
    dropout_implementation: str = "downgrade_in_infer",
    ln_epsilon: float = 1e-5,
    add_residual: bool = True,
    ring_id: int = -1,
) -> tuple[
    None, None, None, None, None, None, None, None, None, None, None, None, None, None, None, None, None, None,
    Array, Array,
]:  # fmt: skip
    """The last two outputs are the keys and values so far, and the result."""
    if not transpose_qkv_wb:  # It is [3, heads, head width, width].
        num_heads, qkv_weight = qkv_weight.shape[1], qkv_weight.reshape(-1, x.shape[-1]).T
    mixed = (_normed(x, ln_scale, ln_bias, epsilon) if pre_layer_norm else x) @ qkv_weight
    mixed = mixed if qkv_bias is None else mixed + qkv_bias.reshape(-1)
    query, *memory = (_split_heads(each, heads=num_heads) for each in jnp.split(mixed, 3, -1))
    cache = jnp.stack(memory) if cache_kv is None else jnp.concatenate([cache_kv, jnp.stack(memory)], 3)
    weights = _attention_weights(query, cache[0], src_mask, scale=query.shape[3] ** -0.5)
    out = _join_heads(_dropped(weights, attn_dropout_rate, attn_dropout_implementation, is_test) @ cache[1])
    out = _dropped(plus(out @ out_linear_weight, out_linear_bias), dropout_rate, dropout_implementation, is_test)
    out = out + x if add_residual else out
    return *[None] * 18, cache, out if pre_layer_norm else _normed(out, ln_scale_2, ln_bias_2, ln_epsilon)  # type: ignore[return-value]


@kernel(check=_check_one_device)
def fused_feedforward(
    x: Array,
    dropout1_seed: Array | None,
    dropout2_seed: Array | None,
    linear1_weight: Array,
    linear1_bias: Array | None,
    linear2_weight: Array,
    linear2_bias: Array | None,
    ln1_scale: Array | None,
    ln1_bias: Array | None,
    ln2_scale: Array | None,
    ln2_bias: Array | None,
    *,
    pre_layer_norm: bool = False,
    ln1_epsilon: float = 1e-5,
    ln2_epsilon: float = 1e-5,
    act_method: str = "gelu",
    dropout1_prob: float = 0.5,
    dropout2_prob: float = 0.5,
    dropout1_implementation: str = "downgrade_in_infer",
    dropout2_implementation: str = "downgrade_in_infer",
    is_test: bool = False,
    dropout1_fix_seed: bool = False,
    dropout2_fix_seed: bool = False,
    dropout1_seed_val: int = 0,
    dropout2_seed_val: int = 0,
    add_residual: bool = True,
    ring_id: int = -1,
) -> tuple[Array, None, None, None, None, None, None, None, None, None, None]:
    out = _normed(x, ln1_scale, ln1_bias, ln1_epsilon) if pre_layer_norm else x
    out = activate(plus(out @ linear1_weight, linear1_bias), act_method)
    out = _dropped(out, dropout1_prob, dropout1_implementation, is_test)
    out = _dropped(plus(out @ linear2_weight, linear2_bias), dropout2_prob, dropout2_implementation, is_test)
    out = out + x if add_residual else out
    return out if pre_layer_norm else _normed(out, ln2_scale, ln2_bias, ln2_epsilon), *[None] * 10  # type: ignore[return-value]
