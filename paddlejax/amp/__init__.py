"""Mixed precision. On a CPU it does nothing, as in Paddle, unless `PADDLEJAX_CPU_AMP=1`."""

from paddlejax._core.imports import announce as _announce
from paddlejax.amp import debugging
from paddlejax.amp._casting import (
    auto_cast,
    autocast,
    black_list,
    get_autocast_dtype,
    is_autocast_enabled,
    is_bfloat16_supported,
    is_float16_supported,
    white_list,
)
from paddlejax.amp._decorating import decorate
from paddlejax.amp._scaler import GradScaler

amp_guard, amp_decorate, AmpScaler = auto_cast, decorate, GradScaler
get_autocast_cpu_dtype = get_autocast_gpu_dtype = get_autocast_dtype

__all__ = [
    "GradScaler", "auto_cast", "autocast", "black_list", "decorate", "get_autocast_cpu_dtype", "get_autocast_dtype",
    "get_autocast_gpu_dtype", "is_autocast_enabled", "is_bfloat16_supported", "is_float16_supported", "white_list",
]  # fmt: skip
_announce(__name__)
