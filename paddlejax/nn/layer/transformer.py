"""Attention, and the Transformer's encoder and decoder."""

from __future__ import annotations

import copy
import math
from typing import Any, NamedTuple

from paddlejax import tensor as T
from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.dispatch import call
from paddlejax._eager.dtypes import get_default_dtype, numpy_dtype
from paddlejax._eager.tensor import Tensor
from paddlejax.nn import functional as F
from paddlejax.nn._param_attr import ParamAttr
from paddlejax.nn.functional._attention import attend_by_head
from paddlejax.nn.layer.common import Dropout, Linear
from paddlejax.nn.layer.container import LayerList
from paddlejax.nn.layer.layers import Layer
from paddlejax.nn.layer.norm import LayerNorm
from paddlejax.tensor._operands import cast

__all__ = [
    "MultiHeadAttention", "Transformer", "TransformerDecoder", "TransformerDecoderLayer", "TransformerEncoder",
    "TransformerEncoderLayer",
]  # fmt: skip


def _convert_attention_mask(attn_mask: Tensor | None, dtype: Any) -> Tensor | None:
    """A mask to add to the scores. In a bool or integer mask, 0 hides a position."""
    if attn_mask is None:
        return None
    converted = cast(attn_mask, numpy_dtype(dtype))
    return (converted - 1) * 1e9 if attn_mask._dtype.kind in "biu" else converted


def _convert_param_attr_to_list(param_attr: Any, n: int) -> list[Any]:
    """An attribute for each of `n` blocks, from a list of them or from one, whose name then gets a number."""
    if isinstance(param_attr, (list, tuple)):
        if len(param_attr) != n:
            raise AssertionError(f"expected {n} parameter attributes, got {len(param_attr)}")
        return list(param_attr)
    attrs = [copy.copy(ParamAttr._to_attr(param_attr)) for _ in range(n)]
    for number, attr in enumerate(attrs):
        if attr and attr.name:
            attr.name += f"_{number}"
    return attrs


