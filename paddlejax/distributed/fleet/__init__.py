"""Paddle's `fleet` for data, sharding, tensor and pipeline parallelism in dygraph, and for a lone process."""

from __future__ import annotations

from typing import Any

from paddlejax._core.errors import Unimplemented
from paddlejax._core.job import ParallelEnv
from paddlejax._eager.modes import modes
from paddlejax.amp import GradScaler
from paddlejax.distributed._collectives import barrier as barrier_worker
from paddlejax.distributed._datasets import DatasetBase, InMemoryDataset, QueueDataset
from paddlejax.distributed._groups import get_rank as worker_index
from paddlejax.distributed._groups import get_world_size as worker_num
from paddlejax.distributed._groups import init_parallel_env
from paddlejax.distributed.fleet import utils
from paddlejax.distributed.fleet._generators import MultiSlotDataGenerator, MultiSlotStringDataGenerator
from paddlejax.distributed.fleet._optimizers import HybridParallelOptimizer, share_overflows
from paddlejax.distributed.fleet._pipeline import PipelineParallel
from paddlejax.distributed.fleet._random import model_parallel_random_seed
from paddlejax.distributed.fleet._roles import PaddleCloudRoleMaker, Role, RoleMakerBase, UserDefinedRoleMaker, UtilBase
from paddlejax.distributed.fleet._stages import PipelineLayer
from paddlejax.distributed.fleet._strategy import DistributedStrategy
from paddlejax.distributed.fleet._topology import (
    CommunicateTopology,
    HybridCommunicateGroup,
    ParallelMode,
    get_hybrid_communicate_group,
)
from paddlejax.distributed.fleet._wrappers import TensorParallel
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

_strategy = DistributedStrategy()
_hcg: HybridCommunicateGroup  # Libraries look for it to tell whether `init` has been called.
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
    """Join the job, and arrange it as `strategy.hybrid_configs` says. One of several processes must be collective.

    With tensor parallelism this sets the seed, to `tensor_init_seed` if there is one. Fleet logs nothing, whatever
    `log_level` is.

    >>> paddle.distributed.fleet.init(is_collective=True)
    """
    global _hcg
    (role_maker or PaddleCloudRoleMaker(is_collective))._generate_role()
    _adopt(strategy or DistributedStrategy())
    init_parallel_env()
    _hcg = HybridCommunicateGroup(_strategy._topology())
    if _hcg.get_model_parallel_world_size() > 1:
        seed = _strategy.tensor_parallel_configs["tensor_init_seed"]
        model_parallel_random_seed(None if seed == -1 else seed)


def _is_hybrid() -> bool:
    return get_hybrid_communicate_group().get_parallel_mode() != ParallelMode.DATA_PARALLEL


def distributed_model(model: Layer) -> Layer:
    """`model` in the wrapper for the job's kind of parallelism, which starts all copies of a weight alike.

    With only data parallelism, that is `DataParallel`. In a job of one process only a `PipelineLayer` is wrapped.

    >>> paddle.distributed.fleet.init(is_collective=True)
    >>> net = paddle.distributed.fleet.distributed_model(nn.Linear(3, 4))
    """
    hcg = get_hybrid_communicate_group()
    if hcg.get_pipe_parallel_world_size() > 1 or (
        isinstance(model, PipelineLayer) and (_is_hybrid() or worker_num() == 1)
    ):
        return PipelineParallel(model, hcg, _strategy)
    if worker_num() == 1:
        return model
    if _is_hybrid():
        return TensorParallel(model, hcg, _strategy)
    model = SyncBatchNorm.convert_sync_batchnorm(model) if _strategy.sync_batch_norm else model
    return DataParallel(model, comm_buffer_size=_strategy.fuse_grad_size_in_MB)


def distributed_optimizer(
    optimizer: Optimizer, strategy: DistributedStrategy | None = None
) -> Optimizer | HybridParallelOptimizer:
    """What steps `optimizer` across the job. With only data parallelism that is itself: the model averages gradients.

    >>> optimizer = paddle.optimizer.SGD(parameters=nn.Linear(3, 4).parameters())
    >>> paddle.distributed.fleet.distributed_optimizer(optimizer) is optimizer
    True
    """
    if worker_num() > 1 and modes.builder is not None:
        if _is_hybrid():
            raise Unimplemented("fleet's sharding, tensor and pipeline parallelism in static mode")
        average_in_programs(optimizer, init_parallel_env())
    _adopt(strategy)
    return HybridParallelOptimizer(optimizer, get_hybrid_communicate_group(), _strategy) if _is_hybrid() else optimizer


def distributed_scaler(scaler: GradScaler) -> GradScaler:
    """`scaler`, which from now on skips a step on every rank if the gradients overflow on any."""
    return share_overflows(scaler) if _is_hybrid() else scaler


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
        if name not in (*__all__, "_hcg") or name not in globals():
            raise AttributeError(f"Fleet has no attribute {name!r}")
        return globals()[name]
