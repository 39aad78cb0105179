"""The fused layers, with Paddle's names and layouts for their weights."""

from __future__ import annotations

from typing import Any

from paddlejax._core.errors import Unimplemented
from paddlejax._eager.tensor import Tensor
from paddlejax.incubate.nn import functional as F
from paddlejax.nn import Layer
from paddlejax.nn.initializer import Constant
from paddlejax.nn.layer._applies import Applies

__all__ = [
    "FusedBiasDropoutResidualLayerNorm", "FusedDropoutAdd", "FusedFeedForward", "FusedLinear",
    "FusedMultiHeadAttention", "FusedTransformerEncoderLayer",
]  # fmt: skip


class FusedDropoutAdd(Applies, function=F.fused_dropout_add, inputs=2): ...


class _Fused(Layer):
    def __init__(self, nranks: int = 1, ring_id: int = -1) -> None:
        super().__init__()
        if (nranks, ring_id) != (1, -1):
            raise Unimplemented(f"{type(self).__name__} with nranks or a ring_id")

    def _affine(self, shape: list[int], width: list[int], weight_attr: Any, bias_attr: Any) -> tuple[Any, Any]:
        return self.create_parameter(shape, weight_attr), self.create_parameter(width, bias_attr, is_bias=True)

    def _norm(self, width: int, scale_attr: Any, bias_attr: Any, is_used: bool = True) -> tuple[Any, Any]:
        if not is_used:
            return None, None
        scale = self.create_parameter([width], scale_attr, default_initializer=Constant(1.0))
        return scale, self.create_parameter([width], bias_attr, is_bias=True)