class MultiHeadAttention(Layer):
    """Attention over [batch, length, width]. Returns the output, then the weights if needed and the cache if given.

    `key` and `value` are `query` by default, whose shape the output has. `attn_mask` broadcasts to
    [batch, heads, queries, keys]: a float one is added to the scores, and in a bool or integer one 0 hides a key.

    >>> query, memory = paddle.ones([2, 5, 16]), paddle.ones([2, 7, 16])
    >>> nn.MultiHeadAttention(16, num_heads=4)(query, memory, memory).shape
    paddle.Size([2, 5, 16])
    """

    class Cache(NamedTuple):
        """The keys and values so far, as [batch, heads, length, head_dim]. Each call appends to them."""

        k: Tensor
        v: Tensor

    class StaticCache(NamedTuple):
        """Keys and values that are used in place of the inputs'."""

        k: Tensor
        v: Tensor

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        kdim: int | None = None,
        vdim: int | None = None,
        need_weights: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
    ) -> None:
        super().__init__()
        if min(embed_dim, num_heads) < 1 or embed_dim % num_heads:
            raise AssertionError(f"embed_dim must be a positive multiple of num_heads, got {embed_dim} and {num_heads}")
        self.embed_dim, self.kdim, self.vdim = embed_dim, kdim or embed_dim, vdim or embed_dim
        self.num_heads, self.head_dim = num_heads, embed_dim // num_heads
        self.dropout, self.need_weights = dropout, need_weights
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            Linear(size, embed_dim, weight_attr, bias_attr) for size in (embed_dim, self.kdim, self.vdim, embed_dim)
        )

    def _heads(self, x: Tensor) -> Tensor:
        return call("_split_heads", x, heads=self.num_heads)

    def compute_kv(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """The projected keys and values, split into heads."""
        return self._heads(self.k_proj(key)), self._heads(self.v_proj(value))

    def _prepare_qkv(self, query: Tensor, key: Tensor, value: Tensor, cache: Any = None) -> tuple[Any, ...]:
        q = self._heads(self.q_proj(query))
        if isinstance(cache, self.StaticCache):
            return q, *cache, cache
        fresh = self.compute_kv(key, value)
        if cache is None:
            return q, *fresh
        cache = self.Cache(*[call("concat", pair, axis=2) for pair in zip(cache, fresh)])
        return q, *cache, cache

    def gen_cache(self, key: Tensor, value: Tensor | None = None, type: Any = Cache) -> Any:
        """A StaticCache of the projected inputs; or a Cache that starts from `key` and `value`, or empty."""
        if type is self.StaticCache:
            return self.StaticCache(*self.compute_kv(key, key if value is None else value))
        if value is not None:
            return self.Cache(key, value)
        return self.Cache(*[T.zeros([key._shape[0], self.num_heads, 0, self.head_dim], key.dtype) for _ in "kv"])

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        attn_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        key, value = query if key is None else key, query if value is None else value
        q, k, v, *caches = self._prepare_qkv(query, key, value, cache)
        mask, scale = _convert_attention_mask(attn_mask, q._dtype), self.head_dim**-0.5
        mixed, weights = attend_by_head(
            q, k, v, mask, self.dropout, False, self.training, scale, with_weights=self.need_weights
        )
        output = self.out_proj(call("_join_heads", mixed))
        extras = [weights, *caches] if self.need_weights else caches
        return (output, *extras) if extras else output


class _Block(Layer):
    """Attentions and then a feed-forward network. Each has a residual path, and a norm before or after."""

    _attentions: tuple[str, ...]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
        layer_norm_eps: float = 1e-05,
    ) -> None:
        config = {key: value for key, value in locals().items() if key not in ("self", "__class__")}
        super().__init__()
        if dim_feedforward < 1:
            raise AssertionError(f"dim_feedforward must be positive, got {dim_feedforward}")
        self._config, self.normalize_before, self.activation = config, normalize_before, getattr(F, activation)
        parts = len(self._attentions) + 1
        *attrs, last = zip(*[_convert_param_attr_to_list(each, parts) for each in (weight_attr, bias_attr)])
        for name, (weight, bias) in zip(self._attentions, attrs):
            rate = dropout if attn_dropout is None else attn_dropout
            setattr(self, name, MultiHeadAttention(d_model, nhead, rate, weight_attr=weight, bias_attr=bias))
        self.linear1 = Linear(d_model, dim_feedforward, *last)
        self.dropout = Dropout(dropout if act_dropout is None else act_dropout)
        self.linear2 = Linear(dim_feedforward, d_model, *last)
        for number in range(1, parts + 1):
            setattr(self, f"norm{number}", LayerNorm(d_model, layer_norm_eps))
        for number in range(1, parts + 1):
            setattr(self, f"dropout{number}", Dropout(dropout))

    def _attend(
        self, attention: Layer, norm: Layer, dropout: Layer, x: Tensor, memory: Any, mask: Any, cache: Any
    ) -> Any:
        query = norm(x) if self.normalize_before else x
        memory = query if memory is None else memory
        if cache is None:
            change = attention(query, memory, memory, mask)
        else:
            change, cache = attention(query, memory, memory, mask, cache)
        x = x + dropout(change)
        return x if self.normalize_before else norm(x), cache

    def _feed_forward(self, norm: Layer, dropout: Layer, x: Tensor) -> Tensor:
        hidden = self.activation(self.linear1(norm(x) if self.normalize_before else x))
        x = x + dropout(self.linear2(self.dropout(hidden)))
        return x if self.normalize_before else norm(x)


class TransformerEncoderLayer(_Block):
    """Self-attention and a feed-forward network. Given a cache, it returns the new one too.

    It keeps the shape [batch, length, d_model], and takes `MultiHeadAttention`'s masks. `attn_dropout` and
    `act_dropout` are `dropout` by default. `normalize_before` puts each norm before its part, not after the residual
    sum.

    >>> nn.TransformerEncoderLayer(16, nhead=4, dim_feedforward=32)(paddle.ones([2, 5, 16])).shape
    paddle.Size([2, 5, 16])
    """

    _attentions = ("self_attn",)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        x, cache = self._attend(self.self_attn, self.norm1, self.dropout1, src, None, src_mask, cache)
        x = self._feed_forward(self.norm2, self.dropout2, x)
        return x if cache is None else (x, cache)

    def gen_cache(self, src: Tensor) -> Any:
        """An empty cache for the batch of `src`."""
        return self.self_attn.gen_cache(src, type=self.self_attn.Cache)


class TransformerDecoderLayer(_Block):
    """Self-attention, attention to `memory` and a feed-forward network. Given a cache, it returns the new one too.

    The result has the shape of `tgt`, [batch, length, d_model]. The options are those of `TransformerEncoderLayer`.
    """

    _attentions = ("self_attn", "cross_attn")

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        own, static = (None, None) if cache is None else cache
        x, own = self._attend(self.self_attn, self.norm1, self.dropout1, tgt, None, tgt_mask, own)
        x, static = self._attend(self.cross_attn, self.norm2, self.dropout2, x, memory, memory_mask, static)
        x = self._feed_forward(self.norm3, self.dropout3, x)
        return x if cache is None else (x, (own, static))

    def gen_cache(self, memory: Tensor) -> Any:
        """An empty cache for the self-attention, and the projected `memory`."""
        own = self.self_attn.gen_cache(memory, type=self.self_attn.Cache)
        return own, self.cross_attn.gen_cache(memory, memory, type=self.cross_attn.StaticCache)


