"""Data parallelism in which each rank keeps only its share of the optimizer's state, the gradients and the weights."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable

from paddlejax._core.errors import InvalidArgument, InvalidType, Unimplemented
from paddlejax._eager import tape
from paddlejax._eager.tensor import Tensor
from paddlejax.amp import GradScaler
from paddlejax.distributed._groups import Group, init_parallel_env
from paddlejax.distributed.fleet._optimizers import BUCKET_SIZE, ShardedOptimizer, share_overflows
from paddlejax.distributed.fleet._sequence_parallel import sum_gradients_over_sequence
from paddlejax.distributed.fleet._shards import Shards
from paddlejax.distributed.fleet._topology import alone
from paddlejax.distributed.fleet._wrappers import Wrapper, copy_from_first, start_alike
from paddlejax.io._checkpoints import save
from paddlejax.nn import Layer
from paddlejax.optimizer import Optimizer

__all__ = ["group_sharded_parallel", "save_group_sharded_model"]

_LEVELS = ("os", "os_g", "p_g_os")


class _Sharded(Wrapper):
    def __init__(self, layers: Layer, shards: Shards, sync_buffers: bool) -> None:
        super().__init__(layers)
        self._shards, self._sync_buffers = shards, sync_buffers
        sum_gradients_over_sequence(layers.parameters())

    @property
    def _layer(self) -> Layer:
        return self._layers

    def forward(self, *inputs: object, **kwargs: object) -> object:
        if self._sync_buffers:
            copy_from_first(self._layers.buffers(), self._shards.group)
        with self._shards.forgetting():
            return self._layers(*inputs, **kwargs)

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        """Set the shards' gradients to zero, or drop them."""
        for parameter, shard in self._shards.of.items():
            parameter._grad = None
            tape.clear_gradient(shard, set_to_zero)

    def get_all_parameters(self, convert2cpu: bool = False) -> None:
        """Gather all weights, on the host if `convert2cpu`, so that one rank can read them until the next call."""
        self._shards.hold_all(convert2cpu)

    def _set_reduce_overlap(self, reduce_overlap: bool) -> None:
        """A tuning hint, which does nothing."""


class GroupShardedOptimizerStage2(ShardedOptimizer):
    """`optim` with its state sharded, for `GroupShardedStage2`. `params` must be its own; `device` is a hint."""

    _broadcast_overlap = False  # Trainers ask.

    def __init__(
        self,
        params: Iterable[Tensor],
        optim: Optimizer,
        group: Group | None = None,
        offload: bool = False,
        device: str = "gpu",
        pretrain_sync_models: bool = True,
        dp_group: Group | None = None,
    ) -> None:
        _check(optim, offload)
        if set(params) != set(optim._parameters()):
            raise InvalidArgument("params must be the optimizer's parameters")
        group, replicas = group or init_parallel_env(), dp_group or alone()
        for each in (group, replicas) if pretrain_sync_models else ():
            copy_from_first(optim._parameters(), each)
        super().__init__(optim, Shards(optim._parameters(), group, BUCKET_SIZE), replicas)


class GroupShardedStage2(_Sharded):
    """`layer` with its gradients sharded over the optimizer's groups. The other options are hints, and do nothing."""

    def __init__(
        self,
        layer: Layer,
        sharding_optimizer: GroupShardedOptimizerStage2,
        group: Group | None = None,
        sync_buffers: bool = False,
        buffer_max_size: int = BUCKET_SIZE,
        auto_refresh_trainable: bool = True,
        device: str = "gpu",
        dp_group: Group | None = None,
    ) -> None:
        if not isinstance(sharding_optimizer, GroupShardedOptimizerStage2):
            raise InvalidType(f"expected one GroupShardedOptimizerStage2, got a {type(sharding_optimizer).__name__}")
        for given, own in (group, sharding_optimizer._shards.group), (dp_group, sharding_optimizer._replicas):
            if given is not None and given.ranks != own.ranks:
                raise InvalidArgument(f"the layer's group has ranks {given.ranks}, but the optimizer's has {own.ranks}")
        super().__init__(layer, sharding_optimizer._shards, sync_buffers)
        self._shards.reduce_during_backward()


def _check(optimizer: Optimizer, offload: bool) -> None:
    if offload:
        raise Unimplemented("sharding with offload")
    ShardedOptimizer.check(optimizer)


def group_sharded_parallel(
    model: Layer,
    optimizer: Optimizer,
    level: str,
    scaler: GradScaler | None = None,
    group: Group | None = None,
    offload: bool = False,
    sync_buffers: bool = False,
    buffer_max_size: int = BUCKET_SIZE,
    segment_size: int = 2**20,
    sync_comm: bool = False,
    dp_group: Group | None = None,
    exclude_layer: Collection[str | int] | None = None,
) -> tuple[Layer, ShardedOptimizer, GradScaler | None]:
    """The model, optimizer and scaler to train with, sharded over `group` and replicated over `dp_group`.

    `level` "os" shards the optimizer's state, "os_g" also the gradients, and "p_g_os" also the weights, except those of
    layers whose class name or `id` is in `exclude_layer`. A collective carries about `buffer_max_size` elements, or
    `segment_size` at the last level. `sync_buffers` copies the first rank's buffers before each call. `sync_comm` is a
    hint, and does nothing.

    >>> net = nn.Linear(3, 1)
    >>> optimizer = paddle.optimizer.SGD(1.0, parameters=net.parameters())
    >>> model, optimizer, _ = paddle.distributed.sharding.group_sharded_parallel(net, optimizer, "p_g_os")
    >>> model(paddle.ones([1, 3])).sum().backward()
    >>> optimizer.step()
    >>> net.bias.tolist()
    [-1.0]
    """
    if level not in _LEVELS:
        raise InvalidArgument(f"level must be one of {_LEVELS}, got {level!r}")
    _check(optimizer, offload)
    group, replicas, is_full = group or init_parallel_env(), dp_group or alone(), level == "p_g_os"
    start_alike(model, group, replicas)
    trained, absent = optimizer._parameters(), set(model.parameters() if is_full else ())
    for layer in model.sublayers(include_self=True):
        if not {type(layer).__name__, id(layer)}.isdisjoint(exclude_layer or ()):
            absent -= set(layer.parameters())
    wanted = absent.union(trained)
    in_order_of_use = [each for each in dict.fromkeys([*model.parameters(), *trained]) if each in wanted]
    shards = Shards(in_order_of_use, group, segment_size if is_full else buffer_max_size, absent)
    if level != "os":
        shards.reduce_during_backward()
    sharded = ShardedOptimizer(optimizer, shards, replicas)
    return _Sharded(model, shards, sync_buffers), sharded, scaler and share_overflows(scaler)


def save_group_sharded_model(model: Layer, output: str, optimizer: ShardedOptimizer | None = None) -> None:
    """Write the whole weights to `model.pdmodel` in the folder `output`, and the whole state to `model.pdopt`.

    Every rank must call it. `paddle.load` reads the files, for any number of ranks or for a model that is not sharded.
    """
    if not isinstance(model, _Sharded) or not isinstance(optimizer, ShardedOptimizer | None):
        raise InvalidType("save_group_sharded_model takes the model and optimizer that group_sharded_parallel gave")
    if os.path.isfile(output):
        raise InvalidArgument(f"output must be a folder, but {output} is a file")
    state = optimizer and optimizer.whole_state_dict()
    model.get_all_parameters(convert2cpu=True)
    save(model.state_dict(), os.path.join(output, "model.pdmodel"))
    model._shards.release()
    if state is not None:
        save(state, os.path.join(output, "model.pdopt"))
