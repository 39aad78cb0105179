"""Collectives with gradients, for ranks that split a layer and all compute the same loss.

Each is a pair of moves, one for the value and one for its gradient. A `group` of None is the whole job.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from paddlejax._core.errors import InvalidArgument, Unimplemented
from paddlejax._eager.modes import casting
from paddlejax._eager.tensor import Tensor, wrap
from paddlejax.autograd import PyLayer, PyLayerContext
from paddlejax.distributed import _collectives
from paddlejax.distributed._collectives import ReduceOp
from paddlejax.distributed._groups import Group, init_parallel_env
from paddlejax.nn import functional as F
from paddlejax.tensor import concat, stack

Move = Callable[[Tensor, Group, int], Tensor]  # The number is the axis that the ranks split.


def kept(x: Tensor, group: Group, axis: int) -> Tensor:
    return wrap(x._value())


def summed(x: Tensor, group: Group, axis: int = 0, op: int = ReduceOp.SUM) -> Tensor:
    _collectives.all_reduce(total := wrap(x._value()), op, group)
    return total


def joined(x: Tensor, group: Group, axis: int) -> Tensor:
    parts: list[Tensor] = []
    _collectives.all_gather(parts, x, group)
    return concat(parts, axis)


def own_part(x: Tensor, group: Group, axis: int) -> Tensor:
    return wrap(_parts(x, group, axis)[group.rank]._value())


def own_part_of_sum(x: Tensor, group: Group, axis: int) -> Tensor:
    parts = _parts(x, group, axis)
    _collectives.reduce_scatter(own := wrap(parts[0]._value()), parts, group=group)
    return own


def _parts(x: Tensor, group: Group, axis: int) -> list[Tensor]:
    share_of(x._shape[axis], group, f"axis {axis}")
    return wrap(x._value()).split(group.nranks, axis)


def share_of(size: int, group: Group, what: str) -> int:
    """Each rank's share of `size`, which must be even."""
    if size % group.nranks:
        raise InvalidArgument(f"{what} has size {size}, which {group.nranks} ranks cannot share evenly")
    return size // group.nranks


class _Pair(PyLayer):
    @staticmethod
    def forward(ctx: PyLayerContext, x: Tensor, there: Move, back: Move, group: Group, axis: int) -> Tensor:
        vars(ctx)["back"] = functools.partial(paired, there=back, back=there, group=group, axis=axis)
        with casting(None):
            return there(x, group, axis)

    @staticmethod
    def backward(ctx: PyLayerContext, *grads: Tensor) -> Tensor:
        return vars(ctx)["back"](*grads)


def paired(x: Tensor, there: Move, back: Move, group: Group | None, axis: int = -1) -> Tensor:
    """`there(x)`, whose gradient goes through `back`."""
    group = group or init_parallel_env()
    return _Pair.apply(x, there, back, group, axis) if group.nranks > 1 else x


def _c_identity(tensor: Tensor, group: Group | None = None, skip_c_identity_dynamic: bool = False) -> Tensor:
    """`tensor`, whose gradient is summed over the ranks. The flag is a hint, and does nothing."""
    return paired(tensor, kept, summed, group)


def _mp_allreduce(tensor: Tensor, op: int = ReduceOp.SUM, group: Group | None = None, **hints: bool) -> Tensor:
    """The sum of the ranks' tensors. The hints choose Paddle's streams, and do nothing."""
    if op != ReduceOp.SUM:
        raise Unimplemented("_mp_allreduce with another op than ReduceOp.SUM")
    return paired(tensor, summed, kept, group)


def _c_concat(tensor: Tensor, group: Group | None = None) -> Tensor:
    """The ranks' tensors, joined along the last axis."""
    return paired(tensor, joined, own_part, group)


def _c_split(tensor: Tensor, group: Group | None = None) -> Tensor:
    """This rank's part of the last axis."""
    return paired(tensor, own_part, joined, group)


def _localised(ids: Tensor, start: int, count: int) -> tuple[Tensor, Tensor]:
    """The ids as positions among `count` from `start`, and which of them are there."""
    return (ids - start).clip(0, count - 1), _is_below(ids - start, count)


def _is_below(ids: Tensor, limit: int) -> Tensor:
    """Callers leave the other ids out of range, so that the lookup refuses them and no value is read here."""
    return (ids >= 0) & (ids < limit)


def _c_lookup_table(
    table: Tensor, index: Tensor, start_index: int = 0, vocab_size: int = -1, name: str | None = None
) -> Tensor:
    """Rows of a table whose first id is `start_index`, and zeros for the ids that it lacks.

    With `vocab_size`, an id that no rank has is an error.
    """
    positions, is_here = _localised(index, start_index, table._shape[0])
    if vocab_size >= 0:
        positions = _is_below(index, vocab_size).where(positions, index)
    rows = F.embedding(positions, table)
    return rows.masked_fill(~is_here.unsqueeze(-1), 0)


def split_cross_entropy(logits: Tensor, label: Tensor, group: Group, ignore_index: int) -> tuple[Tensor, Tensor]:
    """The loss and the softmax of logits whose classes are split over the ranks, which exchange three numbers a row."""
    count = logits._shape[-1]
    with casting(None):
        wide = logits.astype("float32") if logits._dtype.itemsize < 4 else logits
        shifted = wide - summed(wide.max(-1, keepdim=True), group, op=ReduceOp.MAX)
        positions, is_here = _localised(label, group.rank * count, count)
        is_ignored = label == ignore_index
        positions = (is_ignored | _is_below(label, count * group.nranks)).where(positions, label.abs() + count)
        powers, chosen = shifted.exp(), shifted.take_along_axis(positions, -1, broadcast=False).masked_fill(~is_here, 0)
        total, chosen = _mp_allreduce(stack([powers.sum(-1, keepdim=True), chosen]), group=group).unbind()
        loss = (total.log() - chosen).masked_fill(is_ignored, 0)
        return loss.astype(logits.dtype), (powers / total).detach().astype(logits.dtype)


def _c_softmax_with_cross_entropy(
    logits: Tensor, label: Tensor, group: Group | None = None, return_softmax: bool = False, ignore_index: int = -100
) -> Tensor | tuple[Tensor, Tensor]:
    """`ParallelCrossEntropy`. As in Paddle, no gradient passes through the softmax that it may return."""
    label = label.unsqueeze(-1) if label.ndim < logits.ndim else label
    both = split_cross_entropy(logits, label, group or init_parallel_env(), ignore_index)
    return both if return_softmax else both[0]
