"""Paddle's private helpers that libraries call and that nothing else here needs. `table.py` gives them their paths."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import logging
from collections.abc import Callable, Collection
from types import SimpleNamespace
from typing import Any

import numpy as np

from paddlejax import device, static
from paddlejax._core.errors import InvalidType
from paddlejax._eager.dtypes import numpy_dtype
from paddlejax._eager.graph_mode import in_dynamic_mode, in_static_mode
from paddlejax._eager.modes import modes
from paddlejax._eager.random import Generator, generator
from paddlejax._eager.tensor import Tensor, from_array
from paddlejax.device._place import Place, as_place, current_place
from paddlejax.nn.initializer import LazyGuard
from paddlejax.tensor import concat, create_tensor
from paddlejax.utils import map_structure

CUDA_HOME = None
logger = logging.getLogger("paddle.distributed.fleet")
_current_expected_place_ = current_place
_no_check_dy2st_diff = contextlib.nullcontext  # `to_static` has no such check to turn off.
_stride_in_no_check_dy2st_diff = contextlib.nullcontext
OldIrGuard = IrGuard = contextlib.nullcontext  # One kind of Program serves both.
param_guard = contextlib.nullcontext  # Parameters need no conversion to enter a graph.
fp16_guard = contextlib.nullcontext  # It only marks ops for `static.amp.decorate`, which we lack.


# Modes


def in_declarative_mode() -> bool:
    """Whether `to_static` is tracing."""
    return not in_dynamic_mode() and not in_static_mode()


in_to_static_mode = in_declarative_mode


def in_pir_mode() -> bool:
    """Whether ops go into a graph."""
    return not in_dynamic_mode()


def use_pir_api() -> bool:
    """True: there is no other kind of Program."""
    return True


in_dynamic_or_pir_mode = use_pir_api


def _only_where(is_allowed: Callable[[], bool], function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if not is_allowed():
            raise AssertionError(f"{function.__name__} works only in dynamic mode; call paddle.disable_static()")
        return function(*args, **kwargs)

    return checked


dygraph_only = functools.partial(_only_where, in_dynamic_mode)
non_static_only = functools.partial(_only_where, lambda: not in_static_mode())


def _dygraph_tracer() -> Any:
    """What code reads of Paddle's tracer."""
    return SimpleNamespace(_has_grad=modes.grad_enabled) if in_dynamic_mode() else None


def amp_state() -> Any:
    """Something true under `auto_cast`, and otherwise None."""
    return modes.casts


def default_cpu_generator(device_id: int = 0) -> Generator:
    """The one generator, which all devices share."""
    return generator


default_cuda_generator = default_custom_device_generator = default_cpu_generator


def _manual_program_seed(seed: int) -> None:
    """Seed the default programs."""
    static.default_main_program().random_seed = static.default_startup_program().random_seed = seed


class _LazyInit:
    @property
    def state(self) -> bool:
        """Whether a `LazyGuard` is open."""
        return bool(LazyGuard.depth)

    _state = state


lazy_init_helper = _LazyInit


def is_inference_mode(function: object) -> bool:
    """False: `incubate.jit.inference`, which would mark a function, is missing."""
    return False


def _set_prim_all_enabled(enabled: bool) -> None:
    """A hint, which does nothing: every op is made of primitives, and has gradients of any order."""


set_prim_eager_enabled = _set_prim_all_enabled


# Devices


def _convert_to_place(name: str) -> Place:
    return as_place(name)


def get_custom_device_count(device_type: str) -> int:
    """How many devices a plug-in has."""
    return sum(each.partition(":")[0] == device_type for each in device.get_available_custom_device())


def device_memory_stat_current_value(stat_type: str, device_id: int) -> int:
    """A GPU's "Allocated" or "Reserved" bytes."""
    return int(getattr(device.cuda, f"memory_{stat_type.lower()}")(device_id))


def device_memory_stat_peak_value(stat_type: str, device_id: int) -> int:
    """The most that `device_memory_stat_current_value` has been."""
    return int(getattr(device.cuda, f"max_memory_{stat_type.lower()}")(device_id))


# Checking arguments


def convert_dtype(dtype: Any) -> str:
    """A dtype's name. As in Paddle, that of bfloat16 is uint16."""
    return numpy_dtype(dtype).name.replace("bfloat16", "uint16")


def check_type(input: Any, input_name: str, expected_type: Any, op_name: str, extra_message: str = "") -> None:
    """While a graph is built, refuse an argument of another class."""
    if not in_dynamic_mode() and not isinstance(input, expected_type):
        raise InvalidType(f"{op_name}: {input_name} must be {expected_type}, got {type(input)}. {extra_message}")


def check_dtype(
    input_dtype: Any, input_name: str, expected_dtype: Collection[str], op_name: str, extra_message: str = ""
) -> None:
    """While a graph is built, refuse a dtype that is not among those named."""
    if not in_dynamic_mode() and (name := convert_dtype(input_dtype)) not in expected_dtype:
        raise InvalidType(f"{op_name}: {input_name} must be {expected_dtype}, got {name}. {extra_message}")


def check_variable_and_dtype(
    input: Any, input_name: str, expected_dtype: Collection[str], op_name: str, extra_message: str = ""
) -> None:
    """While a graph is built, refuse all but a Tensor of one of those dtypes."""
    check_type(input, input_name, Tensor, op_name, extra_message)
    check_dtype(input.dtype, input_name, expected_dtype, op_name, extra_message)


# Files and bytes


def md5file(fname: str) -> str:
    """A file's MD5 checksum, in hexadecimal."""
    with open(fname, "rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest()


def frombuffer(buffer: Any, dtype: Any, count: int = -1, offset: int = 0) -> Tensor:
    """A copy of the bytes, as a 1-D tensor."""
    return from_array(np.frombuffer(buffer, numpy_dtype(dtype), count, offset).copy())


def _create_tensor(
    type: object = None, name: str | None = None, shape: object = None, dtype: Any = None, persistable: bool = False
) -> Tensor:
    """An empty tensor for a legacy op to write into, which gives it its shape."""
    return create_tensor(dtype or "float32", name, persistable)


def _parse_every_object(obj: Any, condition_func: Callable[[Any], bool], convert_func: Callable[[Any], Any]) -> Any:
    return map_structure(lambda leaf: convert_func(leaf) if condition_func(leaf) else leaf, obj)


def _transformed_from_lodtensor(obj: Any) -> bool:
    return isinstance(obj, np.ndarray)


_to_LodTensor = from_array


# Distributed training


def _get_global_group() -> Any:
    from paddlejax.distributed import init_parallel_env

    return init_parallel_env()


def _all_gather(x: Tensor, *unused: object) -> Tensor:
    from paddlejax.distributed import all_gather

    parts: list[Tensor] = []
    all_gather(parts, x)
    return concat(parts)


def obtain_optimizer_parameters_list(optimizer: Any) -> list[Tensor]:
    """The parameters of all of an optimizer's groups."""
    given = optimizer._parameter_list
    return [each for item in given for each in (item["params"] if isinstance(item, dict) else [item])]
