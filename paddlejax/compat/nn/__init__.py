"""Layers with PyTorch's conventions."""

from __future__ import annotations

import math
from typing import Any

from paddlejax import tensor as T
from paddlejax._eager.tensor import Tensor
from paddlejax.compat.nn import functional
from paddlejax.nn import Layer
from paddlejax.nn import functional as F
from paddlejax.nn.functional._attention import attend
from paddlejax.nn.initializer import Uniform, XavierNormal
from paddlejax.nn.layer._applies import Applies

__all__ = [
    "AvgPool1D", "AvgPool1d", "AvgPool2D", "AvgPool2d", "AvgPool3D", "AvgPool3d", "Linear", "MultiheadAttention",
    "Softmax", "Unfold",
]  # fmt: skip


def _avg_pool(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window."""
    pool = F.avg_pool1d if input.ndim == 3 else F.avg_pool2d if input.ndim == 4 else F.avg_pool3d
    more: Any = {} if divisor_override is None else {"divisor_override": divisor_override}
    return pool(input, kernel_size, stride, padding, ceil_mode=ceil_mode, exclusive=not count_include_pad, **more)


# fmt: off
class AvgPool1D(Applies, function=_avg_pool, takes="kernel_size stride padding ceil_mode count_include_pad"): ...
class AvgPool2D(Applies, function=_avg_pool): ...
class AvgPool3D(Applies, function=_avg_pool): ...
class Unfold(Applies, function=functional.unfold): ...
# fmt: on


AvgPool1d, AvgPool2d, AvgPool3d = AvgPool1D, AvgPool2D, AvgPool3D


class Softmax(Layer):
    """`paddle.softmax` as a layer."""

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return functional.softmax(input, self.dim)


class Linear(Layer):
    """A dense layer whose weight is [out, in]."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = self.create_parameter([out_features, in_features], None, dtype, True, None, device)
        self.bias = self.create_parameter([out_features], bias, dtype, True, None, device)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw them anew, within `in_features ** -0.5` of zero."""
        bound = max(self.in_features, 1) ** -0.5
        for parameter in self.parameters():
            Uniform(-bound, bound)(parameter)

    def forward(self, input: Tensor) -> Tensor:
        return functional.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return self._describe(in_features=self.in_features, out_features=self.out_features, bias=self.bias is not None)


class MultiheadAttention(Layer):
    """Attention over [length, batch, width], unless `batch_first`. A bool mask is true where attention is barred."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if embed_dim % num_heads:
            raise AssertionError(f"num_heads must divide embed_dim, got {num_heads} and {embed_dim}")
        self.embed_dim, self.kdim, self.vdim = embed_dim, kdim or embed_dim, vdim or embed_dim
        self.num_heads, self.head_dim, self.dropout = num_heads, embed_dim // num_heads, dropout
        self.batch_first, self.add_zero_attn = batch_first, add_zero_attn
        joined = self.kdim == self.vdim == embed_dim
        shapes = {"in": [3 * embed_dim, embed_dim], "q": [embed_dim] * 2}
        shapes |= {"k": [embed_dim, self.kdim], "v": [embed_dim, self.vdim]}
        for kind, is_bias in ("weight", False), ("bias", True):
            for part, shape in shapes.items():
                wanted = joined == (part == "in") and (bias or not is_bias)
                setattr(
                    self, f"{part}_proj_{kind}", self.create_parameter(shape[: 2 - is_bias], wanted, dtype, is_bias)
                )
        self.out_proj = Linear(embed_dim, embed_dim, bias, dtype=dtype)
        self.bias_k, self.bias_v = (
            self.create_parameter([1, 1, embed_dim], add_bias_kv, dtype, True, XavierNormal()) for _ in "kv"
        )
        self.to(device)

    def _project(self, number: int, x: Tensor) -> Tensor:
        def own(kind: str) -> Any:
            joined = getattr(self, f"in_proj_{kind}")
            return getattr(self, f"{'qkv'[number]}_proj_{kind}") if joined is None else joined.chunk(3)[number]

        x = functional.linear(x, own("weight"), own("bias"))
        if (extra := (None, self.bias_k, self.bias_v)[number]) is not None:
            x = T.concat([x, extra.expand([x._shape[0], 1, -1])], 1)
        if number and self.add_zero_attn:
            x = T.concat([x, T.zeros_like(x[:, :1])], 1)
        return x.unflatten(2, [self.num_heads, self.head_dim])

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        alone = query.ndim == 2
        inputs = [x[None] if alone else x if self.batch_first else x.swapaxes(0, 1) for x in (query, key, value)]
        queries, keys = inputs[0]._shape[1], inputs[1]._shape[1]
        query, key, value = (self._project(*each) for each in enumerate(inputs))
        if attn_mask is None and is_causal:
            attn_mask = T.ones([queries, keys], "bool").triu(1)
        masks = [] if key_padding_mask is None else [key_padding_mask.reshape([-1, 1, 1, keys])]
        if attn_mask is not None:
            masks.append(attn_mask.unflatten(0, [-1, self.num_heads]) if attn_mask.ndim == 3 else attn_mask)
        added = T.zeros([queries, keys], query.dtype)
        for mask in masks:
            added = T.where(mask, -math.inf, added) if mask._dtype.kind == "b" else added + mask.astype(query.dtype)
        added = functional.pad(added, [0, key._shape[1] - keys])
        result, weights = attend(
            query, key, value, added, self.dropout, False, self.training, with_weights=need_weights
        )
        result = self.out_proj(result.flatten(2))
        result = result[0] if alone else result if self.batch_first else result.swapaxes(0, 1)
        if weights is None:
            return result, None
        weights = weights.mean(1) if average_attn_weights else weights
        return result, weights[0] if alone else weights
