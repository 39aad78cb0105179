"""Paddle's `fleet` for data parallelism in dygraph, and for a lone process."""

from __future__ import annotations

from typing import Any, TypeVar, cast

from paddlejax._core.errors import Unimplemented
from paddlejax._core.job import ParallelEnv
from paddlejax._eager.modes import modes
from paddlejax.distributed._collectives import barrier as barrier_worker
from paddlejax.distributed._datasets import DatasetBase, InMemoryDataset, QueueDataset
from paddlejax.distributed._groups import get_rank as worker_index
from paddlejax.distributed._groups import get_world_size as worker_num
from paddlejax.distributed._groups import init_parallel_env
from paddlejax.distributed.fleet import utils
from paddlejax.distributed.fleet._generators import MultiSlotDataGenerator, MultiSlotStringDataGenerator
from paddlejax.distributed.fleet._roles import PaddleCloudRoleMaker, Role, RoleMakerBase, UserDefinedRoleMaker, UtilBase
from paddlejax.distributed.fleet._strategy import DistributedStrategy, HybridCommunicateGroup
from paddlejax.distributed.fleet._topology import CommunicateTopology
from paddlejax.distributed.parallel import DataParallel, average_in_programs
from paddlejax.nn import Layer, SyncBatchNorm
from paddlejax.optimizer import Optimizer

__all__ = [
    "CommunicateTopology", "DatasetBase", "DistributedStrategy", "Fleet", "HybridCommunicateGroup", "InMemoryDataset",
    "MultiSlotDataGenerator", "MultiSlotStringDataGenerator", "PaddleCloudRoleMaker", "QueueDataset", "Role",
    "UserDefinedRoleMaker", "UtilBase", "barrier_worker", "distributed_model", "distributed_optimizer",
    "distributed_scaler", "get_hybrid_communicate_group", "init", "init_worker", "is_first_worker", "is_server",
    "is_worker", "rank", "server_num", "stop_worker", "util", "utils", "worker_endpoints", "worker_index", "worker_num",
    "world_size",
]  # fmt: skip

_Same = TypeVar("_Same")
_strategy: Any = DistributedStrategy()
rank, world_size = worker_index, worker_num
util = UtilBase()


def _adopt(strategy: DistributedStrategy | None) -> None:
    global _strategy
    if strategy is not None:
        strategy._check()
        _strategy = strategy


def init(
    role_maker: RoleMakerBase | None = None,
    is_collective: bool = False,
    strategy: DistributedStrategy | None = None,
    log_level: Any = "INFO",
) -> None:
    """Join the job. One of several processes must be collective. Fleet logs nothing, whatever `log_level` is.

    >>> paddle.distributed.fleet.init(is_collective=True)
    """
    (role_maker or PaddleCloudRoleMaker(is_collective))._generate_role()
    _adopt(strategy or DistributedStrategy())
    init_parallel_env()


def distributed_model(model: Layer) -> Layer:
    """`model` in a `DataParallel`, or itself in a job of one process.

    >>> paddle.distributed.fleet.init(is_collective=True)
    >>> net = paddle.distributed.fleet.distributed_model(nn.Linear(3, 4))
    """
    if worker_num() == 1:
        return model
    model = SyncBatchNorm.convert_sync_batchnorm(model) if _strategy.sync_batch_norm else model
    return DataParallel(model, comm_buffer_size=_strategy.fuse_grad_size_in_MB)


def distributed_optimizer(optimizer: _Same, strategy: DistributedStrategy | None = None) -> _Same:
    """`optimizer` itself: the gradients are averaged before it sees them.

    >>> optimizer = paddle.optimizer.SGD(parameters=nn.Linear(3, 4).parameters())
    >>> paddle.distributed.fleet.distributed_optimizer(optimizer) is optimizer
    True
    """
    if worker_num() > 1 and modes.builder is not None:
        average_in_programs(cast(Optimizer, optimizer), init_parallel_env())
    _adopt(strategy)
    return optimizer


def distributed_scaler(scaler: _Same) -> _Same:
    """`scaler` itself: averaged gradients overflow on every rank or on none."""
    return scaler


def get_hybrid_communicate_group() -> HybridCommunicateGroup:
    """How the job's processes are arranged."""
    return HybridCommunicateGroup()


def is_first_worker() -> bool:
    """Whether this is rank 0."""
    return worker_index() == 0


def is_worker() -> bool:
    """True, since there are no parameter servers."""
    return True


def is_server() -> bool:
    """False, since there are no parameter servers."""
    return False


def server_num() -> int:
    """0, since there are no parameter servers."""
    return 0


def init_worker() -> None:
    """Does nothing: there are no servers to connect to."""


def stop_worker() -> None:
    """Does nothing: there are no servers to leave."""


def worker_endpoints(to_string: bool = False) -> list[str] | str:
    """The workers' addresses, as a list or joined by commas."""
    endpoints = ParallelEnv().trainer_endpoints
    return ",".join(endpoints) if to_string else endpoints


class Fleet:
    """This module's functions, as methods. All instances share the one job."""

    def __getattr__(self, name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"Fleet has no attribute {name!r}")
        return globals()[name]
