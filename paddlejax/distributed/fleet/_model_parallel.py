"""Fleet's model-parallel layers and ops, for a degree of 1, at which they are the plain ones."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from paddlejax._core.errors import InvalidArgument, Unimplemented
from paddlejax._eager.dtypes import get_default_dtype
from paddlejax._eager.random import GeneratorState, generator
from paddlejax._eager.tensor import Tensor
from paddlejax.nn import Layer
from paddlejax.nn import functional as F
from paddlejax.nn.functional.loss import cross_entropy

_HYBRID_PARALLEL_GROUP = None


def _require_one_rank(group: Any) -> None:
    if group is not None and group.nranks > 1:
        raise Unimplemented(
            f"fleet's model parallelism over {group.nranks} ranks; shard over a paddle.distributed.ProcessMesh"
        )


class _OnOneRank(Layer):
    is_mp, world_size, rank = False, 1, 0

    def __init__(self, mp_group: Any, name: str | None) -> None:
        super().__init__(dtype=get_default_dtype())
        _require_one_rank(mp_group)
        self.model_parallel_group, self._name = mp_group, name


class _Linear(_OnOneRank):
    def _create(self, shape: list[int], weight_attr: Any, has_bias: bool | None) -> None:
        self._weight_attr = weight_attr
        self.weight = self.create_parameter(shape, weight_attr)
        self.bias = self.create_parameter(shape[1:], is_bias=True) if has_bias else None

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)


class ColumnParallelLinear(_Linear):
    """A linear layer, by default without a bias. One rank has all columns, so there is nothing to gather."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Any = None,
        has_bias: bool | None = None,
        gather_output: bool = True,
        fuse_matmul_bias: bool = False,
        mp_group: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(mp_group, name)
        self.gather_output, self.output_size_per_partition = gather_output, out_features
        self._create([in_features, out_features], weight_attr, has_bias)


class RowParallelLinear(_Linear):
    """A linear layer. One rank has all rows, so there is nothing to split."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Any = None,
        has_bias: bool = True,
        input_is_parallel: bool = False,
        fuse_matmul_bias: bool = False,
        mp_group: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(mp_group, name)
        self.input_is_parallel, self.input_size_per_partition = input_is_parallel, in_features
        self.in_features, self.out_features = in_features, out_features
        self._create([in_features, out_features], weight_attr, has_bias)


class ColumnSequenceParallelLinear(ColumnParallelLinear):
    """`ColumnParallelLinear`: one rank has the whole sequence."""


class RowSequenceParallelLinear(RowParallelLinear):
    """`RowParallelLinear`: one rank has the whole sequence."""


class VocabParallelEmbedding(_OnOneRank):
    """A table with a learnt vector for each id."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        weight_attr: Any = None,
        mp_group: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(mp_group, name)
        self.num_embeddings = self.origin_num_embeddings = num_embeddings
        self.weight = self.create_parameter([num_embeddings, embedding_dim], weight_attr)

    def forward(self, x: Tensor) -> Tensor:
        return F.embedding(x, self.weight)


class ParallelCrossEntropy(_OnOneRank):
    """The cross-entropy of each row of logits, with a last axis of size 1."""

    def __init__(self, mp_group: Any = None, name: str | None = None, ignore_index: int = -100) -> None:
        super().__init__(mp_group, name)
        self.ignore_index = ignore_index

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        label = label.unsqueeze(-1) if label.ndim < input.ndim else label
        return cross_entropy(input, label, ignore_index=self.ignore_index, reduction="none")


def _c_identity(tensor: Tensor, group: Any = None, skip_c_identity_dynamic: bool = False) -> Tensor:
    _require_one_rank(group)
    return tensor


def _mp_allreduce(tensor: Tensor, op: Any = None, group: Any = None, **hints: bool) -> Tensor:
    return _c_identity(tensor, group)


_c_concat = _c_split = _c_identity


def scatter(input: Tensor, axis: int = 0) -> Tensor:
    """A copy: this rank's part of the sequence is all of it."""
    return input.clone()


all_gather = reduce_scatter = scatter


class ScatterOp:
    """Moves parts of a sequence between the ranks, of which there is one."""

    apply = staticmethod(scatter)


GatherOp = AllGatherOp = ReduceScatterOp = ScatterOp


def mark_as_sequence_parallel_parameter(parameter: Any) -> None:
    """Note that every rank has all of it."""
    parameter.sequence_parallel = True


def is_sequence_parallel_parameter(parameter: Tensor) -> bool:
    """Whether it has been marked."""
    return getattr(parameter, "sequence_parallel", False)


def register_sequence_parallel_allreduce_hooks(
    model: Layer, accumulation_steps: int, fuse_sequence_parallel_allreduce: bool
) -> None:
    """Does nothing: a sum over one rank changes no gradient."""


class RNGStatesTracker:
    """Named streams of random numbers, beside the global one."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget all streams."""
        self.states_: dict[str, GeneratorState] = {}
        self.seeds_: set[int] = set()

    def add(self, name: str, seed: int) -> None:
        """Start a stream."""
        if name in self.states_ or seed in self.seeds_:
            raise InvalidArgument(f"the name {name!r} or the seed {seed} has a stream already")
        self.seeds_.add(seed)
        self.states_[name] = GeneratorState(seed, 0)

    def get_states_tracker(self) -> dict[str, GeneratorState]:
        """Where each stream has got to."""
        return dict(self.states_)

    def set_states_tracker(self, states: dict[str, GeneratorState]) -> None:
        """Go back to a result of `get_states_tracker`."""
        self.states_ = dict(states)

    @contextlib.contextmanager
    def rng_state(self, name: str = "model_parallel_rng") -> Iterator[None]:
        """Inside a `with` block, random ops draw from that stream."""
        if name not in self.states_:
            raise InvalidArgument(f"there is no stream {name!r}; call add first")
        outer = generator.get_state()
        generator.set_state(self.states_[name])
        try:
            yield
        finally:
            self.states_[name] = generator.get_state()
            generator.set_state(outer)


_tracker = RNGStatesTracker()


def get_rng_state_tracker() -> RNGStatesTracker:
    """This process's tracker."""
    return _tracker
