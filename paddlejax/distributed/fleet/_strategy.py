"""What a fleet job asks for, and how its processes are arranged: all along the data-parallel axis."""

from __future__ import annotations

import functools
from typing import Any

from paddlejax._core.errors import InvalidArgument, InvalidType, Unimplemented
from paddlejax.distributed._groups import Group, get_rank, get_world_size, init_parallel_env

_LACKING = """a_sync adaptive_localsgd amp asp auto auto_search dgc elastic fp16_allreduce gradient_merge heter_ccl_mode
lamb lars localsgd pipeline qat recompute semi_auto sharding tensor_parallel"""
_HINTS = {
    "build_strategy": None, "conv_workspace_size_limit": 512, "cudnn_batchnorm_spatial_persistent": False,
    "cudnn_exhaustive_search": False, "find_unused_parameters": False, "fuse_all_reduce_ops": True,
    "fuse_grad_merge": False, "fuse_grad_size_in_num": 8, "hierarchical_allreduce_inter_nranks": 1,
    "last_comm_group_size_MB": 1, "nccl_comm_num": 1, "sync_nccl_allreduce": True, "use_hierarchical_allreduce": False,
    "without_graph_optimization": True,
}  # fmt: skip
_AXES = {"model": "mp_degree", "pipe": "pp_degree", "sharding": "sharding_degree", "sep": "sep_degree"}


class DistributedStrategy:
    """Paddle's switches. Fleet refuses those that it lacks by name; the hints for NCCL and cuDNN do nothing."""

    def __init__(self) -> None:
        for name in _LACKING.split():
            vars(self).update({name: False, f"{name}_configs": {}})
        vars(self).update(_HINTS, fuse_grad_size_in_MB=32, sync_batch_norm=False)
        vars(self).update(hybrid_configs={"dp_degree": -1, **dict.fromkeys(_AXES.values(), 1)})

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in vars(self):
            raise InvalidType(f"DistributedStrategy has no setting {name!r}")
        vars(self)[name] = vars(self)[name] | value if name.endswith("_configs") else value

    def _check(self) -> None:
        degrees = vars(self)["hybrid_configs"]
        asked = [name for name in _LACKING.split() if vars(self)[name]]
        asked += [
            f"{name}={n}" for name, n in degrees.items() if name.endswith("_degree") and name != "dp_degree" and n > 1
        ]
        if asked:
            raise Unimplemented(f"fleet's {', '.join(asked)}; it has data parallelism, and ProcessMesh shards models")
        if degrees["dp_degree"] not in (-1, 1, get_world_size()):  # Paddle widens a 1 to fill the job.
            raise InvalidArgument(f"dp_degree is {degrees['dp_degree']}, but the job has {get_world_size()} processes")


class HybridCommunicateGroup:
    """Answers `get_AXIS_parallel_group`, `_rank`, `_world_size` and `_group_src_rank`.

    The axes are `data`, `model`, `pipe`, `sharding` and `sep`. On all but the first, each process is alone.
    """

    def __init__(self) -> None:
        self.global_rank, self.nranks = get_rank(), get_world_size()
        for axis in ("data", *_AXES):
            group = init_parallel_env() if axis == "data" else Group([self.global_rank], -1)
            answers = {"group": group, "rank": group.rank, "world_size": group.nranks, "group_src_rank": group.ranks[0]}
            for question, answer in answers.items():
                setattr(self, f"get_{axis}_parallel_{question}", functools.partial(lambda x: x, answer))

    def get_global_rank(self) -> int:
        """This process's rank in the job."""
        return self.global_rank

    def get_stage_id(self) -> int:
        """0, since there is no pipeline."""
        return 0