class FusedLinear(_Fused):
    """A linear layer, whose weight may be stored transposed."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Any = None,
        bias_attr: Any = None,
        transpose_weight: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__()
        shape, self.transpose_weight = [in_features, out_features][:: -1 if transpose_weight else 1], transpose_weight
        self.weight, self.bias = self._affine(shape, [out_features], weight_attr, bias_attr)

    def forward(self, input: Tensor) -> Tensor:
        return F.fused_linear(input, self.weight, self.bias, self.transpose_weight)


class FusedBiasDropoutResidualLayerNorm(_Fused):
    """`layer_norm(dropout(x + bias) + residual)`."""

    def __init__(
        self,
        embed_dim: int,
        dropout_rate: float = 0.5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        epsilon: float = 1e-05,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.linear_bias = self.create_parameter([embed_dim], bias_attr, is_bias=True)
        self.ln_scale, self.ln_bias = self._norm(embed_dim, weight_attr, bias_attr)
        self.dropout_rate, self._epsilon = dropout_rate, epsilon

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        weights = self.linear_bias, self.ln_scale, self.ln_bias
        return F.fused_bias_dropout_residual_layer_norm(
            x, residual, *weights, self.dropout_rate, self._epsilon, self.training
        )


class FusedMultiHeadAttention(_Fused):
    """Self-attention with its residual connection and layer norm."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout_rate: float = 0.5,
        attn_dropout_rate: float = 0.5,
        kdim: int | None = None,
        vdim: int | None = None,
        normalize_before: bool = False,
        need_weights: bool = False,
        qkv_weight_attr: Any = None,
        qkv_bias_attr: Any = None,
        linear_weight_attr: Any = None,
        linear_bias_attr: Any = None,
        pre_ln_scale_attr: Any = None,
        pre_ln_bias_attr: Any = None,
        ln_scale_attr: Any = None,
        ln_bias_attr: Any = None,
        epsilon: float = 1e-05,
        nranks: int = 1,
        ring_id: int = -1,
        transpose_qkv_wb: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(nranks, ring_id)
        if need_weights or embed_dim % num_heads or not {kdim, vdim} <= {None, embed_dim}:
            raise AssertionError(
                "num_heads must divide embed_dim, which kdim and vdim must equal, without need_weights"
            )
        width = [3 * embed_dim] if transpose_qkv_wb else [3, num_heads, embed_dim // num_heads]
        shape = [embed_dim, *width] if transpose_qkv_wb else [*width, embed_dim]
        self.qkv_weight, self.qkv_bias = self._affine(shape, width, qkv_weight_attr, qkv_bias_attr)
        self.linear_weight, self.linear_bias = self._affine(
            [embed_dim] * 2, [embed_dim], linear_weight_attr, linear_bias_attr
        )
        self.pre_ln_scale, self.pre_ln_bias = self._norm(
            embed_dim, pre_ln_scale_attr, pre_ln_bias_attr, normalize_before
        )
        self.ln_scale, self.ln_bias = self._norm(embed_dim, ln_scale_attr, ln_bias_attr, not normalize_before)
        self._options: dict[str, Any] = {
            "pre_layer_norm": normalize_before,
            "pre_ln_epsilon": epsilon,
            "ln_epsilon": epsilon,
        }
        self._options |= {"dropout_rate": dropout_rate, "attn_dropout_rate": attn_dropout_rate}
        self._options |= {"num_heads": num_heads, "transpose_qkv_wb": transpose_qkv_wb}

    def forward(
        self, query: Tensor, key: Any = None, value: Any = None, attn_mask: Any = None, cache: Any = None
    ) -> Any:
        if any(each is not None and each is not query for each in (key, value)):
            raise Unimplemented("FusedMultiHeadAttention with a key or a value other than its query")
        if attn_mask is not None and not attn_mask.is_floating_point():
            attn_mask = (attn_mask.astype(query.dtype) - 1) * 1e9
        given = {"cache_kv": cache, "attn_mask": attn_mask, "training": self.training}
        return F.fused_multi_head_attention(query, **self._parameters, **self._options, **given)


class FusedFeedForward(_Fused):
    """A transformer's two linear layers, with their residual connection and layer norm."""

    def __init__(
        self,
        d_model: int,
        dim_feedforward: int,
        dropout_rate: float = 0.1,
        epsilon: float = 1e-05,
        activation: str = "relu",
        act_dropout_rate: float | None = None,
        normalize_before: bool = False,
        linear1_weight_attr: Any = None,
        linear1_bias_attr: Any = None,
        linear2_weight_attr: Any = None,
        linear2_bias_attr: Any = None,
        ln1_scale_attr: Any = None,
        ln1_bias_attr: Any = None,
        ln2_scale_attr: Any = None,
        ln2_bias_attr: Any = None,
        nranks: int = 1,
        ring_id: int = -1,
        name: str | None = None,
    ) -> None:
        super().__init__(nranks, ring_id)
        sizes = [d_model, dim_feedforward]
        self._linear1_weight, self._linear1_bias = self._affine(
            sizes, sizes[1:], linear1_weight_attr, linear1_bias_attr
        )
        self._linear2_weight, self._linear2_bias = self._affine(
            sizes[::-1], sizes[:1], linear2_weight_attr, linear2_bias_attr
        )
        self._ln1_scale, self._ln1_bias = self._norm(d_model, ln1_scale_attr, ln1_bias_attr, normalize_before)
        self._ln2_scale, self._ln2_bias = self._norm(d_model, ln2_scale_attr, ln2_bias_attr, not normalize_before)
        rates = dropout_rate if act_dropout_rate is None else act_dropout_rate, dropout_rate
        self._options = *rates, activation, epsilon, epsilon, normalize_before

    def forward(self, src: Tensor, cache: Any = None) -> Tensor:
        given: list[Any] = [self._linear1_weight, self._linear2_weight, self._linear1_bias, self._linear2_bias]
        given += self._ln1_scale, self._ln1_bias, self._ln2_scale, self._ln2_bias, *self._options, self.training
        return F.fused_feedforward(src, *given)


class FusedTransformerEncoderLayer(Layer):
    """`FusedMultiHeadAttention`, then `FusedFeedForward`. Each `_attr` may be a pair, with one for each."""

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout_rate: float = 0.1,
        activation: str = "relu",
        attn_dropout_rate: float | None = None,
        act_dropout_rate: float | None = None,
        normalize_before: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
    ) -> None:
        super().__init__()
        first, second = zip(
            *[each if isinstance(each, (list, tuple)) else [each] * 2 for each in (weight_attr, bias_attr)]
        )
        rates = dropout_rate, dropout_rate if attn_dropout_rate is None else attn_dropout_rate
        self.fused_attn = FusedMultiHeadAttention(
            d_model, nhead, *rates, None, None, normalize_before, False, *first * 4
        )
        options = dropout_rate, 1e-5, activation, act_dropout_rate, normalize_before
        self.ffn = FusedFeedForward(d_model, dim_feedforward, *options, *second * 2)

    def forward(self, src: Tensor, src_mask: Any = None, cache: Any = None) -> Any:
        attended = self.fused_attn(src, attn_mask=src_mask, cache=cache)
        return self.ffn(attended) if cache is None else (self.ffn(attended[0]), attended[1])
