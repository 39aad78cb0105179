"""Paddle's `FLAGS_*`: set by `set_flags`, or else by the environment."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from paddlejax._core.errors import InvalidArgument, InvalidType, Unimplemented


class Numerics(NamedTuple):
    """The flags that change the code compiled for an accelerator, with Paddle's defaults."""

    cublas_allow_tf32: bool = False
    cudnn_allow_tf32: bool = True
    cudnn_deterministic: bool = False
    matmul_precision: str = ""  # Our own, with the values of `jax.default_matmul_precision`.


_PRECISIONS = ("", "highest", "float32", "high", "tensorfloat32", "default", "bfloat16")
_FIXED = {"check_nan_inf": False, "use_stride_kernel": True}
# These tune Paddle's allocators, executors, compilers and logs. Each default has the names that share it.
_HINTS = [
    (False, "apply_pass_to_program benchmark check_cuda_error conv2d_disable_cudnn cudnn_batchnorm_spatial_persistent"
     " cudnn_exhaustive_search dataloader_use_file_descriptor einsum_opt enable_async_trace"
     " enable_cublas_tensor_op_math enable_record_memory init_allocated_mem log_memory_stats"
     " new_executor_sequential_run new_executor_serial_run"
     " new_executor_static_build new_executor_use_cuda_graph new_executor_use_inplace npu_storage_format prim_all"
     " prim_backward prim_enable_dynamic prim_forward print_ir sort_sum_gradient use_autotune use_cinn"
     " use_cuda_malloc_async_allocator use_cuda_managed_memory use_mkldnn use_onednn use_shm_cache use_system_allocator"
     " use_virtual_memory_auto_growth"),
    (True, "eager_delete_scope enable_api_kernel_fallback enable_auto_layout_pass enable_cse_in_dy2st"
     " enable_pir_in_executor enable_pir_with_pt_in_dy2st fast_eager_deletion_mode new_executor_use_local_scope"
     " pir_apply_inplace_pass sync_nccl_allreduce use_pinned_memory use_stream_safe_cuda_allocator"),
    (0, "auto_growth_chunk_size_in_mb check_nan_inf_level gpu_memory_limit_mb initial_gpu_memory_in_mb"
     " inner_op_parallelism low_precision_op_list max_inplace_grad_add reallocate_gpu_memory_in_mb"),
    (1, "call_stack_level fuse_parameter_groups_size host_trace_level paddle_num_threads"),
    (-1, "cudnn_exhaustive_search_times"),
    (500, "initial_cpu_memory_in_mb"),
    (512, "conv_workspace_size_limit"),
    (-1.0, "fuse_parameter_memory_size"),
    (0.0, "eager_delete_tensor_gb"),
    (0.5, "fraction_of_cuda_pinned_memory_to_use"),
    (0.92, "fraction_of_gpu_memory_to_use"),
    (1.0, "fraction_of_cpu_memory_to_use memory_fraction_of_eager_deletion"),
    ("auto_growth", "allocator_strategy"),
    ("", "selected_gpus tracer_onednn_ops_off tracer_onednn_ops_on"),
]  # fmt: skip
_DEFAULTS: dict[str, Any] = {name: default for default, names in _HINTS for name in names.split()}
_DEFAULTS |= {"enable_pir_api": True, "set_to_1d": False, **Numerics._field_defaults, **_FIXED}
_given: dict[str, Any] = {}


def value(name: str) -> Any:
    """A flag, named without its prefix."""
    text = None if name in _FIXED else os.environ.get(f"FLAGS_{name}")
    return _given[name] if name in _given else _parsed(name, text) if text else _DEFAULTS[name]


def _parsed(name: str, given: Any) -> Any:
    kind = type(_DEFAULTS[name])
    truths = dict.fromkeys(("1", "true", "t", "yes", "y", "on"), True)
    truths |= dict.fromkeys(("0", "false", "f", "no", "n", "off"), False)
    if name == "matmul_precision" and given not in _PRECISIONS:
        raise InvalidArgument(f"FLAGS_matmul_precision must be one of {_PRECISIONS}, got {given!r}")
    try:
        return truths[given.strip().lower()] if kind is bool and isinstance(given, str) else kind(given)
    except (KeyError, TypeError, ValueError):
        raise InvalidArgument(f"FLAGS_{name} must be of type {kind.__name__}, got {given!r}") from None


def _name(flag: Any) -> str:
    if not isinstance(flag, str) or not flag.startswith("FLAGS_") or flag[6:] not in _DEFAULTS:
        raise InvalidArgument(f"there is no flag {flag!r}")
    return flag[6:]


def get_flags(flags: str | Sequence[str]) -> dict[str, Any]:
    """The values of one flag or of several, by name."""
    if not isinstance(flags, (str, list, tuple)):
        raise InvalidType(f"get_flags takes a name or a list of names, got {type(flags).__name__}")
    return {flag: value(_name(flag)) for flag in ([flags] if isinstance(flags, str) else flags)}


def set_flags(flags: Mapping[str, Any]) -> None:
    """Set flags by name. Those for Paddle's allocators and tuning are hints, and do nothing."""
    global numerics
    if not isinstance(flags, Mapping):
        raise InvalidType(f"set_flags takes a dict, got {type(flags).__name__}")
    parsed = {_name(flag): _parsed(_name(flag), given) for flag, given in flags.items()}
    for name in parsed.keys() & _FIXED.keys():
        if parsed[name] != _FIXED[name]:
            raise Unimplemented(f"paddlejax supports only FLAGS_{name}={_FIXED[name]}")
    _given.update(parsed)
    numerics = Numerics(*map(value, Numerics._fields))


numerics = Numerics(*map(value, Numerics._fields))
