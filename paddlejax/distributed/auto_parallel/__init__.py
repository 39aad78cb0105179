"""Tensors, layers and optimizers that are sharded over a mesh of ranks or devices, with `jax.sharding`."""

from paddlejax._eager import meshes as _meshes
from paddlejax._eager.meshes import (
    Partial,
    Placement,
    ProcessMesh,
    ReduceType,
    Replicate,
    Shard,
    get_mesh,
    set_mesh,
)
from paddlejax.distributed._groups import init_parallel_env as _join
from paddlejax.distributed.auto_parallel._checkpoints import load_state_dict, save_state_dict
from paddlejax.distributed.auto_parallel._models import DistModel, Strategy, to_static
from paddlejax.distributed.auto_parallel._plans import (
    ColWiseParallel,
    PrepareLayerInput,
    PrepareLayerOutput,
    RowWiseParallel,
    SequenceParallelBegin,
    SequenceParallelDisable,
    SequenceParallelEnable,
    SequenceParallelEnd,
    parallelize,
)
from paddlejax.distributed.auto_parallel._tensors import dtensor_from_fn, reshard, shard_tensor, unshard_dtensor
from paddlejax.distributed.auto_parallel._training import (
    ShardingStage1,
    ShardingStage2,
    ShardingStage3,
    shard_dataloader,
    shard_layer,
    shard_optimizer,
    shard_scaler,
)

__all__ = [
    "ColWiseParallel",
    "DistModel",
    "Partial",
    "Placement",
    "PrepareLayerInput",
    "PrepareLayerOutput",
    "ProcessMesh",
    "ReduceType",
    "Replicate",
    "RowWiseParallel",
    "SequenceParallelBegin",
    "SequenceParallelDisable",
    "SequenceParallelEnable",
    "SequenceParallelEnd",
    "Shard",
    "ShardingStage1",
    "ShardingStage2",
    "ShardingStage3",
    "Strategy",
    "dtensor_from_fn",
    "get_mesh",
    "load_state_dict",
    "parallelize",
    "reshard",
    "save_state_dict",
    "set_mesh",
    "shard_dataloader",
    "shard_layer",
    "shard_optimizer",
    "shard_scaler",
    "shard_tensor",
    "to_static",
    "unshard_dtensor",
]  # fmt: skip
_meshes.join_job = _join
