"""Fused softmaxes, and the older spellings of `paddle.geometric`."""

from __future__ import annotations

from typing import Any

from paddlejax import geometric
from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.dispatch import call
from paddlejax._eager.tensor import Tensor
from paddlejax.tensor._exports import export


def softmax_mask_fuse(x: Tensor, mask: Tensor, name: str | None = None) -> Tensor:
    """The softmax of `x + mask`."""
    return call("fused_softmax_mask", x, mask)


def softmax_mask_fuse_upper_triangle(x: Tensor) -> Tensor:
    """The softmax of each row up to the diagonal."""
    return call("fused_softmax_mask_upper_triangle", x)


def identity_loss(x: Tensor, reduction: str | int = "none") -> Tensor:
    """`x` itself, its sum or its mean."""
    if reduction not in ("sum", 0, "mean", 1, "none", 2):
        raise InvalidArgument(f"reduction must be sum, mean or none, got {reduction!r}")
    return x.sum() if reduction in ("sum", 0) else x.mean() if reduction in ("mean", 1) else x


def graph_send_recv(
    x: Tensor, src_index: Tensor, dst_index: Tensor, pool_type: str = "sum", out_size: Any = None, name: Any = None
) -> Tensor:
    """`paddle.geometric.send_u_recv`."""
    return geometric.send_u_recv(x, src_index, dst_index, pool_type, out_size)


def graph_reindex(
    x: Tensor,
    neighbors: Tensor,
    count: Tensor,
    value_buffer: Any = None,
    index_buffer: Any = None,
    flag_buffer_hashtable: bool = False,
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """`paddle.geometric.reindex_graph`. `count` may hold several kinds of edge, one after another."""
    return geometric.reindex_heter_graph(x, [neighbors], count.reshape([-1, x.size]).unbind())


def graph_sample_neighbors(
    row: Tensor,
    colptr: Tensor,
    input_nodes: Tensor,
    eids: Tensor | None = None,
    perm_buffer: Any = None,
    sample_size: int = -1,
    return_eids: bool = False,
    flag_perm_buffer: bool = False,
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """`paddle.geometric.sample_neighbors`."""
    return geometric.sample_neighbors(row, colptr, input_nodes, sample_size, eids, return_eids)


__all__ = export(globals())
