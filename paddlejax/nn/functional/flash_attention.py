"""FlashAttention's interfaces, as bounds and masks on ordinary attention. Inputs are [batch, length, heads, width].

With `causal`, the last query goes with the last key. `rng_name` and the longest lengths are hints, and do nothing.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from paddlejax import tensor as T
from paddlejax._core.errors import InvalidArgument, Unimplemented
from paddlejax._eager.symbols import Dim
from paddlejax._eager.tensor import Tensor
from paddlejax.nn.functional._attention import attend, scaled_dot_product_attention  # noqa: F401

__all__ = [
    "flash_attention_v3_varlen", "flash_attn_qkvpacked", "flash_attn_varlen_qkvpacked", "flashmask_attention",
    "sdp_kernel", "sparse_attention",
]  # fmt: skip

Result = tuple[Tensor, Tensor | None]
Spans = tuple[Tensor, Tensor]  # For each query, the first and the last key that it sees.


def _refuse(**options: Any) -> None:
    for name, value in options.items():
        if isinstance(value, Tensor) or value:
            raise Unimplemented(f"flash attention with {name}")


def _narrowed(spans: Spans, own: Tensor, causal: bool, window: Any = None) -> Spans:
    """To the keys around each query's `own`. -1 leaves a side of the window open."""
    left, right = (-1, -1) if window is None else (window, window) if isinstance(window, int) else window
    (first, last), right = spans, 0 if causal else right
    return first if left < 0 else T.maximum(first, own - left), last if right < 0 else T.minimum(last, own + right)


def _band(query: Tensor, key: Tensor, causal: bool, window: Any = None) -> Spans:
    own = T.arange(query._shape[1]) + (key._shape[1] - query._shape[1])
    return _narrowed((T.zeros_like(own), T.zeros_like(own) + (key._shape[1] - 1)), own, causal, window)


def _sequences(query: Tensor, starts_q: Tensor, starts_k: Tensor, causal: bool, window: Any = None) -> Spans:
    """For sequences that lie end to end."""
    rows, ends_q, starts_k = T.arange(query._shape[0]), starts_q[1:].astype("int64"), starts_k.astype("int64")
    owners = T.searchsorted(ends_q, rows, right=True)  # Rows past the last sequence get no keys.
    within = owners.clip(max=ends_q.size - 1)
    ends_k = starts_k[within + 1]
    return _narrowed((starts_k[owners], ends_k - 1), rows - ends_q[within] + ends_k, causal, window)


def _spanned(
    qkv: Sequence[Tensor], spans: Spans, dropout: float, training: bool, scale: float | None, with_weights: bool = False
) -> Result:
    """`spans` are [queries] or [batch, queries]. A query that may see no key gives zeros."""
    (query, key, value), sees = qkv, spans[0] <= spans[1]
    first, last = ((each * sees.astype("int64"))[..., None, :, None] for each in spans)
    result, weights = attend(
        query, key, value, None, dropout, False, training, scale, spans=(first, last), with_weights=with_weights
    )
    return result * sees[..., None, None].astype(result.dtype), weights


def _masked(qkv: Sequence[Tensor], allowed: Tensor, dropout: float, training: bool, scale: float | None) -> Tensor:
    """A query that may see no key gives zeros."""
    sees = allowed.any(-1, keepdim=True)
    query, key, value = qkv
    result = attend(query, key, value, allowed | ~sees, dropout, False, training, scale)[0]
    return result * sees.transpose([0, 2, 1, 3]).astype(result.dtype)


