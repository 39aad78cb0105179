"""Messages along the edges of a graph, and reductions of rows by segment."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import lax

from paddlejax._core.errors import InvalidArgument
from paddlejax.ops.axes import is_inexact
from paddlejax.ops.declaration import Array, IntArray, Namespace
from paddlejax.ops.registry import IndexRange, kernel
from paddlejax.ops.scattering import _check_integers, _combine


def _received(rows: Array, targets: Array, count: int, how: str, xp: Namespace) -> tuple[Array, Array]:
    """The rows reduced by target, and how many each target got. One that got none holds 0."""
    if how not in ("SUM", "MEAN", "MAX", "MIN"):
        raise ValueError(f"the reduction must be SUM, MEAN, MAX or MIN, got {how!r}")
    targets, shape = targets.reshape(-1), (count, *rows.shape[1:])
    counts = _combine(xp.zeros(count, "int32"), targets, 1, "add", xp)
    column = counts.reshape(count, *[1] * (rows.ndim - 1))
    if how in ("MAX", "MIN"):
        low, high = (-np.inf, np.inf) if is_inexact(rows) else (np.iinfo(rows.dtype).min, np.iinfo(rows.dtype).max)
        fixed = rows if xp is np else lax.stop_gradient(rows)
        best = _combine(xp.full(shape, low if how == "MAX" else high, rows.dtype), targets, fixed, how.lower(), xp)
        if xp is not np and is_inexact(rows):  # Each of several equal messages gets the whole gradient.
            wins = (fixed == best[targets]) & xp.isfinite(fixed)
            best = best.at[targets].add(xp.where(wins, rows - fixed, 0))
        return xp.where(column > 0, best, 0), counts
    total = _combine(xp.zeros(shape, rows.dtype), targets, rows, "add", xp)
    return (total if how == "SUM" else (total / xp.maximum(column, 1).astype(rows.dtype)).astype(rows.dtype)), counts


def _message(x: Array, y: Array, how: str) -> Array:
    """The axes after the first broadcast from the end."""
    if how not in ("ADD", "MUL"):
        raise ValueError(f"message_op must be ADD or MUL, got {how!r}")
    rank = max(x.ndim, y.ndim)
    x, y = (each.reshape(each.shape[0], *[1] * (rank - each.ndim), *each.shape[1:]) for each in (x, y))
    return x + y if how == "ADD" else x * y


def _node_count(x: Array, out_size: IntArray) -> int:
    return out_size[0] if out_size and out_size[0] > 0 else x.shape[0]


def _check_edges(src_index: Array, dst_index: Array, **_: object) -> None:
    _check_integers(src_index, dst_index)
    if src_index.size != dst_index.size:
        raise ValueError(f"src_index and dst_index must be equally long, got {src_index.size} and {dst_index.size}")


def _edge_range(x: Array, src_index: Array, dst_index: Array, **args: Array) -> IndexRange:
    xp = src_index.__array_namespace__()
    targets = _node_count(x, args["out_size"]) if "out_size" in args else args["y"].shape[0]
    return IndexRange(xp.stack([src_index.reshape(-1), dst_index.reshape(-1)], 1), 0, xp.asarray([x.shape[0], targets]))


@kernel(check=_check_edges, indices=_edge_range, index_error=InvalidArgument)
def send_u_recv(
    x: Array,
    src_index: Array,
    dst_index: Array,
    *,
    reduce_op: str = "SUM",
    out_size: IntArray = (0,),
    xp: Namespace = jnp,
) -> tuple[Array, Array]:
    return _received(xp.take(x, src_index.reshape(-1), 0), dst_index, _node_count(x, out_size), reduce_op, xp)


@kernel(check=_check_edges, indices=_edge_range, index_error=InvalidArgument)
def send_ue_recv(
    x: Array,
    y: Array,
    src_index: Array,
    dst_index: Array,
    *,
    message_op: str = "ADD",
    reduce_op: str = "SUM",
    out_size: IntArray = (0,),
    xp: Namespace = jnp,
) -> tuple[Array, Array]:
    rows = _message(xp.take(x, src_index.reshape(-1), 0), y, message_op)
    return _received(rows, dst_index, _node_count(x, out_size), reduce_op, xp)


@kernel(check=_check_edges, indices=_edge_range, index_error=InvalidArgument)
def send_uv(
    x: Array, y: Array, src_index: Array, dst_index: Array, *, message_op: str = "ADD", xp: Namespace = jnp
) -> Array:
    return _message(xp.take(x, src_index.reshape(-1), 0), xp.take(y, dst_index.reshape(-1), 0), message_op)


@kernel(host=True)
def segment_pool(x: Array, segment_ids: Array, *, pooltype: str = "SUM") -> tuple[Array, Array]:
    """The last id sets the result's length. For a gradient, give that length to `send_u_recv`."""
    ids = segment_ids.reshape(-1)
    if len(ids) != len(x) or (np.diff(ids, prepend=0) < 0).any():
        raise ValueError(f"segment_ids must be {len(x)} sorted numbers, none negative")
    pooled, counts = _received(x, ids, int(ids.max(initial=-1)) + 1, pooltype, np)
    return pooled, counts[:, None].astype(x.dtype)
