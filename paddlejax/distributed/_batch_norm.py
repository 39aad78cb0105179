"""Batch norm over the batches of all processes, which may differ in size."""

from __future__ import annotations

import math
from typing import Any

from paddlejax._eager.tensor import Tensor
from paddlejax.autograd import PyLayer
from paddlejax.distributed._collectives import all_gather, reduce_scatter
from paddlejax.distributed._groups import get_rank, is_initialized
from paddlejax.nn import SyncBatchNorm
from paddlejax.tensor import concat, full, stack


class _Gathered(PyLayer):
    """A row from each rank. A row's gradient is the sum of every rank's gradient for it."""

    @staticmethod
    def forward(ctx: Any, row: Tensor) -> Tensor:
        rows: list[Tensor] = []
        all_gather(rows, row)
        return stack(rows)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Tensor:
        own = grads[0][get_rank()].clone()
        reduce_scatter(own, grads[0])
        return own


def synchronised_batch_norm(layer: Any, x: Tensor, channel_axis: int) -> Tensor | None:
    """What a `SyncBatchNorm` gives in training. It takes one collective, and one more for its gradient."""
    if not is_initialized():
        return None
    axes = [axis for axis in range(x.ndim) if axis != channel_axis]
    shape = [-1 if axis == channel_axis else 1 for axis in range(x.ndim)]
    count = math.prod(x._shape[axis] for axis in axes)
    wide = x.astype("float64" if x._dtype == "float64" else "float32")
    own_mean = wide.sum(axes) / max(count, 1)
    own = [own_mean, (wide - own_mean.reshape(shape)).square().sum(axes), full([1], count, wide.dtype)]
    means, squares, counts = _Gathered.apply(concat(own)).split([len(each) for each in own], axis=1)
    total = counts.sum().clip(min=1)
    mean = (means * counts).sum(0) / total
    variance = (squares + counts * (means - mean).square()).sum(0) / total
    for running, now in ((layer._mean, mean), (layer._variance, variance)):
        moved = (running * layer._momentum + now * (1 - layer._momentum)).astype(running.dtype)
        running._store((counts.sum() > 0).where(moved, running)._value())  # Every rank's batch may be empty.
    y = (wide - mean.reshape(shape)) * (variance + layer._epsilon).rsqrt().reshape(shape)
    y = y if layer.weight is None else y * layer.weight.reshape(shape)
    return (y if layer.bias is None else y + layer.bias.reshape(shape)).astype(x.dtype)


SyncBatchNorm._across_processes = synchronised_batch_norm
