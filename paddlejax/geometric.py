"""Message passing, renumbering and sampling on graphs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from paddlejax import tensor as T
from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.dispatch import call
from paddlejax._eager.symbols import is_open
from paddlejax._eager.tensor import Tensor
from paddlejax.nn.initializer import _generator
from paddlejax.tensor._exports import named
from paddlejax.tensor._operands import new_tensor

__all__ = [
    "reindex_graph", "reindex_heter_graph", "sample_neighbors", "segment_max", "segment_mean", "segment_min",
    "segment_sum", "send_u_recv", "send_ue_recv", "send_uv", "weighted_sample_neighbors",
]  # fmt: skip


def _receiving(reduce_op: str, out_size: Any) -> dict[str, Any]:
    if reduce_op not in ("sum", "mean", "max", "min"):
        raise InvalidArgument(f"reduce_op must be sum, mean, max or min, got {reduce_op!r}")
    return {"reduce_op": reduce_op.upper(), "out_size": [0] if out_size is None else out_size}


def _messaging(x: Tensor, y: Tensor, message_op: str) -> tuple[Tensor, Tensor, str]:
    """The kernels only add and multiply, and need features of one rank."""
    if message_op not in ("add", "sub", "mul", "div"):
        raise InvalidArgument(f"message_op must be add, sub, mul or div, got {message_op!r}")
    y, rank = -y if message_op == "sub" else 1 / (y + 1e-12) if message_op == "div" else y, max(x.ndim, y.ndim, 2)
    x, y = (each.unsqueeze([1] * (rank - each.ndim)) if each.ndim < rank else each for each in (x, y))
    return x, y, "ADD" if message_op in ("add", "sub") else "MUL"


def send_u_recv(
    x: Tensor, src_index: Tensor, dst_index: Tensor, reduce_op: str = "sum", out_size: Any = None, name: Any = None
) -> Tensor:
    """For each of `out_size` nodes, the reduced rows of `x` that its edges bring. A node without any gets zeros."""
    return call("send_u_recv", x, src_index, dst_index, **_receiving(reduce_op, out_size))[0]


def send_ue_recv(
    x: Tensor,
    y: Tensor,
    src_index: Tensor,
    dst_index: Tensor,
    message_op: str = "add",
    reduce_op: str = "sum",
    out_size: Any = None,
    name: str | None = None,
) -> Tensor:
    """`send_u_recv`, where each message is first combined with its edge's row of `y`."""
    x, y, how = _messaging(x, y, message_op)
    return call("send_ue_recv", x, y, src_index, dst_index, message_op=how, **_receiving(reduce_op, out_size))[0]


def send_uv(
    x: Tensor, y: Tensor, src_index: Tensor, dst_index: Tensor, message_op: str = "add", name: Any = None
) -> Tensor:
    """For each edge, its source's row of `x` combined with its destination's row of `y`."""
    x, y, how = _messaging(x, y, message_op)
    return call("send_uv", x, y, src_index, dst_index, message_op=how)


def _segment(how: str) -> Callable[..., Tensor]:
    def reduce(data: Tensor, segment_ids: Tensor, name: str | None = None) -> Tensor:
        if data.stop_gradient or 0 in data._shape:
            return call("segment_pool", data, segment_ids, pooltype=how.upper())[0]
        rows = T.arange(data._shape[0], dtype=segment_ids.dtype)  # That op runs on the host, and has no gradient.
        last = segment_ids[-1:]  # Read before any arithmetic, which would make it wait for all pending work.
        return send_u_recv(data, rows, segment_ids, how, (last if is_open(last) else last.item()) + 1)

    return named(reduce, f"segment_{how}", f"The {how} of the rows that share each of the sorted `segment_ids`.")


segment_sum, segment_mean, segment_max, segment_min = map(_segment, ("sum", "mean", "max", "min"))


def reindex_heter_graph(
    x: Tensor,
    neighbors: Sequence[Tensor],
    count: Sequence[Tensor],
    value_buffer: Any = None,
    index_buffer: Any = None,
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """`reindex_graph` for several kinds of edge, which share one numbering."""
    nodes = np.concatenate([x.numpy().ravel(), *[each.numpy().ravel() for each in neighbors]])
    _, firsts, places = np.unique(nodes, return_index=True, return_inverse=True)
    sources = np.argsort(np.argsort(firsts))[places[x.size :]]
    targets = np.concatenate([np.arange(x.size).repeat(each.numpy().ravel()) for each in count])
    return tuple(new_tensor(each, x.dtype) for each in (sources, targets, nodes[np.sort(firsts)]))


def reindex_graph(
    x: Tensor, neighbors: Tensor, count: Tensor, value_buffer: Any = None, index_buffer: Any = None, name: Any = None
) -> tuple[Tensor, ...]:
    """Number the nodes from 0, `x` first. Returns the edges' new sources and destinations, and the old numbers.

    The buffers are tuning hints, and do nothing.
    """
    return reindex_heter_graph(x, [neighbors], [count])


def weighted_sample_neighbors(
    row: Tensor,
    colptr: Tensor,
    edge_weight: Tensor | None,
    input_nodes: Tensor,
    sample_size: int = -1,
    eids: Tensor | None = None,
    return_eids: bool = False,
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """`sample_neighbors`, where an edge is drawn in proportion to its weight."""
    if return_eids and eids is None:
        raise InvalidArgument("return_eids needs eids")
    starts, random, chosen = colptr.numpy().ravel(), _generator(), [np.zeros(0, int)]
    weights = None if edge_weight is None else edge_weight.numpy().ravel().astype(float)
    for node in input_nodes.numpy().ravel():
        edges = np.arange(starts[node], starts[node + 1])
        if 0 <= sample_size < len(edges):
            edges = random.choice(
                edges, sample_size, False, None if weights is None else weights[edges] / weights[edges].sum()
            )
        chosen.append(edges)
    found = [new_tensor(each.numpy().ravel()[np.concatenate(chosen)]) for each in (row, eids) if each is not None]
    return found[0], new_tensor(list(map(len, chosen[1:])), "int32"), *found[1 : 1 + return_eids]


def sample_neighbors(
    row: Tensor,
    colptr: Tensor,
    input_nodes: Tensor,
    sample_size: int = -1,
    eids: Tensor | None = None,
    return_eids: bool = False,
    perm_buffer: Any = None,
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """At most `sample_size` neighbours of each node in a CSC graph, and their counts. `perm_buffer` does nothing."""
    return weighted_sample_neighbors(row, colptr, None, input_nodes, sample_size, eids, return_eids)
