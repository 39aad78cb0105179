"""Layers whose weights are split over `mp_group`, by default fleet's model axis. On one rank they are the plain ones.

`fuse_matmul_bias` is a hint, and does nothing: XLA fuses.
"""

from __future__ import annotations

import contextlib

from paddlejax._eager.dtypes import get_default_dtype
from paddlejax._eager.parameter import Parameter
from paddlejax._eager.tensor import Tensor
from paddlejax.distributed._groups import Group
from paddlejax.distributed.fleet import _mp_ops as ops
from paddlejax.distributed.fleet._random import MODEL_PARALLEL_RNG, get_rng_state_tracker
from paddlejax.distributed.fleet._topology import group_along
from paddlejax.nn import Layer
from paddlejax.nn import functional as F
from paddlejax.nn._param_attr import ParamAttr
from paddlejax.nn.functional.loss import cross_entropy


class _Split(Layer):
    def __init__(self, mp_group: Group | None, name: str | None) -> None:
        super().__init__(dtype=get_default_dtype())
        self.model_parallel_group, self._name = mp_group or group_along("model"), name
        self.world_size, self.rank = self.model_parallel_group.nranks, self.model_parallel_group.rank
        self.is_mp = self.world_size > 1

    def _part(self, shape: list[int], axis: int, attr: ParamAttr | None, is_bias: bool = False) -> Parameter:
        """This rank's part of a parameter of `shape`, drawn from the rank's own stream."""
        shape[axis] = ops.share_of(shape[axis], self.model_parallel_group, f"axis {axis} of the weight {shape}")
        tracker = get_rng_state_tracker()
        with tracker.rng_state() if self.is_mp and MODEL_PARALLEL_RNG in tracker.states_ else contextlib.nullcontext():
            part = self.create_parameter(shape, attr, is_bias=is_bias)
        if self.is_mp:
            vars(part).update(is_distributed=True, split_axis=axis)
        return part


class ColumnParallelLinear(_Split):
    """A linear layer, by default without a bias, of which each rank has some columns.

    Without `gather_output`, each rank gives only its part of the last axis.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: ParamAttr | None = None,
        has_bias: bool | None = None,
        gather_output: bool = True,
        fuse_matmul_bias: bool = False,
        mp_group: Group | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(mp_group, name)
        self._weight_attr, self.weight = weight_attr, self._part([in_features, out_features], 1, weight_attr)
        self.bias = self._part([out_features], 0, None, is_bias=True) if has_bias else None
        self.gather_output, self.output_size_per_partition = gather_output, out_features // self.world_size

    def _whole_input(self, x: Tensor) -> Tensor:
        return ops._c_identity(x, self.model_parallel_group)

    def forward(self, x: Tensor) -> Tensor:
        y = F.linear(self._whole_input(x), self.weight, self.bias)
        return ops._c_concat(y, self.model_parallel_group) if self.gather_output else y


class RowParallelLinear(_Split):
    """A linear layer of which each rank has some rows, and all of the bias.

    With `input_is_parallel`, each rank takes only its part of the last axis.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: ParamAttr | None = None,
        has_bias: bool = True,
        input_is_parallel: bool = False,
        fuse_matmul_bias: bool = False,
        mp_group: Group | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(mp_group, name)
        self._weight_attr, self.weight = weight_attr, self._part([in_features, out_features], 0, weight_attr)
        self.bias = self._bias(out_features) if has_bias else None
        self.input_is_parallel, self.input_size_per_partition = input_is_parallel, in_features // self.world_size
        self.in_features, self.out_features = in_features, out_features

    def _bias(self, size: int) -> Parameter:
        return self.create_parameter([size], is_bias=True)

    def _total(self, y: Tensor) -> Tensor:
        return ops._mp_allreduce(y, group=self.model_parallel_group)

    def forward(self, x: Tensor) -> Tensor:
        if not self.is_mp:
            return F.linear(x, self.weight, self.bias)
        x = x if self.input_is_parallel else ops._c_split(x, self.model_parallel_group)
        y = self._total(F.linear(x, self.weight))
        return y if self.bias is None else y + self.bias.astype(y.dtype)


class VocabParallelEmbedding(_Split):
    """A table with a learnt vector for each id, of which each rank has a range."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        weight_attr: ParamAttr | None = None,
        mp_group: Group | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(mp_group, name)
        self.num_embeddings = self.origin_num_embeddings = num_embeddings
        self.weight = self._part([num_embeddings, embedding_dim], 0, weight_attr)
        self.vocab_start_index = self.rank * num_embeddings // self.world_size

    def forward(self, x: Tensor) -> Tensor:
        if not self.is_mp:
            return F.embedding(x, self.weight)
        rows = ops._c_lookup_table(self.weight, x, self.vocab_start_index, self.num_embeddings)
        return ops._mp_allreduce(rows, group=self.model_parallel_group)


class ParallelCrossEntropy(_Split):
    """The cross-entropy of each row of logits, with a last axis of size 1. Each rank has a range of the classes."""

    def __init__(self, mp_group: Group | None = None, name: str | None = None, ignore_index: int = -100) -> None:
        super().__init__(mp_group, name)
        self.ignore_index = ignore_index

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        label = label.unsqueeze(-1) if label.ndim < input.ndim else label
        if not self.is_mp:
            return cross_entropy(input, label, ignore_index=self.ignore_index, reduction="none")
        return ops.split_cross_entropy(input, label, self.model_parallel_group, self.ignore_index)[0]