class _Stack(Layer):
    def __init__(self, first: Layer, num_layers: int, norm: Layer | None) -> None:
        super().__init__()
        self.layers = LayerList([type(first)(**first._config) if depth else first for depth in range(num_layers)])
        self.num_layers, self.norm = num_layers, norm

    def _run(self, x: Tensor, caches: Any, *context: Any, **masks: Any) -> Any:
        fresh = []
        for depth, layer in enumerate(self.layers):
            if caches is None:
                x = layer(x, *context, **masks)
            else:
                x, cache = layer(x, *context, **masks, cache=caches[depth])
                fresh.append(cache)
        x = x if self.norm is None else self.norm(x)
        return x if caches is None else (x, fresh)


class TransformerEncoder(_Stack):
    """`encoder_layer`, more like it with weights of their own, and then `norm`.

    >>> layer = nn.TransformerEncoderLayer(16, nhead=4, dim_feedforward=32)
    >>> nn.TransformerEncoder(layer, num_layers=2)(paddle.ones([2, 5, 16])).shape
    paddle.Size([2, 5, 16])
    """

    def __init__(self, encoder_layer: Layer, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        return self._run(src, cache, src_mask=_convert_attention_mask(src_mask, src._dtype))

    def gen_cache(self, src: Tensor) -> list[Any]:
        """A cache for each layer."""
        return [layer.gen_cache(src) for layer in self.layers]


class TransformerDecoder(_Stack):
    """`decoder_layer`, more like it with weights of their own, and then `norm`."""

    def __init__(self, decoder_layer: Layer, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        own, other = (_convert_attention_mask(mask, tgt._dtype) for mask in (tgt_mask, memory_mask))
        return self._run(tgt, cache, memory, tgt_mask=own, memory_mask=other)

    def gen_cache(self, memory: Tensor, do_zip: bool = False) -> list[Any]:
        """A pair of caches for each layer or, with `do_zip`, the first of every pair and the second of every pair."""
        caches = [layer.gen_cache(memory) for layer in self.layers]
        return list(zip(*caches)) if do_zip else caches


def _for_encoder_and_decoder(attr: Any) -> tuple[Any, Any]:
    """A list holds attributes for self-attention, cross-attention and the feed-forward network, or fewer."""
    if not isinstance(attr, (list, tuple)):
        return attr, attr
    if not 1 <= len(attr) <= 3:
        raise InvalidArgument(f"expected 1, 2 or 3 parameter attributes, got {len(attr)}")
    return [attr[0], attr[-1]], [attr[0], attr[len(attr) == 3], attr[-1]]


class Transformer(Layer):
    """An encoder and a decoder, each with a final norm.

    `src` and `tgt` are [batch, length, d_model], each with its own length, and the result has `tgt`'s shape. Nothing is
    masked by default; `generate_square_subsequent_mask` gives a causal `tgt_mask`.
    """

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
        custom_encoder: Layer | None = None,
        custom_decoder: Layer | None = None,
    ) -> None:
        super().__init__()
        shared = d_model, nhead, dim_feedforward, dropout, activation, attn_dropout, act_dropout, normalize_before
        encoding, decoding = zip(_for_encoder_and_decoder(weight_attr), _for_encoder_and_decoder(bias_attr))
        if custom_encoder is None:
            custom_encoder = TransformerEncoder(
                TransformerEncoderLayer(*shared, *encoding), num_encoder_layers, LayerNorm(d_model)
            )
        if custom_decoder is None:
            custom_decoder = TransformerDecoder(
                TransformerDecoderLayer(*shared, *decoding), num_decoder_layers, LayerNorm(d_model)
            )
        self.encoder, self.decoder, self.d_model, self.nhead = custom_encoder, custom_decoder, d_model, nhead

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
    ) -> Tensor:
        memory = self.encoder(src, src_mask=_convert_attention_mask(src_mask, src._dtype))
        own, other = (_convert_attention_mask(mask, tgt._dtype) for mask in (tgt_mask, memory_mask))
        return self.decoder(tgt, memory, tgt_mask=own, memory_mask=other)

    def generate_square_subsequent_mask(self, length: int) -> Tensor:
        """The mask that hides later positions: minus infinity above the diagonal, else 0."""
        return T.triu(T.full([length, length], -math.inf, get_default_dtype()), 1)
