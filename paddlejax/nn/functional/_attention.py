"""Attention as one function."""

from __future__ import annotations

import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.dispatch import call
from paddlejax._eager.random import next_key
from paddlejax._eager.tensor import Tensor
from paddlejax.nn.functional.common import _check_probability
from paddlejax.ops.attention import is_long
from paddlejax.tensor._operands import cast

__all__ = ["scaled_dot_product_attention"]


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
    backend: str | None = None,
    scale: float | None = None,
    enable_gqa: bool = True,
    name: str | None = None,
) -> Tensor:
    """`softmax(query @ key.T * scale + attn_mask) @ value` for inputs of [batch, length, heads, width].

    A bool mask is true where attention is allowed. With `enable_gqa`, several query heads may share a key head.
    `backend` is a tuning hint, and does nothing. The mask broadcasts to [batch, heads, queries, keys], and `scale` is
    `width ** -0.5` by default.

    >>> query, memory = paddle.ones([2, 5, 4, 8]), paddle.ones([2, 7, 4, 8])
    >>> F.scaled_dot_product_attention(query, memory, memory).shape
    paddle.Size([2, 5, 4, 8])
    """
    if query.ndim == key.ndim == value.ndim == 3:
        batched = query[None], key[None], value[None]
        return scaled_dot_product_attention(
            *batched, attn_mask, dropout_p, is_causal, training, None, scale, enable_gqa
        )[0]
    return attend(query, key, value, attn_mask, dropout_p, is_causal, training, scale, enable_gqa)[0]


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    training: bool,
    scale: float | None = None,
    enable_gqa: bool = True,
    *,
    spans: tuple[Tensor, Tensor] | None = None,
    with_weights: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """The result, and the weights if they are asked for. `spans` has columns of each query's first and last key."""
    if not query.ndim == key.ndim == value.ndim == 4:
        raise InvalidArgument(f"expected inputs of 3 or 4 dimensions, got {query.ndim}, {key.ndim} and {value.ndim}")
    sharing, rest = divmod(query._shape[2], key._shape[2])
    if rest or (sharing > 1 and not enable_gqa):
        raise AssertionError(f"{query._shape[2]} query heads do not suit {key._shape[2]} key heads")
    if sharing > 1:
        key, value = key.repeat_interleave(sharing, 2), value.repeat_interleave(sharing, 2)
    query, key, value = (call("transpose", each, perm=(0, 2, 1, 3)) for each in (query, key, value))
    result, weights = attend_by_head(
        query, key, value, attn_mask, dropout_p, is_causal, training, scale, spans=spans, with_weights=with_weights
    )
    return call("transpose", result, perm=(0, 2, 1, 3)), weights


def attend_by_head(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    training: bool,
    scale: float | None,
    *,
    spans: tuple[Tensor, Tensor] | None = None,
    with_weights: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """The same, on [batch, heads, length, width]."""
    if attn_mask is not None and attn_mask._dtype != np.bool_:
        attn_mask = cast(attn_mask, query._dtype)
    p = dropout_p.item() if isinstance(dropout_p, Tensor) else dropout_p
    _check_probability(p)
    others = attn_mask, *(spans or (None, None)), *(next_key() if p and training else (None, None))
    scale = query._shape[3] ** -0.5 if scale is None else scale
    options = {"scale": scale, "causal": is_causal, "p": p, "is_test": not training}
    if with_weights:
        weights = call("_attention", query, key, None, *others, **options)
        return call("matmul", weights, value), weights
    blocked = is_long(query._shape[2], key._shape[2])
    return call("_attention", query, key, value, *others, **options, blocked=blocked), None
