"""Functions of `nn.functional` with PyTorch's conventions."""

from __future__ import annotations

from typing import Any

from paddlejax._eager.tensor import Tensor
from paddlejax.nn import functional as F
from paddlejax.nn.functional._arguments import integers
from paddlejax.tensor import softmax

__all__ = ["linear", "pad", "scaled_dot_product_attention", "softmax", "unfold"]


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`."""
    product = input.matmul(weight, transpose_y=True)
    return product if bias is None else product + bias


def pad(input: Tensor, pad: Any, mode: str = "constant", value: float = 0.0) -> Tensor:
    """Extend `input` by a pair of numbers for each axis, from the last."""
    edges = integers(pad)
    if mode == "constant":
        return F.pad(input, edges + [0] * (2 * input.ndim - len(edges)), value=value, pad_from_left_axis=False)
    added = list(range(5 - input.ndim))
    padded = F.pad(input.unsqueeze(added), edges + [0] * (6 - len(edges)), mode, data_format="NCDHW")
    return padded.squeeze(added) if added else padded


def unfold(input: Tensor, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Tensor:
    """The sliding patches of images, as [batch, channels * window, patches]."""
    sizes = (each.tolist() if isinstance(each, Tensor) else each for each in (kernel_size, stride, padding, dilation))
    return F.unfold(input, *sizes)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Attention for inputs of [batch, heads, length, width]."""
    if is_causal and attn_mask is not None:
        raise RuntimeError("give attn_mask or is_causal, not both")
    query, key, value = (each.swapaxes(-3, -2) for each in (query, key, value))
    result = F.scaled_dot_product_attention(
        query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )
    return result.swapaxes(-3, -2)
