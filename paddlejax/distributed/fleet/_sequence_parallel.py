"""Between tensor-parallel layers, each rank may keep only its part of the sequence, which is the first axis."""

from __future__ import annotations

from collections.abc import Iterable
from typing import ClassVar

from paddlejax._eager.parameter import Parameter
from paddlejax._eager.tensor import Tensor
from paddlejax.distributed.fleet._model_parallel import ColumnParallelLinear, RowParallelLinear
from paddlejax.distributed.fleet._mp_ops import Move, joined, own_part, own_part_of_sum, paired, summed
from paddlejax.distributed.fleet._topology import group_along
from paddlejax.nn import Layer


class _Op:
    _moves: ClassVar[tuple[Move, Move]]

    @classmethod
    def apply(cls, input: Tensor, axis: int = 0) -> Tensor:
        """The result, over fleet's model axis."""
        group = group_along("model")
        return paired(input, *cls._moves, group, axis) if group.nranks > 1 else input.clone()


class ScatterOp(_Op):
    """This rank's part of a sequence that all have."""

    _moves = own_part, joined


class GatherOp(_Op):
    """The whole sequence, for work that all ranks repeat."""

    _moves = joined, own_part


class AllGatherOp(_Op):
    """The whole sequence, for work that the ranks split."""

    _moves = joined, own_part_of_sum


class ReduceScatterOp(_Op):
    """This rank's part of the sum of all ranks' sequences."""

    _moves = own_part_of_sum, joined


scatter, all_gather, reduce_scatter = ScatterOp.apply, AllGatherOp.apply, ReduceScatterOp.apply


class ColumnSequenceParallelLinear(ColumnParallelLinear):
    """A `ColumnParallelLinear` that takes this rank's part of the sequence."""

    def _whole_input(self, x: Tensor) -> Tensor:
        return paired(x, *AllGatherOp._moves, self.model_parallel_group, 0)


class RowSequenceParallelLinear(RowParallelLinear):
    """A `RowParallelLinear` that gives this rank's part of the sequence."""

    def _bias(self, size: int) -> Parameter:
        mark_as_sequence_parallel_parameter(bias := super()._bias(size))
        return bias

    def _total(self, y: Tensor) -> Tensor:
        return paired(y, *ReduceScatterOp._moves, self.model_parallel_group, 0)


def mark_as_sequence_parallel_parameter(parameter: Tensor) -> None:
    """Note that every rank has all of it, but applies it to only a part of the sequence."""
    vars(parameter)["sequence_parallel"] = True


def is_sequence_parallel_parameter(parameter: Tensor) -> bool:
    """Whether it has been marked."""
    return getattr(parameter, "sequence_parallel", False)


def sum_gradients_over_sequence(parameters: Iterable[Tensor]) -> None:
    """From now on, the marked ones' gradients are summed over the model axis. A second call changes nothing."""
    group = group_along("model")
    for each in filter(is_sequence_parallel_parameter, parameters) if group.nranks > 1 else ():
        if not each.stop_gradient and "_sequence_hook" not in vars(each):
            vars(each)["_sequence_hook"] = each.register_hook(lambda gradient: summed(gradient, group))


def register_sequence_parallel_allreduce_hooks(
    model: Layer, accumulation_steps: int, fuse_sequence_parallel_allreduce: bool
) -> None:
    """Sum the marked parameters' gradients over the ranks in each backward pass. The two hints do nothing."""
    sum_gradients_over_sequence(model.parameters())