def _unpacked(qkv: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From [..., groups + 2, key heads, width]. Each group of query heads uses all the key heads."""
    repeats = [1] * (qkv.ndim - 3) + [qkv._shape[-3] - 2, 1]
    return qkv[..., :-2, :, :].flatten(-3, -2), qkv[..., -2, :, :].tile(repeats), qkv[..., -1, :, :].tile(repeats)


def sdp_kernel(enable_math: bool = False, enable_flash: bool = True, enable_mem_efficient: bool = True) -> Any:
    """A tuning hint for a `with` block, which does nothing."""
    return contextlib.nullcontext()


def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    *,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    training: bool = True,
    name: str | None = None,
    softmax_scale: float | None = None,
) -> Result:
    """The result, and the weights or None."""
    _refuse(fixed_seed_offset=fixed_seed_offset)
    length = query._shape[1]
    if causal and (length != key._shape[1] or isinstance(length, Dim)):  # Any two unknown lengths compare equal.
        spans = _band(query, key, causal)
        return _spanned((query, key, value), spans, dropout, training, softmax_scale, return_softmax)
    return attend(query, key, value, None, dropout, causal, training, softmax_scale, with_weights=return_softmax)


def flash_attn_qkvpacked(
    qkv: Tensor,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    *,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    training: bool = True,
    name: str | None = None,
) -> Result:
    """`flash_attention` of one tensor of [batch, length, groups + 2, key heads, width]."""
    _refuse(fixed_seed_offset=fixed_seed_offset)
    return flash_attention(*_unpacked(qkv), dropout, causal, return_softmax, training=training)


def flash_attn_unpadded(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    scale: float,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    training: bool = True,
    name: str | None = None,
) -> Result:
    """Attention within sequences that lie end to end, as [rows, heads, width], and start at the given offsets."""
    _refuse(fixed_seed_offset=fixed_seed_offset, return_softmax=return_softmax)
    spans = _sequences(query, cu_seqlens_q, cu_seqlens_k, causal)
    return _spanned((query[None], key[None], value[None]), spans, dropout, training, scale)[0][0], None


def flash_attn_varlen_qkvpacked(
    qkv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    scale: float,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    varlen_padded: bool = True,
    training: bool = True,
    name: str | None = None,
) -> Result:
    """`flash_attn_unpadded` of one packed tensor. If `varlen_padded`, each sequence takes `max_seqlen_q` rows."""
    _refuse(fixed_seed_offset=fixed_seed_offset, return_softmax=return_softmax)
    if not varlen_padded:
        query, key, value = _unpacked(qkv)
        lengths = cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k
        return flash_attn_unpadded(query, key, value, *lengths, scale, dropout, causal, training=training)
    query, key, value = _unpacked(qkv.unflatten(0, [-1, max_seqlen_q]))
    asked, answered = (each.diff().astype("int64")[:, None] for each in (cu_seqlens_q, cu_seqlens_k))
    first, last = _band(query, key, causal)
    spans = T.where(T.arange(max_seqlen_q) < asked, first, first + max_seqlen_q), T.minimum(last, answered - 1)
    return _spanned((query, key, value), spans, dropout, training, scale)[0].flatten(0, 1), None


def flash_attention_v3_varlen(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: Any = (-1, -1),
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
) -> Result:
    """`flash_attn_unpadded` with a window, and None for the log-sum-exp. The last three arguments are tuning hints."""
    _refuse(seqused_q=seqused_q, seqused_k=seqused_k, qv=qv, softcap=softcap)
    _refuse(q_descale=q_descale, k_descale=k_descale, v_descale=v_descale)
    spans = _sequences(query, cu_seqlens_q, cu_seqlens_k, causal, window_size)
    return _spanned((query[None], key[None], value[None]), spans, 0.0, False, softmax_scale)[0][0], None


def flashmask_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    startend_row_indices: Tensor | None = None,
    *,
    dropout: float = 0.0,
    causal: bool = False,
    window_size: Any = None,
    return_softmax_lse: bool = False,
    return_seed_offset: bool = False,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    training: bool = True,
    name: str | None = None,
    softmax_scale: float | None = None,
    block_mask: Tensor | None = None,
) -> Tensor:
    """Attention in which each key is hidden from ranges of queries, given as [batch, key heads, keys, bounds].

    With `causal` the bounds are a start, or a start and an end. Otherwise they are the start of a range that runs to
    the last query and the end of one that runs from the first, or the starts and ends of two ranges.
    """
    _refuse(return_softmax_lse=return_softmax_lse, return_seed_offset=return_seed_offset)
    _refuse(fixed_seed_offset=fixed_seed_offset, block_mask=block_mask)
    first, last = spans = _band(query, key, causal, window_size)
    if (bounds := startend_row_indices) is None:
        return _spanned((query, key, value), spans, dropout, training, softmax_scale)[0]
    if bounds.ndim != 4 or bounds._shape[3] not in ((1, 2) if causal else (2, 4)):
        raise InvalidArgument(f"startend_row_indices of shape {bounds.shape} do not suit causal={causal}")
    if bounds._shape[1] > 1:
        bounds = bounds.repeat_interleave(query._shape[2] // bounds._shape[1], 1)
    rows, columns = T.arange(query._shape[1], dtype=bounds.dtype).unsqueeze(1), T.arange(key._shape[1])
    allowed = (columns >= first[:, None]) & (columns <= last[:, None])
    past = [rows >= each.unsqueeze(2) for each in bounds.unbind(3)]
    if len(past) == 1 or (len(past) == 2 and not causal):
        allowed = allowed & ~past[0] & (past[1] if past[1:] else allowed)
    else:
        for started, ended in zip(past[::2], past[1::2]):
            allowed = allowed & (ended | ~started)
    return _masked((query, key, value), allowed, dropout, training, softmax_scale)


def sparse_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sparse_csr_offset: Tensor,
    sparse_csr_columns: Tensor,
    key_padding_mask: Tensor | None = None,
    attn_mask: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Attention for [batch, heads, length, width], at each head's CSR entries where neither mask is 0."""
    entries = T.arange(sparse_csr_columns._shape[-1], dtype=sparse_csr_offset.dtype)
    rows = (entries.unsqueeze(1) >= sparse_csr_offset[:, :, None, 1:]).sum(-1)  # Unused entries get a row of their own.
    batch, heads, length = query._shape[:3]
    places = rows * length + sparse_csr_columns.astype("int64")
    allowed = T.zeros([batch, heads, (length + 1) * length]).put_along_axis(places, 1.0, 2, broadcast=False)
    allowed = allowed.unflatten(2, [-1, length])[:, :, :length] != 0
    if key_padding_mask is not None:
        allowed &= key_padding_mask[:, None, None] != 0
    if attn_mask is not None:
        allowed &= attn_mask != 0
    return _masked([each.swapaxes(1, 2) for each in (query, key, value)], allowed, 0.0, False, None).swapaxes(1, 2)
