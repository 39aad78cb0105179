"""What a fleet job asks for."""

from __future__ import annotations

import math
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from paddlejax._core.errors import InvalidArgument, InvalidType, Unimplemented
from paddlejax.distributed._groups import get_world_size
from paddlejax.distributed.fleet._topology import AXES, CommunicateTopology

_LACKING = """a_sync adaptive_localsgd amp asp auto auto_search dgc elastic fp16_allreduce gradient_merge heter_ccl_mode
lamb lars localsgd pipeline qat recompute semi_auto sharding tensor_parallel"""
_HINTS = {
    "build_strategy": None, "conv_workspace_size_limit": 512, "cudnn_batchnorm_spatial_persistent": False,
    "cudnn_exhaustive_search": False, "find_unused_parameters": False, "fuse_all_reduce_ops": True,
    "fuse_grad_merge": False, "fuse_grad_size_in_num": 8, "hierarchical_allreduce_inter_nranks": 1,
    "last_comm_group_size_MB": 1, "nccl_comm_num": 1, "sync_nccl_allreduce": True, "use_hierarchical_allreduce": False,
    "without_graph_optimization": True,
}  # fmt: skip


class _Options(SimpleNamespace):
    """A part of `hybrid_configs`. Those that are not given values here tune Paddle's overlap and fusion."""

    def __init__(self, hints: str = "", **values: object) -> None:
        super().__init__(**dict.fromkeys(hints.split(), False), **values)

    def __setattr__(self, name: str, value: object) -> None:
        if name not in vars(self):
            raise InvalidArgument(f"hybrid_configs has no option {name!r} beside {', '.join(vars(self))}")
        super().__setattr__(name, value)


def _hybrid_defaults() -> dict[str, Any]:
    return {
        **{f"{axis}_degree": 1 for axis in AXES},
        "dp_degree": -1,
        "order": list(AXES),
        "mp_configs": _Options(
            """mp_async_allreduce mp_fused_linear_param_grad_add mp_skip_c_identity recompute_allgather
            sp_async_reduce_scatter sync_mode""",
            need_broadcast_data=True, sync_param=True, sync_grad=False, sync_moment=False,
        ),
        "pp_configs": _Options(
            """best_unbalanced_scheduler clear_every_step_cache dp_comm_overlap enable_dynamic_shape
            enable_offload_queue enable_timer forward_backward_overlap_scheduler overlap_p2p_comm profiling
            release_gradients sharding_comm_overlap sync_mode sync_moment sync_param use_batch_p2p_comm""",
            delay_scale_loss=False, use_dualpipev=False,
        ),
        "sharding_configs": _Options(
            """accumulate_steps comm_buffer_size_MB comm_overlap enable_fuse_optimizer_states free_grads_in_comm
            fuse_optimizer release_gradients split_param tensor_fusion use_reduce_avg"""
        ),
    }  # fmt: skip


class DistributedStrategy:
    """Paddle's switches. Fleet refuses those that it lacks by name; hints for NCCL, cuDNN and overlap do nothing.

    A dict that is assigned to one of the `_configs` is merged into it.
    """

    hybrid_configs: dict[str, Any]
    pipeline_configs: dict[str, int]
    tensor_parallel_configs: dict[str, int]
    fuse_grad_size_in_MB: float
    sync_batch_norm: bool

    def __init__(self) -> None:
        for name in _LACKING.split():
            vars(self).update({name: False, f"{name}_configs": {}})
        vars(self).update(_HINTS, fuse_grad_size_in_MB=32, sync_batch_norm=False, hybrid_configs=_hybrid_defaults())
        self.pipeline_configs = {"accumulate_steps": 1, "micro_batch_size": 1}
        self.tensor_parallel_configs = {"tensor_init_seed": -1}

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in vars(self):
            raise InvalidType(f"DistributedStrategy has no setting {name!r}")
        vars(self)[name] = _merged(vars(self)[name], value) if name.endswith("_configs") else value

    def _check(self) -> None:
        configs = self.hybrid_configs
        asked = [name for name in _LACKING.split() if vars(self)[name]]
        degrees = {name: n for name, n in configs.items() if name.endswith("_degree") and n > 1}
        asked += [name for name in degrees if name.removesuffix("_degree") not in ("dp", "mp", "pp", "sharding")]
        asked += ["use_dualpipev"] * configs["pp_configs"].use_dualpipev
        if self.sync_batch_norm and degrees.keys() - {"dp_degree"}:
            asked.append("sync_batch_norm beyond data parallelism")
        if asked:
            raise Unimplemented(f"fleet's {', '.join(asked)}; hybrid_configs has dp, sharding, mp and pp degrees")

    def _topology(self) -> CommunicateTopology:
        degrees = {axis: max(self.hybrid_configs[f"{axis}_degree"], 1) for axis in AXES}
        if degrees["dp"] == 1:  # The data axis takes the ranks that are left.
            degrees["dp"] = max(get_world_size() // math.prod(degrees.values()), 1)
        order = [axis for axis in self.hybrid_configs["order"] if axis in AXES]
        if len(set(order)) < len(order) or any(degrees[axis] > 1 for axis in AXES if axis not in order):
            raise InvalidArgument(f"order must name each axis of {degrees} once, got {self.hybrid_configs['order']}")
        order += [axis for axis in AXES if axis not in order]
        return CommunicateTopology([AXES[axis] for axis in order], [degrees[axis] for axis in order])


def _merged(old: dict[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    parts = [name for name, value in new.items() if isinstance(old.get(name), _Options) and isinstance(value, Mapping)]
    for name in parts:
        for option, value in new[name].items():
            setattr(old[name], option, value)
    return old | {name: value for name, value in new.items() if name not in parts}
