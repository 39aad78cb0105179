"""Data parallelism: every process holds the whole model, and their gradients are averaged."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from paddlejax import static
from paddlejax._core.job import ParallelEnv
from paddlejax._eager import rows, tape
from paddlejax._eager.graph_mode import require_dynamic
from paddlejax._eager.modes import modes
from paddlejax._eager.protocols import Initialiser
from paddlejax._eager.tensor import Tensor, from_array
from paddlejax.distributed import _vectors
from paddlejax.distributed._collectives import ReduceOp, all_reduce, broadcast, fill, packed, unpacked
from paddlejax.distributed._groups import Group, get_rank, get_world_size, init_parallel_env, is_initialized
from paddlejax.nn.layer.layers import Layer
from paddlejax.optimizer import Optimizer
from paddlejax.optimizer._base import Pairs
from paddlejax.static._program import current_block

__all__ = ["DataParallel", "ParallelEnv", "get_rank", "get_world_size", "init_parallel_env", "sync_params_buffers"]

parallel_helper = SimpleNamespace(_is_parallel_ctx_initialized=is_initialized)


def _in_buckets(
    collective: _vectors.Collective, option: Any, tensors: Iterable[Tensor], group: Group, megabytes: float
) -> None:
    """Run a collective in place, on tensors that are joined into vectors of about this size."""
    buckets: list[list[Tensor]] = []
    room = 0.0
    for tensor in sorted(tensors, key=lambda each: each._dtype.name):
        if room <= 0 or tensor._dtype != buckets[-1][0]._dtype:
            buckets.append([])
            room = megabytes * 2**20
        buckets[-1].append(tensor)
        room -= math.prod(tensor._shape) * tensor._dtype.itemsize
    # All are packed before the first runs, so that one which is not recorded cuts the step only once.
    results = [_vectors.run(collective, group._peers, each, option) for each in list(map(packed, buckets))]
    for bucket, result in zip(buckets, results):
        fill(bucket, result)


def sync_params_buffers(model: Layer, comm_group: Group | None = None, src_rank: int = 0) -> None:
    """Give every rank `src_rank`'s parameters and persistable buffers, but for those marked `no_sync`."""
    group = comm_group or init_parallel_env()
    shared = {id(each): each for each in model.state_dict().values() if not getattr(each, "no_sync", False)}
    _in_buckets(_vectors.copied, group._position(src_rank), shared.values(), group, 128)


def _average_gradients(parameters: Sequence[Tensor], group: Group, megabytes: float = 25) -> None:
    """A rank that lacks a gradient gives zeros. One that all lack stays None."""
    if group.nranks < 2:
        return
    trained = [each for each in parameters if not each.stop_gradient]
    gradients = [from_array(np.zeros(*each._lazy.type)) if each._grad is None else each._grad for each in trained]
    gradients = [rows.become(each, rows.spread(each)) for each in gradients]  # Each rank has other rows.
    present = from_array(np.array([each._grad is not None for each in trained], "float32"))
    # The last layers' gradients are ready first, and travel while the others are computed.
    _in_buckets(_vectors.reduced, "mean", [present, *reversed(gradients)], group, megabytes)
    for index, (parameter, gradient) in enumerate(zip(trained, gradients)):
        if parameter._grad is None and present._value().numpy()[index]:
            tape.accumulate(parameter, gradient)


def average_in_programs(optimizer: Optimizer, group: Group) -> None:
    """Have its `minimize` average the ranks' gradients, and start all ranks from the first one's weights."""
    own = optimizer.backward

    def shared(initialise: Initialiser, read: Callable[[Tensor], Tensor]) -> Tensor:
        broadcast(value := initialise(read), group.ranks[0], group)
        return value

    def backward(loss: Tensor, startup_program: static.Program | None = None, *args: object, **kwargs: object) -> Pairs:
        pairs = own(loss, startup_program, *args, **kwargs)
        with current_block("backward").home(loss).guard(startup_program):
            initialisers = static.default_startup_program()._block.initialisers
            initialisers |= {name: functools.partial(shared, each) for name, each in initialisers.items()}
            all_reduce(vector := packed([gradient for _, gradient in pairs]), ReduceOp.AVG, group)
            means = unpacked(vector, [parameter._shape for parameter, _ in pairs])
            return [(parameter, mean.astype(parameter.dtype)) for (parameter, _), mean in zip(pairs, means)]

    vars(optimizer)["backward"] = backward


class DataParallel(Layer):
    """`layers`, starting from the first rank's weights, with gradients averaged at the end of each `backward`.

    One collective carries about `comm_buffer_size` MB, and can start once its gradients are ready. Unused parameters
    are always found, so `find_unused_parameters` does nothing, nor do `last_comm_buffer_size` and `strategy`.

    >>> _ = paddle.distributed.init_parallel_env()
    >>> paddle.DataParallel(nn.Linear(3, 4))(paddle.ones([5, 3])).shape
    paddle.Size([5, 4])
    """

    def __init__(
        self,
        layers: Layer,
        strategy: Any = None,
        comm_buffer_size: float = 25,
        last_comm_buffer_size: float = 1,
        find_unused_parameters: bool = False,
        group: Group | None = None,
    ) -> None:
        require_dynamic("DataParallel")
        super().__init__(f"{layers.full_name()}_data_parallel")
        self._layers, self.group, self._megabytes = layers, group or init_parallel_env(), comm_buffer_size
        self.find_unused_parameters, self._grad_need_sync = find_unused_parameters, True
        if self.group.nranks > 1:
            sync_params_buffers(layers, self.group, self.group.ranks[0])

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if self.group.nranks > 1 and modes.builder is not None:  # A graph's later runs will not come through here.
            tape.after_backward[self] = self._after_graph
        elif self.group.nranks > 1 and self._grad_need_sync and modes.grad_enabled:
            tape.after_backward.setdefault(self, self._after_call)
        return self._layers(*inputs, **kwargs)

    def _after_call(self, reached: Collection[int]) -> None:
        if self._average(reached):
            del tape.after_backward[self]

    def _after_graph(self, reached: Collection[int]) -> None:
        if self._grad_need_sync:
            self._average(reached)

    def _average(self, reached: Collection[int]) -> bool:
        parameters = [each for each in self._layers.parameters() if not getattr(each, "no_sync", False)]
        if used := any(id(each) in reached for each in parameters):
            _average_gradients(parameters, self.group, self._megabytes)
        return used

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """The gradients of calls in this block only add up locally, until the first call after it."""
        outer, self._grad_need_sync = self._grad_need_sync, False
        try:
            yield
        finally:
            self._grad_need_sync = outer

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """The wrapped layer's, with no prefix."""
        return self._layers.state_dict(*args, **kwargs)

    def set_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """The wrapped layer's."""
        return self._layers.set_state_dict(*args, **kwargs)

    set_dict = load_dict = set_state_dict
