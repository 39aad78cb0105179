"""Plain spellings of those of our own methods whose source is written for speed, or for several classes at once."""

from __future__ import annotations

from collections.abc import Sequence
from types import FunctionType
from typing import cast

from paddlejax import nn
from paddlejax import tensor as T
from paddlejax._eager.tensor import Tensor
from paddlejax.interop._port import leaves
from paddlejax.interop._port.values import home_of
from paddlejax.nn import functional as F
from paddlejax.nn.layer._applies import Applies
from paddlejax.nn.layer.rnn import _unroll
from paddlejax.nn.layer.transformer import _convert_attention_mask


def _attention(
    self: nn.MultiHeadAttention,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    attn_mask: Tensor | None = None,
    cache: tuple[Tensor, Tensor] | None = None,
) -> object:
    q = self.q_proj(query).reshape([query.shape[0], -1, self.num_heads, self.head_dim])
    k = self.k_proj(query if key is None else key).reshape([query.shape[0], -1, self.num_heads, self.head_dim])
    v = self.v_proj(query if value is None else value).reshape([query.shape[0], -1, self.num_heads, self.head_dim])
    if isinstance(cache, self.StaticCache):
        k, v = cache[0].transpose([0, 2, 1, 3]), cache[1].transpose([0, 2, 1, 3])
    elif cache is not None:
        k, v = T.concat([cache[0].transpose([0, 2, 1, 3]), k], 1), T.concat([cache[1].transpose([0, 2, 1, 3]), v], 1)
        cache = k.transpose([0, 2, 1, 3]), v.transpose([0, 2, 1, 3])
    scores = T.einsum("bqhd,bkhd->bhqk", q, k) / self.head_dim**0.5
    if attn_mask is not None:
        scores = scores + _convert_attention_mask(attn_mask, scores.dtype)
    weights = F.dropout(F.softmax(scores), self.dropout, training=self.training)
    output = self.out_proj(T.einsum("bhqk,bkhd->bqhd", weights, v).flatten(2))
    if cache is not None:
        return (output, weights, cache) if self.need_weights else (output, cache)
    return (output, weights) if self.need_weights else output


def _encoder_layer(self: nn.Layer, src: Tensor, src_mask: Tensor | None = None, cache: object = None) -> object:
    if cache is not None:
        x, cache = self._attend(self.self_attn, self.norm1, self.dropout1, src, None, src_mask, cache)
        return self._feed_forward(self.norm2, self.dropout2, x), cache
    if self.normalize_before:
        x = src + self.dropout1(self.self_attn(self.norm1(src), attn_mask=src_mask))
        return x + self.dropout2(self.linear2(self.dropout(self.activation(self.linear1(self.norm2(x))))))
    x = self.norm1(src + self.dropout1(self.self_attn(src, attn_mask=src_mask)))
    return self.norm2(x + self.dropout2(self.linear2(self.dropout(self.activation(self.linear1(x))))))


def _encoder(self: nn.Layer, src: Tensor, src_mask: Tensor | None = None, cache: object = None) -> object:
    if cache is not None:
        return self._run(src, cache, src_mask=src_mask)
    for layer in self.layers:
        src = layer(src, src_mask)
    return src if self.norm is None else self.norm(src)


def _decoder(
    self: nn.Layer,
    tgt: Tensor,
    memory: Tensor,
    tgt_mask: Tensor | None = None,
    memory_mask: Tensor | None = None,
    cache: object = None,
) -> object:
    if cache is not None:
        return self._run(tgt, cache, memory, tgt_mask=tgt_mask, memory_mask=memory_mask)
    for layer in self.layers:
        tgt = layer(tgt, memory, tgt_mask, memory_mask)
    return tgt if self.norm is None else self.norm(tgt)


def _additive_mask(attn_mask: Tensor | None, dtype: object) -> Tensor | None:
    if attn_mask is None or attn_mask.is_floating_point():
        return attn_mask
    return (attn_mask.astype(dtype) - 1) * 1e9


def _sequence(self: nn.Sequential, x: object) -> object:
    for layer in self:
        x = layer(x)
    return x


def _both_ways(
    self: nn.BiRNN,
    inputs: Tensor,
    initial_states: Sequence[object] | None = None,
    sequence_length: Tensor | None = None,
) -> object:
    first, last = (None, None) if initial_states is None else initial_states
    ahead, first = _unroll(self.cell_fw, inputs, first, sequence_length, self.time_major, False, {})
    behind, last = _unroll(self.cell_bw, inputs, last, sequence_length, self.time_major, True, {})
    return T.concat([ahead, behind], -1), (first, last)


def _initial_states(
    self: nn.RNNCellBase,
    batch_ref: Tensor,
    shape: Sequence | None = None,
    dtype: object = None,
    init_value: float = 0.0,
    batch_dim_idx: int = 0,
) -> object:
    sizes = shape or self.state_shape
    batch = batch_ref.shape[batch_dim_idx]
    if isinstance(sizes[0], int):
        return T.full([batch, *(sizes[1:] if sizes[0] == -1 else sizes)], init_value, dtype)
    return tuple(T.full([batch, *(each[1:] if each[0] == -1 else each)], init_value, dtype) for each in sizes)


_STAND_INS = {
    "_convert_attention_mask": _additive_mask,
    "Sequential.forward": _sequence,
    "BiRNN.forward": _both_ways,
    "RNNCellBase.get_initial_states": _initial_states,
    "MultiHeadAttention.forward": _attention,
    "TransformerEncoderLayer.forward": _encoder_layer,
    "TransformerEncoder.forward": _encoder,
    "TransformerDecoder.forward": _decoder,
}


def of(function: FunctionType) -> FunctionType:
    """The function to translate in place of this one."""
    is_ours = home_of(function).startswith("paddlejax.nn.layer")
    return cast(FunctionType, _STAND_INS.get(function.__code__.co_qualname, function) if is_ours else function)


def as_class(layer: nn.Layer) -> nn.Layer:
    """The layer itself if it has a `forward` of the user's, and otherwise a model around it."""
    if leaves.runs_as(layer, nn.Sequential):
        return type(type(layer).__name__, (Sequential,), {})(layer)
    return Model(layer) if leaves.is_native(layer) or isinstance(layer, Applies) else layer


class Sequential(nn.Layer):
    def __init__(self, layers: nn.Layer) -> None:
        super().__init__()
        self.layers = nn.LayerList(layers._sub_layers.values())

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x)
        return x


class Model(nn.Layer):
    def __init__(self, layer: nn.Layer) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, *inputs: Tensor) -> object:
        return self.layer(*inputs)
